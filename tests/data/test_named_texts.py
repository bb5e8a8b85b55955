"""The named data sets of texts, on made-up files of the publishers' form, served from loopback."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.datasets import texts as named_texts

pytestmark = pytest.mark.quick

TREES = [
    "(3 (2 -LRB-) (4 (2 a\\/b) (4 gem)))",
    "(2 (1 not) (2 here))",
    "(0 (2 so) (0 (0 bad) (2 8\xa01\\/2)))",
]


def write(file, lines, count, encoding="cp1252"):
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{lines[i % len(lines)]}\n" for i in range(count)), encoding=encoding)


@pytest.fixture
def files(tmp_path):
    folder = tmp_path / "files"
    questions = ["NUM:dist How far is Bogotá ?", "HUM:ind Who : me ?"]
    write(folder / "train_5500.label", questions, 5452)
    write(folder / "TREC_10.label", questions, 500)
    for name, count in [("train", 8544), ("dev", 1101), ("test", 2210)]:
        write(folder / "trees" / f"{name}.txt", TREES, count, "utf-8")
    for name, count in [("rt-polarity.neg", 5331), ("plot.tok.gt9.5000", 5000)]:
        write(folder / name, ["well… a cliché "], count)
    for name, count in [("rt-polarity.pos", 5331), ("quote.tok.gt9.5000", 5000)]:
        write(folder / name, ["superb"], count)
    return folder


def rows(examples):
    return set(zip(examples.inputs, np.array(examples.class_names)[examples.labels], strict=True))


def test_trec(files):
    data = kc.data.load("trec", data_dir=files)
    assert rows(data.test) == {("How far is Bogotá ?", "NUM"), ("Who : me ?", "HUM")}
    assert (len(data.train) + len(data.validation), len(data.class_names)) == (5452, 6)


def test_sst_trains_on_phrases_and_tests_on_sentences(files):
    binary, fine = (kc.data.load(name, data_dir=files) for name in ("sst2", "sst5"))
    assert rows(binary.test) == {("( a/b gem", "positive"), ("so bad 8\xa01/2", "negative")}
    assert len(binary.validation) == 734
    assert {("gem", "positive"), ("not", "negative")} < rows(binary.train)
    assert len(binary.train) == 7
    assert ("not here", "neutral") in rows(fine.test)


@pytest.mark.parametrize(
    ("name", "classes"), [("mr", ["negative", "positive"]), ("subj", ["objective", "subjective"])]
)
def test_a_file_a_class(files, name, classes):
    data = kc.data.load(name, data_dir=files, validation_split=0)
    assert rows(data.train) == {("well… a cliché", classes[0]), ("superb", classes[1])}


def test_damaged_files_are_named(files):
    write(files / "TREC_10.label", ["NUM:x y"], 499)
    with pytest.raises(kc.InputError, match=r"TREC_10\.label has 499 rows, .* has 500"):
        kc.data.load("trec", data_dir=files)
    write(files / "trees" / "dev.txt", [TREES[0], TREES[1][:-1]], 1101)
    with pytest.raises(kc.InputError, match=r"Line 2 of .*dev\.txt is not a whole"):
        kc.data.load("sst2", data_dir=files)
    (files / "rt-polarity.pos").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no rt-polarity\.pos"):
        kc.data.load("mr", data_dir=files)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.mark.parametrize("packing", ["zip", "gztar"])
def test_a_download_is_checked_and_then_cached(files, server, packing, monkeypatch, capsys):
    def publish(sha256):
        monkeypatch.setitem(named_texts.DOWNLOADS, "mr", {f"{server}/{archive.name}": sha256})

    archive = Path(shutil.make_archive(files.parent / "archive", packing, files.parent, "files"))
    publish("0" * 64)
    with pytest.raises(OSError, match=r"does not match the known hash.*--data-dir"):
        kc.data.load("mr")
    publish(hashlib.sha256(archive.read_bytes()).hexdigest())
    expected = rows(kc.data.load("mr", data_dir=files).train)
    assert rows(kc.data.load("mr").train) == expected
    archive.unlink()
    assert rows(kc.data.load("mr").train) == expected
    assert capsys.readouterr().out == ""


def test_a_page_in_place_of_an_archive_is_not_cached(tmp_path, server, monkeypatch):
    (tmp_path / "moved.tar.gz").write_text("<html>This page has moved.</html>")
    monkeypatch.setitem(named_texts.DOWNLOADS, "subj", {f"{server}/moved.tar.gz": None})
    with pytest.raises(OSError, match="Could not download"):
        kc.data.load("subj")
    assert not list((tmp_path / "home" / "datasets" / "keras-capsules").iterdir())


def test_a_download_that_breaks_off_is_not_cached(files, server, monkeypatch):
    def send_half(handler, source, destination):
        destination.write(source.read(100))

    monkeypatch.setattr(SimpleHTTPRequestHandler, "copyfile", send_half)
    monkeypatch.setitem(named_texts.DOWNLOADS, "trec", {f"{server}/files/train_5500.label": None})
    with pytest.raises(OSError, match=r"Could not download .*IncompleteRead"):
        kc.data.load("trec")
    assert not list((files.parent / "home" / "datasets" / "keras-capsules").iterdir())


def test_a_failed_download_leaves_no_cache(files, server, monkeypatch):
    names = ["train_5500.label", "TREC_10.label"]
    downloads = {f"{server}/files/{name}": None for name in names}
    monkeypatch.setitem(named_texts.DOWNLOADS, "trec", downloads)
    (files / names[1]).rename(files / "away")
    with pytest.raises(OSError, match=r"Could not download .*404"):
        kc.data.load("trec")
    (files / "away").rename(files / names[1])
    assert len(kc.data.load("trec").test) == 500
