"""Long signals, cut into examples."""

import numpy as np
import pandas as pd
import pytest

import keras_capsules as kc
from keras_capsules.data.examples import joined
from support import normal

pytestmark = pytest.mark.quick

LABELS = ["fan", "pump"] * 5
SIGNALS = [normal(50 + 7 * row, 2, seed=row) for row in range(10)]


def by_hand(window, stride):
    return [
        (x[start : start + window], label, row)
        for row, (x, label) in enumerate(zip(SIGNALS, LABELS, strict=True))
        for start in range(0, len(x) - window + 1, stride)
    ]


def owners(examples):
    """The signals that the windows are from, by their values."""
    firsts = np.asarray(examples.inputs)[:, 0, 0]
    return {row for row, x in enumerate(SIGNALS) if np.isin(firsts, x[:, 0]).any()}


def in_files(folder, signals=SIGNALS, labels=LABELS):
    files = [folder / f"{row}.npy" for row in range(len(signals))]
    for file, signal in zip(files, signals, strict=True):
        np.save(file, signal)
    return files, labels


@pytest.mark.parametrize(("window", "stride"), [(10, None), (16, 3), (8, 20), (50, 1)])
def test_windows_are_those_cut_by_hand(tmp_path, window, stride):
    inputs, labels, rows = zip(*by_hand(window, stride or window), strict=True)
    long = {"id": np.repeat(range(10), list(map(len, SIGNALS)))}
    long |= {"label": np.array(LABELS)[long["id"]]}
    long |= dict(zip("ab", np.concatenate(SIGNALS).T, strict=True))
    sources = [(SIGNALS, LABELS), {}], [in_files(tmp_path), {}], [long, {"series_column": "id"}]
    for source, options in sources:
        data = kc.data.load(source, window=window, stride=stride, validation_split=0, **options)
        np.testing.assert_array_equal(np.asarray(data.train.inputs), inputs)
        assert [data.class_names[label] for label in data.train.labels] == list(labels)
        assert pd.factorize(data.train.groups)[0].tolist() == list(rows)
        batches = np.concatenate([x for x, _ in data.train.batches(16)])
        np.testing.assert_array_equal(batches, inputs)


def test_overlapping_windows_share_memory(tmp_path):
    inputs = kc.data.load(in_files(tmp_path), window=20, stride=2).train.inputs
    assert np.shares_memory(inputs[0], inputs[1])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("options", [{}, {"group_column": False}, {"validation_split": 0.5}])
def test_no_recording_is_on_both_sides(seed, options):
    data = kc.data.load((SIGNALS, LABELS), window=10, stride=4, seed=seed, **options)
    assert owners(data.train) ^ owners(data.validation) == set(range(10))
    assert data.duplicates == {"validation": 0}


def test_a_group_holds_its_recordings_and_a_copy_stays_with_its_original():
    groups = ["ann", "ann", "bob", "bob", "cy", "cy", "", "", "", ""]
    source = [*SIGNALS, SIGNALS[6]], [*LABELS, LABELS[6]], [*groups, ""]
    for seed in range(5):
        data = kc.data.load(source, window=10, validation_split=0.4, seed=seed)
        trained, held = owners(data.train), owners(data.validation)
        assert not trained & held
        assert all((row in held) == (row + 1 in held) for row in (0, 2, 4))


def test_splits_of_other_recordings_join():
    data = kc.data.load((SIGNALS[:6], LABELS[:6]), validation=(SIGNALS[6:], LABELS[6:]), window=10)
    expected = [x for x, *_ in by_hand(10, 10)]
    np.testing.assert_array_equal(
        np.asarray(joined([data.train, data.validation]).inputs), expected
    )
    assert "Windows: one every 10 steps, from 6 + 4 recordings" in str(data)


def test_a_test_recording_that_was_trained_on_is_noticed():
    with pytest.warns(UserWarning, match="test|groups") as caught:
        kc.data.load(
            (SIGNALS, LABELS), test=(SIGNALS[:2], LABELS[:2]), window=10, validation_split=0
        )
    assert "10 of 10 test examples are in the training data" in str(caught[0].message)


def test_a_short_recording_is_refused_by_name(tmp_path):
    with pytest.raises(kc.InputError, match=r"0.npy has 50 steps.*2 signals do.*at most 50"):
        kc.data.load(in_files(tmp_path), window=60)
    with pytest.raises(kc.InputError, match=r"Example 1 .* has 50 steps"):
        kc.data.load((SIGNALS, LABELS), window=51)


def test_a_class_of_one_recording_cannot_be_split(tmp_path):
    source = in_files(tmp_path, labels=[*LABELS[:-1], "drill"])
    with pytest.raises(kc.InputError, match=r"'drill' .*9.npy.*--validation-split 0"):
        kc.data.load(source, window=10)
    assert kc.data.load(source, window=10, validation_split=0).validation is None
    others = [x + 1 for x in SIGNALS[:2]], ["drill", "fan"]
    assert len(kc.data.load(source, window=10, validation=others).validation) == 10


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ((SIGNALS, LABELS), {"stride": 4}, "Give `window` too"),
        ((SIGNALS, LABELS), {"window": 0}, "`window` must be"),
        ((SIGNALS, LABELS), {"window": 8, "stride": 0.5}, "`stride` must be"),
        ((["a b", "c d"] * 5, LABELS), {"window": 8}, "these are texts"),
    ],
)
def test_bad_arguments_are_refused(source, options, message):
    with pytest.raises(kc.InputError, match=message):
        kc.data.load(source, **options)
