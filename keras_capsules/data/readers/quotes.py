"""Where the rows of a delimited file end, and refusing quotes that would swallow rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import dropwhile
from operator import not_
from pathlib import Path

from keras_capsules._errors import InputError
from keras_capsules.data.tables import forms
from keras_capsules.data.tables.table import MAX_CELL_CHARACTERS

_INSIDE = '[^"]*+(?:""[^"]*+)*'
_FLAG = (
    "If each line is a row, and quotes are part of the texts, pass --no-quotes (`quotes=False`)."
)


class Dialect:
    """How a file's cells are written. Arrow parses them, but forgives a stray quote.

    Attributes:
        cell: The pattern of a cell.
        quoted: That of a quoted cell, and the spaces before it.
    """

    def __init__(self, file: Path, delimiter: str, is_quoted: bool = True) -> None:
        self.file, self.delimiter, self.is_quoted = file, delimiter, is_quoted
        mark, spaces = re.escape(delimiter), " *+" * (delimiter != " ")
        self.cell = f"[^{mark}]*+"
        if is_quoted:
            self.cell = f'{spaces}(?:"{_INSIDE}"{spaces}|[^"{mark}][^{mark}]*+|)'
        self.quoted = re.compile(f'(?<![^{mark}\r\n]){spaces}("{_INSIDE}")')
        self._is_closed = re.compile(f"(?:{self.cell}{mark})*{self.cell}[\r\n]*").fullmatch
        self._is_open = re.compile(f'(?:{self.cell}{mark})*{spaces}"{_INSIDE}').fullmatch

    def rows(self, lines: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Each row without its line end, and the number of the line on which it starts."""
        numbered = enumerate(lines, 1)
        for number, row in numbered:
            if '"' in row and self.is_quoted and not self._is_closed(row):
                row = self._rest_of_quote(number, row, numbered)
            yield number, row.rstrip("\r\n")

    def _rest_of_quote(self, number: int, line: str, lines: Iterator[tuple[int, str]]) -> str:
        parts, size = [line], len(line)
        while size <= MAX_CELL_CHARACTERS and self._is_open(line) and (after := next(lines, None)):
            parts.append(after[1])
            size += len(after[1])
            if self._is_closed(line := f'"{after[1]}'):
                return "".join(parts)
        raise InputError(
            f"Row {number} of {self.file} has text after a closing quote, or a quote that is not "
            f"closed within the limit of {MAX_CELL_CHARACTERS:,} characters. A quote inside a "
            f'quoted cell is written "". {_FLAG}'
        )

    def without_spaces_before_quotes(self, row: str) -> str:
        """After a space, Arrow takes a quote for part of the text."""
        is_spaced = '"' in row and (f'{self.delimiter} "' in row or '  "' in row or row[0] == " ")
        return self.quoted.sub(r"\1", row) if is_spaced and self.is_quoted else row

    def width(self, row: str) -> int:
        outside = self.quoted.sub("", row) if '"' in row and self.is_quoted else row
        return outside.count(self.delimiter) + 1

    def refuse_swallowed_rows(
        self, rows: Iterable[tuple[int, str]], cells_in: Callable[[int], Sequence[str]]
    ) -> None:
        """A stray quote runs to the next one, and makes one cell of the rows between them.

        A line in a quote looks like a row if it has a label or an id where the rows around it do.
        `cells_in` gives a column of those rows.
        """

        @cache
        def fits(column: int) -> Callable[[str], bool]:
            known = set(cells := cells_in(column)) - {""}
            if (form := forms.usual_form(cells)) and 2 * len(known) > len(cells):
                return lambda cell: forms.form_of(cell) == form
            return known.__contains__

        for number, row in rows:
            if "\n" not in row and "\r" not in row:
                continue
            lines = re.split(r"[\r\n]+", row)
            cut = [line.split(self.delimiter) for line in lines]
            width, quoted = self.width(row), self.width(lines[0] + '"') - 1
            for column in {*range(width)} - {quoted}:
                # The row's own cell is on its first line or on its last, so only the others tell.
                at, tried = (column, cut[1:]) if column < quoted else (column - width, cut[:-1])
                found = sum(len(x) >= width and fits(column)(x[at].strip()) for x in tried)
                if 2 * found >= len(tried):
                    raise _swallowing(self.file, number)


def has_bare_quotes(file: Path, lines: Iterable[str]) -> bool:
    """Whether each line of a TSV file is a row, although its quotes do not enclose cells."""
    tabs = (line.count("\t") for line in lines if line.strip())
    if len(set(dropwhile(not_, tabs))) != 1:  # A title has none.
        return False
    try:
        joined = [at for at, row in Dialect(file, "\t").rows(lines) if "\n" in row or "\r" in row]
    except InputError:
        return True
    if joined:
        raise _swallowing(file, joined[0])
    return False


def _swallowing(file: Path, number: int) -> InputError:
    return InputError(
        f"Row {number} of {file} opens a quote that runs over lines which look like rows of their "
        f"own. {_FLAG} If it is one text, pass --quotes."
    )
