"""What the core asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import keras

from keras_capsules._errors import InputError
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.runs.folder import RunFolder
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
        start_from_epoch: As in `EarlyStopping`, the epochs that patience does not count.
    """

    model: keras.Model
    epochs: range
    steps: int | None
    spec: Any
    start_from_epoch = 0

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
        home: The folder that holds the task's caches: that of the run, or of its search.
    """

    # What the record stores, and the key in `TASKS`.
    name: ClassVar[str]
    run_type: ClassVar[type[StoredRun]]
    settings_type: ClassVar[type[Settings]]

    data: Any
    arguments: Arguments
    verbose: bool = False
    rival: bool | None = False
    home: Path = Path()

    @classmethod
    @abstractmethod
    def suits(cls, data: Any) -> bool: ...

    @property
    def kind(self) -> str | None:
        """Of the inputs. Batches have none."""
        return getattr(self.data, "kind", None)

    @property
    def own_model(self) -> keras.Model | None:
        model = self.arguments.get("model")
        return model if isinstance(model, keras.Model) else None

    def as_trial(self) -> Self:
        """A quiet copy that scores no test data and no baseline."""
        return replace(self, data=replace(self.data, test=None), verbose=False, rival=False)

    @abstractmethod
    def default_settings(self, out: Path) -> Settings:
        """Those of a new run in `out`, in view of the data and the arguments."""

    def new_settings(self, defaults: Any) -> Settings:
        return defaults.with_arguments(self.arguments, self.kind)

    @abstractmethod
    def describe_data(self) -> dict[str, Any]:
        """The fields of a new record that follow from the data."""

    def match(self, folder: RunFolder, fingerprint: str) -> None:  # noqa: B027
        """Splits the data as the run in `folder` did, if it can. That gives `fingerprint`."""

    def introduce(self) -> None:  # noqa: B027
        """Shows the user what is about to be trained on, if the task is verbose."""

    def model_for(self, settings: Any, resumed: RunFolder | None = None) -> keras.Model:
        """That of a new run, or the one that the checkpoint in `resumed` belongs to."""
        if self.own_model is None:
            raise InputError("The run has a model of your own. Pass it as `model`.")
        return self.own_model

    @abstractmethod
    def check(self, model: keras.Model, settings: Any) -> None:
        """Refuses a model that does not suit the data or the settings."""

    def prepare(self, model: keras.Model, record: Any) -> None:
        """Readies the model for its first stage."""
        self.check(model, record.settings)

    @abstractmethod
    def stages(
        self, model: keras.Model, record: Any, strategy: Strategy
    ) -> Generator[Stage, None, None]:
        """Those that are left, beginning with the one that wrote the checkpoint."""

    def opened(self, folder: RunFolder, record: Record | None = None) -> StoredRun:
        return self.run_type(folder, record)

    @abstractmethod
    def finish(self, run: Any) -> None:
        """Adds scores and whatever else follows the fit to the run, which is then stored."""

    def review(self, run: Any) -> None:  # noqa: B027
        """Tells the user what they should know of the stored run."""
