"""The capsules and the coupling of each layer of any model."""

import os
from collections import Counter
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_capsules._errors import InputError, check_integer
from keras_capsules._observing import observing
from keras_capsules._types import Tensor
from keras_capsules.classification.classifier import Classifier
from keras_capsules.classification.modalities.attributor import (
    PRIMARY_LAYERS,
    ROUTED_LAYERS,
    run_intercepted,
)
from keras_capsules.layers import ConvCapsule2DTranspose, ConvCapsule3DTranspose, Squash
from keras_capsules.layers.convolution import ConvCapsule
from keras_capsules.ops.numerics import widen
from keras_capsules.ops.shapes import fits
from keras_capsules.ops.windows import interleaved
from keras_capsules.run import Run, opened
from keras_capsules.training.custom import as_tensors

CAPSULE_LAYERS = PRIMARY_LAYERS | ROUTED_LAYERS | Squash


class Capsules(NamedTuple):
    """What one capsule layer computed, as NumPy arrays with the batch on the first axis.

    Attributes:
        capsules: Its output, `(batch, capsules, width)` or a grid `(batch, *sides, types, width)`.
        mask: The mask of that output, which is false at padding, or `None`.
        coupling: The last pass's, `(batch, inputs, outputs)`, with zeros for inputs that are
            padding. A convolutional layer has one at each position, `(batch, *sides, inputs,
            outputs)`. It is `None` for a layer that does not route.
        activations: Those that the layer returned apart from its poses, or `None`.

    Examples:
        >>> found = kc.reports.capsules("saved_models/trec", ["Who wrote Hamlet?", "Why?"])
        >>> found["primary_capsules"].mask.mean(axis=1).round(2).tolist()
        [1.0, 0.5]
    """

    capsules: np.ndarray
    mask: np.ndarray | None
    coupling: np.ndarray | None
    activations: np.ndarray | None


class Call(NamedTuple):
    name: str
    layer: keras.Layer
    input: Tensor
    found: Capsules


def capsules(source: Any, inputs: Any, *, batch_size: int = 32) -> dict[str, Capsules]:
    """Runs a model in inference, and returns what each capsule layer computed, by the layer's name.

    It finds the primary, `Squash`, routing and convolutional layers at any depth, and lists them
    as they run. A name that comes again, from a shared layer or another nested model, gets `#2`.

    Args:
        source: A run, its folder, or any Keras model that has been built. It is not changed.
        inputs: For a run, as `Run.predict` takes them. With windows, each gets a row. For a model,
            a batch as the model takes it.
        batch_size: How many inputs go through the model at once.

    Examples:
        >>> model = kc.models.compact_capsnet((28, 28, 1), 10)
        >>> found = kc.reports.capsules(model, kc.data.load("sample").test.inputs[:5])
        >>> list(found), found["class_capsules"].capsules.shape
        (['primary_capsules', 'class_capsules'], (5, 10, 16))
    """
    size, (model, _, batch) = check_integer("batch_size", batch_size), read(source, inputs)
    found: dict[str, list[Capsules]] = {}
    for start in range(0, count_of(batch), size):
        part = keras.tree.map_structure(lambda x, at=start: x[at : at + size], batch)
        for call in calls_of(model, part):
            found.setdefault(call.name, []).append(call.found)
    return {
        name: Capsules._make(map(_joined, zip(*parts, strict=True)))
        for name, parts in found.items()
    }


def read(source: Any, inputs: Any, is_one: bool = False) -> tuple[Any, Any, Any]:
    """The model, any run that holds it, and the inputs as a batch of tensors."""
    run = opened(source) if isinstance(source, Run | str | os.PathLike) else None
    if not isinstance(model := run.model if run else source, keras.Model):
        raise InputError(f"Give a run, its folder or a Keras model. Received: {source!r}")
    if not model.built:
        raise InputError("The model is not built, so it has no weights yet. Call or train it.")
    if isinstance(inputs, tf.data.Dataset):
        raise InputError("Give the inputs of one batch, such as `next(iter(dataset))[0]`.")
    if isinstance(run, Classifier):
        inputs = run.modality.read(model, inputs)
        inputs = run.modality.fitted(model, run.modality.windows_of(inputs) or inputs)
    count = len(getattr(model, "inputs", None) or ())  # A subclassed model does not say.
    batch = as_tensors(inputs, count > 1 if count else isinstance(inputs, tuple))
    given = [tuple(x.shape) for x in keras.tree.flatten(batch)]
    if count:
        lacks_axis = len(given) == count and all(map(fits, given, _in_order(model, batch)))
    else:
        lacks_axis = is_one and any(shape[:1] != (1,) for shape in given)
    if lacks_axis or () in given:
        batch = keras.tree.map_structure(lambda x: x[None], batch)
    return model, run, batch


def _in_order(model: keras.Model, batch: Any) -> list[Any]:
    """The shapes of one example, as `batch` flattens. A dict may name a list of inputs."""
    by_name = {x.name: x for x in model.inputs}
    is_named = isinstance(batch, dict) and batch.keys() == by_name.keys()
    taken = [by_name[name] for name in sorted(batch)] if is_named else model.inputs
    return [x.shape[1:] for x in taken]


def count_of(batch: Any) -> int:
    counts = sorted({x.shape[0] for x in keras.tree.flatten(batch)})
    if len(counts) != 1 or not counts[0]:
        raise InputError(
            "Give one or more examples, and as many for each of the model's inputs. "
            f"Received: {' and '.join(map(str, counts or [0]))}"
        )
    return counts[0]


def calls_of(model: keras.Model, batch: Any, kinds: Any = CAPSULE_LAYERS) -> list[Call]:
    """Runs the model on one batch, and lists each call of a layer of these kinds."""
    seen: list[Any] = []
    couplings: dict[keras.Layer, Tensor] = {}

    def keep(layer: keras.Layer, inputs: list[Tensor], call: Any) -> Any:
        outputs = call()
        if inputs:
            seen.append((layer, inputs[0], keras.tree.flatten(outputs), couplings.pop(layer, None)))
        return outputs

    with observing(lambda output: couplings.update({output.layer: output.coupling})):
        try:
            run_intercepted(model, keras.tree.map_structure(_as_tensor, batch), kinds, keep)
        except (ValueError, TypeError, tf.errors.OpError) as error:
            shapes = keras.tree.map_structure(lambda x: str(tuple(x.shape)), batch)
            raise InputError(f"The model cannot run on a batch of {shapes}: {error}") from error
    calls, uses, mask_of = [], Counter[str](), _MaskOf(name="mask_of", autocast=False)
    for layer, x, (v, *others), c in seen:
        if tf.is_symbolic_tensor(v):
            raise InputError(
                f"The layer {layer.name!r} runs in a traced graph, such as that of "
                "`tf.vectorized_map`, whose values cannot be read. Call it directly."
            )
        uses[layer.name] += 1
        name = layer.name if uses[layer.name] == 1 else f"{layer.name}#{uses[layer.name]}"
        activations = next((a for a in others if a.shape == v.shape[:-1]), None)
        found = v, mask_of(v), None if c is None else _by_example(c, layer, v.shape), activations
        calls.append(Call(name, layer, x, Capsules._make(map(_as_array, found))))
    if not any(isinstance(call.layer, CAPSULE_LAYERS) for call in calls):
        raise InputError(
            "The model ran no layer that makes or routes capsules. A routing of your own must "
            "subclass `kc.layers.Routing`."
        )
    return calls


class _MaskOf(keras.Layer):
    """Keras shows a tensor's mask only to a layer."""

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return mask

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None


def _by_example(coupling: Tensor, layer: keras.Layer, shape: Any) -> Tensor:
    """From the order of `LayerOutput` to (batch, *sides, inputs, outputs)."""
    coupling, (batch, *sides, _, _) = ops.swapaxes(coupling, 1, 2), shape
    if not isinstance(layer, ConvCapsule):
        return coupling
    is_transposed = isinstance(layer, ConvCapsule2DTranspose | ConvCapsule3DTranspose)
    phases = layer.strides if is_transposed else [1] * len(sides)
    counts = [-(-side // step) for side, step in zip(sides, phases, strict=True)]
    grid = interleaved(coupling, counts, phases, batch)[:, *map(slice, sides)]
    return ops.reshape(grid, (batch, *sides, *coupling.shape[1:]))


def _as_tensor(x: Any) -> Tensor:
    return ops.convert_to_tensor(x) if isinstance(x, np.ndarray) else x


def _as_array(x: Tensor | None) -> np.ndarray | None:
    if x is None:
        return None
    return ops.convert_to_numpy(widen(x) if keras.backend.is_float_dtype(x.dtype) else x)


def _joined(parts: Any) -> np.ndarray | None:
    """A tokeniser pads each batch to its own longest text, so these may differ in size."""
    if parts[0] is None:
        return None
    most = np.max([x.shape[1:] for x in parts], axis=0)
    edges = ([(0, 0), *((0, more) for more in most - x.shape[1:])] for x in parts)
    return np.concatenate(list(map(np.pad, parts, edges)))
