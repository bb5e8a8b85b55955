"""`kc.export`: numbered versions, in TF Serving's layout."""

import errno
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import keras
import tensorflow as tf

from keras_capsules._errors import InputError, check_choice, check_integer
from keras_capsules._files import naming_failure
from keras_capsules.modalities import modality_of
from keras_capsules.models.parts import classifier_of
from keras_capsules.runs.decision import decision_for
from keras_capsules.runs.run import Run
from keras_capsules.serving.converted import write_litert, write_onnx
from keras_capsules.serving.model_list import list_model
from keras_capsules.serving.saved_model import write_saved_model
from keras_capsules.serving.servable import Servable

# Each format's writer, and the file by which a version in that format is known.
_FORMATS = {
    "saved_model": (write_saved_model, "saved_model.pb"),
    "litert": (write_litert, "model.tflite"),
    "onnx": (write_onnx, "model.onnx"),
}
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)
_ADVICE = "Earlier versions are intact. Free some space or mend the cause, and export again."


def export(
    run_or_model: Run | keras.Model | str | os.PathLike[str],
    to: str | os.PathLike[str],
    *,
    class_names: Sequence[str] | None = None,
    thresholds: Sequence[float] | None = None,
    version: int | None = None,
    format: str = "saved_model",
) -> Path:
    """Writes a version of the model that runs without this package, and returns `to/VERSION`.

    The version appears only once it has been reloaded and has given the model's scores. A
    SavedModel's `serving_default` takes `image` (0..255), `signal` or `text`, and returns `scores`
    and `label`, the best class's name, with `confidence` and `unfamiliar` if the run is calibrated.
    `capsules` and `encoded_image` are further signatures.

    Args:
        run_or_model: A run, a run folder, or a Keras model from raw inputs to scores.
        to: The model's folder, TF Serving's `model_base_path`. A SavedModel is also added to the
            server's list, `models.config`, in the folder above.
        class_names: In the order of the scores. The default is the run's, or `"0"`, `"1"`, ...
        thresholds: For multi-label models, the score above which each class is in the further
            output `labels`. The default is the run's.
        version: The default is one above the highest so far. A version is never overwritten.
        format: `"saved_model"` or, for images and signals, `"litert"` or `"onnx"`.
    """
    if keras.config.backend() != "tensorflow":
        raise InputError("kc.export needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    write, _ = _FORMATS[check_choice("format", format, _FORMATS)]
    source = Run(run_or_model) if isinstance(run_or_model, str | os.PathLike) else run_or_model
    if isinstance(source, Run):
        model, modality = source.model, source._modality
        class_names = source.class_names if class_names is None else class_names
        thresholds = source.thresholds if thresholds is None else thresholds
        decision = decision_for(model, class_names, thresholds)
        decision = decision.with_calibration_of(source._decision)
    else:
        model = classifier_of(source)
        modality, decision = modality_of(model), decision_for(model, class_names, thresholds)
    servable = Servable(model, decision, modality)
    base = Path(to).expanduser()
    _version_folder(base, version, format)  # Refuses before the slow part.

    with ExitStack() as stack:
        with naming_failure(base, _ADVICE), _raising_os_errors():
            base.mkdir(parents=True, exist_ok=True)
            # The server loads any folder with an integer name at once, so it gets that name last.
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix=".partial-", dir=base))
            write(servable, partial := Path(scratch) / "model")
        # Another export may have taken a number meanwhile. Renaming never replaces a full folder.
        folder = partial.rename(_version_folder(base, version, format))
    if write is write_saved_model:
        list_model(base)
    return folder


@contextmanager
def _raising_os_errors() -> Iterator[None]:
    """TensorFlow reports a failed write in classes of its own, ending with the system's words."""
    try:
        yield
    except tf.errors.OpError as error:
        for code in _WRITE_ERRORS:
            if os.strerror(code) in error.message:
                raise OSError(code, os.strerror(code)) from None
        raise


def _version_folder(base: Path, version: int | None, format: str) -> Path:
    if base.is_file():
        raise FileExistsError(f"{base} is a file, but exports go in a folder. Choose another.")
    folders = {int(entry.name): entry for entry in base.glob("*") if entry.name.isdecimal()}
    for other, (_, file) in _FORMATS.items():
        if other != format and any((folder / file).exists() for folder in folders.values()):
            raise FileExistsError(
                f"{base} holds versions in the {other} format, and a server would fail on a "
                f"mixture. Give the {format} versions a folder of their own."
            )
    number = max(folders, default=0) + 1 if version is None else check_integer("version", version)
    if number in folders:
        raise FileExistsError(
            f"{base} already has a version {number}. Leave out the version to write the next one."
        )
    return base / str(number)
