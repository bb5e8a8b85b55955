import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.classification.labelling import SeveralLabels
from keras_capsules.classification.measures import report_of
from keras_capsules.classification.task import MultiLabel
from keras_capsules.classification.weighting import weighted
from support import (
    hums,
    normal,
)

pytestmark = pytest.mark.quick


def test_thresholds_are_shared_or_by_class():
    labels = np.tile([[1, 1], [0, 0]], (10, 1))
    scores = np.tile([[0.9, 0.3], [0.5, 0.1]], (10, 1))
    assert SeveralLabels().fit_thresholds(labels, scores, "micro_f1") == pytest.approx([0.2, 0.2])
    assert SeveralLabels().fit_thresholds(labels, scores, "macro_f1") == pytest.approx([0.7, 0.2])


def test_a_report_shows_that_95_percent_can_be_the_baseline():
    report = report_of(np.array([0] * 95 + [2] * 5), np.zeros(100, int), ["a", "absent", "b"])
    assert report["accuracy"] == report["majority_baseline"] == 0.95
    assert report["balanced_accuracy"] == 0.5
    assert report["macro_f1"] == pytest.approx(0.95 / 1.95)
    assert report["by_class"]["b"] == {"precision": 0, "recall": 0, "f1": 0, "examples": 5}
    assert report["confusion_matrix"] == [[95, 0, 0], [0, 0, 0], [5, 0, 0]]


def test_a_row_of_several_labels_weighs_their_mean():
    train = kc.data.load(hums(4, 0), validation=hums(4, 1)).train
    batches = weighted(train.batches(), {"0": 2, "1": 6}, train)
    assert next(batches.as_numpy_iterator())[2].tolist() == [1, 2, 6, 4]


def test_balanced_weights_give_each_class_the_same_total():
    train = kc.data.load((normal(4, 5), [0, 0, 0, 1]), validation=(normal(1, 5, seed=1), [0])).train
    weights = next(weighted(train.batches(), "balanced", train).as_numpy_iterator())[2]
    assert weights == pytest.approx([2 / 3, 2 / 3, 2 / 3, 2])


def test_without_validation_data_the_thresholds_lie_between_the_margins():
    data = kc.data.load(hums(8, 0), validation_split=0)
    assert MultiLabel(data, {}).describe_data()["thresholds"] == [0.5, 0.5]
