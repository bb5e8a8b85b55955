"""What an export is made from, and how any model's own inputs and outputs become a signature."""

import keyword
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.models.endpoints import input_names, named_outputs, nested_inputs

Tensors = dict[str, tf.Tensor]
HALF_PRECISION = ("float16", "bfloat16")


class Signature(NamedTuple):
    # Takes a tensor for each of `specs`.
    function: Callable[..., Tensors]
    specs: list[tf.TensorSpec]
    # Turns the model's input into those tensors, where the two differ.
    encode: Callable[[tf.Tensor], list[tf.Tensor]] | None = None


class Servable(NamedTuple):
    model: keras.Model
    # The model and nothing more, which is all that LiteRT and ONNX hold.
    plain: Signature
    # A SavedModel's, by name.
    signatures: dict[str, Signature]
    write_assets: Callable[[Path], None] = lambda folder: None
    # Makes up this many rows of a lone input whose kind is known.
    draw: Callable[[int], tf.Tensor] | None = None


def servable_model(model: keras.Model) -> Servable:
    plain = Signature(lambda *x: named_outputs(model, call(model, *x)), input_specs(model))
    return Servable(model, plain, {"serving_default": plain})


def input_specs(model: keras.Model) -> list[tf.TensorSpec]:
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


def fitted(x: tf.Tensor, shape: Sequence[int | None]) -> tf.Tensor:
    """Adds or drops a last axis of size 1, as Keras does in training."""
    if len(x.shape) == len(shape) - 1 and shape[-1] == 1:
        return x[..., None]
    return x[..., 0] if len(x.shape) == len(shape) + 1 and x.shape[-1] == 1 else x


def _served_dtype(x: Any) -> tf.DType:
    """JSON has no half precision."""
    dtype = tf.as_dtype(x.dtype)
    return tf.float32 if dtype.name in HALF_PRECISION else dtype
