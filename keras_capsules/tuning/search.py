"""Running a search: alone, or as KerasTuner's chief or one of its workers."""

import math
import os
import tempfile
import time
import traceback
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import filelock
import keras
import keras_tuner

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.classification.task import Classification
from keras_capsules.training.distribute.cluster import listening, wait_for
from keras_capsules.training.fitting import precision_of
from keras_capsules.training.job import Job
from keras_capsules.training.progress import describe_score
from keras_capsules.training.runs.search_record import SearchRecord
from keras_capsules.training.runs.stored import StoredRun
from keras_capsules.training.settings import OWN_MODEL
from keras_capsules.training.task import Task
from keras_capsules.tuning import leaderboard, oracles
from keras_capsules.tuning.folder import SearchFolder

_PARALLEL = ("KERASTUNER_TUNER_ID", "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT")


@dataclass
class Search:
    """`task` is that of the whole search."""

    task: Task
    hypermodel: keras_tuner.HyperModel
    record: SearchRecord
    folder: SearchFolder

    def task_of(self, hp: keras_tuner.HyperParameters) -> Task:
        with precision_of(None):  # Puts back the policy, which clearing the session resets.
            keras.utils.clear_session()  # Keras's own names, of metrics too, then start afresh.
        arguments = {**self.task.arguments, "epochs": hp.values.get("tuner/epochs")}
        if self.record.settings.model == OWN_MODEL:
            keras.utils.set_random_seed(self.record.seed)
            if not isinstance(model := self.hypermodel.build(hp), keras.Model):
                raise InputError(f"`hypermodel` must return a Keras model. It returned {model!r}.")
            return replace(self.task, arguments=arguments | _batching(hp) | {"model": model})
        assert isinstance(self.task, Classification)
        space = self.hypermodel._space
        values = space.declare(hp)
        arguments |= _batching(hp) | {
            "routing": space.routing(values),
            "learning_rate": values["learning_rate"],
            "sizes": space.sizes(values),
        }
        builder = partial(self.hypermodel._classifier, values)
        return replace(self.task, arguments=arguments, builder=builder)

    def run(self, resume: bool) -> StoredRun:
        name, host, port = _parallel_role()
        self.oracle = oracles.make_oracle(self.record, self._store)
        # KerasTuner's own files are of no use afterwards: search.json holds all that they do.
        with tempfile.TemporaryDirectory() as scratch:
            tuner = keras_tuner.engine.base_tuner.BaseTuner(self.oracle, self.hypermodel, scratch)
            self.record = replace(self.record, space=self.oracle.get_space().get_config()["space"])
            self._check_batch_size()
            if host and "chief" not in name:
                wait_for([f"{host}:{port}"])
                return self._work_for_chief(tuner.oracle, name)
            with self.folder.best.locked():
                if stored := self.folder.open(self.record, resume):
                    oracles.restore(self.oracle, stored.state)
                self.task.introduce()
                if host:
                    # gRPC would share a port that is in use, and leave the workers two chiefs.
                    listening(f"{host}:{port}", host).close()
                    tuner.search()  # Hands out trials until the workers have finished them.
                else:
                    self._work(self.oracle, name)
                return self._conclude()

    def _check_batch_size(self) -> None:
        if not any(entry["config"]["name"] == "batch_size" for entry in self.record.space):
            return
        if not isinstance(self.task, Classification):
            raise InputError(
                "`batch_size` cannot be searched on batches, whose pipeline has set it. Leave it "
                "out of the hypermodel, or give data from `kc.data.load`."
            )
        if "batch_size" in self.task.arguments:
            raise InputError("`batch_size` is both given and searched. Leave one of them out.")

    def _store(self) -> None:
        rows = leaderboard.ranked(self.oracle, self.record.settings.epochs)
        self.folder.write(replace(self.record, state=oracles.state_of(self.oracle)), rows)

    def _work_for_chief(self, oracle: Any, name: str) -> StoredRun:
        if not self.folder.open(self.record, resume=True):
            raise FileNotFoundError(
                f"The chief's search is not in {self.folder.path}. Give the chief and every "
                "worker the same folder, on a disk that they share."
            )
        self._work(oracle, name)
        with filelock.FileLock(self.folder.best.lock_file):  # The chief's, until it has ended.
            return self.task.opened(self.folder.best)

    def _work(self, oracle: Any, name: str) -> None:
        monitor = self.record.settings.monitor
        while (trial := oracle.create_trial(name)).status != "STOPPED":
            if trial.status == "IDLE":  # Hyperband awaits another worker's result.
                time.sleep(1)
                continue
            began, number = time.monotonic(), f"Trial {int(trial.trial_id)}"
            if self.task.verbose:
                say(f"{number}: {leaderboard.describe_values(leaderboard.values_of(trial))}")
            score = self._score(trial)
            if score is not None:
                oracle.update_trial(trial.trial_id, {self.oracle.objective.name: score})
            trial.status = "FAILED" if score is None else "COMPLETED"
            oracle.end_trial(trial)
            if self.task.verbose and score is not None:
                scored = f"validation {monitor.replace('_', ' ')} {describe_score(monitor, score)}"
                say(f"{number}: {scored} ({time.monotonic() - began:.0f} s)")

    def _score(self, trial: Any) -> float | None:
        folder, settings = self.folder.trial(trial.trial_id), self.record.settings
        try:
            task = self.task_of(trial.hyperparameters).as_trial()
            run = Job(task, folder, self.record.seed, settings, self.folder.path).run(resume=True)
            if not math.isfinite(score := run.record.metrics[self.oracle.objective.name]):
                raise InputError(f"Its validation {settings.monitor} is not finite.")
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
        rows = leaderboard.ranked(self.oracle, self.record.settings.epochs)
        if rows[0]["score"] is None:
            raise InputError(
                f"Every trial failed. {self.folder.error_file(0)} says why the first did. Mend "
                "that, and search in a new folder."
            )
        [trial] = (t for t in self.oracle.trials.values() if int(t.trial_id) == rows[0]["trial"])
        task, winner = self.task_of(trial.hyperparameters), self.folder.trial(trial.trial_id)
        record = winner.read_record(task.run_type.record_type)
        record = replace(record, trials=rows, loading=self.record.loading)
        task.finish(run := task.opened(winner, record))
        with self.folder.best.replacing() as staged:
            winner.copy_to(staged)
            run.write_results(staged)
        self.folder.best.clear_caches()
        if self.task.verbose:
            leaderboard.print_leaderboard(rows, self.record.settings.monitor)
        task.review(run := task.opened(self.folder.best))
        return run


def _batching(hp: keras_tuner.HyperParameters) -> dict[str, int]:
    """The trial's batch size, once its hypermodel has declared any."""
    return {"batch_size": hp.values["batch_size"]} if "batch_size" in hp.values else {}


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
