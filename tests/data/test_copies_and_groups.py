import csv
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.classification import old_splits
from keras_capsules.data import loading, seen
from keras_capsules.data.examples import fingerprint, input_hashes, joined
from keras_capsules.data.loaded import Rows, divided, rows_of
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.sources import read
from keras_capsules.data.splitting import validating_on_others

pytestmark = pytest.mark.quick

TEXTS = [f"Café note {i}, isn't it" for i in range(100)]
COPIES = [f" cafe\u0301  NO\u00adTE {i} , isn’t it" for i in range(100)]
LABELS = ["a", "b"] * 50
DOUBLED = (TEXTS + COPIES, LABELS * 2)


def numbers(examples):
    return {int("".join(filter(str.isdigit, text))) for text in examples.inputs}


def write(file, rows):
    with file.open("w", encoding="utf-8", newline="") as opened:
        csv.writer(opened).writerows(rows)
    return file


def visits(folder, name="patient", people=20, blank=()):
    """Five signals a person, whose number could pass for a step."""
    rows = [
        ["" if i in blank else i // 5, *(i + step / 16 for step in range(1, 10)), "ab"[i // 5 % 2]]
        for i in range(5 * people)
    ]
    return write(folder / f"{people}.csv", [[name, *"cdefghijk", "label"], *rows])


def people_in(examples):
    return set((examples.inputs[:, -1, 0] // 5).astype(int).tolist())


def with_splits(folder, held_out=("test",) * 20):
    roles = [*["train"] * 80, *held_out]
    rows = [["text", "label", "split"], *zip(TEXTS, LABELS, roles, strict=True)]
    return write(folder / "splits.csv", rows)


@pytest.mark.parametrize("fold", [None, 3])
def test_copies_stay_on_one_side(fold):
    data = kc.data.load(DOUBLED, fold=fold)
    sides = [numbers(split) for split in (data.train, data.validation, data.test) if split]
    assert list(map(len, sides)) == ([72, 18, 10] if fold else [80, 20])
    assert len(seen.without_copies(data.validation)) == len(data.validation) / 2


def test_a_much_copied_input_does_not_fill_the_validation_data():
    source = (TEXTS + ["same 500"] * 100, LABELS + ["a"] * 100)
    assert {len(kc.data.load(source, seed=seed).validation) for seed in range(10)} == {40}


def test_copies_with_other_labels_take_no_class_from_training():
    source = (TEXTS + TEXTS[:4], [*LABELS, *"ccdd"])
    for seed in range(10):
        train = kc.data.load(source, seed=seed, validation_split=0.8).train
        assert set(train.labels) == {*range(4)}


def test_classes_that_each_repeat_one_input_still_load():
    with pytest.warns(UserWarning, match="4 of 4 validation examples are in the training"):
        kc.data.load((["good", "bad"] * 10, ["a", "b"] * 10))


def test_groups_that_share_an_input_stay_together():
    groups = [i // 5 for i in range(200)]
    data = kc.data.load((*DOUBLED, groups))
    assert (len(data.train), len(data.validation)) == (160, 40)
    assert numbers(data.train).isdisjoint(numbers(data.validation))
    assert set(data.train.groups).isdisjoint(data.validation.groups)


def test_an_input_that_every_group_has_is_not_validated_on():
    texts = [text if i % 5 else "ok" for i, text in enumerate(TEXTS)]
    data = kc.data.load((texts, LABELS, [i // 5 for i in range(100)]))
    assert (len(data.train), len(data.validation)) == (80, 16)
    assert not seen.is_seen(data.validation, seen.hashes_of(data.train)).any()


@pytest.mark.parametrize("name", ["patient", "Subject ID", "speaker_id"])
def test_people_stay_whole_and_are_no_input(tmp_path, capsys, name):
    file = visits(tmp_path, name)
    data = kc.data.load(file)
    assert people_in(data.train).isdisjoint(people_in(data.validation))
    assert "group_column=False" in capsys.readouterr().err
    assert len(set(read(file, ReadOptions(schema=data.train.schema)).train.groups)) == 20
    by_row = kc.data.load(file, group_column=False)
    assert people_in(by_row.train) & people_in(by_row.validation)
    assert data.train.inputs.shape[1] == by_row.train.inputs.shape[1] == 9


def test_rows_without_a_person_are_in_no_group(tmp_path):
    data = kc.data.load(visits(tmp_path, blank=range(0, 100, 5)))
    assert set(data.train.groups) & set(data.validation.groups) == {""}


def test_too_few_people_are_split_by_row_only_when_that_is_asked_for(tmp_path):
    with pytest.raises(kc.InputError, match=r"'patient' has too few people.*group_column=False"):
        kc.data.load(file := visits(tmp_path, people=2))
    assert len(kc.data.load(file, group_column=False).validation) == 2


def test_people_may_be_the_labels(tmp_path):
    file = write(tmp_path / "a.csv", [["text", "speaker"], *zip(TEXTS, LABELS, strict=True)])
    data = kc.data.load(file)
    assert (data.class_names, data.train.groups) == (["a", "b"], None)


def test_a_column_of_splits_divides_texts(tmp_path):
    assert numbers(kc.data.load(with_splits(tmp_path)).test) == set(range(80, 100))


@pytest.mark.parametrize(("odd", "other"), [("", "test"), ("tset", "test"), ("holdout", "holdout")])
def test_a_row_of_no_known_split_is_refused(tmp_path, odd, other):
    with pytest.raises(kc.InputError, match=f"Row 82 .* has '{odd}' in the column 'split'"):
        kc.data.load(with_splits(tmp_path, [odd, *[other] * 19]))


@pytest.mark.parametrize("hashes_of", [seen.hashes_of, input_hashes])
def test_a_learnt_group_never_validates(tmp_path, hashes_of):
    old = kc.data.load(visits(tmp_path, people=20)).train
    first_visits = kc.data.examples.subset(old, np.arange(0, 80, 5))
    given, hashes = kc.data.load(visits(tmp_path, people=30), seed=1), hashes_of(first_visits)
    assert people_in(given.validation) & people_in(old)
    data = validating_on_others(given, hashes)
    assert (len(data.train), len(data.validation)) == (120, 30)
    assert people_in(data.validation).isdisjoint(people_in(old) | people_in(data.train))
    whole = joined([data.train, data.validation])
    assert [seen.is_seen(whole, hashes, by_group).sum() for by_group in (True, False)] == [80, 16]


def test_a_group_is_known_by_its_name_alone():
    old, new = (
        kc.data.load((TEXTS[rows], LABELS[rows], groups), validation_split=0).train
        for rows, groups in [(slice(4), "ppqq"), (slice(4, 8), "pqrs")]
    )
    assert seen.is_seen(new, seen.hashes_of(old)).tolist() == [True, True, False, False]


def test_a_copy_of_a_learnt_text_never_validates():
    old = kc.data.load(([text.upper() for text in TEXTS[:50]], LABELS[:50])).train
    data = validating_on_others(kc.data.load(DOUBLED, seed=1), seen.hashes_of(old))
    assert len(data.validation) == 40
    assert numbers(data.validation).isdisjoint(numbers(old) | numbers(data.train))


def in_groups(sizes, labels, **options):
    """`labels` has a class for each group, or is `None` for both classes in each."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    labels = np.arange(len(groups)) % 2 if labels is None else np.repeat(labels, sizes)
    return kc.data.load(([f"note {i}" for i in range(len(groups))], labels, groups), **options)


@pytest.mark.parametrize("labels", [None, [0, 1] * 10])
@pytest.mark.parametrize(
    ("fraction", "held"), [(0.01, 2), (0.15, 6), (0.29, 12), (0.4, 16), (0.6, 24), (0.86, 34)]
)
def test_even_groups_give_the_nearest_share(labels, fraction, held):
    data = in_groups([2] * 20, labels, validation_split=fraction)
    assert (len(data.train), len(data.validation)) == (40 - held, held)
    assert np.ptp(np.bincount(data.validation.labels, minlength=2)) <= 2
    assert set(data.train.groups).isdisjoint(data.validation.groups)


@pytest.mark.parametrize("seed", range(8))
def test_no_other_choice_of_uneven_groups_is_nearer(seed):
    rng = np.random.default_rng(seed)
    sizes, fraction = rng.integers(2, 60, 8), rng.uniform(0.05, 0.95)
    sums = np.array([*product([0, 1], repeat=8)])[1:-1] @ sizes
    found, wanted = in_groups(sizes, None, validation_split=fraction), fraction * sizes.sum()
    assert abs(len(found.validation) - wanted) == np.abs(sums - wanted).min()


def test_a_class_is_worth_a_few_rows_but_not_most_of_the_data():
    assert len(in_groups([5, 50, 20, 25], [0, 0, 1, 1]).validation) == 25
    texts, groups = [f"note {i}" for i in range(200)], [0] * 180 + [1] * 10 + [2] * 10
    source = texts, [0, 1] * 90 + [0] * 10 + [1] * 10, groups
    assert len(kc.data.load(source, validation_split=0.05).validation) == 10


def test_many_groups_are_stratified_and_follow_the_seed():
    sizes, labels = np.random.default_rng(0).integers(1, 6, 3000), np.arange(3000) % 100 == 0
    first, second = (in_groups(sizes, labels * 1, validation_split=0.37, seed=n) for n in (0, 1))
    assert len(first.validation) == len(second.validation) == round(0.37 * sizes.sum())
    assert first.validation.labels.sum() / sizes[labels].sum() == pytest.approx(0.37, abs=0.1)
    assert set(first.validation.groups) != set(second.validation.groups)


def test_data_is_made_from_any_rows_of_its_pool():
    data = kc.data.load((TEXTS, LABELS), fold=2)
    splits = data.train, data.validation, data.test
    assert [set(rows) for rows in rows_of(data)] == list(map(numbers, splits))
    other = divided(loading.pool_of(data), Rows(np.array([7, 2]), np.array([5]), np.array([9])))
    assert [*other.train.inputs, *other.validation.inputs, *other.test.inputs] == [
        TEXTS[row] for row in (7, 2, 5, 9)
    ]


def calls(folder):
    groups = [i // 5 for i in range(200)]
    return {
        "plain": ((TEXTS, LABELS), {"seed": 2}),
        "plain fold": ((TEXTS, LABELS), {"fold": 4}),
        "groups": ((TEXTS, LABELS, groups[:100]), {"fold": 1}),
        "copies": (DOUBLED, {"fold": 1}),
        "copies in groups": ((*DOUBLED, groups), {}),
        "people": (visits(folder), {}),
        "splits": (with_splits(folder), {}),
        "pairs": ((TEXTS[:40], LABELS[:40], np.arange(40) // 2), {"validation_split": 0.4}),
        "uneven": ((TEXTS, LABELS, np.sqrt(range(100)).astype(int)), {"validation_split": 0.7}),
        "given": ((TEXTS[:80], LABELS[:80]), {"validation": (TEXTS[80:], LABELS[80:])}),
    }


# What each release gave: the fingerprint of a split, also once every third input had been learnt.
FIRST_RELEASE = {
    "plain": ["d8200f15", "cf4d8f91"],
    "plain fold": ["f26aa922", "1c162ca0"],
    "groups": ["7a08a89f", "4dd4cc06"],
    "copies": ["5eb00704", "48159c11"],
    "copies in groups": ["3cb6e4bc", "ce99f34f"],
    "people": ["35e5f609", "43bacb6f"],
    "splits": ["4c94cb2e", "a4e71a9d"],
}
SECOND_RELEASE = {
    "plain": ["d8200f15", "cf4d8f91"],
    "plain fold": ["f26aa922", "1c162ca0"],
    "groups": ["7a08a89f", "dc4da22e"],
    "copies": ["40abc46c", "9ce18722"],
    "copies in groups": ["1eadba59", "3ac8c4a7"],
    "people": ["76d97dec", "47087e3a"],
    "splits": ["bc424c0d", "766a7e6f"],
    "pairs": ["6b78a73c", "8a96efe0"],
    "uneven": ["a76dd7c5", "24fc11c0"],
    "given": ["f60be9f0", "8d2b53b8"],
}


@pytest.mark.filterwarnings("ignore:.*in the training data too")
@pytest.mark.parametrize(
    ("release", "case"),
    [*product(["0.1.0"], FIRST_RELEASE), *product(["0.2.0"], SECOND_RELEASE)],
)
def test_the_splits_of_stored_runs_can_be_drawn_again(tmp_path, release, case):
    source, options = calls(tmp_path)[case]
    schema = (data := kc.data.load(source, **options)).train.schema
    split, released = old_splits.as_in_0_2_0, SECOND_RELEASE
    if release == "0.1.0":  # It left a column of splits unused, and took people for a step.
        split, released = old_splits.as_in_0_1_0, FIRST_RELEASE
        inputs = (*filter(None, [schema.group_column]), *schema.input_columns)
        schema = replace(schema, input_columns=inputs, group_column=None, unused_columns=("split",))
    pool, nothing = loading.pool_of(data, schema=schema), np.empty(0, "u8")
    old = split(pool, nothing)
    learnt = input_hashes(joined([old.validation, old.train]))[::3]
    for inherited, expected in zip([nothing, learnt], released[case], strict=True):
        drawn = split(pool, inherited)
        wanted = fingerprint(drawn.train, drawn.validation)
        again = divided(pool, old_splits.old_rows(pool, inherited, wanted))
        assert fingerprint(again.train, again.validation)[:8] == expected
