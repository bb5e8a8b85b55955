"""A comparison's results, from answers that no run of ours gave."""

import numpy as np

from keras_capsules.comparing.folder import ComparisonRecord, FoldSize, Outcome
from keras_capsules.comparing.results import Results


def answers_of(truth, predicted, rows=None, groups=None, scores=None):
    return {
        "row": np.arange(len(truth)) if rows is None else rows,
        "group": np.full(len(truth), "") if groups is None else groups.astype(str),
        "truth": truth,
        "predicted": predicted,
        "scores": np.eye(2)[predicted] if scores is None else scores,
    }


def results_of(answers, train, metric="accuracy"):
    """`answers[model][fold][seed]`, of folds that each trained on `train` rows."""
    first = next(iter(answers.values()))
    folds = [
        FoldSize(
            train=train, validation=0, test=len(x["row"]), has_every_class=np.ptp(x["truth"]) > 0
        )
        for x, *_ in first
    ]
    record = ComparisonRecord(
        **dict.fromkeys(["source", "data_fingerprint", "method"], ""),
        **{name: {} for name in ("loading", "settings", "versions")},
        kind="signal",
        class_names=["0", "1"],
        multi_label=False,
        folds=folds,
        seeds=list(range(len(first[0]))),
        metric=metric,
        direction="min" if metric == "loss" else "max",
        models={name: {} for name in answers},
        notes=[],
    )
    outcomes = {x: Outcome(answers=answers[x.model][x.fold][x.seed]) for x in record.runs()}
    return Results(record, outcomes)
