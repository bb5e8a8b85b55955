"""Weka's files as its format allows them, and MATLAB's with objects and single channels."""

import struct

import h5py
import numpy as np
import pytest
from scipy.io import savemat

import keras_capsules as kc
from support import normal

pytestmark = pytest.mark.quick

STEPS = [f"@attribute v{step} numeric" for step in range(10)]
VALUES = np.maximum(normal(12, 10), 0).round(2)
TILES = np.random.default_rng(0).integers(0, 256, (12, 9, 7, 1)).astype("float64")
NUMBERS = np.arange(12) % 2


def load(source, **options):
    return kc.data.load(source, validation_split=0, **options)


def named(examples):
    return [examples.class_names[label] for label in examples.labels]


def arff(folder, attributes, rows, encoding="utf-8"):
    lines = ["% Made up, isn't it?", "@RELATION 'a test'", "", *attributes, "@Data", *rows]
    (file := folder / "a.arff").write_text("\r\n".join(lines), encoding, newline="")
    return file


def dense(values, mark=","):
    return mark.join(f"{value:.2f}" for value in values)


def sparse(values):
    return ", ".join(f"{at} {value:.2f}" for at, value in enumerate(values) if value)


NOMINALS = {
    "beyond ASCII": {"größer": "größer", "小": "小"},
    "commas and spaces": {"'worn, badly'": "worn, badly", '"as new"': "as new"},
    "escapes": {r"'it\'s 5\% off'": "it's 5% off", r"'{a\\b}'": r"{a\b}"},
    "marks": {"'?'": "?", "'50% done'": "50% done"},
    "bare spaces": {"class a": "class a", "class b": "class b"},
}


@pytest.mark.parametrize("form", NOMINALS)
@pytest.mark.parametrize("mark", [",", " , ", "\t"])
def test_quoted_names_and_comments(tmp_path, form, mark):
    written, meant = (list(x) * 6 for x in zip(*NOMINALS[form].items(), strict=True))
    label = f"@ATTRIBUTE\t'état, 100%'{{{written[0]}, {written[1]}}} % The maker's grade"
    rows = [f"{dense(x, mark)}{mark}{y} % it's fine" for x, y in zip(VALUES, written, strict=True)]
    file = arff(tmp_path, [*STEPS, label], [*rows[:5], "  % 1,2", "", *rows[5:]])
    train = load(file, label_column="état, 100%", label_separator="").train
    np.testing.assert_array_equal(train.inputs[..., 0], VALUES)
    assert named(train) == meant


def test_a_sparse_row_omits_zeros_and_the_first_nominal_value(tmp_path):
    ends = ["", ", 10 'a, b'"] * 6
    rows = [f"{{{sparse(x)}{end}}}" for x, end in zip(VALUES, ends, strict=True)]
    rows[2] = f"{dense(VALUES[2])},sound"
    attributes = [*STEPS, "@attribute class {sound,'a, b'}"]
    train = load(arff(tmp_path, attributes, [*rows, "{}", "{0 4, 9 ?}"]), label_separator="").train
    more = [[0] * 10, [4, *[0] * 8, np.nan]]
    np.testing.assert_array_equal(train.inputs[..., 0], np.vstack([VALUES, more], dtype="float32"))
    assert named(train) == ["sound", "a, b"] * 6 + ["sound"] * 2


def test_weights_are_named_as_not_used(tmp_path):
    rows = [f"{dense(x)},{n}, {{0.5}}" for x, n in zip(VALUES, NUMBERS, strict=True)]
    rows[0] = f"{{{sparse(VALUES[0])}}}, {{3}}"
    with pytest.warns(UserWarning, match="weights of the rows are not used"):
        train = load(arff(tmp_path, [*STEPS, "@attribute class {0,1}"], rows)).train
    np.testing.assert_array_equal(train.inputs[..., 0], VALUES)


def test_strings_are_texts(tmp_path):
    attributes = ["@attribute sent date", "@attribute text string", "@attribute class {ham,spam}"]
    rows = [rf"?,'Café {n}, \"now\"\nor never',{('ham', 'spam')[n % 2]}" for n in range(12)]
    assert load(arff(tmp_path, attributes, rows)).train.inputs[3] == 'Café 3, "now"\nor never'


def test_dates_order_the_rows_of_a_series(tmp_path):
    attributes = [
        "@attribute id integer",
        "@attribute time DATE \"dd.MM.yyyy 'at' HH:mm\"",
        "@attribute level real",
        "@attribute class {0,1}",
    ]
    rows = [
        f"{row},'{20 - month}.{month + 1:02}.2020 at 08:30',{VALUES[row, month]:.2f},{row % 2}"
        for row in range(12)
        for month in reversed(range(10))
    ]
    train = load(arff(tmp_path, attributes, rows), series_column="id").train
    np.testing.assert_array_equal(train.inputs[..., 0], VALUES)


def test_a_relational_attribute_holds_a_row_for_each_channel(tmp_path):
    attributes = ["@attribute 'the bag' relational", *STEPS, "@end 'the bag'"]
    attributes.append("@attribute class {ü,ö}")
    rows = [rf'"{dense(x)}\n{{{sparse(2 * x)}}}",{"üö"[n % 2]}' for n, x in enumerate(VALUES)]
    train = load(arff(tmp_path, attributes, rows)).train
    np.testing.assert_array_equal(train.inputs, np.stack([VALUES, 2 * VALUES], axis=2))
    for row in (f"'{dense(VALUES[0])}',ü", "{1 ö}", "'',ü"):
        with pytest.raises(kc.InputError, match="as many channels"):
            load(arff(tmp_path, attributes, [*rows, row]))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f"{dense(VALUES[0])},1,1", "12 values for 11"),
        (f"{dense(VALUES[0])},2", "'2' is not declared"),
        (f"{dense(VALUES[0])},'1", "stray"),
        (f"oops,{dense(VALUES[0, 1:])},1", "oops"),
        ("{11 1}", "out of range"),
        ("{-1 1}", "stray"),
        ("{0 1, 2}", "stray"),
    ],
)
def test_a_bad_row_is_refused_by_number(tmp_path, row, cause):
    with pytest.raises(kc.InputError, match=f"Row 16 of .*{cause}"):
        load(arff(tmp_path, [*STEPS, "@attribute class {0,1}"], [row]))


def test_a_small_sparse_file_cannot_fill_the_memory(tmp_path):
    attributes = [f"@attribute v{n} numeric" for n in range(2000)]
    with pytest.raises(kc.InputError, match="2,000 columns"):
        load(arff(tmp_path, attributes, ["{}"] * 2000))


def element(kind, content):
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)


def matrix(sort, *parts):
    return element(14, element(6, struct.pack("<II", sort, 0)) + b"".join(parts))


def save_v7(file, arrays, objects):
    """An object is a reference into a nameless array at the file's end."""
    savemat(file, arrays, do_compression=True)
    reference = element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    reference = matrix(13, element(5, struct.pack("<2i", 6, 1)), element(1, b""), reference)
    with file.open("ab") as stream:
        for name, sort in objects.items():
            names = (element(1, text.encode()) for text in (name, "MCOS", sort))
            stream.write(matrix(17, *names, reference))
        if objects:
            size = element(5, struct.pack("<2i", 1, 8))
            stream.write(matrix(9, size, element(1, b""), element(2, bytes(8))))


def save_v73(file, arrays, objects):
    with h5py.File(file, "w", userblock_size=512) as opened:
        for name, array in arrays.items():
            stored = opened.create_dataset(name, data=np.atleast_2d(array).T)
            stored.attrs["MATLAB_class"] = np.bytes_("double")
        for name, sort in objects.items():
            stored = opened.create_dataset(name, data=np.array([[0xDD000000, 2, 1, 1, 1, 1]], "u4"))
            stored.attrs.update(MATLAB_class=np.bytes_(sort), MATLAB_object_decode=3)


@pytest.mark.parametrize("save", [save_v7, save_v73])
class TestMatlab:
    def test_images_keep_their_one_channel_and_a_split_its_one_example(self, tmp_path, save):
        arrays = {"x_train": TILES[1:], "y_train": NUMBERS[1:], "x_test": TILES[:1], "y_test": [0]}
        save(file := tmp_path / "a.mat", arrays, {})
        data = load(file)
        assert data.kind == "image"
        np.testing.assert_array_equal(np.vstack([data.test.inputs, data.train.inputs]), TILES)
        assert load(file, kind="signal").train.inputs.shape == (11, 9, 7)

    def test_an_inner_axis_of_one_is_dropped(self, tmp_path, save):
        save(file := tmp_path / "a.mat", {"X": VALUES[:, None], "y": NUMBERS[:, None]}, {})
        np.testing.assert_array_equal(load(file).train.inputs[..., 0], VALUES)

    def test_objects_are_named_as_not_used(self, tmp_path, save):
        objects = {"author": "string", "taken": "datetime"}
        save(file := tmp_path / "a.mat", {"X": VALUES, "y": NUMBERS}, objects)
        with pytest.warns(UserWarning, match="the array 'author', 'taken' is not used"):
            np.testing.assert_array_equal(load(file).train.inputs[..., 0], VALUES)

    @pytest.mark.parametrize("sort", ["string", "categorical"])
    def test_an_object_is_refused_as_labels(self, tmp_path, save, sort):
        save(file := tmp_path / "a.mat", {"X": VALUES[:6]}, {"y": sort})
        with pytest.raises(kc.InputError, match=r"y of .*MATLAB object.*cellstr"):
            load(file)
