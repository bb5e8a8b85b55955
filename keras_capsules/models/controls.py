"""What a capsule model is compared with: its trunk under an ordinary head, or fewer passes."""

import math
import warnings
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_capsules._errors import InputError, check_choice
from keras_capsules._sublayers import flat_layers, sublayers
from keras_capsules.layers import FeatureCapsules, Routing
from keras_capsules.layers.primary import PrimaryCapsule
from keras_capsules.models.endpoints import is_functional, nested_inputs
from keras_capsules.models.ngram_layers import NGramEmbedding
from keras_capsules.models.parts import classifier_of
from keras_capsules.models.pooling import PooledFeatures
from keras_capsules.models.rocket.kernels import RocketCapsules
from keras_capsules.models.trunks import Call, Trunk

POOLING = "pooled_features"
_WINDOW = ("kernel_size", "strides", "padding", "dilation_rate")
_OF_LOGITS = (keras.activations.linear, keras.activations.log_softmax)
# CPUs and GPUs are quickest on multiples of 8. From this width on, rounding moves it little.
_ROUNDED_FROM = 32
# The share by which the two models' weights may differ.
_TOLERANCE = 0.15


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
        pooling: `"average"` or `"max"`. The default is the maximum for a model that embeds whole
            words and has no pretrained backbone, and otherwise the average.
        keep_weights: Copy all of the trunk's weights, as for a backbone that is to be fine-tuned.

    Examples:
        >>> model = kc.models.compact_capsnet((28, 28, 1), 10)
        >>> control = kc.models.pooled(model)
        >>> control.output_shape, round(control.count_params() / model.count_params(), 1)
        ((None, 10), 1.0)
    """
    model = _checked(model)
    has_words = any(isinstance(layer, layers.Embedding) for layer in sublayers(model))
    suits_a_mean = any(isinstance(x, FeatureCapsules | NGramEmbedding) for x in sublayers(model))
    pooling = pooling or ("max" if has_words and not suits_a_mean else "average")
    check_choice("pooling", pooling, ("average", "max"))
    inputs = keras.tree.map_structure(
        lambda x: keras.Input(batch_shape=x.shape, dtype=x.dtype, name=x.name), nested_inputs(model)
    )
    trunk = Trunk(keep_weights)
    trunk.copy(model, inputs)
    sizes, wanted = [x.shape[-1] for x in model.outputs], model.count_params()
    # Wide features may need more weights than a shared routing has. Its capsules then stand in.
    for calls in (map(trunk.before_reshaping, trunk.ends.values()), trunk.ends.values()):
        ends = [_ready(end, trunk) for end in {id(x.inputs): x for x in calls}.values()]
        spare = wanted - keras.Model(inputs, [x.inputs for x in ends]).count_params()
        filters = _filters(ends, spare, sum(sizes))
        if filters:
            break
    branches = []
    for number, (primary, x, mask) in enumerate(ends):
        window = {name: getattr(primary, name) for name in _WINDOW} if primary else None
        normalize = bool(primary and primary.batch_norm)
        name = f"{POOLING}_{number}" if number else POOLING
        head = PooledFeatures(filters, window, normalize, pooling, name=name)
        is_routed = mask is None and len(ends) == 1 and len(x.shape) > 2
        masks = {"mask": mask, "routed": trunk.routed if is_routed else None}
        branches.append(head(x, **{k: v for k, v in masks.items() if v is not None}))
    features = layers.Concatenate(name="pooled_branches")(branches) if branches[1:] else branches[0]
    outputs = [
        layers.Dense(size, activation or _activation(model, at), dtype="float32", name=name)(
            features
        )
        for at, (size, name) in enumerate(zip(sizes, _output_names(model), strict=True))
    ]
    nested = keras.tree.pack_sequence_as(model.output, outputs) if outputs[1:] else outputs[0]
    control = keras.Model(inputs, nested, name=f"pooled_{model.name}")
    if abs(control.count_params() / wanted - 1) > _TOLERANCE:
        warnings.warn(
            f"The pooled control has {control.count_params():,} weights, and {model.name} has "
            f"{wanted:,}. No head comes nearer, so state both sizes.",
            stacklevel=2,
        )
    return control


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
    if not (activation := _last_activation(flat_layers(model))):
        return None
    return crossentropy(from_logits=activation in _OF_LOGITS)


def _last_activation(chain: Iterable[keras.Layer]) -> Any:
    """`None` unless the layers end as an ordinary classifier's do. A cast after that is skipped."""
    for layer in reversed(list(chain)):
        activation = getattr(layer, "activation", None)
        if isinstance(layer, layers.Softmax):
            return keras.activations.softmax
        is_cast = isinstance(layer, layers.Activation) and activation is keras.activations.linear
        if not (is_cast or isinstance(layer, layers.Identity)):
            return activation if isinstance(layer, layers.Dense | layers.Activation) else None
    return None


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


def _ready(end: Call, trunk: Trunk) -> Call:
    """With the channels last, and with a primary layer only if the head is to take its window."""
    (primary, x, mask), made = end, trunk.maker_of(end.inputs)
    if made and isinstance(made.layer, RocketCapsules):  # Each capsule has other features.
        return Call(None, layers.Flatten("channels_last", name="pooled_kernels")(x), None)
    if not isinstance(primary, PrimaryCapsule):
        return Call(None, x, mask)
    if primary.data_format == "channels_first":
        x = layers.Permute((*range(2, len(x.shape)), 1), name=f"{primary.name}_channels_last")(x)
    if not primary.depthwise:
        return Call(primary, x, mask)
    window = {name: getattr(primary, name) for name in _WINDOW}
    return Call(
        None,
        layers.DepthwiseConv2D(data_format="channels_last", name=primary.name, **window)(x),
        mask,
    )


def _filters(ends: Iterable[Call], spare: int, outputs: int) -> int:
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
    chain = flat_layers(model) if is_only else [model.get_layer(model.output_names[output])]
    return _last_activation(chain) or (
        "sigmoid" if model.outputs[output].shape[-1] == 1 else "softmax"
    )
