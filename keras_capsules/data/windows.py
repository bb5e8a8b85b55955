"""Cutting long signals into windows, which are views of them."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, abridged, class_counts, subset
from keras_capsules.data.labels import multi_hot
from keras_capsules.data.seen import without_copies

_MOST_WINDOWS = 50_000_000
# It is odd, so no two windows of a recording get the same digest.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Windows:
    """Stands in for an array of shape `(n, steps, channels)`. `np.asarray` copies the windows.

    Attributes:
        recordings: An array of objects, each a whole signal.
        owners: For each window, the number of its recording.
        hashes: One for each recording, by which its windows are known.
        files: The recordings' paths, if they have any.
    """

    recordings: np.ndarray
    owners: np.ndarray
    starts: np.ndarray
    steps: int
    hashes: np.ndarray
    files: np.ndarray | None = None

    @classmethod
    def of(
        cls, signals: Sequence[np.ndarray], steps: int, stride: int, place: Callable[[int], str]
    ) -> "Windows":
        """Steps that are left over after a signal's last window are in none."""
        lengths = np.array(list(map(len, signals)))
        check_lengths(lengths, steps, place)
        if (counts := 1 + (lengths - steps) // stride).sum() > _MOST_WINDOWS:
            raise InputError(
                f"There would be {counts.sum():,} windows, and the limit is {_MOST_WINDOWS:,}. "
                "Choose a longer --stride (`stride=`)."
            )
        owners = np.repeat(np.arange(len(signals), dtype="int32"), counts)
        starts = stride * (np.arange(len(owners)) - (counts.cumsum() - counts)[owners])
        hashes = np.fromiter((hashlib.sha256(x.data).digest() for x in signals), "S8").view("<u8")
        return cls(np.fromiter(signals, object), owners, starts, steps, hashes)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.steps, self.recordings[0].shape[1]

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, tuple):
            raise TypeError("Windows are chosen by row alone. For more, call `np.asarray` on them.")
        if isinstance(rows, int | np.integer):
            return self.recordings[self.owners[rows]][self.starts[rows] :][: self.steps]
        return replace(self, owners=self.owners[rows], starts=self.starts[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array([self[row] for row in range(len(self))], dtype or "f").reshape(self.shape)

    @property
    def paths(self) -> np.ndarray | None:
        return None if self.files is None else self.files[self.owners]

    @property
    def wholes(self) -> np.ndarray:
        """For each window, the hash of its recording."""
        return self.hashes[self.owners]

    @property
    def digests(self) -> np.ndarray:
        """By recording and place, since hashing each window would read every step many times."""
        places = self.starts.astype("uint64") * _SPREAD + np.uint64(self.steps)
        return (self.wholes + places).astype("<u8").view("V8")

    @property
    def extent(self) -> tuple[float, float]:
        own = self.recordings[np.unique(self.owners)]
        return min(x.min() for x in own), max(x.max() for x in own)

    def joined(self, others: Sequence["Windows"]) -> "Windows":
        parts = [self, *others]
        firsts = np.cumsum([0, *(len(part.recordings) for part in parts[:-1])])
        owners = np.concatenate([x.owners + first for x, first in zip(parts, firsts, strict=True)])
        names = [
            "recordings",
            "starts",
            "hashes",
            *["files"] * all(x.files is not None for x in parts),
        ]
        whole = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return Windows(**whole, owners=owners, steps=self.steps)

    def means(self, values: np.ndarray) -> np.ndarray:
        """For each recording, the mean of its windows' values. The windows must be in order."""
        firsts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        return (np.add.reduceat(values, firsts, dtype="d").T / np.bincount(self.owners)).T.astype(
            "f"
        )


def check_lengths(lengths: np.ndarray, window: int, place: Callable[[int], str]) -> None:
    if len(short := np.flatnonzero(lengths < window)):
        others = f" ({len(short):,} signals do)" if len(short) > 1 else ""
        raise InputError(
            f"{place(short[0])} has {lengths[short[0]]:,} steps, fewer than the window of "
            f"{window:,}{others}. Remove what is too short, or train with a --window (`window=`) "
            f"of at most {lengths.min():,}."
        )


def in_windows(examples: Examples, windows: Windows, with_groups: bool) -> Examples:
    """An example for each window. A signal that is in no group is one itself."""
    files = ["signal"] * len(examples) if windows.files is None else windows.files
    # Two splits may use the same names for other recordings.
    pairs = zip(map(os.path.basename, files), windows.hashes, strict=True)
    groups = np.array([f"{name} ({code >> 24:010x})" for name, code in pairs], object)
    if with_groups and examples.groups is not None:
        groups = np.where(examples.groups == "", groups, examples.groups)
    repeated = subset(replace(examples, inputs=None, groups=groups), windows.owners)
    return replace(repeated, inputs=windows)


def by_recording(examples: Examples) -> tuple[Examples, np.ndarray]:
    """Returns (an example for each recording, with its path as its input; each window's own)."""
    windows = examples.inputs
    _, firsts, owners = np.unique(windows.owners, True, True)
    found = subset(examples, firsts)
    is_grouped = found.groups is not None and len(set(found.groups)) < len(found)
    copies, groups = found.inputs.wholes, found.groups if is_grouped else None
    return replace(found, inputs=found.inputs.paths, copies=copies, groups=groups), owners


def refuse_lone_recordings(examples: Examples) -> None:
    recordings = without_copies(by_recording(examples)[0])
    if len(lone := np.flatnonzero(class_counts(recordings) == 1)):
        row = multi_hot(recordings.labels, len(examples.class_names))[:, lone[0]].argmax()
        which = "" if recordings.inputs is None else f", such as {recordings.inputs[row]}"
        raise InputError(
            f"The windows of {abridged([examples.class_names[i] for i in lone], 5)} all come from "
            f"one recording a class{which}, so none can be held out. Add recordings, or give "
            "others as --validation. If there are none, pass --validation-split 0 "
            "(`validation_split=0`), or save the start and the end of each as two recordings, "
            "whose scores say little about new ones."
        )
