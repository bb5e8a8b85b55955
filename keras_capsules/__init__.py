"""Capsule networks for Keras 3. Importing the package registers its layers for loading."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_capsules import callbacks, layers, losses, models, ops, regularizers
from keras_capsules._errors import InputError
from keras_capsules._memory import reuse_memory
from keras_capsules._version import __version__

if TYPE_CHECKING:
    from keras_capsules import data, reports, tuning
    from keras_capsules.classification.baselines import tf_idf_scores
    from keras_capsules.comparing.compare import compare
    from keras_capsules.comparing.comparison import Comparison, load_comparison
    from keras_capsules.reports.page import explain
    from keras_capsules.run import Run, data_options, load_run, train
    from keras_capsules.serving.export import export
    from keras_capsules.training.distribute.strategies import make_strategy
    from keras_capsules.tuning.tune import tune

__all__ = [
    "Comparison",
    "InputError",
    "Run",
    "__version__",
    "callbacks",
    "compare",
    "data",
    "data_options",
    "explain",
    "export",
    "layers",
    "load_comparison",
    "load_run",
    "losses",
    "make_strategy",
    "models",
    "ops",
    "regularizers",
    "reports",
    "reuse_memory",
    "tf_idf_scores",
    "train",
    "tune",
    "tuning",
]

# These need TensorFlow, which the layers do not, so they are imported on first use.
_HOMES = {
    "Comparison": "comparing.comparison",
    "Run": "run",
    "compare": "comparing.compare",
    "data_options": "run",
    "explain": "reports.page",
    "export": "serving.export",
    "load_comparison": "comparing.comparison",
    "load_run": "run",
    "make_strategy": "training.distribute.strategies",
    "tf_idf_scores": "classification.baselines",
    "train": "run",
    "tune": "tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name in ("data", "reports", "tuning"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
