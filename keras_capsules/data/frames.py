"""What other libraries hold in memory, as Arrow tables and as plain arrays."""

from collections.abc import Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from keras_capsules._errors import InputError

BLOCK_ROWS = 4096
_STRINGS = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
_COMPLEX = (complex, np.complexfloating)


def plain(values: Any) -> Any:
    """Masked values become NaN or `None`, and complex ones are refused, also inside lists.

    NumPy and Arrow would drop the mask or the imaginary part. A frame gives its array.
    """
    values = np.asarray(values) if hasattr(values, "columns") else values
    if isinstance(values, _COMPLEX) or "complex" in str(getattr(values, "dtype", "")):
        raise InputError(
            "Complex numbers cannot be read. Pass their real and imaginary parts as two channels, "
            "as in `np.stack([x.real, x.imag], axis=-1)`, or pass `abs(x)`."
        )
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        missing: Any = np.nan if values.dtype.kind in "buif" else None
        return np.where(values.mask, missing, values)[()]
    types = set(map(type, values)) if is_list(values) else set()
    if any(issubclass(x, (Sized, *_COMPLEX)) and not issubclass(x, str | bytes) for x in types):
        return list(map(plain, values))
    return values


def is_list(values: Any) -> bool:
    """Or an array or a column of objects."""
    holds_objects = str(getattr(values, "dtype", "")) == "object" and np.ndim(values) == 1
    return holds_objects or isinstance(values, list | tuple)


def as_array(values: Any) -> np.ndarray:
    """The arrays in a data frame's column are stacked."""
    array = np.asarray(values)
    return np.array(array.tolist()) if array.dtype == object else array


def is_frame(source: Any) -> bool:
    """A single column has the same interface as a table, but has a type of its own."""
    is_column = hasattr(type(source), "dtype") or isinstance(source, pa.ChunkedArray)
    streams = hasattr(source, "__arrow_c_stream__") and not is_column
    return streams or isinstance(source, Mapping) or hasattr(type(source), "with_format")


def column_names(frame: Any) -> tuple[str, ...]:
    """Those of a frame of pandas, Polars or Arrow. Anything else has none."""
    names = frame.column_names if isinstance(frame, pa.Table) else getattr(frame, "columns", ())
    return tuple(map(str, names))


def arrow_parts(frame: Any, file: Path | None) -> Iterator[pa.Table]:
    """At least one, so that a table without rows still has its columns."""
    try:
        is_hugging_face = hasattr(type(frame), "with_format") and not isinstance(frame, Mapping)
        schema, parts = _hugging_face_parts(frame) if is_hugging_face else _streamed_parts(frame)
        first = _with_arrays_as_lists(next(parts, schema.empty_table()))
        _refuse_arrays(first)
        yield first
        yield from map(_with_arrays_as_lists, parts)
    except InputError:
        raise
    except (pa.ArrowException, ValueError, TypeError, OverflowError, OSError) as error:
        cause = "; ".join(map(str, error.args))
        remedy = "Save it again" if file else "Give each column its own name, and one type of value"
        raise InputError(f"{file or 'The table'} cannot be read ({cause}). {remedy}.") from None


def _streamed_parts(frame: Any) -> tuple[pa.Schema, Iterator[pa.Table]]:
    for name, column in list(frame.items()) if hasattr(type(frame), "items") else ():
        first = next(iter(column), None) if is_list(column) else None
        if hasattr(first, "iloc") or getattr(first, "ndim", 0) > 1:
            raise _arrays_in(name)
        if (cells := plain(column)) is not column:
            frame = dict(frame) if isinstance(frame, Mapping) else frame.copy(deep=False)
            frame[name] = cells
    frame = pa.table(dict(frame)) if isinstance(frame, Mapping) else frame
    is_reader = isinstance(frame, pa.RecordBatchReader)
    reader = frame if is_reader else pa.RecordBatchReader.from_stream(frame)
    return reader.schema, (pa.table(batch) for batch in reader if len(batch))


def _hugging_face_parts(dataset: Any) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Its data sets hold Arrow, but do not offer its interface."""
    shown = getattr(dataset, "format", None)  # An `IterableDataset` has none.
    if shown and shown["type"] == "custom":
        dataset = _transformed(dataset)
    elif shown and not shown["output_all_columns"]:
        dataset = dataset.select_columns([x for x in dataset.column_names if x in shown["columns"]])
    schema = dataset.features.arrow_schema if dataset.features else pa.schema([])
    parts = dataset.with_format("arrow").iter(BLOCK_ROWS)
    return schema, (part.replace_schema_metadata(schema.metadata) for part in parts)


def _transformed(dataset: Any) -> Any:
    """What `with_transform` makes. Labels that it leaves as they are keep their names."""
    stored, made = dataset.with_format(None), type(dataset).from_list(list(dataset))
    for name, feature in stored.features.items():
        has_names = hasattr(getattr(feature, "feature", feature), "names")
        if has_names and name in made.features and made[name][:] == stored[name][:]:
            made = made.cast_column(name, feature)
    return made


def _with_arrays_as_lists(table: pa.Table) -> pa.Table:
    """Hugging Face's `Array2D` is a type of its own, whose cells would pass for texts."""
    for index, field in enumerate(table.schema):
        if _axes(storage := getattr(field.type, "storage_type", pa.null())):
            table = table.set_column(index, field.name, table[index].cast(storage))
    return table


def _axes(kind: pa.DataType) -> int:
    return 1 + _axes(kind.value_field.type) if hasattr(kind, "value_field") else 0


def _refuse_arrays(table: pa.Table) -> None:
    """Arrays of several axes may stand unused, beside images or strings that are no labels."""
    names = [field.name for field in table.schema if _axes(field.type) > 1]
    if names and not any(
        pa.types.is_struct(x.type) or (x.type in _STRINGS and 2 * len(x.unique()) > len(x))
        for x in table.columns
    ):
        raise _arrays_in(names[0])


def _arrays_in(name: object) -> InputError:
    return InputError(
        f"The column {name!r} holds a Series or an array of several axes in each cell. Pass "
        f"(inputs, labels), where the inputs are `list(frame[{name!r}])` or, with a column for "
        "each channel as in sktime, `[np.column_stack(row) for row in frame.to_numpy()]`."
    )
