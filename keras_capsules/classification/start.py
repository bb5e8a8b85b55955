"""Starting a run from the weights of another."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules.classification.classifier import Classifier
from keras_capsules.classification.modalities.text import for_new_words
from keras_capsules.classification.record import LABELLINGS
from keras_capsules.classification.rocket import AFTER_RIDGE
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.data.channels import check_alike
from keras_capsules.data.examples import abridged, class_counts, subset
from keras_capsules.data.labels import multi_hot, positions_in
from keras_capsules.data.loaded import Data, divided
from keras_capsules.data.loading import pool_of, quietly
from keras_capsules.data.seen import is_seen
from keras_capsules.data.splitting import draw_rows, validating_on_others
from keras_capsules.models import growing
from keras_capsules.models.parts import input_shape
from keras_capsules.models.rocket.kernels import RocketCapsules
from keras_capsules.models.rocket.projection import share_of
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.runs.model_files import load_model
from keras_capsules.training.runs.record import Record
from keras_capsules.training.settings import Arguments
from keras_capsules_options import OPTIONS

# The options that made the old model, which cannot change.
_FIXED = (
    *("model", "backbone", "prefix", "routing", "coupling_gradient", "share_weights"),
    *("iterations", "pooled", "train_vectors", "tokens", "max_length", "precision"),
)
_INHERITED = (*_FIXED, "vectors", "vocabulary_size", "reconstruction", "augment", "sizes")
_EXAMPLES_TO_JUDGE = 256
_LEAST_SHARE_OF_EPOCHS, _FEWEST_STEPS = 0.2, 100
# All the usual epochs are run once half the examples are new, or a quarter are answered wrongly.
_NEW_FOR_ALL_EPOCHS, _WRONG_FOR_ALL_EPOCHS = 0.5, 0.25


class Start:
    """The run to start from, seen from the new data. Its folder is only read.

    Attributes:
        data: The new data, with nothing to validate on that the old run has learnt.
        kept: Whether each of its classes keeps a capsule of the old run.
    """

    def __init__(self, path: Path, out: Path, data: Data, arguments: Arguments) -> None:
        if out.resolve() == path.resolve():
            raise InputError(
                f"{out} is the run to start from, which stays as it is. Choose another folder for "
                "the new run."
            )
        record = (folder := RunFolder(path, Classifier.files)).read_record(Record)
        if record.task not in LABELLINGS or record.kind != data.kind:
            does = f"classifies {record.kind}s" if record.task in LABELLINGS else "is no classifier"
            raise InputError(
                f"{path} {does}, but the data holds {data.kind}s. Start from another run."
            )
        self.path, self.old, self.arguments = path, Classifier(folder), arguments
        check_alike(data.train.schema.recordings, self.old.record.reading.recordings)
        self.origins = positions_in(self.old.class_names, data.class_names)
        # Those thresholds must not be handed on, and the old capsules mean nothing without them.
        self.is_leaky = any(
            isinstance(layer, RocketCapsules) and layer.is_adapted and not layer.has_quantiles
            for layer in sublayers(self.old.model)
        )
        self.kept = [origin >= 0 and not self.is_leaky for origin in self.origins]
        size, takes = data.arguments.get("image_size"), input_shape(self.old.model)
        if size and data.train.inputs.shape[1:3] != takes[:2]:
            raise InputError(
                f"{path} takes images of {takes[0]}×{takes[1]}, so `image_size` cannot change "
                "that. Leave it out, or train from scratch."
            )
        self.data = validating_on_others(given := self._with_old_groups(data), self.old.learnt)
        self._warn(given)

    def _with_old_groups(self, data: Data) -> Data:
        column = self.old.record.reading.group_column
        is_open = data.train.schema.label_columns and "group_column" not in data.arguments
        if column is None or not (is_open and data._call):
            return data
        try:
            pool = pool_of(data, group_column=column)
            with quietly():
                return divided(pool, draw_rows(pool))
        except InputError as error:
            raise InputError(
                f"{self.path} kept the groups of the column {column!r} whole. Give the new table "
                f"that column, or pass --no-groups (`group_column=False`). {error}"
            ) from None

    def _warn(self, given: Data) -> None:
        data, notes = self.data, []
        if self.is_leaky:
            notes.append(
                f"The signals that {self.path} learnt can be solved for from its weights, so the "
                "new run takes none of them. Give it all the data that it should know."
            )
        if gone := [name for at, name in enumerate(self.old.class_names) if at not in self.origins]:
            notes.append(
                f"The data has no examples of {abridged(gone)}, so the new run drops that."
            )
        if (left := len(data.validation or ())) < 0.9 * len(given.validation or ()):
            notes.append(
                f"Only {left:,} of {len(given.validation or ()):,} validation examples are left, "
                f"since {self.path} was trained on the others."
            )
        if (
            data.test
            and (seen := is_seen(data.test, self.old.learnt, False).sum()) > data.duplicates["test"]
        ):
            notes.append(
                f"{self.path} was trained on {seen:,} of the {len(data.test):,} test examples, "
                "which flatters their score."
            )
        for note in notes:
            warnings.warn(note, stacklevel=2)

    def __str__(self) -> str:
        new = [
            name for name, kept in zip(self.data.class_names, self.kept, strict=True) if not kept
        ]
        return f"Starting from {self.path}: {sum(self.kept)} classes keep their capsules" + (
            f", and {len(new)} are new: {abridged(new)}." if new else "."
        )

    def settings(
        self, defaults_for: Callable[[Arguments], ClassifierSettings]
    ) -> ClassifierSettings:
        """The old model's, with those of training chosen for the new data."""
        old, data = self.old.record.settings, self.data
        given = old.checked(self.arguments)
        fixed = {name: self.arguments[name] for name in _FIXED if name in given}
        is_own = isinstance(fixed.get("model"), keras.Model)
        if is_own or old.with_arguments(fixed, data.kind) != old:
            raise InputError(
                f"The model comes from {self.path}, so `{'`, `'.join(fixed)}` cannot change it. "
                "Leave that out, or train from scratch."
            )
        named = {name: getattr(old, name) or None for name in ("model", "backbone", "vectors")}
        free = {name: self.arguments[name] for name in given if name in OPTIONS.keys() - _FIXED}
        usual = defaults_for(named | free)
        steps = math.ceil(len(data.train) / usual.batch_size)

        def shortened(epochs: int) -> int:
            least = math.ceil(_FEWEST_STEPS / steps)
            return min(epochs, max(least, math.ceil(epochs * self._share_of_epochs)))

        changes = {name: getattr(old, name) for name in _INHERITED}
        changes |= {"epochs": shortened(usual.epochs), "head_epochs": shortened(usual.head_epochs)}
        changes["refit"] = False
        if old.model == "rocket_capsnet" and (self.is_leaky or share_of(self.old.model)):
            changes |= AFTER_RIDGE
        counts = class_counts(data.train)
        if (2 * counts[np.less(self.origins, 0)] < np.median(counts)).any():  # A new class is rare.
            changes["class_weight"] = "balanced"  # Or so few epochs would hardly teach it.
        return replace(usual, **changes)

    @cached_property
    def _share_of_epochs(self) -> float:
        """By how much of the training data is new to the old run, or is answered wrongly by it."""
        train, old = self.data.train, self.old
        new = 1 - is_seen(train, old.learnt, by_group=False).mean()
        if self.is_leaky or new >= _NEW_FOR_ALL_EPOCHS:
            return 1.0
        some = subset(train, np.random.default_rng(0).permutation(len(train))[:_EXAMPLES_TO_JUDGE])
        with warnings.catch_warnings(action="ignore"):  # Training counts the texts that are cut.
            scores = old.modality.scores(old.model, some.inputs)
        answers = multi_hot(old.decision.labels(scores), len(old.class_names))
        answers = answers[:, self.origins] * self.kept
        wrong = (answers != multi_hot(some.labels, len(self.origins))).any(axis=1).mean()
        shares = new / _NEW_FOR_ALL_EPOCHS, wrong / _WRONG_FOR_ALL_EPOCHS
        return float(np.clip(max(shares), _LEAST_SHARE_OF_EPOCHS, 1))

    def model(self, settings: ClassifierSettings) -> keras.Model:
        # A model for several devices must be loaded in their scope.
        is_plain = not tf.distribute.has_strategy()
        old = self.old.model if is_plain else load_model(self.old.folder.model_file)
        words = for_new_words(old, self.data.train, settings, self.arguments)
        model = growing.with_replacements(old, words | growing.for_classes(old, self.origins))
        model = keras.models.clone_model(model) if self.is_leaky else model
        model.revision = self.old.record.versions.get("backbone")
        return model
