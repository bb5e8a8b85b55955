"""Capsules on top of a pretrained model."""

import os
from collections.abc import Sequence

import keras

from keras_capsules._errors import InputError
from keras_capsules._sublayers import flat_layers
from keras_capsules._types import Tensor
from keras_capsules.layers.features import DEFAULT_DROPOUT
from keras_capsules.layers.routing import Routing
from keras_capsules.models.blocks import check_image_shape
from keras_capsules.models.pretrained.encoders import PieceTokenizer, TextEncoder
from keras_capsules.models.pretrained.head import feature_head, set_trainable
from keras_capsules.models.pretrained.loading import ImageBackbone, TextBackbone, load_backbone
from keras_capsules.models.pretrained.scaling import prepared, scaling_of


def backbone_capsnet(
    backbone: str | os.PathLike[str] | keras.Model,
    num_classes: int,
    *,
    routing: str | Routing | None = None,
    coupling_gradient: bool | None = None,
    input_shape: Sequence[int] | None = None,
    scaling: str = "auto",
    fine_tune: bool | int = False,
    head: str | None = None,
    dropout: float | None = None,
    max_length: int | None = None,
    prefix: str | None = None,
    name: str = "backbone_capsnet",
) -> keras.Model:
    """Puts capsules on a pretrained model. Takes strings or pixels in 0..255, and returns scores.

    Train it with `LengthCrossentropy`. A Keras model's weights are shared, and its layers'
    `trainable` flags are set here. Batch normalisation stays frozen even when fine-tuning, since
    small batches would spoil it.

    Args:
        backbone: A KerasHub preset, `hf://OWNER/MODEL[@REVISION]`, the folder of either, or a name
            in `keras.applications`. Or a Keras model from images to a map, a sequence or a vector.
            It may have its channels first, but the result takes them last.
        num_classes: At least 2.
        routing: A routing's name, or a configured routing layer to clone. The default is dynamic.
        coupling_gradient: As in `kc.layers.Routing`. By default the routing keeps its own.
        input_shape: `(height, width, channels)`, if not the backbone's own. Grey becomes RGB, and
            images are resized if the backbone is named or has a fixed size.
        scaling: What the backbone expects: `"none"` (0..255), `"unit"` (0..1), `"symmetric"`
            (−1..1), `"imagenet"` (its mean and deviation) or `"caffe"`. `"auto"` knows named
            backbones, `keras.applications`, and models that start with their own scaling.
        fine_tune: Train the backbone too: all of it, or this many of its last layers.
        head: `"features"`, the only one, which routes whole feature vectors.
        dropout: As in `kc.layers.FeatureCapsules`.
        max_length: The most word pieces to read of a text, within the encoder's own limit. The
            default is what a sentence-transformers model's files give, and otherwise 256.
        prefix: What to put before every text, such as `"query: "`. The default is the prompt that
            the model's files give, if any.
        name: The model's name.

    Examples:
        >>> base = keras.applications.MobileNet((32, 32, 3), 0.25, include_top=False, weights=None)
        >>> kc.models.backbone_capsnet(base, 3, input_shape=(32, 32, 1)).output_shape
        (None, 3)
    """
    if head not in (None, "features"):
        raise InputError(f'The only head is "features", so leave `head` out. Received: {head!r}')
    is_named = isinstance(backbone, str | os.PathLike)
    for_images = not is_named or input_shape is not None or scaling != "auto"
    for_texts = max_length is not None or prefix is not None
    if for_images and for_texts:
        raise InputError(
            "`max_length` and `prefix` apply to texts, and not to images. Leave them out."
        )
    if is_named:
        loaded = load_backbone(backbone, "image" if for_images else "text" if for_texts else None)
    else:
        loaded = ImageBackbone(_checked(backbone), scaling_of(backbone, scaling))
    model = feature_capsnet(
        loaded,
        num_classes,
        routing="dynamic" if routing is None else routing,
        coupling_gradient=coupling_gradient,
        dropout=DEFAULT_DROPOUT if dropout is None else dropout,
        input_shape=input_shape,
        scaling=scaling,
        max_length=max_length,
        prefix=prefix,
        name=name,
    )
    set_trainable(loaded.body, fine_tune)
    return model


def feature_capsnet(
    backbone: TextBackbone | ImageBackbone,
    num_classes: int,
    *,
    routing: str | Routing = "dynamic",
    coupling_gradient: bool | None = None,
    dropout: float = DEFAULT_DROPOUT,
    input_shape: Sequence[int] | None = None,
    scaling: str = "auto",
    max_length: int | None = None,
    prefix: str | None = None,
    name: str = "backbone_capsnet",
) -> keras.Model:
    if isinstance(backbone, TextBackbone):
        inputs, features = _text_features(backbone, max_length, prefix)
    else:
        inputs, features = _image_features(backbone, input_shape, scaling)
    scores = feature_head(features, num_classes, routing, dropout, coupling_gradient)
    return keras.Model(inputs, scores, name=name)


def _checked(backbone: keras.Model) -> keras.Model:
    takes = getattr(backbone, "input_shape", None)
    if not isinstance(takes, tuple) or len(takes) != 4 or len(backbone.outputs) != 1:
        raise InputError(
            "`backbone` must be a name, or a built Keras model with one input, (batch, height, "
            f"width, channels), and one output. Received: {backbone!r}"
        )
    return backbone


def _text_features(
    backbone: TextBackbone, max_length: int | None, prefix: str | None
) -> tuple[Tensor, Tensor]:
    tokenizer = PieceTokenizer(
        backbone.pieces,
        backbone.max_length if max_length is None else max_length,
        backbone.limit,
        backbone.bert_lowercase,
        backbone.prefix if prefix is None else prefix,
        name="tokenizer",
    )
    text = keras.Input((), dtype="string", name="text")
    ids = tokenizer(text)
    if tokenizer.prefix and len(tokenizer.token_ids([""]).flat_values) >= tokenizer.max_length:
        raise InputError(
            f"The prefix {tokenizer.prefix!r} fills all {tokenizer.max_length} word pieces that "
            "are read. Give a shorter `prefix`, or a larger `max_length`."
        )
    ends = backbone.pieces.start_token_id, backbone.pieces.end_token_id
    return text, TextEncoder(backbone.body, *ends, backbone.pooling, name="backbone")(ids)


def _image_features(
    backbone: ImageBackbone, input_shape: Sequence[int] | None, scaling: str
) -> tuple[Tensor, Tensor]:
    body, takes = backbone.body, backbone.body.input_shape[1:]
    formats = (x.data_format for x in flat_layers(body) if hasattr(x, "data_format"))
    is_turned = next(formats, None) == "channels_first"
    takes = (*takes[1:], takes[0]) if is_turned else takes
    if input_shape is None and None in takes:
        raise InputError("The backbone takes any size, so give `input_shape=(height, width, 3)`.")
    image = keras.Input(check_image_shape(input_shape or takes), name="image")
    chosen = backbone.scaling if scaling == "auto" else scaling_of(body, scaling)
    x = prepared(image, takes, chosen)
    if not is_turned:
        return image, body(x)
    x = body(keras.layers.Permute((3, 1, 2), name="channels_first")(x))
    return image, keras.layers.Permute((2, 3, 1), name="channels_last")(x) if x.ndim == 4 else x
