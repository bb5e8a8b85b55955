"""What `search.json` holds."""

from dataclasses import dataclass, fields
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt
from typing_extensions import TypedDict

from keras_capsules.training.runs.parsing import Json, Loading, StoredSettings, parse
from keras_capsules.training.settings import OWN_MODEL

SEARCH_FILE = "search.json"
DEFAULT_TRIALS = 20


class OracleState(TypedDict):
    oracle: Json
    trials: list[Json]


@dataclass(frozen=True, kw_only=True)
class SearchRecord:
    data_fingerprint: str
    # The arguments of `kc.data.load`.
    loading: Loading
    # KerasTuner's config of each hyperparameter.
    space: list[Json]
    algorithm: str
    seed: NonNegativeInt
    settings: StoredSettings
    trials: PositiveInt
    # What a resumed search needs again, since each trial builds a new model.
    vectors_file: str | None
    has_own_hypermodel: bool
    state: OracleState

    def as_json(self, kind: str | None) -> Json:
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        settings = self.settings.as_json(kind)
        return {"format_version": len(_MIGRATIONS) + 1, **content, "settings": settings}


def read_search(folder: Path) -> SearchRecord | None:
    file = folder / SEARCH_FILE
    return parse(file.read_bytes(), file, SearchRecord, _MIGRATIONS) if file.exists() else None


def _from_format_1(search: Json) -> Json:
    """It kept the settings among the rest of its identity, and no count of trials."""
    settings = dict(search["identity"])
    rest = {name: settings.pop(name) for name in ("space", "algorithm", "seed")}
    return {
        **rest,
        "data_fingerprint": settings.pop("data"),
        "loading": {"seed": rest["seed"]},
        "settings": settings,
        "trials": max(DEFAULT_TRIALS, len(search["state"]["trials"])),
        "vectors_file": None,
        "has_own_hypermodel": settings["model"] == OWN_MODEL,
        "state": search["state"],
    }


_MIGRATIONS = (_from_format_1,)
