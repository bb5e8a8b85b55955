"""What reading the training data settled. A run stores it, and all later reading follows it."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from keras_capsules._errors import InputError


@dataclass(frozen=True)
class Series:
    """The rows that share a value of `column` are one signal, with its values in `inputs`.

    Attributes:
        times: The columns that order its rows.
        channels: The values of `channel_column`, in the order of the signal's channels.
        unused: The other columns that vary within a signal.
    """

    column: str
    inputs: tuple[str, ...]
    rows_are_channels: bool
    times: tuple[str, ...] = ()
    channel_column: str | None = None
    channels: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recordings:
    """Each input is a file of its own, whose array has this many `axes`, and `width` channels.

    Attributes:
        channels: Their names in the first file, if it has any.
        rate: In hertz or, if `is_timed`, in steps for each unit of the file's times.
        suffixes: Those of the files, in the order that they were read.
        arguments: Those of `load` that say how to read a file.
    """

    axes: int
    width: int
    channels: tuple[str, ...] = ()
    rate: float | None = None
    is_timed: bool = False
    suffixes: tuple[str, ...] = ()
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Schema:
    """Only the fields that apply to the source are set.

    Attributes:
        input_columns: One column of inputs, or several of numbers or of texts. In a table without
            a header, a column's name is its number.
        input_patterns: The argument `input_columns`, if that chose them.
        label_columns: One column of labels, or a column of 0 and 1 for each class.
        encoding: That of files which are not Unicode.
        labels_as_written: Whether `250` and `250.0` are two classes.
        numbered_labels: Whether the classes are known by their numbers alone.
        pixel_shape: The height and width that a row of pixels has.
        pixel_bits: How many bits of 16-bit pixels are in use.
        kept_folders: Folders that are classes, although their names say that they are not.
        tokens: How the format's texts are split, unless the user says otherwise.
        channels_first: Whether an array of signals is `(n, channels, steps)`.
        channels: Their names, where each signal was a data frame.
        class_columns: The column for each class, where the labels were a one-hot data frame.
        steps: Those of the shortest and the longest signal.
        window: The steps of the examples that signals are cut into, `stride` apart; or 0.
    """

    input_columns: tuple[str, ...] = ()
    input_patterns: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()
    unused_columns: tuple[str, ...] = ()
    group_column: str | None = None
    split_column: str | None = None
    header: bool = True
    label_separator: str | None = None
    encoding: str | None = None
    labels_as_written: bool = False
    numbered_labels: bool = False
    pixel_shape: tuple[int, int] | None = None
    pixel_bits: int | None = None
    kept_folders: tuple[str, ...] = ()
    tokens: str | None = None
    series: Series | None = None
    channels_first: bool = False
    channels: tuple[str, ...] = ()
    class_columns: tuple[str, ...] = ()
    steps: tuple[int, int] | None = None
    recordings: Recordings | None = None
    window: int = 0
    stride: int = 0


def check_schema(stored: Any) -> Schema | None:
    try:
        return None if stored is None else TypeAdapter(Schema).validate_python(stored)
    except ValidationError:
        raise InputError(
            f"`schema` must be what `kc.data_options` gives. Received: {stored!r:.200}"
        ) from None
