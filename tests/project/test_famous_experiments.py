"""The data and the scoring behind the results on overlapping digits and new viewpoints."""

from common import digits

import numpy as np
import overlap
import pytest
import viewpoints
from PIL import Image

import keras_capsules as kc
from support import assert_close


@pytest.fixture
def dots():
    """Each image is one dot at the centre, whose brightness tells its class."""
    labels, images = np.arange(100) % 10, np.zeros((100, 28, 28, 1), "uint8")
    images[:, 14, 14, 0] = 150 + labels
    return kc.data.load((images, labels), validation_split=0).train


def test_a_pair_is_the_clipped_sum_of_two_classes_shifted_by_up_to_four_pixels(dots):
    images, targets = digits.overlapped(dots, 500, np.random.default_rng(0))
    apart, labels = targets["images"].astype(int), targets["labels"]
    assert (labels[:, 0] != labels[:, 1]).all()
    assert np.array_equal(apart.sum(axis=(2, 3, 4)), 150 + labels)
    assert np.array_equal(images, np.minimum(apart.sum(axis=1), 255))
    assert images.max() == 255
    assert np.array_equal(np.unique(np.argwhere(apart)[:, 2:4]) - 18, range(-4, 5))


def test_the_seed_and_the_epoch_fix_the_pairs_wherever_the_run_starts(dots, monkeypatch):
    monkeypatch.setattr(overlap, "STEPS_AN_EPOCH", 2)
    stream = overlap.fresh_pairs(dots, 3).take(5)
    found, again = ([images for images, _ in stream.as_numpy_iterator()] for _ in range(2))
    for epoch in range(3):
        images, _ = digits.overlapped(dots, 128, np.random.default_rng([3, epoch]))
        assert np.array_equal(found[2 * epoch], images)
    assert np.array_equal(found, again)
    assert len({images.tobytes() for images in found}) == 5


def test_a_pair_is_right_only_if_both_digits_lead():
    scores = np.tile(np.float32([0.3, 0.1, 0.2]), (3, 1))
    pairs = np.float32([[1, 0, 1], [1, 1, 0], [0, 1, 1]])
    assert_close(overlap.pair_accuracy(pairs, scores), [1, 0, 0])


def test_the_cnn_has_about_as_many_weights_as_the_capsules():
    cnn, capsules = (overlap.build(name).count_params() for name in ("cnn", "dynamic"))
    assert cnn == pytest.approx(capsules, rel=0.1)


def test_distortion_keeps_the_ink_in_the_frame_and_reaches_its_edges():
    squares = np.zeros((300, 28, 28, 1), "uint8")
    squares[:, 4:24, 4:24] = 255
    frames = digits.distorted(squares, 40, np.random.default_rng(0))
    areas = frames.sum(axis=(1, 2, 3)) / squares[0].sum()
    assert 0.8**2 - 0.03 < areas.min() < 0.75
    assert 1.3 < areas.max() < 1.2**2 + 0.03
    assert frames.any(axis=(0, 1, 3)).all()


def test_no_object_is_both_trained_on_and_tested(tmp_path):
    for label, number, polar, azimuth in np.ndindex(2, 4, 2, 3):
        (folder := tmp_path / str(label) / str(number)).mkdir(parents=True, exist_ok=True)
        pixels = np.full((32, 32), 100 * polar + 10 * label + number, "uint8")
        pixels[-1] = azimuth
        Image.fromarray(pixels).save(folder / f"a-{('090', '045')[polar]}-00{azimuth}.png")
    data, _, tests = viewpoints.objects(str(tmp_path), 0)
    train, familiar, new = (
        set(images[:, 0, 0, 0].tolist())
        for images in (data.train.inputs, tests["familiar"][0], tests["new"][0])
    )
    assert np.array_equal(data.test.inputs, tests["new"][0])
    assert len(train) == len(familiar) == 4
    assert train | familiar == {0, 1, 2, 3, 10, 11, 12, 13}
    assert new == {100 + shade for shade in familiar}
    assert np.array_equal(tests["new"][0][:, 0, 0, 0] // 10 - 10, tests["new"][1])
