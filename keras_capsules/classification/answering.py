"""Answering every row of a source, as records or as a table."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules._files import check_replaceable
from keras_capsules._progress import counting
from keras_capsules.classification.decision import Decision
from keras_capsules.classification.modalities.text import CutTexts
from keras_capsules.data.examples import abridged
from keras_capsules.data.images.files import faults_of
from keras_capsules.data.readers.unlabelled import Block, InputStream
from keras_capsules.data.schema import Schema
from keras_capsules.data.writers import check_format, distinct, labels_field, write_table

Answer = dict[str, Any]
_DIGITS = 6


@dataclass(frozen=True)
class Answering:
    """`predict` is `Run.predict`."""

    stream: InputStream
    predict: Callable[..., Answer]
    min_confidence: float | None
    decision: Decision
    schema: Schema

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
        fields, counts = self._fields(), Counter(rows=0, labelled=0, failed=0)
        if self.min_confidence is not None:
            counts["doubtful"] = 0

        def blocks(update: Callable[[int], None]) -> Iterator[pa.Table]:
            first_error = None
            for number, (block, answers) in enumerate(self._answered()):
                table, rows = block.cells(), list(map(self._cells, answers))
                names = distinct([field.name for field in fields], table.column_names)
                moved = [new for new, old in zip(names, fields, strict=True) if new != old.name]
                if verbose and moved and not number:
                    say(f"The answers are in {abridged(moved)}, as the table has the usual names.")
                for index, (name, field) in enumerate(zip(names, fields, strict=True)):
                    column = pa.array([row[index] for row in rows], field.type)
                    table = table.append_column(field.with_name(name), column)
                errors = [answer["error"] for answer in answers if "error" in answer]
                first_error = first_error or next(iter(errors), None)
                labelled = sum(bool(label) for label, *_ in rows)
                counts.update(rows=len(answers), labelled=labelled, failed=len(errors))
                counts.update("doubtful" for answer in answers if answer.get("doubtful"))
                yield table
                update(counts["rows"])
            if first_error and counts["failed"] == counts["rows"]:
                raise InputError(f"None of the images can be read. {first_error}")

        with counting("Answered", self.stream.size, verbose) as update:
            write_table(out, blocks(update), overwrite)
        return dict(counts)

    def _numbers(self) -> list[str]:
        return [*self.decision.labelling.confidence_names(self.decision.class_names), "unfamiliar"]

    def _fields(self) -> list[Any]:
        """The columns that answering adds."""
        label = pa.field("predicted_label", pa.string())
        if self.decision.labelling.multi_label:
            label = labels_field(label.name, self.schema.label_separator or ", ")
        fields = [label, *(pa.field(name, pa.float64()) for name in self._numbers())]
        fields += [] if self.min_confidence is None else [pa.field("doubtful", pa.bool_())]
        return fields + [pa.field("error", pa.string())] * self.stream.are_files

    def _cells(self, answer: Answer) -> list[Any]:
        if "confidence" in answer:
            sure = answer["confidence"]
            found = [*(sure if isinstance(sure, list) else [sure]), answer["unfamiliar"]]
            numbers: list[Any] = [round(number, _DIGITS) for number in found]
        else:
            numbers = [None] * len(self._numbers())
        doubtful = [] if self.min_confidence is None else [answer.get("doubtful")]
        error = answer.get("error", "").encode(errors="backslashreplace").decode()
        label = self.decision.labelling.label_cell(answer)
        return [label, *numbers, *doubtful, *[error] * self.stream.are_files]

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
        if not any(isinstance(x, Exception) for x in inputs):
            with suppress(InputError, FileNotFoundError):  # Most blocks need no second look.
                return self._rows(inputs)
        faults = faults_of(inputs, self.schema.pixel_bits)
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
