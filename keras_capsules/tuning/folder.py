"""A search's files: `search.json`, a run for each trial in `trials/`, and a copy of the best."""

import csv
import json
import shutil
from pathlib import Path
from typing import Any

from keras_capsules._errors import InputError
from keras_capsules._files import replacing
from keras_capsules.training.folder import RunFolder, damaged, read_versioned
from keras_capsules.tuning.leaderboard import Row

FORMAT_VERSION = 1


class SearchFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.best = path, RunFolder(path)
        self.search_file = path / "search.json"

    def trial(self, trial_id: str | int) -> RunFolder:
        return RunFolder(self.path / "trials" / str(int(trial_id)))

    def error_file(self, trial_id: str | int) -> Path:
        return self.trial(trial_id).path / "error.txt"

    def open(self, identity: dict[str, Any], resume: bool) -> dict[str, Any] | None:
        """The stored state of the search with this `identity`, or `None` for a new one."""
        has_run = self.best.record_file.exists()
        if has_run and not (self.search_file.exists() and self.best.read_record()["trials"]):
            raise FileExistsError(
                f"{self.path} holds a run that no search chose. Choose another folder."
            )
        if not self.search_file.exists():
            if (self.path / "trials").exists():
                raise FileExistsError(
                    f"{self.path} has a `trials` folder, but no search.json. Choose another folder."
                )
            return None
        if not resume:
            raise FileExistsError(
                f"{self.path} already holds a search. Choose another folder, or pass --resume to "
                "continue it (`resume=True`)."
            )
        stored = read_versioned(self.search_file.read_bytes(), self.search_file, FORMAT_VERSION)
        if not {"identity", "state"} <= stored.keys():
            raise damaged(self.search_file, "it lacks the search's state")
        now = json.loads(json.dumps(identity))
        if differing := [name for name, then in stored["identity"].items() if now[name] != then]:
            raise InputError(
                f"Cannot resume {self.path}: this search differs in its {', '.join(differing)}. "
                "Resume with the original ones, which search.json lists, or use another folder."
            )
        return stored["state"]

    def write(self, identity: dict[str, Any], state: dict[str, Any], rows: list[Row]) -> None:
        with replacing(self.search_file) as partial:
            stored = {"format_version": FORMAT_VERSION, "identity": identity, "state": state}
            partial.write_text(json.dumps(stored) + "\n", encoding="ascii")
        flat = [{k: v for k, v in row.items() if k != "values"} | row["values"] for row in rows]
        with (
            replacing(self.path / "leaderboard.csv") as partial,
            partial.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in flat for name in row)))
            writer.writeheader()
            writer.writerows(flat)

    def drop_weights(self, trial_id: str | int) -> None:
        """Leaves a beaten trial's record and history."""
        trial = self.trial(trial_id)
        for file in set(trial.files) - {trial.record_file, trial.history_file}:
            file.unlink(missing_ok=True)

    def promote(self, trial_id: str | int) -> None:
        """Copies a trial's models to the top. The caller then writes the record."""
        trial = self.trial(trial_id)
        for source, target in zip(trial.files, self.best.files, strict=True):
            if source != trial.record_file and source.exists():
                with replacing(target) as partial:
                    shutil.copyfile(source, partial)
