"""Signals as they are stored: in either order of axes, of several lengths, or in many rows."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.data.examples import input_hashes
from keras_capsules.data.signals import lengths_of

pytestmark = pytest.mark.quick

RNG = np.random.default_rng(0)
LABELS = ["up", "down"] * 6
EVEN = RNG.normal(size=(12, 20, 3)).round(3).astype("float32")
RAGGED = [x[: 9 + row] for row, x in enumerate(EVEN)]


def load(source, **options):
    return kc.data.load(source, validation_split=0, **options)


def assert_holds(data, signals):
    train = data.train
    assert [train.class_names[label] for label in train.labels] == LABELS
    for found, steps, signal in zip(train.inputs, lengths_of(train.inputs), signals, strict=True):
        np.testing.assert_array_equal(found[:steps], np.reshape(signal, (len(signal), -1)))


def written(folder, name, lines):
    (file := folder / name).write_text("\n".join(lines) + "\n")
    return file


def listed(values, mark=","):
    return mark.join(f"{value:.3f}" for value in values)


def by_step(signals=RAGGED):
    rows = [
        {"recording": f"r{row}", "time": step / 50, **dict(zip("xyz", values, strict=True))}
        | {"label": LABELS[row]}
        for row, signal in enumerate(signals)
        for step, values in enumerate(signal)
    ]
    return pd.DataFrame(rows)


def by_channel():
    rows = [
        [row, "xyz"[channel], *EVEN[row, :, channel], LABELS[row]]
        for channel in range(3)
        for row in range(12)
    ]
    return pd.DataFrame(rows, columns=["sample", "channel", *map("t{}".format, range(20)), "class"])


@pytest.mark.parametrize("steps", [16, 20])
def test_more_channels_than_steps_are_refused_until_the_order_is_stated(tmp_path, steps):
    turned = EVEN[:, :steps].swapaxes(1, 2)
    np.savez(file := tmp_path / "x.npz", x_train=turned, y_train=LABELS)
    with pytest.raises(kc.InputError, match=r"\(channels, steps\).*--channels-first"):
        load(file, kind="signal")
    assert_holds(load(file, channels_first=True), EVEN[:, :steps])
    assert_holds(load(file, kind="signal", channels_first=False), turned)


def test_a_list_may_hold_signals_of_several_lengths():
    assert_holds(load((RAGGED, LABELS)), RAGGED)
    assert_holds(load(([x[:, 0] for x in RAGGED], LABELS)), [x[:, 0] for x in RAGGED])
    assert_holds(load(([x.T for x in RAGGED], LABELS), channels_first=True), RAGGED)
    with pytest.raises(kc.InputError, match=r"only their steps may differ.*--channels-first"):
        load(([x.T for x in RAGGED], LABELS))
    assert "signals of 9 to 20 steps and 3 channels" in str(load((RAGGED, LABELS)))


def test_a_data_set_may_yield_signals_of_several_lengths():
    spec = tf.TensorSpec((None, 3)), tf.TensorSpec((), tf.string)
    pairs = list(zip(RAGGED, LABELS, strict=True))
    data = load(tf.data.Dataset.from_generator(pairs.__iter__, output_signature=spec))
    assert sorted(lengths_of(data.train.inputs)) == list(range(9, 21))


def test_a_signal_is_known_again_whatever_its_padding():
    alone, among = (load((signals, LABELS[: len(signals)])) for signals in (RAGGED[:4], RAGGED))
    assert input_hashes(alone.train).tolist() == input_hashes(among.train)[:4].tolist()


@pytest.mark.parametrize("place", [(3, 4), (3, 19, 0), (3, slice(None))])
def test_a_gap_is_refused(place):
    signals = EVEN.copy()
    signals[place] = np.nan
    with pytest.raises(kc.InputError, match="index 3 holds NaN"):
        load((signals, LABELS))


def test_one_signal_that_would_pad_all_the_others_is_refused_at_once():
    with pytest.raises(kc.InputError, match="Cut the longest"):
        load(([np.zeros(10**6), *np.ones((2000, 4))], [0, 1, 2] * 667))


@pytest.mark.parametrize("blank", ["NaN", "nan", "", "NA"])
@pytest.mark.parametrize("header", [False, True])
def test_blank_cells_at_the_end_of_a_row_are_padding(tmp_path, blank, header):
    lines = [",".join(["label", *map("t{}".format, range(20))])] * header
    for label, x in zip(LABELS, RAGGED, strict=True):
        lines.append(",".join([label, listed(x[:, 0]), *[blank] * (20 - len(x))]))
    assert_holds(load(written(tmp_path, "a.csv", lines)), [x[:, 0] for x in RAGGED])
    lines[-2] = lines[-2].rpartition(",")[0] + ",oops"
    with pytest.raises(kc.InputError, match="oops"):
        load(written(tmp_path, "a.csv", lines))


@pytest.mark.parametrize("negative", ["\N{MINUS SIGN}{}", "({})", "{}-"])
def test_a_channel_with_odd_minus_signs_is_refused_and_not_dropped(tmp_path, negative):
    lines = ["series,x,y,label"] + [
        f"s{row // 10},{row % 7}.5,{negative.format(row % 3 + 0.5)},{row // 10 % 2}"
        for row in range(80)
    ]
    with pytest.raises(kc.InputError, match=r"Row 2 .* in column 'y'"):
        load(written(tmp_path, "a.csv", lines), series_column="series")


def test_one_long_signal_among_many_keeps_its_last_steps(tmp_path):
    lines = [
        f"{row % 2}\t{listed(RNG.normal(size=9), chr(9))}" + "\tNaN" * 40 for row in range(999)
    ]
    lines[500] = "1\t" + listed(RNG.normal(size=49), "\t")
    assert lengths_of(load(written(tmp_path, "a.tsv", lines)).train.inputs)[500] == 49


def test_a_cell_may_list_any_number_of_steps():
    series = [x[:, 0] for x in RAGGED]
    assert_holds(load({"values": [x.tolist() for x in series], "label": LABELS}), series)


def test_rows_that_share_an_id_are_refused_until_they_are_said_to_be_steps(tmp_path):
    by_step().to_csv(file := tmp_path / "steps.csv", index=False)
    with pytest.raises(kc.InputError, match="--series-column recording"):
        load(file)
    data = load(file, series_column="recording")
    assert_holds(data, RAGGED)
    assert "'x', 'y', 'z', a row for each step of a 'recording'" in str(data)


def test_steps_are_put_in_the_order_of_their_times():
    frame = by_step().sort_values("time", ascending=False).sort_values("recording", kind="stable")
    frame = frame.sort_values("recording", key=lambda ids: ids.str[1:].astype(int), kind="stable")
    assert_holds(load(frame, series_column="recording"), RAGGED)
    frame["time"] = pd.to_datetime(frame["time"], unit="s").astype(str)
    assert_holds(load(frame, series_column="recording"), RAGGED)


def test_what_only_counts_or_describes_the_rows_is_a_doubt():
    frame = by_step().rename(columns={"time": "clock"})
    frame["age"] = frame["recording"].str[1:].astype(int) + 30
    with pytest.raises(kc.InputError, match=r"'clock' rises evenly.*'age' is constant.*'x\.\.z'"):
        load(frame, series_column="recording")
    assert_holds(load(frame, series_column="recording", input_columns="x..z"), RAGGED)


def test_rows_may_be_channels_in_any_order():
    with pytest.raises(kc.InputError, match=r"--series-column sample.*--channels-first"):
        load(by_channel())
    with pytest.raises(kc.InputError, match="more channels than steps"):
        load(by_channel(), series_column="sample")
    frame = by_channel().iloc[[*range(24, 36), *range(24)]]
    assert_holds(load(frame, series_column="sample", channels_first=True), EVEN)
    with pytest.raises(kc.InputError, match="lacks the 'channel' 'y'"):
        load(frame.iloc[:-1], series_column="sample", channels_first=True)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [("label", "down", "another 'label'"), ("time", 0.0, "repeats the 'time'"), ("x", None, "'x'")],
)
def test_a_row_that_does_not_fit_its_signal_is_refused_by_number(column, value, cause):
    frame = by_step()
    frame.loc[4, column] = value
    with pytest.raises(kc.InputError, match=f"Row 5 .*{cause}"):
        load(frame, series_column="recording")


def ts_lines(is_labelled=True):
    rows = [
        ":".join([*map(listed, x.T), *[y] * is_labelled])
        for x, y in zip(RAGGED, LABELS, strict=True)
    ]
    return ["# A comment", "@problemName A", f"@classLabel {is_labelled} up down", "@data", *rows]


def test_a_ts_file_is_read_with_its_channels_and_lengths(tmp_path):
    assert_holds(load(written(tmp_path, "a.ts", ts_lines())), RAGGED)
    with pytest.raises(kc.InputError, match=r"Rename it to end in \.ts"):
        load(written(tmp_path, "a.txt", ts_lines()))


def test_of_a_split_in_several_formats_the_ts_file_is_read(tmp_path):
    written(tmp_path, "A_TRAIN.ts", ts_lines())
    written(tmp_path, "A_TRAIN.arff", [])
    written(tmp_path, "A_TEST.ts", ts_lines()[:6])
    with pytest.warns(UserWarning, match="in the training data too"):
        assert_holds(load(tmp_path), RAGGED)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,2:3,4:up", "2 channels"),
        ("1,2:3:4,5:up", "equally long"),
        ("1,?,3:1,2,3:1,2,3:up", "NaN"),
        ("1,2:3,4:5,6", "2 channels"),
    ],
)
def test_a_bad_row_of_a_ts_file_is_refused_by_number(tmp_path, row, cause):
    with pytest.raises(kc.InputError, match=f"Row 17 .*{cause}"):
        load(written(tmp_path, "a.ts", [*ts_lines(), row]))


def test_an_arff_file_has_a_step_in_each_attribute_or_a_channel_in_each_related_row(tmp_path):
    steps = [f"@attribute att{step} numeric" for step in range(20)]
    end = ["@attribute target {up,down}", "@data"]
    rows = [
        ",".join([listed(x[:, 0]), *"?" * (20 - len(x)), y])
        for x, y in zip(RAGGED, LABELS, strict=True)
    ]
    flat = written(tmp_path, "a.arff", ["@relation a", *steps, *end, *rows])
    assert_holds(load(flat), [x[:, 0] for x in RAGGED])
    rows = [
        "'" + "\\n".join(map(listed, x.T)) + f"',{y}" for x, y in zip(EVEN, LABELS, strict=True)
    ]
    lines = ["@relation a", "@attribute bag relational", *steps, "@end bag", *end, *rows]
    assert_holds(load(written(tmp_path, "b.arff", lines)), EVEN)
    with pytest.raises(kc.InputError, match="cannot be read"):
        load(written(tmp_path, "c.arff", ["@relation a", *steps, *end, "1,2,up"]))


def test_a_run_reads_new_signals_as_it_read_its_own(tmp_path):
    def trained(name, source, **options):
        return kc.train(load(source, **options), tmp_path / name, epochs=1, verbose=False)

    run = trained("steps", by_step(), series_column="recording")
    scores = run.predict(RAGGED)["scores"]
    unlabelled = by_step().drop(columns="label")[["z", "time", "y", "x", "recording"]]
    unlabelled.to_csv(table := tmp_path / "new.csv", index=False)
    for source in (unlabelled, table, written(tmp_path, "a.ts", ts_lines(False))):
        np.testing.assert_allclose(run.predict(source)["scores"], scores, atol=1e-5)
        run.predict_table(source, out := tmp_path / "out.csv", overwrite=True, verbose=False)
        assert pd.read_csv(out)["predicted_label"].tolist() == LABELS
    assert [row["label"] for row in run.predict_rows(RAGGED)] == LABELS
    assert run.evaluate(by_step().assign(x=lambda frame: frame.x + 1e-3))["accuracy"] == 1

    run = trained("turned", ([x.T for x in RAGGED], LABELS), channels_first=True)
    for source in ([x.T for x in RAGGED], RAGGED):
        np.testing.assert_allclose(run.predict(source)["scores"], scores, atol=1e-5)
    np.testing.assert_allclose(run.predict(RAGGED[0].T)["scores"], scores[:1], atol=1e-5)


def test_a_test_table_may_have_more_steps_where_the_lengths_differ(tmp_path):
    for name, signals in {"train": RAGGED[:4], "test": RAGGED[4:]}.items():
        frame = pd.DataFrame([x[:, 0] for x in signals]).add_prefix("t")
        frame.assign(label=LABELS[: len(frame)]).to_csv(tmp_path / f"{name}.csv", index=False)
    for data in (load(tmp_path), load(tmp_path / "train.csv", test=tmp_path / "test.csv")):
        assert lengths_of(data.test.inputs).tolist() == list(range(13, 21))
