"""Giving an image backbone the pixels that it was trained on."""

import re
import warnings
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_capsules._errors import InputError, check_choice
from keras_capsules._sublayers import flat_layers
from keras_capsules._types import Shape, Tensor
from keras_capsules.ops.resizing import resize


class Scaling(NamedTuple):
    """Of pixels in 0..255."""

    mean: float | list[float]
    divisor: float | list[float]
    is_bgr: bool = False


SCALINGS = {
    "none": Scaling(0.0, 1.0),
    "unit": Scaling(0.0, 255.0),
    "symmetric": Scaling(127.5, 127.5),
    "imagenet": Scaling([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
    "caffe": Scaling([103.939, 116.779, 123.68], 1.0, is_bgr=True),
}
# What `preprocess_input` does for the models of `keras.applications` that do not scale themselves.
_APPLICATIONS = {
    r"resnet\d+v2|mobilenet(v2)?_\d.*|inception_.*|xception|nasnet.*": "symmetric",
    r"resnet(50|101|152)|vgg1[69]": "caffe",
    r"densenet\d+": "imagenet",
}


def scaling_of(backbone: keras.Model, name: str) -> Scaling:
    is_given = check_choice("scaling", name, ["auto", *SCALINGS]) != "auto"
    return SCALINGS[name if is_given else _find_scaling(backbone)]


def _find_scaling(backbone: keras.Model) -> str:
    for layer in flat_layers(backbone):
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
        stacklevel=4,
    )
    return "none"


def prepared(x: Tensor, takes: Shape, scaling: Scaling) -> Tensor:
    """Images in 0..255, brought to the shape that a backbone `takes`, and scaled."""
    if None not in takes[:2] and x.shape[1:3] != takes[:2]:
        options = {"antialias": True, "data_format": "channels_last", "name": "resize"}
        x = SmoothResizing(*takes[:2], **options)(x)
    if (x.shape[3], takes[2]) == (1, 3):
        x = keras.layers.Concatenate(name="grey_to_rgb")([x, x, x])
    if takes[2] not in (None, x.shape[3]):
        raise InputError(
            f"The backbone takes {takes[2]} channels, not {x.shape[3]}. Convert the images."
        )
    if scaling.is_bgr:
        x = keras.ops.flip(x, axis=-1)
    mean, divisor = np.array(scaling.mean), np.array(scaling.divisor)
    return keras.layers.Rescaling(
        on_last_axis(1 / divisor), on_last_axis(-mean / divisor), name="rescale"
    )(x)


def on_last_axis(factors: Any) -> Any:
    """`Rescaling` would apply a plain list to the axis that Keras is set to at each call."""
    return np.reshape(factors, (1, 1, -1) if np.ndim(factors) else ()).tolist()


@keras.saving.register_keras_serializable(package="keras_capsules")
class SmoothResizing(keras.layers.Resizing):
    """Keras's antialiased `Resizing`, written so that XLA can compile it."""

    def call(self, images: Tensor) -> Tensor:
        return keras.ops.cast(resize(images, self.height, self.width), self.compute_dtype)
