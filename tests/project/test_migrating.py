"""The conversions in docs/migrating.md.

The files are laid out as the other projects save theirs. The expected values are what their own
code, at the revisions that the page names, computed from these weights, under Keras 2 or, for
Capsule-Forensics, PyTorch.
"""

from collections import Counter
from types import SimpleNamespace

import h5py
import keras
import numpy as np
import pytest

from support import ROOT, assert_close, python_blocks

# RandomState, because its numbers never change between NumPy's releases.
IMAGES = np.random.RandomState(0).randint(0, 256, (2, 28, 28, 1)).astype("float32")


@pytest.fixture(scope="module")
def page():
    names = {}
    exec("\n".join(python_blocks(ROOT / "docs" / "migrating.md")), names)
    return SimpleNamespace(**names)


def made_up(kind, shape, seed):
    values = np.random.RandomState(seed).normal(size=shape).astype("float32")
    if kind in ("gamma", "moving_variance"):
        return 1 + np.abs(values) / 4
    return values * np.float32(1 / np.sqrt(np.prod(shape[:-1])) if kind in ("kernel", "S") else 0.1)


def saved_by_keras_2(path, layers, group="/", text=str):
    seen = Counter()
    with h5py.File(path, "w") as file:
        root = file.require_group(group)
        root.attrs["layer_names"] = [text(name) for name in ("input_1", *layers)]
        for layer, shapes in {"input_1": {}, **layers}.items():
            root.create_group(layer).attrs["weight_names"] = [text(f"{x}:0") for x in shapes]
            for name, shape in shapes.items():
                kind = name.split("/")[-1]
                root[layer][f"{name}:0"] = made_up(kind, shape, seen[kind])
                seen[kind] += 1
    return path


def linear(name, *shape):
    return {f"{name}/kernel": shape, f"{name}/bias": shape[-1:]}


def decoder(width):
    return linear("dense", width, 512) | linear("dense_1", 512, 1024) | linear("dense_2", 1024, 784)


def test_capsnet_keras(page, tmp_path):
    layers = {
        "conv1": linear("conv1", 9, 9, 1, 256),
        "primarycap_conv2d": linear("primarycap_conv2d", 9, 9, 256, 256),
        "digitcaps": {"digitcaps/W": (3, 1152, 16, 8)},
        "decoder": decoder(48),
    }
    model = page.from_capsnet_keras(saved_by_keras_2(tmp_path / "trained.h5", layers))
    assert_close(model(IMAGES), [[0.90703, 0.94001, 0.9412], [0.90937, 0.94912, 0.924]], 1e-4)
    pixels = [[0.54893, 0.44022, 0.47168, 0.46281], [0.54346, 0.45904, 0.46269, 0.46088]]
    assert_close(model.reconstruct(IMAGES)[:, 14, 10:14, 0] / 255, pixels, 1e-4)


def test_efficient_capsnet(page, tmp_path):
    trained, statistics = {}, {}
    for at, shape in enumerate([(5, 5, 1, 32), (3, 3, 32, 64), (3, 3, 64, 64), (3, 3, 64, 128)]):
        trained |= linear(f"conv2d_{at}", *shape)
        trained |= {f"batch_normalization_{at}/{x}": shape[-1:] for x in ("gamma", "beta")}
        statistics |= {
            f"batch_normalization_{at}/moving_{x}": shape[-1:] for x in ("mean", "variance")
        }
    trained |= linear("primary_caps/conv2d", 9, 9, 1, 128)
    trained |= {"fc_caps/W": (10, 16, 8, 16), "fc_caps/b": (10, 16, 1)}
    layers = {"Efficient_CapsNet": trained | statistics, "Generator": decoder(160)}
    model = page.from_efficient_capsnet(saved_by_keras_2(tmp_path / "trained.h5", layers))
    scores = [
        [0.10951, 0.10105, 0.08565, 0.05721, 0.0593, 0.08563, 0.12039, 0.0675, 0.07112, 0.0822],
        [0.08656, 0.08935, 0.07399, 0.04669, 0.04292, 0.0855, 0.124, 0.07264, 0.06208, 0.07182],
    ]
    assert_close(model(IMAGES), scores, 1e-4)


@pytest.mark.parametrize("group", ["/", "model_weights"], ids=["weights", "whole model"])
@pytest.mark.parametrize("text", [str, np.bytes_], ids=["h5py 3", "h5py 2"])
def test_deepmatch(page, tmp_path, group, text):
    layers = {"capsule_layer": {"capsule_layer/S": (4, 3)}}
    layer = page.from_deepmatch(saved_by_keras_2(tmp_path / "mind.h5", layers, group, text))
    layer.first_logits.assign(np.random.RandomState(1).normal(size=layer.first_logits.shape))
    items = np.random.RandomState(2).normal(size=(2, 5, 4)).astype("float32")
    interests = [
        [[-0.84681, -0.44447, 0.20356], [0.35579, 0.47108, -0.25]],
        [[-0.84928, -0.2584, -0.23408], [-0.02381, -0.00723, -0.01654]],
    ]
    assert_close(layer(items, mask=np.arange(5) < [[5], [3]]), interests, 1e-4)


STATES = 4 * np.random.RandomState(2).normal(size=(2, 5, 4)).astype("float32")
# The inputs that have matrices of their own, the function's arguments, and the outputs.
BOJONE = {
    "shared": (
        1,
        {},
        [
            [[-0.67545, -0.00846], [-0.94264, -0.19036], [-0.67227, 0.23911]],
            [[-0.56498, -0.08383], [-0.87313, -0.42815], [-0.68825, 0.24155]],
        ],
    ),
    "not shared": (
        5,
        {},
        [
            [[-0.67486, 0.06533], [-0.87343, -0.15428], [-0.38944, -0.69651]],
            [[-0.48407, 0.74903], [0.53179, -0.41395], [0.69137, 0.41622]],
        ],
    ),
    "kaggle": (
        1,
        {"routings": 5, "squash": "unit"},
        [
            [[-0.99973, 0.02312], [-0.9825, -0.18625], [-0.93497, 0.35473]],
            [[-0.99309, -0.1174], [-0.90173, -0.43229], [-0.9421, 0.33532]],
        ],
    ),
}


@pytest.mark.parametrize("name", BOJONE)
def test_bojone(page, tmp_path, name):
    inputs, arguments, capsules = BOJONE[name]
    layers = {"capsule": {"capsule/capsule_kernel": (inputs, 4, 6)}}
    layer = page.from_bojone(saved_by_keras_2(tmp_path / "trained.h5", layers), 3, **arguments)
    assert_close(layer(STATES), capsules, 1e-4)


def test_an_early_revision_of_bojones(page):
    layer = page.EarlyCapsule(3, 2)
    layer.build(STATES.shape)
    layer.kernel.assign(made_up("capsule_kernel", (4, 3, 2), 0).swapaxes(0, 1))
    capsules = [
        [[-0.65498, -0.011], [-0.93492, -0.2292], [-0.60565, 0.17882]],
        [[-0.50241, -0.02039], [-0.85931, -0.46289], [-0.62101, 0.1821]],
    ]
    assert_close(layer(STATES), capsules, 1e-4)


def forensics_state():
    shapes = {"routing_stats.route_weights": (2, 10, 4, 8)}
    kernels = {0: (64, 256, 3, 3), 3: (16, 64, 3, 3), 7: (8, 2, 5), 9: (1, 8, 3)}
    for name in (f"fea_ext.capsules.{number}" for number in range(10)):
        for at, shape in kernels.items():
            shapes |= {f"{name}.{at}.weight": shape, f"{name}.{at}.bias": shape[:1]}
            keys = ("weight", "bias", "running_mean", "running_var")
            shapes |= {f"{name}.{at + 1}.{key}": shape[:1] for key in keys}
    for seed, (name, shape) in enumerate(sorted(shapes.items())):
        x = np.random.RandomState(seed).normal(size=shape)
        if len(shape) > 1:
            x = 4 * x if "route" in name else x / np.sqrt(np.prod(shape[1:]))
        else:
            x = 1 + np.abs(x) / 4 if name.endswith(("weight", "var")) else x / 10
        yield name, x.astype("float32")


def test_capsule_forensics(page, tmp_path):
    page.from_capsule_forensics(dict(forensics_state()), (4, 5, 256)).save(tmp_path / "x.keras")
    model = keras.saving.load_model(tmp_path / "x.keras")
    features = np.random.RandomState(0).normal(size=(2, 4, 5, 256)).astype("float32")
    assert_close(model(features), [[0.58089, 0.41911], [0.61803, 0.38197]], 1e-4)
    capsules = [
        [[0.58992, 0.081, -0.33931, 0.59152], [-0.92809, 0.07248, -0.00794, 0.25519]],
        [[0.6075, 0.22766, -0.01903, 0.5634], [-0.94339, 0.07111, -0.0549, 0.16184]],
    ]
    assert_close(keras.Model(model.input, model.layers[-1].output)(features), capsules, 1e-4)
