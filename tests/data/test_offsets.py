"""Signals that float32 would flatten are refused, and ordinary ones are not."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_capsules as kc
from support import assert_close

LABELS = np.arange(12) % 2
WAVES = np.sin(np.arange(16) * (0.4 + LABELS[:, None]) + np.arange(12)[:, None])
NAMES = np.array(["slow", "fast"])[LABELS]


def wide(x):
    return pd.DataFrame(x).add_prefix("t").assign(label=NAMES)


def long(x, **others):
    rows = {"series": np.arange(12).repeat(16), "value": x.ravel(), "label": NAMES.repeat(16)}
    return pd.DataFrame(rows | others)


def written(file, header, x, separator):
    rows = (",".join(map(str, row)) + separator + name for row, name in zip(x, NAMES, strict=True))
    file.write_text("\n".join([*header, "@data", *rows]))
    return file


def saved(file, save):
    save(file)
    return file


STEPS = [f"@attribute t{step} numeric" for step in range(16)]
ARFF = ["@relation waves", *STEPS, "@attribute label {slow,fast}"]
SOURCES = {
    "array": lambda x, _: (x, LABELS),
    "integers": lambda x, _: ((10 * x).astype("int64"), LABELS),
    "lists": lambda x, _: (x.tolist(), LABELS),
    "ragged": lambda x, _: ([row[at % 3 :] for at, row in enumerate(x)], LABELS),
    "channel": lambda x, _: (np.stack([WAVES, x], axis=2), LABELS),
    "dataset": lambda x, _: tf.data.Dataset.from_tensor_slices((x, LABELS)),
    "frame": lambda x, _: wide(x),
    "cells": lambda x, _: pd.DataFrame({"signal": x.tolist(), "label": NAMES}),
    "series": lambda x, _: long(x),
    "csv": lambda x, at: saved(at / "a.csv", lambda file: wide(x).to_csv(file, index=False)),
    "npz": lambda x, at: saved(at / "a.npz", lambda file: np.savez(file, x=x, y=LABELS)),
    "ts": lambda x, at: written(at / "a.ts", ["@classLabel true slow fast"], x, ":"),
    "arff": lambda x, at: written(at / "a.arff", ARFF, x, ","),
}


@pytest.mark.quick
@pytest.mark.parametrize("name", SOURCES)
def test_a_large_offset_is_refused_on_every_way_in(name, tmp_path):
    options = {"series_column": "series"} if name == "series" else {}
    assert kc.data.load(SOURCES[name](1e4 + WAVES, tmp_path), **options).kind == "signal"
    with pytest.raises(kc.InputError, match="Take the offset off"):
        kc.data.load(SOURCES[name](1e9 + WAVES, tmp_path), **options)


@pytest.mark.quick
def test_what_float32_holds_well_enough_is_read():
    constant = np.full_like(WAVES, 1e9 + 0.1)
    computed = np.sin(WAVES) ** 2 + np.cos(WAVES) ** 2
    stuck_once = np.vstack([20 + 1e-9 * WAVES[:1], WAVES[1:]])
    for channel in (constant, computed, stuck_once, 2**24 - (WAVES > 0), 1e-30 * WAVES):
        kc.data.load((np.stack([WAVES, channel], axis=2), LABELS))
    clock = 1.7e9 + np.arange(192) / 100
    table = long(WAVES, time=clock, row_id=10**12 + np.arange(192))
    assert kc.data.load(table, series_column="series").train.inputs.shape[1:] == (16, 1)
    kc.data.load(wide(WAVES).assign(patient=10**12 + np.arange(12)), group_column="patient")


@pytest.mark.quick
def test_levels_and_units_beyond_float32_are_refused():
    with pytest.raises(kc.InputError, match="Take the offset off"):
        kc.data.load((1e9 + 0 * WAVES + LABELS[:, None], LABELS))
    for unit in (1e-50, 1e50):
        with pytest.raises(kc.InputError, match="Change the units"):
            kc.data.load((unit * WAVES, LABELS))


def test_predicting_refuses_an_offset_but_not_a_signal_that_is_nearly_flat(tmp_path):
    run = kc.train(kc.data.load(wide(WAVES)), tmp_path / "run", refit=False, verbose=False)
    for inputs in (1e9 + WAVES, (1e9 + WAVES[0]).tolist(), wide(1e9 + WAVES)):
        with pytest.raises(kc.InputError, match="Take the offset off"):
            run.predict(inputs)
    flat = run.predict(np.ones(16))["scores"]
    assert_close(run.predict(1 + 1e-9 * WAVES[0])["scores"], flat)
