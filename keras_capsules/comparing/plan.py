"""Settling a comparison's folds, seeds and models, in view of what its folder holds."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from keras_capsules._errors import InputError, check_integer
from keras_capsules.classification.labelling import labelling_for
from keras_capsules.classification.metrics import metrics_for
from keras_capsules.comparing.comparison import with_metric
from keras_capsules.comparing.entries import (
    USUAL,
    Entry,
    check_distinct,
    described,
    entries_of,
    merged,
)
from keras_capsules.comparing.folder import ComparisonFolder, ComparisonRecord
from keras_capsules.comparing.folds import CrossValidation, Folds, TestSet, data_at
from keras_capsules.data.batching.batches import Batches
from keras_capsules.data.loaded import Data
from keras_capsules.tasks import task_for
from keras_capsules.training.job import OTHER_DATA_ADVICE, software_versions

_USUAL_FOLDS, _SEEDS_ON_ONE_FOLD = 5, 3


class Plan(NamedTuple):
    record: ComparisonRecord
    folds: Folds
    entries: dict[str, Entry]
    # The stored models whose files are to go. None of them has finished a run.
    dropped: list[str]


def plan(
    folder: ComparisonFolder,
    stored: ComparisonRecord | None,
    data: Any,
    arguments: dict[str, Any],
    settings: Entry,
) -> Plan:
    """`arguments` are `models`, `folds`, `seeds` and `metric`. `None` takes what is stored."""
    first = data_at(data, 0)
    task_for(first, "kc.compare")
    folds = _folds(data, first, arguments["folds"], folder, stored)
    sizes, notes = folds.describe()
    settings = (stored.settings if stored else {}) | settings
    models = arguments["models"]
    if models is None and not stored and not isinstance(first, Data):
        raise InputError(
            "Batches train models of your own. Give `models`, a dict from each name to a function "
            "that returns a compiled model."
        )
    own = entries_of(models) if models is not None else stored.models if stored else USUAL
    dropped: list[str] = []
    if stored:
        own, dropped = _resumed(own, settings, folder, stored)
    is_loaded = isinstance(first, Data)
    record = ComparisonRecord(
        source=first.source if is_loaded else "batches",
        loading=first.arguments if is_loaded else {},
        data_fingerprint=folds.fingerprint,
        kind=first.kind if is_loaded else None,
        class_names=first.class_names or [],
        multi_label=(first.train if is_loaded else first).multi_label,
        method=folds.method,
        folds=sizes,
        seeds=_seeds(arguments["seeds"], stored, len(sizes)),
        metric="",
        direction="max",
        settings=described(settings),
        models={name: described(entry) for name, entry in own.items()},
        notes=notes,
        versions=software_versions(),
    )
    entries = {name: merged(settings, entry) for name, entry in own.items()}
    monitors = [entry["monitor"] for entry in entries.values() if "monitor" in entry]
    if record.class_names and not is_loaded:  # A model's own metric may be none of ours.
        monitors = [name for name in monitors if name in metrics_for(record.multi_label)]
    usual = labelling_for(record.multi_label).monitor if record.class_names else "loss"
    monitor = next(iter(monitors), usual)
    record = with_metric(record, arguments["metric"] or (stored.metric if stored else monitor))
    if isinstance(folds, TestSet):
        for seed in record.seeds:
            folds.check_seed(seed)
    return Plan(record, folds, entries, dropped)


def _folds(
    data: Any, first: Any, given: Any, folder: ComparisonFolder, stored: ComparisonRecord | None
) -> Folds:
    roles = folder.read_roles() if stored else None
    folds: Folds
    if callable(data) or isinstance(data, Batches):
        if given is not None:
            raise InputError(
                "Batches, and data that changes with the seed, cannot be divided into `folds`. "
                "Leave that out, and give `seeds`."
            )
        folds = TestSet(data, first)
    elif given is None and roles is None and data.test:
        folds = TestSet(replace(data, _call=None), data)
    elif given is None and roles is not None and stored:
        folds = CrossValidation(data, (roles, stored.method))
    else:
        folds = CrossValidation(data, None, _USUAL_FOLDS if given is None else given)
    is_alike = (roles is None) == (folds.roles is None)
    if stored and is_alike and folds.fingerprint != stored.data_fingerprint:
        raise InputError(f"Cannot resume {folder.path}: the data differs. {OTHER_DATA_ADVICE}")
    if stored and not np.array_equal(roles, folds.roles):  # type: ignore[arg-type]
        raise InputError(
            f"Cannot resume {folder.path}: its models were scored {stored.method}, and these folds "
            "differ. Leave out `folds` to keep the stored ones, or choose another folder."
        )
    return folds


def _resumed(
    own: dict[str, Entry], settings: Entry, folder: ComparisonFolder, stored: ComparisonRecord
) -> tuple[dict[str, Entry], list[str]]:
    """The stored models and the given ones, and the names of those whose files are to go."""
    outcomes = folder.outcomes(stored)
    finished = {key.model for key, outcome in outcomes.items() if not outcome.error}
    # One that has only ever failed would otherwise stay in the table for good.
    kept = stored.models.keys() - ({key.model for key in outcomes} - finished)
    if not kept <= own.keys():  # Otherwise the order is the caller's.
        own = {k: v for k, v in stored.models.items() if k in kept or k in own} | own
    check_distinct(list(own))
    dropped = []
    for name, entry in stored.models.items():
        then, now = merged(stored.settings, entry), described(merged(settings, own.get(name, {})))
        changed = [key for key in then | now if then.get(key) != now.get(key)]
        if changed and name in finished:
            raise InputError(
                f"Cannot resume {folder.path}: `{changed[0]}` of {name!r} was "
                f"{then.get(changed[0])!r} and is {now.get(changed[0])!r}. Add a model of another "
                "name with that setting, or choose another folder."
            )
        dropped += [name] * bool(changed or name not in own)
    return own, dropped


def _seeds(given: Any, stored: ComparisonRecord | None, folds: int) -> list[int]:
    if given is None:
        return stored.seeds if stored else list(range(_SEEDS_ON_ONE_FOLD if folds == 1 else 1))
    if isinstance(given, Integral) or not isinstance(given, Iterable):
        given = range(check_integer("seeds", given))
    seeds = [check_integer("seeds", seed, minimum=0) for seed in given]
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError(f"`seeds` must be a count, or different seeds. Received: seeds={seeds}")
    return list(dict.fromkeys([*(stored.seeds if stored else ()), *seeds]))
