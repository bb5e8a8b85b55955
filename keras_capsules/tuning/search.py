"""Running a search: alone, or as KerasTuner's chief or one of its workers."""

import math
import os
import socket
import tempfile
import time
import traceback
from dataclasses import replace
from typing import Any

import filelock
import keras_tuner

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.training.distribute.cluster import wait_for
from keras_capsules.training.job import Job
from keras_capsules.training.progress import describe_score
from keras_capsules.training.runs.search_record import SearchRecord
from keras_capsules.training.runs.stored import StoredRun
from keras_capsules.tuning import leaderboard, oracles
from keras_capsules.tuning.folder import SearchFolder
from keras_capsules.tuning.plan import check_same_search
from keras_capsules.tuning.trials import Trials

_PARALLEL = ("KERASTUNER_TUNER_ID", "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT")


class Search:
    def __init__(self, trials: Trials, record: SearchRecord, folder: SearchFolder) -> None:
        self.trials, self.record, self.folder = trials, record, folder
        self.verbose, self.kind = trials.task.verbose, trials.task.kind
        self.monitor, self.epochs = record.settings.monitor, record.settings.epochs
        self.objective = keras_tuner.Objective(
            f"validation_{self.monitor}", record.settings.direction
        )

    def run(self, resume: bool) -> StoredRun:
        name, host, port = _parallel_role()
        record = self.record
        self.oracle = oracles.make_oracle(
            record.algorithm, self.objective, record.trials, self.epochs, record.seed, self._store
        )
        # KerasTuner's own files are of no use afterwards: search.json holds all that they do.
        with tempfile.TemporaryDirectory() as scratch:
            tuner = keras_tuner.engine.base_tuner.BaseTuner(
                self.oracle, self.trials.hypermodel, scratch
            )
            self.record = replace(record, space=self.oracle.get_space().get_config()["space"])
            if host and "chief" not in name:
                wait_for([f"{host}:{port}"])
                return self._work_for_chief(tuner.oracle, name)
            with self.folder.best.locked():
                if stored := self._open(resume):
                    oracles.restore(self.oracle, stored.state)
                self.trials.task.introduce()
                if host:
                    _check_port(host, port)
                    tuner.search()  # Hands out trials until the workers have finished them.
                else:
                    self._work(self.oracle, name)
                return self._conclude()

    def _open(self, resume: bool) -> SearchRecord | None:
        if stored := self.folder.open(resume):
            check_same_search(stored, self.record, self.kind, self.folder.path)
        return stored

    def _store(self, oracle: keras_tuner.Oracle) -> None:
        rows = leaderboard.ranked(oracle, self.epochs)
        record = replace(self.record, state=oracles.state_of(oracle))
        self.folder.write(record, self.kind, rows)
        for row in rows[1:]:
            if row["trial"]:  # The default stays, to compare with.
                self.folder.drop_weights(row["trial"])

    def _work_for_chief(self, oracle: Any, name: str) -> StoredRun:
        if not self._open(resume=True):
            raise FileNotFoundError(
                f"The chief's search is not in {self.folder.path}. Give the chief and every "
                "worker the same folder, on a disk that they share."
            )
        self._work(oracle, name)
        with filelock.FileLock(self.folder.best.lock_file):  # The chief's, until it has ended.
            return self.trials.task.opened(self.folder.best)

    def _work(self, oracle: Any, name: str) -> None:
        while (trial := oracle.create_trial(name)).status != "STOPPED":
            if trial.status == "IDLE":  # Hyperband awaits another worker's result.
                time.sleep(1)
                continue
            began, number = time.monotonic(), f"Trial {int(trial.trial_id)}"
            if self.verbose:
                say(f"{number}: {leaderboard.describe_values(leaderboard.values_of(trial))}")
            score = self._score(trial)
            if score is not None:
                oracle.update_trial(trial.trial_id, {self.objective.name: score})
            trial.status = "FAILED" if score is None else "COMPLETED"
            oracle.end_trial(trial)
            if self.verbose and score is not None:
                say(
                    f"{number}: validation {self.monitor.replace('_', ' ')} "
                    f"{describe_score(self.monitor, score)} "
                    f"({time.monotonic() - began:.0f} s)"
                )

    def _score(self, trial: Any) -> float | None:
        folder = self.folder.trial(trial.trial_id)
        try:
            task = self.trials.task_of(trial.hyperparameters).as_trial()
            job = Job(task, folder, self.trials.seed, self.trials.settings, self.folder.path)
            if not math.isfinite(score := job.run(resume=True).record.metrics[self.objective.name]):
                raise InputError(f"Its validation {self.monitor} is not finite.")
        except OSError:
            raise  # A full disk is no fault of the trial, which can be resumed.
        except Exception as error:
            file = self.folder.error_file(trial.trial_id)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(traceback.format_exc(), encoding="utf-8", errors="backslashreplace")
            cause = (str(error).strip() or repr(error)).splitlines()[0]
            say(f"Trial {int(trial.trial_id)} failed, and the search goes on: {cause} (see {file})")
            return None
        return score

    def _conclude(self) -> StoredRun:
        rows = leaderboard.ranked(self.oracle, self.epochs)
        if rows[0]["score"] is None:
            raise InputError(
                f"Every trial failed. {self.folder.error_file(0)} says why the first did. Mend "
                "that, and search in a new folder."
            )
        [trial] = (t for t in self.oracle.trials.values() if int(t.trial_id) == rows[0]["trial"])
        task, winner = self.trials.task_of(trial.hyperparameters), self.folder.trial(trial.trial_id)
        record = winner.read_record(task.run_type.record_type)
        record = replace(record, trials=rows, loading=self.record.loading)
        task.finish(run := task.opened(winner, record))
        self.folder.promote(run)
        self.folder.best.clear_caches()
        if self.verbose:
            leaderboard.print_leaderboard(rows, self.monitor)
        task.review(run := task.opened(self.folder.best))
        return run


def _parallel_role() -> tuple[str, str, str]:
    """(this process's name, the chief's host, its port), the last two empty for a lone search."""
    name, host, port = (os.environ.get(variable, "") for variable in _PARALLEL)
    is_parallel = _PARALLEL[1] in os.environ or port
    if is_parallel and not (name and host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(
            f"A parallel search needs all of {', '.join(_PARALLEL)}, the last a port's number. "
            "Set them all, or none."
        )
    return name or "tuner0", host, port


def _check_port(host: str, port: str) -> None:
    """gRPC would share a port that is in use, and leave the workers with two chiefs."""
    try:
        socket.create_server((host, int(port))).close()
    except OSError as error:
        raise OSError(
            f"The chief cannot listen at {host}:{port} ({error.strerror}). Give it an IPv4 address "
            "of this machine, and a free port."
        ) from None
