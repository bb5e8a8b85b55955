"""All that a run reads after its training goes through the schema that it stored."""

import csv
import io
import json
import shutil
from contextlib import nullcontext

import keras
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset
from PIL import Image

import keras_capsules as kc
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.unlabelled import open_inputs
from keras_capsules.data.schema import Schema
from support import assert_close, normal, record_of, stripes

ROWS = [
    (f"суп {how} {n}", label)
    for n in range(20)
    for how, label in [("вкусный", "да"), ("холодный", "нет")]
]
TEXTS = ["суп вкусный", "суп холодный"]


def write(file, rows, encoding="utf-8"):
    with file.open("w", newline="", encoding=encoding) as opened:
        csv.writer(opened).writerows(rows)
    return file


def as_format_5(folder, reading):
    record = record_of(folder) | {"format_version": 5, "reading": reading}
    del record["task"]
    (folder / "run.json").write_text(json.dumps(record))
    return kc.load_run(folder)


def linear(steps):
    return keras.Sequential(
        [keras.Input((steps, 1)), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    )


@pytest.fixture(scope="module")
def run(made_once):
    """Its table is in a code page that is never detected."""

    def train(out):
        file = write(out.with_suffix(".csv"), [("Remark", "Mood"), *ROWS], "cp855")
        data = kc.data.load(file, encoding="cp855", header=True)
        kc.train(data, out, epochs=6, rival=False, verbose=False)

    return kc.load_run(made_once("soups", train))


@pytest.mark.parametrize("encoding", ["cp855", "utf-8", "utf-16"])
def test_later_files_are_unicode_or_in_the_run_s_encoding(run, tmp_path, encoding):
    rows = [("Mood", "Remark"), *zip(["да", "нет"], TEXTS, strict=True)]
    file = write(tmp_path / "new.csv", rows, encoding)
    columns = {"input_columns": ["Remark"], "label_columns": ["Mood"], "header": True}
    for each in (run, as_format_5(shutil.copytree(run.path, tmp_path / "old"), columns)):
        assert [row["input"] for row in each.predict_rows(file)] == TEXTS
        assert each.evaluate(file)["accuracy"] == 1
    lines = io.BytesIO("\n".join(TEXTS).encode(encoding))
    assert [row["input"] for row in run.predict_rows(lines)] == TEXTS


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, dict, Dataset.from_dict])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_frame_gets_an_answer_for_each_row(run, tmp_path, make, count):
    texts = [*TEXTS, None][:count]
    frame = make({"text": ["other words"] * count, "remark": texts})
    expected = ["да", "нет", ""][:count]
    assert run.predict(frame)["label"].tolist() == expected
    with pytest.warns(UserWarning, match="no input") if None in texts else nullcontext():
        assert [row["label"] for row in run.predict_rows(frame)] == expected
        run.predict_table(frame, tmp_path / "out.parquet", verbose=False)
    found = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (found["remark"], found["predicted_label"]) == (texts, expected)


def test_a_frame_is_explained(run, tmp_path):
    page = kc.explain(run, pd.DataFrame({"Remark": TEXTS[1:]}), tmp_path / "a.html")
    assert "холодный" in page.read_text("utf-8")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('Id,Remark\n1,"a b\n2,c d\n3,e is 9"\n4,f\n', r"Row 2 .* opens a quote.*--no-quotes"),
        ("1,a b c,post\n2,d e f,remark\n3,g h i,post\n4,j k l,remark\n", "--no-header"),
        ("Id,Note,Mood\n1,a b c,да\n2,d e f,нет\n", "column 'Remark'.*--text-column"),
    ],
)
def test_no_other_column_and_no_other_rows_are_read(run, tmp_path, content, message):
    (file := tmp_path / "new.csv").write_text(content, "utf-8")
    with pytest.raises(kc.InputError, match=message):
        run.predict_table(file, tmp_path / "out.csv")
    with pytest.raises(kc.InputError):
        run.evaluate(file)
    assert not (tmp_path / "out.csv").exists()


def test_without_a_header_a_column_that_has_moved_is_refused(tmp_path):
    rows = [(f"the soup is {n % 2} of {n}", "ab"[n % 2]) for n in range(12)]
    data = kc.data.load(write(tmp_path / "a.csv", rows))
    run = kc.train(data, tmp_path / "run", epochs=1, rival=False, verbose=False)
    assert [row["input"] for row in run.predict_rows(tmp_path / "a.csv")] == [x for x, _ in rows]
    moved = write(tmp_path / "b.csv", [(n, text) for n, (text, _) in enumerate(rows)])
    with pytest.raises(kc.InputError, match="--text-column"):
        run.predict_rows(moved)


@pytest.mark.parametrize("is_pair", [False, True])
def test_numbers_are_taken_by_name(tmp_path, is_pair):
    frame = pd.DataFrame(normal(12, 12), columns=[f"t{n}" for n in range(12)])
    data = kc.data.load((frame, [0, 1] * 6) if is_pair else frame.assign(label=[0, 1] * 6))
    run = kc.train(data, tmp_path / "run", model=linear(12), epochs=1, verbose=False)
    expected = run.predict(frame.to_numpy())["scores"]
    moved = frame[sorted(frame.columns)]
    moved.to_csv(tmp_path / "moved.csv")
    for source in (moved, tmp_path / "moved.csv", pd.DataFrame(frame.to_numpy())):
        assert_close(run.predict(source)["scores"], expected, 1e-5)
    with pytest.raises(kc.InputError, match="column 't3', which the table lacks"):
        run.predict(moved.rename(columns={"t3": "t12"}))


def test_a_run_that_knows_its_classes_by_number_goes_on_so(tmp_path):
    table = pa.table({"signal": normal(12, 9).tolist(), "label": [0, 1] * 6})
    pq.write_table(table, file := tmp_path / "a.parquet")
    options = {"model": linear(9), "resume": True, "verbose": False}
    kc.train(kc.data.load(file), tmp_path / "run", epochs=1, **options)
    old = as_format_5(tmp_path / "run", {"input_columns": ["signal"], "label_columns": ["label"]})
    features = {"info": {"features": {"label": {"names": ["up", "down"]}}}}
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(features)}), file)
    with pytest.warns(UserWarning, match="was trained on"):
        assert list(old.evaluate(file)["by_class"]) == ["0", "1"]
    data = kc.data.load(file)
    assert data.class_names == ["up", "down"]
    run = kc.train(data, old.path, epochs=2, **options)
    assert (run.class_names, len(run.history)) == (["0", "1"], 2)


def test_a_run_whose_table_is_refused_resumes_once_that_is_mended(run, tmp_path):
    folder = shutil.copytree(run.path, tmp_path / "run")
    file = write(tmp_path / "a.csv", [("Remark", "Mood"), *ROWS, ("всего", 40)], "cp855")
    with pytest.raises(kc.InputError, match="total of the rows"):
        kc.data.load(file, **kc.data_options(folder))
    write(file, [("Remark", "Mood"), *ROWS], "cp855")
    data = kc.data.load(file, **kc.data_options(folder))
    assert kc.train(data, folder, epochs=7, resume=True, verbose=False).history[:6] == run.history


def test_sequences_are_trained_on_as_k_mers_and_answered_from_fasta(tmp_path):
    (folder := tmp_path / "genes").mkdir()
    for name, unit in {"at": "ATTA", "gc": "GGCG"}.items():
        (folder / f"{name}.fa").write_text("".join(f">s{n}\n{unit * n}\n" for n in range(2, 12)))
    run = kc.train(kc.data.load(folder), tmp_path / "run", epochs=1, rival=False, verbose=False)
    assert "tta" in run.model.get_layer("tokenizer").get_config()["vocabulary"]
    run.predict_table(folder / "gc.fa", tmp_path / "out.parquet", verbose=False)
    found = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (found["id"][0], found["sequence"][0]) == ("s2", "GGCGGGCG")


def test_opened_pictures_score_as_their_files_do(image_run, tmp_path):
    first, second = map(Image.fromarray, stripes(2)[0])
    first.putalpha(200)
    exif = Image.Exif()
    exif[0x0112] = 6
    first.save(tmp_path / "0.png")
    second.convert("P").save(tmp_path / "1.png")
    second.resize((20, 9)).save(tmp_path / "2.jpg", exif=exif)
    files = sorted(tmp_path.iterdir())
    expected = image_run.predict(files)["scores"]
    for is_decoded in (False, True):
        pictures = list(map(Image.open, files))
        for picture in pictures if is_decoded else ():
            picture.load()
        assert_close(image_run.predict(pictures)["scores"], expected, 1e-6)
        assert_close(image_run.predict(pictures[0])["scores"], expected[:1], 1e-6)
        assert_close([x["score"] for x in image_run.predict_rows(pictures)], expected.max(1), 1e-6)
        for picture in pictures:
            picture.close()
    held = pa.table({"image": [{"bytes": file.read_bytes(), "path": None} for file in files]})
    assert_close(image_run.predict(held)["scores"], expected, 1e-6)
    assert_close([x["score"] for x in image_run.predict_rows(held)], expected.max(1), 1e-6)
    paths = pd.DataFrame({"path": list(map(str, files))})
    for source in (paths, paths["path"]):
        assert_close(image_run.predict(source)["scores"], expected, 1e-6)


def test_parquet_is_answered_in_flat_memory(tmp_path):
    def peak(count):
        texts = [f"суп {n} " * 20 for n in range(count)]
        pq.write_table(pa.table({"Remark": texts}), tmp_path / "a.parquet")
        before = pa.total_allocated_bytes()
        options = ReadOptions("text", schema=Schema(input_columns=("Remark",)))
        blocks = open_inputs(tmp_path / "a.parquet", options).blocks
        return max(pa.total_allocated_bytes() - before for _ in blocks)

    assert peak(120_000) < 1.2 * peak(40_000)


def test_a_run_resumes_on_a_header_that_is_now_in_doubt(tmp_path):
    file = write(tmp_path / "a.csv", [("замечание", "оценка"), *ROWS])
    options = {"resume": True, "rival": False, "verbose": False}
    kc.train(kc.data.load(file, header=True), folder := tmp_path / "run", epochs=1, **options)
    record = record_of(folder)
    del record["loading"]["header"]
    (folder / "run.json").write_text(json.dumps(record))
    assert "суп" in kc.explain(folder, None, tmp_path / "a.html").read_text("utf-8")
    with pytest.raises(kc.InputError, match="--header"):
        kc.data.load(file)
    data = kc.data.load(file, schema=kc.data_options(folder)["schema"])
    assert len(kc.train(data, folder, epochs=2, **options).history) == 2
