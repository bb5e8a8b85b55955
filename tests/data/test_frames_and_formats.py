"""Data frames, Hugging Face's files, and the formats that are no plain table."""

import io
import json

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from datasets import Dataset
from PIL import Image
from scipy.io import savemat

import keras_capsules as kc
from keras_capsules.data.examples import fingerprint
from keras_capsules.data.readers.formats import FORMATS
from support import normal, stripes

pytestmark = pytest.mark.quick

TEXTS = [f"the {dish} was {how}" for dish in ("soup", "pie", "fish", "tea") for how in "abc"]
MOODS = ["sour", "glad", "flat"]
NUMBERS = [n % 3 for n in range(12)]
LABELS = [MOODS[n] for n in NUMBERS]
COLUMNS = {"table": list(range(12)), "text": TEXTS, "label": LABELS}
IMAGES = stripes(12)[0]


def load(source, **options):
    return kc.data.load(source, validation_split=0, **options)


def pairs(examples):
    return [
        (x, examples.class_names[y]) for x, y in zip(examples.inputs, examples.labels, strict=True)
    ]


def hub_table(columns, **features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table(columns, metadata=metadata)


def as_png(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


class OnlyAStream:
    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table(COLUMNS).__arrow_c_stream__(requested_schema)


FRAMES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas with an index": lambda: pd.DataFrame(COLUMNS, [f"a row {n}" for n in range(12)]),
    "pandas categories": lambda: pd.DataFrame(COLUMNS).astype({"label": "category"}),
    "polars": lambda: pl.DataFrame(COLUMNS | {"seen": [["x"], []] * 6}),
    "polars categories": lambda: pl.DataFrame(COLUMNS).cast({"label": pl.Categorical}),
    "arrow": lambda: pa.concat_tables([pa.table(COLUMNS)[:5], pa.table(COLUMNS)[5:]]),
    "hugging face": lambda: Dataset.from_dict(COLUMNS),
    "any stream": OnlyAStream,
    "lists by name": lambda: COLUMNS,
    "inputs and labels apart": lambda: (pd.DataFrame({"text": TEXTS}), pd.Series(LABELS)),
    "columns": lambda: (pl.Series(TEXTS), pl.Series(LABELS)),
}


@pytest.mark.filterwarnings("ignore:.*holds texts too")
@pytest.mark.parametrize("form", FRAMES)
def test_a_data_frame_reads_as_its_file_does(form):
    assert pairs(load(FRAMES[form]()).train) == list(zip(TEXTS, LABELS, strict=True))


def test_a_frame_s_faults_are_named():
    with pytest.raises(kc.InputError, match="Row 3 of the table has no label"):
        load(pd.DataFrame(COLUMNS | {"label": [0, 1, None] * 4}))
    with pytest.raises(kc.InputError, match=r"column note.*one type of value"):
        load(pd.DataFrame(COLUMNS | {"note": [1, "a", 2.5] * 4}))
    with pytest.raises(kc.InputError, match="no rows"):
        load(pd.DataFrame(COLUMNS)[:0])


def test_frames_by_the_names_of_their_splits():
    frame = pd.DataFrame(COLUMNS)
    with pytest.warns(UserWarning, match="'unsupervised' is not read"):
        data = load({"train": frame[:9], "test": frame[9:], "unsupervised": frame})
    assert data.test.inputs.tolist() == TEXTS[9:]


def test_a_later_frame_s_numbers_are_taken_by_name():
    frame = pd.DataFrame(normal(12, 12), columns=[f"t{n}" for n in range(12)])
    moved = frame[sorted(frame.columns)] + 1
    for source in (lambda x: x.assign(label=LABELS), lambda x: (x, LABELS)):
        data = load(source(frame), test=source(moved))
        np.testing.assert_array_equal(data.test.inputs, data.train.inputs + 1)
        with pytest.raises(kc.InputError, match="column 't3', which the table lacks"):
            load(source(frame), test=source(moved.rename(columns={"t3": "t12"})))


def test_the_names_of_classes_in_the_metadata(tmp_path):
    named = {"names": MOODS, "_type": "ClassLabel"}
    table = hub_table({"text": TEXTS, "label": NUMBERS}, label=named)
    pq.write_table(table, tmp_path / "train.parquet")
    pq.write_table(
        hub_table({"text": ["a b"], "label": [-1]}, label=named), tmp_path / "test.parquet"
    )
    with pytest.warns(UserWarning, match="not used for testing"):
        found = [load(source).train for source in (tmp_path, Dataset(table))]
    for train in found:
        assert (train.class_names, train.labels.tolist()) == (MOODS, NUMBERS)
    assert load(table, class_names=["x", "y", "z"]).train.labels.tolist() == NUMBERS
    several = hub_table({"text": TEXTS, "labels": [[0, 2], [1]] * 6}, labels={"feature": named})
    assert (load(several).class_names, load(several).train.labels[0].tolist()) == (MOODS, [1, 0, 1])


@pytest.mark.parametrize("cell", ["bytes", "bytes and path", "path"])
def test_images_in_a_table_s_cells(tmp_path, cell):
    cells = list(map(as_png, IMAGES))
    if cell == "path":
        for number, content in enumerate(cells):
            (tmp_path / f"{number}.png").write_bytes(content)
    if cell != "bytes":
        cells = [
            {"bytes": None if cell == "path" else x, "path": f"{n}.png"}
            for n, x in enumerate(cells)
        ]
    pq.write_table(
        pa.table({"name": TEXTS, "photo": cells, "label": LABELS}), tmp_path / "a.parquet"
    )
    data = load(tmp_path / "a.parquet")
    np.testing.assert_array_equal(np.asarray(data.train.inputs), IMAGES)
    assert "images of 8×11×3" in str(data)


def test_a_broken_image_in_a_cell_is_named_by_its_row():
    with pytest.raises(kc.InputError, match="Row 2 of the table cannot be read as an image"):
        load({"image": [as_png(IMAGES[0]), b"none"], "label": [0, 1]})


def test_opened_pictures_train_as_their_files_do():
    found = load(([Image.fromarray(x).convert("RGBA") for x in IMAGES], LABELS)).train
    assert fingerprint(found) == fingerprint(load((IMAGES, LABELS)).train)


def test_a_clone_s_splits_are_found_in_its_folder_and_their_shards_are_joined(tmp_path):
    (folder := tmp_path / "plain_text").mkdir()
    (tmp_path / "README.md").touch()
    names = ["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001-9fa3"]
    for name, start in zip(names, (0, 4, 8), strict=True):
        pq.write_table(pa.table(COLUMNS).slice(start, 4), folder / f"{name}.parquet")
    data = load(tmp_path)
    assert (data.train.inputs.tolist(), data.test.inputs.tolist()) == (TEXTS[:8], TEXTS[8:])
    (folder / f"{names[0]}.parquet").unlink()
    with pytest.raises(kc.InputError, match="one of 2 files, but there are 1"):
        load(tmp_path)


def test_times_finer_than_python_s_are_no_obstacle():
    times = pa.array(range(10**18 + 1, 10**18 + 13), pa.timestamp("ns"))
    nested = pa.StructArray.from_arrays([times], ["at"])
    assert len(load(pa.table(COLUMNS | {"seen": times, "more": nested})).train) == 12


CODE_PAGES = {
    "cp1251": ("суп был очень вкусным", "да", "нет"),
    "cp1250": ("zupa była świetna i gorąca", "tak", "źle"),
    "cp1253": ("η σούπα ήταν πολύ καλή", "ναι", "όχι"),
    "cp932": ("スープはとても美味しかった", "良い", "悪い"),
    "gb18030": ("这碗汤非常好喝", "好", "差"),
    "cp1252": ("the soup cost £5", "yes", "no"),
}


@pytest.mark.parametrize("encoding", CODE_PAGES)
def test_a_code_page_is_detected_and_kept(tmp_path, encoding):
    text, *labels = CODE_PAGES[encoding]
    rows = [(f"{text} {n}", labels[n % 2]) for n in range(8)]
    lines = "\n".join(map(",".join, [("text", "label"), *rows]))
    (tmp_path / "a.csv").write_text(lines, encoding)
    train = load(tmp_path / "a.csv").train
    assert (pairs(train), train.schema.encoding) == (rows, encoding)


def test_several_texts_a_row(tmp_path):
    frame = {"answer": TEXTS[::-1], "question": TEXTS, "label": LABELS}
    with pytest.warns(UserWarning, match=r"'answer' .* holds texts too.*--text-column"):
        assert load(frame).train.inputs.tolist() == TEXTS
    test = {"label": ["glad"], "question": ["why"], "answer": [""]}
    data = load(frame, text_column=["question", "answer"], test=test)
    assert data.train.inputs[0] == f"{TEXTS[0]}\n{TEXTS[-1]}"
    assert data.test.inputs.tolist() == ["why\n"]


@pytest.mark.parametrize("layout", ["{}.fasta", "{}/part 1.FA"])
def test_a_fasta_file_for_each_class(tmp_path, layout):
    for name, content in {
        "coding": ">a one\r\nACG\r\nTT\r\n\r\n>b\r\nGG",
        "other": ";x\n>c\nAT\n",
    }.items():
        (file := tmp_path / layout.format(name)).parent.mkdir(exist_ok=True)
        file.write_bytes(content.encode())
    train = load(tmp_path).train
    assert pairs(train) == [("ACGTT", "coding"), ("GG", "coding"), ("AT", "other")]
    assert train.schema.tokens == "3-mers"
    file.write_text("ACGT\n")
    with pytest.raises(kc.InputError, match=r"Row 1 .* must start with >"):
        load(tmp_path)


def test_hdf5_and_matlab_files_are_read_by_the_names_of_their_arrays(tmp_path):
    signals = normal(12, 9)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["train/signals"], file["train/labels"] = signals, LABELS
        file["test_set_x"], file["test_set_y"] = signals[:2] + 1, LABELS[:2]
    savemat(tmp_path / "rows.mat", {"X": signals, "Y": np.array(LABELS, object)})
    with h5py.File(tmp_path / "v73.mat", "w", userblock_size=512) as file:
        for name, array in {"data": signals.T, "labels": np.array([[2.0, 1.0, 0.0] * 4])}.items():
            file.create_dataset(name, data=array).attrs["MATLAB_class"] = np.bytes_("double")
    for name in ("a.h5", "rows.mat", "v73.mat"):
        train = load(tmp_path / name).train
        np.testing.assert_array_equal(train.inputs[..., 0], signals)
        assert train.labels.tolist() == [2, 1, 0] * 4
    assert len(load(tmp_path / "a.h5").test) == 2


@pytest.mark.parametrize("name", ["a.h5", "a.mat"])
def test_a_damaged_file_of_arrays_is_named(tmp_path, name):
    (tmp_path / name).write_text("none")
    with pytest.raises(kc.InputError, match=f"{name} cannot be read"):
        load(tmp_path / name)


def test_sound_that_is_no_wav_is_refused_as_sound(tmp_path):
    for name in MOODS:
        (tmp_path / name).mkdir()
        (tmp_path / name / "take.flac").touch()
    with pytest.raises(kc.InputError, match=r"take.flac is a sound file, but only WAV"):
        load(tmp_path)


@pytest.mark.parametrize("written", [list, " ".join])
def test_a_tag_for_each_word_is_another_task(written):
    frame = {"text": TEXTS, "label": [written(["O", "DISH", "O", tag]) for tag in "AB" * 6]}
    with pytest.raises(kc.InputError, match=r"Row 1 .* each of its words.*model of your own"):
        load(frame)
    assert len(load(frame, task="classification").train) == 12
    with pytest.raises(kc.InputError, match="model of your own"):
        load(frame | {"text": [text.split() for text in TEXTS]})


def test_measurements_are_another_task_and_codes_are_not():
    texts = [f"visit number {n}" for n in range(60)]
    for labels in ([n % 20 / 4 for n in range(60)], [n * 31.7 for n in range(60)]):
        with pytest.raises(kc.InputError, match=r"Row 2 .*of your own.*--task classification"):
            load({"text": texts, "score": labels}, label_column="score")
    assert len(load({"text": texts, "y": labels}, task="classification").class_names) == 60
    codes = [f"{38 + n % 20 * 23}.0{n % 2 + 1}" for n in range(60)]
    assert len(load({"text": texts, "label": codes}).class_names) == 20


@pytest.mark.parametrize(
    ("names", "suffix", "is_flat"),
    [(("Bilder", "Umrisse"), "_seg", True), (("img", "gt"), "", False)],
)
def test_images_beside_their_masks_are_another_task(tmp_path, names, suffix, is_flat):
    for name in names:
        (tmp_path / name).mkdir()
    for number, image in enumerate(IMAGES[:4]):
        Image.fromarray(image).save(tmp_path / names[0] / f"{number}.png")
        mask = Image.fromarray(image[..., 0] > 99 if is_flat else image[::-1])
        mask.save(tmp_path / names[1] / f"{number}{suffix}.png")
    with pytest.raises(kc.InputError, match=r"masks .*model of your own.*--task classification"):
        load(tmp_path)
    assert len(load(tmp_path, task="classification").train) == 8


def test_a_format_is_a_function_and_a_line(tmp_path, monkeypatch, text_run):
    monkeypatch.setitem(FORMATS, ".feather", lambda file, _: pyarrow.feather.read_table(file))
    pyarrow.feather.write_feather(pa.table(COLUMNS), file := tmp_path / "train.feather")
    assert load(tmp_path).train.inputs.tolist() == TEXTS
    assert [row["input"] for row in text_run.predict_rows(file)] == TEXTS
    assert ".feather" in kc.data.SUFFIXES


def test_numbered_columns_that_were_sorted_by_name_keep_their_steps_in_order():
    signals = normal(12, 12)
    frame = pd.DataFrame(signals, columns=[f"t{n}" for n in range(12)]).assign(label=LABELS)
    np.testing.assert_array_equal(load(frame.sort_index(axis=1)).train.inputs[..., 0], signals)
    np.testing.assert_array_equal(load(frame.iloc[:, ::-1]).train.inputs[:, ::-1, 0], signals)


def test_a_stored_minus_zero_is_the_input_that_zero_is():
    signals = [np.where(normal(12, 9) > 0, zero, 0.5).tolist() for zero in (0.0, -0.0)]
    assert len({fingerprint(load({"x": x, "label": LABELS}).train) for x in signals}) == 1
