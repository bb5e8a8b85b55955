"""`kc.train`."""

import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import keras
import tensorflow as tf

from keras_capsules._errors import InputError, check_integer, import_extra
from keras_capsules.api.run import Run
from keras_capsules.data.augmentation import Augment
from keras_capsules.data.batches import Batches
from keras_capsules.data.loaded import Data
from keras_capsules.tasks import task_for
from keras_capsules.training.distribute.strategies import choose_strategy, is_chief
from keras_capsules.training.job import Job
from keras_capsules.training.optimizers import users_optimizer
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.settings import check_arguments
from keras_capsules_options import OPTIONS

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
    data: Data | Batches,
    out: str | os.PathLike[str],
    *,
    model: str | keras.Model | None = None,
    start_from: Run | str | os.PathLike[str] | None = None,
    backbone: str | os.PathLike[str] | None = None,
    fine_tune: bool | int | None = None,
    prefix: str | None = None,
    routing: str | keras.Layer | None = None,
    coupling_gradient: bool | None = None,
    share_weights: bool | None = None,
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
    mode: str | None = None,
    patience: int | None = None,
    refit: bool | None = None,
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
    """Trains a model with `model.fit`, keeping its best epoch in the folder `out`.

    The best epoch is chosen on validation data; without any, the last is kept. Test data is scored
    once, at the end. Settings left at `None` are chosen to suit the data or, when resuming, taken
    from the run.

    Args:
        data: What `kc.data.load` returned, for a classifier. Or what `kc.data.from_batches` did,
            for any compiled `model`, with no other settings than `epochs`, `monitor`, `mode` and
            `patience`.
        out: The run folder.
        {options}
        strategy: `"mirrored"`, `"multi-worker"`, or what `kc.make_strategy` returned. Replicas
            share each batch. Of several workers, only the chief writes to `out`.
        seed: Fixes the batches, and the initial weights unless `model` is already built. The
            global random generators have this seed during the call, and go on from where they were
            after it. For a new run the default is 0.
        resume: Go on from the last finished epoch in `out`, or start if there is none.
        overwrite: Replace the run in `out`, once the new one has finished an epoch.
        rival: Also score an ordinary model, for `run.rivals`: a linear probe on the backbone's
            features, TF-IDF for texts, or ridge regression on fixed kernels for signals. By
            default this is done unless it would take long.
        callbacks: Further Keras callbacks. Their logs hold each validation measure as `val_NAME`.
        tensorboard: Also log to `out/tensorboard`.
        verbose: Report progress on standard error.

    Examples:
        >>> images, labels = np.random.uniform(0, 255, (40, 8, 8, 1)), ["cat", "dog"] * 20
        >>> run = kc.train(kc.data.load((images, labels)), "runs/pets", epochs=2, verbose=False)
        >>> run.class_names, len(run.history)
        (['cat', 'dog'], 2)
    """
    arguments = {name: value for name, value in locals().items() if name in OPTIONS}
    task = task_for(data, "kc.train")(data, arguments, verbose, rival)
    check_arguments(arguments)
    if users_optimizer(task.own_model) and learning_rate is not None:
        raise InputError("A compiled model keeps its own optimiser. Leave out `learning_rate`.")
    seed = None if seed is None else check_integer("seed", seed, minimum=0)
    folder, strategy = RunFolder(Path(out).expanduser()), choose_strategy(strategy, task.own_model)
    if tensorboard and is_chief(strategy):
        import_extra("tensorboard", "tensorboard", "Logging to TensorBoard")
        callbacks = [keras.callbacks.TensorBoard(folder.path / "tensorboard"), *callbacks]
    run = Job(task, folder, seed, strategy=strategy, callbacks=callbacks).run(resume, overwrite)
    if is_chief(strategy):  # Other workers may not see the chief's folder.
        task.review(run)
    return Run(run)
