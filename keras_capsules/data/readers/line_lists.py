"""Text files whose cells are parted by spaces: fastText's lines, `path label`, and numbers."""

import re
from collections.abc import Iterable

from keras_capsules.data.image_files import IMAGE_SUFFIXES
from keras_capsules.data.readers.forms import is_number
from keras_capsules.data.readers.grids import Cell, Grid, Row

_FASTTEXT_START = re.compile(r"__label__[^\s,;|]+ |.* __label__[^\s,;|]+$")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s?")
_AFTER_IMAGE = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))}) +", re.I)


def read_line_list(lines: Iterable[str]) -> Grid | None:
    """`None` if the lines are none of these."""
    first = next((line.strip() for line in lines if line.strip()), "")
    numbered = ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())
    if is_fasttext(first):
        several = any(len(_FASTTEXT_LABEL.findall(line)) > 1 for line in lines)
        return Grid((_fasttext_row(n, line, several) for n, line in numbered), ["text", "label"])
    if len(first.split()) > 2 and "," not in first and all(map(is_number, first.split())):
        return None if "\t" in first else Grid(Row(n, line.split()) for n, line in numbered)
    if _path_and_labels(first):
        return Grid(Row(n, _path_and_labels(line) or [line]) for n, line in numbered)
    return None


def is_fasttext(line: str) -> bool:
    return bool(_FASTTEXT_START.match(line))


def _fasttext_row(number: int, line: str, several: bool) -> Row:
    labels = _FASTTEXT_LABEL.findall(line)
    return Row(number, [_FASTTEXT_LABEL.sub("", line), labels if several else "".join(labels)])


def _path_and_labels(line: str) -> list[Cell] | None:
    """Both the path and a label may hold spaces. Several numbers are a column each."""
    suffix = _AFTER_IMAGE.search(line)
    if not suffix or re.search(r"[\t,;|]", line):
        return None
    label = line[suffix.end() :]
    labels = label.split() if all(map(is_number, label.split())) else [label]
    return [line[: suffix.end(1)], *labels]
