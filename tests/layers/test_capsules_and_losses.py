import json

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import assert_close, normal, to_numpy

pytestmark = pytest.mark.quick

SCORES = np.array([[0.95, 0.3, 0.0], [0.5, 0.1, 0.6], [0.2, 0.2, 0.2]], "float32")


def test_squash_and_length():
    squashed = kc.layers.Squash()(np.array([[[3.0, 4.0], [0.0, 0.0]]]))
    assert_close(squashed, np.array([[[15 / 26, 20 / 26], [0, 0]]]))
    assert_close(kc.layers.CapsuleLength()(squashed), np.array([[25 / 26, 0]]))


@pytest.mark.parametrize(
    "labels", [np.array([2, 0, 0]), np.array([[2], [0], [0]]), np.eye(3)[[2, 0, 0]]], ids=str
)
def test_capsule_mask_keeps_the_labelled_capsule(labels):
    x = normal(3, 3, 4)
    assert_close(kc.layers.CapsuleMask()(x, labels), x * np.eye(3)[[2, 0, 0]][..., None])


def test_capsule_mask_keeps_the_longest_without_labels():
    x = np.array([[[1, 1], [0, -3], [2, 0]]], "float32")
    assert_close(kc.layers.CapsuleMask()(x), np.array([[[0, 0], [0, -3], [0, 0]]]))


def test_capsule_mask_takes_symbolic_labels_and_large_indices(policy):
    policy("mixed_bfloat16")
    inputs = [keras.Input((300, 1)), keras.Input((), dtype="float32")]
    model = keras.Model(inputs, kc.layers.CapsuleMask()(*inputs))
    assert to_numpy(model([np.ones((1, 300, 1)), np.array([299.0])])).argmax() == 299


def test_capsule_mask_refuses_labels_of_another_width():
    with pytest.raises(ValueError, match=r"or \(batch, 3\)"):
        kc.layers.CapsuleMask()(normal(2, 3, 4), np.ones((2, 4)))


def test_margin_loss_takes_one_label_none_or_several():
    targets = np.array([[1, 0, 0], [1, 0, 1], [0, 0, 0]])
    losses = kc.losses.MarginLoss(reduction=None)(targets, SCORES)
    assert_close(losses, np.array([0.5 * 0.2**2, 0.4**2 + 0.3**2, 0.5 * 3 * 0.1**2]))


def test_margin_loss_uses_its_arguments():
    loss = kc.losses.MarginLoss(0.8, 0.2, 2.0)(np.array([[1, 0, 0]]), SCORES[1:2])
    assert_close(loss, np.array(0.3**2 + 2 * 0.4**2))


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_integer_labels_when_the_batch_size_equals_the_class_count(shape):
    labels = np.array([1, 2, 2])
    expected = kc.losses.MarginLoss(reduction=None)(np.eye(3)[labels], SCORES)
    assert_close(
        kc.losses.SparseMarginLoss(reduction=None)(labels.reshape(shape), SCORES), expected
    )
    with pytest.raises(ValueError, match="use SparseMarginLoss"):
        kc.losses.MarginLoss()(labels.reshape(shape), SCORES)


def test_sparse_loss_does_not_misread_other_labels():
    with pytest.raises(ValueError, match="use MarginLoss"):
        kc.losses.SparseMarginLoss()(np.eye(3), SCORES)
    losses = kc.losses.SparseMarginLoss(reduction=None)(np.array([3, -1, 0.5]), SCORES)
    assert np.isnan(to_numpy(losses)).all()


@pytest.mark.parametrize("arguments", [(1.5,), (0.1, 0.9), (0.9, 0.1, -1)])
def test_bad_margins_are_refused(arguments):
    with pytest.raises(ValueError, match="must be"):
        kc.losses.MarginLoss(*arguments)


PIXELS = np.random.default_rng(0).random((3, 3, 3, 4)).astype("float32")
PIXEL_LABELS = np.random.default_rng(1).integers(0, 4, (3, 3, 3))


def loss_of_each(labels, scores):
    """Position by position, as rows."""
    rows = kc.losses.SparseMarginLoss(reduction=None)(labels.ravel(), scores.reshape(-1, 4))
    return to_numpy(rows).reshape(labels.shape)


@pytest.mark.parametrize("weighted_axes", [0, 1, 3])
def test_each_pixel_has_a_loss_and_a_weight_follows_the_first_axes(weighted_axes):
    weights = np.random.default_rng(2).random((3,) * weighted_axes).astype("float32")
    expected = (loss_of_each(PIXEL_LABELS, PIXELS).T * weights.T).mean()
    for labels in (PIXEL_LABELS, PIXEL_LABELS[..., None]):
        assert_close(kc.losses.SparseMarginLoss()(labels, PIXELS, weights), expected)
    assert_close(kc.losses.MarginLoss()(np.eye(4)[PIXEL_LABELS], PIXELS, weights), expected)


def test_an_ignored_class_is_left_out_of_the_mean():
    loss = kc.losses.SparseMarginLoss.from_config(
        kc.losses.SparseMarginLoss(ignore_class=255).get_config()
    )
    counts = PIXEL_LABELS > 0
    expected = loss_of_each(PIXEL_LABELS, PIXELS)[counts].mean()
    assert_close(loss(np.where(counts, PIXEL_LABELS, 255), PIXELS), expected)


@pytest.mark.parametrize("filler", [0, -1])
def test_padding_changes_no_loss_or_accuracy_of_tokens(filler):
    layers = [
        keras.Input((None,), dtype="int32"),
        keras.layers.Embedding(9, 3, mask_zero=True),
        kc.layers.PrimaryCapsule1D(2, 4, 3, flatten=False),
        kc.layers.ConvCapsule1D(4, 5, 1, batch_norm=False),
        kc.layers.CapsuleLength(),
    ]
    model = keras.Sequential(layers)
    loss = kc.losses.SparseMarginLoss(ignore_class=filler or None)
    model.compile(loss=loss, metrics=["accuracy"])
    ids, labels = np.array([[1, 2, 3, 0], [4, 0, 0, 0]]), np.array([[3, 1, 2, 0], [0, 0, 0, 0]])
    scores, real = to_numpy(model(ids)), ids > 0
    expected = loss_of_each(labels, scores)[real].mean(), (scores.argmax(2) == labels)[real].mean()
    assert_close(
        np.array(model.test_on_batch(ids, np.where(real, labels, filler))), np.array(expected)
    )


@pytest.mark.parametrize("labels", [(3,), (3, 1), (3, 3), (3, 3, 2), (3, 3, 3, 4)], ids=str)
def test_labels_that_do_not_match_the_pixels_are_refused(labels):
    with pytest.raises(kc.InputError, match="one class index for each row, pixel or token"):
        kc.losses.SparseMarginLoss()(np.zeros(labels), PIXELS)


def test_a_model_that_uses_the_functions_loads(tmp_path):
    layers = [
        keras.layers.Dense(4, activation=kc.ops.squash),
        keras.layers.Lambda(kc.ops.squash),
        keras.layers.Lambda(kc.ops.length),
    ]
    model, x = keras.Sequential([keras.Input((3, 2)), *layers]), normal(2, 3, 2)
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(x), model(x))


@pytest.mark.parametrize("name", ["MarginLoss", "SpreadLoss", "LengthCrossentropy"])
def test_targets_outside_0_and_1_give_nan_and_soft_ones_do_not(name):
    targets = np.array([[1, -1, -1], [0, 255, 0], [0.3, 0.7, 0]])
    losses = to_numpy(getattr(kc.losses, name)(reduction=None)(targets, SCORES))
    assert np.isnan(losses).tolist() == [True, True, False]


def test_class_weights_weigh_each_pixel_by_its_label_and_are_saved():
    weights = np.array([1, 30, 0, 2.5])
    weighted = loss_of_each(PIXEL_LABELS, PIXELS) * weights[PIXEL_LABELS]
    dense = kc.losses.MarginLoss(class_weights=weights)
    assert_close(dense(np.eye(4)[PIXEL_LABELS], PIXELS), weighted.mean())
    config = kc.losses.SparseMarginLoss(class_weights=weights, ignore_class=3).get_config()
    sparse = kc.losses.SparseMarginLoss.from_config(json.loads(json.dumps(config)))
    assert_close(sparse(PIXEL_LABELS, PIXELS), weighted[PIXEL_LABELS != 3].mean())


def test_a_row_counts_by_the_mean_weight_of_its_labels():
    targets = np.array([[0, 1, 0], [1, 0, 1], [0, 0, 0]])
    plain = to_numpy(kc.losses.MarginLoss(reduction=None)(targets, SCORES))
    loss = kc.losses.MarginLoss(class_weights=[2, 3, 6], reduction=None)
    assert_close(loss(targets, SCORES), plain * [3, 4, 1])


@pytest.mark.parametrize(
    ("weights", "message"),
    [({0: 1, 1: 2, 2: 3}, "must be a list"), ([1, -1, 1], "at least 0"), ([2], "have 3 classes")],
)
def test_bad_class_weights_are_refused(weights, message):
    with pytest.raises(kc.InputError, match=message):
        kc.losses.SparseMarginLoss(class_weights=weights)(np.arange(3), SCORES)
