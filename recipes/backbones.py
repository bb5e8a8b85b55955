"""Trains capsules on a pretrained backbone, beside a linear probe and, for texts, TF-IDF.

All three learn from the same rows. A data set's own validation split is used where it has one.
Otherwise every training row is trained on, and the last epoch is kept.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import harness, results, sources

import numpy as np

import keras_capsules as kc

MINILM = "hf://sentence-transformers/all-MiniLM-L6-v2"
COLUMNS = {"capsules": "test", "probe": "probe", "tf-idf": "tf_idf"}


def banking77_ten(folder: Path, seed: int) -> kc.data.Data:
    """Ten examples a class, which each seed draws anew."""
    train, rng = sources.banking77(folder, validation_split=0).train, np.random.default_rng(seed)
    by_class = (np.flatnonzero(train.labels == label) for label in np.unique(train.labels))
    rows = np.concatenate([rng.choice(each, 10, replace=False) for each in by_class])
    return kc.data.load(sources.subset(train, rows), test=folder / "test.csv", validation_split=0)


def sst2(folder: Path, seed: int) -> kc.data.Data:
    """Whole sentences alone, from the files `stsa.binary.*`, whose lines start with the label."""

    def labelled(split: str) -> tuple[list[str], list[str]]:
        lines = kc.data.read_lines(folder / f"stsa.binary.{split}")
        return [line[2:] for line in lines], [line[0] for line in lines]

    return kc.data.load(labelled("train"), validation=labelled("dev"), test=labelled("test"))


def flowers(folder: Path, seed: int) -> kc.data.Data:
    """Of each class, the first 50 photographs by name to train on, and the last 100 to test."""
    files = {each.name: sorted(each.glob("*.jpg")) for each in folder.iterdir() if each.is_dir()}

    def labelled(part: slice) -> tuple[list[str], ...]:
        pairs = [(str(file), name) for name in sorted(files) for file in files[name][part]]
        return tuple(map(list, zip(*pairs, strict=True)))

    train, test = labelled(slice(50)), labelled(slice(-100, None))
    return kc.data.load(train, test=test, kind="image", validation_split=0)


# Each data set's reader, and its default backbone.
DATA: dict[str, tuple[Callable[[Path, int], kc.data.Data], str]] = {
    "banking77": (lambda folder, _: sources.banking77(folder, validation_split=0), MINILM),
    "banking77-ten": (banking77_ten, MINILM),
    "clinc150": (lambda folder, _: sources.clinc150(folder)[0], MINILM),
    "trec": (lambda folder, _: kc.data.load("trec", data_dir=folder, validation_split=0), MINILM),
    "sst2": (sst2, "hf://intfloat/e5-small-v2"),
    "nusax": (
        lambda folder, _: kc.data.load(folder),
        "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ),
    "flowers": (flowers, "hf://facebook/dinov2-small"),
}


def compare(args: argparse.Namespace) -> None:
    data_dir = harness.data_folder(args.data_dir, "the publisher's files")
    read, usual = DATA[args.data]
    backbone = args.backbone or usual
    variant = Path(backbone).name + ", fine-tuned" * args.fine_tune
    out = (args.out or Path("runs")) / f"{args.data}-{variant.replace(', ', '-')}"
    prefix = "query: " if "e5-" in backbone else None  # Its files do not say so.
    models = {
        "probe": {"baseline": True, "backbone": backbone, "prefix": prefix},
        "capsules": {"backbone": backbone, "prefix": prefix, "fine_tune": args.fine_tune},
    }
    if read(data_dir, 0).kind == "text":
        models["tf-idf"] = {"baseline": True}
    result = kc.compare(partial(read, data_dir), out, models, seeds=args.seeds, resume=True)
    print(result)
    results.check_whole(result)
    # Later seeds reuse the backbone's features.
    seconds = sum(results.seconds_of(result, name) for name in ("probe", "capsules"))
    for at, seed in enumerate(result.seeds):
        row = {COLUMNS[name]: scores[0, at] for name, scores in result.scores.items()}
        row["seconds"] = None if seed else seconds
        results.record(args.figures, f"{args.data}-backbone", variant, seed, row)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, seeds=3)
    parser.add_argument("data", choices=DATA)
    parser.add_argument("--backbone", help="the default suits the data")
    parser.add_argument("--fine-tune", action="store_true", help="train all of the backbone too")
    harness.launch(parser, compare)
