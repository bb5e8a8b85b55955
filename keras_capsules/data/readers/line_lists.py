"""Text files whose cells are parted by spaces: fastText's lines, `path label`, and numbers."""

import re
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from keras_capsules.data.images.files import IMAGE_SUFFIXES
from keras_capsules.data.readers.records import stream_records
from keras_capsules.data.signals import ARRAY_SUFFIXES
from keras_capsules.data.tables.forms import is_number
from keras_capsules.data.tables.table import TableStream
from keras_capsules.data.texts import TextFile

_FASTTEXT_START = re.compile(r"__label__[^\s,;|]+ |.* __label__[^\s,;|]+$")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s?")
_AFTER_FILE = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES + ARRAY_SUFFIXES))}) +", re.I)


def is_fasttext(line: str) -> bool:
    return bool(_FASTTEXT_START.match(line))


def read_fasttext(file: Path, text: TextFile) -> TableStream:
    several = any(len(_FASTTEXT_LABEL.findall(line)) > 1 for line in text)

    def record(line: str) -> dict[str, object]:
        labels = _FASTTEXT_LABEL.findall(line)
        return {
            "text": _FASTTEXT_LABEL.sub("", line.strip()),
            "label": labels if several else "".join(labels),
        }

    types = {"text": pa.string(), "label": pa.list_(pa.string()) if several else pa.string()}
    records = ((number, record(line)) for number, line in enumerate(text, 1) if line.strip())
    blocks = stream_records(file, records, types, encoding=text.code_page, input_column=0)
    return TableStream(blocks, text.count_lines())


def splitter_for(first: str, fewest_numbers: int) -> Callable[[str], list[str]] | None:
    """How to part lines like `first`, if it has numbers, or a path and its labels."""
    if (
        len(first.split()) >= fewest_numbers
        and "," not in first
        and all(map(is_number, first.split()))
    ):
        return None if "\t" in first else str.split
    return _path_and_labels if len(_path_and_labels(first)) > 1 else None


def _path_and_labels(line: str) -> list[str]:
    """Both the path and a label may hold spaces. Several numbers are a column each."""
    suffix = _AFTER_FILE.search(line := line.strip())
    if not suffix or re.search(r"[\t,;|]", line):
        return [line]
    label = line[suffix.end() :]
    labels = label.split() if all(map(is_number, label.split())) else [label]
    return [line[: suffix.end(1)], *labels]
