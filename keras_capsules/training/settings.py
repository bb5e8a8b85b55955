"""The choices that define a run."""

from dataclasses import dataclass
from typing import Any

OWN_MODEL = "custom"
# These say how to build a named model.
BUILDER_SETTINGS = (
    "routing",
    "vectors",
    "train_vectors",
    "tokens",
    "max_length",
    "vocabulary_size",
)


@dataclass(frozen=True)
class Settings:
    """As stored in `run.json`. `None` is a default not yet filled in, or one that is moot."""

    model: str | None = None
    routing: Any = None
    reconstruction: bool | None = None
    augment: list[str] | None = None
    vectors: str | None = None
    train_vectors: bool | None = None
    tokens: str | None = None
    max_length: int | None = None
    vocabulary_size: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
