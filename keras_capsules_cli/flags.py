"""The arguments and flags that several commands share.

A flag in a group has the name of the library's argument that it sets. Each defaults to `None`,
which leaves the choice to the library or, when resuming, to the run.
"""

import inspect
import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand

from keras_capsules_options import OPTIONS

Group = dict[str, Any]
Command = Callable[..., None]

SOURCE_HELP = (
    "The labelled data: a folder, a table or a file of arrays. It may also be a named data set "
    "(sample, fashion-mnist, mnist, trec, sst2, sst5, mr or subj), or tfds:NAME."
)
Source = Annotated[str, Argument(metavar="SOURCE", help=SOURCE_HELP)]
Out = Annotated[Path, Option(metavar="RUN", help="The folder to keep the run in.")]
Run = Annotated[Path, Argument(metavar="RUN", help="The folder that train or tune wrote.")]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="[INPUT...]",
        help="Tables, in any form that train reads. For an image model, also files or folders. For "
        "a signal model, files of arrays. For a text model, texts, or files with one text on "
        "each line. A lone - reads standard input.",
    ),
]
Literal = Annotated[
    bool, Option("--text", help="Take every INPUT as a text, even if a file has that name.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON, with one object on each line.")]
Resume = Annotated[
    bool,
    Option(
        "--resume",
        help="Go on from the last finished epoch in RUN. Any flag that you leave out keeps the "
        "value that RUN was started with.",
    ),
]
Rival = Annotated[
    bool | None,
    Option(
        "--rival/--no-rival",
        help="Also score a baseline: a linear probe on the backbone's features, TF-IDF for texts, "
        "or ridge regression for signals. By default this is done unless it would take long.",
    ),
]
Modules = Annotated[
    list[str] | None,
    Option(
        "--import",
        metavar="MODULE",
        help="Import this Python module or .py file first, so that the layers which it registers "
        "can be loaded. It may be repeated.",
    ),
]


def _flag(kind: Any, help: str, *names: str, metavar: str | None = None) -> Any:
    return Annotated[kind | None, Option(*names, help=help, metavar=metavar)]


# How to read a source: the options of `Run.evaluate`.
READING: Group = {
    "data_dir": _flag(
        Path,
        "The folder that holds a named data set's files, or the images that a table lists.",
        metavar="DIR",
    ),
    "text_column": _flag(
        list[str],
        "The column of inputs, such as texts or image paths, by its name or by its number from 0. "
        "For several texts a row, repeat the flag.",
        metavar="COLUMN",
    ),
    "input_columns": _flag(
        list[str],
        "The inputs in a table of numbers: a name, a number from 0, a pattern such as 'acc_*', or "
        "a range such as t1..t50. The flag may be repeated.",
        metavar="COLUMN",
    ),
    "time_column": _flag(
        str,
        "The column that orders the rows of a signal. The default is one named time, timestamp or "
        "date. An empty name keeps the order of the file.",
        metavar="COLUMN",
    ),
    "label_column": _flag(
        list[str],
        "The column of labels. If each class has a column of 0 and 1, repeat the flag for each.",
        metavar="COLUMN",
    ),
    "label_separator": _flag(str, "The character between several labels in one cell."),
    "header": _flag(
        bool,
        "Whether the table's first row names its columns. By default this is detected.",
        "--header/--no-header",
    ),
    "delimiter": _flag(
        str, "The character between a table's cells, or tab. By default this is detected."
    ),
    "quotes": _flag(
        bool,
        "Whether quotes enclose a table's cells, or are part of its texts. Give it where the table "
        "is refused for that doubt.",
        "--quotes/--no-quotes",
    ),
    "encoding": _flag(str, "The encoding of text files. By default this is detected."),
}

# How to read a table without labels: the options of `Run.predict_rows`.
UNLABELLED: Group = {name: flag for name, flag in READING.items() if not name.startswith("label_")}

# The arguments of `kc.data.load`.
LOADING: Group = {
    "kind": _flag(
        str, "What the inputs are, where the data leaves it open: image, signal or text."
    ),
    "task": _flag(
        str, "classification, if the labels are classes but look like ratings, tags or masks."
    ),
    "test": _flag(str, "Other data to score the finished model on.", metavar="SOURCE"),
    "validation": _flag(str, "Other data to choose the best epoch on.", metavar="SOURCE"),
    "validation_split": _flag(
        float,
        "The share of each class to hold out when there is no validation data. The default is "
        "0.2. With 0, training uses every example and keeps its last epoch.",
    ),
    "fold": _flag(int, "For cross-validation, the tenth of the data to test on, from 0 to 9."),
    **READING,
    "group_column": _flag(
        str,
        "Rows that share a value in this column stay in one split. The default is a column that is "
        "named like a person, such as patient.",
        metavar="COLUMN",
    ),
    "series_column": _flag(
        str, "Rows that share a value in this column are one signal.", metavar="COLUMN"
    ),
    "channels_first": _flag(
        bool,
        "Whether an array of signals is (n, channels, steps), or the rows of a series are its "
        "channels.",
        "--channels-first/--no-channels-first",
    ),
    "no_groups": _flag(bool, "Split by row, although a column looks like people.", "--no-groups"),
    "image_size": _flag(int, "Resize the images to a square with this many pixels a side."),
    "pixel_bits": _flag(
        int,
        "How many bits of 16-bit images are in use, from 8 to 16. The default is the fewest that "
        "hold every pixel.",
    ),
    "seed": _flag(int, "Fixes the split, the initial weights and the batches. The default is 0."),
}

_SETTINGS: Group = {
    name: _flag(o.flag, o.help, metavar=o.metavar) for name, o in OPTIONS.items() if o.flag
}
# The settings of `kc.train` that a search varies, or cannot take.
TRAIN_ONLY: Group = {k: v for k, v in _SETTINGS.items() if OPTIONS[k].searched or k == "start_from"}
# Those that `kc.train` and `kc.tune` both take.
TRAINING: Group = {name: flag for name, flag in _SETTINGS.items() if name not in TRAIN_ONLY}

ALL_LAYERS = "all"
_LAYERS = re.compile(rf"-?[0-9.]*[0-9]|{ALL_LAYERS}")


class WithBareFineTune(TyperCommand):
    """Lets --fine-tune stand without its number, which Typer has no way to declare."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        filled = [
            f"{arg}={ALL_LAYERS}" if arg == "--fine-tune" and not _LAYERS.fullmatch(after) else arg
            for arg, after in pairwise([*args, ""])
        ]
        return super().parse_args(ctx, filled)


def taking(*groups: Group) -> Callable[[Command], Command]:
    """Shows Typer the groups' flags in place of the command's `**options`, which receives them."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)
            for group in groups
            for name, flag in group.items()
        ]
        command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return command

    return decorate


def given(options: dict[str, Any], group: Group) -> dict[str, Any]:
    found = {name: options[name] for name in group if options[name] is not None}
    if found.pop("no_groups", False) and found.setdefault("group_column", False) is not False:
        raise BadParameter("--no-groups and --group-column contradict each other. Give one.")
    return found
