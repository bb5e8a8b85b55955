"""Getting the data of a stored run again, in the form in which it was trained on."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from keras_capsules._errors import InputError
from keras_capsules.classification.record import ClassifierRecord, Seen
from keras_capsules.data.examples import fingerprint, relabel
from keras_capsules.data.labels import positions_in
from keras_capsules.data.loaded import Data
from keras_capsules.data.loading import reloaded, split_by_row
from keras_capsules.data.splitting import validating_on_others


def as_trained(
    data: Data, wanted: str, record: ClassifierRecord | None, seen: Seen | None
) -> Data | None:
    """The form of the data whose fingerprint is `wanted`, if it has one."""
    with suppress(InputError):
        for split in _splits(data, record):
            split = _respelt(split, record.class_names) if record else split
            split = validating_on_others(split, seen.inherited) if seen else split
            if fingerprint(split.train, split.validation) == wanted:
                return split
    return None


def _splits(data: Data, record: ClassifierRecord | None) -> Iterator[Data]:
    yield data
    if record and record.settings.start_from and "group_column" in record.loading:
        yield reloaded(data, group_column=record.loading["group_column"])
    yield split_by_row(data)  # As runs up to format 5 were.
    if record:  # Its source may now be read otherwise, as with the names in a file's metadata.
        yield (data := reloaded(data, schema=record.reading))
        yield split_by_row(data)


def _respelt(data: Data, names: list[str]) -> Data:
    """A run may know as `1.0` the class that is now read as `1`."""
    is_respelt = sorted(positions_in(names, data.class_names)) == list(range(len(names)))
    if set(names) == set(data.class_names) or not is_respelt:
        return data
    splits: dict[str, Any] = {"train": data.train, "validation": data.validation, "test": data.test}
    multi_label = data.train.multi_label
    renamed: dict[str, Any] = {k: relabel(s, names, multi_label, k) for k, s in splits.items() if s}
    return replace(data, **renamed)
