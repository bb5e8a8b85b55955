"""KerasTuner HyperModels of the default models. They need the `tuning` extra."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_capsules._errors import import_extra

if TYPE_CHECKING:
    from keras_capsules.tuning.hypermodels import ImageHyperModel, SignalHyperModel, TextHyperModel

__all__ = ["ImageHyperModel", "SignalHyperModel", "TextHyperModel"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_extra("keras_tuner", "tuning", "Searching")
    return getattr(importlib.import_module(f"{__name__}.hypermodels"), name)


def __dir__() -> list[str]:
    return __all__
