"""A data set of signals comes back exactly from any layout, with at most the argument asked for."""

import random
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import keras_capsules as kc

STEP_NAMES = [
    lambda n, _: f"t{n}",
    lambda n, _: f"V{n + 1}",
    lambda n, _: str(n),
    lambda n, _: f"{0.05 * n:.3g}",
    lambda n, _: f"{400 + n / 4:g}",
    lambda n, _: f"{1004 - n} nm",
    lambda n, _: f"{(n - 3) * 4}ms",
    lambda n, _: f"x{0.25 * n:g}".replace(".", "_"),
    lambda n, _: f"{2**n} Hz",
    lambda n, _: f"{n // 2:02}:{n % 2 * 30:02}",
    lambda n, _: f"h{(n + 18) % 24}",
    lambda n, _: f"2024-03-{n + 1:02}",
    lambda n, steps: f"lag_{steps - n}",
    lambda n, steps: f"t-{steps - 1 - n}".removesuffix("-0"),
    lambda n, _: f"{'xyz'[n % 3]}{n // 3}",
]
CHANNEL_NAMES = ["x", "y", "z", "acc (m/s²)", "Fp1", "load_kN", "O2 %", "2", "T", "Steps", "frame"]
CLASSES = [["slow", "fast"], [0, 1, 2], [-1, 1], ["très lent", "fast, worn"]]
TIMES = {
    "time": lambda n: n / 50,
    "Time (s)": lambda n: n**2 / 10,
    "timestamp": lambda n: f"2024-03-01T08:00:{n:02}Z",
    "date": lambda n: f"2024-03-{n + 1:02}",
    "t": lambda n: n,
    "clock": lambda n: 5 * n,
}


class Layout(NamedTuple):
    frame: pd.DataFrame
    given: dict  # What the user passes unasked.
    known: dict  # What the user would answer, if asked.


def wide(rng, signals, labels):
    count, steps, _ = signals.shape
    name = rng.choice(STEP_NAMES)
    inputs = [name(n, steps) for n in range(steps)]
    columns = list(zip(inputs, signals[..., 0].T, strict=True))
    is_family = name is not STEP_NAMES[-1]
    if name in STEP_NAMES[:2] and rng.random() < 0.3:
        columns.sort(key=lambda column: column[0])
    label = rng.choice(["label", "Class", "gait"])
    columns.insert(rng.choice([0, steps]), (label, labels))
    others = [
        ("id", rng.sample(range(1000), count)),
        ("Unnamed: 0", range(count)),
        ("no", range(1, count + 1)),
        ("name", [f"take_{n}" for n in range(count)]),
        *[("age", [rng.randint(20, 80) for _ in range(count)])] * is_family,
    ]
    for other in others:
        if rng.random() < 0.15:
            columns.insert(rng.choice([0, len(columns)]), other)
    known = {"input_columns": inputs, "label_column": label, "header": True}
    return Layout(pd.DataFrame(dict(columns)), {}, known)


def long(rng, signals, labels):
    count, steps, channels = signals.shape
    inputs, time = rng.sample(CHANNEL_NAMES, channels), rng.choice([*TIMES, None])
    frame = pd.DataFrame(signals.reshape(-1, channels), columns=inputs)
    frame.insert(0, "rec", np.repeat([f"r{n}" for n in range(count)], steps))
    frame["label"] = np.repeat(labels, steps)
    if time:
        frame.insert(1, time, [TIMES[time](n) for n in range(steps)] * count)
    if rng.random() < 0.15:
        frame["age"] = np.repeat(range(30, 30 + count), steps)
    if time and inputs == sorted(inputs) and rng.random() < 0.5:
        frame = frame.melt([x for x in frame if x not in inputs], var_name="channel")
        inputs = ["value"]
    if time and rng.random() < 0.5:
        first = frame.drop_duplicates("rec")  # These keep the signals in their order.
        rest = frame.drop(first.index).sample(frac=1, random_state=rng.randrange(100))
        frame = pd.concat([first, rest])
    known = {"input_columns": inputs, "time_column": time or "", "label_column": "label"}
    return Layout(frame, {"series_column": "rec"}, known)


def draw(rng):
    """Returns (the signals, their labels, a layout of them)."""
    is_wide, classes = rng.random() < 0.6, rng.choice(CLASSES)
    shape = (rng.randint(9, 16), rng.randint(10, 20), 1 if is_wide else rng.randint(1, 3))
    signals = np.random.default_rng(rng.randrange(10**6)).normal(size=shape)
    signals = (signals * 500).round() if rng.random() < 0.3 else signals.round(3)
    if not is_wide and rng.random() < 0.1:
        signals[..., 0] = np.arange(shape[1]) + np.arange(shape[0])[:, None]  # A measured ramp.
    labels = [classes[n % len(classes)] for n in range(shape[0])]
    return signals, labels, (wide if is_wide else long)(rng, signals, labels)


def save(rng, frame, folder):
    form = rng.choice(["frame", "parquet", "jsonl", "csv", "csv", "tsv", "german"])
    file = folder / f"table.{form.replace('german', 'csv')}"
    if form == "parquet":
        frame.to_parquet(file, index=False)
    elif form == "jsonl":
        frame.to_json(file, orient="records", lines=True)
    elif form != "frame":
        separator = {"csv": ",", "tsv": "\t", "german": ";"}[form]
        decimal = "," if form == "german" else "."
        frame.to_csv(file, sep=separator, decimal=decimal, index=False, quoting=rng.choice([0, 1]))
    return frame if form == "frame" else file


def read_as_told(source, layout):
    """Passes each argument that a refusal names. Returns (the examples, whether it took any)."""
    told = {}
    while True:
        try:
            return kc.data.load(source, validation_split=0, **layout.given, **told).train, told
        except kc.InputError as error:
            flags = {
                k: v for k, v in layout.known.items() if f"--{k.replace('_', '-')}" in str(error)
            }
            if flags.keys() <= told.keys():
                raise
            told |= flags


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.quick), 1, 2])
def test_a_data_set_comes_back_from_any_layout(tmp_path, seed):
    rng, refused, count = random.Random(seed), 0, 150 if seed else 40
    for _ in range(count):
        signals, labels, layout = draw(rng)
        train, told = read_as_told(save(rng, layout.frame, tmp_path), layout)
        refused += bool(told)
        header = str(list(layout.frame))
        np.testing.assert_array_equal(train.inputs, signals.astype("float32"), header)
        assert [train.class_names[label] for label in train.labels] == list(map(str, labels))
    # About half of the layouts hold a doubt on purpose.
    assert 0.2 * count < refused < 0.6 * count
