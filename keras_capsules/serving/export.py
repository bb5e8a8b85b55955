"""`kc.export`: numbered versions, in TF Serving's layout."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import keras

from keras_capsules._console import say
from keras_capsules._errors import InputError, check_choice, check_integer
from keras_capsules._files import naming_failure, staging
from keras_capsules.classification.deciding import DecidingRun
from keras_capsules.models.endpoints import is_functional
from keras_capsules.models.parts import classifier_of
from keras_capsules.run import Run, opened
from keras_capsules.serving.classifier import is_classifier, servable_classifier
from keras_capsules.serving.converted import write_converted
from keras_capsules.serving.model_list import list_model, with_model
from keras_capsules.serving.portable import for_any_cpu, plain_convolutions
from keras_capsules.serving.saved_model import batching_advice, write_saved_model
from keras_capsules.serving.servable import Servable, servable_model
from keras_capsules.serving.trials import checks_and_warmup

# The file by which a version in each format is known.
_FILES = {"saved_model": "saved_model.pb", "litert": "model.tflite", "onnx": "model.onnx"}
_ADVICE = "Earlier versions are intact. Free some space or mend the cause, and export again."


def export(
    run_or_model: Run | keras.Model | str | os.PathLike[str],
    to: str | os.PathLike[str],
    *,
    example: Any = None,
    warmup: Any = None,
    class_names: Sequence[str] | None = None,
    thresholds: Sequence[float] | None = None,
    version: int | None = None,
    format: str = "saved_model",
    model_list: str | os.PathLike[str] | None = None,
) -> Path:
    """Writes a version of the model that runs without this package, and returns `to/VERSION`.

    The version appears only once it has been reloaded and has given the model's outputs. It takes
    and returns tensors under their Keras names. Unnamed ones are `input` and `output`, or
    `output_0` and so on.

    A classifier takes `image` (0..255), `signal`, `text` or `array`, and returns `scores` and
    `label`, the best class's name, with `confidence` and `unfamiliar` if the run is calibrated.
    Beside `serving_default`, it may have the signatures `capsules` and `encoded_image`.

    Args:
        run_or_model: A run, a run folder, or a functional or sequential Keras model.
        to: The model's folder, TF Serving's `model_base_path`.
        example: A batch of inputs for the check, if made-up ones will not do. It is not stored.
        warmup: Up to 4,096 rows to store in a SavedModel, for TF Serving to replay before it takes
            traffic. By default they are made up, or left out if the model cannot take those.
        class_names: In the order of the scores. They make any model with one row of scores a
            classifier. A classifier's default is its run's, or `"0"`, `"1"`, ...
        thresholds: For multi-label classifiers, the score above which each class is in the further
            output `labels`. The default is the run's.
        version: The default is one above the highest so far. A version is never overwritten.
        format: `"saved_model"` or, for models that take no strings, `"litert"` or `"onnx"`.
        model_list: A file for TF Serving's `--model_config_file`, to add the model to.

    Examples:
        >>> import tensorflow as tf
        >>> folder = kc.export("saved_models/trec", "saved_models/questions")
        >>> serve = tf.saved_model.load(str(folder)).signatures["serving_default"]
        >>> folder.name, serve(text=["Who wrote Hamlet?"])["label"].numpy().tolist()
        ('1', [b'HUM'])
    """
    if keras.config.backend() != "tensorflow":
        raise InputError("kc.export needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    is_for_server = check_choice("format", format, _FILES) == "saved_model"
    source = Run(run_or_model) if isinstance(run_or_model, str | os.PathLike) else run_or_model
    model = classifier_of(source.model if isinstance(source, Run) else source)
    if not is_functional(model):
        raise InputError(
            "An export needs a model that starts with `keras.Input`. Wrap a subclassed model, or a "
            "run's `model`: `x = keras.Input(shape)`, then `keras.Model(x, model(x))`. "
            f"Received: {model!r}"
        )
    base = Path(to).expanduser()
    listing = Path(model_list).expanduser() if model_list else None
    # These refuse before the slow part.
    _version_folder(base, version, format)
    if not is_for_server and (listing or warmup is not None):
        argument = "model_list" if listing else "warmup"
        raise InputError(f"TF Serving does not read the {format} format. Leave out `{argument}`.")
    if listing:
        with_model(listing, base)

    with for_any_cpu(model), ExitStack() as stack:
        servable = _servable(source, model, class_names, thresholds)
        checks, stored = checks_and_warmup(servable, example, warmup)
        trials = checks["serving_default"]
        with naming_failure(base, _ADVICE), plain_convolutions(model):
            base.mkdir(parents=True, exist_ok=True)
            # The server loads any folder with an integer name at once, so it gets that name last.
            staged = stack.enter_context(staging(base)) / "model"
            if is_for_server:
                write_saved_model(servable, checks, stored, staged)
            else:
                write_converted(servable, trials, format, staged / _FILES[format])
        # Another export may have taken a number meanwhile. Renaming never replaces a full folder.
        folder = staged.rename(_version_folder(base, version, format))
    if listing:
        list_model(listing, base)
    if is_for_server and (advice := batching_advice(servable, trials)):
        say(advice)
    return folder


def _servable(
    source: Run | keras.Model,
    model: keras.Model,
    class_names: Sequence[str] | None,
    thresholds: Sequence[float] | None,
) -> Servable:
    if isinstance(source, Run) and isinstance(stored := opened(source), DecidingRun):
        return servable_classifier(model, class_names, thresholds, stored)
    if class_names is not None or (not isinstance(source, Run) and is_classifier(model)):
        return servable_classifier(model, class_names, thresholds)
    if thresholds is not None:
        raise InputError("`thresholds` are for a classifier. If this is one, pass `class_names`.")
    return servable_model(model)


def _version_folder(base: Path, version: int | None, format: str) -> Path:
    if base.is_file():
        raise FileExistsError(f"{base} is a file, but exports go in a folder. Choose another.")
    folders = {int(entry.name): entry for entry in base.glob("*") if entry.name.isdecimal()}
    for other, file in _FILES.items():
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
