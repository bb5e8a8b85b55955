import numpy as np
import pytest
from PIL import Image

import keras_capsules as kc
from keras_capsules.data.batching import batcher
from keras_capsules.data.images import pictures
from support import normal, stripes

pytestmark = pytest.mark.quick

IMAGES = stripes(12)[0]


def write_classes(folder, names=("1", "2", "10"), start=0, suffixes=(".png",)):
    for index in range(3 * len(names)):
        file = folder / names[index % len(names)] / f"{index}{suffixes[index % len(suffixes)]}"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[start + index]).save(file)


def test_a_folder_a_class_in_any_format_and_size(tmp_path):
    write_classes(tmp_path, suffixes=(".png", ".JPG", ".bmp", ".webp", ".tiff"))
    Image.new("L", (40, 9), 7).save(tmp_path / "2" / "grey.png")
    for stray in (".DS_Store", "1/Thumbs.db", "1/._0.png", "__MACOSX/x.png", "2/notes.pdf"):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("not an image")
    with pytest.warns(UserWarning, match=r"Skipped 1 files .*notes\.pdf"):
        data = kc.data.load(tmp_path)
    assert data.class_names == ["1", "2", "10"]
    images = np.concatenate([data.train.inputs, data.validation.inputs])
    assert images.shape == (10, 8, 11, 3)
    assert sum(np.allclose(image, 7, atol=1e-3) for image in images) == 1
    assert any(np.array_equal(image, IMAGES[2]) for image in images)


def test_split_folders_and_a_test_folder_that_lacks_a_class(tmp_path):
    write_classes(tmp_path / "Training")
    write_classes(tmp_path / "test", names=("10",), start=9)
    data = kc.data.load(tmp_path, image_size=(4, 6))
    assert data.test.labels.tolist() == [2, 2, 2]
    assert np.asarray(data.test.inputs).shape == (3, 4, 6, 3)
    write_classes(tmp_path / "val", names=("3",))
    with pytest.raises(
        kc.InputError, match=r"val.3.0\.png has the label '3', which training never"
    ):
        kc.data.load(tmp_path)


def test_a_class_may_be_called_train(tmp_path):
    write_classes(tmp_path, names=("car", "train"))
    assert kc.data.load(tmp_path).class_names == ["car", "train"]


def test_large_photographs_are_shrunk(tmp_path):
    for index in range(4):
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        Image.new("L", (800, 600), index).save(tmp_path / "ab"[index % 2] / f"{index}.jpg")
    assert kc.data.load(tmp_path).train.inputs.shape[1:] == (96, 128, 1)


def test_every_broken_file_is_named_before_training(tmp_path, monkeypatch):
    write_classes(tmp_path)
    (tmp_path / "1" / "empty.png").touch()
    (tmp_path / "10" / "cut.png").write_bytes((tmp_path / "1" / "0.png").read_bytes()[:90])
    with pytest.raises(kc.InputError, match=r"(?s)empty\.png cannot be read.*cut\.png cannot"):
        kc.data.load(tmp_path)
    monkeypatch.setattr(pictures, "MAX_PIXELS", 50)
    with pytest.raises(kc.InputError, match=r"(?s)limit of 50 pixels.*6 more files"):
        kc.data.load(tmp_path)


def test_streamed_batches_equal_cached_ones(tmp_path, monkeypatch):
    write_classes(tmp_path)
    train = kc.data.load(tmp_path).train
    cached = list(train.batches(4, shuffle=True, augment=["shift"]).as_numpy_iterator())
    monkeypatch.setattr(batcher, "_MOST_CACHED_FILE_VALUES", 0)
    streamed = train.batches(4, shuffle=True, augment=["shift"])
    np.testing.assert_equal(list(streamed.as_numpy_iterator()), cached)


def test_a_table_of_paths(tmp_path):
    write_classes(tmp_path / "scans", names=("a", "b"))
    rows = "".join(f"scans\\{'ab'[i % 2]}\\{i}.png,{i % 2},p{i // 2}\n" for i in range(6))
    (tmp_path / "list.csv").write_text("file,diagnosis,patient\n" + rows)
    data = kc.data.load(tmp_path / "list.csv", group_column="patient")
    assert (data.kind, len(set(data.validation.groups))) == ("image", 1)
    (tmp_path / "scans" / "b" / "3.png").unlink()
    with pytest.raises(FileNotFoundError, match=r"Row 5 of .*list\.csv names"):
        kc.data.load(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("others", "options", "kind"),
    [
        (["a.txt", "b.txt"], {}, "image"),
        (["a.txt", "b.txt", "c.txt"], {}, "text"),
        (["a.txt", "b.txt", "c.txt"], {"kind": "image"}, "image"),
        (["a.txt"], {"kind": "text"}, "text"),
        (["a.wav"], {}, "image"),
    ],
)
def test_the_commonest_type_of_file_is_read_and_a_text_counts_half(tmp_path, others, options, kind):
    for name, image in zip("xy", IMAGES, strict=False):
        (tmp_path / name).mkdir()
        Image.fromarray(image).save(tmp_path / name / "a.png")
        for other in others:
            (tmp_path / name / other).write_text(f"{name} in {other}")
    with pytest.warns(UserWarning, match=f"Skipped .* not {kind} files"):
        assert kc.data.load(tmp_path, validation_split=0, **options).kind == kind


def test_a_folder_of_texts(tmp_path):
    for index, encoding in enumerate(["utf-8", "utf-16", "cp1252", "utf-8-sig"]):
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        (tmp_path / "ab"[index % 2] / f"{index}.txt").write_text(f"café {index}", encoding=encoding)
    data = kc.data.load(tmp_path)
    assert sorted([*data.train.inputs, *data.validation.inputs]) == [f"café {i}" for i in range(4)]


@pytest.mark.parametrize(
    ("shape", "dtype", "kind", "expected"),
    [
        ((30,), "float64", None, ("signal", (30, 1))),
        ((30, 16), "uint8", None, ("signal", (30, 16))),
        ((30, 17), "uint8", None, ("image", (30, 17, 1))),
        ((30, 17), "float32", "signal", ("signal", (30, 17))),
        ((8, 8), "float32", "image", ("image", (8, 8, 1))),
    ],
)
def test_the_kind_of_an_array(tmp_path, shape, dtype, kind, expected):
    x = stripes(8, shape=(*shape, 1, 1))[0].reshape(8, *shape).astype(dtype)
    np.savez(
        tmp_path / "a.npz", X_train=x[:6], y_train=["b", "a"] * 3, x_test=x[6:], y_test=["a", "b"]
    )
    data = kc.data.load(tmp_path / "a.npz", kind=kind)
    assert (data.kind, data.test.inputs.shape[1:]) == expected
    assert data.test.labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": normal(4, 30, 17)}, "--kind signal"),
        (
            {"x_train": np.where(np.eye(4, 9, -2), np.nan, 0)},
            "a.npz: .* index 2 holds NaN .* step 0",
        ),
        ({"x_train": np.array([{}] * 4)}, "pickled"),
        ({"x_train": normal(4, 9), "x_val": normal(4, 9)}, "x_val but no labels"),
        ({"x_train": normal(4, 9), "x_test": normal(2, 8), "y_test": [0, 1]}, "Make them alike"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_npz_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", y_train=[0, 1, 0, 1], **arrays)
    with pytest.raises(kc.InputError, match=message):
        kc.data.load(tmp_path / "a.npz")


def test_images_to_predict_are_found_as_those_to_train_on_are(tmp_path):
    write_classes(tmp_path, names=("b", "a/deep"), suffixes=(".PNG", ".tga"))
    for stray in ("b/._0.png", "__MACOSX/1.png", ".ipynb_checkpoints/2.png", "a/notes.txt"):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).touch()
    names = ["a/deep/1.tga", "a/deep/3.tga", "a/deep/5.tga", "b/0.PNG", "b/2.PNG", "b/4.PNG"]
    assert kc.data.find_images(str(tmp_path)) == [tmp_path / name for name in names]
    (tmp_path / "empty").mkdir()
    with pytest.raises(kc.InputError, match="no image files"):
        kc.data.find_images(tmp_path / "empty")


@pytest.mark.parametrize(
    "names", [("pets_train", "pets_test"), ("TrainData", "Testing"), ("a train/a train", "a test")]
)
def test_splits_under_longer_names(tmp_path, names):
    write_classes(tmp_path / names[0], names=("a", "b"))
    write_classes(tmp_path / names[1], names=("a", "b"), start=6)
    data = kc.data.load(tmp_path)
    assert (data.class_names, len(data.test)) == (["a", "b"], 6)


def test_splits_under_unknown_names_are_refused(tmp_path):
    write_classes(tmp_path / "entrenamiento", names=("gato", "perro"))
    write_classes(tmp_path / "prueba", names=("gato", "perro"), start=6)
    with pytest.raises(kc.InputError, match=r"each holds 'gato', 'perro'.*--task classification"):
        kc.data.load(tmp_path)
    assert kc.data.load(tmp_path, task="classification").class_names == ["entrenamiento", "prueba"]


@pytest.mark.parametrize("name", [".hack", "Unlabeled"])
def test_a_folder_that_may_be_no_class_is_named(tmp_path, name):
    write_classes(tmp_path, names=("a", "b", name, ".git"))
    with pytest.warns(UserWarning, match=f": '{name}' is not read"):
        assert kc.data.load(tmp_path).class_names == ["a", "b"]
    assert len(kc.data.load(tmp_path, class_names=["a", "b", name], validation_split=0).train) == 9


@pytest.mark.parametrize("inside", [".", "to do"])
def test_a_test_folder_without_labels_is_left_out(tmp_path, inside):
    write_classes(tmp_path / "train", names=("a", "b"))
    write_classes(tmp_path / "test", names=(inside,), start=6)
    with pytest.warns(UserWarning, match="test: not used for testing"):
        assert kc.data.load(tmp_path).test is None


def test_what_lies_beside_the_splits_is_named(tmp_path, capsys):
    write_classes(tmp_path / "train")
    (tmp_path / "answers.csv").touch()
    kc.data.load(tmp_path)
    assert "'answers.csv' is no split" in capsys.readouterr().err
    (tmp_path / "extra").mkdir()
    with pytest.warns(UserWarning, match="'extra' is no split"):
        kc.data.load(tmp_path)


def test_a_file_name_cannot_move_the_cursor_in_the_summary(tmp_path):
    write_classes(tmp_path, names=("a\x1b[1A\n", "b"))
    summary = str(kc.data.load(tmp_path, validation_split=0))
    assert "a\\x1b[1A\\n/0.png" in summary
    assert f"images of 8×11×3, with pixels from {IMAGES[:6].min()} to {IMAGES[:6].max()}" in summary
