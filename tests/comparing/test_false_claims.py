"""How often a comparison claims a difference between scikit-learn models on simulated data.

Each model reads the features that both share, and as many of its own. Those of the two are alike,
so the models are equally good, unless the classes lie further apart in the second's. With `-s`,
the test prints the figures of docs/comparing.md.
"""

import numpy as np
import pytest
import sklearn
from scipy import stats
from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold
from sklearn.neighbors import NearestCentroid

from made_up_answers import answers_of, results_of

WIDTH, GAP, ROWS = 10, 0.35, np.arange(1000)


def views(rng, labels, gap, groups=None):
    """What each of the two models reads."""
    gaps = np.array([GAP, GAP, gap])[:, None]
    x = rng.normal(size=(len(labels), 3, WIDTH)) + (labels[:, None, None] - 0.5) * gaps
    if groups is not None:
        x += 0.4 * rng.normal(size=(groups.max() + 1, 3, WIDTH))[groups]
    return {name: np.hstack([x[:, 0], x[:, own]]) for name, own in (("a", 1), ("b", 2))}


def cross_validated(rng, gap, labels, groups=None, metric="accuracy"):
    splitter = StratifiedKFold(5) if groups is None else LeaveOneGroupOut()
    folds, answers = list(splitter.split(labels, labels, groups)), {"a": [], "b": []}
    for name, x in views(rng, labels, gap, groups).items():
        for train, test in folds:
            predicted = NearestCentroid().fit(x[train], labels[train]).predict(x[test])
            held = None if groups is None else groups[test]
            answers[name].append([answers_of(labels[test], predicted, test, held)])
    return results_of(answers, len(train), metric)


def on_a_test_set(rng, gap):
    """Each seed draws its own few training rows, so the seeds differ by about 2 points."""
    labels, answers = np.arange(1400) % 2, {"a": [[]], "b": [[]]}
    for name, x in views(rng, labels, gap).items():
        for _ in range(3):
            rows = 1000 + rng.permutation(400)[:50]
            predicted = NearestCentroid().fit(x[rows], labels[rows]).predict(x[ROWS])
            answers[name][0].append(answers_of(labels[ROWS], predicted))
    return results_of(answers, 400)


# Each with the gap that puts the second model 3 points ahead.
SCENARIOS = {
    "5 folds": (lambda rng, gap: cross_validated(rng, gap, ROWS % 2), 0.435),
    "10 groups": (lambda rng, gap: cross_validated(rng, gap, ROWS % 2, ROWS // 100), 0.44),
    "10 groups of one class": (
        lambda rng, gap: cross_validated(rng, gap, ROWS // 500, ROWS // 100, "balanced_accuracy"),
        0.435,
    ),
    "a test set": (on_a_test_set, 0.425),
}


def simulated(name, gap, count):
    """The mean lead, the shares of claims by us and by a plain paired t-test, and the runs' SD."""
    rng, found = np.random.default_rng(0), []
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        for _ in range(count):
            results = SCENARIOS[name][0](rng, gap)
            lead, runs = results.difference("b", "a"), list(results.outcomes)
            a, b = np.reshape([results.score(run, "accuracy") for run in runs], (-1, 2)).T
            plain = stats.ttest_1samp(b - a, 0).pvalue
            found.append((lead.mean, lead.p < 0.05, plain < 0.05, a.var(ddof=1)))
    *means, variance = np.mean(found, axis=0)
    return *means, variance**0.5


@pytest.mark.parametrize("name", SCENARIOS)
def test_equal_models_are_seldom_said_to_differ(name):
    _, false, plain, deviation = simulated(name, GAP, 2000)
    lead, found, *_ = simulated(name, SCENARIOS[name][1], 500)
    print(
        f"\n{name}: {false:.1%} false claims, and {plain:.1%} by a plain t-test. The runs differ "
        f"by {100 * deviation:.1f} points. A lead of {100 * lead:.1f} is found in {found:.1%}."
    )
    assert false <= 0.07
    assert lead == pytest.approx(0.03, abs=0.004)
    assert found > false
