"""`kc.train`."""

import os
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import keras
import tensorflow as tf

from keras_capsules._console import say
from keras_capsules._errors import InputError, check_integer, import_extra
from keras_capsules.data.augmentation import Augment
from keras_capsules.data.examples import Data
from keras_capsules.data.splitting import validating_on_others
from keras_capsules.runs.folder import RunFolder
from keras_capsules.runs.resuming import with_stored_class_names
from keras_capsules.runs.run import Run
from keras_capsules.settings import OPTIONS, Settings, check_arguments
from keras_capsules.training.advice import advice
from keras_capsules.training.assembly import builder_for
from keras_capsules.training.diagnosis import diagnosis
from keras_capsules.training.distribute.strategies import choose_strategy, is_chief
from keras_capsules.training.job import Job
from keras_capsules.training.optimizers import users_optimizer
from keras_capsules.training.start import Start

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _with_help_of_options(function: _Function) -> _Function:
    entries = (
        textwrap.fill(
            f"{name}: {option.help}", 100, initial_indent=" " * 8, subsequent_indent=" " * 12
        )
        for name, option in OPTIONS.items()
    )
    function.__doc__ = (function.__doc__ or "").replace("{options}", "\n".join(entries).lstrip())
    return function


@_with_help_of_options
def train(
    data: Data,
    out: str | os.PathLike[str],
    *,
    model: str | keras.Model | None = None,
    start_from: Run | str | os.PathLike[str] | None = None,
    backbone: str | os.PathLike[str] | None = None,
    fine_tune: bool | int | None = None,
    routing: str | keras.Layer | None = None,
    reconstruction: bool | None = None,
    augment: Augment | None = None,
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
    seed: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    rival: bool | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    tensorboard: bool = False,
    verbose: bool = True,
) -> Run:
    """Trains a classifier with `model.fit`, keeping its best epoch in the folder `out`.

    The best epoch is chosen on validation data; without any, the last is kept. Test data is scored
    once, at the end. Settings left at `None` are chosen to suit the data or, when resuming, taken
    from the run.

    Args:
        data: What `kc.data.load` returned.
        out: The run folder.
        {options}
        strategy: `"mirrored"`, `"multi-worker"`, or what `kc.make_strategy` returned. Replicas
            share each batch. Of several workers, only the chief writes to `out`.
        seed: Fixes the initial weights and the batches, and sets Keras's global seed. For a new
            run the default is 0.
        resume: Go on from the last finished epoch in `out`, or start if there is none.
        overwrite: Replace the run in `out`, once the new one has finished an epoch.
        rival: Also score an ordinary model, for `run.rivals`: a linear probe on the backbone's
            features, or else TF-IDF for texts. By default this is done unless it would take long.
        callbacks: Further Keras callbacks. Their logs hold each monitor as `val_NAME`.
        tensorboard: Also log to `out/tensorboard`.
        verbose: Report progress on standard error.
    """
    arguments = {name: value for name, value in locals().items() if name in OPTIONS}
    check_ready("kc.train", data)
    given = check_arguments(arguments)
    own_model = model if isinstance(model, keras.Model) else None
    if users_optimizer(own_model) and learning_rate is not None:
        raise InputError("A compiled model keeps its own optimiser. Leave out `learning_rate`.")
    seed = None if seed is None else check_integer("seed", seed, minimum=0)
    folder, strategy = RunFolder(Path(out).expanduser()), choose_strategy(strategy, own_model)
    data = with_stored_class_names(data, folder.path) if resume else data
    if tensorboard and is_chief(strategy):
        import_extra("tensorboard", "tensorboard", "Logging to TensorBoard")
        callbacks = [keras.callbacks.TensorBoard(folder.path / "tensorboard"), *callbacks]

    start = None
    if resume and folder.can_resume:
        data = validating_on_others(data, seen.inherited) if (seen := folder.read_seen()) else data
    elif "start_from" in given:
        start = Start(given["start_from"], data, arguments)
        start.check_out(folder.path)
        data = start.data

    def build(settings: Settings) -> keras.Model:
        if settings.start_from:
            return (start or Start(settings.start_from, data, arguments)).model(settings)
        builder = builder_for(data, settings, arguments)
        return builder(routing=routing or settings.routing, **settings.sizes)

    job = Job(
        data, folder, arguments, seed, build, None, strategy, callbacks, verbose, rival, start=start
    )
    run = job.run(resume, overwrite)
    # Other workers may not see the chief's folder.
    if is_chief(strategy) and (fault := diagnosis(run, data.train)):
        warnings.warn(fault, stacklevel=2)
    if verbose and (lines := advice(run, data)):
        say(lines)
    return run


def check_ready(function: str, data: Data) -> None:
    if keras.config.backend() != "tensorflow":
        raise InputError(f"{function} needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    if not isinstance(data, Data):
        raise InputError(f"`data` must come from `kc.data.load`. Received a {type(data).__name__}.")
