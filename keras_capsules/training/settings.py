"""The choices that define any run, and the check of each. A task adds its own, in a subclass."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Annotated, Any, ClassVar, Self, TypeVar

import keras
from pydantic import BeforeValidator, PositiveInt

from keras_capsules._errors import InputError, check_integer
from keras_capsules_options import OPTIONS

# Options by name, as a caller passed them. `None` means not given.
Arguments = Mapping[str, Any]
# By option, a function from its name and an argument to the JSON value that a run stores.
Checks = dict[str, Callable[[str, Any], Any]]
OWN_MODEL = "custom"


def check_text(name: str, text: Any) -> str:
    if not isinstance(text, str):
        raise InputError(f"`{name}` must be a string. Received: {name}={text!r}")
    return text


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`OPTIONS` explains these. Where a method takes the `kind` of input, batches have `None`.

    A field's default also stands for the runs stored before the field existed, so it must never
    change. To give new runs another value, return that from the task's `default_settings`.
    """

    model: str
    epochs: PositiveInt
    monitor: str
    patience: int = 0

    # What is said of an option that is no field.
    elsewhere: ClassVar[str] = "does not apply to this data. Leave it out."
    checks: ClassVar[Checks] = {
        "model": lambda _, model: OWN_MODEL if isinstance(model, keras.Model) else model,
        # It is always measured on validation data, so Keras's name for that means the same.
        "monitor": lambda name, monitor: check_text(name, monitor).removeprefix("val_"),
        **{name: check_integer for name, option in OPTIONS.items() if option.flag is int},
        **{name: lambda _, on: bool(on) for name, option in OPTIONS.items() if option.flag is bool},
    }

    @property
    def direction(self) -> str:
        """Whether the best epoch has the `"max"` or the `"min"` of `monitor`."""
        return "min" if self.monitor == "loss" else "max"

    @classmethod
    def checked(cls, arguments: Arguments) -> dict[str, Any]:
        """The arguments that were given, checked and as they are stored."""
        given = {name: value for name, value in arguments.items() if value is not None}
        given = {k: cls.checks[k](k, v) if k in cls.checks else v for k, v in given.items()}
        for name in given.keys() - {field.name for field in fields(cls)}:
            if given.pop(name):
                raise InputError(f"`{name}` {cls.elsewhere}")
        return given

    def as_json(self, kind: str | None) -> dict[str, Any]:
        """Every option and setting, with `None` for those that do not apply."""
        own = {k: v for k, v in asdict(self).items() if not self._objection(k, kind)}
        return dict.fromkeys(OPTIONS) | own

    def with_arguments(self, arguments: Arguments, kind: str | None) -> Self:
        """These settings, changed where an argument differs. One with no effect is refused."""
        given = self.checked(arguments)
        changes = {k: v for k, v in given.items() if v != self._comparable(k, arguments[k])}
        changed = replace(self, **changes)
        for name, value in given.items():
            if value and (objection := changed._objection(name, kind)):
                raise InputError(f"`{name}` {objection}")
        return changed

    def _comparable(self, name: str, argument: Any) -> Any:
        """A setting, as it would be stored today."""
        return getattr(self, name)

    def _objection(self, name: str, kind: str | None) -> str | None:
        """Why a setting does not apply, if it does not."""
        return None


def _without_nulls(stored: Any) -> Any:
    return {k: v for k, v in stored.items() if v is not None} if type(stored) is dict else stored


S = TypeVar("S", bound=Settings)
# Settings as a field of a record, where one that is null or absent counts as its default.
Stored = Annotated[S, BeforeValidator(_without_nulls)]
