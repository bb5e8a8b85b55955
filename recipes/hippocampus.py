"""Segments the hippocampus in MRI volumes, with `segmentation_capsnet` or with a 3D U-Net.

`--data-dir` holds task 4 of the Medical Segmentation Decathlon: hippocampus_NNN.nii.gz in images/
and labels/, or in imagesTr/ and labelsTr/. Reading them needs `pip install nibabel`. Both models
get the same crops, optimiser and schedule, and keep the epoch that validates best.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from common import convnets, harness, optimizers, results

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from matplotlib.figure import Figure

import keras_capsules as kc

Scan = tuple[np.ndarray, np.ndarray]
TITLES = {"capsules": "Capsules", "u-net": "U-Net"}
CLASSES = 3  # Background, anterior and posterior.
CROP, BATCH_SIZE, STEPS_AN_EPOCH, LEARNING_RATE = (32, 48, 32), 2, 200, 1e-2


def read_scan(image_file: Path, label_file: Path) -> Scan:
    """An image in 0..255 and its labels, padded to sides that the U-Net can halve three times."""
    import nibabel

    loaded: Any = map(nibabel.load, (image_file, label_file))
    image, labels = (each.get_fdata(dtype="float32") for each in loaded)
    # The scanners' units differ a thousandfold.
    image = 255 * np.clip(image / np.percentile(image, 99), 0, 1)
    sides = np.maximum(CROP, -(-np.array(image.shape) // 8) * 8)
    edges = [(extra // 2, extra - extra // 2) for extra in sides - image.shape]
    return np.pad(image, edges)[..., None].astype("float32"), np.pad(labels, edges).astype("int32")


def split_of(file: Path) -> str:
    """Scans 1 and 2 are the two sides of one patient, and so on. Seven patients in ten train."""
    patient = (int(file.name.removeprefix("hippocampus_")[:3]) + 1) // 2
    return {0: "test", 5: "test", 7: "validation"}.get(patient % 10, "train")


def read_scans(folder: Path) -> dict[str, list[Scan]]:
    splits: dict[str, list[Scan]] = {"train": [], "validation": [], "test": []}
    for file in sorted(folder.glob("images*/hippocampus_*.nii.gz")):
        if (labels := folder / file.parent.name.replace("images", "labels")).is_dir():
            splits[split_of(file)].append(read_scan(file, labels / file.name))
    if not all(splits.values()):
        raise kc.InputError(f"{folder} has too few labelled scans, in images/ and labels/.")
    return splits


def crop(scan: Scan, rng: np.random.Generator) -> Scan:
    """At a random place and brightness, and as either side of the brain."""
    corner = rng.integers(np.array(scan[1].shape) - CROP + 1)
    place = tuple(slice(start, start + side) for start, side in zip(corner, CROP, strict=True))
    mirror = rng.choice([1, -1])
    image, labels = (each[place][::mirror] for each in scan)
    return image * np.float32(rng.uniform(0.85, 1.15)), labels


def batches(splits: dict[str, list[Scan]], seed: int) -> kc.data.Batches:
    """Fresh crops of the training scans in each epoch, and the others whole."""
    rng, train = np.random.default_rng(seed), splits["train"]

    def crops() -> Iterator[Scan]:
        while True:
            yield from (crop(train[index], rng) for index in rng.permutation(len(train)))

    def dataset(scans: Any, sides: tuple[Any, ...], count: int) -> tf.data.Dataset:
        spec = tf.TensorSpec((*sides, 1)), tf.TensorSpec(sides, tf.int32)
        rows = tf.data.Dataset.from_generator(scans, output_signature=spec).take(count)
        return rows.apply(tf.data.experimental.assert_cardinality(count))

    whole = (
        dataset(splits[name].__iter__, (None,) * 3, len(splits[name])).batch(1)
        for name in ("validation", "test")
    )
    cropped = dataset(crops, CROP, STEPS_AN_EPOCH * BATCH_SIZE).batch(BATCH_SIZE)
    return kc.data.from_batches(cropped.prefetch(1), *whole)


@keras.saving.register_keras_serializable(package="recipes")
def dice(labels: Any, scores: Any) -> Any:
    """Each volume's mean over the two parts of the hippocampus."""
    true, found = (
        ops.one_hot(ops.cast(x, "int32"), CLASSES)[..., 1:]
        for x in (labels, ops.argmax(scores, axis=-1))
    )
    shared, both = (ops.sum(x, axis=(1, 2, 3)) for x in (true * found, true + found))
    return ops.mean(2 * shared / ops.maximum(both, 1), axis=-1)


def compiled(name: str, steps: int, _: kc.data.Batches) -> keras.Model:
    if name == "u-net":
        model = convnets.u_net(3, CLASSES, width=8)  # About as many weights as the capsules.
        loss = keras.losses.SparseCategoricalCrossentropy()
    else:
        model = kc.models.segmentation_capsnet((None, None, None, 1), CLASSES)
        loss = kc.losses.SparseMarginLoss()
    model.compile(optimizers.adam(LEARNING_RATE, steps), loss, metrics=[dice], jit_compile=False)
    return model


def picture(image: np.ndarray, masks: dict[str, np.ndarray]) -> Figure:
    """The slice that has the most hippocampus."""
    at = (masks["Labels"] > 0).sum(axis=(1, 2)).argmax()
    figure = Figure((2.4 * (len(masks) + 1), 2.0), layout="constrained")
    panels = {"Test scan": 0 * masks["Labels"]} | masks
    for axes, (title, mask) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(image[at, ..., 0].T, cmap="gray", origin="lower")
        parts = np.ma.masked_equal(mask[at].T, 0)
        axes.imshow(parts, cmap="bwr", vmin=1, vmax=2, alpha=0.5, origin="lower")
        axes.set(title=title, xticks=[], yticks=[])
    return figure


def compare(args: argparse.Namespace) -> None:
    splits = read_scans(harness.data_folder(args.data_dir, "images/ and labels/"))
    out = (args.out or Path("runs") / "hippocampus") / f"{args.epochs}-epochs-seed-{args.seed}"
    result = kc.compare(
        partial(batches, splits),
        out,
        {name: partial(compiled, name, args.epochs * STEPS_AN_EPOCH) for name in args.models},
        seeds=[args.seed],
        resume=True,
        epochs=args.epochs,
        monitor="dice",
        mode="max",
    )
    print(result)
    image, labels = splits["test"][0]
    shown = {"Labels": labels}
    for name, seed, run in results.runs_of(result):
        results.record(args.figures, "hippocampus", name, seed, results.figures_of(run, "dice"))
        [scores] = run.predict(image[None]).values()
        shown[TITLES[name]] = scores[0].argmax(axis=-1)
        print(f"Exported to {kc.export(run, out / 'exports' / name, example=image[None])}")
    picture(image, shown).savefig(out / "predictions.png", dpi=100)
    print(f"The predictions are drawn in {out / 'predictions.png'}")


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, models=list(TITLES))
    parser.add_argument("--epochs", type=int, default=12, help="of 200 steps each (default: 12)")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    harness.launch(parser, compare)
