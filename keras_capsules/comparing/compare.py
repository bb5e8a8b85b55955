"""`kc.compare`."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from keras_capsules._console import say
from keras_capsules._errors import InputError, check_integer
from keras_capsules.comparing import summary
from keras_capsules.comparing.checking import check_models
from keras_capsules.comparing.comparison import Comparison, publish
from keras_capsules.comparing.entries import checked_settings
from keras_capsules.comparing.fitting import Fit
from keras_capsules.comparing.folder import ComparisonFolder, Key, Outcome
from keras_capsules.comparing.plan import Plan, plan
from keras_capsules.comparing.progress import Progress
from keras_capsules.comparing.results import Results
from keras_capsules.comparing.workers import outcomes_of
from keras_capsules.data.batching.batches import Batches
from keras_capsules.data.loaded import Data
from keras_capsules.tasks import run_folder


def compare(
    data: Data | Batches | Callable[[int], Data | Batches],
    out: str | os.PathLike[str],
    models: Sequence[str] | Mapping[str, Any] | None = None,
    folds: Any = None,
    seeds: int | Sequence[int] | None = None,
    metric: str | None = None,
    jobs: int = 1,
    resume: bool = False,
    overwrite: bool = False,
    *,
    verbose: bool = True,
    **settings: Any,
) -> Comparison:
    """Trains several models on the same folds and seeds, and tests each against the first.

    A run that fails is listed in the result, and the others go on.

    Args:
        data: What `kc.data.load` or `kc.data.from_batches` returned. For data that changes with the
            seed but keeps its test split, a function from the seed to the data.
        out: The folder for the runs and the results.
        models: A list of names: `"capsules"`, `"one-pass"`, `"pooled"` and `"baseline"`, which are
            the default, or those of routings and builders. Or a dict from each name to one of
            those, to settings of `kc.train`, or to a function. A function takes a fold's data,
            without its held-out examples, and returns a new model.
        folds: How many folds to divide the training and validation examples into; `"groups"`, to
            leave out each group in turn; a scikit-learn splitter; or pairs of training and held-out
            rows. By default, data is scored on its test split or, without one, in 5 folds.
        seeds: How many seeds to train each fold at, or a list of them. The default is 3 for a test
            split, and otherwise 1.
        metric: Any name that `monitor` takes, `"kappa"` or `"auc"`. The default is the `monitor`.
        jobs: How many runs to train at once, through joblib. With -1, it is one for each core.
        resume: Keep the finished runs in `out`, and do the rest. `models` and `seeds` are added to
            those that it has, and whatever else is not given is taken from it.
        overwrite: Replace the comparison in `out`.
        verbose: Report progress on standard error.
        **settings: Settings of `kc.train`, for every model that trains by epochs. If `model` is a
            function, the default models are your own and its controls. `refit` is off by default.

    Examples:
        >>> signals = np.random.default_rng(0).normal(size=(40, 30)) + [[0], [2]] * 20
        >>> data = kc.data.load((signals, ["low", "high"] * 20))
        >>> models = ["capsules", "baseline"]
        >>> result = kc.compare(data, "runs/levels", models, folds=2, verbose=False)
        >>> result.scores["capsules"].shape, result.difference("capsules", "baseline").p > 0.05
        ((2, 1), True)
    """
    if resume and overwrite:
        raise InputError("A comparison cannot be both resumed and overwritten. Choose one.")
    jobs = jobs if jobs == -1 else check_integer("jobs", jobs)
    if jobs != 1 and isinstance(data, Batches):
        raise InputError(
            "A pipeline cannot be sent to another process. With `jobs`, give `data` as a function "
            "that takes a seed and returns `kc.data.from_batches(...)`."
        )
    # Absolute, since a worker may be in another folder.
    folder = ComparisonFolder(Path(out).expanduser().absolute())
    arguments = {"models": models, "folds": folds, "seeds": seeds, "metric": metric}
    stored = folder.open(resume, overwrite)
    planned = plan(folder, stored, data, arguments, checked_settings(settings))
    done = folder.outcomes(planned.record) if stored else {}
    done = {key: outcome for key, outcome in done.items() if key.model not in planned.dropped}
    left = [key for key in planned.record.runs() if key not in done or done[key].error]
    firsts = {key.model: key for key in reversed(left)}
    fits = _fits([*reversed(firsts.values())], planned, folder, done)
    check_models(list(fits), done, planned.record.metric, planned.record.direction)
    with (home := run_folder(folder.path)).locked():
        if folder.open(resume, overwrite) != stored:
            raise FileExistsError(f"Another process has just changed {out}. Try again.")
        for model in planned.dropped if stored else [None]:
            folder.remove(model)
        if planned.folds.roles is not None:
            folder.write_roles(planned.folds.roles)
        folder.write(planned.record)
        if verbose:
            _introduce(planned, len(left))
        with Progress(folder, left, verbose) as progress:
            warned: set[str] = set()
            for key, outcome in outcomes_of(_fits(left, planned, folder, done), jobs):
                folder.write_outcome(key, outcome)
                progress.ended(key, _in_brief(planned, key, outcome))
                for message in sorted(set(outcome.warnings) - warned):
                    warnings.warn(f"{key}: {message}", stacklevel=2)
                    warned.add(message)
        publish(result := Comparison(out))
        home.clear_caches()
    if result.failures:
        key, error = next(iter(result.failures.items()))
        count = f"{len(result.failures):,} of {len([*planned.record.runs()]):,}"
        warnings.warn(f"{count} runs failed. The first is {key}: {error}", stacklevel=2)
    return result


def _fits(
    keys: list[Key], planned: Plan, folder: ComparisonFolder, done: dict[Key, Outcome]
) -> Iterator[Fit]:
    for _, of_fold in groupby(keys, lambda key: key.fold):
        memory: dict[Any, Any] = {}
        for key in of_fold:
            entry = planned.entries[key.model]
            yield Fit(key, entry, planned.folds, folder.path, memory, restart=key in done)


def _introduce(planned: Plan, left: int) -> None:
    record = planned.record
    say(f"Comparing {', '.join(record.models)} {record.method}. Runs to do: {left:,}.")
    for note in record.notes:
        say(note)


def _in_brief(planned: Plan, key: Key, outcome: Outcome) -> str:
    if outcome.error:
        return f"failed ({outcome.error})"
    results = Results(planned.record, {key: outcome})
    score = summary.number(results, results.score(key, results.metric))
    found = f"{summary.metric_name(results)} {score}{'%' * summary.is_share(results)}"
    return f"{found if score else 'done'} ({outcome.seconds:,.0f} s)"
