"""TREC, the Stanford Sentiment Treebank, MR and Subj, from their publishers' files."""

import re
from pathlib import Path

from keras_capsules._errors import InputError
from keras_capsules.datasets.data_set import DataSet
from keras_capsules.datasets.downloads import fetch

_UPENN = "https://cogcomp.seas.upenn.edu/Data/QA/QC"
_STANFORD = "https://nlp.stanford.edu/sentiment"
_CORNELL = "https://www.cs.cornell.edu/people/pabo/movie-review-data"
# SHA-256 as recorded by TFDS (TREC) and Hugging Face Datasets (SST, MR). None is known for Subj.
DOWNLOADS: dict[str, dict[str, str | None]] = {
    "trec": {
        f"{_UPENN}/train_5500.label": (
            "9e4c8bdcaffb96ed61041bd64b564183d52793a8e91d84fc3a8646885f466ec3"
        ),
        f"{_UPENN}/TREC_10.label": (
            "033f22c028c2bbba9ca682f68ffe204dc1aa6e1cf35dd6207f2d4ca67f0d0e8e"
        ),
    },
    "sst": {
        f"{_STANFORD}/trainDevTestTrees_PTB.zip": (
            "5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc"
        )
    },
    "mr": {
        f"{_CORNELL}/rt-polaritydata.tar.gz": (
            "a05befe52aafda71d458d188a1c54506a998b1308613ba76bbda2e5029409ce9"
        )
    },
    "subj": {f"{_CORNELL}/rotten_imdb.tar.gz": None},
}
_TREC_CLASSES = ["ABBR", "DESC", "ENTY", "HUM", "LOC", "NUM"]
_SST5_CLASSES = ["very negative", "negative", "neutral", "positive", "very positive"]
_SST2_CLASSES = ["negative", "negative", None, "positive", "positive"]
_TREEBANK_WORDS = {"-LRB-": "(", "-RRB-": ")", "``": '"', "''": '"'}


def read_trec(folder: Path | None) -> DataSet:
    def split(name: str, count: int) -> tuple[list[str], list[str]]:
        texts, labels = [], []
        for place, line in _rows("trec", folder, count, name).items():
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

    def split(name: str, count: int) -> tuple[tuple[str, ...], tuple[str | None, ...]]:
        trees = [_phrases(*row) for row in _rows("sst", folder, count, name).items()]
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
    negative = _rows("mr", folder, 5331, "rt-polarity.neg")
    positive = _rows("mr", folder, 5331, "rt-polarity.pos")
    return _by_class(negative=negative, positive=positive)


def read_subj(folder: Path | None) -> DataSet:
    objective = _rows("subj", folder, 5000, "plot.tok.gt9.5000", "subj.objective")
    subjective = _rows("subj", folder, 5000, "quote.tok.gt9.5000", "subj.subjective")
    return _by_class(objective=objective, subjective=subjective)


def _by_class(**classes: dict[str, str]) -> DataSet:
    texts = [line for rows in classes.values() for line in rows.values()]
    labels = [name for name, rows in classes.items() for _ in rows]
    return DataSet("text", list(classes), {"train": (texts, labels)})


def _rows(data_set: str, folder: Path | None, count: int, *names: str) -> dict[str, str]:
    """The `count` lines of the file with one of these names, each under a phrase for its place."""
    folder = folder or fetch(data_set, DOWNLOADS[data_set])
    # Unpacking an archive puts its files one folder down.
    file = next((f for name in names for p in (name, f"*/{name}") for f in folder.glob(p)), None)
    if file is None:
        raise FileNotFoundError(
            f"{folder} has no {' or '.join(names)}. Point the data folder at the publisher's "
            "unpacked files, or leave it out to download them."
        )
    try:
        lines = file.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        lines = file.read_text("cp1252", "replace").split("\n")
    rows = {f"Line {n} of {file}": line.strip() for n, line in enumerate(lines, 1) if line.strip()}
    if len(rows) != count:
        raise InputError(
            f"{file} has {len(rows):,} rows, but the publisher's has {count:,}, so it is truncated "
            "or changed. Download it again."
        )
    return rows


def _phrases(place: str, tree: str) -> list[tuple[str, int]]:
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
