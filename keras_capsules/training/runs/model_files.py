"""Loading `.keras` files, with errors that a user can act on."""

import inspect
import re
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

import keras

from keras_capsules._errors import InputError, import_keras_hub
from keras_capsules.training.runs.parsing import damaged

_REGISTER = "@keras.saving.register_keras_serializable()"
_SERIALIZING_ADVICE = (
    f"Give each class of your own a `get_config` and `{_REGISTER}`, and use such a class, or a "
    "function with a name, in place of a Python lambda."
)
# What Keras raises for a config that it cannot write or follow.
_CONFIG_ERRORS = (TypeError, ValueError, NotImplementedError)
_COMPILED_TYPES = (
    *(keras.Metric, keras.Loss, keras.Optimizer),
    keras.optimizers.schedules.LearningRateSchedule,
)


def load_model(file: Path, compiled_with: dict[str, Any] | None = None) -> keras.Model:
    """It is compiled only if `compiled_with` is given: any objects that are not registered."""
    if not file.is_file():
        raise FileNotFoundError(f"{file} is missing. Restore it, or train again.")
    try:
        with zipfile.ZipFile(file) as archive:
            if b'"module": "keras_hub.' in archive.read("config.json"):
                import_keras_hub()
        model = keras.saving.load_model(file, compiled_with, compile=compiled_with is not None)
        # On a GPU, Keras would choose XLA, and compile for each batch size and length of text.
        model.jit_compile = False
        return model
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError) as error:
        raise damaged(file, error) from None
    except _CONFIG_ERRORS as error:
        cause = _explained(error, "Restore it from a copy, or train again.")
        raise InputError(f"{file} cannot be loaded. {cause}") from error


def reloaded(model: keras.Model, compiled_with: dict[str, Any] | None = None) -> keras.Model:
    """Refuses, before any training, a model that a run could store but never open."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Skipping variable loading")  # Of an unused optimiser.
        warnings.filterwarnings("ignore", r"`compile\(\)` was not called")
        try:
            model.save(file := Path(scratch) / "model.keras")
            return keras.saving.load_model(file, compiled_with, compile=compiled_with is not None)
        except _CONFIG_ERRORS as error:
            cause = _explained(error, _SERIALIZING_ADVICE)
            raise InputError(f"The model does not survive saving and loading. {cause}") from error


def compiled_objects(model: keras.Model) -> list[Any]:
    """The losses, metrics and functions that a model was compiled with, at any depth."""
    found: dict[int, Any] = {}
    waiting = [getattr(model, "loss", None), model.metrics, getattr(model, "optimizer", None)]
    while waiting:
        for each in keras.tree.flatten(waiting.pop()):
            is_holder = isinstance(each, _COMPILED_TYPES)
            if (is_holder or inspect.isfunction(each)) and id(each) not in found:
                found[id(each)] = each
                waiting += vars(each).values() if is_holder else ()
    return list(found.values())


def custom_objects(model: keras.Model) -> dict[str, Any]:
    """What loads the model compiled in this process, though its user has registered nothing."""
    found = (each if inspect.isfunction(each) else type(each) for each in compiled_objects(model))
    return {each.__name__: each for each in found if not each.__module__.startswith("keras.")}


def _explained(error: Exception, remedy: str) -> str:
    if unknown := re.search(r"Could not locate (class|function) '([^']+)'", str(error)):
        return (
            f"It holds the {unknown[1]} {unknown[2]}, which is not registered. Put `{_REGISTER}` "
            "above its definition, and import its module first. On the command line, pass "
            "--import MODULE, with its name or the path of its file."
        )
    # Keras wraps the first error in one for each enclosing layer, with its whole config.
    innermost = str(error).rpartition("Exception encountered:")[2]
    cause = " ".join(innermost.split()).partition(". ")[0][:300]
    return f"Keras says: {cause}. {remedy}"
