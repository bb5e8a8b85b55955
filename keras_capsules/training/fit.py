"""`kc.train`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError, check_integer, import_extra
from keras_capsules.data.examples import Data
from keras_capsules.training.folder import RunFolder
from keras_capsules.training.job import Job
from keras_capsules.training.modalities import MODALITIES
from keras_capsules.training.run import Run
from keras_capsules.training.settings import Settings, check_settings
from keras_capsules.training.strategies import choose_strategy, is_chief


def train(
    data: Data,
    out: str | os.PathLike[str],
    *,
    model: str | keras.Model | None = None,
    routing: str | keras.Layer | None = None,
    reconstruction: bool | None = None,
    augment: Sequence[str] | None = None,
    vectors: Any = None,
    train_vectors: bool | None = None,
    tokens: str | None = None,
    max_length: int | None = None,
    vocabulary_size: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    class_weight: str | Mapping[str, float] | None = None,
    monitor: str | None = None,
    patience: int | None = None,
    precision: str | None = None,
    strategy: str | tf.distribute.Strategy | None = None,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    tensorboard: bool = False,
    verbose: bool = True,
) -> Run:
    """Trains a classifier with `model.fit`, keeping its best epoch in the folder `out`.

    The best epoch is chosen on validation data. Test data is scored once, at the end. Settings left
    at `None` are chosen to suit the data or, when resuming, taken from the run.

    Args:
        data: What `kc.data.load` returned.
        out: The run folder.
        model: A builder's name, or your own Keras model from raw inputs to scores. If yours is
            compiled, it keeps its optimiser and its loss, which is given `data`'s labels.
        routing: For a named model: a routing's name, or a configured routing layer.
        reconstruction: Train an image model with the papers' decoder.
        augment: For images, any of `"shift"` and `"flip"`.
        vectors: For text, pretrained word vectors: a file, or gensim `KeyedVectors`.
        train_vectors: Train those too. The default is to freeze them.
        tokens: `"words"`, `"characters"`, or k-mers such as `"6-mers"`.
        max_length: The most tokens to read of a text.
        vocabulary_size: The most tokens to take from the texts, and rows from the vectors.
        epochs: Passes over the training data. A resumed run may be given more.
        batch_size: Examples a step.
        learning_rate: The peak of the schedule, a warm-up and then cosine decay.
        class_weight: `"balanced"`, or weights by class name. A class left out weighs 1.
        monitor: What chooses the best epoch: `"accuracy"`, `"balanced_accuracy"`, `"macro_f1"`,
            `"micro_f1"` or `"loss"`. The default is accuracy, or micro F1 for multi-label data.
        patience: Stop after this many epochs without a better one. The default is never.
        precision: For a named model: `"float32"`, `"mixed_float16"` or `"mixed_bfloat16"`. The
            default is Keras's global policy.
        strategy: `"mirrored"`, `"multi-worker"`, or what `kc.make_strategy` returned. Replicas
            share each batch. Of several workers, only the chief writes to `out`.
        seed: Fixes the initial weights and the batches. It sets Keras's global seed.
        resume: Go on from the last finished epoch in `out`, or start if there is none.
        overwrite: Replace the run in `out`, once the new one has finished an epoch.
        callbacks: Further Keras callbacks. Their logs hold each monitor as `val_NAME`.
        tensorboard: Also log to `out/tensorboard`.
        verbose: Report progress on standard error.
    """
    check_ready("kc.train", data)
    own_model = model if isinstance(model, keras.Model) else None
    if getattr(own_model, "optimizer", None) is not None and learning_rate is not None:
        raise InputError("A compiled model keeps its own optimiser. Leave out `learning_rate`.")
    seed = check_integer("seed", seed, minimum=0)
    given = check_settings(
        model=model,
        routing=routing,
        reconstruction=reconstruction,
        augment=augment,
        vectors=vectors,
        train_vectors=train_vectors,
        tokens=tokens,
        max_length=max_length,
        vocabulary_size=vocabulary_size,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        class_weight=class_weight,
        monitor=monitor,
        patience=patience,
        precision=precision,
    )
    folder, strategy = RunFolder(Path(out).expanduser()), choose_strategy(strategy, own_model)
    if tensorboard and is_chief(strategy):
        import_extra("tensorboard", "tensorboard", "Logging to TensorBoard")
        callbacks = [keras.callbacks.TensorBoard(folder.path / "tensorboard"), *callbacks]

    def build(settings: Settings) -> keras.Model:
        builder = MODALITIES[data.kind].builder(data, settings, vectors)
        return builder(routing=routing or settings.routing)

    job = Job(data, folder, given, seed, build, own_model, strategy, callbacks, verbose)
    run = job.run(resume, overwrite)
    _warn_of_one_answer(run)
    return run


def _warn_of_one_answer(run: Run) -> None:
    """A rare class's capsule can shrink early, and routing then starves it of votes."""
    if (matrix := run.reports["validation"]["confusion_matrix"]) is None:
        return
    answered, present = (np.flatnonzero(np.sum(matrix, axis)) for axis in (0, 1))
    if len(answered) == 1 < len(present):
        warnings.warn(
            f"The model answers {run.class_names[answered[0]]!r} for every validation example. "
            'Train again with --class-weight balanced (`class_weight="balanced"`), more epochs '
            "or another seed.",
            stacklevel=3,
        )


def check_ready(function: str, data: Data) -> None:
    if keras.config.backend() != "tensorflow":
        raise InputError(f"{function} needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    if not isinstance(data, Data):
        raise InputError(f"`data` must come from `kc.data.load`. Received a {type(data).__name__}.")
