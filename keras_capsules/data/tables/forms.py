"""What a cell holds, by the look of it."""

import re
from collections import Counter
from collections.abc import Sequence

from keras_capsules.data.image_files import IMAGE_SUFFIXES

NUMBERS, FILE_NAMES, IDS, BYTES = "numbers or dates", "file names", "ids", "binary data"
FEWEST_STEPS = 8
# How programs write a number that is missing.
BLANKS = ("", "NaN", "nan", "NAN", "NA", "?")
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_FORMS = {
    NUMBERS: re.compile(r"(?=\D*\d)([-+.,;:/%$€£\[\]\s\d]|(?<=\d)[eET])+"),
    FILE_NAMES: re.compile(r"(?!.*://)(\S+ ){0,2}\S*[^\s.]\.[a-zA-Z][a-zA-Z0-9]{1,3}"),
    IDS: re.compile(r"(?=\D*\d)[-\w./\\]+", re.ASCII),
    BYTES: re.compile(r".*\x00.*", re.S),
}
_WORDY = re.compile(r"[^\W\d]\S*\s+[^\W\d]|[^\W\da-zA-Z]{3}|[^\W\d]{20}")
# A judgement needs no more than this, which also bounds its cost.
_CELLS_TO_JUDGE, _CHARACTERS_TO_JUDGE = 1000, 300


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_whole(cell: str) -> bool:
    return is_number(cell) and float(cell.replace(",", ".")).is_integer()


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
    """Most of the filled cells, so that a gap is reported rather than its column dropped."""
    unsigned = (cell.strip("\N{MINUS SIGN}-()") for cell in cells)  # And so is an odd minus.
    return 2 * sum(map(is_number, unsigned)) > sum(cell not in BLANKS for cell in cells)


def are_labels(cells: Sequence[str]) -> bool:
    if not 1 < len(values := set(cells)) <= len(cells) / 2:
        return False
    # "NA" is a blank among numbers, even with a slip in one cell, but may be a label among words.
    filled = values.difference(BLANKS)
    words = {value for value in filled if not is_number(value)}
    is_slip = words != filled and sum(cell in words for cell in cells) == 1
    blanks = BLANKS if is_slip or not words else ("",)
    return 2 * sum(map(cells.count, blanks)) < len(cells)


def are_wordy(cells: Sequence[str]) -> bool:
    """Words, or long strings of letters, which ids and dates are not."""
    return 2 * sum(bool(_WORDY.search(x[:_CHARACTERS_TO_JUDGE])) for x in cells) > len(cells)


def are_image_names(cells: Sequence[str]) -> bool:
    return 2 * sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells) > len(cells)


def series_in(cell: str) -> list[str]:
    """The parts of `1 2 3` or `[1, 2, 3]`. A typed list is written with quotes round each."""
    text = cell.removeprefix("[").removesuffix("]").replace("'", "")
    return text.split(next((mark for mark in ";," if mark in text), None))


def are_series(cells: Sequence[str], fewest: int = FEWEST_STEPS) -> bool:
    """Whether most cells hold many numbers each."""
    starts = [series_in(cell[:_CHARACTERS_TO_JUDGE])[:fewest] for cell in cells]
    return 2 * sum(len(s) == fewest and all(map(is_number, s)) for s in starts) > len(starts)
