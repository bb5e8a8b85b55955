"""What the names of a table's columns say."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

# These match a name's `key`.
INPUT = re.compile(
    "text|sentence|review|message|content|body|comment|commenttext|tweet|question|query|utterance"
    "|sms|document|path|file|filename|filepath|image|imagepath"
)
LABEL = re.compile(
    "labels?|class|classes|category|categories|target|intent|sentiment|tags?|topic|emotion"
    "|diagnosis|y"
)
SPLIT = re.compile("usage|split|set|subset|partition|dataset")
PERSON = re.compile("(id)?(patient|subject|speaker)(id)?")
SERIES = re.compile("series|sample|recording|instance|case|sequence|signal")
TIME = re.compile(r"(time|timestamp|timestep|datetime|date)[(\[]?([mµμun]?s(ec)?|seconds)?[)\]]?")
RATE = re.compile("fs|sr|s?rate|sfreq|sampl(e|ing)(rate|freq(uency)?)")
# A time in some tables, and a measurement in others, such as a temperature.
MAYBE_TIME = re.compile(r"(t|step|frame|second)(m?s|s?\(m?s\))?")
CHANNEL = re.compile("channels?")
ANY_CHANNEL = re.compile("(channel|feature|dim|dimension)s?")
# These match a name as it is written.
ID = re.compile(r"(?i:(.*[\W_])?(id|idx|index))|.*[a-z](Id|ID)")
INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")
PIXEL = re.compile(r"pix|^px|^\d+x\d+$|^im(g|age)", re.I)

FEWEST_STEPS = 8
_NAMELESS = re.compile(r"Unnamed: \d+(\.\d+)*|__index_level_\d+__")
_NUMBER = re.compile(r"-?\d+([.,_]\d+)?([eE][-+]?\d+)?")


def key(name: object) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_\u200b\ufeff-]+", "", str(name)).casefold()


def name_in(cell: str) -> str:
    """Without what pandas calls a column that has no name."""
    return "" if _NAMELESS.fullmatch(cell.strip()) else cell.strip()


def stem(name: str) -> str:
    """What the names of a numbered family share, as `t0.5` and `t-19` do."""
    return _NUMBER.sub("#", name)


def in_families(names: Sequence[str]) -> list[bool]:
    """Whether each name is of a numbered family. None is, unless most of them are."""
    stems = list(map(stem, names))
    counts = Counter(stems)
    found = ["#" in each and counts[each] >= FEWEST_STEPS for each in stems]
    return found if 2 * sum(found) > len(found) else [False] * len(found)


def step_order(names: Sequence[str]) -> list[int]:
    """The positions of the steps in time. Programs that sort by name put `t10` before `t2`."""
    stems, as_written = {name.rstrip("0123456789") for name in names}, list(range(len(names)))
    # The digits after a decimal point, as in `0.25` or `x0_25`, do not count the steps.
    if len(stems) != 1 or stems & {*names} or re.search(r"\d\D$|^[.,]$", start := stems.pop()):
        return as_written
    numbers = np.array([float(name.removeprefix(start)) for name in names])
    # They may count up or down, and start again once, as hours do at midnight.
    are_counted = (np.roll(numbers, -1) < numbers).sum() in (1, len(names) - 1)
    if are_counted and list(names) != sorted(names):
        return as_written
    return np.argsort(numbers, kind="stable").tolist()
