import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.classification.decision import Decision
from keras_capsules.classification.labelling import OneLabel, SeveralLabels

SCORES = np.array([[0.2, 0.7], [np.nan, 0.9], [0.6, 0.5]], "float32")


def test_an_export_gives_no_label_to_scores_that_are_not_finite():
    answer = Decision(["a", "b"], SeveralLabels(), [0.4, 0.4]).answer(
        {"scores": tf.constant(SCORES)}
    )
    assert answer["label"].numpy().tolist() == [b"b", b"", b"a"]
    assert answer["labels"].numpy().tolist() == [[b"", b"b"], [b"", b""], [b"a", b"b"]]


@pytest.mark.quick
def test_predicting_and_evaluating_refuse_them():
    decision = Decision(["a", "b"], OneLabel())
    for decide in (lambda scores: decision.answer_in_python({"scores": scores}), decision.labels):
        with pytest.raises(kc.InputError, match="index 1 are not finite"):
            decide(SCORES)


@pytest.mark.quick
def test_any_class_name_comes_back_as_it_was():
    names = ["été \udc80", "nul\0"]
    answer = Decision(names, SeveralLabels(), [0.4, 0.4]).answer_in_python(
        {"scores": SCORES[[0, 2]]}
    )
    assert (answer["label"].tolist(), answer["labels"]) == (names[::-1], [names[1:], names])
