"""A search's files: `search.json`, a run for each trial in `trials/`, and a copy of the best."""

import json
from pathlib import Path

from keras_capsules._files import move_in, naming_failure, staging
from keras_capsules.data.writers import write_records
from keras_capsules.training.runs.folder import RESUME_ADVICE, RunFolder
from keras_capsules.training.runs.record import Record, TrialRow
from keras_capsules.training.runs.search_record import SEARCH_FILE, SearchRecord, read_search
from keras_capsules.training.runs.stored import StoredRun
from keras_capsules.training.settings import Settings

_LEADERBOARD_FILE = "leaderboard.csv"


class SearchFolder:
    def __init__(self, best: RunFolder, settings_type: type[Settings]) -> None:
        self.path, self.best, self.settings_type = best.path, best, settings_type

    def trial(self, trial_id: str | int) -> RunFolder:
        return self.best.at(self.path / "trials" / str(int(trial_id)))

    def any_run(self) -> RunFolder:
        """One that has kept its files, if any has. All of a search's runs have the same split."""
        kept = sorted(self.path.glob(f"trials/*/{self.best.checkpoint_file.name}"))
        return self.best if self.best.can_resume or not kept else self.best.at(kept[0].parent)

    def error_file(self, trial_id: str | int) -> Path:
        return self.trial(trial_id).path / "error.txt"

    def open(self, resume: bool) -> SearchRecord | None:
        """The stored search, or `None` where a new one may start."""
        has_run, has_search = self.best.record_file.exists(), (self.path / SEARCH_FILE).exists()
        if has_run and not (has_search and self.best.read_record(Record).trials):
            raise FileExistsError(
                f"{self.path} holds a run that no search chose. Choose another folder."
            )
        own = (self.path / "trials", self.path / _LEADERBOARD_FILE, *self.best.files)
        if not has_search and (taken := next(filter(Path.exists, own), None)):
            raise FileExistsError(
                f"{self.path} has `{taken.name}`, but no search.json. Choose another folder."
            )
        if has_search and not resume:
            raise FileExistsError(
                f"{self.path} already holds a search. Choose another folder, or pass --resume to "
                "continue it (`resume=True`)."
            )
        return self.read()

    def read(self) -> SearchRecord | None:
        return read_search(self.path, self.settings_type)

    def write(self, search: SearchRecord, kind: str | None, rows: list[TrialRow]) -> None:
        flat = [{k: v for k, v in row.items() if k != "values"} | row["values"] for row in rows]
        with naming_failure(self.path, RESUME_ADVICE), staging(self.path) as staged:
            (staged / SEARCH_FILE).write_text(json.dumps(search.as_json(kind)) + "\n", "ascii")
            write_records(staged / _LEADERBOARD_FILE, flat)
            move_in(staged, [SEARCH_FILE, _LEADERBOARD_FILE])

    def drop_weights(self, trial_id: str | int) -> None:
        """Leaves a beaten trial's record and history."""
        for file in self.trial(trial_id).weight_files:
            file.unlink(missing_ok=True)

    def promote(self, trial: StoredRun) -> None:
        """Makes a trial the folder's own run."""
        with self.best.replacing() as staged:
            trial.folder.copy_to(staged)
            trial.write_results(staged)
