"""`kc.tune`."""

import os
from collections.abc import Mapping
from typing import Any

from keras_capsules._errors import InputError, check_integer, import_extra
from keras_capsules.data.batching.batches import Batches
from keras_capsules.data.loaded import Data
from keras_capsules.run import Run
from keras_capsules.tasks import run_folder, task_for
from keras_capsules.training.randomness import keeping_callers_generators
from keras_capsules_options import OPTIONS


@keeping_callers_generators()
def tune(
    data: Data | Batches,
    out: str | os.PathLike[str],
    *,
    hypermodel: Any = None,
    trials: int | None = None,
    algorithm: str | None = None,
    space: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    rival: bool | None = None,
    verbose: bool = True,
    **options: Any,
) -> Run:
    """Searches for the best model on validation data, and leaves it in `out` as a run.

    Each trial is trained as `kc.train` would, and the first is the default model. One that fails
    is noted, and the search goes on. Only the winner is scored on the test data. With KerasTuner's
    environment variables set, the call is the chief or a worker of a parallel search.

    Args:
        data: What `kc.data.load` or `kc.data.from_batches` returned.
        out: The folder for the search and its run.
        hypermodel: One of `kc.tuning`'s, any other KerasTuner HyperModel, or a function from `hp`
            to a model. The default suits loaded data. For batches, give one that compiles it.
            On loaded data, a hyperparameter named `batch_size` sets each trial's.
        trials: How many models to train, by default 20. A resumed search may be given more.
        algorithm: `"random"`, which is the default, `"hyperband"` or `"bayesian"`.
        space: Changes to the default hypermodel's space, as in `kc.tuning.ImageHyperModel`.
        epochs: Of each trial; for Hyperband, of the longest. The default is `kc.train`'s.
        seed: Fixes the proposals, and is each trial's seed. The default is 0.
        resume: Go on from the last finished epoch in `out`, or start if there is none. Any
            setting that is not given is then taken from the folder.
        rival: As in `kc.train`.
        verbose: Report each trial on standard error, and print the leaderboard.
        **options: Any setting of `kc.train` except `start_from`, `routing` and `learning_rate`. Set
            the last two in `space`. `monitor` is the objective, and `model` the builder to search.

    Examples:
        >>> images, labels = np.random.uniform(0, 255, (40, 8, 8, 1)), ["cat", "dog"] * 20
        >>> data = kc.data.load((images, labels))
        >>> len(kc.tune(data, "runs/search", trials=2, epochs=1, verbose=False).trials)
        2
    """
    task = task_for(data, "kc.tune")(data, {**options, "epochs": epochs}, verbose, rival)
    import_extra("keras_tuner", "tuning", "Searching")
    from keras_capsules.tuning.folder import SearchFolder
    from keras_capsules.tuning.plan import plan_search

    if options.get("start_from") is not None or not isinstance(options.get("model"), str | None):
        raise InputError(
            "A search builds each model anew, so it takes no `start_from`, and `model` must be a "
            "builder's name. For your own, pass a function from `hp` to a model as `hypermodel`."
        )
    taken = [name for name, option in OPTIONS.items() if not option.searched]
    if unknown := sorted(options.keys() - set(taken)):
        raise InputError(
            f"kc.tune takes no `{unknown[0]}`. Fix a searched setting in `space`; the other "
            f"options are {', '.join(name for name in taken if name != 'start_from')}."
        )
    if data.validation is None:
        raise InputError(
            "A search chooses its best trial on validation data, and there is none. Hold some out "
            "(--validation-split, or `validation=`)."
        )
    trials = None if trials is None else check_integer("trials", trials)
    seed = None if seed is None else check_integer("seed", seed, minimum=0)
    chosen = {"algorithm": algorithm, "trials": trials, "seed": seed}
    folder = SearchFolder(run_folder(out), task.settings_type, task.kind)
    return Run(plan_search(task, folder, resume, hypermodel, space, chosen).run(resume))
