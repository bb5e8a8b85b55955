"""The options by which people's copies of one routing differ, and their checks."""

from typing import Any, NamedTuple

import keras

from keras_capsules._errors import InputError, check_choice, check_number
from keras_capsules.ops.numerics import SQUASHES, SquashKind

# These leave all capsules equally long, or their lengths unbounded.
NOT_SCORES = ("unit", None)


class Options(NamedTuple):
    """A routing keeps them together, since a user's class may have members of the same names."""

    squash: SquashKind
    softmax_over: str
    use_bias: bool
    vote_dropout: float

    def checked(self) -> "Options":
        return Options(
            check_squash("squash", self.squash),
            check_over("softmax_over", self.softmax_over),
            bool(self.use_bias),
            check_number("vote_dropout", self.vote_dropout, 0, 0.99),
        )


def check_over(name: str, over: Any) -> str:
    return check_choice(name, over, ("outputs", "inputs"))


def check_squash(name: str, kind: Any) -> SquashKind:
    """A name, `None`, or a function that a saved model can find again, or its config."""
    if isinstance(kind, dict):
        kind = keras.saving.deserialize_keras_object(kind)
    if kind is None or (isinstance(kind, str) and kind in SQUASHES):
        return kind
    if callable(kind) and hasattr(kind, "__code__"):
        registered = keras.saving.get_registered_object(keras.saving.get_registered_name(kind))
        if kind in (registered, getattr(keras.activations, kind.__name__, None)):
            return kind
    raise InputError(
        f"`{name}` must be one of {', '.join(map(repr, SQUASHES))}, `None`, or a registered "
        "function, which alone could be saved. Put `@keras.saving.register_keras_serializable()` "
        f"above the `def` of a function of your own. Received: {name}={kind!r}"
    )
