"""The choices that define a run."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Settings:
    """As stored in `run.json`. `None` stands for a default that is not yet filled in."""

    model: str | None = None
    routing: Any = None
    reconstruction: bool | None = None
    augment: list[str] | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
