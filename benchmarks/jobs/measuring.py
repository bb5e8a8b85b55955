"""Times the jobs of one kind of input, and prints each row as JSON.

It uses only documented names, so that another release can run it too.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import keras_capsules as kc
from benchmarks.jobs.inputs import KINDS, examples, waves
from benchmarks.jobs.rows import SIZES, Row
from benchmarks.timing import Job, median_milliseconds

_SCHEDULE: dict[str, Any] = {"epochs": 1, "batch_size": 32}
_TRAINING, _HELD_OUT = 0, 1  # Seeds.
_REQUEST = 1000
_EXPORT, _READING = "Its export", "Reading the file"


def once(job: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    began = time.perf_counter()
    job(*args, **kwargs)
    return time.perf_counter() - began


def in_turns(ours: Job, floor: Job, rounds: int = 3) -> tuple[float, float]:
    found = median_milliseconds({"ours": ours, "floor": floor}, rounds)
    return found["ours"] / 1000, found["floor"] / 1000


class Jobs:
    """A method for each job. They share their files, runs and export, made on first need."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.kind, self.folder = name, KINDS[name], folder
        self.trained = cache(self._trained)
        self.one_call = cache(self._one_call)

    def load(self, size: str) -> Iterator[Row]:
        count = self.kind.many if size == "large" else SIZES[size]
        file = self.source(count)
        ours, floor = partial(kc.data.load, file, kind=self.name), partial(self.kind.read, file)
        if size == "small":
            yield Row(f"Load {count:,}", _READING, *in_turns(ours, floor))
            return
        yield (row := Row("Load many", _READING, once(ours), once(floor)))
        yield row._replace(job="`inspect`, many", command=["inspect", *self.flags(count)])

    def train(self, size: str) -> Iterator[Row]:
        run, seconds = self.trained(size)
        data, model = self.data(size), kc.load_run(run.path).model
        model.compile("adamw", kc.losses.SparseMarginLoss(), metrics=["accuracy"])
        train, validation = (_whole_batches(data.train), _whole_batches(data.validation))
        floor = once(model.fit, train, validation_data=validation, shuffle=False, verbose=0)
        yield (row := Row(f"Train on {SIZES[size]:,}", "Plain `fit`", seconds, floor))
        if size == "small":
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in _SCHEDULE.items()]
            command = ["train", *self.flags(SIZES[size]), *flags, f"--out={self.folder}/command"]
            yield row._replace(job=f"`train` on {SIZES[size]:,}", command=command)

    def compare(self, size: str) -> Iterator[Row]:
        floor, out = self.one_call(size), self.folder / f"comparison-{size}"
        options = {"models": ["capsules"], "seeds": 1, "verbose": False, **_SCHEDULE}
        seconds = once(kc.compare, self.data(size, tested=True), out, **options)
        yield Row(f"Compare on {SIZES[size]:,}", "`kc.train`", seconds, floor)

    def search(self, size: str) -> Iterator[Row]:
        floor, out = self.one_call(size), self.folder / f"search-{size}"
        options = {"trials": 1, "rival": False, "refit": False, "verbose": False, **_SCHEDULE}
        seconds = once(kc.tune, self.data(size, tested=True), out, **options)
        yield Row(f"Search on {SIZES[size]:,}", "`kc.train`", seconds, floor)

    def predict(self, size: str) -> Iterator[Row]:
        if size == "small":
            ours, floor = map(self.singly, self.answerers)
            yield Row("Predict 1", _EXPORT, *in_turns(ours, floor, rounds=15))
            return
        ours, floor = (partial(answer, self.request) for answer in self.answerers)
        yield (row := Row(f"Predict {_REQUEST:,}", _EXPORT, *in_turns(ours, floor)))
        source, out = self.source(self.kind.many), self.folder / "answers.csv"
        yield row._replace(
            job="`predict --out`, many",
            floor_seconds=row.floor_seconds * self.kind.many / _REQUEST,
            command=["predict", str(self.run.path), str(source), f"--out={out}"],
        )

    def evaluate(self, size: str) -> Iterator[Row]:
        inputs, labels = examples(self.kind.make, SIZES[size], _HELD_OUT)
        held_out = kc.data.load((inputs, labels), kind=self.name, validation_split=0).train
        requests = np.split(inputs, range(_REQUEST, len(inputs), _REQUEST))
        for answer in self.answerers:  # Neither is timed while it traces.
            answer(inputs[:2])
        floor = sum(once(self.answerers[1], request) for request in requests)
        yield Row(f"Evaluate {len(inputs):,}", _EXPORT, once(self.run.evaluate, held_out), floor)

    def explain(self, size: str) -> Iterator[Row]:
        if size == "small":
            ours = self.singly(partial(kc.reports.highlights, self.run))
            floor = self.singly(self.answerers[1])
            yield Row("Highlights of 1", _EXPORT, *in_turns(ours, floor, rounds=7))
            return
        seconds = once(kc.explain, self.trained(size)[0], None, page := self.folder / "page.html")
        plots = page.read_text("utf-8").count("data:image/")
        drawing = sum(once(_empty_plot) for _ in range(plots))
        yield Row("Explain a run", "As many empty plots", seconds, drawing)

    def export(self, size: str) -> Iterator[Row]:
        if size == "small":
            seconds, model = self.exported[1], kc.load_run(self.run.path).model
            floor = once(model.export, str(self.folder / "plain"), verbose=False)
            yield Row("Export", "`model.export`", seconds, floor)

    def source(self, count: int) -> Path:
        if not (file := self.folder / f"{count}{self.kind.suffix}").exists():
            self.kind.write(file, *examples(self.kind.make, count, _TRAINING))
        return file

    def flags(self, count: int) -> list[str]:
        return [str(self.source(count)), f"--kind={self.name}"]

    def data(self, size: str, tested: bool = False) -> Any:
        test = examples(self.kind.make, 100, _HELD_OUT) if tested else None
        return kc.data.load(self.source(SIZES[size]), kind=self.name, test=test)

    def _trained(self, size: str) -> tuple[Any, float]:
        seconds = once(kc.train, self.data(size), self.folder / size, verbose=False, **_SCHEDULE)
        return kc.load_run(self.folder / size), seconds

    def _one_call(self, size: str) -> float:
        """Of `kc.train`, as a comparison or a search makes it."""
        options = {"rival": False, "refit": False, "verbose": False, **_SCHEDULE}
        return once(kc.train, self.data(size, tested=True), self.folder / f"one-{size}", **options)

    @property
    def run(self) -> Any:
        return self.trained("small")[0]

    @cached_property
    def exported(self) -> tuple[Any, float]:
        seconds = once(kc.export, self.run.path, self.folder / "export")
        return tf.saved_model.load(str(self.folder / "export" / "1")), seconds

    @cached_property
    def answerers(self) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
        """The run's and its export's, both from an array to arrays."""
        serve = self.exported[0].signatures["serving_default"]
        dtype = serve.structured_input_signature[1][self.name].dtype

        def served(inputs: np.ndarray) -> dict[str, np.ndarray]:
            answer = serve(**{self.name: tf.constant(inputs, dtype)})
            return {name: field.numpy() for name, field in answer.items()}

        return self.run.predict, served

    @cached_property
    def request(self) -> np.ndarray:
        return examples(self.kind.make, _REQUEST, _HELD_OUT)[0]

    def singly(self, answer: Callable[[Any], Any]) -> Job:
        """Each call is for another input, at its own length."""
        batches = np.split(self.request, _REQUEST)
        if self.name == "signal":
            batches = [x[:, ~np.isnan(x[0, :, 0])] for x in batches]
        turns = cycle(batches)
        return lambda: answer(next(turns))


def _whole_batches(split: Any) -> tf.data.Dataset:
    """A shorter last one would have Keras trace its step again."""
    pairs = tf.data.Dataset.from_tensor_slices((np.asarray(split.inputs), split.labels))
    return pairs.batch(_SCHEDULE["batch_size"], drop_remainder=True)


def _empty_plot() -> None:
    (figure := Figure()).subplots()
    figure.savefig(BytesIO(), format="svg")


def of_kind(folder: Path, kind: str, jobs: list[str], sizes: list[str]) -> Iterator[Row]:
    measured = Jobs(kind, folder)
    return (row for job in jobs for size in sizes for row in getattr(measured, job)(size))


def default_run(folder: Path, count: int, steps: int) -> Iterator[Row]:
    make = partial(waves, steps=steps)
    seconds = once(kc.train, kc.data.load(examples(make, count, _TRAINING)), folder, verbose=False)
    accuracy = kc.load_run(folder).evaluate(examples(make, _REQUEST, _HELD_OUT))["accuracy"]
    yield Row(f"{count:,} signals of {steps} steps", "", seconds, 0, accuracy=accuracy)


if __name__ == "__main__":
    kc.reuse_memory()
    name, folder, *arguments = json.loads(sys.argv[1])
    rows = {"of_kind": of_kind, "default_run": default_run}[name](Path(folder), *arguments)  # type: ignore[operator]
    Path(folder).with_suffix(".json").write_text(json.dumps(list(rows)), "utf-8")
