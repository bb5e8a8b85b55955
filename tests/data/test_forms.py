"""The forms in which public data sets come."""

import json

import keras
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

import keras_capsules as kc
from keras_capsules.data.examples import fingerprint
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.sources import read
from support import normal, stripes

pytestmark = pytest.mark.quick

IMAGES, LABELS = stripes(12, shape=(9, 9, 1))
FLAT = IMAGES.reshape(12, -1).tolist()
SIGNALS = normal(12, 10).astype(float).round(3)


def load(source, **options):
    return kc.data.load(source, validation_split=0, **options)


def write(file, rows, delimiter=","):
    file.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in rows))
    return file


def labelled(values, labels=LABELS):
    return [[int(label), *row] for label, row in zip(labels, values, strict=True)]


def assert_holds(examples, inputs, labels=LABELS):
    np.testing.assert_allclose(np.asarray(examples.inputs), inputs, atol=1e-6)
    assert [examples.class_names[i] for i in examples.labels] == list(map(str, labels))


def save_images(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in zip(names, IMAGES, strict=False):
        Image.fromarray(image[..., 0]).save(folder / name)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_pixel_columns_in_any_format(tmp_path, suffix):
    names = ["id", "age", "digit", *(f"pixel{n}" for n in range(81))]
    rows = [[n, 20 + n, *row] for n, row in enumerate(labelled(FLAT))]
    records = [dict(zip(names, row, strict=True)) for row in rows]
    write(tmp_path / "t.csv", [names, *rows])
    write(tmp_path / "t.jsonl", [[json.dumps(record)] for record in records])
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "t.parquet")
    book = openpyxl.Workbook()
    for row in [names, *rows]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(kc.InputError, match=r"column 'age' .*'pixel0\.\.pixel80' takes only"):
        load(tmp_path / f"t{suffix}")
    data = load(tmp_path / f"t{suffix}", input_columns="pixel*")
    assert_holds(data.train, IMAGES)
    assert "not used: 'id', 'age'" in str(data)


@pytest.mark.parametrize("header", [[], [["label", *range(81)]]])
def test_unnamed_bytes_that_make_a_square_need_their_kind(tmp_path, header):
    file = write(tmp_path / "t.csv", header + labelled(FLAT))
    with pytest.raises(kc.InputError, match="--kind image or --kind signal"):
        load(file)
    assert_holds(load(file, kind="image").train, IMAGES)
    assert load(file, kind="signal").train.inputs.shape == (12, 81, 1)


def test_pixels_that_make_no_square_need_their_size(tmp_path):
    file = write(tmp_path / "t.csv", labelled([row[:72] for row in FLAT]))
    with pytest.raises(kc.InputError, match=r"72 numbers .* no square"):
        load(file, kind="image")
    train = load(file, kind="image", image_size=(8, 9)).train
    assert_holds(train, IMAGES[:, :8])
    assert_holds(read(file, ReadOptions("image", schema=train.schema)).train, IMAGES[:, :8])


@pytest.mark.parametrize("delimiter", ["\t", ",", ";", "  "])
@pytest.mark.parametrize("order", [1, -1])
def test_a_label_and_its_series(tmp_path, delimiter, order):
    rows = [[f"{value:.7e}" for value in row[::order]] for row in labelled(SIGNALS, LABELS - 1)]
    write(tmp_path / "Waves_TRAIN.txt", rows[:9], delimiter)
    write(tmp_path / "Waves_TEST.txt", rows[9:], delimiter)
    data = load(tmp_path)
    assert_holds(data.train, SIGNALS[:9, ::order, None], LABELS[:9] - 1)
    assert_holds(data.test, SIGNALS[9:, ::order, None], LABELS[9:] - 1)


def test_decimal_commas(tmp_path):
    rows = [[str(cell).replace(".", ",") for cell in row] for row in labelled(SIGNALS)]
    assert_holds(load(write(tmp_path / "t.csv", rows, ";")).train, SIGNALS[..., None])
    thousands = [[label, *["1,234"] * 8] for label in LABELS]
    with pytest.raises(kc.InputError, match=r"Row 1 .* '1,234'"):
        load(write(tmp_path / "t.csv", thousands, ";"))


@pytest.mark.parametrize("gap", ["", "NaN", "?", "1e99"])
def test_a_gap_in_a_series_is_named(tmp_path, gap):
    rows = labelled(SIGNALS)
    rows[4][3] = gap
    with pytest.raises(kc.InputError, match=r"Row 5 .* in column '3'"):
        load(write(tmp_path / "t.csv", rows))


def test_a_few_numbers_need_their_kind(tmp_path):
    file = write(tmp_path / "t.csv", [["label", "a", "b", "c"], *labelled(SIGNALS[:, :3])])
    with pytest.raises(kc.InputError, match="--kind signal"):
        load(file)
    assert_holds(load(file, kind="signal").train, SIGNALS[:, :3, None])


def test_pixels_in_one_cell_with_a_column_of_splits(tmp_path):
    usage = ["Training"] * 6 + ["PublicTest"] * 3 + ["PrivateTest"] * 3
    rows = zip(LABELS, (" ".join(map(str, row)) for row in FLAT), usage, strict=True)
    data = load(write(tmp_path / "t.csv", [["mood", "pixels", "Usage"], *rows]))
    assert_holds(data.train, IMAGES[:6], LABELS[:6])
    assert_holds(data.validation, IMAGES[6:9], LABELS[6:9])
    assert_holds(data.test, IMAGES[9:], LABELS[9:])


def test_a_list_of_numbers_in_a_cell_is_a_signal(tmp_path):
    records = [[json.dumps({"wave": row[1:], "label": row[0]})] for row in labelled(SIGNALS)]
    assert_holds(load(write(tmp_path / "t.jsonl", records)).train, SIGNALS[..., None])


def test_image_ids_are_found_beside_their_table(tmp_path):
    save_images(tmp_path / "scans", [f"{n}.png" for n in range(12)])
    file = write(tmp_path / "truth.csv", [["id", "label"], *enumerate(LABELS)])
    assert_holds(load(file).train, IMAGES)
    save_images(tmp_path / "masks", [f"{n}.png" for n in range(12)])
    with pytest.raises(kc.InputError, match=r"'masks', 'scans'.*--data-dir"):
        load(file)
    assert_holds(load(file, data_dir=tmp_path / "scans").train, IMAGES)
    save_images(tmp_path / "scans", ["3.bmp"])
    with pytest.raises(kc.InputError, match=r"Row 5 .* may name .*3\.bmp or .*3\.png"):
        load(file, data_dir=tmp_path / "scans")


@pytest.mark.filterwarnings("error")
def test_each_split_table_has_its_own_folder_of_images(tmp_path):
    for split in ("train", "test"):
        save_images(tmp_path / f"{split}_images", [f"s{n}.png" for n in range(12)])
        rows = [[f"s{n}", *np.eye(3, dtype=int)[label]] for n, label in enumerate(LABELS)]
        write(tmp_path / f"{split}.csv", [["scan", "ok", "cracked", "bent"], *rows])
    splits = read(tmp_path, ReadOptions())
    assert splits.test.inputs.paths[0] == str(tmp_path / "test_images" / "s0.png")
    assert splits.train.labels.tolist() == LABELS.tolist()


def test_paths_in_a_list_file_and_in_memory(tmp_path):
    names = [f"my scan {n}.png" for n in range(12)]
    save_images(tmp_path, names)
    paths = [tmp_path / name for name in names]
    assert_holds(
        load(write(tmp_path / "l.txt", zip(names, LABELS, strict=True), " ")).train, IMAGES
    )
    assert_holds(load((paths, LABELS)).train, IMAGES)
    assert_holds(load((list(map(str, paths)), LABELS)).train, IMAGES)
    stems = [path.stem for path in paths]
    assert_holds(load((stems, LABELS), kind="image", data_dir=tmp_path).train, IMAGES)
    assert load((names, LABELS), kind="text").train.inputs.tolist() == names
    with pytest.raises(FileNotFoundError, match=r"Example 1 names 'my scan 0\.png'"):
        load((names, LABELS))


def test_fasttext_lines(tmp_path):
    lines = [["__label__pie apples, sugar; flour"], ["__label__soup leeks, salt"]] * 2
    train = load(write(tmp_path / "food.train", lines)).train
    assert train.inputs.tolist()[:2] == ["apples, sugar; flour", "leeks, salt"]
    assert (train.class_names, train.labels.tolist()) == (["pie", "soup"], [0, 1, 0, 1])
    several = load(
        write(tmp_path / "food.txt", [*lines, ["__label__pie __label__soup both"]])
    ).train
    assert (several.inputs[-1], several.labels[-1].tolist()) == ("both", [1, 1])
    with pytest.raises(kc.InputError, match=r"Row 5 .* has no label"):
        load(write(tmp_path / "food.txt", [*lines, ["nothing"]]))


@pytest.mark.parametrize("names", ["{}_images {}_labels", "{}X {}Y", "x_{} y_{}", "{}_x y_{}"])
def test_the_names_of_arrays(tmp_path, names):
    parts = {"train": slice(6), "val": slice(6, 9), "test": slice(9, 12)}
    arrays = {
        name.format(split): array[rows]
        for split, rows in parts.items()
        for name, array in zip(names.split(), (IMAGES[..., 0], LABELS[:, None]), strict=True)
    }
    np.savez(tmp_path / "a.npz", **arrays, weights=[1])
    with pytest.warns(UserWarning, match="the array 'weights' is not used"):
        data = load(tmp_path / "a.npz", kind=None if "images" in names else "image")
    for split, rows in zip((data.train, data.validation, data.test), parts.values(), strict=True):
        assert_holds(split, IMAGES[rows], LABELS[rows])


def test_labels_of_minus_one_and_one():
    labels = np.array([1.0, -1.0] * 6)
    for names in (None, ["-1", "1"]):
        data = load((SIGNALS, labels), class_names=names)
        assert (data.class_names, data.train.labels.tolist()) == (["-1", "1"], [1, 0] * 6)


TRAIN_TABLE = [
    ["id", "town", "text", "label"],
    *([n, "AB"[n // 4], f"a b {n}", n % 2] for n in range(8)),
]


@pytest.mark.parametrize(
    "test",
    [
        [row[:3] for row in TRAIN_TABLE],
        [row[2:3] for row in TRAIN_TABLE],
        *(
            [TRAIN_TABLE[0], *([*row[:3], mark] for row in TRAIN_TABLE[1:])]
            for mark in ("", "?", -1)
        ),
    ],
)
@pytest.mark.parametrize("options", [{}, {"label_column": "label", "class_names": ["no", "yes"]}])
def test_a_test_table_without_labels_is_left_out(tmp_path, test, options):
    write(tmp_path / "train.csv", TRAIN_TABLE)
    write(tmp_path / "test.csv", test)
    with pytest.warns(UserWarning, match=r"test\.csv: not used for testing"):
        data = load(tmp_path, **options)
    assert (len(data.train), data.test) == (8, None)


@pytest.mark.parametrize("labels", [{}, {"y_test": [-1, -1]}])
def test_test_arrays_without_labels_are_left_out(tmp_path, labels):
    np.savez(tmp_path / "a.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:2], **labels)
    with pytest.warns(UserWarning, match="not used for testing"):
        assert load(tmp_path / "a.npz").test is None


@pytest.mark.parametrize("labels", [LABELS, np.eye(3)[LABELS], LABELS.astype(str)])
def test_a_dataset_reads_alike_batched_shuffled_or_not(labels):
    plain = tf.data.Dataset.from_tensor_slices((IMAGES, labels))
    forms = [plain, plain.batch(5), plain.batch(3, True), plain.shuffle(12, seed=0).batch(4)]
    found = [load(dataset).train for dataset in forms]
    assert len(set(map(fingerprint, found))) == 1
    expected = {(x.tobytes(), y) for x, y in zip(IMAGES, LABELS, strict=True)}
    train = found[0]
    assert {(x.tobytes(), y) for x, y in zip(train.inputs, train.labels, strict=True)} == expected


def test_a_dataset_from_a_directory_keeps_its_class_names(tmp_path):
    save_images(tmp_path / "ant", ["0.png"])
    save_images(tmp_path / "bee", ["0.png", "1.png"])
    train = load(keras.utils.image_dataset_from_directory(tmp_path, image_size=(9, 9))).train
    assert (train.class_names, sorted(train.labels)) == (["ant", "bee"], [0, 1, 1])
    np.testing.assert_array_equal(train.inputs[train.labels == 0][..., :1], IMAGES[:1])


def test_a_dataset_of_another_sort_is_refused():
    pairs = tf.data.Dataset.from_tensor_slices((["a b", "c d"], [0, 1]))
    assert sorted(load(pairs.batch(2)).train.inputs) == ["a b", "c d"]
    for dataset, message in [
        (pairs.repeat(), "never ends"),
        (pairs.take(0), "is empty"),
        (pairs.map(lambda x, y: {"text": x, "label": y}), "must yield pairs"),
    ]:
        with pytest.raises(kc.InputError, match=message):
            load(dataset)
