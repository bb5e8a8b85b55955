"""How to read a source."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_capsules._errors import InputError, check_choice, check_integer, check_sizes
from keras_capsules.data.schema import Schema

_LONGEST_SIDE = 2048
Columns = str | int | Sequence[str | int] | None
OTHER_TASK = (
    "For another task, train a model of your own on `kc.data.from_batches` (docs/own-models.md)."
)
OR_CLASSES = 'If these are classes, pass --task classification (`task="classification"`).'


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `load` that readers see.

    Attributes:
        schema: That of the training data. It is `None` while the training data itself is read.
        is_recording: Whether the file holds one signal, so that a table's rows are its steps.
    """

    kind: str | None = None
    task: str | None = None
    data_dir: str | os.PathLike[str] | None = None
    class_names: Sequence[str] | None = None
    image_size: int | tuple[int, int] | None = None
    text_column: Columns = None
    input_columns: Columns = None
    label_column: Columns = None
    label_separator: str | None = None
    group_column: str | int | None = None
    series_column: str | int | None = None
    time_column: str | int | None = None
    window: int | None = None
    stride: int | None = None
    channels_first: bool | None = None
    header: bool | None = None
    delimiter: str | None = None
    quotes: bool | None = None
    encoding: str | None = None
    pixel_bits: int | None = None
    schema: Schema | None = None
    is_recording: bool = False

    def __post_init__(self) -> None:
        if self.task is not None:
            check_choice("task", self.task, ("classification",))
        if self.stride is not None and not self.windows[0]:
            raise InputError("`stride` is the distance between windows. Give `window` too.")
        if self.delimiter not in (None, "tab") and (
            not isinstance(self.delimiter, str)
            or len(self.delimiter.encode()) != 1
            or self.delimiter in '"\r\n'
        ):
            raise InputError(
                "`delimiter` must be one ASCII character, such as ';', or 'tab'. "
                f"Received: {self.delimiter!r}"
            )

    @property
    def trained(self) -> Schema:
        """The training data's schema, which is empty while that data is read."""
        return self.schema or Schema()

    @property
    def input_patterns(self) -> tuple[str, ...]:
        return tuple(map(str, as_list(self.input_columns)))

    @property
    def windows(self) -> tuple[int, int]:
        """The window and the stride, as given or as in training. They are 0 if there are none."""
        window, stride = self.trained.window, self.trained.stride
        if self.window is not None:
            window = stride = check_integer("window", self.window, 2)
        return window, stride if self.stride is None else check_integer("stride", self.stride)

    @property
    def are_classes(self) -> bool:
        """Whether the user or an earlier training has settled that the task is to classify."""
        return bool(self.task or self.schema or self.class_names is not None)

    @property
    def folder(self) -> Path | None:
        return None if self.data_dir is None else Path(self.data_dir).expanduser()

    @property
    def size(self) -> tuple[int, int] | None:
        size = None if self.image_size is None else check_sizes("image_size", self.image_size)
        if size and max(size) > _LONGEST_SIDE:
            raise InputError(f"`image_size` must be at most {_LONGEST_SIDE}. Received: {size}")
        return size


def as_list(columns: Columns) -> list[str | int]:
    if isinstance(columns, str | int):
        return [columns]
    return [] if columns is None else list(columns)
