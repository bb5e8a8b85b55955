"""What a capsule model is compared with: its trunk under an ordinary head, or fewer passes."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from keras_capsules._errors import InputError, check_choice
from keras_capsules._sublayers import sublayers
from keras_capsules._types import Tensor
from keras_capsules.layers import FeatureCapsules, Routing, Squash
from keras_capsules.layers.primary import PrimaryCapsule
from keras_capsules.layers.sliding import SlidingLayer
from keras_capsules.models.endpoints import is_functional, nested_inputs
from keras_capsules.models.parts import classifier_of
from keras_capsules.models.pooling import PooledFeatures
from keras_capsules.models.rocket.kernels import RocketCapsules

POOLING = "pooling"
_WINDOW = ("kernel_size", "strides", "padding", "dilation_rate")
# A config lacks their function or their vocabulary, and they have nothing to train.
_SHARED = (layers.Lambda, layers.TextVectorization, layers.StringLookup, layers.IntegerLookup)
# CPUs and GPUs are quickest on multiples of 8. From this width on, rounding moves it little.
_ROUNDED_FROM = 32


class _Call(NamedTuple):
    layer: Any
    inputs: Tensor
    mask: Tensor | None


def pooled(
    model: keras.Model,
    *,
    activation: str | None = None,
    pooling: str | None = None,
    keep_weights: bool = False,
) -> keras.Model:
    """Returns a control for a capsule model: the same trunk, and an ordinary head.

    The trunk is all that comes before the first capsules. The head is a ReLU layer, global pooling
    that skips masked positions, and a softmax. The ReLU layer has the window of the primary
    capsules, if there is one, and is as wide as gives the two models about as many weights.

    The trunk's weights are drawn anew. Only embeddings and weights that are not trained keep their
    values, since they may be pretrained. The control is not compiled. Train it with cross-entropy,
    as `kc.train` does.

    Args:
        model: A functional or sequential model that has a routing, and returns `(batch, classes)`.
        activation: That of the scores. Give `"sigmoid"` if an example can have several labels. The
            default is that of the `Dense` layer that the model ends in, or else a softmax.
        pooling: `"average"` or `"max"`. The default is the maximum for a model that embeds words
            and has no pretrained backbone, and otherwise the average.
        keep_weights: Copy all of the trunk's weights, as for a backbone that is to be fine-tuned.

    Examples:
        >>> model = kc.models.compact_capsnet((28, 28, 1), 10)
        >>> control = kc.models.pooled(model)
        >>> control.output_shape, round(control.count_params() / model.count_params(), 1)
        ((None, 10), 1.0)
    """
    model = _checked(model)
    has_words = any(isinstance(layer, layers.Embedding) for layer in sublayers(model))
    has_backbone = any(isinstance(layer, FeatureCapsules) for layer in sublayers(model))
    pooling = pooling or ("max" if has_words and not has_backbone else "average")
    check_choice("pooling", pooling, ("average", "max"))
    inputs = keras.tree.map_structure(
        lambda x: keras.Input(batch_shape=x.shape, dtype=x.dtype, name=x.name), nested_inputs(model)
    )
    trunk = _Trunk(keep_weights)
    trunk.copy(model, inputs)
    ends = [_ready(end) for end in trunk.ends.values()]
    spare = model.count_params() - keras.Model(inputs, [x.inputs for x in ends]).count_params()
    sizes = [x.shape[-1] for x in model.outputs]
    filters, branches = _filters(ends, spare, sum(sizes)), []
    for number, (primary, x, mask) in enumerate(ends):
        window = {name: getattr(primary, name) for name in _WINDOW} if primary else None
        normalize = bool(primary and primary.batch_norm)
        name = f"{POOLING}_{number}" if number else POOLING
        head = PooledFeatures(filters, window, normalize, pooling, name=name)
        is_routed = mask is None and len(ends) == 1 and len(x.shape) > 2
        masks = {"mask": mask, "routed": trunk.routed if is_routed else None}
        branches.append(head(x, **{k: v for k, v in masks.items() if v is not None}))
    features = layers.Concatenate()(branches) if branches[1:] else branches[0]
    outputs = [
        layers.Dense(size, activation or _activation(model, at), dtype="float32", name=name)(
            features
        )
        for at, (size, name) in enumerate(zip(sizes, _output_names(model), strict=True))
    ]
    nested = keras.tree.pack_sequence_as(model.output, outputs) if outputs[1:] else outputs[0]
    return keras.Model(inputs, nested, name=f"pooled_{model.name}")


def varied(model: keras.Model, iterations: int, is_pooled: bool, activation: str) -> keras.Model:
    """A new model with so many routing passes, unless that is 0, or else its pooled control.

    Either starts from the weights that the model's trunk starts from.
    """
    if is_pooled:
        return pooled(model, activation=activation, keep_weights=True)
    if iterations and not _routings_in(model):
        raise InputError(f"{model.name} has no routing, so leave out `iterations`.")
    for routing in _routings_in(model) if iterations else ():
        routing.iterations = iterations
    return model


def ordinary_loss(model: keras.Model, crossentropy: type[keras.Loss]) -> keras.Loss | None:
    """The cross-entropy for a model that ends as ordinary classifiers do, or else `None`."""
    if isinstance(last := model.layers[-1], keras.Model):
        return ordinary_loss(last, crossentropy)
    if not isinstance(last, layers.Dense | layers.Activation | layers.Softmax):
        return None
    return crossentropy(from_logits=getattr(last, "activation", None) is keras.activations.linear)


def is_pooled(model: keras.Model) -> bool:
    return any(isinstance(layer, PooledFeatures) for layer in model.layers)


def start_pooled(model: keras.Model, kernel: np.ndarray, bias: np.ndarray) -> None:
    """Makes the logits those of a linear model on the first of the head's pooled inputs."""
    scores = model.get_layer("scores")
    scores.set_weights([np.pad(kernel, [(0, scores.kernel.shape[0] - len(kernel)), (0, 0)]), bias])


def _routings_in(model: keras.Layer) -> list[Routing]:
    return [layer for layer in sublayers(model) if isinstance(layer, Routing)]


def _checked(model: Any) -> keras.Model:
    if not (isinstance(model, keras.Model) and is_functional(model := classifier_of(model))):
        raise InputError(
            "`model` must be a functional or sequential model that starts with `keras.Input`. For "
            f"a subclassed one, write the control yourself. Received: {model!r}"
        )
    if not _routings_in(model):
        raise InputError(f"{model.name} has no routing to replace. Give a capsule model.")
    if any(len(x.shape) != 2 for x in model.outputs):
        raise InputError(
            "Pooling gives a score for each class, so the model must return (batch, classes). End "
            f"it with CapsuleLength or a Dense layer. Received: output_shape={model.output_shape}"
        )
    return model


class _Trunk:
    """Copies a model's layers, and notes where their tensors enter the capsules or what follows.

    Attributes:
        ends: By the id of each such tensor, the call that takes it.
        routed: The mask of the first routing.
    """

    def __init__(self, keep_weights: bool) -> None:
        self.keep_weights, self.routed = keep_weights, None
        self.ends: dict[int, _Call] = {}
        # All by id. They hold their objects, so that no id is used again.
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._made_by: dict[int, tuple[Tensor, _Call]] = {}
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
                end = self._before_reshaping(_Call(layer, x, mask))
                self.ends.setdefault(id(end.inputs), end)
        else:
            if is_layer and layer is not original:
                _copy_weights(original, layer, self.keep_weights)
            if inputs:
                self._made_by[id(outputs)] = outputs, _Call(layer, inputs[0], mask)
            return outputs
        self._in_head |= {id(x): x for x in keras.tree.flatten(outputs)}
        return outputs

    def _before_reshaping(self, call: _Call) -> _Call:
        """Capsules that are cut from a tensor are no part of the trunk. Fixed kernels are."""
        _, made = self._made_by.get(id(call.inputs), (None, call))
        if isinstance(made.layer, RocketCapsules):  # Each of their capsules has other features.
            return _Call(None, layers.Flatten("channels_last", name="flatten")(call.inputs), None)
        is_cut = type(made.layer).__name__ == "Reshape" and not isinstance(call.layer, SlidingLayer)
        return self._before_reshaping(made) if is_cut and made is not call else call


def _has_capsules(layer: keras.Layer) -> bool:
    return any(isinstance(x, Routing | SlidingLayer | Squash) for x in (layer, *sublayers(layer)))


def _copy_weights(original: keras.Layer, clone: keras.Layer, are_all_kept: bool) -> None:
    for old, new in zip(original.weights, clone.weights, strict=True):
        if are_all_kept or not old.trainable or old.name == "embeddings":
            new.assign(old)
    for layer in (clone, *sublayers(clone)):
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()


def _ready(end: _Call) -> _Call:
    """With the channels last, and with a primary layer only if the head is to take its window."""
    primary, x, mask = end
    if not isinstance(primary, PrimaryCapsule):
        return _Call(None, x, mask)
    if primary.data_format == "channels_first":
        x = layers.Permute((*range(2, len(x.shape)), 1))(x)
    if not primary.depthwise:
        return _Call(primary, x, mask)
    window = {name: getattr(primary, name) for name in _WINDOW}
    return _Call(None, layers.DepthwiseConv2D(data_format="channels_last", **window)(x), mask)


def _filters(ends: Iterable[_Call], spare: int, outputs: int) -> int:
    """The width at which the head has about `spare` weights."""
    fixed, each, least = outputs, 0, 0
    for primary, x, _ in ends:
        if primary:
            taps = math.prod(np.ravel(primary.kernel_size))
            each, least = each + taps * x.shape[-1] + (4 if primary.batch_norm else 1) + outputs, 1
        else:
            each, fixed = each + x.shape[-1] + 1 + outputs, fixed + x.shape[-1] * outputs
    width = (spare - fixed) / each
    return 8 * round(width / 8) if width >= _ROUNDED_FROM else max(least, round(width))


def _output_names(model: keras.Model) -> list[str]:
    """A loss or a target may go by an output's name."""
    return list(model.output_names) if len(model.outputs) > 1 else ["scores"]


def _activation(model: keras.Model, output: int) -> Any:
    is_only = len(model.outputs) == 1
    last = model.layers[-1] if is_only else model.get_layer(model.output_names[output])
    if isinstance(last, layers.Dense | layers.Activation):
        return last.activation
    return "sigmoid" if model.outputs[output].shape[-1] == 1 else "softmax"
