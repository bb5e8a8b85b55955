"""A data set of Hugging Face's `datasets` gives what iterating over it gives, or is refused."""

import numpy as np
import pytest
from datasets import (
    Array2D,
    Array3D,
    ClassLabel,
    Dataset,
    DatasetDict,
    Features,
    IterableDataset,
    List,
    Value,
)
from PIL import Image

import keras_capsules as kc
from support import normal, stripes

pytestmark = pytest.mark.quick

NAMES = ["stale", "fresh", "burnt"]
NUMBERS = [n % 3 for n in range(12)]
TEXTS = [f"Loaf number {n} of the day" for n in range(12)]
LABEL = ClassLabel(names=NAMES)
FEATURES = Features(text=Value("string"), label=LABEL)
IMAGES = stripes(12)[0]


def load(source, **options):
    return kc.data.load(source, validation_split=0, **options)


def loaves():
    return Dataset.from_dict({"text": TEXTS, "label": NUMBERS}, FEATURES)


def rows():
    return ({"text": text, "label": n} for text, n in zip(TEXTS, NUMBERS, strict=True))


def assert_named(examples):
    assert (examples.class_names, examples.labels.tolist()) == (NAMES, NUMBERS)


def shouted(batch):
    return batch | {"text": [text.upper() for text in batch["text"]]}


FORMS = {
    "plain": loaves,
    "as NumPy": lambda: loaves().with_format("numpy"),
    "selected": lambda: loaves().select(range(11, -1, -1)).select(range(11, -1, -1)),
    "iterable": lambda: loaves().to_iterable_dataset(num_shards=3),
    "generated": lambda: IterableDataset.from_generator(rows, FEATURES),
    "cast": lambda: IterableDataset.from_generator(rows).cast(FEATURES),
    "mapped": lambda: loaves().to_iterable_dataset().map(dict, features=FEATURES),
}


@pytest.mark.parametrize("form", FORMS)
def test_class_names_are_kept(form):
    train = load(FORMS[form]()).train
    assert train.inputs.tolist() == TEXTS
    assert_named(train)


def test_a_transform_is_applied_to_each_split():
    splits = DatasetDict(train=loaves(), test=loaves().map(lambda x: {"text": f"A {x['text']}"}))
    data = load(splits.with_transform(shouted))
    assert data.train.inputs.tolist() == [text.upper() for text in TEXTS]
    assert data.test.inputs[0] == f"A {TEXTS[0].upper()}"
    assert_named(data.train)


def test_labels_that_a_transform_changes_lose_their_names():
    merged = loaves().with_transform(lambda x: x | {"label": [int(n == 1) for n in x["label"]]})
    train = load(merged).train
    assert (train.class_names, train.labels.tolist()) == (["0", "1"], [0, 1, 0] * 4)


def test_a_transform_may_make_pictures_or_signals():
    def turned(batch):
        return batch | {"image": [x.rotate(180) for x in batch["image"]]}

    pictures = Dataset.from_dict({"image": list(map(Image.fromarray, IMAGES)), "label": NUMBERS})
    train = load(pictures.cast_column("label", LABEL).with_transform(turned)).train
    np.testing.assert_array_equal(np.asarray(train.inputs), IMAGES[:, ::-1, ::-1])
    assert_named(train)
    signals = Dataset.from_dict({"x": normal(12, 9), "label": NUMBERS})
    doubled = signals.with_transform(lambda batch: batch | {"x": 2 * np.array(batch["x"])})
    np.testing.assert_array_equal(load(doubled).train.inputs[..., 0], 2 * normal(12, 9))


def test_columns_that_the_format_hides_are_not_read():
    both = loaves().add_column("note", [f"a note on loaf {n}" for n in range(12)])
    assert load(both.with_format(columns=["note", "label"])).train.inputs[0] == "a note on loaf 0"


def test_a_run_answers_the_transformed_rows(text_run):
    answers = text_run.predict_rows(loaves().with_transform(shouted))
    assert [row["input"] for row in answers] == [text.upper() for text in TEXTS]


ARRAYS = {
    "Array2D": (Array2D((9, 2), "float32"), normal(12, 9, 2)),
    "Array3D": (Array3D(IMAGES.shape[1:], "uint8"), IMAGES),
    "lists": (List(List(Value("float32"))), normal(12, 9, 2)),
}


@pytest.mark.parametrize("form", ARRAYS)
@pytest.mark.parametrize("label", [LABEL, Value("string")], ids=["ClassLabel", "strings"])
def test_a_column_of_arrays_is_refused_with_a_conversion_that_works(tmp_path, form, label):
    feature, arrays = ARRAYS[form]
    columns = {"crumb": arrays, "label": [NAMES[n] for n in NUMBERS]}
    frame = Dataset.from_dict(columns, Features(crumb=feature, label=label))
    frame.to_parquet(file := tmp_path / "loaves.parquet")
    for source in (frame, frame.to_iterable_dataset(), file):
        with pytest.raises(kc.InputError, match=r"\(inputs, labels\).*list\(frame\['crumb'\]\)"):
            load(source)
    train = load((list(frame["crumb"]), frame["label"])).train
    np.testing.assert_array_equal(train.inputs, arrays)
    assert [train.class_names[n] for n in train.labels] == columns["label"]


def test_a_column_of_arrays_may_stand_beside_texts_but_is_none():
    columns = {"boxes": normal(12, 2, 4), "text": TEXTS, "label": NUMBERS}
    frame = Dataset.from_dict(columns, Features(boxes=Array2D((2, 4), "float32"), **FEATURES))
    assert load(frame).train.inputs.tolist() == TEXTS
    with pytest.raises(kc.InputError):
        load(frame, text_column="boxes", kind="text")
