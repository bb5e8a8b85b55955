"""A search's files: `search.json`, a run for each trial in `trials/`, and a copy of the best."""

import json
from pathlib import Path
from typing import Any

from keras_capsules._errors import InputError
from keras_capsules._files import move_in, naming_failure, staging
from keras_capsules.data.writers import write_records
from keras_capsules.training.job import OTHER_DATA_ADVICE
from keras_capsules.training.runs.folder import RESUME_ADVICE, RunFolder
from keras_capsules.training.runs.record import Record, TrialRow
from keras_capsules.training.runs.search_record import SEARCH_FILE, SearchRecord, read_search
from keras_capsules.training.settings import Settings

_LEADERBOARD_FILE = "leaderboard.csv"
_SAME_SEARCH_ADVICE = "Resume with those that search.json lists, or use another folder."


class SearchFolder:
    def __init__(self, best: RunFolder, settings_type: type[Settings], kind: str | None) -> None:
        self.path, self.best, self.settings_type, self.kind = best.path, best, settings_type, kind

    def trial(self, trial_id: str | int) -> RunFolder:
        return self.best.at(self.path / "trials" / str(int(trial_id)))

    def any_run(self) -> RunFolder:
        """One that has kept its files, if any has. All of a search's runs have the same split."""
        kept = sorted(self.path.glob(f"trials/*/{self.best.checkpoint_file.name}"))
        return self.best if self.best.can_resume or not kept else self.best.at(kept[0].parent)

    def error_file(self, trial_id: str | int) -> Path:
        return self.trial(trial_id).path / "error.txt"

    def open(self, planned: SearchRecord, resume: bool) -> SearchRecord | None:
        """The stored search, which must be the planned one, or `None` where a new one may start."""
        has_run, has_search = self.best.record_file.exists(), (self.path / SEARCH_FILE).exists()
        if has_run and not (has_search and self.best.read_record(Record).trials):
            raise FileExistsError(
                f"{self.path} holds a run that no search chose. Choose another folder."
            )
        own = (self.path / "trials", self.path / _LEADERBOARD_FILE, *self.best.files)
        if not has_search and (taken := next(filter(Path.exists, own), None)):
            raise FileExistsError(f"No search wrote {taken}. Choose another folder.")
        if has_search and not resume:
            raise FileExistsError(
                f"{self.path} already holds a search. Choose another folder, or pass --resume to "
                "continue it (`resume=True`)."
            )
        if stored := self.read():
            then, now = self._identity(stored), self._identity(planned)
            if differing := [name for name in then if now[name] != then[name]]:
                raise InputError(
                    f"Cannot resume {self.path}: this search differs in its {', '.join(differing)}."
                    f" {OTHER_DATA_ADVICE if differing == ['data'] else _SAME_SEARCH_ADVICE}"
                )
        return stored

    def _identity(self, search: SearchRecord) -> dict[str, Any]:
        # A hyperparameter's default decides only the first trial, which the state holds.
        space = [{**entry["config"], "default": None} for entry in search.space]
        found = {"data": search.data_fingerprint, "space": space, "algorithm": search.algorithm}
        settings = search.settings.as_json(self.kind)
        return json.loads(json.dumps({**found, "seed": search.seed, **settings}))

    def read(self) -> SearchRecord | None:
        return read_search(self.path, self.settings_type)

    def write(self, search: SearchRecord, rows: list[TrialRow]) -> None:
        """`rows` are ranked. A beaten trial keeps only its record and its history."""
        flat = [{k: v for k, v in row.items() if k != "values"} | row["values"] for row in rows]
        with naming_failure(self.path, RESUME_ADVICE), staging(self.path) as staged:
            (staged / SEARCH_FILE).write_text(json.dumps(search.as_json(self.kind)) + "\n", "ascii")
            write_records(staged / _LEADERBOARD_FILE, flat)
            move_in(staged, [SEARCH_FILE, _LEADERBOARD_FILE])
        for row in rows[1:]:
            if row["trial"]:  # The default keeps its weights, to compare with.
                for file in self.trial(row["trial"]).weight_files:
                    file.unlink(missing_ok=True)
