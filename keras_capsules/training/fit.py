"""`kc.train`."""

import json
import os
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras

from keras_capsules._errors import InputError, check_integer, check_number
from keras_capsules._tokens import check_tokens
from keras_capsules.data.examples import Data
from keras_capsules.data.pipelines import check_augment
from keras_capsules.models import with_reconstruction
from keras_capsules.training import records
from keras_capsules.training.assembly import check_own_model, compile_trainer, traced_once
from keras_capsules.training.folder import RunFolder
from keras_capsules.training.keeper import Keeper
from keras_capsules.training.modalities import MODALITIES
from keras_capsules.training.progress import ProgressReport, describe_device, say
from keras_capsules.training.run import Run
from keras_capsules.training.settings import OWN_MODEL, Settings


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
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    verbose: bool = True,
) -> Run:
    """Trains a classifier with `model.fit`, keeping its best epoch in the folder `out`.

    The best epoch is chosen on validation data. Test data is scored once, at the end. Settings left
    at `None` are chosen to suit the data or, when resuming, taken from the run.

    Args:
        data: What `kc.data.load` returned.
        out: The run folder.
        model: A builder's name, or your own Keras model from raw inputs to scores. If yours is
            compiled, it keeps its optimiser and its loss, which is given class indices.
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
        seed: Fixes the initial weights and the batches. It sets Keras's global seed.
        resume: Go on from the last finished epoch in `out`, or start if there is none.
        overwrite: Replace the run in `out`, once the new one has finished an epoch.
        callbacks: Further Keras callbacks.
        verbose: Report progress on standard error.
    """
    if keras.config.backend() != "tensorflow":
        raise InputError("kc.train needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    if not isinstance(data, Data):
        raise InputError(f"`data` must come from `kc.data.load`. Received a {type(data).__name__}.")
    own_model = model if isinstance(model, keras.Model) else None
    if getattr(own_model, "optimizer", None) is not None and learning_rate is not None:
        raise InputError("A compiled model keeps its own optimiser. Leave out `learning_rate`.")
    seed = check_integer("seed", seed, minimum=0)
    given = Settings(
        model=OWN_MODEL if own_model is not None else model,
        routing=_describe_routing(routing),
        reconstruction=reconstruction,
        augment=None if augment is None else check_augment(augment),
        vectors=_describe_vectors(vectors),
        train_vectors=train_vectors,
        tokens=None if tokens is None else check_tokens(tokens),
        max_length=None if max_length is None else check_integer("max_length", max_length),
        vocabulary_size=None
        if vocabulary_size is None
        else check_integer("vocabulary_size", vocabulary_size),
        epochs=None if epochs is None else check_integer("epochs", epochs),
        batch_size=None if batch_size is None else check_integer("batch_size", batch_size),
        learning_rate=None
        if learning_rate is None
        else check_number("learning_rate", learning_rate),
    )
    folder = RunFolder(Path(out).expanduser())
    modality = MODALITIES[data.kind]
    keras.utils.set_random_seed(seed)

    if _is_resuming(folder, resume, overwrite):
        checkpoint, record = folder.read_checkpoint()
        settings = records.resumed_settings(record, data, given, seed, folder.path)
        record.update(settings=asdict(settings), examples=records.count_examples(data))
        if settings.model == OWN_MODEL and own_model is None:
            raise InputError(f"{folder.path} was trained with your own model. Pass it as `model`.")
        classifier = own_model or folder.read_model()
    else:
        settings = records.new_settings(given, modality.defaults(data, given), data.kind)
        checkpoint, record = None, records.new_record(data, settings, seed)
        classifier = own_model or modality.build(
            data, settings, routing or settings.routing, vectors
        )
    assert settings.epochs is not None
    assert settings.learning_rate is not None

    if own_model is None:
        # Compiling a twin keeps the optimiser out of the stored classifier.
        trainer = keras.Model(classifier.input, classifier.output)
    else:
        trainer, classifier = own_model, getattr(own_model, "classifier", own_model)
        check_own_model(classifier, data)
    trainer = modality.trainable_part(trainer)
    if settings.reconstruction:
        trainer = with_reconstruction(trainer)
    batches = modality.batcher(classifier, data.train, settings, training=True)
    validation = modality.batcher(classifier, data.validation, settings, training=False)
    compile_trainer(trainer, own_model, settings.learning_rate, batches.steps * settings.epochs)

    folder.path.mkdir(parents=True, exist_ok=True)
    keeper = Keeper(folder, record, classifier, trainer)
    if checkpoint is not None:
        keeper.restore(checkpoint)
    first_epoch = len(record["history"])
    if first_epoch < settings.epochs:
        with ExitStack() as stack:
            stream = batches.epochs(first_epoch, settings.epochs, seed)
            stack.enter_context(traced_once(trainer, stream))
            reporting = []
            if verbose:
                say(_opening_line(classifier, data, first_epoch))
                report = ProgressReport(first_epoch, settings.epochs, batches.steps)
                reporting.append(stack.enter_context(report))
            trainer.fit(
                stream,
                validation_data=validation.passes(),
                initial_epoch=first_epoch,
                epochs=settings.epochs,
                steps_per_epoch=batches.steps,
                callbacks=[keeper, *reporting, *callbacks],
                shuffle=False,
                verbose=0,
            )
    return _finish(keeper, data)


def _is_resuming(folder: RunFolder, resume: bool, overwrite: bool) -> bool:
    if resume and overwrite:
        raise InputError("A run cannot be both resumed and overwritten. Choose one.")
    if folder.path.is_file():
        raise FileExistsError(f"{folder.path} is a file, but a run is a folder. Choose another.")
    if not (resume or overwrite) and any(file.exists() for file in folder.files):
        raise FileExistsError(
            f"{folder.path} already holds a run. Choose another folder, or pass --resume to "
            "continue it or --overwrite to replace it (`resume=True`, `overwrite=True`)."
        )
    return resume and (folder.model_file.exists() or folder.record_file.exists())


def _describe_routing(routing: Any) -> Any:
    """A name as it is, and a layer as the JSON of its settings."""
    if not isinstance(routing, keras.Layer):
        return routing
    config = {k: v for k, v in routing.get_config().items() if k not in ("name", "dtype")}
    return json.loads(json.dumps({"class_name": type(routing).__name__, **config}))


def _describe_vectors(vectors: Any) -> str | None:
    if isinstance(vectors, str | os.PathLike):
        return Path(vectors).name
    return None if vectors is None else type(vectors).__name__


def _opening_line(classifier: keras.Model, data: Data, first_epoch: int) -> str:
    return (
        f"{'Resuming' if first_epoch else 'Training'} {classifier.name} "
        f"({classifier.count_params():,} weights) on {describe_device()}: {len(data.train):,} "
        f"training and {len(data.validation):,} validation examples, "
        f"{len(data.class_names)} classes."
    )


def _finish(keeper: Keeper, data: Data) -> Run:
    """Scores the stored model on the test data, and closes the record."""
    folder, record = keeper.folder, keeper.record
    if keeper.diverged:
        cause = f"The loss became NaN or infinite in epoch {len(record['history']) + 1}"
        remedy = "Try a lower learning rate."
        if not record["history"]:
            raise InputError(f"{cause}, before any model was kept. {remedy}")
        warnings.warn(
            f"{cause}, so training stopped. The model of epoch {record['best_epoch']} is kept. "
            + remedy,
            stacklevel=3,
        )
    record["status"] = "diverged" if keeper.diverged else "finished"
    if data.test is not None:
        record["metrics"]["test_accuracy"] = Run(folder.path).evaluate(data.test)["accuracy"]
    folder.write_record(record)
    return Run(folder.path)
