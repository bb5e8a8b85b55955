"""What several test files need."""

import gzip
import inspect
import json
import re
import socket
import struct
from contextlib import ExitStack, contextmanager
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_capsules as kc

ROOT = Path(__file__).parent.parent
TRAINED_RUNS = ["fashion-mnist", "trec"]
STRIPE_NAMES = ["rows", "columns", "[b]plain é"]


@keras.saving.register_keras_serializable("tests")
class Tempered(kc.layers.Routing):
    """Dynamic routing as a user writes it, with an argument of its own and no `get_config`."""

    def __init__(self, num_capsules, capsule_dim, temperature=1.0, **kwargs):
        super().__init__(num_capsules, capsule_dim, **kwargs)
        self.temperature = temperature

    def couple(self, votes):
        b = votes.zeros()
        for _ in range(self.iterations - 1):
            v = kc.ops.squash(votes.weighted_sum(votes.softmax(b)))
            b += votes.agreement(v) / self.temperature
        return votes.softmax(b)


def unsettle(normalization):
    """Gives batch normalisation weights that a wrong order or a missing term would show in."""
    values = np.random.default_rng(0).uniform(0.1, 0.5, (4, *normalization.gamma.shape))
    normalization.set_weights(list(values))


def to_numpy(x):
    return np.asarray(keras.ops.convert_to_numpy(keras.ops.cast(x, "float32")))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = to_numpy(actual), to_numpy(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def assert_runs_under_xla(model, x):
    """A training step moves the weights, and predictions match eager ones."""
    expected, before = to_numpy(model(x)), model.get_weights()
    model.compile("sgd", kc.losses.SparseMarginLoss(), jit_compile=True)
    assert model.jit_compile
    assert_close(model.predict_on_batch(x), expected, 1e-3)
    assert np.isfinite(model.train_on_batch(x, np.zeros(expected.shape[:-1], "int32")))
    assert not all(map(np.array_equal, before, model.get_weights()))


def gradients(layer, x, objective, **call_args):
    """The gradients of `objective(output)` for `x` and each trainable weight, on any backend."""
    # Keras 3.15 hands these to `call` whether it takes them or not.
    call_args = {
        k: v for k, v in call_args.items() if k in inspect.signature(layer.call).parameters
    }
    fixed = [variable.value for variable in layer.non_trainable_variables]

    def scalar(x, *weights):
        output, _ = layer.stateless_call(list(weights), fixed, x, **call_args)
        return objective(keras.ops.cast(output, "float32"))

    arguments = [keras.ops.convert_to_tensor(x)]
    arguments += [keras.ops.convert_to_tensor(v.numpy()) for v in layer.trainable_variables]
    if keras.config.backend() == "jax":
        import jax

        found = jax.jit(jax.grad(scalar, range(len(arguments))))(*arguments)
    elif keras.config.backend() == "torch":
        import torch

        arguments = [argument.requires_grad_() for argument in arguments]
        found = torch.autograd.grad(scalar(*arguments), arguments)
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(arguments)
            value = scalar(*arguments)
        found = tape.gradient(value, arguments)
    return [to_numpy(gradient) for gradient in found]


def write_idx(folder, name, array, gzipped=False):
    content = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
    content += array.astype("uint8").tobytes()
    (folder / name).write_bytes(gzip.compress(content) if gzipped else content)


def tiny_hypermodel(hp):
    layers = [
        keras.Input((8, 11, 3)),
        keras.layers.Rescaling(1 / 255),
        kc.layers.PrimaryCapsule2D(hp.Int("types", 1, 40, default=1), 4, 3, strides=3),
        kc.layers.DynamicRouting(3, 4, iterations=1),
        kc.layers.CapsuleLength(),
    ]
    return keras.Sequential(layers)


def free_ports(count):
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in taken]


def stripes(count, seed=0, shape=(8, 11, 3)):
    """Noisy images of rows, of columns and of neither, which a model tells apart in seconds."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).integers(0, 80, (count, *shape)).astype("uint8")
    images[labels == 0, ::2] += 170
    images[labels == 1, :, ::2] += 170
    return images, labels


def stripe_data(**options):
    return kc.data.load(stripes(90), test=stripes(30, 1), class_names=STRIPE_NAMES, **options)


def tiny_image_model(shape=(8, 11, 3), classes=3):
    """Quicker to trace than the builders' models."""
    layers = [
        keras.Input(shape),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Dropout(0.1),
        kc.layers.PrimaryCapsule2D(2, 4, 3, strides=3),
        kc.layers.DynamicRouting(classes, 4, iterations=1),
        kc.layers.CapsuleLength(),
    ]
    return keras.Sequential(layers)


def tiny_application(include_top=True, weights="imagenet", input_shape=None):
    """Stands in for one of `keras.applications`. Its weights are the same each time."""

    def convolution(seed):
        start = keras.initializers.HeNormal(seed)
        return keras.layers.Conv2D(
            8, 3, padding="same", kernel_initializer=start, activation="relu"
        )

    layers = [keras.layers.Rescaling(1 / 255), convolution(1), keras.layers.BatchNormalization()]
    layers += [keras.layers.Dropout(0.1), convolution(2), keras.layers.AveragePooling2D(4)]
    x = image = keras.Input(input_shape or (12, 12, 3))
    for layer in layers:
        x = layer(x)
    return keras.Model(image, x)


def sentences(count, seed=0):
    """Texts of mixed lengths, whose class shows in one word."""
    rng = np.random.default_rng(seed)
    labels = ["négatif", "positif"] * (count // 2)
    cues = {"négatif": ["bad", "dull"], "positif": ["good", "fine"]}
    filler = ["the", "film", "was", "a", "story"]
    texts = [
        " ".join([*rng.choice(filler, rng.integers(0, 5)), rng.choice(cues[label])])
        for label in labels
    ]
    return texts, labels


def word_vectors():
    """Vectors in which `awful` and `superb`, which no sentence has, lie beside their synonyms."""
    from gensim.models import KeyedVectors

    words = ["the", "film", "was", "good", "fine", "Superb", "bad", "dull", "awful", "e-mail"]
    values = normal(10, 6) / 10
    values[3:6, 0] += 2
    values[6:9, 0] -= 2
    vectors = KeyedVectors(6)
    vectors.add_vectors(words, values)
    return vectors


def hums(count, seed):
    """Two channels, far from 0, in which a slow and a fast wave are each present or not."""
    labels = np.stack([np.arange(count) % 2, np.arange(count) // 2 % 2], axis=1)
    waves = np.sin(np.arange(16)[:, None] * [0.7, 2.5])
    return 1000 + labels[:, None] * waves + normal(count, 16, 2, seed=seed) / 20, labels


def train_tiny(out, *callbacks, **options):
    keras.utils.set_random_seed(0)
    options = {"model": tiny_image_model(), "epochs": 3, "verbose": False, **options}
    return kc.train(stripe_data(), out, callbacks=callbacks, **options)


def default_settings(data, arguments):
    from keras_capsules.tasks import task_for

    return task_for(data, "kc.train")(data, arguments).default_settings(Path("unused"))


def at_epoch(number, action):
    return keras.callbacks.LambdaCallback(on_epoch_begin=lambda e, _: e + 1 == number and action())


def interrupt():
    raise KeyboardInterrupt


def record_of(folder):
    return json.loads((folder / "run.json").read_text(encoding="utf-8"))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*")}


class Unregistered(keras.layers.Layer):
    def call(self, x):
        return x


def op_names(function):
    graph = function.graph.as_graph_def()
    bodies = [graph.node, *(body.node_def for body in graph.library.function)]
    return {node.op for nodes in bodies for node in nodes}


@contextmanager
def files_limited_to(size):
    """The system then fails a larger write, as on a full disk, whichever library makes it."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def python_blocks(page):
    """Blocks fenced as `python`. Those fenced as `py` are fragments, or take too long."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
