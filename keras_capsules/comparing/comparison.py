"""`kc.Comparison`, and the tables that it leaves in its folder."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._errors import InputError, check_choice
from keras_capsules.classification.metrics import metrics_for
from keras_capsules.comparing import summary
from keras_capsules.comparing.folder import ComparisonFolder, ComparisonRecord, Key
from keras_capsules.comparing.results import Results
from keras_capsules.comparing.statistics import Difference
from keras_capsules.data.labels import named
from keras_capsules.run import Run
from keras_capsules.training.custom import mode_of
from keras_capsules.training.settings import check_text


class Comparison:
    """A comparison's folder, opened. `kc.compare` and `kc.load_comparison` return one.

    Printing it gives a table, and a verdict on each model against the first.

    Attributes:
        path: The folder.
        metric: What the scores measure.
        seeds: In the order of the scores' last axis.
        scores: By model, an array of `(folds, seeds)`. A score is NaN if its run failed, or if its
            fold lacks a class that the metric needs.
        means: By model, the score in the table. It is NaN if any of the model's runs failed.
        failures: By `(model, fold, seed)`, the error of each run that failed or has not finished.
        protocol: A paragraph that says how the comparison was made.

    Examples:
        >>> texts = [f"{word} film {number}" for number in range(20) for word in ("good", "bad")]
        >>> data = kc.data.load((texts, ["liked", "disliked"] * 20))
        >>> result = kc.compare(data, "runs/films", models=["baseline"], verbose=False)
        >>> result.scores["baseline"].shape, result.means
        ((5, 1), {'baseline': 1.0})
    """

    def __init__(self, path: str | os.PathLike[str], metric: str | None = None) -> None:
        self.path = Path(path).expanduser()
        self._folder = ComparisonFolder(self.path)
        record = self._folder.read()
        record = record if metric is None else with_metric(record, metric)
        self._results = results = Results(record, self._folder.outcomes(record))
        if not record.class_names and results.outcomes:
            check_choice("metric", record.metric, _metrics_of(results))
        self.metric, self.seeds = record.metric, record.seeds
        self.scores, self.means = results.scores, results.means
        self.failures: dict[Any, str] = results.failures
        self.protocol = summary.protocol(results)

    def __repr__(self) -> str:
        return summary.as_text(self._results)

    @cached_property
    def predictions(self) -> dict[str, dict[str, np.ndarray]]:
        """By model, arrays with an entry for each held-out answer, if the data has classes.

        They are `row`, which counts the source's examples from 0, `group`, `fold`, `seed`, `label`,
        `truth` and `scores`. With several labels, `label` and `truth` hold lists of names.
        """
        results, found = self._results, {}
        for model in results.models if results.record.class_names else ():
            if answers := results.answers(model):
                names = results.record.class_names
                found[model] = {name: answers[name] for name in ("row", "group", "fold", "seed")}
                found[model]["label"] = named(answers["predicted"], names)
                found[model] |= {
                    "truth": named(answers["truth"], names),
                    "scores": answers["scores"],
                }
        return found

    def difference(self, model: str, other: str) -> Difference:
        """Returns the score of `model` less that of `other`: its `mean`, `low`, `high` and `p`.

        `low` and `high` are the ends of the 95% interval. `p` is adjusted by Holm's method, over
        the leads against the first model and this one. What the runs cannot tell is NaN.
        """
        names = (check_choice("model", name, self.scores) for name in (model, other))
        return self._results.difference(*names)

    def run(self, model: str, fold: int = 0, seed: int | None = None) -> Run:
        """Opens one of the runs, by default that of the first seed. A baseline has none."""
        seed = self.seeds[0] if seed is None else seed
        return Run(self._folder.run(Key(check_choice("model", model, self.scores), fold, seed)))


def load_comparison(path: str | os.PathLike[str], *, metric: str | None = None) -> Comparison:
    """Opens the folder that `kc.compare` wrote, without loading any model.

    Args:
        path: The folder. The comparison need not have finished.
        metric: Another metric to compare the stored answers by, as in `kc.compare`.

    Examples:
        >>> texts = [f"{word} film {number}" for number in range(20) for word in ("good", "bad")]
        >>> data = kc.data.load((texts, ["liked", "disliked"] * 20))
        >>> _ = kc.compare(data, "runs/kept", models=["baseline"], verbose=False)
        >>> kc.load_comparison("runs/kept", metric="kappa").means
        {'baseline': 1.0}
    """
    return Comparison(path, metric)


def results_of(comparison: Comparison) -> Results:
    return comparison._results


def with_metric(record: ComparisonRecord, metric: str) -> ComparisonRecord:
    metric = check_text("metric", metric).removeprefix("val_")
    if record.class_names:
        check_choice("metric", metric, metrics_for(record.multi_label))
        return replace(record, metric=metric, direction="min" if metric == "loss" else "max")
    stated = [record.settings | own for own in record.models.values()]
    modes = (x.get("mode") for x in stated if x.get("monitor", "").removeprefix("val_") == metric)
    if (direction := next(modes, None) or mode_of(metric)) not in ("max", "min"):
        raise InputError(
            f'Say whether a higher {metric} is better. Pass `monitor="{metric}"` with `mode="max"` '
            'or `mode="min"`.'
        )
    return replace(record, metric=metric, direction=direction)  # type: ignore[arg-type]


def publish(comparison: Comparison) -> None:
    """Writes the results as other programs read them."""
    results, folder = comparison._results, comparison._folder
    folder.write_tables(_score_rows(results), _prediction_rows(comparison))
    first, *others = results.models
    leads = {model: results.difference(model, first)._asdict() for model in others}
    folder.write(results.record, {"means": results.means, "leads": leads})


def _metrics_of(results: Results) -> list[str]:
    logged = (name for outcome in results.outcomes.values() for name in outcome.metrics)
    record = results.record
    return metrics_for(record.multi_label) if record.class_names else list(dict.fromkeys(logged))


def _score_rows(results: Results) -> Iterator[list[Any]]:
    names = _metrics_of(results)
    yield [*Key._fields, *names, "weights", "epochs", "seconds", "error"]
    for key in results.record.runs():
        scores = [x if x == x else None for x in (results.score(key, name) for name in names)]
        done = results.outcomes.get(key)
        cost = [done.weights, done.epochs, round(done.seconds, 2)] if done else [None] * 3
        yield [*key, *scores, *cost, results.failures.get(key)]


def _prediction_rows(comparison: Comparison) -> Iterator[list[Any]]:
    names = ("fold", "seed", "row", "group", "label", "truth")
    yield ["model", *names, *(f"score_{x}" for x in comparison._results.record.class_names)]
    for model, found in comparison.predictions.items():
        columns = (found[name].tolist() for name in names)
        for *cells, scores in zip(*columns, found["scores"].astype(float).round(6), strict=True):
            joined = (", ".join(cell) if isinstance(cell, list) else cell for cell in cells)
            yield [model, *joined, *scores.tolist()]
