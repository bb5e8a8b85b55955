"""From the name of a KerasHub preset to a local folder, of a family that we can run."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from keras_capsules._errors import InputError, import_extra, import_keras_hub


class Family(NamedTuple):
    kind: str
    # The name of its class in `keras_hub.models`.
    backbone: str


# By Hugging Face's `model_type`. KerasHub reads only these ResNets, and only as timm stores them.
_RESNETS = [f"resnet{n}" for n in (18, 26, 34, 50, 101, 152, "v2_50", "v2_101", "v2_152")]
_FAMILIES = {
    "bert": Family("text", "BertBackbone"),
    "distilbert": Family("text", "DistilBertBackbone"),
    "roberta": Family("text", "RobertaBackbone"),
    "xlm-roberta": Family("text", "XLMRobertaBackbone"),
    "timm's resnet": Family("image", "ResNetBackbone"),
    "vit": Family("image", "ViTBackbone"),
    "dinov2": Family("image", "DINOV2Backbone"),
}
_SUPPORTED = (
    "Choose a BERT, DistilBERT, RoBERTa, XLM-RoBERTa, ViT or DINOv2, or one of timm's "
    f"{', '.join(_RESNETS)}."
)
_CONFIG = "config.json"
# Neither code nor pickled weights.
_SMALL_FILES = ["*.json", "*.txt", "*.bpe.model"]
_FILES = [*_SMALL_FILES, "model*.safetensors", "*.weights.h5", "assets/*"]
_UNKNOWN = (
    "There is no backbone {!r}. Give hf://OWNER/MODEL for a model on Hugging Face, the name of a "
    "KerasHub preset or of a model in `keras.applications`, or the path of a folder."
)


class Preset(NamedTuple):
    name: str
    folder: Path
    family: Family
    revision: str | None = None
    # Adds the weights to the folder. It is called last, once nothing is left to refuse.
    download: Callable[[], object] = lambda: None

    def read(self, file: str) -> dict[str, Any]:
        """One of its JSON files, or nothing if it lacks that."""
        return _read(self.folder / file) if (self.folder / file).is_file() else {}

    @property
    def is_native(self) -> bool:
        """Whether KerasHub itself saved it."""
        return "registered_name" in self.read(_CONFIG)

    def unsupported(self, what: str) -> InputError:
        return InputError(
            f"The backbone {self.name!r} has {what}, which is not supported. Choose another, such "
            f"as {RECOMMENDED[self.family.kind]}."
        )


def find_preset(name: str, kind: str | None) -> Preset:
    """Downloads no weights before the family is known to suit `kind`."""
    if (folder := Path(name).expanduser()).is_dir():
        return Preset(name, folder, _family(name, folder / _CONFIG, kind))
    if name.startswith("hf://"):
        hub = import_extra("huggingface_hub", "pretrained", "A backbone from Hugging Face")
        import_keras_hub()
        repository, _, revision = name.removeprefix("hf://").partition("@")
        with downloading(name):
            config = Path(hub.hf_hub_download(repository, _CONFIG, revision=revision or None))
        family, commit = _family(name, config, kind), config.parent.name

        def download(files: list[str] = _FILES) -> None:
            with downloading(name):
                hub.snapshot_download(repository, revision=commit, allow_patterns=files)

        download(_FILES if "registered_name" in _read(config) else _SMALL_FILES)
        return Preset(name, config.parent, family, commit, download)
    handle = _kaggle_handle(name).removeprefix("kaggle://")
    hub = import_extra("kagglehub", "pretrained", "A KerasHub preset")
    with downloading(name):
        family = _family(name, Path(hub.model_download(handle, _CONFIG)), kind)
        return Preset(name, Path(hub.model_download(handle)), family)


def pinned(name: str, revision: str | None) -> str:
    """The name of the backbone that `load_backbone(name)` found at `revision`."""
    return f"{name.partition('@')[0]}@{revision}" if revision else name


def _kaggle_handle(name: str) -> str:
    if not name.startswith("kaggle://") and ("/" in name or "_" not in name):
        raise InputError(_UNKNOWN.format(name))  # No preset is named so, with or without the extra.
    presets = import_keras_hub().models.Backbone.presets
    if not name.startswith("kaggle://") and name not in presets:
        raise InputError(_UNKNOWN.format(name))
    return presets[name]["kaggle_handle"] if name in presets else name


@contextmanager
def downloading(name: str) -> Iterator[None]:
    """Each hub's client has errors of its own, and Keras raises a bare `Exception`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if getattr(getattr(error, "response", None), "status_code", 0) in (401, 403, 404):
            raise InputError(
                f"The hub has no model {name!r} that you may download. Check its spelling and any "
                "revision. If it is private or gated, log in to the hub."
            ) from None
        raise InputError(
            f"Could not download the backbone {name!r} ({first_line(error)}). Check the name and "
            "the network, or copy the model from another machine and give its folder."
        ) from None


def first_line(error: Exception) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0].partition(". ")[0][:200]


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{file} cannot be read ({first_line(error)}). Give the folder of a whole model, as "
            "Hugging Face or KerasHub saves it."
        ) from None


def _family(name: str, config_file: Path, kind: str | None) -> Family:
    config = _read(config_file)
    if "registered_name" in config:
        found = str(config["registered_name"]).removeprefix("keras_hub>")
        family = next((each for each in _FAMILIES.values() if each.backbone == found), None)
    elif "model_type" in config:
        found = str(config["model_type"])
        family = _FAMILIES.get(found.removesuffix("_with_registers"))
    else:
        found = f"timm's {config['architecture']}" if "architecture" in config else "unknown"
        family = _FAMILIES["timm's resnet"] if config.get("architecture") in _RESNETS else None
    if family is None or "auto_map" in config:
        why = f"is of the family {found!r}" if family is None else "needs code of its own"
        raise InputError(f"The backbone {name!r} {why}, which is not supported. {_SUPPORTED}")
    check_kind(name, family.kind, kind)
    return family


# The smallest good encoder of each kind of input that has any.
RECOMMENDED = {
    "text": "hf://sentence-transformers/all-MiniLM-L6-v2",
    "image": "hf://facebook/dinov2-small",
}


def check_kind(name: str, takes: str, kind: str | None) -> None:
    if kind not in (None, takes):
        other = RECOMMENDED.get(kind or "")
        remedy = f"Choose one for {kind}s, such as {other}." if other else "Train without one."
        raise InputError(f"The backbone {name!r} takes {takes}s, not {kind}s. {remedy}")
