"""Tables that could lose rows, split classes or pass for texts are read rightly or refused."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import keras_capsules as kc
from keras_capsules.data.examples import relabel

pytestmark = pytest.mark.quick

TOWNS = ["Lyon", "Oslo", "Graz", "Bern", "Cork", "Pisa", "Gent", "Brno", "Linz", "Faro"]
TEXTS = [f"the train to {town} is {state}" for town in TOWNS for state in ("on time", "late again")]
LABELS = ["calm", "angry"] * 10


def lines(*columns, delimiter=","):
    return [delimiter.join(map(str, row)) for row in zip(*columns, strict=True)]


def pairs(data):
    names = [data.class_names[label] for label in data.train.labels]
    return list(zip(data.train.inputs, names, strict=True))


@pytest.fixture
def load(tmp_path):
    def write_and_load(rows, name="table.csv", **options):
        (tmp_path / name).write_text("\n".join(rows) + "\n", encoding="utf-8")
        return kc.data.load(tmp_path / name, validation_split=0, **options)

    return write_and_load


@pytest.mark.parametrize("header", [[], ["label,text"]])
@pytest.mark.parametrize("every", [2, 19])
def test_a_text_with_commas_and_no_quotes_stays_whole(load, header, every):
    texts = [text + ", they say, sadly" * (row % every == 0) for row, text in enumerate(TEXTS)]
    assert pairs(load(header + lines(LABELS, texts))) == list(zip(texts, LABELS, strict=True))


def test_a_comma_in_every_text_is_refused_unless_the_column_is_named(load):
    rows = lines(LABELS, TEXTS, [f"as {town}ers know" for town in TOWNS] * 2)
    with pytest.raises(kc.InputError, match=r"Row 1 .* cut it.*--text-column 1"):
        load(rows, label_column=0)
    assert load(rows, label_column=0, text_column=1).train.inputs.tolist() == TEXTS


def test_two_delimiters_that_fit_alike_are_refused(load):
    texts = [f"well, {text}" for text in TEXTS]
    with pytest.raises(kc.InputError, match=r"',' or by ';'.*--delimiter"):
        load(lines(LABELS, texts, delimiter=";"))
    assert load(lines(LABELS, texts, delimiter=";"), delimiter=";").train.inputs.tolist() == texts
    assert load(["sep=;", *lines(LABELS, texts, delimiter=";")]).train.inputs.tolist() == texts


@pytest.mark.parametrize(
    "text", ["where is the train to Nice", "去里昂的火车现在在哪里呢请告诉我们"]
)
def test_a_first_row_with_a_rare_label_is_not_taken_for_a_header(load, text):
    texts = TEXTS if text.isascii() else [f"{text[::-1]}{number}" for number in range(20)]
    rows = [f"{text},unsure", *lines(texts, LABELS)]
    with pytest.raises(kc.InputError, match=r"Row 1 .*--header or --no-header"):
        load(rows)
    with pytest.warns(UserWarning, match="Only one example has the label 'unsure'.*Row 1 "):
        assert pairs(load(rows, header=False))[0] == (text, "unsure")


def test_a_first_row_with_a_slip_in_its_label_is_not_taken_for_a_header(load):
    with pytest.raises(kc.InputError, match="--header or --no-header"):
        load(lines(["n/a", *[0, 1] * 9, 0], TEXTS))


@pytest.mark.parametrize("header", ["Meinung,Laune", "0,1"])
def test_a_guessed_header_is_named(load, capsys, header):
    assert len(load([header, *lines(TEXTS, [0, 1] * 10)]).train) == 20
    assert "row 1 is read as a header" in capsys.readouterr().err


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("closed_in", [3, 9])
def test_a_stray_quote_swallows_no_rows(load, delimiter, order, closed_in):
    texts = [*TEXTS[:-1], f'"a{delimiter}b"']
    texts[2], texts[closed_in] = '"' + texts[2], 'the gap is 4"'
    columns = [["text", *texts], ["label", *LABELS]][::order]
    with pytest.raises(kc.InputError, match=r"Row 4 of .* opens a quote"):
        load(lines(*columns, delimiter=delimiter))


def test_a_quoted_text_of_several_lines_with_commas_loads(load):
    letter = "Dear Sir, or Madam\nno train came, again\nYours, Ann"
    data = load(["text,label", f'"{letter}",angry', *lines(TEXTS, LABELS)])
    assert pairs(data)[0] == (letter, "angry")


def test_joined_files_lose_their_second_header(load, capsys):
    body = lines(TEXTS, LABELS)
    data = load(["\ufefftext,label", *body[:5], '\ufeff"Text", Label', *body[5:]])
    assert pairs(data) == list(zip(TEXTS, LABELS, strict=True))
    assert "repeated header in row 7" in capsys.readouterr().err
    with pytest.raises(kc.InputError, match=r"Row 7 .* another order"):
        load(["text,label", *body[:5], "label,text", *lines(LABELS, TEXTS)])


@pytest.mark.parametrize(("labels", "total"), [([1, 2] * 10, "Summe,30"), (LABELS, "合计,20")])
def test_a_row_of_totals_is_refused(load, labels, total):
    with pytest.raises(kc.InputError, match=r"Row 22 .* total of the rows above"):
        load(["text,label", *lines(TEXTS, labels), total])


@pytest.mark.parametrize(
    ("spellings", "names"),
    [
        (["2", "3", "2.0", "3.00"], ["2", "3"]),
        (["2.0", "1.0000000e+01"], ["2", "10"]),
        (["007", "7", "7.0", "07"], ["007", "07", "7"]),
        (["1.0", "1.1", "1.10", "2"], ["1.0", "1.1", "1.10", "2"]),
        (["0.5", "1.0"], ["0.5", "1.0"]),
        (["oui", "non", "\u200eoui", "no\xadn"], ["non", "oui"]),
        (["très\u202fbien", "très bien", "tre\u0300s bien", "mal"], ["mal", "très bien"]),
        (["می\u200cرود", "no"], ["no", "می\u200cرود"]),
    ],
)
def test_spellings_of_one_label_are_one_class(load, spellings, names):
    labels = spellings * (20 // len(spellings))
    assert load(["text,label", *lines(TEXTS, labels)]).class_names == names
    assert kc.data.load((TEXTS, labels)).class_names == names


def test_stored_class_names_match_other_spellings(load):
    examples = load(["text,label", *lines(TEXTS, ["1.0", "0.0"] * 10)]).train
    assert relabel(examples, ["0.0", "1.0"], False, "test").labels.tolist() == [1, 0] * 10
    assert relabel(examples, ["1.0", "1", "0"], False, "test").labels.tolist() == [1, 2] * 10
    named = load(["text,label", *lines(TEXTS, ["1.0", "0.0"] * 10)], class_names=["no", "yes"])
    assert pairs(named)[0][1] == "yes"


def test_one_letter_in_two_cases_is_warned_about(load):
    with pytest.warns(UserWarning, match="'F' and 'f', and 'M' and 'm'"):
        assert len(load(["text,label", *lines(TEXTS, "MFmf" * 5)]).class_names) == 4


def test_lists_of_0_and_1_are_a_column_a_class(load, tmp_path):
    hot = [[1, 1, 0], [0, 0, 1], [0, 1, 0], [0, 0, 0]] * 5
    pq.write_table(pa.table({"text": TEXTS, "tags": hot}), tmp_path / "table.parquet")
    records = [json.dumps({"text": t, "tags": y}) for t, y in zip(TEXTS, hot, strict=True)]
    for data in (
        load(records, "table.jsonl"),
        load(["text;tags", *lines(TEXTS, hot, delimiter=";")], label_separator=","),
        kc.data.load(tmp_path / "table.parquet", validation_split=0),
        kc.data.load((TEXTS, np.fromiter(hot, object)), validation_split=0),
    ):
        assert (data.class_names, data.train.labels.tolist()) == (["0", "1", "2"], hot)


def test_numbers_parted_by_spaces_are_not_one_label(load):
    rows = ["text,label", *lines(TEXTS, ["16 0", "7", "16", "7 0"] * 5)]
    with pytest.raises(kc.InputError, match="--label-separator ' '"):
        load(rows)
    assert load(rows, label_separator=" ").class_names == ["0", "7", "16"]


@pytest.mark.parametrize("cell", ["{}.5", "2024-03-{:02}", "take {}.flac", "scan-{}", "{}/x.dcm"])
def test_what_is_not_text_is_refused_unless_the_kind_is_stated(load, cell):
    cells = [cell.format(number) for number in range(20)]
    with pytest.raises(kc.InputError, match=r"column 'item' .* not texts.*kind=\"text\""):
        load(["item,label", *lines(cells, LABELS)])
    assert load(["item,label", *lines(cells, LABELS)], kind="text").train.inputs.tolist() == cells


@pytest.mark.parametrize("texts", [TOWNS, ["ACGT" * n for n in range(1, 11)], list("😀好é!?ñжλ≠☂")])
def test_odd_texts_are_texts(load, texts):
    assert load(["text,label", *lines(texts, LABELS[:10])]).train.inputs.tolist() == texts


def test_texts_are_not_taken_for_images_on_request(load):
    with pytest.raises(kc.InputError, match="holds texts, not images"):
        load(["text,label", *lines(TEXTS, LABELS)], kind="image")


def test_an_object_is_no_text(load):
    records = [json.dumps({"image": {"path": t}, "label": t[0]}) for t in TOWNS]
    with pytest.raises(kc.InputError, match=r"Row 1 .* must have one text"):
        load(records, "table.jsonl")


def test_utf16_without_its_mark_asks_for_the_encoding(tmp_path):
    (tmp_path / "t.csv").write_text("\n".join(lines(TEXTS, LABELS)), encoding="utf-16-le")
    with pytest.raises(kc.InputError, match="--encoding utf-16-le"):
        kc.data.load(tmp_path / "t.csv")


@pytest.mark.parametrize("text", ["€9", "£7", "½"])
def test_one_sign_in_utf8_stays_itself(load, capsys, text):
    assert pairs(load(["text,label", f"{text},calm", *lines(TEXTS, LABELS)]))[0][0] == text
    assert capsys.readouterr() == ("", "")


def test_the_summary_shows_how_the_table_was_read(load, tmp_path):
    labels = ["calm", "ang\x1b[2Jry"] * 10
    data = load(["id,text,label", *lines(range(20), TEXTS, labels)], test=(["so late"], ["calm"]))
    assert str(data).replace(str(tmp_path / "table.csv"), "FILE").splitlines() == [
        "Source: FILE",
        "Inputs: texts of 7 to 31 characters",
        "Columns: inputs in 'text'; labels in 'label'; not used: 'id'",
        "Labels: 2 classes",
        "                  train  test",
        r"  'ang\x1b[2Jry'     10     0",
        "  'calm'             10     1",
        "  All examples       20     1",
        "Example: 'the train to Lyon is on time' has the label 'calm' (Row 2 of FILE)",
        r"Example: 'the train to Lyon is late again' has the label 'ang\x1b[2Jry' (Row 3 of FILE)",
    ]


def test_the_summary_of_many_classes_is_short_and_has_the_rarest():
    labels = [*range(100), *range(100), *range(1, 100)]
    summary = str(kc.data.load((np.zeros((299, 4)), labels), validation_split=0)).splitlines()
    assert len(summary) < 30
    assert ["'0'", "2"] in [line.split() for line in summary]
