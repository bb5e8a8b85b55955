"""Capsules on top of a pretrained model."""

import math
import os
from collections.abc import Sequence
from typing import Any

import keras

from keras_capsules._errors import InputError, check_choice
from keras_capsules._tokens import DEFAULT_MAX_LENGTH
from keras_capsules._types import Tensor
from keras_capsules.layers import PrimaryCapsule2D
from keras_capsules.layers.encoders import PieceTokenizer, TextEncoder
from keras_capsules.layers.features import DEFAULT_DROPOUT
from keras_capsules.layers.routing import Routing
from keras_capsules.models.blocks import check_image_shape
from keras_capsules.models.head import class_routing, class_scores
from keras_capsules.models.pretrained.head import feature_head, set_trainable
from keras_capsules.models.pretrained.loading import ImageBackbone, TextBackbone, load_backbone
from keras_capsules.models.scaling import prepared, scaling_of

_MOST_POSITIONS_A_SIDE = 4


def backbone_capsnet(
    backbone: str | os.PathLike[str] | keras.Model,
    num_classes: int,
    *,
    routing: str | Routing | None = None,
    input_shape: Sequence[int] | None = None,
    scaling: str = "auto",
    fine_tune: bool | int = False,
    head: str | None = None,
    dropout: float | None = None,
    max_length: int | None = None,
    name: str = "backbone_capsnet",
) -> keras.Model:
    """Puts capsules on a pretrained model. Takes strings or pixels in 0..255, and returns scores.

    A Keras model's weights are shared, and its layers' `trainable` flags are set here. Batch
    normalisation stays frozen even when fine-tuning, since small batches would spoil it.

    Args:
        backbone: A KerasHub preset, `hf://OWNER/MODEL`, the folder of either, or a name in
            `keras.applications`. Or a Keras model from images to a map, a sequence or a vector.
        num_classes: At least 2.
        routing: A routing's name, or a configured routing layer to clone. The default is dynamic
            routing in the `"features"` head, and consistency routing in the other.
        input_shape: `(height, width, channels)`, if not the backbone's own. Grey becomes RGB, and
            images are resized if the backbone is named or has a fixed size.
        scaling: What the backbone expects: `"none"` (0..255), `"unit"` (0..1), `"symmetric"`
            (−1..1), `"imagenet"` (its mean and deviation) or `"caffe"`. `"auto"` knows named
            backbones, `keras.applications`, and models that start with their own scaling.
        fine_tune: Train the backbone too: all of it, or this many of its last layers.
        head: `"features"` routes whole feature vectors, and is best trained with
            `LengthCrossentropy`. `"primary"` squeezes images' features into small capsules first.
            It is the default for a Keras model, unless `dropout` is given.
        dropout: As in `kc.layers.FeatureCapsules`.
        max_length: The most word pieces to read of a text, within the encoder's own limit.
        name: The model's name.

    Example:
        >>> base = keras.applications.MobileNet((32, 32, 3), 0.25, include_top=False, weights=None)
        >>> kc.models.backbone_capsnet(base, 3, input_shape=(32, 32, 1)).output_shape
        (None, 3)
    """
    is_named = isinstance(backbone, str | os.PathLike)
    if head is None:
        head = "features" if is_named or dropout is not None else "primary"
    is_primary = check_choice("head", head, ("features", "primary")) == "primary"
    if is_primary and dropout is not None:
        raise InputError('`dropout` applies only to `head="features"`. Leave one of them out.')
    for_images = is_primary or input_shape is not None or scaling != "auto"
    if max_length is not None and (for_images or not is_named):
        raise InputError("`max_length` applies to texts, and the other arguments to images.")
    if isinstance(backbone, str | os.PathLike):
        kind = "image" if for_images else None if max_length is None else "text"
        loaded = load_backbone(backbone, kind)
    else:
        loaded = ImageBackbone(_checked(backbone), scaling_of(backbone, scaling))

    if is_primary:
        assert isinstance(loaded, ImageBackbone)
        image, features = _image_features(loaded, input_shape, scaling)
        scores = _primary_head(features, num_classes, routing or "consistency")
        model = keras.Model(image, scores, name=name)
    else:
        given = {"routing": routing, "dropout": dropout, "max_length": max_length}
        options: dict[str, Any] = {k: v for k, v in given.items() if v is not None}
        model = feature_capsnet(
            loaded, num_classes, input_shape=input_shape, scaling=scaling, name=name, **options
        )
    set_trainable(loaded.body, fine_tune)
    return model


def feature_capsnet(
    backbone: TextBackbone | ImageBackbone,
    num_classes: int,
    *,
    routing: str | Routing = "dynamic",
    dropout: float = DEFAULT_DROPOUT,
    input_shape: Sequence[int] | None = None,
    scaling: str = "auto",
    max_length: int = DEFAULT_MAX_LENGTH,
    name: str = "backbone_capsnet",
) -> keras.Model:
    if isinstance(backbone, TextBackbone):
        inputs, features = _text_features(backbone, max_length)
    else:
        inputs, features = _image_features(backbone, input_shape, scaling)
    return keras.Model(inputs, feature_head(features, num_classes, routing, dropout), name=name)


def _checked(backbone: keras.Model) -> keras.Model:
    takes = getattr(backbone, "input_shape", None)
    if not isinstance(takes, tuple) or len(takes) != 4 or len(backbone.outputs) != 1:
        raise InputError(
            "`backbone` must be a name, or a built Keras model with one input, (batch, height, "
            f"width, channels), and one output. Received: {backbone!r}"
        )
    return backbone


def _text_features(backbone: TextBackbone, max_length: int) -> tuple[Tensor, Tensor]:
    body, pieces, limit, lowercase = backbone
    text = keras.Input((), dtype="string", name="text")
    ids = PieceTokenizer(pieces, max_length, limit, lowercase, name="tokenizer")(text)
    return text, TextEncoder(body, pieces.start_token_id, pieces.end_token_id, name="backbone")(ids)


def _image_features(
    backbone: ImageBackbone, input_shape: Sequence[int] | None, scaling: str
) -> tuple[Tensor, Tensor]:
    body, takes = backbone.body, backbone.body.input_shape[1:]
    if input_shape is None and None in takes:
        raise InputError("The backbone takes any size, so give `input_shape=(height, width, 3)`.")
    image = keras.Input(check_image_shape(input_shape or takes), name="image")
    chosen = backbone.scaling if scaling == "auto" else scaling_of(body, scaling)
    return image, body(prepared(image, takes, chosen))


def _primary_head(features: Tensor, num_classes: int, routing: str | Routing) -> Tensor:
    head = class_routing(routing, num_classes, share_weights=False)
    x = _as_feature_map(features)
    types = 32 if x.shape[1:3] == (1, 1) else 8
    x = PrimaryCapsule2D(types, 8, 1, batch_norm=True, name="primary_capsules")(x)
    return class_scores(head(x))


def _as_feature_map(features: Tensor) -> Tensor:
    """At most a few positions a side, which keeps the routing's kernel small."""
    if len(features.shape) < 4:
        features = keras.layers.Reshape((-1, 1, features.shape[-1]), name="as_map")(features)
    window = tuple(math.ceil(side / _MOST_POSITIONS_A_SIDE) for side in features.shape[1:3])
    return keras.layers.AveragePooling2D(
        window, padding="same", data_format="channels_last", name="pool"
    )(features)
