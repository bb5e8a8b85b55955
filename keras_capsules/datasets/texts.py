"""TREC, the Stanford Sentiment Treebank, MR and Subj, from their publishers' files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_capsules._errors import InputError
from keras_capsules.datasets.data_set import DataSet
from keras_capsules.datasets.downloads import Download, cache_folder, fetch

_CORNELL = "https://www.cs.cornell.edu/people/pabo/movie-review-data"
# Checksums as recorded by TFDS (TREC) and Hugging Face Datasets (SST, MR). None is known for Subj.
DOWNLOADS = {
    "trec": [
        Download(
            "https://cogcomp.seas.upenn.edu/Data/QA/QC/train_5500.label",
            "9e4c8bdcaffb96ed61041bd64b564183d52793a8e91d84fc3a8646885f466ec3",
        ),
        Download(
            "https://cogcomp.seas.upenn.edu/Data/QA/QC/TREC_10.label",
            "033f22c028c2bbba9ca682f68ffe204dc1aa6e1cf35dd6207f2d4ca67f0d0e8e",
        ),
    ],
    "sst": [
        Download(
            "https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip",
            "5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc",
        )
    ],
    "mr": [
        Download(
            f"{_CORNELL}/rt-polaritydata.tar.gz",
            "a05befe52aafda71d458d188a1c54506a998b1308613ba76bbda2e5029409ce9",
        )
    ],
    "subj": [Download(f"{_CORNELL}/rotten_imdb.tar.gz", None)],
}
_TREC_CLASSES = ["ABBR", "DESC", "ENTY", "HUM", "LOC", "NUM"]
_SST5_CLASSES = ["very negative", "negative", "neutral", "positive", "very positive"]
_SST2_CLASSES = ["negative", "negative", None, "positive", "positive"]
_TREEBANK_WORDS = {"-LRB-": "(", "-RRB-": ")", "``": '"', "''": '"'}


def read_trec(folder: Path | None) -> DataSet:
    def split(name: str, count: int) -> tuple[list[str], list[str]]:
        texts, labels = [], []
        for place, line in _rows("trec", folder, count, name):
            if not (row := re.fullmatch(rf"({'|'.join(_TREC_CLASSES)}):\S+\s+(.*)", line)):
                raise InputError(f"{place} is not 'CLASS:detail question'. Download it again.")
            labels.append(row[1])
            texts.append(row[2])
        return texts, labels

    splits = {"train": split("train_5500.label", 5452), "test": split("TREC_10.label", 500)}
    return DataSet("text", _TREC_CLASSES, splits)


def read_sst(classes: int, folder: Path | None) -> DataSet:
    """Training has each distinct labelled phrase; validation and test have whole sentences."""
    names = _SST5_CLASSES if classes == 5 else _SST2_CLASSES

    def split(name: str, count: int) -> tuple[Any, Any]:
        trees = [_phrases(line, place) for place, line in _rows("sst", folder, count, name)]
        if name == "train.txt":
            rows = list(dict.fromkeys(phrase for tree in trees for phrase in tree))
        else:
            rows = [tree[-1] for tree in trees]
        texts, labels = zip(*((t, names[grade]) for t, grade in rows if names[grade]), strict=True)
        return texts, labels

    splits = {
        "train": split("train.txt", 8544),
        "validation": split("dev.txt", 1101),
        "test": split("test.txt", 2210),
    }
    return DataSet("text", list(dict.fromkeys(filter(None, names))), splits)


def read_mr(folder: Path | None) -> DataSet:
    files = {"negative": ["rt-polarity.neg"], "positive": ["rt-polarity.pos"]}
    return _read_a_file_a_class("mr", folder, 5331, files)


def read_subj(folder: Path | None) -> DataSet:
    files = {
        "objective": ["plot.tok.gt9.5000", "subj.objective"],
        "subjective": ["quote.tok.gt9.5000", "subj.subjective"],
    }
    return _read_a_file_a_class("subj", folder, 5000, files)


def _read_a_file_a_class(
    name: str, folder: Path | None, count: int, files: dict[str, list[str]]
) -> DataSet:
    texts = [line for names in files.values() for _, line in _rows(name, folder, count, *names)]
    labels = [label for label in files for _ in range(count)]
    return DataSet("text", list(files), {"train": (texts, labels)})


def _rows(data_set: str, folder: Path | None, count: int, *names: str) -> Iterator[tuple[str, str]]:
    """Yields (where it is, the line) from the file of one of `names`, which has `count` rows."""
    folder = folder or fetch(DOWNLOADS[data_set], cache_folder(data_set))
    # Unpacking an archive puts its files one folder down.
    file = next((f for name in names for p in (name, f"*/{name}") for f in folder.glob(p)), None)
    if file is None:
        raise FileNotFoundError(
            f"{folder} has no {' or '.join(names)}. Point the data folder at the publisher's "
            "unpacked files, or leave it out to download them."
        )
    rows = [(n, line.strip()) for n, line in enumerate(_lines(file), 1) if line.strip()]
    if len(rows) != count:
        raise InputError(
            f"{file} has {len(rows):,} rows, but the publisher's has {count:,}, so it is truncated "
            "or changed. Download it again."
        )
    return ((f"Line {number} of {file}", line) for number, line in rows)


def _lines(file: Path) -> list[str]:
    """The publishers' files are in UTF-8 or in Windows-1252."""
    try:
        return file.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        return file.read_text("cp1252", "replace").split("\n")


def _phrases(tree: str, place: str) -> list[tuple[str, int]]:
    """The (text, grade) of each node of `(3 (2 It) (4 works))`, the whole sentence last."""
    words: list[str] = []
    open_nodes: list[tuple[int, int]] = []
    phrases = []
    for grade, closing, word in re.findall(r"\(([0-4]) |(\))|([^ ()]+)", tree):
        if grade:
            open_nodes.append((len(words), int(grade)))
        elif word:
            words.append(_TREEBANK_WORDS.get(word, word).replace("\\", ""))
        elif closing and open_nodes:
            start, node_grade = open_nodes.pop()
            phrases.append((" ".join(words[start:]), node_grade))
    if open_nodes or not phrases or len(phrases) != tree.count(")"):
        raise InputError(f"{place} is not a whole labelled tree. Download it again.")
    return phrases
