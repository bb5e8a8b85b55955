"""The scores and the leads that follow from the held-out answers."""

import math
from functools import cached_property

import numpy as np

from keras_capsules.classification.metrics import NEED_EVERY_CLASS
from keras_capsules.comparing import scoring, statistics
from keras_capsules.comparing.folder import ComparisonRecord, Key, Outcome
from keras_capsules.comparing.statistics import Difference, Noise

_UNFINISHED = "It has not finished. Go on with --resume (`resume=True`)."


class Results:
    """A mean is NaN unless all of its runs are there."""

    def __init__(self, record: ComparisonRecord, outcomes: dict[Key, Outcome]) -> None:
        self.record, self.metric, self.models = record, record.metric, list(record.models)
        every = {key: outcomes.get(key, Outcome(error=_UNFINISHED)) for key in record.runs()}
        self.outcomes = {key: outcome for key, outcome in every.items() if not outcome.error}
        self.failures = {key: outcome.error for key, outcome in every.items() if outcome.error}
        self.folds = range(len(record.folds))
        is_whole = all(fold["has_every_class"] for fold in record.folds)
        # Whether the metric is of all the folds' answers together.
        self.is_joint = self.metric in NEED_EVERY_CLASS and not is_whole

    def score(self, key: Key, metric: str) -> float:
        is_whole = self.record.folds[key.fold]["has_every_class"]
        if key in self.failures or (metric in NEED_EVERY_CLASS and not is_whole):
            return math.nan
        outcome = self.outcomes[key]
        if not self.record.class_names:
            return outcome.metrics.get(metric, math.nan)
        return scoring.score(outcome.answers, metric)

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        def of_fold(model: str, fold: int) -> list[float]:
            return [self.score(Key(model, fold, seed), self.metric) for seed in self.record.seeds]

        return {x: np.array([of_fold(x, fold) for fold in self.folds]) for x in self.models}

    def is_complete(self, model: str) -> bool:
        return all(key.model != model for key in self.failures)

    def answers(self, model: str, seed: int | None = None) -> dict[str, np.ndarray]:
        """Those of the finished runs, end to end, with the `fold` and the `seed` of each."""
        parts = []
        for key, outcome in self.outcomes.items():
            if key.model == model and seed in (None, key.seed):
                ones = np.ones_like(outcome.answers["row"])
                parts.append(outcome.answers | {"fold": key.fold * ones, "seed": key.seed * ones})
        return (
            {name: np.concatenate([x[name] for x in parts]) for name in parts[0]} if parts else {}
        )

    @cached_property
    def means(self) -> dict[str, float]:
        def mean(model: str) -> float:
            if not (self.is_joint and self.is_complete(model)):
                return float(self.scores[model].mean())
            each = (self.answers(model, seed) for seed in self.record.seeds)
            return float(np.mean([scoring.score(answers, self.metric) for answers in each]))

        return {model: mean(model) for model in self.models}

    def difference(self, model: str, other: str) -> Difference:
        first, found = self.models[0], self._unadjusted(model, other)
        rest = (name for name in self.models[1:] if {name, first} != {model, other})
        family = [found.p, *(self._over_first[name].p for name in rest)]
        return found._replace(p=float(statistics.holm(family)[0]))

    @cached_property
    def _over_first(self) -> dict[str, Difference]:
        return {name: self._unadjusted(name, self.models[0]) for name in self.models[1:]}

    def _unadjusted(self, model: str, other: str) -> Difference:
        if math.isnan(mean := self.means[model] - self.means[other]):
            return Difference(*[math.nan] * 4)
        leads = self.scores[model] - self.scores[other]
        if len(self.folds) == 1:
            noises = self._of_resampling(model, other), statistics.of_mean(leads[0])
            return statistics.difference(mean, *noises)
        held = np.mean([fold["test"] for fold in self.record.folds])
        ratio = float(held / np.mean([x["train"] + x["validation"] for x in self.record.folds]))
        noise = statistics.of_folds(leads.mean(axis=1), ratio)
        # Small folds can all give the same lead by chance, which would leave no doubt at all.
        if self.is_joint or noise.error < 1e-12:
            error, freedom = self._of_resampling(model, other)
            rows = len(np.unique(self.answers(model, self.record.seeds[0])["row"]))
            # The same allowance for shared training rows as the folds' own leads get.
            noise = Noise(error * math.sqrt((1 / len(self.folds) + ratio) * rows / held), freedom)
        return statistics.difference(mean, noise)

    def _of_resampling(self, model: str, other: str) -> Noise:
        """The noise that comes from which groups, or examples, were held out."""
        return statistics.of_jackknife(self._without_each(model) - self._without_each(other))

    def _without_each(self, model: str) -> np.ndarray:
        each = (self.answers(model, seed) for seed in self.record.seeds)
        return np.mean([scoring.without_each(answers, self.metric) for answers in each], axis=0)
