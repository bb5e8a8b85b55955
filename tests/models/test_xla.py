"""On a GPU, Keras compiles with XLA. `jit_compile=True` does the same on a CPU."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.ops.resizing import resize
from support import assert_close, assert_runs_under_xla, tiny_application, tiny_image_model

on_tensorflow = pytest.mark.skipif(
    keras.config.backend() != "tensorflow", reason="JAX always uses XLA, and PyTorch never"
)


def from_ids():
    model = kc.models.hcapsnet(["a", "b", "c"], 3, rnn_units=4)
    return keras.Model(model.get_layer("tokenizer").output, model.output)


def on_backbone():
    return kc.models.backbone_capsnet(tiny_application(), 3, input_shape=(17, 20, 1))


SMALL = {"primary_capsules": 2, "primary_dim": 4}
# The builder's name, how to call it, and the shape of one input.
BUILDERS = [
    ("compact_capsnet", lambda: kc.models.compact_capsnet((12, 12, 1), 3), (12, 12, 1)),
    ("capsnet", lambda: kc.models.capsnet((18, 18, 1), 3, filters=8, **SMALL), (18, 18, 1)),
    (
        "deep_capsnet",
        lambda: kc.models.deep_capsnet((12, 12, 3), 3, blocks=1, **SMALL),
        (12, 12, 3),
    ),
    ("efficient_capsnet", lambda: kc.models.efficient_capsnet((20, 20, 1), 3), (20, 20, 1)),
    (
        "segmentation_capsnet",
        lambda: kc.models.segmentation_capsnet((8, 8, 1), 2, levels=1),
        (8, 8, 1),
    ),
    ("array_capsnet", lambda: kc.models.array_capsnet((5, 12, 6), 3), (5, 12, 6)),
    ("array_capsnet", lambda: kc.models.array_capsnet((4, 4, 4, 1), 3), (4, 4, 4, 1)),
    ("signal_capsnet", lambda: kc.models.signal_capsnet((20, 2), 3), (20, 2)),
    ("rocket_capsnet", lambda: kc.models.rocket_capsnet((20, 2), 3), (20, 2)),
    ("hcapsnet", from_ids, (5,)),
    ("backbone_capsnet", on_backbone, (17, 20, 1)),
    (
        "with_reconstruction",
        lambda: kc.models.with_reconstruction(tiny_image_model((42, 42, 3))),
        (42, 42, 3),
    ),
    ("ensemble", lambda: kc.models.ensemble([tiny_image_model(), tiny_image_model()]), (8, 11, 3)),
    ("pooled", lambda: kc.models.pooled(tiny_image_model()), (8, 11, 3)),
    ("pooled of words", lambda: kc.models.pooled(from_ids()), (5,)),
    ("encoder", lambda: kc.models.encoder(tiny_image_model()), (8, 11, 3)),
]


def test_every_builder_is_a_case():
    # `ngram_capsnet` tells Keras not to compile it, which its own tests check.
    others = {"input_kind", "ngram_capsnet"}
    assert {name.split()[0] for name, *_ in BUILDERS} | others == set(kc.models.__all__)


@on_tensorflow
@pytest.mark.parametrize(("name", "build", "shape"), BUILDERS, ids=[case[0] for case in BUILDERS])
def test_trains_and_predicts_under_xla(name, build, shape):
    x = np.random.default_rng(0).integers(0, 256, (4, *shape)).astype("float32")
    if name in ("hcapsnet", "pooled of words"):
        x = np.array([[2, 3, 4, 2, 1], [3, 0, 0, 0, 0], [0] * 5, [4, 4, 0, 0, 0]], "int32")
    assert_runs_under_xla(build(), x)


@pytest.mark.parametrize("size", [(5, 4), (13, 30), (29, 3), (1, 1)])
def test_resizing_equals_tensorflow_s(size):
    tf = pytest.importorskip("tensorflow")
    images = np.random.default_rng(0).uniform(0, 255, (2, 13, 17, 3)).astype("float32")
    assert_close(resize(images, *size), tf.image.resize(images, size, antialias=True).numpy(), 1e-3)
