"""Answering every row of a source, as records or as a table."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules._files import check_replaceable
from keras_capsules._progress import counting
from keras_capsules.data.examples import abridged
from keras_capsules.data.image_files import faults_of
from keras_capsules.data.readers.inputs import Block, InputStream
from keras_capsules.data.writers import Labels, Rows, check_format, distinct, write_table
from keras_capsules.modalities.text import CutTexts
from keras_capsules.tasks.classification.decision import Decision

Answer = dict[str, Any]
_DIGITS = 6


@dataclass(frozen=True)
class Answering:
    """`predict` is `Run.predict`, and `reading` the record's."""

    stream: InputStream
    predict: Callable[..., Answer]
    min_confidence: float | None
    decision: Decision
    reading: dict[str, Any]

    def records(self) -> Iterator[Answer]:
        names = self.decision.class_names
        for block, answers in self._answered():
            for name, answer in zip(block.names, answers, strict=True):
                if scores := answer.pop("scores", None):
                    answer |= {
                        "score": max(scores),
                        "scores": dict(zip(names, scores, strict=True)),
                    }
                if isinstance(confidence := answer.get("confidence"), list):
                    answer["confidence"] = dict(zip(names, confidence, strict=True))
                yield {"input": name, "label": "", **answer}

    def write(self, out: Path | TextIO, overwrite: bool, verbose: bool) -> dict[str, int]:
        """Returns the counts that `Run.predict_table` does."""
        own, schema, added = self.stream.columns, self.stream.schema, self._added_columns()
        names = distinct(added, own)
        if verbose and (moved := [new for new in names if new not in added]):
            say(f"The table has columns of the answers' names, so those are in {abridged(moved)}.")
        types = dict(enumerate(schema.types if schema else ()))
        types |= {index: kind for index, kind in enumerate(added.values(), len(own)) if kind}
        counts = Counter(rows=0, labelled=0, failed=0)
        if "doubtful" in added:
            counts["doubtful"] = 0

        def blocks(update: Callable[[int], None]) -> Iterator[Rows]:
            first_error = None
            for block, answers in self._answered():
                errors = [answer["error"] for answer in answers if "error" in answer]
                first_error = first_error or next(iter(errors), None)
                cells = list(map(self._cells, answers))
                labelled = sum(bool(label) for label, *_ in cells)
                counts.update(rows=len(answers), labelled=labelled, failed=len(errors))
                counts.update("doubtful" for answer in answers if answer.get("doubtful"))
                yield [[*old, *new] for old, new in zip(block.cells, cells, strict=True)]
                update(counts["rows"])
            if first_error and counts["failed"] == counts["rows"]:
                raise InputError(f"None of the images can be read. {first_error}")

        with counting("Answered", self.stream.size, verbose) as update:
            write_table(out, [*own, *names], types, blocks(update), overwrite)
        return dict(counts)

    def _numbers(self) -> list[str]:
        return [*self.decision.labelling.confidence_names(self.decision.class_names), "unfamiliar"]

    def _added_columns(self) -> dict[str, str | None]:
        """Each with its Arrow type, where empty cells would leave that open."""
        columns = {"predicted_label": None, **dict.fromkeys(self._numbers(), "double")}
        columns |= {} if self.min_confidence is None else {"doubtful": "bool"}
        return columns | ({"error": None} if self.stream.are_files else {})

    def _cells(self, answer: Answer) -> list[Any]:
        separator = self.reading.get("label_separator") or ", "
        label = self.decision.labelling.label_cell(answer, lambda names: Labels(names, separator))
        if "confidence" in answer:
            sure = answer["confidence"]
            found = [*(sure if isinstance(sure, list) else [sure]), answer["unfamiliar"]]
            numbers: list[Any] = [round(number, _DIGITS) for number in found]
        else:
            numbers = [None] * len(self._numbers())
        doubtful = [] if self.min_confidence is None else [answer.get("doubtful")]
        return [label, *numbers, *doubtful, *[answer.get("error", "")] * self.stream.are_files]

    def _answered(self) -> Iterator[tuple[Block, list[Answer]]]:
        cuts: list[CutTexts] = []
        scored = empty = 0
        for block in self.stream.blocks:
            answers: list[Answer] = [{} for _ in block.names]
            with _gathering(cuts):
                for row, answer in zip(block.asked, self._answers(block.inputs), strict=True):
                    answers[row] = answer
            scored, empty = scored + len(block.asked), empty + answers.count({})
            yield block, answers
        if cuts:
            total = CutTexts(sum(each.count for each in cuts), scored, *cuts[0].reason)
            warnings.warn(total, stacklevel=2)
        if empty:
            warnings.warn(f"{empty:,} rows have no input, and so no answer.", stacklevel=2)

    def _answers(self, inputs: Any) -> list[Answer]:
        if not self.stream.are_files:
            return self._rows(inputs)
        if all(isinstance(x, Path) for x in inputs):
            with suppress(InputError, FileNotFoundError):  # Most blocks need no second look.
                return self._rows(inputs)
        faults = faults_of(inputs, self.reading.get("pixel_bits"))
        found = iter(self._rows([x for x, bad in zip(inputs, faults, strict=True) if not bad]))
        return [{"error": fault} if fault else next(found) for fault in faults]

    def _rows(self, inputs: Any) -> list[Answer]:
        fields = self.predict(inputs, min_confidence=self.min_confidence) if len(inputs) else {}
        columns = (x if isinstance(x, list) else x.tolist() for x in fields.values())
        return [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]


def checked_out(
    source: Any, out: str | os.PathLike[str] | TextIO, overwrite: bool
) -> Path | TextIO:
    """Refuses a file before any row is read."""
    if not isinstance(out, str | os.PathLike):
        return out
    check_format(file := Path(out).expanduser())
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and path.exists() and file.exists() and file.samefile(path):
        raise InputError(
            f"The answers would replace {path}, which they are for. Choose another file."
        )
    check_replaceable(file, overwrite)
    return file


@contextmanager
def _gathering(cuts: list[CutTexts]) -> Iterator[None]:
    """Holds back the warnings of cut texts, so that one can count them all."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CutTexts)
        yield
    for each in caught:
        if isinstance(each.message, CutTexts):
            cuts.append(each.message)
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
