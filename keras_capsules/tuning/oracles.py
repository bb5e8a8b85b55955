"""KerasTuner's oracles, made to start with the default model and to survive a kill."""

from collections.abc import Callable
from typing import Any

import keras_tuner
from keras_tuner import oracles

from keras_capsules.training.runs.search_record import OracleState, SearchRecord

ALGORITHMS = {
    "random": oracles.RandomSearchOracle,
    "hyperband": oracles.HyperbandOracle,
    "bayesian": oracles.BayesianOptimizationOracle,
}


def make_oracle(search: SearchRecord, on_change: Callable[[], None]) -> keras_tuner.Oracle:
    """`on_change` takes the place of KerasTuner's own saving, which a kill can corrupt."""
    stock: Any = ALGORITHMS[search.algorithm]

    class DefaultFirst(stock):
        def populate_space(self, trial_id: str) -> dict[str, Any]:
            if self.trials:
                return super().populate_space(trial_id)
            defaults = keras_tuner.HyperParameters()
            defaults.merge(self.get_space())
            return {"status": "RUNNING", "values": defaults.values}

        def save(self) -> None:
            on_change()

    settings, trials = search.settings, search.trials
    objective = keras_tuner.Objective(f"validation_{settings.monitor}", settings.direction)
    own: dict[str, Any] = {
        "hyperband": {"max_epochs": settings.epochs, "hyperband_iterations": 2**31},
        # KerasTuner would draw three at random for each dimension first: a whole usual search.
        "bayesian": {"num_initial_points": max(3, trials // 4)},
    }.get(search.algorithm, {})
    seed = search.seed + 1  # KerasTuner takes a seed of 0 for none.
    oracle = DefaultFirst(objective, seed=seed, max_consecutive_failed_trials=2**31, **own)
    oracle.max_trials, oracle.verbose = trials, 0
    return oracle


def state_of(oracle: keras_tuner.Oracle) -> OracleState:
    return {"oracle": oracle.get_state(), "trials": [t.get_state() for t in oracle.trials.values()]}


def restore(oracle: keras_tuner.Oracle, state: OracleState) -> None:
    """Trials that were cut short come first."""
    trials = map(keras_tuner.engine.trial.Trial.from_state, state["trials"])
    oracle.trials = {trial.trial_id: trial for trial in trials}
    unfinished = [name for name, trial in oracle.trials.items() if trial.status == "RUNNING"]
    oracle.set_state({**state["oracle"], "ongoing_trials": {}, "retry_queue": unfinished[::-1]})
