"""From each earlier format of `run.json`, `search.json` and `comparison.json` to the next.

Up to format 5 every run was a classifier, so these name keys that the core does not know.
"""

import re

from keras_capsules.data.images.depth import UNRECORDED
from keras_capsules.training.runs.parsing import Json, Migrations
from keras_capsules.training.settings import OWN_MODEL


def _from_format_1(record: Json) -> Json:
    return {**record, "trials": []}


def _from_format_2(record: Json) -> Json:
    """It kept only a part of `loading`. The command line split the data with the run's seed."""
    reading = record.get("reading") or {}
    loading = {key: record.get(key) for key in ("seed", "kind")}
    loading["label_separator"] = reading.get("label_separator")
    inputs, labels = reading.get("input_columns"), reading.get("label_columns")
    # Numbers may stand for a table without a header, and mean other columns in another split.
    if inputs and labels and not all(name.isdecimal() for name in inputs + labels):
        loading |= {"text_column": inputs[0], "label_column": labels}
    if record.get("kind") == "image":  # It had no scale for 16-bit pixels, and refused none.
        record = {**record, "reading": {**reading, "pixel_bits": UNRECORDED}}
    return {**record, "loading": {k: v for k, v in loading.items() if v is not None}}


def _from_format_3(record: Json) -> Json:
    return {**record, "rivals": {}}


def _unchanged(record: Json) -> Json:
    """Format 5 added the calibration. Format 7 added the split, and more of the checkpoint."""
    return record


def _from_format_5(record: Json) -> Json:
    """Every run was a classifier, and a part of its schema was only among the arguments."""
    reading, loading = record["reading"], record["loading"]
    group, encoding = loading.get("group_column"), loading.get("encoding") or ""
    schema = {
        "header": not all(map(str.isdecimal, reading.get("input_columns") or ["none"])),
        "group_column": None if group is None or group is False else str(group),
        "encoding": None if re.match(r"utf|$", encoding, re.I) else encoding,
        "numbered_labels": all(map(str.isdecimal, record["class_names"])),
    }
    task = "classification" if record["thresholds"] is None else "multi_label"
    return {**record, "task": task, "reading": schema | reading}


RUN_MIGRATIONS = (
    *(_from_format_1, _from_format_2, _from_format_3),
    *(_unchanged, _from_format_5, _unchanged),
)


def _search_from_format_1(search: Json) -> Json:
    """It kept the settings among the rest of its identity, and no count of trials."""
    settings = dict(search["identity"])
    rest = {name: settings.pop(name) for name in ("space", "algorithm", "seed")}
    return {
        **rest,
        "data_fingerprint": settings.pop("data"),
        "loading": {"seed": rest["seed"]},
        "settings": settings,
        "trials": max(20, len(search["state"]["trials"])),
        "vectors_file": None,
        "has_own_hypermodel": settings["model"] == OWN_MODEL,
        "state": search["state"],
    }


SEARCH_MIGRATIONS = (_search_from_format_1,)
COMPARISON_MIGRATIONS: Migrations = ()
