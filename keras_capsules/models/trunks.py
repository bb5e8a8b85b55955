"""Copying all of a model that comes before its capsules."""

import tempfile
from typing import Any, NamedTuple

import keras
from keras import layers

from keras_capsules._sublayers import sublayers
from keras_capsules._types import Tensor
from keras_capsules.layers import Routing, Squash
from keras_capsules.layers.sliding import SlidingLayer
from keras_capsules.models.endpoints import is_functional

# A config lacks their function or their vocabulary, and they have nothing to train.
_SHARED = (layers.Lambda, layers.TextVectorization, layers.StringLookup, layers.IntegerLookup)


class Call(NamedTuple):
    layer: Any
    inputs: Tensor
    mask: Tensor | None


class Trunk:
    """Copies a model's layers, and notes where their tensors enter the capsules or what follows.

    Attributes:
        ends: By the id of each such tensor, the call that takes it.
        routed: The mask of the first routing.
    """

    def __init__(self, keep_weights: bool) -> None:
        self.keep_weights, self.routed = keep_weights, None
        self.ends: dict[int, Call] = {}
        # All by id. They hold their objects, so that no id is used again.
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._made_by: dict[int, tuple[Tensor, Call]] = {}
        self._in_head: dict[int, Tensor] = {}

    def copy(self, model: keras.Model, x: Any) -> None:
        if isinstance(model, keras.Sequential):
            for layer in model.layers:
                x = self._call(self._clone(layer), x)
        else:
            x = keras.tree.pack_sequence_as(model.input, keras.tree.flatten(x))
            keras.models.clone_model(model, x, self._clone, self._call)

    def _clone(self, layer: Any) -> Any:
        if isinstance(layer, _SHARED):
            return layer
        if type(layer).__name__ in ("Functional", "Sequential") and is_functional(layer):
            clone = keras.models.clone_model(layer, clone_function=self._clone)
        else:
            clone = type(layer).from_config(layer.get_config())
            _copy_assets(layer, clone)
        self._originals[id(clone)] = clone, layer
        return clone

    def _call(self, layer: Any, *args: Any, **kwargs: Any) -> Any:
        _, original = self._originals.get(id(layer), (layer, layer))
        outputs, mask = layer(*args, **kwargs), kwargs.get("mask")
        inputs = [x for x in keras.tree.flatten(args) if keras.backend.is_keras_tensor(x)]
        own = [x for x in inputs if id(x) not in self._in_head]
        is_layer = isinstance(layer, keras.Layer)
        if isinstance(layer, Routing) and self.routed is None and id(mask) not in self._in_head:
            self.routed = mask
        if own == inputs and is_layer and is_functional(original) and _has_capsules(original):
            self.copy(original, args[0])
        elif len(own) < len(inputs) or (is_layer and _has_capsules(layer)):
            for x in (x for x in own if "float" in x.dtype and len(x.shape) > 1):
                self.ends.setdefault(id(x), Call(layer, x, mask))
        else:
            if is_layer and layer is not original:
                _copy_weights(original, layer, self.keep_weights)
            if inputs:
                self._made_by[id(outputs)] = outputs, Call(layer, inputs[0], mask)
            return outputs
        self._in_head |= {id(x): x for x in keras.tree.flatten(outputs)}
        return outputs

    def maker_of(self, x: Tensor) -> Call | None:
        return self._made_by.get(id(x), (x, None))[1]

    def before_reshaping(self, call: Call) -> Call:
        """The features that its capsules are cut from, if they are."""
        made = self.maker_of(call.inputs)
        is_cut = type(made and made.layer).__name__ in ("Reshape", "Flatten")
        if made and is_cut and not isinstance(call.layer, SlidingLayer):
            return self.before_reshaping(made)
        return call


def _has_capsules(layer: keras.Layer) -> bool:
    return any(isinstance(x, Routing | SlidingLayer | Squash) for x in (layer, *sublayers(layer)))


def _copy_assets(original: Any, clone: Any) -> None:
    """Such as the vocabulary of a pretrained tokeniser, which no config holds."""
    if not isinstance(original, keras.Layer):
        return
    clones = {layer.name: layer for layer in (clone, *sublayers(clone))}
    for layer in (original, *sublayers(original)):
        if (
            hasattr(layer, "save_assets")
            and not isinstance(layer, _SHARED)
            and layer.name in clones
        ):
            with tempfile.TemporaryDirectory() as folder:
                layer.save_assets(folder)
                clones[layer.name].load_assets(folder)


def _copy_weights(original: keras.Layer, clone: keras.Layer, are_all_kept: bool) -> None:
    # The statistics of batch normalisation belong to the weights before it.
    learnt = (
        x for x in (original, *sublayers(original)) if isinstance(x, layers.BatchNormalization)
    )
    statistics = {id(weight) for layer in learnt if layer.trainable for weight in layer.weights}
    for old, new in zip(original.weights, clone.weights, strict=True):
        is_fixed = not old.trainable and id(old) not in statistics
        if are_all_kept or is_fixed or old.name == "embeddings":
            new.assign(old)
    for layer in (clone, *sublayers(clone)):
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
