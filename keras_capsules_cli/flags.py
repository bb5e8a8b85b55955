"""The commands' arguments, and their flags in groups.

A flag has the name of any argument of the library that it sets. Each defaults to `None`, which
leaves the choice to the library or, when resuming, to the run.
"""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand

from keras_capsules_options import OPTIONS

Group = dict[str, Any]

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
        "signals and arrays, recordings, their folders or files of arrays. "
        "For a text model, texts, or files with one text on "
        "each line. A lone - reads standard input.",
    ),
]
_LAYERS = re.compile(r"-?[0-9.]*[0-9]|all")


def _flag(kind: Any, help: str, *names: str, metavar: str | None = None) -> Any:
    return Annotated[kind | None, Option(*names, help=help, metavar=metavar)]


# How to read a source: the options of `Run.evaluate`.
READING: Group = {
    "data_dir": _flag(
        Path,
        "The folder that holds a named data set's files, or the files that a table lists.",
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
        "a range such as t1..t50. It also picks the columns or the arrays of recordings. The flag "
        "may be repeated.",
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
        str, "What the inputs are, where the data leaves it open: image, signal, text or array."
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
    "window": _flag(
        int, "Cut each signal into examples of this many steps, which all stay in one split."
    ),
    "stride": _flag(int, "The steps between the windows' starts. The default is --window."),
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

COMMON: Group = {
    "modules": _flag(
        list[str],
        "Import this Python module or .py file first, so that the layers which it registers can be "
        "loaded. It may be repeated.",
        "--import",
        metavar="MODULE",
    )
}
JSON: Group = {"as_json": _flag(bool, "Print JSON, with one object on each line.", "--json")}
_RESUME_AND_RIVAL: Group = {
    "resume": _flag(
        bool,
        "Go on from the last finished epoch in RUN. Any flag that you leave out keeps the value "
        "that RUN was started with.",
        "--resume",
    ),
    "rival": _flag(
        bool,
        "Also score a baseline: a linear probe on the backbone's features, TF-IDF for texts, or "
        "ridge regression for signals. By default this is done unless it would take long.",
    ),
}
TRAIN: Group = {
    **_RESUME_AND_RIVAL,
    "overwrite": _flag(
        bool, "Replace the run in RUN, once the new one has stored an epoch.", "--overwrite"
    ),
    "strategy": _flag(
        str,
        "Train on several devices: mirrored for this machine's, or multi-worker for the machines "
        "that TF_CONFIG lists.",
    ),
    "tensorboard": _flag(bool, "Also write TensorBoard logs to RUN/tensorboard.", "--tensorboard"),
    **TRAINING,
    **TRAIN_ONLY,
}
COMPARE: Group = {
    "models": _flag(
        list[str],
        "The models, each of which is tested against the first. The default is capsules one-pass "
        "pooled baseline. The name of a routing or of a builder works too.",
        metavar="NAME...",
    ),
    "folds": _flag(
        str,
        "How many folds to divide the training and validation examples into, or groups, to leave "
        "out each group in turn. By default data is scored on its test split, or else in 5 folds.",
        metavar="N|groups",
    ),
    "seeds": _flag(int, "How many seeds to train at. The default is 3 on a test split, else 1."),
    "metric": _flag(
        str, "What to compare: any --monitor, kappa or auc. The default is the monitor."
    ),
    "jobs": _flag(int, "How many runs to train at once. With -1, it is one for each core."),
    "resume": _flag(
        bool,
        "Keep the finished runs in DIR, and do the rest. --models and --seeds are added to those "
        "that it has, and any flag that you leave out keeps its value.",
        "--resume",
    ),
    "overwrite": _flag(bool, "Replace the comparison in DIR.", "--overwrite"),
    **{name: flag for name, flag in _SETTINGS.items() if name != "pooled"},
}
SEED_OF_SPLIT: Group = {"seed": _flag(int, "Fixes the validation split. The default is 0.")}
TUNE: Group = {
    "trials": _flag(
        int, "How many models to train, by default 20. The first is the default model."
    ),
    "algorithm": _flag(
        str, "How trials are proposed: random (the default), hyperband or bayesian."
    ),
    "space": _flag(
        list[str],
        "Change what is searched. Give one value (routing=dynamic), choices (iterations=1,3,5) or "
        "a range (dropout=0:0.6). Repeat the flag for each setting.",
        metavar="NAME=VALUES",
    ),
    **_RESUME_AND_RIVAL,
    **TRAINING,
}
_TEXT_AND_OVERWRITE: Group = {
    "literal": _flag(bool, "Take every INPUT as a text, even if a file has that name.", "--text"),
    "overwrite": _flag(bool, "Replace the file that --out names.", "--overwrite"),
}
PREDICT: Group = {
    "out": _flag(
        Path,
        "Write the table's columns and the answers to a .csv, .jsonl or .parquet file.",
        metavar="FILE",
    ),
    "min_confidence": _flag(
        float, "Mark a row that is less sure as doubtful, and give it no label.", metavar="P"
    ),
    "as_csv": _flag(bool, "Print the table that --out FILE.csv would write.", "--csv"),
    **JSON,
    **_TEXT_AND_OVERWRITE,
}
EXPLAIN: Group = {
    "data": _flag(
        str,
        "Show the mistakes on this data, in place of those on the validation data.",
        metavar="SOURCE",
    ),
    **_TEXT_AND_OVERWRITE,
}
EXPORT: Group = {
    "version": _flag(int, "The version's number. The default is one above the highest."),
    "format": _flag(str, "The format to write: saved_model (the default), litert or onnx."),
    "model_list": _flag(Path, "Also add the model to this TF Serving model list.", metavar="FILE"),
    "example": _flag(
        Path,
        "A batch of inputs to check the export on, where none can be made up: an .npz file of "
        "arrays by name, or an .npy file for one input. It is not stored.",
        metavar="FILE",
    ),
    "warmup": _flag(
        Path, "Inputs to store for TF Serving's warm-up, as for --example.", metavar="FILE"
    ),
}


class WithOpenEndedFlags(TyperCommand):
    """Lets --fine-tune stand without its number and --models take several, which Typer cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        filled, flag = [], ""
        for before, arg, after in zip(["", *args], args, [*args[1:], ""], strict=False):
            flag = arg.partition("=")[0] if arg.startswith("-") else flag
            if arg == "--fine-tune" and not _LAYERS.fullmatch(after):
                arg += "=all"
            elif flag == "--models" and before != flag and not arg.startswith("-"):
                arg = f"{flag}={arg}"
            filled.append(arg)
        return super().parse_args(ctx, filled)


def given(options: dict[str, Any], group: Group) -> dict[str, Any]:
    found = {name: options[name] for name in group if options[name] is not None}
    if found.pop("no_groups", False) and found.setdefault("group_column", False) is not False:
        raise BadParameter("--no-groups and --group-column contradict each other. Give one.")
    return found
