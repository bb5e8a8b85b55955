"""What the core asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import keras

from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.runs.model_files import load_model
from keras_capsules.training.runs.record import Record
from keras_capsules.training.runs.stored import StoredRun
from keras_capsules.training.settings import Arguments, Settings
from keras_capsules.training.steps import Logs


class Stage(ABC):
    """Some epochs of one compiled model on one stream of batches.

    Attributes:
        model: What is fitted. It shares its weights with the model that the run stores.
        epochs: Their numbers in the whole run, from 0.
        steps: In an epoch, or `None` if only its end will tell.
        spec: The `element_spec` of the batches.
    """

    model: keras.Model
    epochs: range
    steps: int | None
    spec: Any

    @abstractmethod
    def batches(self, epoch: int) -> Generator[Any, None, None]:
        """Those of an epoch. The epochs are asked for in order, and each is closed at its end."""

    def skip_to(self, epoch: int) -> None:  # noqa: B027
        """Moves the data on, as if the epochs before this one had just been trained."""

    @abstractmethod
    def first_batch(self) -> Any:
        """A training batch on which to try the model. Asking for it changes no epoch."""

    @abstractmethod
    def sample(self) -> Iterable[Any]:
        """Batches that stand for the last epoch, on which to measure batch normalisation."""

    def fault(self) -> str | None:
        """What in the data has made the loss NaN or infinite, and the remedy, if that is known."""
        return None

    @abstractmethod
    def validate(self) -> Logs:
        """`loss` and the other measures on the validation data. Empty if there is none."""

    @abstractmethod
    def describe(self, first_epoch: int, devices: str) -> str:
        """The line that opens the progress report."""

    def note_best(self) -> None:  # noqa: B027
        """Adds to the run's record what goes with the best epoch, which has just been validated."""

    def write(self, staged: RunFolder, is_best: bool) -> None:
        """Stores the task's files after an epoch."""
        if is_best:
            self.model.save(staged.model_file)


@dataclass
class Task(ABC):
    """One run's data and arguments, and how to train on them.

    Attributes:
        arguments: The options that were given.
        rival: As in `kc.train`.
        builder: Makes a new run's model in place of `build`, as a search's trial does.
        memory: What the task computes from the data, and shares with its copies.
    """

    # What the record stores, and the key in `TASKS`.
    name: ClassVar[str]
    run_type: ClassVar[type[StoredRun]]

    data: Any
    arguments: Arguments
    verbose: bool = False
    rival: bool | None = False
    builder: Callable[[], keras.Model] | None = None
    memory: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    @abstractmethod
    def suits(cls, data: Any) -> bool: ...

    @property
    def own_model(self) -> keras.Model | None:
        model = self.arguments.get("model")
        return model if isinstance(model, keras.Model) else None

    @abstractmethod
    def default_settings(self, out: Path) -> Settings:
        """Those of a new run in `out`, in view of the data and the arguments."""

    @abstractmethod
    def describe_data(self) -> dict[str, Any]:
        """The fields of a new record that follow from the data."""

    def match(self, folder: RunFolder, fingerprint: str) -> None:  # noqa: B027
        """Brings the data to the form in which the run in `folder` was trained on it, if it can."""

    def introduce(self) -> None:  # noqa: B027
        """Shows the user what is about to be trained on, if the task is verbose."""

    def build(self, settings: Settings) -> keras.Model:
        """The model of a new run, where the user gave none."""
        raise NotImplementedError

    def model_to_resume(self, folder: RunFolder, settings: Settings) -> keras.Model:
        """The stored model that the checkpoint belongs to, where the user gave none."""
        return load_model(folder.model_file)

    @abstractmethod
    def check(self, model: keras.Model, settings: Settings) -> None:
        """Refuses a model that does not suit the data or the settings."""

    def prepare(self, model: keras.Model, record: Record) -> None:
        """Readies the model for its first stage."""
        self.check(model, record.settings)

    @abstractmethod
    def stages(
        self, model: keras.Model, record: Record, strategy: Strategy, cache: Path
    ) -> Generator[Stage, None, None]:
        """Those that are left, beginning with the one that wrote the checkpoint."""

    def opened(self, folder: RunFolder, record: Record | None = None) -> StoredRun:
        return self.run_type(folder, record)

    @abstractmethod
    def after_fit(self, settings: Settings, cache: Path) -> Sequence[Callable[[Any], None]]:
        """The steps that add to the finished run, which each is given, before it is stored."""

    def review(self, run: Any) -> None:  # noqa: B027
        """Tells the user what they should know of the stored run."""
