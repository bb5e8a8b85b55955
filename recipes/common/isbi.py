"""The cell membranes of ISBI 2012: their batches, and the two models that segment them."""

from common import convnets, harness, optimizers

import keras
import numpy as np
import tensorflow as tf

import keras_capsules as kc

SPLITS = {"train": slice(0, 20), "validation": slice(20, 24), "test": slice(24, 30)}
CROP, BATCH_SIZE, STEPS_AN_EPOCH, LEARNING_RATE = 96, 8, 100, 1e-2


def read_slices(data_dir: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Images (30, h, w, 1), and masks (30, h, w) in which membrane is class 1."""
    folder = harness.data_folder(data_dir, "image/ and label/")

    def read(kind: str) -> np.ndarray:
        files = (folder / kind / f"{number}.png" for number in range(SPLITS["test"].stop))
        return np.stack([keras.utils.load_img(file, color_mode="grayscale") for file in files])

    return read("image")[..., None].astype("float32"), (read("label") == 0).astype("int32")


def crops(images: np.ndarray, masks: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A batch of random squares, each turned and mirrored at random."""
    rng, side, squares = np.random.default_rng(seed), min(CROP, *masks.shape[1:]), []
    for _ in range(BATCH_SIZE):
        top, left = rng.integers(np.array(masks.shape[1:]) - side + 1)
        place = rng.integers(len(masks)), slice(top, top + side), slice(left, left + side)
        square = np.dstack([images[place], masks[place]])
        squares.append(np.rot90(square, int(rng.integers(4)))[:: rng.choice([1, -1])])
    batch = np.array(squares, "float32")
    return batch[..., :1], batch[..., 1].astype("int32")


def relit(images: np.ndarray, seed: int) -> np.ndarray:
    """With random contrast and brightness, which differ from one slice to the next."""
    rng, each = np.random.default_rng([seed, 1]), (len(images), 1, 1, 1)
    changed = (images - 128) * rng.uniform(0.8, 1.25, each) + 128 + rng.uniform(-25, 25, each)
    return changed.clip(0, 255).astype("float32")


def batches(images: np.ndarray, masks: np.ndarray, seed: int) -> kc.data.Batches:
    """Fresh crops of the training slices in each epoch, and the other slices whole."""

    def draw(batch_seed: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = crops(images[SPLITS["train"]], masks[SPLITS["train"]], batch_seed)
        return relit(x, batch_seed), y

    def batch(batch_seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x, y = tf.numpy_function(draw, [batch_seed], (tf.float32, tf.int32))
        side = min(CROP, *masks.shape[1:])
        return tf.ensure_shape(x, (None, side, side, 1)), tf.ensure_shape(y, (None, side, side))

    def whole(split: str) -> tf.data.Dataset:
        # Two at a time, because oneDNN can be very slow for a single image.
        rows = SPLITS[split]
        return tf.data.Dataset.from_tensor_slices((images[rows], masks[rows])).batch(2)

    seeds = tf.data.Dataset.random(seed + 1, rerandomize_each_iteration=True).take(STEPS_AN_EPOCH)
    return kc.data.from_batches(seeds.map(batch), whole("validation"), whole("test"))


def compiled(name: str, steps: int, coupling_gradient: bool | None = None) -> keras.Model:
    if name == "u-net":
        model, loss = convnets.u_net(2, 2), keras.losses.SparseCategoricalCrossentropy()
    else:
        model = kc.models.segmentation_capsnet(
            (None, None, 1), 2, coupling_gradient=coupling_gradient
        )
        loss = kc.losses.SparseMarginLoss()
    # Of the membrane, over all the pixels. It ranks the epochs as Dice would.
    iou = keras.metrics.IoU(2, [1], name="iou", sparse_y_pred=False)
    model.compile(optimizers.adam(LEARNING_RATE, steps), loss, metrics=[iou], jit_compile=False)
    return model


def dice(iou: float) -> float:
    return 2 * iou / (1 + iou)
