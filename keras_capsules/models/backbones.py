"""Capsules on top of another image model."""

import math
import re
import warnings
from collections.abc import Iterator, Sequence

import keras
import numpy as np

from keras_capsules._errors import InputError, check_choice, check_integer
from keras_capsules._types import Tensor
from keras_capsules.layers import PrimaryCapsule2D
from keras_capsules.layers.routing import Routing
from keras_capsules.models.blocks import check_image_shape
from keras_capsules.models.head import class_routing, class_scores

# (mean, divisor) of pixels in 0..255. "caffe" also takes its channels in the order BGR.
_SCALINGS = {
    "none": (0.0, 1.0),
    "unit": (0.0, 255.0),
    "symmetric": (127.5, 127.5),
    "imagenet": ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
    "caffe": ([103.939, 116.779, 123.68], 1.0),
}
# What `preprocess_input` does for the models of `keras.applications` that do not scale themselves.
_APPLICATIONS = {
    r"resnet\d+v2|mobilenet(v2)?_\d.*|inception_.*|xception|nasnet.*": "symmetric",
    r"resnet(50|101|152)|vgg1[69]": "caffe",
    r"densenet\d+": "imagenet",
}
_MOST_POSITIONS_A_SIDE = 4


def backbone_capsnet(
    backbone: keras.Model,
    num_classes: int,
    *,
    routing: str | Routing = "consistency",
    input_shape: Sequence[int] | None = None,
    scaling: str = "auto",
    fine_tune: bool | int = False,
    name: str = "backbone_capsnet",
) -> keras.Model:
    """Puts capsules on an image model's features. Takes pixels in 0..255, and returns scores.

    The backbone's weights are shared, and its layers' `trainable` flags are set here. Its batch
    normalisation stays frozen even when fine-tuning, since small batches would spoil it.

    Args:
        backbone: A Keras model from images to a feature map, a sequence of patches or a vector.
        num_classes: At least 2.
        routing: A routing's name, or a configured routing layer to clone.
        input_shape: `(height, width, channels)`, if not the backbone's own. Grey becomes RGB, and
            images are resized if the backbone has a fixed size.
        scaling: What the backbone expects: `"none"` (0..255), `"unit"` (0..1), `"symmetric"`
            (−1..1), `"imagenet"` (its mean and deviation) or `"caffe"`. `"auto"` knows
            `keras.applications`, and models that start with their own scaling.
        fine_tune: Train the backbone too: all of it, or this many of its last layers.
        name: The model's name.

    Example:
        >>> base = keras.applications.MobileNet((32, 32, 3), 0.25, include_top=False, weights=None)
        >>> kc.models.backbone_capsnet(base, 3, input_shape=(32, 32, 1)).output_shape
        (None, 3)
    """
    takes = getattr(backbone, "input_shape", None)
    if not isinstance(takes, tuple) or len(takes) != 4 or len(backbone.outputs) != 1:
        raise InputError(
            "`backbone` must be a built Keras model with one input, (batch, height, width, "
            f"channels), and one output. Received: {backbone!r}"
        )
    if input_shape is None and None in takes[1:]:
        raise InputError("The backbone takes any size, so give `input_shape=(height, width, 3)`.")
    shape = check_image_shape(input_shape or takes[1:])
    head = class_routing(routing, num_classes, share_weights=False)
    if check_choice("scaling", scaling, ["auto", *_SCALINGS]) == "auto":
        scaling = _find_scaling(backbone)
    _set_trainable(backbone, fine_tune)

    image = keras.Input(shape, name="image")
    x = _as_feature_map(backbone(_scaled(_fitted(image, takes[1:]), scaling)))
    types = 32 if x.shape[1:3] == (1, 1) else 8
    x = PrimaryCapsule2D(types, 8, 1, batch_norm=True, name="primary_capsules")(x)
    return keras.Model(image, class_scores(head(x)), name=name)


def _layers_of(model: keras.Layer) -> Iterator[keras.Layer]:
    for layer in model.layers:
        yield from _layers_of(layer) if isinstance(layer, keras.Model) else [layer]


def _find_scaling(backbone: keras.Model) -> str:
    for layer in _layers_of(backbone):
        if isinstance(layer, keras.layers.Rescaling | keras.layers.Normalization):
            return "none"
        if layer.weights:
            break
    for pattern, scaling in _APPLICATIONS.items():
        if re.fullmatch(pattern, backbone.name.lower()):
            return scaling
    warnings.warn(
        f"The backbone {backbone.name!r} has no scaling layer, so it gets pixels in 0..255. "
        "Say what it was trained on with `scaling=`.",
        stacklevel=3,
    )
    return "none"


def _set_trainable(backbone: keras.Model, fine_tune: bool | int) -> None:
    layers = list(_layers_of(backbone))
    count = (
        len(layers) * fine_tune
        if isinstance(fine_tune, bool)
        else check_integer("fine_tune", fine_tune, 0)
    )
    backbone.trainable = count > 0
    for position, layer in enumerate(reversed(layers)):
        layer.trainable = position < count and not any(
            weight.name == "moving_mean" for weight in layer.weights
        )


def _fitted(x: Tensor, takes: tuple[int | None, ...]) -> Tensor:
    if None not in takes[:2] and x.shape[1:3] != takes[:2]:
        x = keras.layers.Resizing(*takes[:2], antialias=True, name="resize")(x)
    if (x.shape[3], takes[2]) == (1, 3):
        return keras.layers.Concatenate(name="grey_to_rgb")([x, x, x])
    if takes[2] not in (None, x.shape[3]):
        raise InputError(
            f"The backbone takes {takes[2]} channels, not {x.shape[3]}. Convert the images."
        )
    return x


def _scaled(x: Tensor, scaling: str) -> Tensor:
    mean, divisor = map(np.array, _SCALINGS[scaling])
    if scaling == "caffe":
        x = keras.ops.flip(x, axis=-1)
    return keras.layers.Rescaling(
        (1 / divisor).tolist(), (-mean / divisor).tolist(), name="rescale"
    )(x)


def _as_feature_map(features: Tensor) -> Tensor:
    """At most a few positions a side, which keeps the routing's kernel small."""
    if len(features.shape) < 4:
        features = keras.layers.Reshape((-1, 1, features.shape[-1]), name="as_map")(features)
    window = tuple(math.ceil(side / _MOST_POSITIONS_A_SIDE) for side in features.shape[1:3])
    return keras.layers.AveragePooling2D(
        window, padding="same", data_format="channels_last", name="pool"
    )(features)
