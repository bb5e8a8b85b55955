import csv
import datetime
import itertools
import json
import stat
import tracemalloc

import keras
import numpy as np
import openpyxl
import pyarrow as arrow
import pyarrow.parquet as parquet
import pytest
from PIL import Image

import keras_capsules as kc
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.unlabelled import open_inputs
from keras_capsules.data.schema import Schema
from support import STRIPE_NAMES, files_limited_to, hums, sentences, stripes

ANSWERS = ["predicted_label", "confidence", "unfamiliar"]
TRAINED = Schema(input_columns=("Body",), label_columns=("Team",))


@pytest.fixture(scope="module")
def ticket_run(made_once):
    def train(out):
        texts, labels = sentences(400)
        # The tests' cells have these marks, and an answer for marks never seen would be luck.
        shapes = itertools.cycle(["{}", '"{}", film', "-{} é"])
        rows = zip(itertools.count(), map(str.format, shapes, texts), labels)
        with (file := out.with_suffix(".csv")).open("w", newline="", encoding="utf-8") as table:
            csv.writer(table).writerows([["Id", "Body", "Team"], *rows])
        kc.train(
            kc.data.load(file),
            out,
            epochs=4,
            batch_size=16,
            max_length=9,
            rival=False,
            verbose=False,
        )

    return kc.load_run(made_once("tickets", train))


def rows_of(file):
    assert file.read_bytes().startswith(b"\xef\xbb\xbf")
    with file.open(encoding="utf-8-sig", newline="") as opened:
        return list(csv.reader(opened))


def read(file, content, schema=TRAINED, encoding="utf-8", **options):
    """(the columns, each row's cells, each row's input)."""
    file.write_bytes(content.encode(encoding))
    found = open_inputs(file, ReadOptions("text", schema=schema, **options))
    blocks = list(found.blocks)
    cells = arrow.concat_tables([block.cells() for block in blocks])
    rows = list(zip(*(column.to_pylist() for column in cells.columns), strict=True))
    return cells.column_names, rows, [name for block in blocks for name in block.names]


def test_a_table_keeps_its_cells_and_gains_the_answers(ticket_run, tmp_path):
    rows = [
        ["Id", " Note", "Body", "confidence"],
        ["007", "  spaced ", 'a "good",\r\nfilm', "-5"],
        ["", "", "", ""],
        ["1.50", "=1+1", "-bad é", "+1,234.5"],
        ["+49 30 1234", "@me", " ", "-1+2"],
    ]
    with (table := tmp_path / "in.csv").open("w", newline="", encoding="cp1252") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    with pytest.warns(UserWarning, match="2 rows have no input"):
        counts = ticket_run.predict_table(table, tmp_path / "out.csv")
    assert counts == {"rows": 4, "labelled": 2, "failed": 0}
    found = rows_of(tmp_path / "out.csv")
    rows[3][1:3], rows[4][1], rows[4][3] = ["'=1+1", "'-bad é"], "'@me", "'-1+2"
    assert [row[:4] for row in found] == rows
    assert [row[4] for row in found] == ["predicted_label", "positif", "", "négatif", ""]
    assert found[0][5:] == ["confidence_2", "unfamiliar"]
    expected = ticket_run.predict("-bad é")
    assert list(map(float, found[3][5:])) == pytest.approx(
        [*map(float, (expected[k][0] for k in ANSWERS[1:]))], abs=1e-5
    )


@pytest.mark.parametrize("source", ["jsonl", "parquet", "xlsx"])
def test_typed_cells_keep_their_types(ticket_run, tmp_path, source):
    day = "2020-01-02" if source == "jsonl" else datetime.date(2020, 1, 2)
    records = [{"n": 7, "body": "good", "day": day}, {"n": None, "body": "dull", "day": day}]
    table = tmp_path / f"in.{source}"
    if source == "jsonl":
        table.write_text("\n".join(map(json.dumps, records)))
    elif source == "parquet":
        parquet.write_table(arrow.Table.from_pylist(records), table)
    else:
        book = openpyxl.Workbook()
        for row in [records[0].keys(), *(record.values() for record in records)]:
            book.active.append(list(row))
        book.save(table)
    for suffix in ("csv", "jsonl", "parquet"):
        ticket_run.predict_table(table, tmp_path / f"out.{suffix}")
    found = parquet.read_table(tmp_path / "out.parquet")
    assert found.column_names == [*records[0], *ANSWERS]
    assert found.select(range(3)).to_pylist() == records
    first = json.loads((tmp_path / "out.jsonl").read_text("utf-8").splitlines()[0])
    assert list(first.values())[:4] == [7, "good", "2020-01-02", "positif"]
    assert rows_of(tmp_path / "out.csv")[2][:4] == ["", "dull", "2020-01-02", "négatif"]


def test_a_workbook_s_cells_keep_their_values(ticket_run, tmp_path):
    times = [datetime.datetime(2020, 1, 2), datetime.datetime(2020, 1, 3, 14, 30)]
    book = openpyxl.Workbook()
    book.active.title = "Empty"
    sheet = book.create_sheet()
    sheet.append([])
    sheet.append(["Body", "When", "Zip", "Found", "Size", "Due"])
    sheet.append(["good", times[0], 501, "#N/A", 1e300, times[0].date()])
    sheet.append(["dull", times[1], 21341234, 7, 0.5, 5])
    sheet["C3"].number_format, sheet["C4"].number_format = "00000", r"00000\-0000"
    book.save(table := tmp_path / "in.xlsx")
    for suffix in ("csv", "parquet"):
        ticket_run.predict_table(table, tmp_path / f"out.{suffix}")
    assert parquet.read_table(tmp_path / "out.parquet").select(range(1, 6)).to_pydict() == {
        "When": times,
        "Zip": ["00501", "02134-1234"],
        "Found": ["#N/A", "7"],
        "Size": [1e300, 0.5],
        "Due": ["2020-01-02", "5"],
    }
    assert rows_of(tmp_path / "out.csv")[1][1:5] == [str(times[0]), "00501", "#N/A", "1e+300"]


def test_a_workbook_s_formats_change_no_input_and_no_label(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "label"])
    for number, text in enumerate(sentences(20)[0]):
        book.active.append([f"{text} {number}", number % 2])
        book.active.cell(number + 2, 2).number_format = "000"
    book.active.append([501, 1])
    book.active["A22"].number_format = "00000"
    book.save(table := tmp_path / "in.xlsx")
    assert kc.data.load(table).class_names == ["0", "1"]
    [block] = open_inputs(table, ReadOptions("text", text_column="text")).blocks
    assert (block.inputs[-1], block.cells()[0][-1].as_py()) == ("501", "00501")


def test_a_workbook_whose_formats_cannot_be_read_is_answered(ticket_run, tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    for row in (["Id", "Body"], [1, "good"]):
        book.active.append(row)
    book.save(table := tmp_path / "in.xlsx")
    monkeypatch.setattr(openpyxl, "load_workbook", lambda *_, **__: {})
    with pytest.warns(UserWarning, match="leading zeros"):
        ticket_run.predict_table(table, tmp_path / "out.csv")
    assert rows_of(tmp_path / "out.csv")[1][:3] == ["1", "good", "positif"]


def test_a_file_is_replaced_only_when_that_is_asked_for(ticket_run, tmp_path):
    (out := tmp_path / "tickets.csv").write_text("earlier")
    out.chmod(0o600)
    with pytest.raises(FileExistsError, match="--overwrite"):
        ticket_run.predict_table(["good"], out)
    assert out.read_text() == "earlier"
    ticket_run.predict_table(["good"], out, overwrite=True)
    assert (rows_of(out)[1][1], stat.S_IMODE(out.stat().st_mode)) == ("positif", 0o600)

    def texts():
        yield "good"
        out.write_text("meanwhile")

    out.unlink()
    with pytest.raises(FileExistsError, match="--overwrite"):
        ticket_run.predict_table(texts(), out)
    assert out.read_text() == "meanwhile"


def test_doubtful_rows_are_marked_and_rows_without_an_input_are_not(ticket_run, tmp_path):
    texts = ["good", "the film"]
    least = float(ticket_run.predict(texts)["confidence"].mean())
    assert ticket_run.predict(texts, min_confidence=least)["doubtful"].tolist() == [False, True]
    (table := tmp_path / "in.csv").write_text("Id,Body\n1,good\n2,the film\n3,\n")
    with pytest.warns(UserWarning, match="1 rows have no input"):
        counts = ticket_run.predict_table(table, tmp_path / "out.parquet", min_confidence=least)
    assert counts == {"rows": 3, "labelled": 1, "doubtful": 1, "failed": 0}
    found = parquet.read_table(tmp_path / "out.parquet").to_pydict()
    assert found["predicted_label"] == ["positif", "", ""]
    assert found["doubtful"] == [False, True, None]


def test_with_several_labels_surely_none_differs_from_doubtful(tmp_path):
    inputs = keras.Input((16, 2))
    x = keras.layers.Flatten()(keras.layers.Rescaling(1, -1000)(inputs))
    model = keras.Model(inputs, keras.layers.Dense(2, "sigmoid")(x))
    data = kc.data.load(hums(200, 0), class_names=["slow", "fast"])
    run = kc.train(data, tmp_path / "run", model=model, epochs=4, learning_rate=0.05, verbose=False)
    none, slow, *_ = hums(4, 1)[0]
    between = np.linspace(none, slow, 101)
    unsure = between[np.abs(run.predict(between)["confidence"][:, 0] - 0.5).argmin()]
    np.save(file := tmp_path / "new.npy", [none, slow, unsure])
    counts = run.predict_table(file, tmp_path / "out.csv", min_confidence=0.7)
    assert counts == {"rows": 3, "labelled": 1, "doubtful": 1, "failed": 0}
    assert [(row[1], row[-1]) for row in rows_of(tmp_path / "out.csv")] == [
        ("predicted_label", "doubtful"),
        ("", "False"),
        ("slow", "False"),
        ("", "True"),
    ]
    records = run.predict_rows(file, min_confidence=0.7)
    assert [row["doubtful"] for row in records] == [False, False, True]


def test_a_column_s_type_may_change_late_and_any_value_can_be_written(ticket_run, tmp_path):
    values = [[1, None, {}], *[[1, None, None]] * 4100, [2.5, [1], np.nan], [3, [2], "\udc80"]]
    lines = (json.dumps({"Body": "good", "a": a, "b": b, "": c}) for a, b, c in values)
    (table := tmp_path / "in.jsonl").write_text("\n".join(lines))
    ticket_run.predict_table(table, tmp_path / "out.parquet")
    found = parquet.read_table(tmp_path / "out.parquet").take([0, 4101, 4102]).select([1, 2, 3])
    expected = {"a": [1, 2.5, 3], "b": [None, [1], [2]], "3": ["{}", None, "\\udc80"]}
    assert found.to_pydict() == expected
    ticket_run.predict_table(table, tmp_path / "out.jsonl")
    first, *_, nan, last = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [row["3"] for row in (first, nan, last)] == [{}, None, "\udc80"]


@pytest.mark.parametrize(
    ("name", "content", "columns", "inputs"),
    [
        ("a.csv", "body\nHi, you, there\n\nbody\n\n\n", ["body"], ["Hi, you, there", "", "body"]),
        ("a.csv", 'Text\n"a, b"\nc; d\n', ["Text"], ["a, b", "c; d"]),
        ("a.csv", "My tickets\n\nId,Body\n1,a, b\n\nId,Body\n2,c\n", ["Id", "Body"], ["a, b", "c"]),
        ("a.csv", "sep=|\nBody|Team\na,b|x\n", ["Body", "Team"], ["a,b"]),
        ("a.csv", "the film was a bore\nit was, I think, fine\nok\n", ["0"], None),
        ("a.csv", "Id,Body\n", ["Id", "Body"], []),
        ("a.tsv", 'Id\tBody\n1\t"open\n2\tb\n', ["Id", "Body"], ['"open', "b"]),
        ("a.txt", "Id\tBody\n1\ta\n", ["Id", "Body"], ["a"]),
        ("a.txt", "Body\n\n a, b\tc\n\n", ["input"], ["Body", "", " a, b\tc"]),
        ("a.txt", "__label__x one\n__label__y two\n", ["text", "label"], ["one", "two"]),
        ("a.json", '[{"Body": "a"}, {"x": 1, "Body": "b"}]', ["Body", "x"], ["a", "b"]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_forms_of_a_table(tmp_path, name, content, columns, inputs, encoding):
    found, cells, texts = read(tmp_path / name, content, encoding=encoding)
    assert (found, texts) == (columns, content.splitlines() if inputs is None else inputs)
    assert [len(row) for row in cells] == [len(columns)] * len(texts)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Id,Subject\n1,hello there\n", "trained on the column 'Body'.*--text-column"),
        ("Tickets\nhello there\n", "--header or --no-header"),
        ("Body,Id\na,1\nb, c,2\n", "Row 3 .* more than 2 cells"),
        ("\n\n", "is empty"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, content, message):
    with pytest.raises(kc.InputError, match=message):
        read(tmp_path / "a.csv", content)


def test_one_late_byte_decides_the_encoding_of_a_whole_file(tmp_path):
    texts = ["Ã©", *["a" * 1000] * 1100, "é"]
    assert read(tmp_path / "a.csv", "\n".join(["Body", *texts]), encoding="cp1252")[2] == texts


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "txt"])
def test_reading_takes_no_more_memory_for_more_rows(tmp_path, suffix):
    def peak(count):
        text = "long " * 40
        head, row = {
            "csv": ("Id,Body\n", f"1,{text}\n"),
            "tsv": ("Id\tBody\n", f'1\t"{text}\n'),
            "jsonl": ("", f'{{"Body": "{text}"}}\n'),
            "txt": ("", f"{text}\n"),
        }[suffix]
        (file := tmp_path / f"{count}.{suffix}").write_text(head + row * count)
        tracemalloc.start()
        blocks = open_inputs(file, ReadOptions("text", schema=TRAINED)).blocks
        assert sum(len(block.cells()) for block in blocks) == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(10)  # The first call imports modules.
    assert peak(52_000) < 1.2 * peak(26_000)


def test_cut_texts_are_counted_once(ticket_run):
    with pytest.warns(UserWarning, match="^2 of 4,200 scored texts are cut") as caught:
        list(ticket_run.predict_rows(["good " * 10, *["bad"] * 4198, "good " * 10]))
    assert len(caught) == 1


def test_a_failure_leaves_the_earlier_file(ticket_run, tmp_path):
    (out := tmp_path / "out.csv").write_text("earlier")
    (table := tmp_path / "in.csv").write_text("Body,Id\n" + "good,1\n" * 5000 + '"open,2\n')
    with pytest.raises(kc.InputError, match="Row 5002"):
        ticket_run.predict_table(table, out, overwrite=True)
    with files_limited_to(100), pytest.raises(OSError, match="Could not write"):
        ticket_run.predict_table(["good"] * 99, out, overwrite=True)
    with pytest.raises(kc.InputError, match="would replace"):
        ticket_run.predict_table(table, table, overwrite=True)
    with pytest.raises(kc.InputError, match=r"must end in one of \.csv"):
        ticket_run.predict_table(table, tmp_path / "out.xlsx")
    assert (out.read_text(), sorted(tmp_path.iterdir())) == ("earlier", [table, out])


def test_images_come_from_a_folder_a_list_or_pixels_and_a_bad_one_costs_its_row(
    calibrated_run, tmp_path
):
    images, names = stripes(3)[0], ["a/x.png", "b/broken.png", "b/x.png", "z.png"]
    for name, image in zip(names, images[[0, 0, 1, 2]], strict=True):
        (file := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    (tmp_path / "photos" / names[1]).write_bytes(b"no image")
    labels = [STRIPE_NAMES[0], "", *STRIPE_NAMES[1:]]
    out = tmp_path / "out.csv"
    assert calibrated_run.predict_table(tmp_path / "photos", out)["failed"] == 1
    header, *rows = rows_of(out)
    assert header == ["path", *ANSWERS, "error"]
    assert [row[:2] for row in rows] == list(map(list, zip(names, labels, strict=True)))
    assert ["cannot be read" in row[-1] for row in rows] == [False, True, False, False]

    (table := tmp_path / "list.csv").write_text("\n".join(["file", "gone.png", *names]))
    found = list(calibrated_run.predict_rows(table))
    assert [row["label"] for row in found] == ["", *labels]
    assert "no such image" in found[0]["error"]
    with pytest.raises(kc.InputError, match="None of the images"):
        calibrated_run.predict_table(table, out, overwrite=True, data_dir=tmp_path / "photos" / "a")

    np.savez(tmp_path / "pixels.npz", images=images, labels=[0, 1, 2])
    found = calibrated_run.predict_rows(tmp_path / "pixels.npz")
    assert [row["label"] for row in found] == STRIPE_NAMES
    (tmp_path / "photos" / names[1]).unlink()
    page = kc.explain(calibrated_run, tmp_path / "photos", tmp_path / "a.html").read_text("utf-8")
    assert ">b/x.png<" in page
    assert "Confidence on validation data" in page


@pytest.mark.parametrize("has_header", [True, False])
def test_a_table_of_numbers_is_read_with_its_label_or_without(tmp_path, has_header):
    steps = [f"t{n}" if has_header else str(n + 1) for n in range(8)]
    schema = Schema(input_columns=tuple(steps), label_columns=("0",), header=has_header)
    values = np.random.default_rng(0).normal(size=(5, 8)).round(3)
    for label in (["3"], []):
        lines = [["y"] * len(label) + steps] * has_header + [[*label, *row] for row in values]
        (file := tmp_path / "a.csv").write_text("\n".join(",".join(map(str, x)) for x in lines))
        [block] = open_inputs(file, ReadOptions("signal", schema=schema)).blocks
        np.testing.assert_allclose(block.inputs[..., 0], values, atol=1e-6)
