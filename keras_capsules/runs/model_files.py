"""Loading `.keras` files, with errors that a user can act on."""

import re
import tempfile
import zipfile
from pathlib import Path

import keras

from keras_capsules._errors import InputError, import_keras_hub
from keras_capsules.runs.stored import damaged

_REGISTER = "@keras.saving.register_keras_serializable()"
# What Keras raises for a config that it cannot write or follow.
_CONFIG_ERRORS = (TypeError, ValueError, NotImplementedError)


def load_model(file: Path) -> keras.Model:
    if not zipfile.is_zipfile(file):
        raise damaged(file, "it is not a whole zip file")
    try:
        with zipfile.ZipFile(file) as archive:
            if b'"module": "keras_hub.' in archive.read("config.json"):
                import_keras_hub()
        model = keras.saving.load_model(file, compile=False)
        # On a GPU, Keras would choose XLA, and compile for each batch size and length of text.
        model.jit_compile = False
        return model
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError) as error:
        raise damaged(file, error) from None
    except _CONFIG_ERRORS as error:
        if name := _unknown_name(error):
            raise InputError(
                f"{file} holds {name}, which is not part of Keras or of this package. Import the "
                "module that defines and registers it first. On the command line, pass "
                "--import MODULE, with its name or the path of its file."
            ) from None
        raise InputError(f"{file} cannot be loaded ({_cause(error)}).") from error


def check_reloads(model: keras.Model) -> None:
    """Refuses, before any training, a model that a run could store but never open."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            model.save(file := Path(scratch) / "model.keras")
            keras.saving.load_model(file, compile=False)
        except _CONFIG_ERRORS as error:
            if name := _unknown_name(error):
                raise InputError(
                    f"The model holds {name}, which is not registered, so the run could not be "
                    f"loaded. Put `{_REGISTER}` above its definition."
                ) from None
            raise InputError(
                f"The model does not survive saving and loading ({_cause(error)}). Give each layer "
                f"of your own a `get_config` and `{_REGISTER}`, and use such a layer in place of "
                "a Python lambda."
            ) from error


def _unknown_name(error: Exception) -> str | None:
    found = re.search(r"Could not locate (class|function) '([^']+)'", str(error))
    return found and f"the {found[1]} {found[2]}"


def _cause(error: Exception) -> str:
    """Keras wraps the first error in one for each enclosing layer, with its whole config."""
    innermost = str(error).rpartition("Exception encountered:")[2]
    return " ".join(innermost.split()).partition(". ")[0][:300]
