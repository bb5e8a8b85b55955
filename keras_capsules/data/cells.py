"""Python's values to Arrow's columns, and back."""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from keras_capsules.data.texts import SURROGATE

# The type of a column whose values have no one type. Each cell holds its value as JSON.
MIXED = pa.json_()
_TYPES: dict[frozenset[Any], Any] = {
    frozenset({str}): pa.string(),
    frozenset({bool}): pa.bool_(),
    frozenset({date}): pa.date32(),
    frozenset({datetime}): pa.timestamp("us"),
    frozenset({time}): pa.time64("us"),
    frozenset({timedelta}): pa.duration("us"),
    frozenset({int}): pa.int64(),
    frozenset({"long"}): pa.int64(),
    frozenset({int, "long"}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset(): pa.null(),
}


def sort_of(value: Any) -> Any:
    """What `type_for` needs to know of a value."""
    if isinstance(value, list):
        return frozenset(object if isinstance(x, list) else sort_of(x) for x in value)
    if type(value) is int and abs(value) > 2**53:  # A float would round it.
        return "long" if abs(value) < 2**63 else object
    is_broken = isinstance(value, str) and not value.isascii() and SURROGATE.search(value)
    return object if is_broken else type(value)


def type_for(sorts: Iterable[Hashable]) -> Any:
    """The Arrow type that holds values of these sorts, and changes none of them."""
    found = frozenset(sorts) - {type(None)}
    lists = [sort for sort in found if isinstance(sort, frozenset)]
    if lists and len(lists) == len(found):
        item = type_for(frozenset().union(*lists))
        return MIXED if item == MIXED else pa.list_(item)
    return _TYPES.get(found, MIXED)


def column_of(values: Sequence[Any], kind: Any = None) -> Any:
    kind = type_for(map(sort_of, values)) if kind is None else kind
    if kind == MIXED:
        values = [None if x is None else json.dumps(x, default=str) for x in values]
    return pa.array(values, kind)


def values_of(column: Any) -> list[Any]:
    if column.type == MIXED:
        return [None if x is None else json.loads(x) for x in column.to_pylist()]
    return retyped(column, _within_python).to_pylist()


def texts_of(column: Any) -> list[str]:
    """Each cell as it would be written, without the spaces round it."""
    if column.type == pa.string() and not column.null_count:
        return list(map(str.strip, column.to_numpy(zero_copy_only=False)))
    return [as_text(value).strip() for value in values_of(column)]


def strings_of(column: Any) -> Any:
    """`texts_of`, as a column."""
    if column.type == MIXED or pa.types.is_nested(column.type) or "binary" in str(column.type):
        return pa.array([SURROGATE.sub("\ufffd", x) for x in texts_of(column)], pa.large_string())
    return trimmed(column.cast(pa.large_string())).fill_null("")


def trimmed(column: Any) -> Any:
    is_text = column.type in (pa.string(), pa.large_string())
    return pc.utf8_trim_whitespace(column) if is_text else column


def as_text(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():  # Spreadsheets store 7 as 7.0.
        return str(int(value))
    if isinstance(value, list):
        return str([str(x) if isinstance(x, list) else as_text(x) for x in value])
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def is_numeric(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def retyped(column: Any, change: Callable[[Any], Any]) -> Any:
    """The column with `change` applied to its type, and to the types inside that."""

    def changed(kind: Any) -> Any:
        if pa.types.is_dictionary(kind):
            return changed(kind.value_type)
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(changed(field.type)) for field in kind])
        if is_list(kind) and (item := changed(kind.value_type)) != kind.value_type:
            return pa.large_list(item)
        return change(kind)

    kind = changed(column.type)
    if pa.types.is_dictionary(column.type):
        values = change(column.type.value_type)
        column = column.cast(pa.dictionary(column.type.index_type, values))
    return column if kind == column.type else column.cast(kind)


def without_views(kind: Any) -> Any:
    """Polars gives views, on which few of Arrow's functions work."""
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(
        kind, kind
    )


def _within_python(kind: Any) -> Any:
    """Python's times end at microseconds."""
    return pa.string() if getattr(kind, "unit", None) == "ns" else kind
