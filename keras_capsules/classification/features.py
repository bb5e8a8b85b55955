"""A frozen backbone as a transform of the data: it runs once for each example."""

import hashlib
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import keras
import numpy as np

from keras_capsules._console import say
from keras_capsules._files import move_in, naming_failure, staging
from keras_capsules._progress import counting
from keras_capsules.classification.modalities import modality_of
from keras_capsules.classification.modalities.base import traced
from keras_capsules.classification.modalities.batchers import FeatureBatcher
from keras_capsules.classification.outputs import Outputs
from keras_capsules.classification.stage import Submodel
from keras_capsules.data.examples import Examples, digests
from keras_capsules.models.controls import is_pooled
from keras_capsules.models.pretrained.head import parts_of
from keras_capsules.training.runs.folder import RESUME_ADVICE

_SCORING_BATCH = 64


class Features(NamedTuple):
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
    """A file's name says which weights and inputs made it, so it is never read for others.

    With a `pool`, its features are computed, and those of any examples are taken from them.
    """

    def __init__(
        self, folder: Path, classifier: keras.Model, verbose: bool, pool: Examples | None = None
    ) -> None:
        self.folder, self.classifier, self.verbose, self.pool = folder, classifier, verbose, pool
        self.modality, self.parts = modality_of(classifier), parts_of(classifier)
        self.width = self.parts.primary.width
        features = keras.tree.flatten(self.parts.primary.input)[0]  # A mask may come after them.
        self._encode = traced(self.modality.trainable_part(keras.Model(classifier.input, features)))
        self._found: dict[str, Features] = {}

    def _head(self, *layers: keras.Layer) -> keras.Model:
        """From stored features, through the primary capsules and `layers`."""
        primary = self.parts.primary
        x = inputs = keras.Input((primary.output.shape[1], self.width))
        if self.modality.is_sequence:
            x = keras.layers.Masking()(x)
        for layer in (primary, *layers):
            x = layer(x)
        return keras.Model(inputs, x)

    def head(self, batch_size: int, dropout: float) -> Submodel:
        def batcher(examples: Examples, training: bool) -> FeatureBatcher:
            features = self.features(examples, "training" if training else "validation")
            return features.batcher(examples.labels, batch_size, dropout * training)

        return Submodel(self._head(self.parts.routing, self.parts.scores), batcher)

    def outputs(self, examples: Examples, role: str) -> Outputs:
        features = self.features(examples, role)
        batcher = features.batcher(np.arange(len(examples)), _SCORING_BATCH)
        found = [(self._to_capsules(x), rows) for x, rows in batcher.passes()]
        capsules, rows = map(np.concatenate, zip(*found, strict=True))
        capsules = capsules[np.argsort(rows)].astype("float32")
        scores = np.asarray(self.parts.scores(capsules))
        if is_pooled(self.classifier):
            return {"scores": scores}
        return {"scores": scores, "capsules": capsules, "features": features.pooled}

    @cached_property
    def _to_capsules(self) -> Any:
        return traced(self._head(self.parts.routing))

    def features(self, examples: Examples, role: str) -> Features:
        key = hashlib.sha256(self._digest + digests(examples).tobytes()).hexdigest()[:32]
        if self.pool and self.pool is not examples:
            places = {digest: row for row, digest in enumerate(digests(self.pool).tolist())}
            rows = [places[digest] for digest in digests(examples).tolist()]
            _, values, *by_row = self.features(self.pool, "compared")
            return Features(key, values, *(each[rows] for each in by_row))
        if key not in self._found:
            table, index = self.folder / f"{key}.bin", self.folder / f"{key}.npz"
            with self.writing() as staged:
                if not _is_whole(table, index, self.width):
                    self._write(examples, role, staged / table.name, staged / index.name)
            values = np.memmap(table, "float32", "r").reshape(-1, self.width)
            with np.load(index) as arrays:
                self._found[key] = Features(key, values, **arrays)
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
        parts = self.parts
        reading = parts.tokenizer and (parts.tokenizer.max_length, parts.tokenizer.prefix)
        made_by = self.classifier.input_shape, reading, parts.primary.compute_dtype
        digest = hashlib.sha256(repr(made_by).encode())
        for weight in parts.backbone.weights:
            digest.update(weight.numpy().tobytes())
        return digest.digest()

    def _write(self, examples: Examples, role: str, table: Path, index: Path) -> None:
        count, done = len(examples), 0
        starts, lengths = np.zeros((2, count), "int64")
        pooled = np.zeros((count, self.width), "float32")
        if self.verbose:
            say(f"Running the backbone on {count:,} {role} examples.")
        with table.open("wb") as file, counting("Encoded", count, self.verbose) as update:
            for rows, x in self.modality.backbone_batches(self.classifier, examples.inputs, role):
                found = np.asarray(self._encode(x), "float32").reshape(len(rows), -1, self.width)
                for row, f in zip(rows, found, strict=True):
                    f = f[f.any(axis=1)] if self.modality.is_sequence else f
                    starts[row], lengths[row] = file.tell() // f[0].nbytes, len(f)
                    pooled[row] = f.mean(axis=0)
                    file.write(f.tobytes())
                update(done := done + len(rows))
        pooled /= np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-12)
        np.savez(index, starts=starts, lengths=lengths, pooled=pooled)


def _is_whole(table: Path, index: Path, width: int) -> bool:
    """Features can always be made again, so a file that a copy cut short is no error."""
    if not (table.is_file() and zipfile.is_zipfile(index)):
        return False
    with np.load(index) as arrays:
        return bool(table.stat().st_size == 4 * width * arrays["lengths"].sum())
