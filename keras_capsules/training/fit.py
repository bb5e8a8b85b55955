"""`kc.train`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras

from keras_capsules._console import say
from keras_capsules._errors import InputError, check_integer, import_extra
from keras_capsules.data.examples import Data
from keras_capsules.data.pipelines import Batcher
from keras_capsules.training import records
from keras_capsules.training.assembly import assemble, compile_trainer, traced_once
from keras_capsules.training.folder import RunFolder
from keras_capsules.training.keeper import Keeper
from keras_capsules.training.modalities import MODALITIES
from keras_capsules.training.progress import ProgressReport, describe_device
from keras_capsules.training.run import Run
from keras_capsules.training.scoring import MONITORS
from keras_capsules.training.settings import OWN_MODEL, Settings, check_settings
from keras_capsules.training.validation import Validation
from keras_capsules.training.weighting import weighted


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
        seed: Fixes the initial weights and the batches. It sets Keras's global seed.
        resume: Go on from the last finished epoch in `out`, or start if there is none.
        overwrite: Replace the run in `out`, once the new one has finished an epoch.
        callbacks: Further Keras callbacks. Their logs hold each monitor as `val_NAME`.
        tensorboard: Also log to `out/tensorboard`.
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
    )
    folder, modality = RunFolder(Path(out).expanduser()), MODALITIES[data.kind]
    if tensorboard:
        import_extra("tensorboard", "tensorboard", "Logging to TensorBoard")
        callbacks = [keras.callbacks.TensorBoard(folder.path / "tensorboard"), *callbacks]
    keras.utils.set_random_seed(seed)

    with folder.locked():
        if _is_resuming(folder, resume, overwrite):
            checkpoint, record = folder.read_checkpoint()
            settings = records.resumed_settings(record, data, given, seed, folder.path)
            record.update(settings=asdict(settings), examples=records.count_examples(data))
            if settings.model == OWN_MODEL and own_model is None:
                raise InputError(f"{folder.path} has a model of your own. Pass it as `model`.")
            classifier = own_model or folder.read_model()
        else:
            settings = records.new_settings(given, modality.defaults(data, given), data)
            checkpoint, record = None, records.new_record(data, settings, seed)
            routing = routing or settings.routing
            classifier = own_model or modality.build(data, settings, routing, vectors)
        trainer, classifier = assemble(classifier, own_model is not None, data, settings)

        assert settings.epochs is not None
        assert settings.learning_rate is not None
        assert settings.monitor is not None
        batcher = modality.batcher(classifier, data.train, settings, training=True)
        held_out = modality.batcher(classifier, data.validation, settings, training=False)
        total_steps = batcher.steps * settings.epochs
        compile_trainer(
            trainer, own_model, data.train.multi_label, settings.learning_rate, total_steps
        )
        validation = Validation(trainer, held_out.passes(), settings.monitor)
        keeper = Keeper(folder, record, classifier, trainer, validation)
        if checkpoint is not None:
            keeper.restore(checkpoint)
        if len(record["history"]) < settings.epochs and not keeper.out_of_patience:
            _fit(keeper, batcher, data, settings, callbacks, verbose)
        return _finish(keeper, data)


def _fit(
    keeper: Keeper,
    batcher: Batcher,
    data: Data,
    settings: Settings,
    callbacks: Sequence[keras.callbacks.Callback],
    verbose: bool,
) -> None:
    assert settings.epochs is not None
    first_epoch = len(keeper.record["history"])
    batches = batcher.epochs(first_epoch, settings.epochs, keeper.record["seed"])
    batches = weighted(batches, settings.class_weight, data.train)
    own_callbacks = [keeper.validation, keeper]
    with ExitStack() as stack:
        stack.enter_context(traced_once(keeper.trainer, batches))
        if verbose:
            say(_opening_line(keeper.classifier, data, first_epoch))
            monitor = keeper.validation.monitor
            report = ProgressReport(first_epoch, settings.epochs, batcher.steps, monitor)
            own_callbacks.append(stack.enter_context(report))
        keeper.trainer.fit(
            batches,
            initial_epoch=first_epoch,
            epochs=settings.epochs,
            steps_per_epoch=batcher.steps,
            callbacks=[*own_callbacks, *callbacks],
            shuffle=False,
            verbose=0,
        )


def _is_resuming(folder: RunFolder, resume: bool, overwrite: bool) -> bool:
    if resume and overwrite:
        raise InputError("A run cannot be both resumed and overwritten. Choose one.")
    if not (resume or overwrite) and any(file.exists() for file in folder.files):
        raise FileExistsError(
            f"{folder.path} already holds a run. Choose another folder, or pass --resume to "
            "continue it or --overwrite to replace it (`resume=True`, `overwrite=True`)."
        )
    return resume and (folder.model_file.exists() or folder.record_file.exists())


def _opening_line(classifier: keras.Model, data: Data, first_epoch: int) -> str:
    return (
        f"{'Resuming' if first_epoch else 'Training'} {classifier.name} "
        f"({classifier.count_params():,} weights) on {describe_device()}: {len(data.train):,} "
        f"training and {len(data.validation):,} validation examples, "
        f"{len(data.class_names)} classes."
    )


def _finish(keeper: Keeper, data: Data) -> Run:
    """Scores the stored model, and closes the record."""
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
    record["metrics"] = {k: v for k, v in record["metrics"].items() if not k.startswith("test_")}
    run = Run(folder.path)
    record["reports"] = {"validation": run.evaluate(data.validation)}
    if data.test is not None:
        report = record["reports"]["test"] = run.evaluate(data.test)
        record["metrics"] |= {f"test_{name}": report[name] for name in MONITORS if name in report}
    folder.write_record(record)
    return Run(folder.path)
