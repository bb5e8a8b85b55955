"""Loading a named backbone, with the tokeniser, or the image size and scaling, that it needs."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_capsules._errors import InputError, import_keras_hub
from keras_capsules.models.pretrained import presets
from keras_capsules.models.pretrained.presets import Preset
from keras_capsules.models.scaling import Scaling, scaling_of

_USUAL_SIDE = 224


class TextBackbone(NamedTuple):
    body: keras.Model
    pieces: Any
    # The most pieces that fit between the start and end tokens.
    limit: int
    bert_lowercase: bool | None


class ImageBackbone(NamedTuple):
    body: keras.Model
    scaling: Scaling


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
            "its tokeniser's or image processor's files, and whole weights in safetensors or in "
            "KerasHub's format."
        ) from error


def _application(name: str, make: Any) -> ImageBackbone:
    side = make(weights=None).input_shape[1] or _USUAL_SIDE
    with presets.downloading(name):
        body = make(include_top=False, input_shape=(side, side, 3))
    return ImageBackbone(body, scaling_of(body, "auto"))


def _backbone(preset: Preset, hub: Any, **changes: Any) -> Any:
    made = getattr(hub.models, preset.family.backbone)
    return made.from_preset(str(preset.folder), dtype=keras.config.dtype_policy().name, **changes)


def _text(preset: Preset, hub: Any) -> TextBackbone:
    if keras.config.backend() != "tensorflow":
        raise InputError("Text models need the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    pieces, lowercase = _tokenizer(preset, hub)
    whole = _backbone(preset, hub)
    # Without BERT's pooler, which would get no gradient.
    tokens = whole.output["sequence_output"] if isinstance(whole.output, dict) else whole.output
    body = keras.Model(whole.input, tokens, name="body")
    return TextBackbone(body, pieces, whole.max_sequence_length - 2, lowercase)


def _tokenizer(preset: Preset, hub: Any) -> tuple[Any, bool | None]:
    """Chosen by its files, since a BERT may come with XLM-RoBERTa's. And whether it lowers case."""
    folder, makers = preset.folder, hub.tokenizers
    if preset.is_native:
        pieces = makers.Tokenizer.from_preset(str(folder))
        if not isinstance(pieces, makers.WordPieceTokenizer):
            return pieces, None
        vocabulary, lowercase, strip = pieces.get_vocabulary(), pieces.lowercase, None
    elif (proto := folder / "sentencepiece.bpe.model").is_file():
        return makers.XLMRobertaTokenizer(proto.read_bytes()), None
    elif (merges := folder / "merges.txt").is_file():
        return makers.RobertaTokenizer(str(folder / "vocab.json"), str(merges)), None
    else:
        vocabulary, config = str(folder / "vocab.txt"), preset.read("tokenizer_config.json")
        lowercase, strip = config.get("do_lower_case", True), config.get("strip_accents")
    # KerasHub's own lowering would also turn ß into ss, and … into three full stops.
    pieces = makers.BertTokenizer(vocabulary, strip_accents=lowercase if strip is None else strip)
    return pieces, lowercase


def _image(preset: Preset, hub: Any) -> ImageBackbone:
    size: tuple[int, ...] = (_USUAL_SIDE, _USUAL_SIDE)
    if processor := preset.read("preprocessor_config.json"):
        mean, deviation = (np.multiply(processor[key], 255) for key in ("image_mean", "image_std"))
    else:
        converter = hub.layers.ImageConverter.from_preset(str(preset.folder))
        size = tuple(converter.image_size or size)
        deviation = 1 / np.array(1.0 if converter.scale is None else converter.scale)
        mean = -deviation * np.array(0.0 if converter.offset is None else converter.offset)
    if preset.family.backbone == "DINOV2Backbone":
        # It is stored for 518 pixels, which make five times as many patches.
        whole = _backbone(preset, hub, image_shape=(_USUAL_SIDE, _USUAL_SIDE, 3))
    else:
        whole = _backbone(preset, hub)
    [takes] = whole.inputs
    image = keras.Input((*size, 3) if None in takes.shape[1:] else takes.shape[1:])
    features = whole(keras.tree.pack_sequence_as(whole.input, [image]))
    body = keras.Model(image, features, name="backbone")
    return ImageBackbone(body, Scaling(mean.tolist(), deviation.tolist()))


_LOADERS: dict[str, Callable[[Preset, Any], TextBackbone | ImageBackbone]] = {
    "text": _text,
    "image": _image,
}
