"""In a table of numbers, a column is an input unless its name or an argument says otherwise."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import keras_capsules as kc
from support import normal

pytestmark = pytest.mark.quick

LABELS = ["ripe", "green"] * 6
STEPS = normal(12, 12).astype(float).round(3)
CHANNELS = normal(12, 10, 2).astype(float).round(3)


def load(source, **options):
    return kc.data.load(source, validation_split=0, **options)


def assert_holds(examples, signals):
    np.testing.assert_array_equal(examples.inputs, np.atleast_3d(signals).astype("float32"))
    assert [examples.class_names[label] for label in examples.labels] == LABELS


def wide(names=tuple(f"s{n}" for n in range(12)), **others):
    return pd.DataFrame(STEPS, columns=list(names)).assign(label=LABELS, **others)


def long(signals=CHANNELS, **others):
    frame = pd.DataFrame(signals.reshape(120, -1), columns=["left", "right"])
    columns = {name: list(cells) * 12 for name, cells in others.items()}
    return frame.assign(take=np.arange(12).repeat(10), label=np.repeat(LABELS, 10), **columns)


def backwards(frame):
    return frame[::-1].sort_values("take", kind="stable")


@pytest.fixture
def saved(tmp_path):
    def save(frame, **options):
        frame.to_csv(file := tmp_path / "table.csv", **{"index": False, **options})
        return file

    return save


@pytest.mark.parametrize(
    "names",
    [
        [f"{n / 8:g}" for n in range(12)],
        [f"{1600 - n / 2:g} cm-1" for n in range(12)],
        [f"X{n / 4:g}".replace(".", "_") for n in range(12)],
        [f"{1.5**-n:.2E}" for n in range(12)],
        [f"{n - 4}ms" for n in range(12)],
        [f"month{(n + 8) % 12 + 1}" for n in range(12)],
        ["a", "b", "c"] * 4,
    ],
    ids=lambda names: names[1],
)
def test_steps_keep_the_order_of_the_file_whatever_their_names(saved, names):
    with pytest.warns(UserWarning, match="in the training data too"):
        data = load(file := saved(wide(names)), test=file)
    assert_holds(data.train, STEPS)
    assert_holds(data.test, STEPS)


@pytest.mark.parametrize(
    ("column", "cells", "doubt"),
    [
        ("now", STEPS[:, 0] * 2, "is named unlike the numbered columns"),
        ("s12", range(500, 512), "counts the rows"),
        ("s12", [1, 2, 4, 7, 8, 9, 15, 16, 20, 21, 22, 30], "counts the rows"),
        ("Unnamed: 13", STEPS[:, 0] * 2, "has no name"),
        ("target", STEPS[:, 0] * 2, "is named like labels"),
    ],
)
def test_a_doubt_is_refused_and_either_answer_settles_it(column, cells, doubt):
    frame = wide(**{column: cells})
    with pytest.raises(kc.InputError, match=f"{doubt}.*--input-columns.*'s0..s11' takes only"):
        load(frame, label_column="label")
    data = load(frame, label_column="label", input_columns="s0..s11")
    assert_holds(data.train, STEPS)
    assert "not used: " in str(data)
    both = load(frame, label_column="label", input_columns=["s0..s11", 13])
    assert_holds(both.train, np.column_stack([STEPS, cells]))


def test_names_give_roles_and_the_summary_lists_them(saved):
    split = ["train"] * 10 + ["test"] * 2
    frame = wide(scan_id=range(12), patient=np.arange(12) // 2, split=split, farm=list("AB") * 6)
    data = load(saved(frame, index=True))
    np.testing.assert_array_equal(data.train.inputs[..., 0], STEPS[:10].astype("float32"))
    roles = "labels in 'label'; not used: '0', 'scan_id', 'farm'; groups in 'patient'; splits in"
    assert roles in str(data)


def test_the_summary_shows_values_and_not_a_blank_margin():
    pixels = np.zeros((12, 64), int)
    pixels[:, 30:33] = np.arange(36).reshape(12, 3) * 7 % 200 + 1
    frame = pd.DataFrame(pixels).add_prefix("pixel").assign(label=LABELS)
    summary = str(load(frame))
    assert "Example: […, 0, 1, 8, 15, 0, 0, …] has" in summary
    assert "'pixel2' … 'pixel61', 'pixel62', 'pixel63' (64 columns)" in summary


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["failed"] * 11 + ["0.5"], "Row 2 .*'failed' in column 'e'"),
        ([f"{n},250.5" for n in range(1, 13)], "thousands separator ','"),
        ([f"{n} kg" for n in range(12)], "'0 kg' in column 'e'"),
    ],
)
def test_no_column_is_dropped_for_its_values(saved, cells, cause):
    with pytest.raises(kc.InputError, match=f"{cause}.*--input-columns"):
        load(saved(wide("abcdefghijkl", e=cells)))


def test_a_row_of_totals_is_no_signal():
    frame = wide()
    frame.loc[12] = [*STEPS.sum(axis=0).round(3), "Summe"]
    with pytest.raises(kc.InputError, match=r"Row 13 .* total of the rows above"):
        load(frame)


def test_decimal_commas_in_the_header_too_leave_the_delimiter_clear(saved):
    frame = wide(f"{n},5" for n in range(12))
    assert_holds(load(saved(frame, sep=";", decimal=",", float_format="%.3f")).train, STEPS)


def test_a_table_without_columns_is_refused(tmp_path):
    (tmp_path / "empty.arff").touch()
    for source in (pd.DataFrame(), tmp_path / "empty.arff"):
        with pytest.raises(kc.InputError, match="no columns"):
            load(source)


def test_a_step_that_is_blank_in_every_row_is_a_gap(saved):
    with pytest.raises(kc.InputError, match="'' in column 's4'"):
        load(saved(wide(s4=np.nan)))


def test_remarks_beside_numbered_columns_may_be_the_inputs_too():
    frame = wide(remark=[f"picked on day {n}" for n in range(12)])
    with pytest.raises(kc.InputError, match=r"'remark', 's0'.*--text-column.*--input-columns"):
        load(frame)
    assert_holds(load(frame, input_columns="S*").train, STEPS)
    assert load(frame, text_column="remark").kind == "text"


def test_input_columns_takes_names_numbers_patterns_and_ranges(saved):
    for chosen, steps in [
        (["s3", "S1"], [3, 1]),
        (range(2, 5), [2, 3, 4]),
        ("s1*", [1, 10, 11]),
        (["s5..s3", "s9"], [5, 4, 3, 9]),
    ]:
        assert_holds(load(wide(), input_columns=chosen).train, STEPS[:, steps])
    numbered = wide().assign(label=[1, 0] * 6)
    assert load(saved(numbered, header=False), input_columns="*").train.inputs.shape == (12, 12, 1)
    assert load((wide().drop(columns="label"), LABELS), input_columns="s?").train.inputs.size == 120
    for options, cause in [
        ({"input_columns": "acc*"}, "picks no column"),
        ({"input_columns": ["s1", "s99"]}, "no columns named 's99'"),
        ({"input_columns": ["s1", "label"], "label_column": "label"}, "must be different"),
        ({"input_columns": "*", "text_column": "s1"}, "Give one"),
        ({"time_column": "s1"}, "Give `series_column` too"),
    ]:
        with pytest.raises(kc.InputError, match=cause):
            load(wide(), **options)
    with pytest.raises(kc.InputError, match="applies only to a table"):
        load((STEPS, LABELS), input_columns="*")


@pytest.mark.parametrize("chosen", [range(12), range(1, 13), "0..11", "1..12"])
def test_in_a_header_of_numbers_names_and_positions_are_not_mixed(chosen):
    frame = wide(map(str, range(12))).iloc[:, [12, *range(12)]]
    assert_holds(load(frame, input_columns=chosen).train, STEPS)


def test_a_later_table_is_read_by_the_names_that_a_pattern_picked():
    later = wide(extra=1.5).iloc[:, ::-1].assign(s0=STEPS[:, 0] + 1)
    np.testing.assert_array_equal(
        load(wide(), input_columns="*", test=later).test.inputs[:, 1:, 0], STEPS[:, 1:].astype("f")
    )
    with pytest.raises(kc.InputError, match="column 's3', which the table lacks"):
        load(wide(), input_columns="*", test=later.drop(columns="s3"))


@pytest.mark.parametrize(
    ("name", "cells", "doubt"),
    [
        ("T", [21.5, 20, 23, 22, 20, 19, 25, 24, 21, 22], "may be a time or a measurement"),
        ("Steps", [9, 0, 3, 7, 7, 1, 12, 4, 0, 2], "may be a time or a measurement"),
        ("voltage", np.arange(10) / 4, "rises evenly within every signal"),
        ("gain", [2] * 10, "is constant within every signal"),
    ],
)
def test_a_long_table_s_measurement_neither_goes_nor_sorts_the_rows(name, cells, doubt):
    frame = long(**{name: cells})
    with pytest.raises(kc.InputError, match=f"'{name}' {doubt}.*--input-columns.*--time-column"):
        load(frame, series_column="take")
    whole = np.dstack([CHANNELS, np.tile(cells, (12, 1))])
    assert_holds(load(frame, series_column="take", input_columns="*").train, whole)
    data = load(frame, series_column="take", input_columns=["left", "right"])
    assert_holds(data.train, CHANNELS)
    assert f"not used: '{name}'" in str(data)
    again = load(frame, schema=asdict(data.train.schema))
    assert_holds(again.train, CHANNELS)


@pytest.mark.parametrize(
    "times",
    [
        {"time": [f"2023-10-29T02:5{n}:00+02:00" for n in range(5)]
         + [f"2023-10-29T02:0{n}:00+01:00" for n in range(5)]},
        {"Timestamp": pd.date_range("2023-01-01", periods=10, freq="ms", tz="Asia/Tokyo")},
        {"time": [1_700_000_000_000_000_000 + n for n in range(10)]},
        {"time": pd.to_timedelta(range(0, 100, 10), "h")},
        {"date": [f"2024/{n + 3}/1 8:00" for n in range(10)]},
        {"time_ms": [n**2 for n in range(10)]},
        {"time": ["23:00", "23:30", *(f"0{n}:00" for n in range(8))],
         "date": ["2023-05-01"] * 2 + ["2023-05-02"] * 8},
    ],
)  # fmt: skip
def test_times_order_the_rows(saved, times):
    frame = backwards(long(**times))
    for source in (frame, saved(frame)):
        assert_holds(load(source, series_column="take").train, CHANNELS)


def test_a_coarse_clock_may_repeat():
    frame = long(time=np.arange(10) // 4).assign(row_id=range(120))
    assert_holds(load(frame, series_column="take").train, CHANNELS)


def test_a_stated_time_column_is_kept_for_later_tables():
    frame = backwards(long(tick=range(10)))
    later = frame.assign(left=frame["left"] + 1)
    data = load(frame, series_column="take", time_column="tick")
    assert_holds(data.train, CHANNELS)
    assert "times in 'tick'" in str(data)
    found = load(later, schema=asdict(data.train.schema)).train
    np.testing.assert_array_equal(found.inputs[..., 1], data.train.inputs[..., 1])


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ([f"{n + 1:02}/03/2024" for n in range(10)], "Row 1 .*'01/03/2024'"),
        ([f"2024-03-01T08:00:0{n}Z" for n in range(9)] + ["late"], "Row 10 .*'late'"),
        (pd.to_timedelta([0, None, *range(2, 10)], "s"), "Row 2 .* in 'time'"),
        ([0, 1, 2, None, *range(4, 10)], "Row 4 .* in 'time'"),
        ([f"{(n + 20) % 24:02}:00:00" for n in range(10)], "goes back .* midnight"),
    ],
)
def test_times_that_cannot_be_ordered_are_refused(times, cause):
    with pytest.raises(kc.InputError, match=f"{cause}.*--time-column ''"):
        load(long(time=times), series_column="take")
    assert_holds(load(long(time=times), series_column="take", time_column="").train, CHANNELS)


def test_a_column_of_channels_says_where_each_value_belongs():
    frame = long(time=range(10)).melt(["take", "label", "time"], var_name="channel")
    by_time = frame.sort_values(["take", "time", "channel"], ascending=[True, True, False])
    for source in (frame, by_time):
        data = load(source, series_column="take")
        assert_holds(data.train, CHANNELS)
    for changed, cause in [
        (frame[:-1], "too few or too many rows of the 'channel' 'right'"),
        (frame.assign(time=frame["time"] + (frame["channel"] == "left") / 2), "same times"),
        (by_time.rename(columns={"channel": "side"}), "'side' may say which channel"),
        (frame.drop(columns="time").rename(columns={"channel": "side"}), "name it 'channel'"),
        (frame.rename(columns={"channel": "side"}), "repeats the 'time' 0"),
    ]:
        with pytest.raises(kc.InputError, match=cause):
            load(changed, series_column="take")
    with pytest.raises(kc.InputError, match="'channel' 'top', which the training table lacks"):
        load(frame.replace({"left": "top"}), schema=asdict(data.train.schema))


def test_a_long_table_follows_the_channels_of_training_frames():
    frames = [pd.DataFrame(x[:, ::-1], columns=["right", "left"]) for x in CHANNELS]
    schema = asdict(load((frames, LABELS)).train.schema)
    melted = long(time=range(10)).melt(["take", "label", "time"], var_name="channel")
    for frame in (long(), melted):
        assert_holds(load(frame, series_column="take", schema=schema).train, CHANNELS[..., ::-1])


def test_a_schema_of_an_earlier_release_still_orders_rows_by_their_step():
    series = {"column": "take", "inputs": ["left", "right"], "rows_are_channels": False}
    schema = {"input_columns": ["signal"], "label_columns": ["label"], "series": series}
    assert_holds(load(backwards(long(step=range(10))), schema=schema).train, CHANNELS)
