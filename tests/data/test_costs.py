"""Small files stay cheap. If a cost grew faster than the size, these would run for hours."""

import gzip
import json
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import keras_capsules as kc
from keras_capsules.data.readers import array_files
from keras_capsules.data.tables import table
from keras_capsules.data.words import vectors
from support import normal

RECORDS = [{"words": f"some words no {n}", "label": n % 2} for n in range(8)]


def count(source):
    return len(kc.data.load(source, validation_split=0).train)


def write_records(file, extra):
    lines = list(map(json.dumps, RECORDS))
    lines[2] = lines[2].replace("}", f', "extra": {extra}}}')
    file.write_text("\n".join(lines))
    return file


@pytest.mark.quick
def test_nesting_has_a_limit(tmp_path):
    assert count(write_records(tmp_path / "t.jsonl", "[" * 100 + '"a"' + "]" * 100)) == 8
    for depth in (101, 100_000):
        with pytest.raises(kc.InputError, match=r"Row 3 .* limit of 100 levels"):
            count(write_records(tmp_path / "t.jsonl", "[" * depth + "]" * depth))


@pytest.mark.parametrize("unit", ["f0", "7", " ", "a.", '""', "1 ", "_"])
@pytest.mark.parametrize("row", [0, 1])
def test_a_long_cell_is_cheap(tmp_path, unit, row):
    lines = ["words,label,blob", *(f"{r['words']},{r['label']},b" for r in RECORDS)]
    lines[row] = f'{lines[row][: lines[row].rindex(",")]},"{unit * 500_000}!"'
    (tmp_path / "t.csv").write_text("\n".join(lines))
    assert count(tmp_path / "t.csv") == 8


@pytest.mark.quick
def test_a_table_of_mostly_missing_cells_is_refused(tmp_path):
    (tmp_path / "t.jsonl").write_text("\n".join(f'{{"key{n}": 1}}' for n in range(2000)))
    (tmp_path / "t.csv").write_text(",".join(f"c{n}" for n in range(2000)) + "\na,b" * 2000)
    for name in ("t.jsonl", "t.csv"):
        with pytest.raises(kc.InputError, match="2,000 columns, but only"):
            count(tmp_path / name)


@pytest.mark.quick
def test_packed_tables_have_a_limit(tmp_path, monkeypatch):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "t.parquet")
    openpyxl.Workbook().save(tmp_path / "t.xlsx")
    monkeypatch.setattr(table, "MAX_UNPACKED_BYTES", 100)
    for name in ("t.parquet", "t.xlsx"):
        with pytest.raises(kc.InputError, match="unpacks to"):
            count(tmp_path / name)


@pytest.mark.quick
def test_packed_vectors_have_a_limit(tmp_path, monkeypatch):
    (tmp_path / "v.gz").write_bytes(gzip.compress(b"a 1 2\n" * 100_000))
    monkeypatch.setattr(vectors, "_ALWAYS_UNPACKED_BYTES", 1000)
    with pytest.raises(kc.InputError, match="unpacks to over 100 times"):
        kc.data.load_vectors(tmp_path / "v.gz")


@pytest.mark.quick
def test_only_the_arrays_that_are_used_are_unpacked(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", x_train=normal(8, 100), y_train=[0, 1] * 4)
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("other.npy", b"\x93NUMPY would fail if it were read")
    with pytest.warns(UserWarning, match="'other' is not used"):
        assert count(tmp_path / "a.npz") == 8
    monkeypatch.setattr(array_files, "machine_memory", lambda: 1000)
    with pytest.raises(kc.InputError, match=r"x_train of .* unpacks to .* GiB"):
        array_files.read_numpy(tmp_path / "a.npz", None)["x_train"]


@pytest.mark.quick
def test_links_and_deep_folders_are_walked_once(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.txt").write_text(name)
        for link in ("self", "again"):
            (tmp_path / name / link).symlink_to(tmp_path / name)
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    with pytest.warns(UserWarning, match="Skipped 5 files"):
        assert count(tmp_path) == 2
    tmp_path.joinpath(*"a" * 52).mkdir(parents=True)
    with pytest.raises(kc.InputError, match="limit of 50"):
        count(tmp_path)


@pytest.mark.quick
def test_a_size_that_would_not_fit_in_memory_is_refused_before_resizing():
    images = np.zeros((500_000, 1, 1, 1), "uint8")
    with pytest.raises(kc.InputError, match=r"8,389 GB.*smaller --image-size"):
        kc.data.load((images, np.arange(len(images)) % 2), image_size=2048)
