"""`CapsuleMask(top_k=)`, and redrawing each object of an image from its own capsule."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import assert_close, to_numpy

CAPSULES = np.array([[[1, 0], [0, 3], [2, 0]], [[5, 0], [0, 1], [0, 2]]], "float32")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("labels", "kept"), [(None, [[1, 2], [0, 2]]), (np.array([[2, 0], [1, 1]]), [[2, 0], [1, 1]])]
)
def test_each_copy_keeps_one_capsule(labels, kept):
    expected = CAPSULES[:, None] * np.eye(3)[np.array(kept)][..., None]
    assert_close(kc.layers.CapsuleMask(top_k=2)(CAPSULES, labels), expected)


@pytest.mark.quick
def test_a_mask_refuses_other_labels_and_too_many_objects():
    with pytest.raises(kc.InputError, match=r"class indices of shape \(batch, 2\)"):
        kc.layers.CapsuleMask(top_k=2)(CAPSULES, np.ones((2, 3)))
    with pytest.raises(kc.InputError, match="more than the 3 capsules"):
        kc.layers.CapsuleMask(top_k=4)(CAPSULES)


def pairs_of_bars():
    """Class k is the k-th row of pixels."""
    labels = np.array([[0, 1], [2, 0], [1, 2], [1, 0]])
    alone = np.tile(255 * np.eye(3, dtype="float32")[labels][..., None, None], (1, 1, 1, 4, 1))
    return alone.sum(axis=1), {"labels": labels, "images": alone}


def redrawing(weight=0.5):
    layers = [
        keras.Input((3, 4, 1)),
        keras.layers.Rescaling(1 / 255),
        kc.layers.PrimaryCapsule2D(2, 4, (3, 4)),
        kc.layers.DynamicRouting(3, 4),
        kc.layers.CapsuleLength(),
    ]
    model = kc.models.with_reconstruction(keras.Sequential(layers), weight=weight, objects=2)
    metrics = [keras.metrics.BinaryAccuracy()]
    model.compile(keras.optimizers.Adam(3e-3), kc.losses.MarginLoss(), metrics=metrics)
    return model


@pytest.mark.quick
def test_the_loss_adds_each_objects_error_against_its_own_image():
    (x, y), model = pairs_of_bars(), redrawing()
    margin = kc.losses.MarginLoss()(np.eye(3)[y["labels"]].sum(axis=1), model(x))
    errors = ((to_numpy(model.reconstruct(x, y["labels"])) - y["images"]) / 255) ** 2
    expected = to_numpy(margin) + 0.5 * errors.sum() / len(x)
    assert model.test_on_batch(x, y)[0] == pytest.approx(to_numpy(margin), rel=1e-4)
    model.reset_metrics()
    assert model.train_on_batch(x, y)[0] == pytest.approx(expected, rel=1e-4)


def test_it_learns_to_draw_the_objects_apart_and_reloads(tmp_path):
    (x, y), model = pairs_of_bars(), redrawing()
    for _ in range(150):
        model.train_on_batch(x, y)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(model.reconstruct(x, y["labels"]), y["images"], 60)
    assert_close(to_numpy(model.reconstruct(x)).sum(axis=1), x, 60)


def test_targets_of_another_form_are_refused_and_a_missing_class_is_not_hidden():
    (x, y), model = pairs_of_bars(), redrawing()
    for wrong in (y["labels"], {"labels": y["labels"]}, y | {"images": x}):
        with pytest.raises(ValueError, match=r"'images': \(2, 3, 4, 1\)"):
            model.compute_loss(x, wrong, model(x))
    assert np.isnan(to_numpy(model.compute_loss(x, y | {"labels": y["labels"] + 1}, model(x))))
