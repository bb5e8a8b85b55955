"""`kc.export`: numbered SavedModel versions in TF Serving's layout."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import keras

from keras_capsules._errors import InputError, check_integer
from keras_capsules.data.labels import check_class_names
from keras_capsules.serving.graphs import check_portable, lookup_layers
from keras_capsules.serving.signatures import classify, input_spec
from keras_capsules.training.run import Run


def export(
    run_or_model: Run | keras.Model | str | os.PathLike[str],
    to: str | os.PathLike[str],
    *,
    class_names: Sequence[str] | None = None,
    version: int | None = None,
) -> Path:
    """Writes a SavedModel that needs only TensorFlow, and returns its folder, `to/VERSION`.

    Its `serving_default` signature takes `image` (0..255), `signal` or `text`, and returns `scores`
    and `label`, the best class's name. That of a multi-label run also returns `labels`.

    Args:
        run_or_model: A run, a run folder, or a Keras model from raw inputs to scores.
        to: The model's folder, TF Serving's `model_base_path`.
        class_names: In the order of the scores. The default is the run's, or `"0"`, `"1"`, ...
        version: The default is one above the highest so far. A version is never overwritten.
    """
    if keras.config.backend() != "tensorflow":
        raise InputError("kc.export needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    source = Run(run_or_model) if isinstance(run_or_model, str | os.PathLike) else run_or_model
    if isinstance(source, Run):
        model, class_names = (
            source.model,
            source.class_names if class_names is None else class_names,
        )
    else:
        model = getattr(source, "classifier", source)
    thresholds = source.thresholds if isinstance(source, Run) else None
    spec = input_spec(model)
    names = _names_for(model, class_names)
    base = Path(to).expanduser()
    folder = _version_folder(base, version)

    archive = keras.export.ExportArchive()
    # Weights are found by tracing, but lookup tables are not. Tracking the whole model would
    # store each weight twice on Keras 3.15.
    for layer in lookup_layers(model):
        archive.track(layer)
    endpoint = archive.add_endpoint("serving_default", classify(model, names, thresholds), [spec])
    check_portable(endpoint.get_concrete_function())
    base.mkdir(parents=True, exist_ok=True)
    # The server loads any folder with an integer name at once, so it gets that name last.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=base) as scratch:
        partial = Path(scratch) / "model"
        archive.write_out(str(partial), verbose=False)
        partial.rename(folder)
    return folder


def _names_for(model: keras.Model, class_names: Sequence[str] | None) -> list[str]:
    if len(model.outputs) != 1 or len(model.outputs[0].shape) != 2:
        raise InputError(
            "The model must return one tensor of scores, (batch, classes). End it with "
            f"CapsuleLength. Received a model with output_shape={model.output_shape}"
        )
    count = model.outputs[0].shape[1]
    names = check_class_names(list(map(str, range(count))) if class_names is None else class_names)
    if len(names) != count:
        raise InputError(
            f"The model scores {count} classes, but `class_names` has {len(names)}. Name each."
        )
    return names


def _version_folder(base: Path, version: int | None) -> Path:
    if base.is_file():
        raise FileExistsError(f"{base} is a file, but exports go in a folder. Choose another.")
    existing = {int(entry.name) for entry in base.glob("*") if entry.name.isdecimal()}
    number = max(existing, default=0) + 1 if version is None else check_integer("version", version)
    if number in existing:
        raise FileExistsError(
            f"{base} already has a version {number}. Leave out the version to write the next one."
        )
    return base / str(number)
