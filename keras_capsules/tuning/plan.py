"""Settling what a search is: from its arguments and, when it is resumed, from its folder."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_capsules._errors import InputError, check_choice
from keras_capsules.data.examples import Data, fingerprint
from keras_capsules.runs.search_record import DEFAULT_TRIALS, SearchRecord
from keras_capsules.settings import OWN_MODEL, Arguments
from keras_capsules.training.records import OTHER_DATA_ADVICE, default_settings
from keras_capsules.tuning.oracles import ALGORITHMS
from keras_capsules.tuning.space import stored_spans
from keras_capsules.tuning.trials import Trials, checked_hypermodel, default_hypermodel, is_stock


def plan_search(
    data: Data,
    stored: SearchRecord | None,
    arguments: Arguments,
    hypermodel: Any,
    space: Mapping[str, Any] | None,
    algorithm: str | None,
    count: int | None,
    seed: int | None,
) -> tuple[Trials, SearchRecord]:
    """The record's space and state are left empty, for the oracle to fill in."""
    data, is_own = replace(data, test=None), hypermodel is not None
    arguments = {name: value for name, value in arguments.items() if value is not None}
    if is_own:
        hypermodel = checked_hypermodel(hypermodel, data, arguments, space)
        arguments |= {} if is_stock(hypermodel) else {"model": OWN_MODEL}
    elif stored:
        arguments = _what_trials_need(stored, arguments) | arguments
        space = _resumed_space(stored, space)
    defaults = stored.settings if stored else default_settings(data, arguments)
    settings = defaults.with_arguments(arguments, data.kind)
    if not is_own:
        hypermodel = default_hypermodel(data, settings, arguments, space)
    vectors = arguments.get("vectors")
    file = Path(vectors).expanduser().absolute() if isinstance(vectors, str | os.PathLike) else None
    if algorithm is None:
        algorithm = stored.algorithm if stored else "random"
    record = SearchRecord(
        data_fingerprint=fingerprint(data.train, data.validation),
        loading=data.arguments,
        space=[],
        algorithm=check_choice("algorithm", algorithm, ALGORITHMS),
        seed=seed if seed is not None else stored.seed if stored else 0,
        settings=settings,
        trials=count or (stored.trials if stored else DEFAULT_TRIALS),
        vectors_file=str(file) if file else None,
        has_own_hypermodel=is_own,
        state={"oracle": {}, "trials": []},
    )
    return Trials(data, hypermodel, settings, arguments, record.seed), record


def _what_trials_need(stored: SearchRecord, arguments: Arguments) -> dict[str, Any]:
    """The arguments that the settings only name."""
    if stored.has_own_hypermodel:
        raise InputError("The search has a hypermodel of your own. Pass it again as `hypermodel`.")
    if not stored.settings.vectors or "vectors" in arguments:
        return {}
    if stored.vectors_file is None or not Path(stored.vectors_file).is_file():
        raise InputError(
            f"The search uses the word vectors {stored.settings.vectors!r}, which its folder does "
            "not hold. Give them again with --vectors (`vectors=`)."
        )
    return {"vectors": stored.vectors_file}


def _resumed_space(stored: SearchRecord, given: Any) -> Any:
    spans = stored_spans(stored.space)
    layers = [name for name in spans.get("routing", ()) if name.endswith(")")]
    if layers and not (isinstance(given, Mapping) and "routing" in given):
        raise InputError(
            f"The search tries a routing layer, {layers[0]}, which its folder does not hold. Give "
            "the same `space` again."
        )
    return spans | dict(given or {}) if isinstance(given, Mapping | None) else given


def check_same_search(stored: SearchRecord, planned: SearchRecord, kind: str, path: Path) -> None:
    def identity(search: SearchRecord) -> dict[str, Any]:
        # A hyperparameter's default decides only the first trial, which the state holds.
        space = [{**entry["config"], "default": None} for entry in search.space]
        found = {"data": search.data_fingerprint, "space": space, "algorithm": search.algorithm}
        return json.loads(json.dumps(found | {"seed": search.seed} | search.settings.as_json(kind)))

    then, now = identity(stored), identity(planned)
    if differing := [name for name in then if now[name] != then[name]]:
        advice = "Resume with the original ones, which search.json lists, or use another folder."
        raise InputError(
            f"Cannot resume {path}: this search differs in its {', '.join(differing)}. "
            f"{OTHER_DATA_ADVICE if differing == ['data'] else advice}"
        )
