import math

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from keras_capsules.classification.metrics import metrics_for
from keras_capsules.comparing import scoring, statistics, summary
from made_up_answers import answers_of, results_of


def right_in(counts, size=50):
    """Answers of which the first so many are right, for counts of `(folds, seeds)`."""
    truth, rows = np.arange(size) % 2, np.arange(size)
    return [
        [answers_of(truth, truth ^ (rows >= count), rows + fold * size) for count in by_seed]
        for fold, by_seed in enumerate(counts)
    ]


@pytest.mark.quick
def test_folds_get_the_corrected_interval():
    a, b = [[40, 42], [45, 45], [38, 40], [44, 41]], [[35, 36], [41, 44], [36, 30], [40, 42]]
    found = results_of({"a": right_in(a), "b": right_in(b)}, train=150).difference("a", "b")
    leads = (np.array(a) - b).mean(axis=1) / 50
    error = math.sqrt((1 / 4 + 50 / 150) * leads.var(ddof=1))
    reach, p = stats.t.ppf(0.975, 3) * error, 2 * stats.t.sf(leads.mean() / error, 3)
    assert found == pytest.approx((leads.mean(), leads.mean() - reach, leads.mean() + reach, p))


@pytest.mark.quick
def test_a_test_set_has_the_noise_of_its_examples_and_of_the_seeds():
    a, b = [40, 44, 43], [35, 36, 31]
    found = results_of({"a": right_in([a]), "b": right_in([b])}, 99).difference("b", "a")
    leads = (np.arange(50)[:, None] < b) * 1.0 - (np.arange(50)[:, None] < a)
    halves = [stats.t.ppf(0.975, len(x) - 1) * stats.sem(x) for x in (leads.mean(0), leads.mean(1))]
    mean, reach = leads.mean(), math.hypot(*halves)
    assert found[:3] == pytest.approx((mean, mean - reach, mean + reach))
    assert (found.p < 0.05) == (found.high < 0)


@pytest.mark.quick
def test_the_verdict_follows_holms_p():
    np.testing.assert_allclose(
        statistics.holm([0.04, 0.01, math.nan, 0.03]), [0.09, 0.04, math.nan, 0.09]
    )
    counts = {"a": [40] * 5, "b": [36, 38, 35, 39, 36], "c": [40, 41, 39, 42, 38], "d": [20] * 5}
    answers = {name: right_in([[x] for x in each]) for name, each in counts.items()}
    pair, results = results_of({k: answers[k] for k in "ab"}, 200), results_of(answers, 200)
    assert list(summary.verdicts(pair)) == ["b is behind a, by 6.40 points."]
    assert results.difference("b", "a") == pytest.approx(
        (*(x := pair.difference("b", "a"))[:3], 2 * x.p)
    )
    assert list(summary.verdicts(results)) == [
        "b is not shown to differ from a.",
        "c is not shown to differ from a.",
        "d is behind a, by 40.00 points.",
    ]
    by_loss = results_of({k: answers[k] for k in "da"}, 200, "loss")
    assert next(summary.verdicts(by_loss)).startswith("a is ahead of d")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([[50]], [[10]], "there are too few seeds to say"),
        ([[41], [41]], [[40], [40]], "but two folds are too few"),
        ([[40]] * 5, [[40]] * 5, "b is not shown to differ from a."),
    ],
)
def test_little_evidence_is_no_claim(a, b, verdict):
    results = results_of({"a": right_in(a), "b": right_in(b)}, 50)
    assert verdict in next(summary.verdicts(results))
    assert not results.difference("a", "b").p < 0.05


@pytest.mark.quick
@pytest.mark.parametrize("multi_label", [False, True])
def test_the_metrics_are_scikit_learns_also_without_each_group(multi_label):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 2, (200, 3)) if multi_label else rng.integers(0, 3, 200)
    scores = (
        rng.uniform(0.05, 0.7, (200, 3)) + 0.25 * (truth if multi_label else np.eye(3)[truth])
    ).round(1)
    predicted, groups = (scores > 0.5) * 1 if multi_label else scores.argmax(1), np.arange(200) % 10
    p = scores.clip(1e-7, 1 - 1e-7) if multi_label else scores / scores.sum(axis=1, keepdims=True)
    theirs = {
        "accuracy": lambda x: sk.accuracy_score(truth[x], predicted[x]),
        "balanced_accuracy": lambda x: sk.recall_score(truth[x], predicted[x], average="macro"),
        "macro_f1": lambda x: sk.f1_score(truth[x], predicted[x], average="macro"),
        "micro_f1": lambda x: sk.f1_score(truth[x], predicted[x], average="micro"),
        "loss": lambda x: sk.log_loss(truth[x].ravel(), p[x].ravel() if multi_label else p[x]),
        "kappa": lambda x: sk.cohen_kappa_score(truth[x], predicted[x]),
        "auc": lambda x: sk.roc_auc_score(truth[x], p[x], multi_class="ovr"),
    }
    answers = answers_of(truth, predicted, groups=groups, scores=scores)
    for name in metrics_for(multi_label):
        assert scoring.score(answers, name) == pytest.approx(theirs[name](groups >= 0))
        expected = [theirs[name](groups != group) for group in range(10)]
        # The AUC leaves out the pairs within a group only to first order.
        np.testing.assert_allclose(
            scoring.without_each(answers, name), expected, atol=2e-3 if name == "auc" else 1e-6
        )
