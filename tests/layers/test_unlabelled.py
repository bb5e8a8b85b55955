"""Rows, pixels and tokens that have no label."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import assert_close, gradients, to_numpy

pytestmark = pytest.mark.quick
SPARSE = [kc.losses.SparseMarginLoss, kc.losses.SpreadLoss, kc.losses.LengthCrossentropy]
each_loss = pytest.mark.parametrize("kind", SPARSE)
SCORES = np.random.default_rng(0).uniform(size=(2, 4, 3)).astype("float32")
LABELS = np.array([[0, -1, 2, 1], [255, 1, -1, 0]])
KNOWN = (LABELS >= 0) & (LABELS < 3)
VALID, WEIGHTS = np.where(KNOWN, LABELS, 2), KNOWN * np.float32(1.5)


@each_loss
@pytest.mark.parametrize("shapes", [(8, 8), (8, (8, 1)), ((8, 1), 8), ((2, 4), (2, 4, 1))], ids=str)
def test_a_label_that_weighs_nothing_adds_nothing(kind, shapes):
    labels, weights = LABELS.reshape(shapes[0]), WEIGHTS.reshape(shapes[1])
    scores = SCORES if labels.shape == (2, 4) else SCORES.reshape(8, 3)
    expected = kind()(VALID, SCORES, WEIGHTS)
    assert_close(kind()(labels, scores, weights), expected)
    [slopes] = gradients(keras.layers.Identity(), scores, lambda y: kind()(labels, y, weights))
    assert np.array_equal(np.abs(slopes).reshape(2, 4, 3).sum(axis=2) > 0, KNOWN)
    assert np.isnan(to_numpy(kind()(labels, scores, weights + 0.1)))


def test_so_does_a_row_of_targets():
    rows, loss = np.eye(3)[VALID], kc.losses.MarginLoss()
    assert_close(
        loss(np.where(KNOWN[..., None], rows, -1), SCORES, WEIGHTS), loss(rows, SCORES, WEIGHTS)
    )


@each_loss
def test_and_a_label_under_a_mask(kind):
    masked = keras.layers.Masking()(SCORES * KNOWN[..., None])
    assert_close(kind()(LABELS, masked), kind()(LABELS[KNOWN], SCORES[KNOWN]))


@each_loss
@pytest.mark.parametrize("ignored", [-1, 0])
def test_an_ignored_class_is_left_out_of_the_mean(kind, ignored):
    loss = kind.from_config(kind(ignore_class=ignored).get_config())
    labels, weights = np.where(KNOWN, LABELS, ignored), np.float32([[0, 0, 1, 2], [1, 0, 1, 1]])
    kept = labels != ignored
    assert_close(loss(labels, SCORES, weights), kind()(labels[kept], SCORES[kept], weights[kept]))
    assert np.isnan(to_numpy(loss(LABELS, SCORES)))
