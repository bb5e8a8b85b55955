"""Tables as people save them read like clean ones."""

import csv
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import keras_capsules as kc
from keras_capsules.data.readers import quotes

pytestmark = pytest.mark.quick

TEXTS = [
    "a plain text",
    'she said "no"; then, left',
    "£5 for a café",
    "two\nlines here",
    '"quoted" at the start',
    "=SUM(A1) stays text",
    "NA",
    "the last one",
]
LABELS = ["NA", "007"] * 4
ROWS = [["text", "label"], *map(list, zip(TEXTS, LABELS, strict=True))]
EXPECTED = sorted(zip(TEXTS, LABELS, strict=True))


def delimited(rows=ROWS, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **options}).writerows(rows)
    return buffer.getvalue()


def pairs(data):
    names = np.array(data.class_names)
    return sorted(
        (text, names[label].tolist() if np.ndim(label) == 0 else names[label == 1].tolist())
        for split in (data.train, data.validation)
        for text, label in zip(split.inputs, split.labels, strict=True)
    )


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return kc.data.load(tmp_path / name, **options)

    return write_and_load


RESPELT = {
    "clean": delimited(),
    "semicolons": delimited(delimiter=";"),
    "tabs": delimited(delimiter="\t"),
    "all quoted": delimited(quoting=csv.QUOTE_ALL),
    "windows lines": delimited().replace("\n", "\r\n"),
    "old mac lines": delimited(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "sep line": "sep=;\r\n" + delimited(delimiter=";"),
    "title": "My reviews\n\n" + delimited(),
    "title with a comma": "Exported on Monday, by me\n,\n" + delimited(),
    "empty rows": delimited([[], *ROWS[:3], ["", " "], [], *ROWS[3:], ["", ""]]),
    "header spelling": delimited([[" TEXT ", "Label "], *ROWS[1:]]),
    "unknown header": delimited([["v2", "v1"], *ROWS[1:]]),
    "no header": delimited(ROWS[1:]),
    "repeated header": delimited([*ROWS[:4], ROWS[0], *ROWS[4:]]),
    "spaces round labels": delimited([[text, f" {label} "] for text, label in ROWS]),
    "label first": delimited([row[::-1] for row in ROWS]),
    "index and empty columns": delimited([[i or "", *row, ""] for i, row in enumerate(ROWS)]),
    "byte-order mark": delimited().encode("utf-8-sig"),
    "utf-16": delimited(delimiter="\t").encode("utf-16"),
    "windows-1252": delimited().encode("cp1252"),
}


@pytest.mark.parametrize("form", RESPELT)
@pytest.mark.parametrize("name", ["table.csv", "TABLE.TXT"])
def test_respelt_tables(load, form, name):
    assert pairs(load(RESPELT[form], name)) == EXPECTED


def test_json_lines(load):
    lines = [json.dumps({"id": i, "Text": t, "label": y}) for i, (t, y) in enumerate(ROWS[1:])]
    assert pairs(load("\r\n\r\n".join(lines), "table.jsonl")) == EXPECTED
    assert pairs(load(f"[{','.join(lines)}]", "table.json")) == EXPECTED


def test_parquet(tmp_path):
    pq.write_table(pa.table({"text": TEXTS, "label": LABELS}), tmp_path / "table.parquet")
    assert pairs(kc.data.load(tmp_path / "table.parquet")) == EXPECTED


def test_excel(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on a sheet of their own"])
    sheet = book.create_sheet("data")
    for row in [["A title"], [], *ROWS, ["a number", 7], ["another", 7.0]]:
        sheet.append([None, *row])
    sheet["B9"].data_type = "s"  # Or openpyxl would store the text "=SUM..." as a formula.
    book.save(tmp_path / "table.xlsx")
    expected = sorted([*EXPECTED, ("a number", "7"), ("another", "7")])
    assert pairs(kc.data.load(tmp_path / "table.xlsx")) == expected
    book.copy_worksheet(sheet)
    book.save(tmp_path / "table.xlsx")
    with pytest.raises(kc.InputError, match="tables on the sheets 'data', 'data Copy'"):
        kc.data.load(tmp_path / "table.xlsx")


def test_a_tsv_that_does_not_quote(load):
    rows = [('"opens a quote', "a"), ("plain text", "b"), ('closes one"', "a"), ("more text", "b")]
    content = "".join(f"{y}\t{x}\n" for x, y in rows)
    with pytest.raises(kc.InputError, match=r"Row 1 .* opens a quote .*--no-quotes"):
        load(content, "table.tsv")
    assert pairs(load(content, "table.tsv", quotes=False)) == sorted(rows)
    # Where no quote closes, there is only one way to read it.
    rows[2] = ("closes none", "a")
    assert pairs(load("".join(f"{y}\t{x}\n" for x, y in rows), "table.tsv")) == sorted(rows)


@pytest.mark.parametrize("header", ["v1,v2,,\n", "v1,v2,Unnamed: 2,Unnamed: 3\n", ""])
def test_a_last_text_that_overflows_is_joined_and_counted(load, capsys, header):
    body = "".join(f"{'ab'[i % 2]},text number {i},,\n" for i in range(20))
    data = load(f"{header}{body}a,one,two,three\n")
    assert ("one,two,three", "a") in pairs(data)
    assert "1 texts ran on" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*holds texts too")
def test_the_choice_of_columns_is_printed_and_can_be_overridden(load):
    rows = [["Title", "Body text", "Stars", "Shop"]]
    rows += [[f"title no {i}", f"body no {i}", i % 2, "xy"[i // 4]] for i in range(8)]
    with pytest.raises(
        kc.InputError, match=r"'Title', 'Body text' could be the inputs.*--text-column"
    ):
        load(delimited(rows))
    with pytest.raises(kc.InputError, match="'Stars', 'Shop' could be the labels"):
        load(delimited(rows), text_column="body_text")
    data = load(delimited(rows), text_column=1, group_column="shop")
    assert "inputs in 'Body text'; labels in 'Stars'; not used: 'Title'" in str(data)
    assert set(data.train.groups).isdisjoint(data.validation.groups)


def test_encoding_and_header_can_be_stated(load):
    rows = [["text", "label"], ["привет мир", "label"], ["one two", "b"], ["three four", "b"]]
    options = {"encoding": "cp1251", "header": False, "text_column": 0}
    assert pairs(load(delimited(rows).encode("cp1251"), **options)) == sorted(map(tuple, rows))
    with pytest.raises(kc.InputError, match="Check --encoding"):
        load(delimited(rows).encode("cp1251"), encoding="utf-8")


SEVERAL = [
    ("text one", ["3"]),
    ("text two", ["3", "7"]),
    ("text three", []),
    ("text four", ["7"]),
] * 2


@pytest.mark.parametrize("spell", [",".join, " , ".join, repr], ids=["commas", "spaced", "pandas"])
def test_labels_that_look_like_lists_ask_for_the_separator(load, spell):
    content = delimited([ROWS[0], *([text, spell(labels)] for text, labels in SEVERAL)])
    with pytest.raises(kc.InputError, match=r"Row 3 .* like a list.*--label-separator ','"):
        load(content)
    assert pairs(load(content, label_separator=",")) == sorted(SEVERAL)


def test_a_class_may_have_a_comma_in_its_name(load):
    rows = [["text a", "Arts, crafts"], ["text b", "Arts"]] * 2
    assert load(delimited([ROWS[0], *rows]), label_separator="").class_names == [
        "Arts",
        "Arts, crafts",
    ]


def test_indicator_columns_and_json_lists(load):
    rows = [["text", "3", "7"], *([t, int("3" in y), "7" in y] for t, y in SEVERAL)]
    assert pairs(load(delimited(rows))) == sorted(SEVERAL)
    lines = (json.dumps({"text": t, "labels": list(map(int, y))}) for t, y in SEVERAL)
    assert pairs(load("\n".join(lines), "table.jsonl")) == sorted(SEVERAL)


def test_a_folder_of_splits_is_read_as_its_training_table_is(tmp_path):
    (tmp_path / "train.csv").write_text(RESPELT["unknown header"], encoding="utf-8")
    (tmp_path / "Test.csv").write_text("v1,v2\n007,short\n")
    assert kc.data.load(tmp_path).test.inputs.tolist() == ["short"]
    (tmp_path / "Test.csv").write_text("v1,v2\n007,short\n7,other\n")
    with pytest.raises(
        kc.InputError, match=r"Row 3 of .*Test\.csv has the label '7', which training"
    ):
        kc.data.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", delimited([*ROWS, ["no label here", " "]]), r"Row 11 of .*t\.csv has no label"),
        (
            "t.csv",
            delimited() + '"never closed,NA\nnext,NA\n',
            "Row 11 .* quote that is not closed",
        ),
        ("t.csv", delimited() + "not, quoted,NA\n", "Row 11 .* more than 2 cells"),
        ("t.csv", "text,label\na b,x\nc d,x\n", "only label in .* is 'x'"),
        ("t.csv", "text,label\n", "header but no rows"),
        ("t.txt", "just\nlines\n", "holds no table"),
        ("t.csv", "", "holds no table"),
        ("t.csv", "text,label\n" + "".join(f"t,{i}\n" for i in range(2001)), "limit is 2,000"),
        ("t.jsonl", '{"text": "a", "label": 1}\n{"text": ', "Row 2 .* is not JSON"),
        ("t.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}', "Row 2 .* has no label"),
        ("t.xlsx", "text,label", "cannot be read as a spreadsheet"),
        ("t.parquet", "text,label", "cannot be read as Parquet"),
        ("t.zip", "PK", "Unpack it"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_table_is_named(load, name, content, message):
    with pytest.raises(kc.InputError, match=message):
        load(content, name)


def test_a_quote_is_followed_no_further_than_a_cell_may_be_long(load, monkeypatch):
    content = delimited([*ROWS, ["long\n" * 200_000, "NA"]])
    assert len(pairs(load(content))) == 9
    monkeypatch.setattr(quotes, "MAX_CELL_CHARACTERS", 1000)
    with pytest.raises(kc.InputError, match=r"Row 11 .* limit of 1,000 characters"):
        load(content)


def test_a_label_named_like_a_column_makes_no_header(load):
    rows = [["how are you", "question"], ["so be it", "answer"], ["why not", "question"]]
    assert len(pairs(load(delimited([*rows, ["very well", "answer"]])))) == 4


@pytest.mark.parametrize("variant", ["Spam", "spam.", "ｓｐａｍ"])
def test_labels_that_are_nearly_alike_are_warned_about(load, variant):
    with pytest.warns(UserWarning, match="count as two classes"):
        load(f"text,label\na b,spam\nc d,spam\ne f,{variant}\n")
