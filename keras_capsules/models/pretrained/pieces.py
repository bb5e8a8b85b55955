"""From a backbone's tokeniser files to the KerasHub tokeniser that reads texts as they do."""

import base64
import json
import re
from typing import Any

import keras

from keras_capsules.models.pretrained.encoders import PieceTokenizer
from keras_capsules.models.pretrained.presets import Preset

# Those that cut texts by their files alone. The last two are the generic one's names.
_CLASSES = r"((Distil)?Bert|Electra|(XLM)?Roberta|PreTrained)Tokenizer(Fast)?|TokenizersBackend"
_TRIAL = "The café isn't FINE, at 10.50 € (你好)!"


def read_tokenizer(preset: Preset, hub: Any) -> tuple[Any, bool | None]:
    """Chosen by its files, since a BERT may come with XLM-RoBERTa's. And whether it lowers case."""
    if preset.is_native:
        pieces = hub.tokenizers.Tokenizer.from_preset(str(preset.folder))
        if not isinstance(pieces, hub.tokenizers.WordPieceTokenizer):
            return pieces, None
        return _word_pieces(hub, pieces.get_vocabulary(), {"do_lower_case": pieces.lowercase})
    config = preset.read("tokenizer_config.json")
    if not re.fullmatch(_CLASSES, found := config.get("tokenizer_class") or "BertTokenizer"):
        raise preset.unsupported(f"the tokeniser {found}")
    if (preset.folder / "tokenizer.json").is_file():
        return _from_one_file(preset, hub, config)
    if (proto := preset.folder / "sentencepiece.bpe.model").is_file():
        return hub.tokenizers.XLMRobertaTokenizer(proto.read_bytes(), name="pieces"), None
    if (merges := preset.folder / "merges.txt").is_file():
        return _byte_pairs(hub, preset.read("vocab.json"), str(merges), config)
    return _word_pieces(hub, str(preset.folder / "vocab.txt"), config)


def _from_one_file(preset: Preset, hub: Any, config: dict[str, Any]) -> tuple[Any, bool | None]:
    """The file can describe any tokeniser, so ours must agree with it on a trial text."""
    import tokenizers

    theirs = tokenizers.Tokenizer.from_file(str(preset.folder / "tokenizer.json"))
    theirs.no_padding()
    theirs.no_truncation()
    if isinstance(cleaner := theirs.normalizer, tokenizers.normalizers.BertNormalizer):
        # As in `transformers`, the config overrules the file.
        cleaner.lowercase = config.setdefault("do_lower_case", cleaner.lowercase)
        cleaner.strip_accents = config.setdefault("strip_accents", cleaner.strip_accents)
        cleaner.handle_chinese_chars = config.get("tokenize_chinese_chars", True)
    parts = json.loads(theirs.to_str())
    model, vocabulary = parts["model"], parts["model"]["vocab"]
    lowercase: bool | None
    if model["type"] == "WordPiece":
        pieces, lowercase = _word_pieces(hub, sorted(vocabulary, key=vocabulary.get), config)
    elif model["type"] == "BPE":
        pieces, lowercase = _byte_pairs(hub, vocabulary, map(" ".join, model["merges"]), config)
    elif model["type"] == "Unigram":
        proto = _sentencepiece_proto(vocabulary, parts["normalizer"] or {})
        pieces, lowercase = hub.tokenizers.XLMRobertaTokenizer(proto, name="pieces"), None
    else:
        raise preset.unsupported(f"a tokeniser of the type {model['type']}")

    added = [token["content"] for token in parts["added_tokens"] if not token["special"]]
    ours = PieceTokenizer(pieces, 1, 1, lowercase, name="trial")
    ours(keras.Input((), dtype="string", name="text"))
    [ids] = (ours.token_ids([text := " ".join([_TRIAL, *added])]) - 1).to_list()
    if [pieces.start_token_id, *ids, pieces.end_token_id] != theirs.encode(text).ids:
        raise preset.unsupported("rules or added words of its own in tokenizer.json")
    return pieces, lowercase


def _word_pieces(hub: Any, vocabulary: Any, config: dict[str, Any]) -> tuple[Any, bool]:
    lowercase, strip = config.get("do_lower_case", True), config.get("strip_accents")
    # KerasHub's own lowering would also turn ß into ss, and … into three full stops.
    pieces = hub.tokenizers.BertTokenizer(
        vocabulary,
        strip_accents=lowercase if strip is None else strip,
        split_on_cjk=config.get("tokenize_chinese_chars", True),
        name="pieces",
    )
    return pieces, lowercase


def _byte_pairs(hub: Any, vocabulary: Any, merges: Any, config: dict[str, Any]) -> tuple[Any, None]:
    space = config.get("add_prefix_space", False)
    pieces = hub.tokenizers.RobertaTokenizer(
        vocabulary, merges, add_prefix_space=space, name="pieces"
    )
    return pieces, None


def _sentencepiece_proto(vocabulary: list[Any], normalizer: dict[str, Any]) -> bytes:
    """XLM-RoBERTa's vocabulary is SentencePiece's with other special tokens first, and a mask."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    proto = ModelProto()
    for piece, kind in (("<unk>", "UNKNOWN"), ("<s>", "CONTROL"), ("</s>", "CONTROL")):
        proto.pieces.add(piece=piece, type=kind)
    for piece, score in vocabulary[4:]:
        proto.pieces.add(
            piece=piece, score=score, type="CONTROL" if piece == "<mask>" else "NORMAL"
        )
    for step in normalizer.get("normalizers", [normalizer]):
        if table := step.get("precompiled_charsmap"):
            proto.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    return bytes(proto.SerializeToString())
