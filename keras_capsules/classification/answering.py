"""Answering every row of a source, as records or as a table."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules._files import check_replaceable
from keras_capsules._progress import counting
from keras_capsules.classification.classifier import OF_ONE_SOURCE, Classifier
from keras_capsules.classification.modalities.text import CutTexts
from keras_capsules.data.examples import abridged
from keras_capsules.data.images.files import faults_of
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.unlabelled import Block, open_inputs
from keras_capsules.data.writers import check_format, distinct, labels_field, write_table

Answer = dict[str, Any]
_OPTIONS = ["text_column", "input_columns", "time_column", *OF_ONE_SOURCE]
_DIGITS = 6


class Answering:
    def __init__(
        self, run: Classifier, source: Any, min_confidence: float | None, options: dict[str, Any]
    ) -> None:
        run.check_min_confidence(min_confidence)
        if unknown := sorted(options.keys() - set(_OPTIONS)):
            raise InputError(f"`{unknown[0]}` does not apply here. Use {', '.join(_OPTIONS)}.")
        self.run, self.min_confidence, self.schema = run, min_confidence, run.record.reading
        reading = ReadOptions(run.record.kind, **options, schema=self.schema)
        self.stream = open_inputs(source, reading, partial(run.modality.read_inputs, run.model))

    def records(self) -> Iterator[Answer]:
        for block, answers in self._answered():
            for name, answer in zip(block.names, answers, strict=True):
                if scores := answer.pop("scores", None):
                    answer |= {"score": max(scores), "scores": scores}
                for key in ("scores", "confidence"):
                    if isinstance(answer.get(key), list):
                        answer[key] = dict(zip(self.run.class_names, answer[key], strict=True))
                yield {"input": name, "label": "", **answer}

    def write(self, out: Path | TextIO, overwrite: bool, verbose: bool) -> dict[str, int]:
        """Returns the counts that `Run.predict_table` does."""
        counts = Counter(rows=0, labelled=0, failed=0)
        if self.min_confidence is not None:
            counts["doubtful"] = 0

        def blocks(update: Callable[[int], None]) -> Iterator[pa.Table]:
            first_error = None
            for block, answers in self._answered():
                table, columns = block.cells(), list(self._columns(answers))
                usual = [field.name for field, _ in columns]
                names = distinct(usual, table.column_names)
                if verbose and names != usual and not counts["rows"]:
                    moved = [name for name in names if name not in usual]
                    say(f"The answers are in {abridged(moved)}, as the table has the usual names.")
                for name, (field, cells) in zip(names, columns, strict=True):
                    table = table.append_column(field.with_name(name), pa.array(cells, field.type))
                errors = [answer["error"] for answer in answers if "error" in answer]
                first_error = first_error or next(iter(errors), None)
                labelled = sum(bool(x.get("labels", x.get("label"))) for x in answers)
                counts.update(rows=len(answers), labelled=labelled, failed=len(errors))
                counts.update("doubtful" for answer in answers if answer.get("doubtful"))
                yield table
                update(counts["rows"])
            if first_error and counts["failed"] == counts["rows"]:
                raise InputError(f"None of the images can be read. {first_error}")

        with counting("Answered", self.stream.size, verbose) as update:
            write_table(out, blocks(update), overwrite)
        return dict(counts)

    def _columns(self, answers: list[Answer]) -> Iterator[tuple[Any, list[Any]]]:
        """The field and the cells of each column that answering adds."""

        def cells(key: str, missing: Any = None) -> list[Any]:
            return [answer.get(key, missing) for answer in answers]

        if self.run.record.labelling.multi_label:
            separator, names = self.schema.label_separator or ", ", self.run.class_names
            yield labels_field("predicted_label", separator), cells("labels", [])
            rows = cells("confidence", [None] * len(names))
            sure = {f"confidence_{name}": [x[at] for x in rows] for at, name in enumerate(names)}
        else:
            yield pa.field("predicted_label", pa.string()), cells("label", "")
            sure = {"confidence": cells("confidence")}
        for name, numbers in (sure | {"unfamiliar": cells("unfamiliar")}).items():
            yield pa.field(name, pa.float64()), [x and round(x, _DIGITS) for x in numbers]
        if self.min_confidence is not None:
            yield pa.field("doubtful", pa.bool_()), cells("doubtful")
        if self.stream.are_files:
            errors = [x.encode(errors="backslashreplace") for x in cells("error", "")]
            yield pa.field("error", pa.string()), errors

    def _answered(self) -> Iterator[tuple[Block, list[Answer]]]:
        cuts: list[CutTexts] = []
        scored = empty = 0
        for block in self.stream.blocks:
            answer = self._of_files if self.stream.are_files else self._rows
            with _gathering(cuts):
                found = dict(zip(block.asked, answer(block.inputs), strict=True))
            scored, empty = scored + len(found), empty + len(block.names) - len(found)
            yield block, [found.get(row, {}) for row in range(len(block.names))]
        if cuts:
            total = CutTexts(sum(each.count for each in cuts), scored, *cuts[0].reason)
            warnings.warn(total, stacklevel=2)
        if empty:
            warnings.warn(f"{empty:,} rows have no input, and so no answer.", stacklevel=2)

    def _of_files(self, inputs: Any) -> list[Answer]:
        if not any(isinstance(x, Exception) for x in inputs):
            with suppress(InputError, FileNotFoundError):  # Most blocks need no second look.
                return self._rows(inputs)
        faults = faults_of(inputs, self.schema.pixel_bits)
        found = iter(self._rows([x for x, bad in zip(inputs, faults, strict=True) if not bad]))
        return [{"error": fault} if fault else next(found) for fault in faults]

    def _rows(self, inputs: Any) -> list[Answer]:
        fields = self.run.predict(inputs, self.min_confidence) if len(inputs) else {}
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
        raise InputError(f"The answers would replace their source, {path}. Choose another file.")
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
