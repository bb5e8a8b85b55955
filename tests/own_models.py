"""Tiny models that are no plain classifiers, with their data, and a way to run their exports."""

import pickle
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_capsules as kc
from processes import python

ROWS = 4
WORDS = ["good", "bad", "film", "story"]


@dataclass(frozen=True)
class Case:
    build: Callable[..., keras.Model]
    batches: Callable[[int], tf.data.Dataset]
    monitor: str
    mode: str


def _width(hp):
    return 4 if hp is None else hp.Choice("width", [4, 6])


def _routed(capsules, count, **options):
    return kc.layers.DynamicRouting(count, 4, iterations=1, **options)(capsules)


def _compiled(model, loss, **options):
    model.compile(keras.optimizers.Adam(0.01), loss, **options)
    return model


def _batches(draw, sizes=(None, None)):
    """`draw(rng, size)` makes one batch. An axis on which the batches differ is left unknown."""

    def dataset(seed):
        rng = np.random.default_rng(seed)
        drawn = [tf.nest.map_structure(tf.constant, draw(rng, size)) for size in sizes]

        def spec(first, *others):
            sides = zip(*(x.shape[1:] for x in (first, *others)), strict=True)
            shape = [side[0] if len(set(side)) == 1 else None for side in sides]
            return tf.TensorSpec((None, *shape), first.dtype)

        specs = tf.nest.map_structure(spec, *drawn)
        found = tf.data.Dataset.from_generator(lambda: iter(drawn), output_signature=specs)
        return found.apply(tf.data.experimental.assert_cardinality(len(drawn)))

    return dataset


def text_and_numbers(hp=None):
    text, numbers = keras.Input((), dtype="string", name="text"), keras.Input((2,), name="numbers")
    ids = keras.layers.TextVectorization(vocabulary=WORDS, output_sequence_length=3)(text)
    words = keras.layers.Embedding(len(WORDS) + 2, 4)(ids)
    column = keras.layers.Reshape((1, 4))(keras.layers.Dense(4)(numbers))
    x = kc.layers.PrimaryCapsule1D(1, _width(hp), 1)(keras.layers.Concatenate(1)([words, column]))
    scores = kc.layers.CapsuleLength(name="sentiment")(_routed(x, 2))
    model = keras.Model({"text": text, "numbers": numbers}, scores)
    accuracy = keras.metrics.SparseCategoricalAccuracy("accuracy")
    return _compiled(model, kc.losses.SparseMarginLoss(), metrics=[accuracy])


def _reviews(rng, _):
    labels = rng.integers(0, 2, ROWS, "int32")
    texts = [f"{WORDS[label]} {rng.choice(WORDS[2:])}" for label in labels]
    return {
        "text": np.array(texts),
        "numbers": rng.normal(size=(ROWS, 2)).astype("float32"),
    }, labels


def regression(hp=None):
    """Nothing in it is named, and it has batch statistics."""
    layers = [
        keras.Input((6, 2)),
        kc.layers.PrimaryCapsule1D(1, _width(hp), 3, batch_norm=True),
        kc.layers.DynamicRouting(2, 4, iterations=1),
        keras.layers.Flatten(),
        keras.layers.Dense(1),
    ]
    return _compiled(keras.Sequential(layers), "mse", metrics=["mae"])


def _signals(rng, _):
    signals = rng.normal(size=(ROWS, 6, 2)).astype("float32")
    return signals, signals[..., :1].mean(axis=1)


def two_inputs_and_outputs(hp=None):
    """The form of CapsNet-Keras's model, whose decoder takes the label as an input."""
    image, label = keras.Input((6, 6, 1), name="image"), keras.Input((3,), name="label")
    capsules = _routed(kc.layers.PrimaryCapsule2D(1, _width(hp), 3, strides=3)(image), 3)
    kept = keras.layers.Flatten()(kc.layers.CapsuleMask()(capsules, label))
    drawn = keras.layers.Dense(36, "sigmoid")(kept)
    outputs = [
        kc.layers.CapsuleLength(name="scores")(capsules),
        keras.layers.Reshape((6, 6, 1), name="reconstruction")(drawn),
    ]
    model = keras.Model([image, label], outputs)
    return _compiled(model, [kc.losses.MarginLoss(), "mse"], loss_weights=[1.0, 0.392])


def _images_and_labels(rng, _):
    images = rng.random((ROWS, 6, 6, 1), "float32")
    labels = np.eye(3, dtype="float32")[rng.integers(0, 3, ROWS)]
    return (images, labels), (labels, images)


@keras.saving.register_keras_serializable("tests")
def dice(masks, scores):
    truth = keras.ops.cast(keras.ops.reshape(masks, keras.ops.shape(scores)[:3]), "float32")
    found = scores[..., 1]
    return 2 * keras.ops.sum(truth * found, (1, 2)) / keras.ops.sum(truth + found, (1, 2))


def segmentation(hp=None):
    # The builder sets the size of each copy of the routing, so its iterations stand in for a width.
    iterations = 1 if hp is None else hp.Int("width", 1, 2)
    routing = kc.layers.DynamicRouting(2, 8, iterations=iterations)
    model = kc.models.segmentation_capsnet((None, None, 1), 2, routing=routing, levels=1)
    return _compiled(model, kc.losses.SparseMarginLoss(), metrics=[dice])


def _images_and_masks(rng, size):
    images = rng.integers(0, 256, (ROWS, *size, 1)).astype("float32")
    return images, (images[..., 0] > 127).astype("int32")


def tagging(hp=None):
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = keras.layers.Embedding(9, 4, mask_zero=True)(tokens)
    x = kc.layers.PrimaryCapsule1D(2, _width(hp), 3, flatten=False)(x)
    routing = kc.layers.DynamicRouting(3, 4, iterations=1)
    x = kc.layers.ConvCapsule1D(3, 4, 1, routing=routing, batch_norm=False)(x)
    model = keras.Model(tokens, kc.layers.CapsuleLength(name="tags")(x))
    accuracy = keras.metrics.SparseCategoricalAccuracy("accuracy")
    return _compiled(model, kc.losses.SparseMarginLoss(), weighted_metrics=[accuracy])


def _tagged_tokens(rng, steps):
    is_present = np.arange(steps) < rng.integers(1, steps + 1, (ROWS, 1))
    tokens = rng.integers(1, 9, (ROWS, steps), "int32") * is_present
    return tokens, tokens % 3, rng.uniform(0.5, 2, tokens.shape).astype("float32")


CASES = {
    "text_and_numbers": Case(text_and_numbers, _batches(_reviews), "accuracy", "max"),
    "regression": Case(regression, _batches(_signals), "mae", "min"),
    "two_inputs_and_outputs": Case(
        two_inputs_and_outputs, _batches(_images_and_labels), "loss", "min"
    ),
    "segmentation": Case(
        segmentation, _batches(_images_and_masks, [(6, 6), (5, 8)]), "dice", "max"
    ),
    "tagging": Case(tagging, _batches(_tagged_tokens, [5, 7, 4]), "accuracy", "max"),
}

_SESSION = """
import pickle, sys
from pathlib import Path
sys.modules["keras_capsules"] = None
import tensorflow as tf
file, found = Path(sys.argv[1]), []
for folder, inputs in pickle.loads(file.read_bytes()):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        serve = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
        serve = serve["serving_default"]
        assert set(inputs) == set(serve.inputs), set(serve.inputs)
        feeds = {serve.inputs[name].name: x for name, x in inputs.items()}
        found.append(session.run({name: y.name for name, y in serve.outputs.items()}, feeds))
file.write_bytes(pickle.dumps(found))
"""


def served(requests):
    """Answers each (version's folder, {input's name: batch}) with {output's name: array}.

    One process, which cannot import our package, runs them in the loader that TF Serving uses.
    """
    plain = [(str(to), {name: np.asarray(x) for name, x in xs.items()}) for to, xs in requests]
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "requests")).write_bytes(pickle.dumps(plain))
        python(_SESSION, file)
        return pickle.loads(file.read_bytes())
