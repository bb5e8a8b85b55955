"""Preparing the model that `fit` trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data
from keras_capsules.losses import MarginLoss, SparseMarginLoss
from keras_capsules.models import with_reconstruction
from keras_capsules.training.modalities import MODALITIES
from keras_capsules.training.modality import input_shape
from keras_capsules.training.settings import Settings

_WARMUP_SHARE = 0.1
_WEIGHT_DECAY = 0.05


def assemble(
    classifier: keras.Model, is_own: bool, data: Data, settings: Settings
) -> tuple[keras.Model, keras.Model]:
    """Returns (the model to fit, the classifier to store), which share their weights."""
    if is_own:
        trainer, classifier = classifier, getattr(classifier, "classifier", classifier)
        check_model_fits(classifier, data)
    else:
        # Compiling a twin keeps the optimiser out of the stored classifier.
        trainer = keras.Model(classifier.input, classifier.output)
    trainer = MODALITIES[data.kind].trainable_part(trainer)
    return with_reconstruction(trainer) if settings.reconstruction else trainer, classifier


def check_model_fits(classifier: keras.Model, data: Data) -> None:
    takes, holds = input_shape(classifier), data.train.inputs.shape[1:]
    if takes != holds and (takes, holds) != ((1,), ()):  # Keras often takes text as a column.
        raise InputError(
            f"The model takes inputs of shape {takes}, but the data holds {data.kind}s of shape "
            f"{holds}. Build it for this data."
        )
    if classifier.output_shape[1:] != (len(data.class_names),):
        raise InputError(
            f"The model must return one score for each of the {len(data.class_names)} classes, but "
            f"its output has shape {classifier.output_shape}. End it with that many capsules and "
            "CapsuleLength."
        )


def compile_trainer(
    trainer: keras.Model,
    own_model: keras.Model | None,
    multi_label: bool,
    learning_rate: float,
    total_steps: int,
) -> None:
    """Keeps the optimiser and loss that a user compiled; the defaults are AdamW and the margin."""
    optimizer, loss = getattr(own_model, "optimizer", None), getattr(own_model, "loss", None)
    margin = MarginLoss if multi_label else SparseMarginLoss
    if loss is not None and type(loss) in (MarginLoss, SparseMarginLoss):
        loss = margin.from_config(loss.get_config())
    trainer.compile(
        optimizer=optimizer or _default_optimizer(learning_rate, total_steps),
        loss=loss or margin(),
        metrics=[] if multi_label else [keras.metrics.SparseCategoricalAccuracy("accuracy")],
        # XLA slows convolutions on a CPU, and compiles anew for each length of text.
        jit_compile=False,
    )
    if not trainer.optimizer.built:
        trainer.optimizer.build(trainer.trainable_variables)


def _default_optimizer(learning_rate: float, total_steps: int) -> keras.Optimizer:
    warmup = int(total_steps * _WARMUP_SHARE)
    schedule = keras.optimizers.schedules.CosineDecay(
        learning_rate / 25, total_steps - warmup, warmup_target=learning_rate, warmup_steps=warmup
    )
    return adamw(schedule)


def adamw(learning_rate: Any) -> keras.Optimizer:
    optimizer = keras.optimizers.AdamW(learning_rate, weight_decay=_WEIGHT_DECAY)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma", "embeddings"])
    return optimizer


@contextmanager
def precision_of(policy: str | keras.DTypePolicy | None) -> Iterator[None]:
    """Layers made in the block get `policy`."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy or before)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
