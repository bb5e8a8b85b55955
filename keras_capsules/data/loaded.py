"""`kc.data.Data`."""

from dataclasses import dataclass, field
from typing import Any

from keras_capsules.data.examples import Examples


@dataclass(frozen=True, eq=False)
class Data:
    """What `load` returns: `Examples` for training, and for validation and testing if any.

    Printing it gives a summary of how the source was read.

    Attributes:
        train: The examples to learn from.
        validation: Those that choose the best epoch, or `None`.
        test: Those that are scored once, at the end, or `None`.
        kind: `"image"`, `"signal"` or `"text"`.
        class_names: In the order of a model's scores.
        source: The source's name or path, for the record.
        duplicates: How many `validation` and `test` inputs are in the training data too.

    Examples:
        >>> data = kc.data.load("sample")
        >>> data.kind, data.validation
        ('image', <680 image examples of 10 classes>)
    """

    train: Examples
    validation: Examples | None
    test: Examples | None
    source: str
    duplicates: dict[str, int]
    # Private: the arguments of `load`, which a run stores so that resuming can repeat them.
    arguments: dict[str, Any] = field(default_factory=dict)
    # Private: whether the validation examples were drawn from the training data.
    _is_drawn: bool = field(default=False, repr=False)
    # Private: `ReadOptions.by_row`, and the source and all the arguments that `load` was given.
    _by_row: bool = field(default=False, repr=False)
    _call: tuple[Any, dict[str, Any]] | None = field(default=None, repr=False)
    _summary: str = field(default="", repr=False)

    def __str__(self) -> str:
        return self._summary or repr(self)

    @property
    def kind(self) -> str:
        return self.train.kind

    @property
    def class_names(self) -> list[str]:
        return self.train.class_names


def describe_splits(data: Data) -> dict[str, dict[str, int]]:
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    counts = {name: len(examples or ()) for name, examples in splits.items()}
    return {"examples": counts, "duplicates": data.duplicates}
