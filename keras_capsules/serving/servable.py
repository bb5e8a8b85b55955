"""What an export is made from, and how any model's own inputs and outputs become a signature."""

import keyword
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.models.endpoints import input_names, named_outputs, nested_inputs
from keras_capsules.serving.trials import Given, Specs, Tensors, Trial, fitted, trials_of

HALF_PRECISION = ("float16", "bfloat16")


@dataclass(frozen=True)
class Signature:
    # Takes a tensor for each of `specs`.
    function: Callable[..., Tensors]
    specs: Specs
    trials: list[Trial]


@dataclass(frozen=True)
class Servable:
    model: keras.Model
    # The model and nothing more, which is all that LiteRT and ONNX hold.
    plain: Signature
    # A SavedModel's, by name.
    signatures: dict[str, Signature]
    write_assets: Callable[[Path], None] = lambda folder: None
    # Those whose trials a SavedModel stores, for a server to replay.
    warmup: dict[str, Signature] = field(default_factory=dict)


def servable_model(model: keras.Model, example: Given | None) -> Servable:
    def function(*inputs: tf.Tensor) -> Tensors:
        return named_outputs(model, call(model, *inputs))

    specs = input_specs(model)
    plain = Signature(function, specs, trials_of(model, function, specs, example))
    return Servable(model, plain, {"serving_default": plain})


def input_specs(model: keras.Model) -> Specs:
    names = input_names(model)
    for name in names:
        # TensorFlow makes a graph's node and a Python argument of each.
        is_reserved = keyword.iskeyword(name) or name == "self"
        if is_reserved or not re.fullmatch(r"[^\W_][\w.-]*", name, re.ASCII):
            raise InputError(
                f"TensorFlow cannot export an input named {name!r}. Call the model on a new "
                "`keras.Input` whose name has only ASCII letters, digits and inner underscores, "
                "and is no Python keyword, and export a `keras.Model` made from that."
            )
    return [
        tf.TensorSpec((None, *x.shape[1:]), _served_dtype(x), name)
        for name, x in zip(names, model.inputs, strict=True)
    ]


def call(model: keras.Model, *inputs: tf.Tensor) -> Any:
    flat = [fitted(x, own.shape) for x, own in zip(inputs, model.inputs, strict=True)]
    outputs = model(keras.tree.pack_sequence_as(nested_inputs(model), flat), training=False)
    return keras.tree.map_structure(lambda y: tf.cast(y, _served_dtype(y)), outputs)


def _served_dtype(x: Any) -> tf.DType:
    """JSON has no half precision."""
    dtype = tf.as_dtype(x.dtype)
    return tf.float32 if dtype.name in HALF_PRECISION else dtype
