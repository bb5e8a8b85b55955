"""From a checkpoint to a KerasHub backbone that computes what `transformers` does."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import import_extra
from keras_capsules._sublayers import sublayers
from keras_capsules.models.pretrained.presets import Preset

USUAL_SIDE = 224
_ACTIVATIONS = {
    **{name: name for name in ("gelu", "relu", "silu")},
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), "keras_hub>gelu_approximate"),
}
# The values that KerasHub's backbones can compute with, for the settings that it does not read.
_TEXT = {
    "position_embedding_type": ["absolute"],
    "is_decoder": [False],
    "hidden_act": list(_ACTIVATIONS),
    "activation": list(_ACTIVATIONS),
}
_IMAGE = {"hidden_act": ["gelu"], "qkv_bias": [True], "num_channels": [3]}
_ALLOWED: dict[str, dict[str, Any]] = {
    "BertBackbone": _TEXT,
    "DistilBertBackbone": _TEXT,
    "RobertaBackbone": _TEXT | {"pad_token_id": [1]},
    "XLMRobertaBackbone": _TEXT | {"pad_token_id": [1]},
    "ViTBackbone": _IMAGE,
    "DINOV2Backbone": _IMAGE | {"layer_norm_eps": [1e-6]},
}


def read_backbone(preset: Preset, hub: Any) -> Any:
    config, family = preset.read("config.json"), preset.family.backbone
    load = getattr(hub.models, family).from_preset
    options: dict[str, Any] = {"dtype": keras.config.dtype_policy().name}
    if family == "DINOV2Backbone":
        # It is stored for 518 pixels, which make five times as many patches.
        options["image_shape"] = (USUAL_SIDE, USUAL_SIDE, 3)
    if "model_type" not in config:  # KerasHub's own, or timm's.
        preset.download()
        return load(str(preset.folder), **options)

    for key, allowed in _ALLOWED[family].items():
        if config.get(key, allowed[0]) not in allowed:
            raise preset.unsupported(f"{key}={config[key]!r} in its config.json")
    epsilon = config.get("layer_norm_eps", 1e-12)
    if family == "ViTBackbone":
        config["qkv_bias"], options["layer_norm_epsilon"] = True, epsilon
    if family == "BertBackbone":
        options["num_segments"] = config.get("type_vocab_size", 2)
    preset.download()
    with tempfile.TemporaryDirectory() as folder:
        _write_for_keras_hub(preset, config, Path(folder))
        backbone = load(folder, **options)
    if "activation" in _ALLOWED[family]:
        activation = _ACTIVATIONS[config.get("hidden_act", config.get("activation", "gelu"))]
        _configure_blocks(backbone, activation, epsilon)
    return backbone


def _write_for_keras_hub(preset: Preset, config: dict[str, Any], folder: Path) -> None:
    """A copy of the checkpoint in the one form that KerasHub's converters read rightly."""
    files = import_extra("safetensors.numpy", "pretrained", "A backbone from Hugging Face")
    shards = preset.read("model.safetensors.index.json").get("weight_map", {}).values()
    family = config["model_type"]
    # A model with a task's head has this prefix, and a bare one does not.
    prefix = family.removeprefix("xlm-") + "."
    weights = {
        key.removeprefix(prefix): value
        for file in set(shards) or ["model.safetensors"]
        for key, value in files.load_file(preset.folder / file).items()
    }
    if family == "bert":  # The converter insists on a pooler, which is never run.
        width = config["hidden_size"]
        weights["pooler.dense.weight"] = np.zeros((width, width), "float32")
        weights["pooler.dense.bias"] = np.zeros(width, "float32")
    elif family == "roberta":  # KerasHub's has no token types, and every token is of the first.
        key, types = "embeddings.position_embeddings.weight", "embeddings.token_type_embeddings"
        weights[key] = weights[key].astype("float32") + weights[f"{types}.weight"][0]
    elif family == "dinov2":
        key, config["image_size"] = "embeddings.position_embeddings", USUAL_SIDE
        weights[key] = _resized_positions(weights[key], USUAL_SIDE // config["patch_size"])
    files.save_file({prefix + key: x for key, x in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def _resized_positions(positions: np.ndarray, side: int) -> np.ndarray:
    """By PyTorch's bicubic kernel, as in DINOv2's training. TensorFlow's is another one."""
    first, patches = np.split(positions[0].astype("float32"), [1])
    old = math.isqrt(len(patches))
    centres = (np.arange(side) + 0.5) * old / side - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(centres[:, None] - taps)
    kernel = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    matrix = np.einsum("nt,nto->no", kernel, np.eye(old)[taps.clip(0, old - 1)])
    grid = np.einsum("ay,bx,yxd->abd", matrix, matrix, patches.reshape(old, old, -1), optimize=True)
    return np.concatenate([first, grid.reshape(side**2, -1)], dtype="float32")[None]


def _configure_blocks(backbone: Any, activation: str, epsilon: float) -> None:
    """KerasHub's text backbones take neither as an argument, but their layers store both."""
    function = keras.saving.get_registered_object(activation) or keras.activations.get(activation)
    for block in backbone.transformer_layers:
        block.activation, block.layer_norm_epsilon = function, epsilon
    for layer in sublayers(backbone):
        if isinstance(layer, keras.layers.LayerNormalization):
            layer.epsilon = epsilon
        elif layer.name == "feedforward_intermediate_dense":
            layer.activation = function
