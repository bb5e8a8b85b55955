"""What the checkpoints of runs up to format 6 lack. They have no notes, and one optimiser."""

import warnings

import keras

from keras_capsules.training.configs import Config, config_of
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.runs.model_files import custom_objects, load_model
from keras_capsules.training.runs.record import Record

# A decoder has gained this weight since.
_NEWER_VARIABLES = ("pixel_range",)


def variables_in_format_6(variables: list[keras.Variable]) -> list[keras.Variable]:
    return [variable for variable in variables if variable.name not in _NEWER_VARIABLES]


def config_in_format_6(
    model: keras.Model, folder: RunFolder, record: Record, has_callbacks: bool
) -> Config:
    """What is known of a user's model. Callbacks may have changed any number in it."""
    if record.kind:  # Its stored model is not compiled.
        rate = record.settings.as_json(record.kind)["learning_rate"]
        return {"optimizer.learning_rate": rate} if rate and not has_callbacks else {}
    with warnings.catch_warnings(action="ignore"):  # About a `compile` of the user's own.
        stored = load_model(folder.model_file, custom_objects(model))
    return {
        place: value
        for place, value in (config_of(stored) if stored.compiled else {}).items()
        if place.startswith(("loss", "optimizer")) and (type(value) is str or not has_callbacks)
    }
