"""How to read a source."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_capsules._errors import InputError, check_pair

_LONGEST_SIDE = 2048


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `load` that readers see.

    Attributes:
        like: What the training data's reader chose, so that other splits are read alike. It is
            `None` for the training data itself, and empty where its reader chose nothing.
        by_row: Read and split as release 0.1.0 did, whose runs resume only on their own split. It
            heeds no copies, no column of people, and no column of splits beside texts or paths.
    """

    kind: str | None = None
    data_dir: str | os.PathLike[str] | None = None
    class_names: Sequence[str] | None = None
    image_size: int | tuple[int, int] | None = None
    text_column: str | int | None = None
    label_column: str | int | Sequence[str | int] | None = None
    label_separator: str | None = None
    group_column: str | int | None = None
    header: bool | None = None
    encoding: str | None = None
    pixel_bits: int | None = None
    like: dict[str, Any] | None = None
    by_row: bool = False

    def inherited(self, name: str) -> Any:
        """What the training data's reader chose for `name`, or `None`."""
        return (self.like or {}).get(name)

    @property
    def folder(self) -> Path | None:
        return None if self.data_dir is None else Path(self.data_dir).expanduser()

    @property
    def size(self) -> tuple[int, int] | None:
        size = None if self.image_size is None else check_pair("image_size", self.image_size)
        if size and max(size) > _LONGEST_SIDE:
            raise InputError(f"`image_size` must be at most {_LONGEST_SIDE}. Received: {size}")
        return size
