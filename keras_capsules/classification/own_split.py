"""Dividing a run's data again by the rows that the run stored."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from keras_capsules._errors import InputError
from keras_capsules.classification.old_splits import old_rows
from keras_capsules.classification.record import ClassifierRecord, Seen, read_rows
from keras_capsules.data.examples import abridged, fingerprint, relabel
from keras_capsules.data.labels import positions_in
from keras_capsules.data.loaded import Data, divided, splits_of
from keras_capsules.data.loading import pool_of, quietly
from keras_capsules.data.schema import Schema
from keras_capsules.data.splitting import split_arguments
from keras_capsules.training.runs.folder import RunFolder


def data_to_resume(data: Data, wanted: str, folder: RunFolder) -> Data:
    """`data` with the split of the run in `folder`, or as it is if it is not that run's data."""
    record = folder.record_to_resume(ClassifierRecord)
    kind = record.kind if record else data.kind
    if fingerprint(data.train, data.validation) == wanted and kind == data.kind:
        return data
    changes: dict[str, Any] = {} if kind == data.kind else {"kind": kind}
    if record:
        _check_columns(record.reading, data.train.schema, folder)
        groups = (record.loading | data.arguments).get("group_column")
        changes |= {"schema": record.reading, "group_column": groups}
    try:
        pool = pool_of(data, **changes)
    except InputError:
        return data
    return with_own_split(pool, wanted, folder, record) or data


@quietly()
def with_own_split(
    pool: Data, wanted: str, folder: RunFolder, record: ClassifierRecord | None
) -> Data | None:
    """`None` if the pool asks for another split, or the run's rows of it are not `wanted`."""
    pool = _respelt(pool, record.class_names) if record else pool
    if (rows := read_rows(folder)) is None:
        rows = old_rows(pool, Seen.inherited_in(folder), wanted)
    elif record and _asked_for(pool.arguments) != _asked_for(record.loading):
        return None
    with suppress(IndexError):  # The source has lost rows.
        data = rows and divided(pool, rows)
        if data and fingerprint(data.train, data.validation) == wanted:
            return data
    return None


def _asked_for(arguments: dict[str, Any]) -> tuple[Any, ...]:
    return *split_arguments(arguments), arguments.get("group_column")


def _check_columns(stored: Schema, given: Schema, folder: RunFolder) -> None:
    """Or the run's schema would quietly undo a reading that has been put right."""
    then, now = (x.series.inputs if x.series else x.input_columns for x in (stored, given))
    then, now = (*then, *stored.label_columns), (*now, *given.label_columns)
    if stored.input_columns and given.input_columns and then != now:
        odd = [name for name in dict.fromkeys(then + now) if (name in then) != (name in now)]
        how = f"differ in {abridged(odd, 5)}" if odd else "are in another order"
        raise InputError(
            f"Cannot resume {folder.path}: its columns and those of this data {how}. If the run "
            "misread its file, train again into another folder. To go on with its own reading, "
            "load the data with `**kc.data_options(folder)`."
        )


def _respelt(data: Data, names: list[str]) -> Data:
    """A run may know as `1.0` the class that is now read as `1`."""
    is_respelt = sorted(positions_in(names, data.class_names)) == list(range(len(names)))
    if set(names) == set(data.class_names) or not is_respelt:
        return data
    splits, multi_label = splits_of(data).items(), data.train.multi_label
    renamed: dict[str, Any] = {role: relabel(x, names, multi_label, role) for role, x in splits}
    return replace(data, **renamed)
