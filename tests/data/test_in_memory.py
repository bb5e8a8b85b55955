"""What pandas, NumPy and sktime hold in memory is read by its names, with its gaps."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf

import keras_capsules as kc
from support import assert_close, normal, stripes

pytestmark = pytest.mark.quick

GAITS = ["walk", "trot", "gallop"] * 4
AXES = ["surge", "sway", "heave"]
SIGNALS = normal(12, 15, 3) + 3 * np.eye(3, dtype="float32")[np.arange(12) % 3, None]
RAGGED = [x[: 9 + row % 5] for row, x in enumerate(SIGNALS)]
NEW = SIGNALS + 0.01


def load(source, **options):
    return kc.data.load(source, validation_split=0, **options)


def named(examples):
    return [examples.class_names[label] for label in examples.labels]


def frames(signals, turn=0):
    """Each has its columns in another order than the one before."""
    tables = (pd.DataFrame(x, columns=AXES) for x in signals)
    return [x[list(np.roll(AXES, row + turn))] for row, x in enumerate(tables)]


def last_masked(signals):
    """The last three steps of the second signal hold a fill value, under a mask."""
    filled = np.array(signals)
    filled[1, -3:] = -32767
    return np.ma.masked_equal(filled, -32767)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = load((frames(SIGNALS), pd.get_dummies(GAITS)))
    return kc.train(data, tmp_path_factory.mktemp("gaits") / "run", epochs=1, verbose=False)


ONE_HOT = {
    "pandas": pd.get_dummies,
    "floats": lambda y: pd.get_dummies(y, dtype=float),
    "nullable": lambda y: pd.get_dummies(y).convert_dtypes(),
    "polars": lambda y: pl.from_pandas(pd.get_dummies(y)),
    "arrow": lambda y: pa.table(pd.get_dummies(y, dtype=int)),
}


@pytest.mark.parametrize("form", ONE_HOT)
@pytest.mark.parametrize("rows", [[0, 1, 2], [1, 0], [3, 0]], ids=["all", "two", "one"])
def test_one_hot_columns_are_matched_by_name(form, rows):
    gaits = [GAITS[row] for row in rows]
    later = ONE_HOT[form](pd.Categorical(gaits, list(dict.fromkeys(gaits))))
    data = load((SIGNALS, ONE_HOT[form](GAITS)), test=(NEW[rows], later))
    assert data.class_names == ["gallop", "trot", "walk"]
    assert (named(data.train), named(data.test)) == (GAITS, gaits)


def test_class_names_order_one_hot_columns_or_rename_them():
    hot, names = pd.get_dummies(GAITS), ["walk", "canter", "trot", "gallop"]
    data = load((SIGNALS, hot), class_names=names)
    assert (data.class_names, named(data.train)) == (names, GAITS)
    with pytest.raises(kc.InputError, match=r"classes 'walk', 'trot'\. Rename them"):
        load((SIGNALS, hot), class_names=["walk", "trot"])
    hot, names = hot.add_prefix("is_"), ["gallop", "trot", "walk"]
    data = load((SIGNALS, hot), class_names=names, test=(NEW, hot.iloc[:, ::-1]))
    assert named(data.train) == named(data.test) == GAITS
    numbered = pd.get_dummies(np.arange(12) % 3)[[2, 0, 1]]
    assert named(load((SIGNALS, numbered), class_names=GAITS[:3]).train) == GAITS


def test_named_columns_are_taken_in_order_for_classes_that_have_only_numbers(capsys):
    hot = pd.get_dummies(GAITS)
    data = load((SIGNALS, hot.to_numpy()), test=(NEW, hot))
    assert data.test.labels.tolist() == data.train.labels.tolist()
    assert "in that order" in capsys.readouterr().err


def test_a_frame_of_labels_may_have_several_a_row():
    marks = pd.DataFrame({"lame": [1, 1, 0] * 4, "fast": [0, 1, 1] * 4})
    data = load((SIGNALS, marks), test=(NEW, marks[["fast", "lame"]]))
    assert data.class_names == ["lame", "fast"]
    np.testing.assert_array_equal(data.test.labels, marks)
    words = pd.DataFrame({"gait": GAITS, "ground": ["sand", "turf"] * 6})
    assert load((SIGNALS, words)).class_names == ["gallop", "sand", "trot", "turf", "walk"]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_the_columns_of_each_signal_s_frame_are_matched_by_name(convert):
    train, test = (list(map(convert, x)) for x in (frames(RAGGED), frames(NEW, turn=1)))
    data = load((train, GAITS), test=(test, GAITS))
    np.testing.assert_array_equal(data.train.inputs, load((RAGGED, GAITS)).train.inputs)
    np.testing.assert_array_equal(data.test.inputs, NEW)


def test_later_frames_follow_the_channels_of_a_long_table():
    table = pd.DataFrame(SIGNALS.reshape(-1, 3), columns=AXES)
    table = table.assign(horse=np.arange(12).repeat(15), label=np.repeat(GAITS, 15))
    data = load(table, series_column="horse", test=(frames(NEW, turn=1), GAITS))
    np.testing.assert_array_equal(data.test.inputs, NEW)


@pytest.mark.parametrize("columns", [["surge", "sway", "roll"], ["surge", "sway", "sway"]])
def test_a_frame_with_other_channels_is_refused(columns):
    signals = [*frames(SIGNALS[:11]), pd.DataFrame(SIGNALS[11], columns=columns)]
    with pytest.raises(kc.InputError, match=r"Example 12 has the columns.*'heave'.*to_numpy"):
        load((signals, GAITS))


def test_a_run_matches_channels_and_classes_by_name(run):
    run, expected = kc.load_run(run.path), run.predict(NEW)
    assert expected["label"].tolist() == GAITS
    later = frames(NEW, turn=1)
    assert_close(run.predict(later)["scores"], expected["scores"])
    assert_close(run.predict(later[0])["scores"], expected["scores"][:1])
    assert [row["label"] for row in run.predict_rows(later)] == GAITS
    assert run.evaluate((later, pd.get_dummies(GAITS).iloc[:, ::-1]))["accuracy"] == 1
    assert run.evaluate((later[::3], pd.get_dummies(GAITS[::3])))["accuracy"] == 1


MASKED = {
    "array": lambda x: (x, GAITS),
    "integers": lambda x: (x.round().astype("int16"), GAITS),
    "list": lambda x: (list(x), GAITS),
    "ragged": lambda x: ([x[0, :-1], *x[1:]], GAITS),
    "lists of steps": lambda x: ([list(signal) for signal in x], GAITS),
    "column": lambda x: (pd.Series(list(x)), GAITS),
    "cells of a frame": lambda x: pd.DataFrame({"x": list(x[..., 0]), "label": GAITS}),
    "cells of a dictionary": lambda x: {"x": list(x[..., 0]), "label": GAITS},
}


@pytest.mark.parametrize("form", MASKED)
def test_what_a_mask_hides_is_missing(form):
    signals = load(MASKED[form](last_masked(SIGNALS))).train.inputs
    assert np.isnan(signals[1]).all(axis=1).tolist() == [False] * 12 + [True] * 3
    with pytest.raises(kc.InputError, match=r"holds NaN|finite number"):
        load(MASKED[form](last_masked(SIGNALS)[:, ::-1]))


def test_masked_pixels_and_labels_are_refused():
    images, one = stripes(12)[0], np.arange(12) == 4
    hidden = np.ma.array(images, mask=np.broadcast_to(one[:, None, None, None], images.shape))
    for inputs in (hidden, list(hidden), hidden.astype("uint16")):
        with pytest.raises(kc.InputError, match="NaN or infinity, first at index 4"):
            load((inputs, GAITS))
    for labels in (GAITS, np.arange(12) % 3):
        with pytest.raises(kc.InputError, match=r"Example 5 has (no label|the label nan)"):
            load((SIGNALS, np.ma.array(labels, mask=one)))


@pytest.mark.filterwarnings("ignore:A signal has 12 steps")
def test_a_run_answers_no_masked_value(run, image_run):
    masked = last_masked(NEW)
    expected = run.predict(masked.filled(np.nan))
    for inputs in (masked, list(masked)):
        assert_close(run.predict(inputs)["scores"], expected["scores"])
        assert [row["label"] for row in run.predict_rows(inputs)] == GAITS
    with pytest.raises(kc.InputError, match="NaN"):
        image_run.predict(np.ma.masked_greater(stripes(2)[0], 100))


COMPLEX = {
    "array": lambda: (SIGNALS * 1j, GAITS),
    "ragged": lambda: ([*RAGGED[1:], RAGGED[0] + 1j], GAITS),
    "lists": lambda: ([(x * 1j).tolist() for x in RAGGED], GAITS),
    "column": lambda: (pd.Series([x * 1j for x in RAGGED]), GAITS),
    "frames": lambda: (frames([x * 1j for x in RAGGED]), GAITS),
    "tensors": lambda: ([tf.constant(x * 1j) for x in RAGGED], GAITS),
    "table": lambda: pd.DataFrame(SIGNALS[..., 0] * 1j).assign(label=GAITS),
    "images": lambda: (stripes(12)[0] * 1j, GAITS),
    "labels": lambda: (SIGNALS, np.arange(12) % 2 * 1j),
    "tf.data": lambda: tf.data.Dataset.from_tensor_slices((SIGNALS * 1j, GAITS)),
}


@pytest.mark.parametrize("form", COMPLEX)
def test_complex_numbers_are_refused(form):
    with pytest.raises(kc.InputError, match=r"Complex .* two channels"):
        load(COMPLEX[form]())


def test_a_run_answers_no_complex_signal(run):
    for answer in (run.predict, lambda inputs: list(run.predict_rows(inputs))):
        with pytest.raises(kc.InputError, match="two channels"):
            answer([x + 1j for x in RAGGED])


HORSES = [7, 7, 8, 8, *[None] * 8]
GROUPS = {
    "None": HORSES,
    "NaN": np.array(HORSES, float),
    "NA": pd.Series(HORSES, dtype="Int64"),
    "NaT": pd.to_datetime(HORSES, unit="D"),
    "null": pa.array(HORSES),
    "masked": np.ma.masked_equal([7, 7, 8, 8, *[-1] * 8], -1),
    "blank": ["None", "None", "nan", "nan", *[" "] * 8],
}


@pytest.mark.parametrize("form", GROUPS)
def test_a_row_with_a_missing_group_is_in_none(form):
    groups = load((SIGNALS, GAITS, GROUPS[form])).train.groups.tolist()
    assert groups[4:] == [""] * 8
    assert "" != groups[0] == groups[1] != groups[2] == groups[3] != ""


def test_a_series_in_each_cell_is_refused_with_a_conversion_that_works(image_run):
    cells = {name: [pd.Series(x[:, at]) for x in RAGGED] for at, name in enumerate(AXES)}
    frame, conversion = pd.DataFrame(cells), "[np.column_stack(row) for row in frame.to_numpy()]"
    for read, source in [
        (load, (frame, GAITS)),
        (load, frame.assign(label=GAITS)),
        (image_run.predict, frame),
    ]:
        with pytest.raises(kc.InputError, match=f"^The column 'surge'.*{re.escape(conversion)}"):
            read(source)
    converted = load((eval(conversion, {"np": np, "frame": frame}), GAITS))
    np.testing.assert_array_equal(converted.train.inputs, load((RAGGED, GAITS)).train.inputs)
