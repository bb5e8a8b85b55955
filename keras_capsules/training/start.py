"""Starting a run from the weights of another."""

import math
import warnings
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, Examples, abridged, class_counts, marks, subset
from keras_capsules.data.labels import multi_hot, positions_in
from keras_capsules.data.splitting import validating_on_others
from keras_capsules.modalities import MODALITIES
from keras_capsules.models import growing
from keras_capsules.runs.provenance import learnt_marks
from keras_capsules.runs.run import Run
from keras_capsules.settings import OPTIONS, Arguments, Settings, check_arguments
from keras_capsules.training.records import default_settings

# The options that made the old model, which cannot change.
_FIXED = ("model", "backbone", "routing", "train_vectors", "tokens", "max_length", "precision")
_INHERITED = (*_FIXED, "vectors", "vocabulary_size", "reconstruction", "augment", "sizes")
_EXAMPLES_TO_JUDGE = 256
_LEAST_SHARE_OF_EPOCHS, _FEWEST_STEPS = 0.2, 100
# All the usual epochs are run once half the examples are new, or a quarter are answered wrongly.
_NEW_FOR_ALL_EPOCHS, _WRONG_FOR_ALL_EPOCHS = 0.5, 0.25


class Start:
    """The run to start from, seen from the new data. Its folder is only read."""

    def __init__(self, path: str, data: Data, arguments: Arguments) -> None:
        self.old, self.arguments = Run(path), arguments
        if self.old.kind != data.kind:
            raise InputError(
                f"{path} classifies {self.old.kind}s, but the data holds {data.kind}s. Start from "
                "another run."
            )
        self.given_data = data
        self.origins = positions_in(self.old.class_names, data.class_names)
        self.kept = [origin >= 0 for origin in self.origins]

    @cached_property
    def learnt(self) -> np.ndarray:
        found = learnt_marks(self.old._folder, self.old._record, self.given_data)
        if found is None and self.given_data.validation:
            warnings.warn(
                f"{self.old.path} does not record what it was trained on, and its data is no "
                f"longer at {self.old._record.source!r}. If the validation data holds any of that, "
                "its scores and the confidence will be too high: give new rows with --validation.",
                stacklevel=2,
            )
        return np.empty(0, "u8") if found is None else found

    @cached_property
    def data(self) -> Data:
        """The new data, with nothing to validate on that the old run has learnt."""
        given = self.given_data
        data = validating_on_others(given, self.learnt)
        if (left := len(data.validation or ())) < 0.9 * len(given.validation or ()):
            warnings.warn(
                f"Only {left:,} of {len(given.validation or ()):,} validation examples are left, "
                f"since {self.old.path} was trained on the others.",
                stacklevel=2,
            )
        if (
            data.test
            and (seen := int(np.isin(marks(data.test), self.learnt).sum()))
            > (data.duplicates["test"])
        ):
            warnings.warn(
                f"{self.old.path} was trained on {seen:,} of the {len(data.test):,} test examples, "
                "which flatters their score.",
                stacklevel=2,
            )
        return data

    def check_out(self, out: Path) -> None:
        if out.resolve() == self.old.path.resolve():
            raise InputError(
                f"{out} is the run to start from, which stays as it is. Choose another folder for "
                "the new run."
            )

    def settings(self) -> Settings:
        """The old model's, with those of training chosen for the new data."""
        old, data, given = self.old._record.settings, self.data, check_arguments(self.arguments)
        fixed = {name: self.arguments[name] for name in _FIXED if name in given}
        if (
            isinstance(fixed.get("model"), keras.Model)
            or old.with_arguments(fixed, data.kind) != old
        ):
            raise InputError(
                f"The model comes from {self.old.path}, so `{'`, `'.join(fixed)}` cannot change "
                "it. Leave that out, or train from scratch."
            )
        named = {name: getattr(old, name) or None for name in ("model", "backbone", "vectors")}
        free = {name: self.arguments[name] for name in given if name in OPTIONS.keys() - _FIXED}
        usual = default_settings(data, named | free)
        steps = math.ceil(len(data.train) / usual.batch_size)

        def shortened(epochs: int) -> int:
            least = math.ceil(_FEWEST_STEPS / steps)
            return min(epochs, max(least, math.ceil(epochs * self._share_of_epochs)))

        changes = {name: getattr(old, name) for name in _INHERITED}
        changes |= {"epochs": shortened(usual.epochs), "head_epochs": shortened(usual.head_epochs)}
        if _has_rare_new_class(data.train, self.origins):
            changes["class_weight"] = "balanced"  # Or so few epochs would hardly teach it.
        return replace(usual, **changes)

    @cached_property
    def _share_of_epochs(self) -> float:
        """By how much of the training data is new to the old run, or is answered wrongly by it."""
        train, old = self.data.train, self.old
        new = 1 - np.isin(marks(train), self.learnt).mean()
        if new >= _NEW_FOR_ALL_EPOCHS:
            return 1.0
        some = subset(train, np.random.default_rng(0).permutation(len(train))[:_EXAMPLES_TO_JUDGE])
        with warnings.catch_warnings(action="ignore"):  # Training counts the texts that are cut.
            scores = old._modality.scores(old.model, some.inputs)
        answers = multi_hot(old._decision.labels(scores), len(old.class_names))
        answers = answers[:, self.origins] * self.kept
        wrong = (answers != multi_hot(some.labels, len(self.origins))).any(axis=1).mean()
        shares = new / _NEW_FOR_ALL_EPOCHS, wrong / _WRONG_FOR_ALL_EPOCHS
        return float(np.clip(max(shares), _LEAST_SHARE_OF_EPOCHS, 1))

    def model(self, settings: Settings) -> keras.Model:
        data = self.data
        # A loaded model is used up, and one for several devices must be loaded in their scope.
        is_plain = not tf.distribute.has_strategy()
        old = (is_plain and vars(self.old).pop("model", None)) or self.old._folder.read_model()
        successors = MODALITIES[data.kind].successors(old, data.train, settings, self.arguments)
        return growing.with_successors(old, successors | growing.for_classes(old, self.origins))

    def report(self) -> None:
        names = self.given_data.class_names
        new = [name for name, at in zip(names, self.origins, strict=True) if at < 0]
        say(
            f"Starting from {self.old.path}: {len(names) - len(new)} classes keep their capsules"
            + (f", and {len(new)} are new: {abridged(new)}." if new else ".")
        )
        if gone := [name for at, name in enumerate(self.old.class_names) if at not in self.origins]:
            say(f"The data has no examples of {abridged(gone)}, so the new run drops that.")


def _has_rare_new_class(train: Examples, origins: list[int]) -> bool:
    counts = class_counts(train)
    return bool((2 * counts[np.array(origins) < 0] < np.median(counts)).any())
