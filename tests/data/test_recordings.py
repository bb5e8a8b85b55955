"""A file for each signal, in class folders or listed in a table."""

import struct
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy.io import wavfile

import keras_capsules as kc
from keras_capsules.data.signals import RECORDING_SUFFIXES, each_signal

pytestmark = pytest.mark.quick

LABELS = ["fan"] * 3 + ["pump"] * 3
RNG = np.random.default_rng(0)
SIGNALS = [RNG.uniform(-0.9, 0.9, (30 + 3 * row, 3)).round(3) for row in range(6)]


def frame(x, rate=50):
    return pd.DataFrame(
        {"time": np.arange(len(x)) / rate, "x": x[:, 0], "y": x[:, 1], "z": x[:, 2]}
    )


def named(x, row=0):
    return {f"X{row}_{name}": x[:, at] for at, name in enumerate("abc")} | {"rpm": 1797}


def save_hdf5(file, x, tick=1):
    with h5py.File(file, "w") as opened:
        opened["take/acc"], opened["take/time"] = x, tick * np.arange(len(x))


def long_table(x):
    return frame(x).melt("time", var_name="channel")


def with_preamble(file, x):
    file.write_text("Model: DSO-2,,,\nRate,50\n\n,acc,acc,acc\n" + frame(x).to_csv(index=False))


WRITERS = {
    "plain.csv": lambda file, x: frame(x).to_csv(file, index=False),
    "indexed.csv": lambda file, x: frame(x).to_csv(file),
    "numbered.csv": lambda file, x: pd.DataFrame(x).to_csv(file, index=False),
    "backwards.csv": lambda file, x: frame(x)[::-1].to_csv(file, index=False),
    "german.csv": lambda file, x: frame(x).to_csv(file, index=False, sep=";", decimal=","),
    "long.csv": lambda file, x: long_table(x).to_csv(file, index=False),
    "preamble.csv": with_preamble,
    "notes.csv": lambda file, x: frame(x).assign(notes="").to_csv(file, index=False),
    "notes.xlsx": lambda file, x: frame(x).assign(notes="", event="").to_excel(file, index=False),
    "padded.csv": lambda f, x: f.write_text(
        "Date,2024-03-01,Rate,50,Hz\n" + "".join(f"{a},{b},{c},,\n" for a, b, c in x)
    ),
    "settings.csv": lambda file, x: file.write_text(
        "Date,2024-03-01,Rate,50\nDevice,X2,Site,a\ntime,x,y,z\ns,g,g,g\n"
        + frame(x).to_csv(index=False, header=False)
    ),
    "units.csv": lambda f, x: frame(x).rename(columns={"time": "Time [s]"}).to_csv(f, index=False),
    "commas.txt": lambda f, x: pd.DataFrame(x).to_csv(
        f, sep=" ", decimal=",", header=False, index=False
    ),
    "bare.csv": lambda file, x: np.savetxt(file, x, delimiter=","),
    "spaces.txt": np.savetxt,
    "sentence.txt": lambda file, x: np.savetxt(
        file, x, header=f"Taken on a {'very ' * len(x)}hot day"
    ),
    "comment.txt": lambda file, x: np.savetxt(file, frame(x), header="time x y z"),
    "tabs.tsv": lambda file, x: frame(x).to_csv(file, index=False, sep="\t"),
    "typed.parquet": lambda file, x: frame(x).to_parquet(file),
    "sheet.xlsx": lambda file, x: frame(x).to_excel(file, index=False),
    "array.npy": np.save,
    "named.npz": lambda file, x: np.savez(file, **named(x)),
    "named.mat": lambda file, x: scipy.io.savemat(file, named(x)),
    "nested.h5": save_hdf5,
    "float.wav": lambda file, x: wavfile.write(file, 8000, x.astype("float32")),
}


def saved(folder, name="array.npy", write=None, signals=SIGNALS):
    files = [folder / label / f"{row}-{name}" for row, label in enumerate(LABELS)]
    for file, signal in zip(files, signals, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        (write or WRITERS[name])(file, signal)
    return files


def load(source, **options):
    return kc.data.load(source, validation_split=0, **options)


def assert_holds(data, signals=SIGNALS, tolerance=1e-6):
    assert data.kind == "signal"
    assert [data.class_names[label] for label in data.train.labels] == LABELS
    for found, signal in zip(each_signal(data.train.inputs), signals, strict=True):
        np.testing.assert_allclose(found, signal.reshape(len(signal), -1), atol=tolerance)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_signals(tmp_path, name):
    saved(tmp_path, name)
    assert_holds(load(tmp_path))


def test_each_suffix_of_a_recording_has_a_reader():
    assert set(RECORDING_SUFFIXES) <= set(kc.data.SUFFIXES)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("column.txt", np.savetxt),
        ("row.txt", lambda file, x: np.savetxt(file, x[None])),
        ("row.csv", lambda file, x: np.savetxt(file, x[None], delimiter=",")),
        ("titled.txt", lambda file, x: np.savetxt(file, x, header=f"take {len(x)}\n12000")),
        ("headed.csv", lambda file, x: pd.DataFrame({"volts": x}).to_csv(file, index=False)),
        ("commas.txt", lambda file, x: file.write_text("\n".join(map(str, x)).replace(".", ","))),
        ("row.npy", lambda file, x: np.save(file, x[None])),
        ("own.mat", lambda file, x: scipy.io.savemat(file, {f"take{len(x)}": x})),
    ],
)
def test_one_channel_may_be_a_column_or_a_row(tmp_path, name, write):
    signals = [np.append(x[:, 0], 0.012) for x in SIGNALS]
    saved(tmp_path, name, write, signals)
    assert_holds(load(tmp_path), signals)


def test_text_files_of_words_stay_texts_and_token_ids_are_a_doubt(tmp_path):
    saved(tmp_path / "words", "a.txt", lambda file, x: file.write_text(f"Order {len(x)} is late"))
    assert load(tmp_path / "words").kind == "text"
    saved(tmp_path / "ids", "a.txt", lambda file, x: file.write_text(f"12 {len(x)} 7 7 301\n"))
    with pytest.raises(kc.InputError, match="--kind signal or --kind text"):
        load(tmp_path / "ids")
    assert load(tmp_path / "ids", kind="text").kind == "text"
    assert load(tmp_path / "ids", kind="signal").train.inputs.shape == (6, 5, 1)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
def test_sound_of_any_depth_is_brought_to_one_scale(tmp_path, dtype):
    half = 2 ** (np.iinfo(dtype).bits - 1)

    def write(file, x):
        wavfile.write(file, 8000, np.round((x + (dtype == "uint8")) * half).astype(dtype))

    saved(tmp_path, "a.WAV", write)
    (tmp_path / "fan" / "notes.txt").write_text("Recorded indoors.")
    with pytest.warns(UserWarning, match="notes.txt"):
        assert_holds(data := load(tmp_path), tolerance=1 / half + 1e-6)
    assert "a rate of 8,000" in str(data)


def test_channels_are_matched_by_name(tmp_path):
    files = saved(tmp_path, "plain.csv")
    frame(SIGNALS[4])[["z", "time", "x", "y"]].rename(columns=str.upper).to_csv(
        files[4], index=False
    )
    assert_holds(data := load(tmp_path))
    assert "the channels 'x', 'y', 'z', at a rate of 50" in str(data)


@pytest.mark.parametrize("note", ["", "start"])
@pytest.mark.parametrize("ending", [",\n", "\n"])
def test_an_empty_column_does_not_hide_the_names_of_the_others(tmp_path, note, ending):
    def write(file, x, order="xyz"):
        table = frame(x)[[*order]].assign(notes=[note] + [""] * (len(x) - 1))
        file.write_text(table.to_csv(index=False, lineterminator="\n").replace(",\n", ending))

    write(saved(tmp_path, "a.csv", write)[4], SIGNALS[4], "zxy")
    assert_holds(load(tmp_path))


@pytest.mark.parametrize(
    ("name", "columns"),
    [("plain.csv", ["z", "x"]), ("array.npy", [2, 0]), ("float.wav", ["2", "0"])],
)
def test_input_columns_picks_channels(tmp_path, name, columns):
    saved(tmp_path, name)
    assert_holds(load(tmp_path, input_columns=columns), [x[:, [2, 0]] for x in SIGNALS])


def test_a_pattern_picks_arrays_whose_names_differ_by_file(tmp_path):
    files = saved(tmp_path, "a.mat", lambda file, x: scipy.io.savemat(file, named(x, len(x))))
    with pytest.raises(kc.InputError, match=r"1-a.mat has 3 channels \('x33_a'.*--input-columns"):
        load(tmp_path)
    assert_holds(load(tmp_path, input_columns="X*"))
    assert_holds(load(tmp_path, input_columns="*_b"), [x[:, 1] for x in SIGNALS])
    with pytest.raises(kc.InputError, match=r"'\*_d' picks no array .*0-a.mat, which holds 'rpm'"):
        load(tmp_path, input_columns="*_d")
    x = SIGNALS[3]
    scipy.io.savemat(files[3], {"X7_a": x[:, 0], "X7_b": x[:, 1], "X7_d": x[:, 2]})
    with pytest.raises(kc.InputError, match=r"3-a.mat has 3 channels .*'x7_d'"):
        load(tmp_path, input_columns="X*")
    scipy.io.savemat(files[3], named(x) | {"X0_c": x[1:, 2]})
    with pytest.raises(kc.InputError, match=r"3-a.mat differ in length.*--input-columns"):
        load(tmp_path, input_columns="X*")


def test_a_pattern_of_names_leaves_a_later_file_without_any_whole(tmp_path):
    saved(tmp_path / "train", "named.mat")
    saved(tmp_path / "test", signals=[x[::-1, 1] for x in SIGNALS])
    test = load(tmp_path, input_columns="*_b").test
    np.testing.assert_allclose(test.inputs[5, :, 0], SIGNALS[5][::-1, 1], atol=1e-6)


@pytest.mark.parametrize("error", ["#DIV/0!", "#NAME?", "#N/A"])
@pytest.mark.parametrize("row", ["{},0.5", "0.5,{}"])
def test_a_failed_formula_in_the_first_step_is_refused_and_not_skipped(tmp_path, error, row):
    def write(file, x):
        steps = (f"{a},{b}" for a, b in x[:, :2])
        file.write_text("\n".join(["x,y", row.format(error), *steps]))

    saved(tmp_path, "a.csv", write)
    with pytest.raises(kc.InputError, match=r"Row 2 of .*0-a.csv"):
        load(tmp_path)


def test_the_order_of_the_axes_is_asked_for(tmp_path):
    saved(tmp_path, signals=[x.T for x in SIGNALS])
    with pytest.raises(kc.InputError, match=r"0-array.npy.*--channels-first"):
        load(tmp_path)
    assert_holds(load(tmp_path, channels_first=True))


def test_a_column_that_may_be_the_time_is_a_doubt(tmp_path):
    saved(tmp_path, "a.txt", lambda file, x: np.savetxt(file, frame(x)))
    with pytest.raises(kc.InputError, match=r"0-a.txt.*rises evenly.*--time-column 0"):
        load(tmp_path)
    assert_holds(load(tmp_path, time_column="0"))
    saved(folder := tmp_path / "named", "a.npz", lambda f, x: np.savez(f, t=x[:, 0], acc=x))
    with pytest.raises(kc.InputError, match=r"'t' of .*0-a.npz may be no channel"):
        load(folder)
    assert_holds(load(folder, input_columns="acc"))


def changed(x, value):
    return np.concatenate([x[:9], np.full((1, *x.shape[1:]), value), x[9:]])


def compressed(file, x):
    content = bytearray(file.read_bytes())
    content[20:22] = struct.pack("<H", 0x11)  # IMA ADPCM
    file.write_bytes(content)


def by_clock(x):
    return frame(x).assign(time=[f"08:00:{step / 50:06.3f}" for step in range(len(x))])


def to_csv(table, file):
    table.to_csv(file, index=False)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("array.npy", lambda f, x: np.save(f, x[:, :2]), "has 2 channels, but .*0-array.npy has 3"),
        ("array.npy", lambda f, x: np.save(f, changed(x, np.nan)), "NaN or infinity, at step 9"),
        ("array.npy", lambda f, x: np.save(f, changed(x, np.inf)), "NaN or infinity.*Fill"),
        ("array.npy", lambda f, x: np.save(f, x + 1j), "two channels"),
        ("array.npy", lambda f, x: np.save(f, x[:0]), "must be numbers of shape"),
        ("array.npy", lambda f, x: f.write_bytes(f.read_bytes()[:-9]), "cannot be read"),
        ("plain.csv", lambda f, x: to_csv(frame(x).assign(w=x[:, 0]), f), "has 4 channels"),
        ("plain.csv", lambda f, x: to_csv(frame(x).rename(columns={"z": "w"}), f), "'w'.*'z'"),
        ("plain.csv", lambda f, x: to_csv(frame(x, 100), f), "rate of 100 .* has 50. Resample"),
        ("plain.csv", lambda f, x: to_csv(frame(x).drop(range(9, 14)), f), "gap in 'time'"),
        ("plain.csv", lambda f, x: to_csv(frame(changed(x, np.nan)), f), "must be a finite"),
        ("plain.csv", lambda f, x: f.write_text(f.read_text().replace("0.0,", "n/a,")), "'n/a'"),
        ("plain.csv", lambda f, x: to_csv(frame(x[:0]), f), "no steps"),
        ("plain.csv", lambda f, x: to_csv(by_clock(x).drop(range(9, 14)), f), "gap in 'time'"),
        ("nested.h5", lambda f, x: save_hdf5(f, x, 0.5), "rate of 2 .* has 1. Resample"),
        ("named.npz", lambda f, x: np.savez(f, **named(x), time=np.arange(len(x)) ** 9), "gap"),
        ("named.mat", lambda f, x: scipy.io.savemat(f, {"take": named(x)}), "a struct"),
        ("named.npz", lambda f, x: np.savez(f, **named(x), fs=5, d=x[:, 0]), "has 4 channels"),
        ("float.wav", lambda f, x: wavfile.write(f, 8001, x), "8001 Hz, but .* 8000. Resample"),
        ("float.wav", lambda f, x: f.write_bytes(f.read_bytes()[:-24]), "truncated.*PCM"),
        ("float.wav", lambda f, x: f.write_bytes(f.read_bytes()[:-5]), "truncated.*PCM"),
        ("float.wav", lambda f, x: f.write_bytes(f.read_bytes()[:30]), "truncated.*PCM"),
        ("float.wav", lambda f, x: f.write_bytes(b""), "no WAV file"),
        ("float.wav", compressed, "compressed.*ADPCM.*PCM"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, name, spoil, message):
    spoil(saved(tmp_path, name)[4], SIGNALS[4])
    with pytest.raises(kc.InputError, match=f"4-{name}.*{message}"):
        load(tmp_path)


def test_a_blank_line_in_a_lone_column_is_a_gap(tmp_path):
    files = saved(tmp_path, "a.txt", np.savetxt, [x[:, 0] for x in SIGNALS])
    files[0].write_text(files[0].read_text() + "\n\n")
    assert_holds(load(tmp_path), [x[:, 0] for x in SIGNALS])
    files[2].write_text(files[2].read_text().replace("\n", "\n\n", 1))
    with pytest.raises(kc.InputError, match=r"Row 2 of .*2-a.txt has ''"):
        load(tmp_path)


def test_uneven_times_can_be_ignored(tmp_path):
    to_csv(frame(SIGNALS[4], 3), saved(tmp_path, "plain.csv")[4])
    assert_holds(load(tmp_path, time_column=""))


def test_other_splits_are_held_to_the_training_files(tmp_path):
    saved(tmp_path / "train", "float.wav")
    saved(tmp_path / "test", "a.wav", lambda file, x: wavfile.write(file, 4000, x[::-1]))
    with pytest.raises(kc.InputError, match=r"0-a.wav has a rate of 4000 Hz, but .*0-float.wav"):
        load(tmp_path)
    with pytest.raises(kc.InputError, match="but the training recordings have 8000"):
        load(tmp_path / "train", test=tmp_path / "test")


@pytest.mark.parametrize("options", [{}, {"kind": "signal"}, {"text_column": "take"}])
def test_a_table_lists_recordings_with_their_labels_and_groups(tmp_path, options):
    files = [file.relative_to(tmp_path) for file in saved(tmp_path, "plain.csv")]
    people = ["ann", "bob", "cy"] * 2
    rows = {"age": [31, 45, 52] * 2, "kg": range(60, 66), "take": files, "subject": people}
    to_csv(pd.DataFrame(rows | {"label": LABELS}), table := tmp_path / "index.csv")
    data = load(table, input_columns=["y", "z"], **options)
    assert_holds(data, [x[:, 1:] for x in SIGNALS])
    assert list(data.train.groups) == people
    (tmp_path / files[3]).unlink()
    with pytest.raises(FileNotFoundError, match=r"Row 5 .*3-plain.csv.*no such recording"):
        load(table, **options)


def test_paths_in_memory_and_in_a_list_without_a_header(tmp_path):
    files = saved(tmp_path)
    assert_holds(load((files, LABELS)))
    assert_holds(load((list(map(str, files)), LABELS)))
    assert_holds(load(pd.DataFrame({"file": list(map(str, files)), "label": LABELS})))
    lines = (f"{file.name} {label}\n" for file, label in zip(files, LABELS, strict=True))
    for file in files:
        file.rename(tmp_path / file.name)
    Path(tmp_path, "list.txt").write_text("".join(lines))
    assert_holds(load(tmp_path / "list.txt"))


def test_a_wide_table_of_features_keeps_them_as_its_inputs():
    features = pd.DataFrame(RNG.normal(size=(6, 9))).add_prefix("mfcc")
    table = features.assign(filename=[f"{row}.wav" for row in range(6)], label=LABELS)
    assert_holds(load(table, input_columns="mfcc*"), features.to_numpy())


def test_other_inputs_go_before_a_column_of_recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = {"audio": list(map(str, saved(Path()))), "label": LABELS}
    said = table | {"transcription": [f"it is {row} past ten" for row in range(6)]}
    wide = table | {f"t{step}": RNG.normal(size=6) for step in range(9)}
    assert load(said).kind == "text"
    assert load(wide).train.inputs.shape == (6, 9, 1)
    for source in (said, wide):
        assert_holds(load(source, text_column="audio"))


def test_a_file_cannot_have_two_labels(tmp_path):
    files = saved(tmp_path)
    with pytest.raises(kc.InputError, match=r"0-array.npy is listed again with another label"):
        load(([*files, files[0]], [*LABELS, "pump"]))


@pytest.mark.parametrize(
    "arrays",
    [
        lambda x: {"X": x, "y": np.arange(len(x)) % 2},
        lambda x: {"x": x[:, 0], "y": np.ones(len(x))},
        lambda x: {"acc": x, "clock": np.cumsum(1 + x[:, 0])},
    ],
)
def test_an_array_of_labels_or_times_is_never_a_channel_unasked(tmp_path, arrays):
    saved(tmp_path, "a.npz", lambda file, x: np.savez(file, **arrays(x)))
    with pytest.raises(kc.InputError, match=r"0-a.npz.*--input-columns"):
        load(tmp_path)
    assert load(tmp_path, input_columns="*").kind == "signal"


def test_rates_are_compared_wherever_they_are_stated(tmp_path):
    def write(file, x):
        with h5py.File(file, "w") as opened:
            opened["acc"] = x
            opened["acc"].attrs.update({"fs": len(x)} if len(x) > 30 else {})

    saved(tmp_path, "a.h5", write)
    with pytest.raises(kc.InputError, match=r"2-a.h5 has a rate of 36 Hz, but .*1-a.h5 have 33"):
        load(tmp_path)


def test_a_lone_comma_and_a_first_row_of_whole_numbers_are_doubts(tmp_path):
    halves = [np.arange(len(x)) % 5 + 500.5 for x in SIGNALS]
    saved(
        tmp_path / "a",
        "a.txt",
        lambda f, x: f.write_text("\n".join(map(str, x)).replace(".", ",")),
        halves,
    )
    with pytest.raises(kc.InputError, match=r"'500,5', may be two numbers"):
        load(tmp_path / "a")
    assert_holds(load(tmp_path / "a", delimiter=";"), halves)
    saved(tmp_path / "b", "a.csv", lambda f, x: to_csv(pd.DataFrame(x, columns=[660, 880, 940]), f))
    with pytest.raises(kc.InputError, match="may be a header or a step"):
        load(tmp_path / "b")
    assert_holds(load(tmp_path / "b", header=True))


def test_how_a_table_of_paths_is_saved_says_nothing_of_the_recordings(tmp_path):
    lines = (f"{x};{y}\n" for x, y in zip(saved(tmp_path, "plain.csv"), LABELS, strict=True))
    (table := tmp_path / "list.csv").write_text("".join(lines))
    assert_holds(load(table, delimiter=";", header=False))
