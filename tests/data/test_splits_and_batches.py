import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.classification.modalities.batchers import SequenceBatcher
from support import stripes

pytestmark = pytest.mark.quick

NUMBERED = np.arange(100, dtype="uint8").reshape(-1, 1, 1, 1)


def ids(examples):
    return examples.inputs.ravel().tolist()


def test_the_split_is_stratified_seeded_and_whole():
    source = (NUMBERED, np.array([0] * 95 + [1] * 5))
    data = kc.data.load(source)
    assert np.bincount(data.validation.labels).tolist() == [19, 1]
    assert sorted(ids(data.train) + ids(data.validation)) == list(range(100))
    assert ids(kc.data.load(source).validation) == ids(data.validation)
    assert ids(kc.data.load(source, seed=1).validation) != ids(data.validation)


@pytest.mark.parametrize(
    "form", [list, np.array, lambda y: np.array(y)[:, None], lambda y: [f" {v}" for v in y]]
)
def test_classes_keep_their_order_when_the_test_data_lacks_one(form):
    data = kc.data.load((NUMBERED[:9], form([10, 2, 1] * 3)), test=(NUMBERED[:2], form([10, 1])))
    assert data.class_names == ["1", "2", "10"]
    assert data.test.labels.tolist() == [2, 0]


def test_one_hot_labels():
    data = kc.data.load((NUMBERED[:6], np.eye(3)[[2, 0] * 3]), class_names=["c", "b", "a"])
    assert sorted(data.train.labels) == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1, 2, 1], {"class_names": ["a", "b"]}, "Example 3 has the label 2"),
        ([0, -1, 1, 1], {}, "Example 2 has the label -1"),
        ([0, 0.5, 1, 1], {}, "whole numbers"),
        (["a", None, "b", "b"], {}, "Example 2 has no label"),
        (["a", float("nan"), "b", "b"], {}, "Example 2 has no label"),
        ([1, 1, 1, 1], {}, "two classes or more"),
        ([0, 1, 2, 3], {}, "Every class has one example"),
        ([0, 1, 0, 1], {"test": (NUMBERED[:1], [7])}, "'7', which training never saw"),
        ([0, 1, 0, 1], {"test": stripes(2)}, "Make them alike"),
        ([0, 1, 0, 1], {"validation_split": 1}, "below 1"),
    ],
)
def test_bad_labels_and_splits_are_named(labels, options, message):
    with pytest.raises(kc.InputError, match=message):
        kc.data.load((NUMBERED[:4], labels), **options)


def test_shuffled_batches_hold_each_example_once_in_a_new_order():
    train = kc.data.load((NUMBERED, np.arange(100) % 2)).train
    batches = train.batches(32, shuffle=True)
    orders = []
    for _ in range(2):
        x, y = map(np.concatenate, zip(*batches.as_numpy_iterator(), strict=True))
        assert (x.ravel() % 2 == y).all()
        orders.append(x.ravel().tolist())
    assert len(batches) == 3
    assert orders[0] != orders[1]
    assert sorted(orders[0]) == sorted(orders[1]) == ids(train)


@pytest.mark.parametrize(
    ("augment", "places"),
    [
        ((), {(10, 5)}),
        (["flip"], {(10, 5), (10, 22)}),
        (["shift"], {(row, column) for row in range(8, 13) for column in range(3, 8)}),
    ],
)
def test_augmentation_moves_each_image_on_its_own(augment, places):
    images = np.zeros((400, 28, 28), "uint8")
    images[:, 10, 5] = 255
    train = kc.data.load((images, np.arange(400) % 2)).train
    x, _ = next(train.batches(400, augment=augment).as_numpy_iterator())
    assert {(row, column) for _, row, column, _ in np.argwhere(x)} == places


def test_the_ten_folds_are_stratified_and_cover_the_data_at_any_seed():
    source = (NUMBERED, np.array([0] * 80 + [1] * 20))
    folds = [kc.data.load(source, fold=fold, seed=fold) for fold in range(10)]
    assert sorted(i for data in folds for i in ids(data.test)) == list(range(100))
    for data in folds:
        assert np.bincount(data.test.labels).tolist() == [8, 2]
        assert not set(ids(data.test)) & set(ids(data.train) + ids(data.validation))
    with pytest.raises(kc.InputError, match="no test data"):
        kc.data.load("sample", fold=0)


def test_sequences_are_batched_by_length():
    lengths = np.random.default_rng(0).integers(0, 60, 400)
    rows = tf.RaggedTensor.from_row_lengths(np.ones(lengths.sum(), "int32"), lengths)
    batches = list(SequenceBatcher(rows, np.arange(400), 16).epochs(0, 1, 0).as_numpy_iterator())
    assert sorted(np.concatenate([labels for _, labels in batches])) == list(range(400))
    assert all((x.sum(axis=1) == lengths[labels]).all() for x, labels in batches)
    assert sum(x.size for x, _ in batches) < 1.25 * lengths.sum()
    widths = [x.shape[1] for x, _ in batches]
    assert widths != sorted(widths)


def test_groups_stay_whole():
    labels, groups = np.arange(100) % 2, np.arange(100) // 5
    data = kc.data.load((NUMBERED, labels, groups), fold=3)
    sides = [{i // 5 for i in ids(split)} for split in (data.train, data.validation, data.test)]
    assert sum(map(len, sides)) == 20
    assert len(data.test) == 10
    assert 15 <= len(data.validation) <= 20
    with pytest.raises(kc.InputError, match="every class in training"):
        kc.data.load((NUMBERED, labels, labels))


def test_duplicates_across_splits_are_counted():
    source = (NUMBERED[:10], np.arange(10) % 2)
    with pytest.warns(UserWarning, match="2 of 4 test examples are in the training data"):
        data = kc.data.load(
            source, validation=(NUMBERED[50:52], [0, 1]), test=(NUMBERED[8:12], [0, 1] * 2)
        )
    assert data.duplicates == {"validation": 0, "test": 2}


def test_several_labels_are_stratified_by_the_rarest():
    labels = [["common", "rare"]] * 5 + [["common"]] * 85 + [[]] * 10
    data = kc.data.load((NUMBERED, labels), test=(NUMBERED[:1] + 200, ["rare"]))
    assert data.validation.labels.sum(axis=0).tolist() == [18, 1]
    assert data.test.labels.tolist() == [[0, 1]]
