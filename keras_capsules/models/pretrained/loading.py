"""Loading a named backbone, with the tokeniser, or the image size and scaling, that it needs."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_capsules._errors import InputError, import_keras_hub
from keras_capsules._tokens import DEFAULT_MAX_LENGTH
from keras_capsules.models.pretrained import presets
from keras_capsules.models.pretrained.checkpoints import USUAL_SIDE, read_backbone
from keras_capsules.models.pretrained.encoders import ImageEncoder, channels_last
from keras_capsules.models.pretrained.pieces import read_tokenizer
from keras_capsules.models.pretrained.presets import Preset
from keras_capsules.models.pretrained.scaling import SCALINGS, Scaling, on_last_axis, scaling_of

# Under their older and newer names. The head ignores a mean's scale.
_POOLINGS = {
    **dict.fromkeys(("mean_tokens", "mean_sqrt_len_tokens", "mean"), "mean"),
    **dict.fromkeys(("cls_token", "cls"), "cls"),
    **dict.fromkeys(("max_tokens", "max"), "max"),
}


class TextBackbone(NamedTuple):
    body: keras.Model
    pieces: Any
    # The most pieces that fit between the start and end tokens.
    limit: int
    bert_lowercase: bool | None
    prefix: str
    # In word pieces, without the start and end tokens.
    max_length: int
    pooling: str
    # The commit that was downloaded from Hugging Face.
    revision: str | None = None


class ImageBackbone(NamedTuple):
    body: keras.Model
    scaling: Scaling
    revision: str | None = None


@channels_last()
def load_backbone(name: str | os.PathLike[str], kind: str | None) -> TextBackbone | ImageBackbone:
    """`kind` is that of the inputs, if it is known."""
    name = os.fspath(name)
    applications = {k.lower(): v for k, v in vars(keras.applications).items() if k[0].isupper()}
    if make := applications.get(name.lower()):
        presets.check_kind(name, "image", kind)
        return _application(name, make)
    preset = presets.find_preset(name, kind)
    hub = import_keras_hub()
    try:
        return _LOADERS[preset.family.kind](preset, hub)
    except InputError:
        raise
    except Exception as error:  # Each reader of a format has errors of its own.
        raise InputError(
            f"The backbone {name!r} cannot be loaded ({presets.first_line(error)}). It must have "
            "its tokeniser's or image converter's files, and whole weights in safetensors or in "
            "KerasHub's format."
        ) from error


def _application(name: str, make: Any) -> ImageBackbone:
    side = make(weights=None).input_shape[1] or USUAL_SIDE
    with presets.downloading(name):
        body = make(include_top=False, input_shape=(side, side, 3))
    for layer in body.layers:
        if isinstance(layer, keras.layers.Rescaling):  # EfficientNet has one for each channel.
            layer.scale, layer.offset = on_last_axis(layer.scale), on_last_axis(layer.offset)
    return ImageBackbone(body, scaling_of(body, "auto"))


def _text(preset: Preset, hub: Any) -> TextBackbone:
    if keras.config.backend() != "tensorflow":
        raise InputError("Text models need the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    usage, (pieces, lowercase) = _usage(preset), read_tokenizer(preset, hub)
    if preset.read("sentence_bert_config.json").get("do_lower_case") and not lowercase:
        raise preset.unsupported("do_lower_case=True before a tokeniser that keeps case")
    whole = read_backbone(preset, hub)
    # Without BERT's pooler, which would get no gradient.
    tokens = whole.output["sequence_output"] if isinstance(whole.output, dict) else whole.output
    body = keras.Model(whole.input, tokens, name="body")
    limit = whole.max_sequence_length - 2
    return TextBackbone(body, pieces, limit, lowercase, *usage, preset.revision)


def _usage(preset: Preset) -> tuple[str, int, str]:
    """The prefix, the most word pieces and the pooling, by sentence-transformers' files."""
    if not (pooling := preset.read("1_Pooling/config.json")):
        return "", DEFAULT_MAX_LENGTH, "mean"
    older = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if on is True]
    mode = pooling.get("pooling_mode") or [key for key in older if key != "include_prompt"]
    mode = mode if isinstance(mode, str) else " and ".join(mode) or "mean"
    if mode not in _POOLINGS:
        raise preset.unsupported(f"the pooling {mode!r}")

    config = preset.read("config_sentence_transformers.json")
    prompts = config.get("prompts") or {}
    names = config.get("default_prompt_name"), "classification", "query"
    prefix = next((prompts[name] for name in names if prompts.get(name)), "")
    if prefix and not pooling.get("include_prompt", True):
        raise preset.unsupported("a pooling that leaves out its prompt")

    length = preset.read("sentence_bert_config.json").get("max_seq_length")
    length = length or preset.read("tokenizer_config.json").get("model_max_length")
    return prefix, int(length) - 2 if length else DEFAULT_MAX_LENGTH, _POOLINGS[mode]


def _image(preset: Preset, hub: Any) -> ImageBackbone:
    size: tuple[int, ...] = (USUAL_SIDE, USUAL_SIDE)
    if family := preset.read("config.json").get("model_type"):
        usual = SCALINGS["symmetric" if family == "vit" else "imagenet"]
        mean, divisor = _processed(preset.read("preprocessor_config.json"), usual)
    else:
        converter = hub.layers.ImageConverter.from_preset(str(preset.folder))
        size = tuple(converter.image_size or size)
        divisor = 1 / np.array(1.0 if converter.scale is None else converter.scale)
        mean = -divisor * np.array(0.0 if converter.offset is None else converter.offset)
    whole = read_backbone(preset, hub)
    [takes] = whole.inputs
    image = keras.Input((*size, 3) if None in takes.shape[1:] else takes.shape[1:])
    features = whole(keras.tree.pack_sequence_as(whole.input, [image]))
    body = ImageEncoder(image, features, name="backbone")
    return ImageBackbone(body, Scaling(mean.tolist(), divisor.tolist()), preset.revision)


def _processed(processor: dict[str, Any], usual: Scaling) -> tuple[np.ndarray, np.ndarray]:
    """What Hugging Face's image processor takes from pixels in 0..255, and divides them by."""
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    mean: Any = processor.get("image_mean", np.divide(usual.mean, 255))
    deviation: Any = processor.get("image_std", np.divide(usual.divisor, 255))
    if not processor.get("do_normalize", True):
        mean, deviation = 0, 1
    return np.divide(mean, factor), np.divide(deviation, factor)


_LOADERS: dict[str, Callable[[Preset, Any], TextBackbone | ImageBackbone]] = {
    "text": _text,
    "image": _image,
}
