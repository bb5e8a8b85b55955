"""Running a frozen backbone once for each example, and keeping its features on the disk."""

import hashlib
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np
import tensorflow as tf

from keras_capsules._console import say
from keras_capsules._files import move_in, naming_failure, staging
from keras_capsules._progress import SECONDS_BETWEEN_LOG_LINES
from keras_capsules.data.examples import Examples, digests, marks
from keras_capsules.data.pipelines import FeatureBatcher
from keras_capsules.modalities import modality_of
from keras_capsules.models.pretrained.head import backbone_of
from keras_capsules.runs.folder import RESUME_ADVICE, RunFolder
from keras_capsules.runs.traits import Traits

_SCORING_BATCH = 64


@dataclass(frozen=True)
class Features:
    """Of one split. `table` has a row for each token or position, and is read as it is needed."""

    key: str
    table: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    # Each example's mean feature, at length 1.
    pooled: np.ndarray

    def batcher(self, labels: np.ndarray, batch_size: int, dropout: float = 0) -> FeatureBatcher:
        return FeatureBatcher(self.table, self.starts, self.lengths, labels, batch_size, dropout)


class FeatureStore:
    """A file's name says which weights and inputs made it, so it is never read for others."""

    def __init__(
        self, folder: Path, classifier: keras.Model, verbose: bool, other_run: str = ""
    ) -> None:
        """Features that `other_run` has stored are copied, and not computed again."""
        self.other = RunFolder(Path(other_run)).features_folder if other_run else None
        self.folder, self.classifier, self.verbose = folder, classifier, verbose
        self.modality = modality_of(classifier)
        self.primary, *self.later_layers = classifier.layers[-3:]
        features = keras.tree.flatten(self.primary.input)[0]  # A mask may come after them.
        front = keras.Model(classifier.input, features)
        self.encoder = self.modality.trainable_part(front)
        self._found: dict[str, Features] = {}

    def head(self, lengths: bool = True) -> keras.Model:
        """From stored features to scores or to class capsules, on the classifier's own weights."""
        x = inputs = keras.Input((self.primary.output.shape[1], self.primary.width))
        if self.modality.is_sequence:
            x = keras.layers.Masking()(x)
        for layer in (self.primary, *self.later_layers[: None if lengths else -1]):
            x = layer(x)
        return keras.Model(inputs, x)

    def traits(self, examples: Examples, role: str) -> Traits:
        features = self.features(examples, role)
        batcher = features.batcher(np.arange(len(examples)), _SCORING_BATCH)
        found = [(self._to_capsules(x), rows) for x, rows in batcher.passes()]
        capsules, rows = map(np.concatenate, zip(*found, strict=True))
        capsules = capsules[np.argsort(rows)].astype("float32")
        scores = np.asarray(self.later_layers[-1](capsules))
        return {"scores": scores, "capsules": capsules, "features": features.pooled}

    @cached_property
    def _to_capsules(self) -> Any:
        head = self.head(lengths=False)
        spec = tf.TensorSpec(head.input_shape)
        return tf.function(lambda x: head(x, training=False), [spec], autograph=False)

    def features(self, examples: Examples, role: str) -> Features:
        key = hashlib.sha256(b"".join([self._digest, *digests(examples)])).hexdigest()[:32]
        if key not in self._found:
            table, index = self.folder / f"{key}.bin", self.folder / f"{key}.npz"
            if not _is_whole(table, index, self.primary.width):
                with self.writing() as staged:
                    if not _is_whole(table, index, self.primary.width):  # After another worker.
                        self._write(examples, role, staged / table.name, staged / index.name)
            values = np.memmap(table, "float32", "r").reshape(-1, self.primary.width)
            with np.load(index) as arrays:
                self._found[key] = Features(
                    key, values, *map(arrays.get, ("starts", "lengths", "pooled"))
                )
        return self._found[key]

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields an empty folder, whose files then move in. A search's workers take turns."""
        with naming_failure(self.folder, RESUME_ADVICE):
            self.folder.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.folder / ".lock"), staging(self.folder) as staged:
                yield staged
                move_in(staged, sorted(file.name for file in staged.iterdir()))

    @cached_property
    def _digest(self) -> bytes:
        max_length = getattr(self.classifier.layers[1], "max_length", None)
        digest = hashlib.sha256(
            repr((self.classifier.input_shape, max_length, self.primary.compute_dtype)).encode()
        )
        for weight in backbone_of(self.classifier).weights:
            digest.update(weight.numpy().tobytes())
        return digest.digest()

    @cached_property
    def _encode(self) -> Any:
        spec = tf.TensorSpec(self.encoder.input_shape, self.encoder.input.dtype)
        return tf.function(lambda x: self.encoder(x, training=False), [spec], autograph=False)

    def _write(self, examples: Examples, role: str, table: Path, index: Path) -> None:
        count, own = len(examples), marks(examples)
        starts, lengths = np.zeros((2, count), "int64")
        pooled = np.zeros((count, self.primary.width), "float32")
        stored = dict(self._stored_elsewhere())
        is_stored = np.array([mark in stored for mark in own.tolist()])
        copied = ((row, stored[int(own[row])]) for row in np.flatnonzero(is_stored).tolist())
        computed = self._computed(examples, np.flatnonzero(~is_stored), role)
        with table.open("wb") as file:
            for row, f in chain(copied, computed):
                starts[row], lengths[row] = file.tell() // f[0].nbytes, len(f)
                pooled[row] = f.mean(axis=0)
                file.write(f.tobytes())
        pooled /= np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-12)
        made_by = self._digest.hex()
        np.savez(index, starts=starts, lengths=lengths, pooled=pooled, marks=own, made_by=made_by)

    def _computed(
        self, examples: Examples, wanted: np.ndarray, role: str
    ) -> Iterator[tuple[int, np.ndarray]]:
        if not len(wanted):
            return
        if self.verbose:
            say(f"Running the backbone on {len(wanted):,} {role} examples.")
        done, last_line = 0, time.monotonic()
        inputs = examples.inputs if len(wanted) == len(examples) else examples.inputs[wanted]
        for rows, x in self.modality.backbone_batches(self.classifier, inputs, role):
            found = np.asarray(self._encode(x), "float32").reshape(
                len(rows), -1, self.primary.width
            )
            for row, f in zip(wanted[rows], found, strict=True):
                yield row, f[f.any(axis=1)] if self.modality.is_sequence else f
            done += len(rows)
            if self.verbose and time.monotonic() - last_line > SECONDS_BETWEEN_LOG_LINES:
                say(f"Running the backbone: {done:,} of {len(wanted):,} done.")
                last_line = time.monotonic()

    def _stored_elsewhere(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each input's mark with its features, where the same backbone made them."""
        width = self.primary.width
        for table in sorted(self.other.glob("*.bin")) if self.other else ():
            if _is_whole(table, index := table.with_suffix(".npz"), width):
                with np.load(index) as arrays:
                    if str(arrays.get("made_by")) != self._digest.hex():
                        continue
                    places = [arrays[name].tolist() for name in ("marks", "starts", "lengths")]
                values = np.asarray(np.memmap(table, "float32", "r")).reshape(-1, width)
                for mark, start, length in zip(*places, strict=True):
                    yield mark, values[start : start + length]


def _is_whole(table: Path, index: Path, width: int) -> bool:
    """Features can always be made again, so a file that a copy cut short is no error."""
    if not (table.is_file() and zipfile.is_zipfile(index)):
        return False
    with np.load(index) as arrays:
        return bool(table.stat().st_size == 4 * width * arrays["lengths"].sum())
