"""What `search.json` holds."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Generic

from pydantic import NonNegativeInt, PositiveInt
from typing_extensions import TypedDict

from keras_capsules.data.loading import StoredArguments
from keras_capsules.training.runs.migrations import SEARCH_MIGRATIONS
from keras_capsules.training.runs.parsing import Json, parse
from keras_capsules.training.settings import S, Settings, Stored

SEARCH_FILE = "search.json"


class OracleState(TypedDict):
    oracle: Json
    trials: list[Json]


@dataclass(frozen=True, kw_only=True)
class SearchRecord(Generic[S]):
    data_fingerprint: str
    # The arguments of `kc.data.load`.
    loading: StoredArguments
    # KerasTuner's config of each hyperparameter.
    space: list[Json]
    algorithm: str
    seed: NonNegativeInt
    settings: Stored[S]
    trials: PositiveInt
    # What a resumed search needs again, since each trial builds a new model.
    vectors_file: str | None
    has_own_hypermodel: bool
    state: OracleState

    def as_json(self, kind: str | None) -> Json:
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        settings = self.settings.as_json(kind)
        return {"format_version": len(SEARCH_MIGRATIONS) + 1, **content, "settings": settings}


def read_search(folder: Path, settings_type: type[Settings] = Settings) -> SearchRecord[Any] | None:
    if not (file := folder / SEARCH_FILE).exists():
        return None
    record_type = SearchRecord[settings_type]  # type: ignore[valid-type]
    return parse(file.read_bytes(), file, record_type, SEARCH_MIGRATIONS)
