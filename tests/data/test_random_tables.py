"""A table is read back exactly or refused, however it is written."""

import csv
import io
import random

import pytest

import keras_capsules as kc
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers import delimited
from keras_capsules.data.readers.unlabelled import open_inputs

WORDS = ["tea", "was", "cold", "naïve", "£4", "NA", "12", "it's", "=A1", "text", "yes", "\\"]
MARKS = [",", ", ", ";", "|", "\t", '"', ' "', '""', "\n", "\n\n", ",yes\n", "\nno\t"]
LABEL_SETS = [["yes", "no"], ["0", "1", "2"], ["très bon", "NA", "007"]]
HEADERS = [None, None, ("text", "label"), ("Review", "Class"), ("v2", "v1"), ("Satz", "Note")]


def random_table(rng):
    """Returns (the file's bytes, its (text, label) pairs, and what each flag would say of it)."""
    rate = rng.choice([0, 0.05, 0.3])
    marks = rng.sample(MARKS, rng.randint(1, 4))
    starts, ends = ["the ", "so ", '"'][: rng.randint(2, 3)], ["ends", 'is 5"'][: rng.randint(1, 2)]

    def text():
        words = rng.choices(WORDS, k=rng.randint(2, 7))
        body = "".join(w + (rng.choice(marks) if rng.random() < rate else " ") for w in words)
        return rng.choice(starts) + body + rng.choice(ends)

    names = rng.choice(LABEL_SETS)
    labels = names * 2 + rng.choices(names, k=rng.randint(2, 25))
    rng.shuffle(labels)
    pairs = [(text(), label) for label in labels]
    if rng.random() < 0.2:
        pairs[0] = (pairs[0][0], "9" if names[0] == "0" else "rare")
    header, order = rng.choice(HEADERS), rng.choice([1, -1])
    rows = [row[::order] for row in ([header] if header else []) + pairs]
    if rng.random() < 0.3:
        rows = [["id" if header and not n else 100 + n, *row] for n, row in enumerate(rows)]
    buffer = io.StringIO()
    csv.writer(
        buffer,
        delimiter=(delimiter := rng.choice(",;\t|")),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=rng.choice(["\n", "\r\n"]),
    ).writerows(rows)
    text_column = len(rows[0]) - (2 if order == 1 else 1)
    flags = {"header": bool(header), "delimiter": delimiter, "quotes": True}
    flags |= {"text_column": text_column, "label_column": text_column + order}
    content = buffer.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return content, pairs, flags


def read_as_told(file, flags):
    """Passes each flag that a refusal names. Returns (the examples, the flags that it took)."""
    given = {}
    while True:
        try:
            return kc.data.load(file, validation_split=0, **given).train, given
        except kc.InputError as error:
            named = {k: v for k, v in flags.items() if f"--{k.replace('_', '-')}" in str(error)}
            if named.keys() <= given.keys():
                raise
            given |= named


@pytest.mark.filterwarnings("ignore:Only one example")
@pytest.mark.parametrize("seed", range(3))
def test_a_random_table_is_read_exactly_or_refused_with_the_flag_to_read_it(tmp_path, seed):
    rng, file, refused = random.Random(seed), tmp_path / "table.csv", 0
    for _ in range(200):
        content, pairs, flags = random_table(rng)
        file.write_bytes(content)
        train, given = read_as_told(file, flags)
        refused += bool(given)
        labels = [train.class_names[label] for label in train.labels]
        assert list(zip(train.inputs, labels, strict=True)) == pairs, content
        given.pop("label_column", None)
        blocks = open_inputs(file, ReadOptions("text", schema=train.schema, **given)).blocks
        assert [text for block in blocks for text in block.inputs] == list(train.inputs), content
    assert refused < 30


@pytest.mark.quick
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_rows_and_their_numbers_do_not_depend_on_where_blocks_end(tmp_path, monkeypatch, end):
    monkeypatch.setattr(delimited, "BLOCK_ROWS", 7)
    rng, lines, expected = random.Random(0), ["label,text"], []
    for number in range(300):
        forms = [("{}", "{}"), ('"{}\n\nmore"', "{}\n\nmore"), ("{}, and so", "{}, and so")]
        written, text = (x.format(f"row {number} is so") for x in rng.choices(forms, [20, 1, 1])[0])
        lines += rng.choices([[], [""], [","], ["label,text"]], [30, 1, 1, 1])[0]
        expected.append((len(lines) + 1, text))
        lines += f"{number % 2},{written}".split("\n")
    (file := tmp_path / "table.csv").write_bytes(end.join(lines).encode())
    train = kc.data.load(file, validation_split=0).train
    texts = [text.replace("\r", "\n") for text in train.inputs]
    assert list(zip(train.rows, texts, strict=True)) == expected
    blocks = open_inputs(file, ReadOptions("text", schema=train.schema)).blocks
    assert [text for block in blocks for text in block.inputs] == list(train.inputs)
