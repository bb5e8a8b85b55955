"""A table whose columns have names, and the names that say what a column holds."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.readers.forms import sample
from keras_capsules.data.readers.grids import Cell, Row

INPUT_NAMES = {
    "text", "sentence", "review", "message", "content", "body", "comment", "commenttext", "tweet",
    "question", "query", "utterance", "sms", "document", "path", "file", "filename", "filepath",
    "image", "imagepath",
}  # fmt: skip
LABEL_NAMES = {
    "label", "labels", "class", "classes", "category", "categories", "target", "intent",
    "sentiment", "tag", "tags", "topic", "emotion", "diagnosis", "y",
}  # fmt: skip


def key(name: object) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_\u200b\ufeff-]+", "", str(name)).casefold()


def as_list(columns: str | int | Sequence[str | int] | None) -> list[str | int]:
    if isinstance(columns, str | int):
        return [columns]
    return list(columns or ())


@dataclass(frozen=True)
class Table:
    """Without a header, the names are the columns' numbers. A column of spilt cells has none."""

    file: Path
    names: list[str]
    rows: list[Row]
    has_header: bool

    def column(self, index: int) -> list[Cell]:
        return [row.cells[index] if index < len(row.cells) else "" for row in self.rows]

    def texts(self, index: int) -> list[str]:
        return [str(cell).strip() for cell in self.column(index)]

    def some_texts(self, index: int) -> list[str]:
        """Enough of a column to judge it by."""
        rows = sample(self.rows)
        return [str(row.cells[index]).strip() if index < len(row.cells) else "" for row in rows]

    def place(self, row: int) -> str:
        return f"Row {self.rows[row].number} of {self.file}"

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(self.names):
            columns[key(name)] += [index] if name else []
        return columns

    def matches(self, name: str | int) -> list[int]:
        """The columns of this name, or else the one of this number, from 0."""
        found = self._by_key.get(key(name), [])
        if not found and str(name).isdecimal() and int(name) < len(self.names):
            return [int(name)]
        return [index for index in found if self.names[index] == name] or found

    def has(self, name: str) -> bool:
        return bool(self._by_key.get(key(name)))

    def index(self, name: str | int, error: type[InputError] = InputError) -> int:
        """`error` is raised if there is no such column."""
        found = self.matches(name)
        if len(found) != 1:
            raise (InputError if found else error)(
                f"{self.file} has {len(found) or 'no'} columns named {name!r}. {self.listing} "
                "Give one by name, or by number from 0."
            )
        return found[0]

    @property
    def listing(self) -> str:
        names = [name for name in self.names if name]
        if self.has_header:
            return f"Its columns are {abridged(names, 40)}."
        first = abridged([str(cell)[:20] for cell in self.rows[0].cells])
        return f"It has no header, and its columns 0 to {len(names) - 1} start with {first}."
