"""The splits and the scoring of the recipes for volumes, recommenders and tags."""

from pathlib import Path

import hippocampus
import interests
import keras
import numpy as np
import pytest
import slots

from support import assert_close


def test_a_patients_two_sides_stay_in_one_split():
    splits = [hippocampus.split_of(Path(f"hippocampus_{n:03}.nii.gz")) for n in range(1, 101)]
    assert splits[::2] == splits[1::2]
    assert [splits.count(name) for name in ("train", "validation", "test")] == [70, 10, 20]


def test_dice_is_each_volumes_mean_over_the_two_parts():
    true = np.array([[1, 1, 2, 0], [1, 2, 0, 0]]).reshape(2, 1, 1, 4)
    found = np.array([[1, 0, 2, 0], [2, 1, 0, 0]]).reshape(2, 1, 1, 4)
    assert_close(hippocampus.dice(true, np.eye(3)[found]), [(2 / 3 + 1) / 2, 0])


@pytest.mark.parametrize("name", interests.MODELS)
@pytest.mark.filterwarnings("ignore:.*mask")
def test_no_summary_of_a_history_reads_its_padding(name):
    model, mask = interests.summary(name), np.arange(20)[None] < 5
    items = keras.random.normal((1, 20, 64)).numpy() / 8
    assert_close(model([items, mask]), model([items * mask[..., None], mask]))


def test_slots_are_scored_as_whole_spans():
    assert slots.spans(["B-a", "I-a", "I-b", "O", "I-b", "B-b"]) == {
        *[("a", 0, 1), ("b", 2, 2), ("b", 4, 4), ("b", 5, 5)]
    }
    true, found = ["B-a", "I-a", "B-b"], ["B-a", "O", "B-b", "B-a"]  # The last is padding.
    assert slots.slot_f1([true], [found]) == 0.5


def test_a_slot_is_never_continued_without_being_begun():
    tags = ["B-a", "B-b", "I-a", "I-b", "O"]
    probabilities = np.array([[0.5, 0.4, 0, 0, 0.1], [0, 0, 0.1, 0.9, 0], [0, 0, 0.6, 0, 0.4]])
    assert slots.likeliest_tags(probabilities, tags) == ["B-b", "I-b", "O"]
