"""A decoder's range of pixels under `kc.train`."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from processes import python
from support import assert_close, at_epoch, interrupt, normal


def trained(out, *callbacks, **options):
    """Every batch has another range, and so has each half of one."""
    layers = [keras.Input((4, 4, 1)), keras.layers.Reshape((4, 4)), kc.layers.DynamicRouting(2, 4)]
    model = keras.Sequential([*layers, kc.layers.CapsuleLength()])
    model = kc.models.with_reconstruction(model, weight=0.1)
    for number, weight in enumerate(model.trainable_weights):
        weight.assign(normal(*weight.shape, seed=number) / 20)
    model.compile("sgd", kc.losses.SparseMarginLoss())
    rows = tf.data.Dataset.from_tensor_slices((normal(12, 4, 4, 1), np.arange(12) % 2))
    data = kc.data.from_batches(rows.batch(4))
    return kc.train(data, out, model=model, epochs=2, callbacks=callbacks, verbose=False, **options)


def test_a_resumed_run_and_one_on_two_devices_have_the_range_of_the_first_batch(tmp_path):
    code = """
import sys, tensorflow as tf, keras_capsules as kc
two = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
sys.path.append(sys.argv[1])
from test_decoder_range import trained
with kc.make_strategy("mirrored").scope():
    trained(sys.argv[2])
"""
    python(code, Path(__file__).parent, tmp_path / "two")
    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "resumed", at_epoch(2, interrupt))
    whole, first = trained(tmp_path / "whole").model, normal(12, 4, 4, 1)[:4]
    assert_close(whole.first_range, np.array([first.min(), first.max()]))
    for run in (trained(tmp_path / "resumed", resume=True), kc.load_run(tmp_path / "two")):
        assert_close(run.model.reconstruct(first / 9), whole.reconstruct(first / 9), 1e-4)


def test_a_checkpoint_from_before_the_range_was_stored_resumes(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path, at_epoch(2, interrupt))
    with np.load(file := tmp_path / "checkpoint.npz") as stored:
        arrays, record = [stored[k] for k in stored if k.startswith("arr")], stored["record"]
    first = normal(12, 4, 4, 1)[:4]
    others = [x for x in arrays if not np.array_equal(x, [first.min(), first.max()])]
    assert len(others) == len(arrays) - 1
    np.savez(file, *others, record=record)
    expected = trained(tmp_path / "whole").history[1]["loss"]
    assert trained(tmp_path, resume=True).history[1]["loss"] == pytest.approx(expected)
