"""How to read a source."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `load` that readers see.

    Attributes:
        like: What the training data's reader chose, so that other splits are read alike.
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
    like: dict[str, Any] = field(default_factory=dict)
