"""`kc.data.load`."""

import inspect
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from keras_capsules._console import say, silenced
from keras_capsules._errors import InputError, check_choice, check_integer, check_number
from keras_capsules.data.examples import Examples, abridged, class_counts, place_of
from keras_capsules.data.loaded import Data, divided, with_lines
from keras_capsules.data.options import OR_CLASSES, OTHER_TASK, ReadOptions
from keras_capsules.data.schema import Schema, check_schema
from keras_capsules.data.seen import copy_hashes
from keras_capsules.data.sources import like, read
from keras_capsules.data.splitting import FOLDS, draw_rows
from keras_capsules.data.tables.forms import is_number
from keras_capsules.data.windows import refuse_lone_recordings

# Beside classes of this size, a class of one example is more likely a slip than a class.
_USUAL_CLASS_SIZE = 5
# As many as there are half stars from 0 to 5.
_MOST_GRADES = 11


def load(
    source: Any,
    *,
    test: Any = None,
    validation: Any = None,
    validation_split: float | None = None,
    fold: int | None = None,
    kind: str | None = None,
    task: str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    class_names: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    text_column: str | int | Sequence[str | int] | None = None,
    input_columns: str | int | Sequence[str | int] | None = None,
    label_column: str | int | Sequence[str | int] | None = None,
    label_separator: str | None = None,
    group_column: str | int | None = None,
    series_column: str | int | None = None,
    time_column: str | int | None = None,
    window: int | None = None,
    stride: int | None = None,
    channels_first: bool | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    pixel_bits: int | None = None,
    schema: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Data:
    """Reads and checks labelled examples, and splits them.

    Args:
        source: A folder, a table or a file of arrays; a named data set such as `"sample"`, or
            `"tfds:NAME"`; a data frame; `(inputs, labels)` or `(inputs, labels, groups)` in memory;
            or a `tf.data.Dataset` of `(input, label)`.
        test: Another source to test on, in place of any test split of `source`.
        validation: Another source to validate on, in place of a share of `source`.
        validation_split: The share of each class to hold out if there is no validation data. Groups
            stay whole, so with them it is approximate. The default is 0.2. With 0, `kc.train` uses
            every example and keeps the last epoch.
        fold: For cross-validation of a source with no test data: test on this tenth, 0 to 9.
        kind: `"image"`, `"signal"`, `"text"` or `"array"`, where the data leaves it open. An array
            is a grid or a volume of measurements, in any units.
        task: `"classification"`, where the labels look like ratings, tags of words or masks.
        data_dir: The folder of a named data set's files, in place of a download; TFDS's folder; or
            the folder of the images or recordings that a table or a list names.
        class_names: The names that numeric labels index, or the order of named classes.
        image_size: Resize images to this side, or to (height, width).
        text_column: A table's column of texts or images, by name or by number from 0. Several
            columns of texts are joined, in order, by line breaks.
        input_columns: The inputs in a table of numbers: names, numbers from 0, patterns such as
            `"acc_*"`, or ranges such as `"t1..t50"`. The default is every column of numbers that
            has no other role. With recordings, it picks the columns or the arrays of each file.
        label_column: A table's column of labels, or a list with a column of 0 and 1 per class.
        label_separator: The separator between the labels in a cell. `""` means one label per cell.
        group_column: Rows that share a value here, such as a patient, stay in one split. The
            default is a column named patient, subject or speaker. `False` splits by row.
        series_column: Rows that share a value here are the steps of one signal.
        time_column: The column that orders those rows, or those of a recording. The default is one
            named time, timestamp or date. `""` keeps the order of the table.
        window: Cut each signal into examples of this many steps. A signal's windows stay in one
            split, and one that is shorter than a window is refused.
        stride: The steps from one window's start to the next one's. The default is `window`.
        channels_first: Whether an array of signals is `(n, channels, steps)`, or the rows of a
            series are its channels. By default, signals with more channels than steps are refused.
        header: Whether a table has a header. By default this is detected.
        delimiter: The character between a table's cells, or `"tab"`. By default it is detected.
        quotes: Whether quotes enclose a table's cells, or are part of the texts. By default they
            enclose cells, and the table is refused if that is in doubt.
        encoding: The encoding of text files. By default it is detected.
        pixel_bits: How many bits of 16-bit images are in use, from 8 to 16. The default is the
            fewest of 8, 10, 12, 14 and 16 that hold every pixel.
        schema: How a run read its training table, as `kc.data_options` gives it. The source is then
            read in the same way, and nothing is inferred.
        seed: Fixes the validation split.

    Examples:
        >>> data = kc.data.load("sample")
        >>> len(data.train), len(data.validation), len(data.test)
        (2720, 680, 1000)
    """
    arguments = {name: value for name, value in locals().items() if name != "source"}
    pool = read_pool(source, arguments)
    is_split = fold is not None or (pool.validation is None and validation_split != 0)
    if pool.train.schema.window and is_split:
        refuse_lone_recordings(pool.train)
    people = pool.train.schema.group_column if group_column is None else None
    try:
        rows = draw_rows(pool)
    except InputError as error:
        if not people:
            raise
        raise InputError(
            f"The column {people!r} has too few people to hold some out. {error} Or pass "
            "--no-groups (`group_column=False`), and accept scores that say little about others."
        ) from None
    if people:
        say(
            f"Rows with the same {people!r} are kept together. To split by row, pass --no-groups "
            "(`group_column=False`)."
        )
    return divided(pool, rows)


def read_pool(source: Any, arguments: dict[str, Any]) -> Data:
    """What `load` reads for these arguments, before it holds any rows out."""
    given = {name: value for name, value in arguments.items() if value is not None}
    check_integer("seed", arguments.get("seed", 0), 0)
    fraction, fold = given.get("validation_split", 0), given.get("fold")
    if check_number("validation_split", fraction, 0, 1) == 1 and "validation" not in given:
        raise InputError("`validation_split` must be below 1, or nothing is left to train on.")
    reading = {f.name: given[f.name] for f in fields(ReadOptions) if f.name in given}
    reading["schema"] = check_schema(given.get("schema"))
    options = ReadOptions(**reading)
    if options.kind:
        check_choice("kind", options.kind, ("image", "signal", "text", "array"))
    train, *others = read(source, options)
    _check_training_data(train, options)
    alike = replace(options, kind=train.kind, schema=options.schema or train.schema)

    def held_out(role: str, found: Examples | None) -> Examples | None:
        if role in given:
            splits = read(given[role], alike)
            found = getattr(splits, chosen := role if getattr(splits, role) else "train")
            if splits.validation or splits.test:
                say(f"Of the source given as `{role}`, only the {chosen} split is used.")
        return like(train, found, role) if found else None

    validation, test = map(held_out, ("validation", "test"), others)
    if fold is not None and (test or check_integer("fold", fold, 0) >= min(FOLDS, len(train))):
        raise InputError(
            f"`fold` must be from 0 to {FOLDS - 1}, and applies only where there is no test "
            f"data. Received: {fold=}"
        )
    groups = None if options.group_column is False and not train.schema.window else train.groups
    train = replace(train, groups=groups, copies=copy_hashes(train))
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "memory"
    return with_lines(Data(train, validation, test, name, {}, _storable(given), (source, given)))


@contextmanager
def quietly() -> Iterator[None]:
    """Without the notes and the warnings, which the first reading of the data has given."""
    with silenced(), warnings.catch_warnings(action="ignore"):
        yield


@quietly()
def pool_of(data: Data, **changes: Any) -> Data:
    """The pool that `data` was drawn from, read again with some arguments changed."""
    return read_pool(data._call[0], data._call[1] | changes) if data._call else data


def _check_stored(arguments: dict[str, Any]) -> dict[str, Any]:
    if unknown := arguments.keys() - inspect.getfullargspec(load).kwonlyargs:
        raise ValueError(f"`kc.data.load` takes no {min(unknown)!r}")
    return arguments


# `Data.arguments`, as a field of a record that pydantic checks.
StoredArguments = Annotated[dict[str, Any], AfterValidator(_check_stored)]


def _storable(arguments: dict[str, Any]) -> dict[str, Any]:
    """As JSON holds them, without the schema and the sources that are in memory."""
    sources = ("test", "validation", "schema")
    kept = {
        name: value
        for name, value in arguments.items()
        if name not in sources or isinstance(value, str | os.PathLike)
    }

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value.tolist() if hasattr(value, "tolist") else list(value)

    return json.loads(json.dumps(kept, default=plain))


def _check_training_data(train: Examples, options: ReadOptions) -> None:
    counts = class_counts(train)
    if np.count_nonzero(counts) < 2:
        found = repr(train.class_names[counts.argmax()]) if counts.any() else "none"
        raise InputError(
            f"The only label in {train.origin or 'the training data'} is {found}, but a classifier "
            "needs two classes or more. Check the labels."
        )
    if options.kind not in (None, train.kind):
        raise InputError(
            f"The data holds {train.kind}s, not {options.kind}s. Choose a model for those."
        )
    _refuse_idle_arguments(train.schema, options)
    if not options.are_classes:
        _refuse_measurements(train)
    lone = np.flatnonzero(counts == 1)
    if len(lone) and not train.multi_label and counts.max() >= _USUAL_CLASS_SIZE:
        first = place_of(train, int(np.argmax(train.labels == lone[0])), "training")
        warnings.warn(
            f"Only one example has the label {abridged([train.class_names[i] for i in lone], 5)}. "
            f"Check that it is no slip, header or total: {first}.",
            stacklevel=4,
        )


def _refuse_idle_arguments(schema: Schema, options: ReadOptions) -> None:
    if options.time_column and not (schema.series or schema.recordings or options.schema):
        raise InputError("`time_column` orders the rows of a signal. Give `series_column` too.")
    needs = {
        "text_column": schema.input_columns,
        "input_columns": schema.input_columns or schema.recordings,
        "time_column": schema.label_columns or schema.recordings,
    }
    for name in (f.name for f in fields(options) if re.search("_column|_separator", f.name)):
        value = getattr(options, name)
        if value is not None and value is not False and not needs.get(name, schema.label_columns):
            raise InputError(f"`{name}` applies only to a table. Leave it out.")
    if options.channels_first and not (schema.channels_first or schema.series):
        raise InputError(
            "`channels_first` applies only to an array of signals, to recordings, or to a table "
            "with a `series_column`. Leave it out."
        )


def _refuse_measurements(train: Examples) -> None:
    """Many numbers with fractions are ratings, unless they repeat and reach 100, as codes do."""
    names = train.class_names
    if len(names) <= _MOST_GRADES or not all(map(is_number, names)):
        return
    values = np.array([float(name.replace(",", ".")) for name in names])
    are_codes = np.abs(values).max() >= 100 and 2 * len(names) <= len(train)
    if (is_fraction := values % 1 != 0).any() and not (are_codes or train.multi_label):
        place = place_of(train, int(is_fraction[train.labels].argmax()), "training")
        raise InputError(
            f"{place} has one of {len(names):,} labels from {values.min():g} to {values.max():g}, "
            f"which look like measurements to predict, not classes. {OTHER_TASK} {OR_CLASSES}"
        )
