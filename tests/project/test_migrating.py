"""The conversions in docs/migrating.md.

The files are laid out as the other projects save theirs. The expected values are what their own
code, at the revisions that the page names, computed from these weights under Keras 2.
"""

from collections import Counter
from types import SimpleNamespace

import h5py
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
