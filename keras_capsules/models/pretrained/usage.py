"""How a sentence-transformers model's files say that it is to be used."""

from typing import NamedTuple

from keras_capsules._tokens import DEFAULT_MAX_LENGTH
from keras_capsules.models.pretrained.presets import Preset

# Under their older and newer names. The head ignores a mean's scale.
_POOLINGS = {
    **dict.fromkeys(("mean_tokens", "mean_sqrt_len_tokens", "mean"), "mean"),
    **dict.fromkeys(("cls_token", "cls"), "cls"),
    **dict.fromkeys(("max_tokens", "max"), "max"),
}


class Usage(NamedTuple):
    prefix: str = ""
    # In word pieces, without the start and end tokens.
    max_length: int = DEFAULT_MAX_LENGTH
    pooling: str = "mean"


def read_usage(preset: Preset) -> Usage:
    if not (pooling := preset.read("1_Pooling/config.json")):
        return Usage()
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
    return Usage(prefix, int(length) - 2 if length else DEFAULT_MAX_LENGTH, _POOLINGS[mode])
