"""Matching the channels and the rate of one recording to those of the others."""

import math
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.schema import Recordings

# A rate that is measured from rounded or jittery times may be off by this share.
_JITTER = 0.05
CHOOSE = "--input-columns (`input_columns=`)"
TRAINED = "the training recordings have"
_OR_IGNORE = " To ignore the times, pass --time-column '' (`time_column=\"\"`)."


def channel_order(
    what: Any, own: Recordings, known: Recordings, theirs: str = TRAINED, is_picked: bool = False
) -> list[int]:
    """Where the `known` channels are among one's `own`. Refuses others, and another rate."""
    is_timed = own.is_timed or known.is_timed
    tolerance = _JITTER * is_timed
    if own.rate and known.rate and not math.isclose(own.rate, known.rate, rel_tol=tolerance):
        unit = "steps for each unit of time" if own.is_timed else "Hz"
        raise InputError(
            f"{what} has a rate of {own.rate:g} {unit}, but {theirs} {known.rate:g}. Resample it, "
            f"as with `scipy.signal.resample_poly`.{_OR_IGNORE * is_timed}"
        )
    order: list[int] | None = list(range(own.width))
    if own.channels and known.channels:
        order = _positions(own.channels, known.channels)
        if order is None and is_picked:
            order = _positions(_differences(own.channels), _differences(known.channels))
    if order is None or len(order) != known.width:
        raise InputError(
            f"{what} has {_channels(own)}, but {theirs} {_channels(known)}. Make them alike, or "
            f"choose those that all have with {CHOOSE}, which takes patterns such as '*_x'."
        )
    return order


def check_alike(own: Recordings | None, known: Recordings | None) -> None:
    """Of data that was loaded apart from a run's training data."""
    if own and known:
        order = channel_order("The data", own, known, is_picked="input_columns" in own.arguments)
        if order != sorted(order):
            raise InputError(
                f"The data has {_channels(own)}, but {TRAINED} {_channels(known)}. Load it with "
                f"them in that order, as {CHOOSE}."
            )


def _channels(layout: Recordings) -> str:
    named = f" ({abridged(layout.channels, 8)})" if layout.channels else ""
    return f"{layout.width} channel{'s' * (layout.width != 1)}{named}"


def _positions(own: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    own, wanted = ([name.casefold().strip() for name in each] for each in (own, wanted))
    if own == wanted:
        return list(range(len(own)))
    are_same = sorted(set(own)) == sorted(wanted) == sorted(own)
    return list(map(own.index, wanted)) if are_same else None


def _differences(channels: Sequence[str]) -> list[str]:
    """Without the start and the end that all the names share, such as a recording's number."""

    def shared(texts: Iterable[str]) -> int:
        return len(list(takewhile(lambda x: len(set(x)) == 1, zip(*texts, strict=False))))

    start = shared(channels)
    end = shared(name[start:][::-1] for name in channels)
    return [name[start : len(name) - end] for name in channels]
