"""The recipes for volumes, recommenders and tags, on files made up in their publishers' forms."""

import json
from argparse import Namespace
from pathlib import Path

import hippocampus
import interests
import keras
import nibabel
import numpy as np
import pytest
import slots
import tensorflow as tf

import keras_capsules as kc
from support import assert_close


def ran(recipe, folder, **options):
    """The recipe's rows of figures."""
    paths = {"data_dir": folder, "out": folder / "runs", "figures": folder / "figures.jsonl"}
    recipe.compare(Namespace(**paths, **options))
    return list(map(json.loads, paths["figures"].read_text("utf-8").splitlines()))


def signature(folder, pattern):
    [export] = folder.glob(f"runs/*/{pattern}/1")
    return tf.saved_model.load(str(export)).signatures["serving_default"]


def test_a_patients_two_sides_stay_in_one_split():
    splits = [hippocampus.split_of(Path(f"hippocampus_{n:03}.nii.gz")) for n in range(1, 101)]
    assert splits[::2] == splits[1::2]
    assert [splits.count(name) for name in ("train", "validation", "test")] == [70, 10, 20]


def test_dice_is_each_volumes_mean_over_the_two_parts():
    true = np.array([[1, 1, 2, 0], [1, 2, 0, 0]]).reshape(2, 1, 1, 4)
    found = np.array([[1, 0, 2, 0], [2, 1, 0, 0]]).reshape(2, 1, 1, 4)
    assert_close(hippocampus.dice(true, np.eye(3)[found]), [(2 / 3 + 1) / 2, 0])


def test_volumes_go_from_nifti_files_to_an_export_and_a_picture(tmp_path, monkeypatch):
    monkeypatch.setattr(hippocampus, "CROP", (8, 8, 8))
    monkeypatch.setattr(hippocampus, "STEPS_AN_EPOCH", 2)
    labels = np.random.default_rng(0).integers(0, 3, (7, 9, 6)).astype("uint8")
    for folder, values in {"imagesTr": 1000.0 * labels, "labelsTr": labels}.items():
        (tmp_path / folder).mkdir()
        for name in ("001", "009", "013"):
            file = tmp_path / folder / f"hippocampus_{name}.nii.gz"
            nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), file)
    [scan] = hippocampus.read_scans(tmp_path)["train"]
    image, mask = hippocampus.crop(scan, np.random.default_rng(0))
    assert_close(2 * image[..., 0] / image.max(), mask)

    [row] = ran(hippocampus, tmp_path, models=["capsules"], epochs=1, seed=0)
    [scores] = signature(tmp_path, "exports/capsules")(image=scan[0][None]).values()
    assert row["test"] == pytest.approx(float(hippocampus.dice(scan[1][None], scores)[0]), abs=1e-4)
    assert list(tmp_path.glob("runs/*/predictions.png"))


def test_the_recorded_recall_is_that_of_the_exported_retriever(tmp_path, capsys):
    rng = np.random.default_rng(0)
    histories = [rng.integers(1, 60, rng.integers(5, 30)).tolist() for _ in range(30)]
    lines = (" ".join(map(str, [user, *items])) for user, items in enumerate(histories))
    (tmp_path / "Beauty.txt").write_text("\n".join(lines))
    options = {"seeds": 1, "epochs": 1, "learning_rate": 0.01}
    [row] = ran(interests, tmp_path, models=["interests"], **options)
    x, y = next(iter(interests.batches(histories, 0).test))
    serve = signature(tmp_path, "export")
    items = serve(history=x)["items"].numpy()
    recalls = [np.isin(b[b > 0], a).mean() for a, b in zip(items, y.numpy(), strict=True)]
    assert row["test"] == pytest.approx(np.mean(recalls), abs=1e-4)
    assert "Interest 4 won the items [" in capsys.readouterr().out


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


@pytest.mark.filterwarnings("ignore:.*mask")
def test_words_are_routed_to_their_slots_and_exported(tmp_path):
    lines = {
        "seq.in": ["play some jazz ", "rain in oslo today"],
        "seq.out": ["O O B-genre", "O O B-city B-date"],
        "label": ["Play", "Weather"],
    }
    for part in slots.FOLDERS.values():
        (tmp_path / part).mkdir()
        for name, pair in lines.items():
            (tmp_path / part / name).write_text("\n".join(pair * 320) + "\n")
    rows = ran(slots, tmp_path, models=["capsules"], seeds=1, epochs=2, learning_rate=0.01)
    assert [row["test"] for row in rows] == [1, 1]
    found = signature(tmp_path, "export")(words=tf.constant([["play", "some", "jazz", ""]]))
    assert found["slots"].numpy()[0, :3].argmax(axis=1).tolist() == [3, 3, 2]

    (tmp_path / "test" / "seq.out").write_text("O\n" * 640)
    with pytest.raises(kc.InputError, match="each word needs one tag"):
        slots.read_split(tmp_path / "test")


def test_a_slot_is_never_continued_without_being_begun():
    tags = ["B-a", "B-b", "I-a", "I-b", "O"]
    probabilities = np.array([[0.5, 0.4, 0, 0, 0.1], [0, 0, 0.1, 0.9, 0], [0, 0, 0.6, 0, 0.4]])
    assert slots.likeliest_tags(probabilities, tags) == ["B-b", "I-b", "O"]
