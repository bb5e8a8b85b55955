"""Preparing the model that `fit` trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data
from keras_capsules.layers import CapsuleLength
from keras_capsules.losses import MarginLoss, SparseMarginLoss
from keras_capsules.modalities import MODALITIES
from keras_capsules.modalities.base import Builder
from keras_capsules.models import with_reconstruction
from keras_capsules.models.backbones import feature_capsnet
from keras_capsules.models.parts import input_shape
from keras_capsules.models.pretrained.head import has_feature_head
from keras_capsules.models.pretrained.loading import load_backbone
from keras_capsules.settings import OWN_MODEL, Arguments, Settings
from keras_capsules.tasks import Task, task_of


def builder_for(data: Data, settings: Settings, arguments: Arguments) -> Builder:
    """The builder that `settings.model` names, with all that the data decides filled in."""
    modality = MODALITIES[data.kind]
    if not settings.backbone:
        return modality.builder(data, settings, arguments)
    suited = modality.backbone_arguments(data, settings)

    def build(**options: Any) -> keras.Model:
        # Loaded anew each time, since fine-tuning changes it.
        backbone = load_backbone(settings.backbone, data.kind)
        return feature_capsnet(backbone, len(data.class_names), **suited, **options)

    return build


def trainer_for(model: keras.Model, kind: str, settings: Settings) -> keras.Model:
    """The model to fit, which shares `model`'s weights."""
    if settings.model != OWN_MODEL:
        # Compiling a twin keeps the optimiser out of the stored classifier.
        model = keras.Model(model.input, model.output)
    trainer = MODALITIES[kind].trainable_part(model)
    return with_reconstruction(trainer) if settings.reconstruction else trainer


def check_model_fits(classifier: keras.Model, data: Data) -> None:
    takes, holds = input_shape(classifier), data.train.inputs.shape[1:]
    if takes != holds and (takes, holds) != ((1,), ()):  # Keras often takes text as a column.
        raise InputError(
            f"The model takes inputs of shape {takes}, but the data holds {data.kind}s of shape "
            f"{holds}. Build it for this data, or bring the data to that shape."
        )
    if classifier.output_shape[1:] != (len(data.class_names),):
        raise InputError(
            f"The model must return one score for each of the {len(data.class_names)} classes, but "
            f"its output has shape {classifier.output_shape}. End it with that many capsules and "
            "CapsuleLength."
        )
    if isinstance(classifier.layers[-1], CapsuleLength) and len(classifier.layers) > 1:
        task_of(data.train).check_class_layer(classifier.layers[-2])


def compile_for(task: Task, trainer: keras.Model, optimizer: keras.Optimizer, loss: Any) -> None:
    """`loss` is the user's, if they compiled one. A margin loss is made to suit the labels."""
    if type(loss) in (MarginLoss, SparseMarginLoss):
        loss = task.loss.from_config(loss.get_config())
    trainer.compile(
        optimizer=optimizer,
        loss=loss or (task.feature_loss if has_feature_head(trainer) else task.loss)(),
        metrics=task.training_metrics(),
        # XLA slows convolutions on a CPU, and compiles anew for each length of text.
        jit_compile=False,
    )


@contextmanager
def precision_of(policy: str | keras.DTypePolicy | None) -> Iterator[None]:
    """Layers made in the block get `policy`."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy or before)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
