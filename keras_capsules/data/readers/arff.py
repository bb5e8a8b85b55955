"""Weka's `.arff` files. SciPy reads neither their sparse rows nor names beyond ASCII."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from keras_capsules._errors import InputError
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.tables.signal_cells import signal_stream
from keras_capsules.data.tables.table import check_density
from keras_capsules.data.texts import TextFile

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_VALUE = re.compile(rf"""({_QUOTED}|[^\s,{{}}'"][^,\t{{}}]*)""")
_SPARSE_VALUE = re.compile(rf"\b(\d+)\s+{_VALUE.pattern}")
_COMMENT = re.compile(rf"({_QUOTED})|%.*")
_WEIGHT = re.compile(r"\{\s*[\d.]+\s*\}$")
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|numeric|real|int|string|date|relational)(.*)", re.I
)
_NUMERIC = ("numeric", "real", "int")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# Java's letters for the parts of a date, as Python has them.
_DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "MMM": "%b", "MM": "%m", "dd": "%d"}
_DATE_PARTS |= {"HH": "%H", "mm": "%M", "ss": "%S", "SSS": "%f", "'": ""}


class _Attribute(NamedTuple):
    """`detail` has the nominal values, a date's format, or a relation's own attributes."""

    name: str
    kind: str
    detail: Any


def read_arff(file: Path, options: ReadOptions) -> Any:
    """A relational attribute holds a row for each channel of a signal."""
    lines = (_COMMENT.sub(r"\1", x) if "%" in x else x for x in TextFile(file, options))
    filled = ((number, line) for number, line in enumerate(map(str.strip, lines), 1) if line)
    attributes, data = _attributes(filled, file), list(filled)
    written = sum(line.count(",") + line.count("\t") + 1 for _, line in data)
    check_density(file, len(data), len(attributes), written)
    if any(_WEIGHT.search(line, 1) for _, line in data):
        warnings.warn(f"{file}: the weights of the rows are not used.", stacklevel=2)
    rows = []
    for number, line in data:
        try:
            rows.append(_row(line, attributes))
        except (ValueError, IndexError) as error:
            raise InputError(
                f"Row {number} of {file} cannot be read ({error}). Correct or remove it."
            ) from None
    columns = [[row[index] for row in rows] for index in range(len(attributes))]
    names, kinds = [x.name for x in attributes], [x.kind for x in attributes]
    if "relational" not in kinds or not rows:
        return pa.table(columns, names)
    if kinds.count("relational") > 1:
        raise InputError(f"{file} has several relational attributes. Keep that of the signals.")
    signals, _ = columns.pop(at := kinds.index("relational")), names.pop(at)
    return signal_stream(signals, pa.table(columns, names), range(1, len(rows) + 1), file)


def _attributes(lines: Iterator[tuple[int, str]], file: Path) -> list[_Attribute]:
    """Those up to `@data`, or to the `@end` of a relational attribute."""
    attributes = []
    for number, line in lines:
        if line.lower().startswith(("@data", "@end")):
            break
        if found := _ATTRIBUTE.fullmatch(line):
            kind, rest = found[2].lower(), found[3].strip()
            detail: Any = _attributes(lines, file) if kind == "relational" else _unquoted(rest)
            if kind == "{":
                kind, detail = "nominal", dict.fromkeys(map(_unquoted, _VALUE.findall(rest)))
            attributes.append(_Attribute(_unquoted(found[1]), kind, detail))
        elif not line.lower().startswith("@relation"):
            raise InputError(
                f"Row {number} of {file} cannot be read. Before @data, an ARFF file has lines "
                "such as `@attribute name numeric`. Correct it, or save the file as CSV."
            )
    return attributes


def _row(line: str, attributes: Sequence[_Attribute]) -> list[Any]:
    if weight := _WEIGHT.search(line, 1):
        line = line[: weight.start()].rstrip(", \t")
    if line.startswith("{") and line.endswith("}"):
        row, parts = list(map(_omitted, attributes)), _SPARSE_VALUE.split(line[1:-1])
        for index, cell in zip(map(int, parts[1::3]), parts[2::3], strict=True):
            row[index] = _value(cell, attributes[index])
        between = parts[::3]
    else:
        parts = _VALUE.split(line)
        if len(cells := parts[1::2]) != len(attributes):
            raise ValueError(f"it has {len(cells)} values for {len(attributes)} attributes")
        row, between = list(map(_value, cells, attributes)), parts[::2]
    if stray := "".join(between).strip(", \t"):
        raise ValueError(f"it has a stray {stray!r:.20}")
    return row


def _omitted(attribute: _Attribute) -> Any:
    """A sparse row leaves out zeros, and Weka stores the first nominal value as 0."""
    if attribute.kind == "nominal":
        return next(iter(attribute.detail), None)
    return 0.0 if attribute.kind in _NUMERIC else None


def _value(cell: str, attribute: _Attribute) -> Any:
    kind, text = attribute.kind, _unquoted(cell)
    if kind == "relational":
        return np.array([_row(x, attribute.detail) for x in text.split("\n") if x], "float64").T
    if cell.rstrip() == "?":
        return np.nan if kind in _NUMERIC else None
    if kind == "nominal" and text not in attribute.detail:
        raise ValueError(f"{text!r:.40} is not declared for {attribute.name!r}")
    if kind == "date":
        form = re.sub("|".join(_DATE_PARTS), lambda x: _DATE_PARTS[x[0]], attribute.detail)
        with suppress(ValueError):  # It then stays as it is written.
            return datetime.strptime(text, form).isoformat()
    return float(text) if kind in _NUMERIC else text


def _unquoted(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell.rstrip()
    return re.sub(r"\\(.)", lambda x: _ESCAPES.get(x[1], x[1]), cell[1:-1])
