"""What a cell holds, by the look of it."""

import re
from collections import Counter
from collections.abc import Sequence

from keras_capsules.data.images.files import IMAGE_SUFFIXES
from keras_capsules.data.tables.names import FEWEST_STEPS

NUMBERS = "numbers or dates"
# How programs write a number that is missing.
BLANKS = ("", "NaN", "nan", "NAN", "NA", "?")
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_QUANTITY = re.compile(r"\W{0,3}\d+([\s,.'’]\d{3})*([.,]\d+)?(\W\D{0,6})?")
_FORMS = {
    NUMBERS: re.compile(r"(?=\D*\d)([-+.,;:/%$€£\[\]\s\d]|(?<=\d)[eET])+"),
    "file names": re.compile(r"(?!.*://)(\S+ ){0,2}\S*[^\s.]\.[a-zA-Z][a-zA-Z0-9]{1,3}"),
    "ids": re.compile(r"(?=\D*\d)[-\w./\\]+", re.ASCII),
    "binary data": re.compile(r".*\x00.*", re.S),
}
_WORDY = re.compile(r"[^\W\d]\S*\s+[^\W\d]|[^\W\da-zA-Z]{3}|[^\W\d]{20}")
# A judgement needs no more than this, which also bounds its cost.
_CELLS_TO_JUDGE, _CHARACTERS_TO_JUDGE = 1000, 300


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_whole(cell: str) -> bool:
    return is_number(cell) and float(cell.replace(",", ".")).is_integer()


def is_quantity(cell: str) -> bool:
    """A number, even one that cannot be read, such as `1,505.7`, `(3)` or `12 kg`."""
    return is_number(cell) or bool(_QUANTITY.fullmatch(cell[:_CHARACTERS_TO_JUDGE]))


def is_code(cell: str) -> bool:
    """A number, a date or an id, which the rest of a sentence seldom is."""
    return bool(re.fullmatch(r"\S*\d\S*", cell[:100])) or form_of(cell) == NUMBERS


def form_of(cell: str) -> str | None:
    """What a cell is if it is not a text."""
    start = cell[:_CHARACTERS_TO_JUDGE].strip()
    return next((form for form, pattern in _FORMS.items() if pattern.fullmatch(start)), None)


def usual_form(cells: Sequence[str]) -> str | None:
    """The commonest form of the cells, if most of them are not texts."""
    forms = Counter(form_of(cell) for cell in cells[:: len(cells) // _CELLS_TO_JUDGE | 1] if cell)
    texts = forms.pop(None, 0)
    return forms.most_common(1)[0][0] if forms.total() > texts else None


def are_numbers(cells: Sequence[str]) -> bool:
    """Most of the filled cells."""
    return 2 * sum(map(is_quantity, cells)) > sum(cell not in BLANKS for cell in cells)


def are_wordy(cells: Sequence[str]) -> bool:
    """Words, or long strings of letters, which ids and dates are not."""
    return 2 * sum(bool(_WORDY.search(x[:_CHARACTERS_TO_JUDGE])) for x in cells) > len(cells)


def are_names(cells: Sequence[str], suffixes: tuple[str, ...]) -> bool:
    """Whether most are the names of files with these suffixes."""
    some = cells[:: len(cells) // _CELLS_TO_JUDGE | 1]
    return 2 * sum(cell.lower().endswith(suffixes) for cell in some) > len(some)


def are_series(cells: Sequence[str], fewest: int = FEWEST_STEPS) -> bool:
    """Whether most cells hold many numbers each, as `1 2 3` and `[1, 2, 3]` do."""
    starts = [re.split(r"[][\s,;']+", f" {x[:_CHARACTERS_TO_JUDGE]} ")[1:-1] for x in cells]
    found = [len(start) >= fewest and all(map(is_number, start[:fewest])) for start in starts]
    return 2 * sum(found) > len(cells)


def are_inputs(cells: Sequence[str]) -> bool:
    return are_wordy(cells) or are_names(cells, IMAGE_SUFFIXES) or are_series(cells)
