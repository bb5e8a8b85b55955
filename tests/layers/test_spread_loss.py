"""`SpreadLoss` and its schedule."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import assert_close

pytestmark = pytest.mark.quick

SCORES = np.float32([[0.9, 0.2, 0.6], [0.1, 0.5, 0.45]])
LABELS = np.array([0, 2])


@pytest.mark.parametrize("targets", [LABELS, LABELS[:, None], np.eye(3)[LABELS]])
def test_indices_and_one_hot_rows_give_the_papers_loss(targets):
    loss = kc.losses.SpreadLoss(0.4, reduction=None)
    assert_close(loss(targets, SCORES), [0.1**2, 0.05**2 + 0.45**2])


def test_several_labels_lead_only_the_absent_classes():
    assert_close(kc.losses.SpreadLoss(0.5)(np.array([[1, 0, 1]]), SCORES[:1]), 0.1**2)


def test_bad_targets_are_never_scored():
    assert np.isnan(float(kc.losses.SpreadLoss()(np.array([0, 3]), SCORES)))
    with pytest.raises(kc.InputError, match="SpreadLoss takes class indices"):
        kc.losses.SpreadLoss()(np.eye(2), SCORES)
    with pytest.raises(kc.InputError, match="margin"):
        kc.losses.SpreadLoss(2)


def test_the_compiled_step_follows_the_schedule_and_the_margin_is_saved(tmp_path):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), kc.losses.SpreadLoss())
    pair, schedule = (np.ones((2, 1)), np.arange(2)), kc.callbacks.SpreadSchedule()
    logs = model.fit(*pair, epochs=3, validation_data=pair, callbacks=[schedule], verbose=0).history
    assert_close(logs["margin"], [0.2142, 0.595, 0.9758], 1e-4)
    for name in ("loss", "val_loss"):  # Equal scores fall short by the whole margin.
        assert_close(logs[name], np.square(logs["margin"]))
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").loss.margin == logs["margin"][-1]
    model.compile("sgd", kc.losses.SparseMarginLoss())
    with pytest.raises(kc.InputError, match=r"compiled with `kc\.losses\.SpreadLoss"):
        model.fit(*pair, callbacks=[schedule], verbose=0)
