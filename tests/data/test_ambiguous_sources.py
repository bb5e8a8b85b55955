"""Sources that fit two readings get the right one, a warning, or a refusal that can be settled."""

import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_capsules as kc
from keras_capsules.data.examples import fingerprint
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.sources import read
from support import normal, stripes

pytestmark = pytest.mark.quick

TEXTS = [f"bus number {n} was late again today" for n in range(12)]
LABELS = ["calm", "angry"] * 6
IMAGES, _ = stripes(12, shape=(9, 9, 1))
STEPS = normal(12, 10).astype(float).round(3)
HOT = np.eye(3, dtype=int)[np.arange(12) % 3]
WORDS = [a + b for a in "bcdfghjk" for b in "aeioulmn"]


def load(source, **options):
    return kc.data.load(source, validation_split=0, **options)


def save_images(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in zip(names, IMAGES, strict=False):
        Image.fromarray(image[..., 0]).save(folder / f"{name}.png")


@pytest.fixture
def table(tmp_path):
    def write(*columns, header=None, delimiter=",", name="t.csv"):
        """A column may be a block of several, and `None` is a cell that is not written."""
        rows = [
            [cell for part in row for cell in (part if np.ndim(part) else [part])]
            for row in zip(*columns, strict=True)
        ]
        lines = [
            delimiter.join(str(cell) for cell in row if cell is not None)
            for row in ([header] if header else []) + rows
        ]
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize("names", [("train", "test1"), ("Train_imgs", "Val_imgs", "extra")])
def test_flat_splits_are_no_classes(tmp_path, table, names):
    for name in names:
        save_images(tmp_path / name, range(12))
    file = table(range(12), LABELS, header=["id", "label"], name="truth.csv")
    with pytest.raises(kc.InputError, match=r"named like splits.*'truth\.csv'.*--data-dir"):
        load(tmp_path)
    assert load(file, data_dir=tmp_path / names[0]).class_names == ["angry", "calm"]
    file.unlink()
    assert load(tmp_path, class_names=names).class_names == list(names)


def test_classes_may_be_named_a_little_like_splits_or_like_no_class(tmp_path):
    names = ["no_label", "test tube", "train", "unsupervised"]
    for name in names:
        save_images(tmp_path / name, "a")
    assert load(tmp_path).class_names == names


def test_a_folder_that_is_a_class_in_another_split_is_a_class(tmp_path):
    for split in ("train", "test"):
        for name in ("branded", "unlabelled"):
            save_images(tmp_path / split / name, "a")
    train, _, test = read(tmp_path, ReadOptions())
    later = read(tmp_path / "test", ReadOptions(schema=train.schema)).train
    assert train.class_names == test.class_names == later.class_names == ["branded", "unlabelled"]


def test_a_dataset_that_may_be_batched_or_not_is_refused():
    single = tf.data.Dataset.from_tensor_slices((IMAGES, np.eye(9)[np.arange(12) % 9]))
    batches = tf.data.Dataset.from_tensor_slices((STEPS, [0, 1] * 6)).batch(4, True)
    for dataset in (single, batches):
        with pytest.raises(kc.InputError, match="one example or a batch"):
            load(dataset)
    assert load(single.batch(32)).train.inputs.shape == IMAGES.shape
    assert load(batches.unbatch().batch(32)).train.inputs.shape == (12, 10, 1)


@pytest.mark.parametrize("header", [None, [f"v{n}" for n in range(13)]])
def test_one_hot_columns_do_not_leak_into_a_signal(table, header):
    file = table(STEPS, HOT, header=header)
    with pytest.raises(kc.InputError, match=r"10', .*11', .*12' could be the labels.*them all"):
        load(file)
    train = load(file, label_column=[10, 11, 12]).train
    assert (train.inputs.shape, train.labels.tolist()) == ((12, 10, 1), [0, 1, 2] * 4)


def test_whole_numbers_at_both_ends_are_refused(table):
    file = table([*range(3, 12), 3, 4, 5], STEPS, [0, 1] * 6)
    with pytest.raises(kc.InputError, match="'0', '11' could be the labels"):
        load(file)
    with pytest.warns(UserWarning, match="column '11' .* only whole numbers"):
        assert len(load(file, label_column=0).class_names) == 9


@pytest.mark.filterwarnings("error")
def test_a_subject_among_the_steps_is_named(table):
    file = table(STEPS, [0] * 12, [4, 5, 6] * 4, LABELS, header=[*WORDS[:11], "person", "label"])
    with pytest.warns(UserWarning, match="column 'person' of .*--group-column"):
        load(file)
    assert load(file, group_column="person").train.inputs.shape == (12, 11, 1)


def test_ids_of_images_go_before_the_numbers_beside_them(tmp_path, table):
    ids = [f"case_{n}" for n in range(12)]
    file = table(ids, LABELS, STEPS, header=["case", "label", *WORDS[:10]])
    with pytest.raises(kc.InputError, match=r"Row 2 .* names no image"):
        load(file, data_dir=tmp_path)
    save_images(tmp_path / "scans", ids)
    for options in ({}, {"data_dir": tmp_path / "scans"}, {"kind": "image"}):
        np.testing.assert_array_equal(np.asarray(load(file, **options).train.inputs), IMAGES)
    assert load(file, kind="signal").train.inputs.shape == (12, 10, 1)


@pytest.mark.parametrize("suffix", ["", ".png"])
def test_stating_the_kind_that_a_table_has_changes_nothing(tmp_path, table, suffix):
    save_images(tmp_path, [f"p{n}" for n in range(12)])
    names = [f"p{n}{suffix}" for n in range(12)]
    file = table(names, (normal(12, 64) > 0).astype(int), header=["file", *WORDS])
    assert fingerprint(load(file, kind="image").train) == fingerprint(load(file).train)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("missing", [1, 7])
def test_a_column_that_some_rows_lack_is_no_part_of_the_texts(table, delimiter, missing):
    dates = [None] * missing + [f"2020-05-{n + 10} 08:30" for n in range(12 - missing)]
    file = table(LABELS, TEXTS, dates[::-1], delimiter=delimiter)
    assert load(file).train.inputs.tolist() == TEXTS


@pytest.mark.parametrize("delimiter", ",;")
def test_words_that_some_rows_lack_may_be_a_column_or_a_cut(table, delimiter):
    file = table(LABELS, TEXTS, [*WORDS[:11], None], delimiter=delimiter)
    with pytest.raises(kc.InputError, match="--text-column 1"):
        load(file)
    assert load(file, text_column=1).train.inputs.tolist() == TEXTS
    with pytest.raises(kc.InputError, match="more than 2 cells"):
        load(table(TEXTS, ["sadly", None, None] * 4, [0, 1] * 6, delimiter=delimiter))


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        ([["too late", "wet"], ["cold"], ["wet"]], ["cold", "too late", "wet"]),
        ([[0.0, 1.0, 1.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0]], ["0", "1", "2"]),
        ([[False, True, True], [True, False, False], [False, False, True]], ["0", "1", "2"]),
        ([[7, 12], [3], [12]], ["3", "7", "12"]),
    ],
)
def test_lists_as_numpy_prints_them(table, cells, names):
    file = table(TEXTS, [str(np.array(cell)) for cell in cells] * 4, header=["text", "tags"])
    with pytest.raises(kc.InputError, match=r"Row 2 .*--label-separator ' '"):
        load(file)
    for separator in " ,":
        train = load(file, label_separator=separator).train
        assert train.class_names == names
        assert train.labels.tolist() == [[0, 1, 1], [1, 0, 0], [0, 0, 1]] * 4


@pytest.mark.parametrize(("name", "options"), [("Class", {}), ("gait", {"label_column": "gait"})])
def test_a_label_name_above_labels_makes_a_header(table, name, options):
    steps = np.arange(120).reshape(12, 10) * 5
    assert len(load(table(LABELS, steps, header=[name, *steps[0]]), **options).train) == 12


def test_a_word_to_classify_makes_no_header(table):
    assert load(table(["class", *WORDS[:11]], LABELS)).train.inputs[0] == "class"


@pytest.mark.parametrize("header", [["Testo della recensione", "Voto"], ["Opinia pasażera", "Typ"]])
def test_a_header_of_a_few_words_above_longer_texts(table, capsys, header):
    assert load(table(TEXTS, LABELS, header=header)).train.inputs.tolist() == TEXTS
    assert "row 1 is read as a header" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*in the training data too")
def test_codes_beside_fractions_stay_apart(table):
    codes, header = ["41", "41.0", "41.00", "41.9"], ["text", "label"]
    test = table(TEXTS[:2], codes[1:3], header=header, name="later.csv")
    with pytest.warns(UserWarning, match="count as two classes"):
        data = load(table(TEXTS, codes * 3, header=header), test=test)
    assert sorted(data.class_names) == codes
    assert [data.class_names[label] for label in data.test.labels] == codes[1:3]


def test_one_line_that_looks_like_a_row_is_refused_until_quotes_are_trusted(table):
    text = "I was, in a word, calm\nuntil stop 9"
    file = table([f'"{text}"', *TEXTS[1:]], LABELS, header=["text", "label"])
    with pytest.raises(kc.InputError, match=r"Row 2 .* opens a quote.*--quotes"):
        load(file)
    data = load(file, quotes=True)
    assert data.train.inputs.tolist() == [text, *TEXTS[1:]]


def test_an_object_is_one_label(table):
    records = [{"text": t, "label": {"mood": y}} for t, y in zip(TEXTS, LABELS, strict=True)]
    train = load(table(map(json.dumps, records), name="t.jsonl")).train
    assert train.labels.tolist() == [1, 0] * 6


def test_a_later_split_need_not_have_the_columns_that_training_was_told(tmp_path, table):
    told = {"text_column": "remark", "label_column": ["mood"]}
    table(TEXTS, LABELS, header=["remark", "mood"], name="train.csv")
    test = table(LABELS, TEXTS, header=["label", "text"], name="test.csv")
    splits = read(tmp_path, ReadOptions(**told))
    assert fingerprint(splits.test) == fingerprint(splits.train)
    with pytest.raises(kc.InputError, match="no columns named 'other'"):
        read(test, ReadOptions(text_column="other", schema=splits.train.schema))
    table(range(12), TEXTS, header=["id", "text"], name="test.csv")
    with pytest.warns(UserWarning, match="not used for testing"):
        assert read(tmp_path, ReadOptions(**told)).test is None


@pytest.mark.parametrize("first", [("ok", "other"), ("Thanks", "praise"), ("Spät dran", "calm")])
def test_a_short_first_row_is_no_more_a_header_than_an_example(table, first):
    file = table([first[0], *TEXTS], [first[1], *LABELS])
    with pytest.raises(kc.InputError, match=r"Row 1 .*--header or --no-header"):
        load(file)
    assert load(file, header=True).train.inputs.tolist() == TEXTS
    assert load(file, header=False).train.inputs.tolist() == [first[0], *TEXTS]


@pytest.mark.parametrize("header", [["message", "angry"], ["Nachricht", "angry"]])
def test_a_header_that_shares_a_value_with_its_column_is_refused(table, header):
    with pytest.raises(kc.InputError, match=r"Row 1 .*--header or --no-header"):
        load(table(TEXTS, LABELS, header=header))


@pytest.mark.parametrize(
    "ids",
    [range(100, 112), [7, 3, 12, 1, 9, 5, 2, 11, 8, 4, 10, 6], np.arange(12)[::-1] * 37 + 5000],
)
def test_an_id_among_whole_numbers_is_refused(table, ids):
    steps = (STEPS * 100).astype(int)
    file = table(ids, steps, LABELS)
    for options in ({}, {"kind": "signal"}):
        with pytest.raises(kc.InputError, match=r"'0' counts.*--input-columns.*--group-column 0"):
            load(file, **options)
    for options in ({"group_column": 0}, {"input_columns": "1..10"}):
        np.testing.assert_array_equal(load(file, **options).train.inputs[..., 0], steps)
    assert load(file, input_columns="*").train.inputs.shape == (12, 11, 1)


@pytest.mark.parametrize("cut", [4, 12])
def test_a_number_after_a_text_may_be_its_end(table, cut):
    file = table(LABELS, TEXTS, [*["000", "500"] * (cut // 2), *[None] * (12 - cut)])
    with pytest.raises(kc.InputError, match=r"Row 1 .* may have cut.*--text-column 1"):
        load(file, label_column=0)
    assert load(file, text_column=1, label_column=0).train.inputs.tolist() == TEXTS


def test_an_id_that_happens_to_lack_a_digit_makes_no_header(table):
    ids = [word if n % 5 == 0 else f"{word}{n}" for n, word in enumerate(WORDS[:12])]
    assert len(load(table(TEXTS, LABELS, ids, delimiter="\t")).train) == 12
