"""What a named data set is read into."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class DataSet(NamedTuple):
    """`splits` has (inputs, labels) for `"train"`, and for any of `"validation"` and `"test"`."""

    kind: str
    class_names: Sequence[str]
    splits: dict[str, tuple[Any, Any]]
