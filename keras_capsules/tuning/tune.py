"""`kc.tune`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_capsules._errors import InputError, check_choice, check_integer, import_extra
from keras_capsules.data.examples import Data
from keras_capsules.training.fit import check_ready
from keras_capsules.training.run import Run

_TRAINING_OPTIONS = (
    "reconstruction",
    "augment",
    "vectors",
    "train_vectors",
    "tokens",
    "max_length",
    "vocabulary_size",
    "batch_size",
    "class_weight",
    "monitor",
    "patience",
    "precision",
)


def tune(
    data: Data,
    out: str | os.PathLike[str],
    *,
    hypermodel: Any = None,
    trials: int = 20,
    algorithm: str = "random",
    space: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    seed: int = 0,
    resume: bool = False,
    verbose: bool = True,
    **options: Any,
) -> Run:
    """Searches for the best model on validation data, and leaves it in `out` as a run.

    Each trial is trained as `kc.train` would, and the first is the default model. One that fails
    is noted, and the search goes on. Only the winner is scored on the test data. With KerasTuner's
    environment variables set, the call is the chief or a worker of a parallel search.

    Args:
        data: What `kc.data.load` returned.
        out: The folder for the search and its run.
        hypermodel: One of `kc.tuning`'s, any other KerasTuner HyperModel, or a function from `hp`
            to a model. The default suits the data.
        trials: How many models to train. A resumed search may be given more.
        algorithm: `"random"`, `"hyperband"` or `"bayesian"`.
        space: Changes to the default hypermodel's space, as in `kc.tuning.ImageHyperModel`.
        epochs: Of each trial; for Hyperband, of the longest. The default is `kc.train`'s.
        seed: Fixes the proposals, and is each trial's seed.
        resume: Go on from the last finished epoch in `out`, or start if there is none.
        verbose: Report each trial on standard error, and print the leaderboard.
        **options: As in `kc.train`: `monitor`, which is the objective, `reconstruction`, `augment`,
            `vectors`, `train_vectors`, `tokens`, `max_length`, `vocabulary_size`, `batch_size`,
            `class_weight`, `patience` and `precision`.
    """
    check_ready("kc.tune", data)
    import_extra("keras_tuner", "tuning", "Searching")
    from keras_capsules.tuning.folder import SearchFolder
    from keras_capsules.tuning.oracles import ALGORITHMS
    from keras_capsules.tuning.search import Search
    from keras_capsules.tuning.trials import plan_trials

    if unknown := sorted(options.keys() - set(_TRAINING_OPTIONS)):
        raise InputError(
            f"kc.tune takes no `{unknown[0]}`. Fix a searched setting in `space`; the other "
            f"options are {', '.join(_TRAINING_OPTIONS)}."
        )
    count, seed = check_integer("trials", trials), check_integer("seed", seed, minimum=0)
    algorithm = check_choice("algorithm", algorithm, ALGORITHMS)
    plan = plan_trials(data, hypermodel, space, {**options, "epochs": epochs}, seed)
    folder = SearchFolder(Path(out).expanduser())
    return Search(plan, folder, algorithm, count, verbose).run(data, resume)
