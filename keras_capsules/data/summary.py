"""A short account of how a source was read, in which a misreading shows at once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_capsules.data.examples import Examples, abridged, class_counts, inputs_of, place_of
from keras_capsules.data.signals import lengths_of

_MOST_CLASSES, _MOST_CHARACTERS, _MOST_NAMES = 20, 70, 12


def summarize(source: str, splits: Mapping[str, Examples]) -> str:
    train = splits["train"]
    origins = {role: x.origin for role, x in splits.items() if x.origin not in (None, source)}
    # The first example is shown, and the first that is labelled otherwise.
    differs = (train.labels != train.labels[0]).reshape(len(train), -1).any(axis=1)
    lines = [
        f"Source: {source}",
        f"Inputs: {_inputs(list(splits.values()))}",
        *_columns(train),
        *_recordings(list(splits.values())),
        *(f"{role.capitalize()}: from {origin}" for role, origin in origins.items()),
        *_counts(splits),
        *(_example(train, row) for row in sorted({0, int(differs.argmax())})),
    ]
    return "\n".join(map(_escaped, lines))


def _escaped(text: str) -> str:
    """A label or a file's name must not be able to move the cursor or hide a character."""
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in text)


def _inputs(splits: list[Examples]) -> str:
    train = splits[0]
    if train.kind == "text":
        lengths = [len(text) for split in splits for text in split.inputs]
        return f"texts of {min(lengths):,} to {max(lengths):,} characters"
    ranges = np.array([inputs_of(split).extent for split in splits])
    extent = f"from {ranges.min():.4g} to {ranges.max():.4g}"
    shape = train.inputs.shape[1:]
    if train.kind == "signal":
        channels = f"{shape[1]} channel{'s' * (shape[1] > 1)}"
        counts = np.concatenate([lengths_of(split.inputs) for split in splits])
        steps = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
        return f"signals of {steps} steps and {channels}, with values {extent}"
    if train.kind == "array":
        return f"arrays of {'×'.join(map(str, shape))}, with values {extent}"
    bits = train.schema.pixel_bits
    scale = f", scaled from {bits} bits" if bits else ""
    return f"images of {'×'.join(map(str, shape))}, with pixels {extent}{scale}"


def _columns(train: Examples) -> Iterator[str]:
    schema, series = train.schema, train.schema.series
    roles = {
        "labels in": schema.label_columns,
        "not used:": [*schema.unused_columns, *(series.unused if series else ())],
        "groups in": [schema.group_column],
        "splits in": [schema.split_column],
        "times in": series.times if series else (),
        "channels in": [series and series.channel_column],
    }
    parts = [f"{role} {_listed(names)}" for role, names in roles.items() if any(names)]
    inputs = f"inputs in {_listed(series.inputs if series else schema.input_columns)}"
    if series:
        rows = "channel" if series.rows_are_channels else "step"
        inputs += f", a row for each {rows} of a {series.column!r}"
    if schema.input_columns:
        numbered = "" if schema.header else " (numbered from 0, as there is no header)"
        yield f"Columns{numbered}: {'; '.join([inputs, *parts])}"


def _recordings(splits: list[Examples]) -> Iterator[str]:
    schema = splits[0].schema
    if (layout := schema.recordings) and (layout.channels or layout.rate):
        parts = [f"the channels {_listed(layout.channels)}"] if layout.channels else []
        parts += [f"a rate of {layout.rate:,.6g}"] if layout.rate else []
        yield f"Recordings: {', at '.join(parts)}"
    if schema.window:
        counts = " + ".join(f"{len(np.unique(split.inputs.owners)):,}" for split in splits)
        yield f"Windows: one every {schema.stride:,} steps, from {counts} recordings"


def _listed(names: Sequence[Any]) -> str:
    """A stray column is likeliest at either end."""
    if len(names) <= _MOST_NAMES:
        return abridged(names, _MOST_NAMES)
    return f"{abridged(names[:3])} … {abridged(names[-3:])} ({len(names):,} columns)"


def _counts(splits: Mapping[str, Examples]) -> Iterator[str]:
    train = splits["train"]
    counts = np.array([class_counts(split) for split in splits.values()]).T
    shown = np.arange(len(counts))
    title = f"{len(counts):,} classes" + (", any number an example" if train.multi_label else "")
    if len(counts) > _MOST_CLASSES:
        by_size, half = np.argsort(-counts[:, 0], kind="stable"), _MOST_CLASSES // 2
        shown = np.concatenate([by_size[:half], by_size[-half:]])
        title += f"; these are the {half} commonest and the {half} rarest"
    rows = [
        ["", *splits],
        *([_quoted(train.class_names[i], 40), *(f"{n:,}" for n in counts[i])] for i in shown),
        ["All examples", *(f"{len(split):,}" for split in splits.values())],
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield f"Labels: {title}"
    for name, *numbers in rows:
        yield "  ".join(["", name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])


def _example(train: Examples, row: int) -> str:
    label = train.labels[row]
    names = [train.class_names[i] for i in (np.flatnonzero(label) if label.ndim else [label])]
    if train.kind == "text":
        shown = _quoted(train.inputs[row], _MOST_CHARACTERS)
    elif (paths := inputs_of(train).paths) is not None:
        shown = paths[row] if isinstance(paths[row], str) else "an image"
    else:
        shown = _values(np.ravel(train.inputs[row]))
    place = "" if train.rows is None else f" ({place_of(train, row, 'training')})"
    return f"Example: {shown} has {'the label ' + abridged(names) if names else 'no label'}{place}"


def _values(values: np.ndarray) -> str:
    """From where they first change, since an image often starts with its blank margin."""
    start = max(0, int(np.argmax(values != values[0])) - 1)
    shown = [f"{value:.4g}" for value in values[start : start + 6]]
    return f"[{', '.join(['…'] * (start > 0) + shown + ['…'] * (start + 6 < len(values)))}]"


def _quoted(text: str, most: int) -> str:
    return repr(text[:most]) + "…" * (len(text) > most)
