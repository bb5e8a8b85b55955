"""A comparison in words: its table, a verdict for each model, and the protocol."""

import math
from collections.abc import Iterator

import numpy as np

from keras_capsules.comparing.entries import merged
from keras_capsules.comparing.results import Results
from keras_capsules.comparing.statistics import LEVEL

_TITLES = {
    "auc": "AUC",
    "iou": "IoU",
    "mae": "MAE",
    "mse": "MSE",
    "kappa": "Cohen's kappa",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
}
_MOST_FAILURES = 20
# The settings that the protocol states in other words.
_SAID = ("model", "pooled", "baseline", "epochs", "refit")


def metric_name(results: Results) -> str:
    is_log_loss = results.metric == "loss" and results.record.class_names
    return (
        "log loss" if is_log_loss else _TITLES.get(results.metric, results.metric.replace("_", " "))
    )


def is_share(results: Results) -> bool:
    """Whether the metric is shown as a percentage, and its leads in points."""
    return results.metric.endswith(("accuracy", "_f1"))


def number(results: Results, value: float, sign: str = "") -> str:
    if math.isnan(value):
        return ""
    return f"{100 * value:{sign}.2f}" if is_share(results) else f"{value:{sign}.4f}"


def title(results: Results) -> str:
    name, record = metric_name(results), results.record
    unit = " in percent" * is_share(results)
    return (
        f"{name[0].upper()}{name[1:]}{unit} {record.method}, {_counted(len(record.seeds), 'seed')}"
    )


def table(results: Results) -> list[list[str]]:
    """The header and a row for each model. The deviation is that of its runs."""
    first = results.models[0]
    rows = [["Model", "Score", "SD", f"Lead over {first}", "95% interval", "p", "Weights", "Time"]]
    for model, scores in results.scores.items():
        spread = float(scores.std(ddof=1)) if scores.size > 1 else math.nan
        score = (
            number(results, results.means[model]) if results.is_complete(model) else "incomplete"
        )
        cells = [model, score, number(results, spread), "", "", ""]
        if model != first:
            mean, low, high, p = results.difference(model, first)
            ends = " to ".join(number(results, end, "+") for end in (low, high))
            cells[3:] = number(results, mean, "+"), "" if math.isnan(low) else ends, _p_value(p)
        if done := [outcome for key, outcome in results.outcomes.items() if key.model == model]:
            weights, seconds = np.mean([(each.weights, each.seconds) for each in done], axis=0)
            cells += [f"{weights:,.0f}", f"{seconds:,.{int(seconds < 10)}f} s"]
        rows.append(cells + [""] * (len(rows[0]) - len(cells)))
    return rows


def _p_value(p: float) -> str:
    return "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def verdicts(results: Results) -> Iterator[str]:
    first, *others = results.models
    for model in others:
        mean, *_, p = results.difference(model, first)
        opening = f"{model} is not shown to differ from {first}"
        if lacking := [name for name in (first, model) if not results.is_complete(name)]:
            yield f"{model} cannot be compared with {first}, since {lacking[0]} lacks some runs."
        elif math.isnan(mean):
            yield f"{opening}: the held-out examples give no {metric_name(results)}."
        elif math.isnan(p):
            has_seeds = results.folds[1:] or results.record.seeds[1:]
            lacks = "independent groups or batches" if has_seeds else "seeds"
            yield f"{opening}: there are too few {lacks} to say."
        elif p < LEVEL:
            side = "ahead of" if (mean > 0) == (results.record.direction == "max") else "behind"
            lead = number(results, abs(mean)) + " points" * is_share(results)
            yield f"{model} is {side} {first}, by {lead}."
        elif 2 in (len(results.folds), len(results.folds) * len(results.record.seeds)):
            runs = "folds" if results.folds[1:] else "seeds"
            yield f"{opening}, but two {runs} are too few to show any but a large lead."
        else:
            yield f"{opening}."


def notes(results: Results) -> list[str]:
    found = list(results.record.notes)
    if _batches_differ(results):
        found.append(
            "The models got different batches, since the pipeline draws random numbers of its own. "
            "For the same batches, pass a function from a seed to the data."
        )
    found += [f"{x} gave exactly the answers of {results.models[0]}." for x in _twins(results)]
    failures = [f"{key}: {error}" for key, error in results.failures.items()]
    if more := failures[_MOST_FAILURES:]:
        failures[_MOST_FAILURES:] = [f"{len(more):,} more runs have no score."]
    return found + failures


def _twins(results: Results) -> Iterator[str]:
    """Such as `one-pass`, where the routing has only one pass anyway."""
    first, *others = (results.answers(model).get("scores") for model in results.models)
    for model, scores in zip(results.models[1:], others, strict=True):
        if first is not None and scores is not None and np.array_equal(first, scores):
            yield model


def _batches_differ(results: Results) -> bool:
    pairs = {(key.seed, outcome.first_batch) for key, outcome in results.outcomes.items()}
    return len(pairs) > len({seed for seed, _ in pairs})


def as_text(results: Results) -> str:
    rows = table(results)
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    ]
    parts = [title(results)], lines, notes(results), list(verdicts(results))
    return "\n\n".join("\n".join(part) for part in parts if part)


def protocol(results: Results) -> str:
    return " ".join([*_of_data(results), *_of_training(results), *_of_statistics(results)])


def _of_data(results: Results) -> Iterator[str]:
    record = results.record
    train, validation, test = (
        _span([fold[role] for fold in record.folds]) for role in ("train", "validation", "test")
    )
    classes = (
        f" ({record.kind or 'input'}s of {len(record.class_names)} classes)"
        if record.class_names
        else ""
    )
    yield (
        f"The models were scored {record.method}{classes}, at "
        f"{_counted(len(record.seeds), 'seed')} ({', '.join(map(str, record.seeds))})."
    )
    if record.kind:
        yield (
            f"Each run trained on {train} examples, validated on {validation}, and was scored on "
            f"{test} others."
        )
    if len(record.folds) > 1:
        yield "No copy of a training example was scored."
    same = "splits and seeds" if _batches_differ(results) else "splits, seeds and order of examples"
    yield f"All the models had the same {same}, and nothing was chosen on the held-out examples."
    yield from record.notes


def _of_training(results: Results) -> Iterator[str]:
    record, models = results.record, []
    for model in results.models:
        if done := [outcome for key, outcome in results.outcomes.items() if key.model == model]:
            epochs = _span([outcome.epochs for outcome in done])
            trained = f", {epochs} {'epoch' if epochs == '1' else 'epochs'}" * bool(done[0].epochs)
            weights = _span([outcome.weights for outcome in done])
            given = merged(record.settings, record.models[model])
            given = {k: v for k, v in given.items() if k not in _SAID and not isinstance(v, dict)}
            settings = "".join(f", {name}={value!r}" for name, value in given.items())
            models.append(f"{model} ({done[0].name}, {weights} weights{trained}{settings})")
    yield f"They were {'; '.join(models)}."
    without = sum(not fold["validation"] for fold in record.folds)
    if not record.kind:
        yield "A network kept its best epoch on the validation data or, without any, its last."
    elif without == len(record.folds):
        yield "Each network kept its last epoch."
    else:
        rest = f" or, in the {_counted(without, 'fold')} that had none, its last" * bool(without)
        yield f"Each network kept its best epoch on the validation examples{rest}."
    if record.settings.get("refit"):
        yield "Each model was then fitted again, on the validation examples too."


def _of_statistics(results: Results) -> Iterator[str]:
    name, record = metric_name(results), results.record
    has_groups = any(any(outcome.answers["group"]) for outcome in results.outcomes.values())
    units = "groups" if has_groups else "examples" if record.class_names else "batches"
    correction = "corrected for the training examples that folds share (Nadeau and Bengio 2003)"
    if len(results.folds) == 1:
        yield (
            f"The score is the mean {name} of the seeds. The 95% interval of a lead combines a t "
            f"interval over the seeds with a jackknife over the test {units}."
        )
    elif results.is_joint:
        yield (
            f"The score is the {name} of all the held-out answers together, averaged over the "
            f"seeds. The 95% interval of a lead is a jackknife over the {units}, {correction}."
        )
    else:
        yield (
            f"The score is the mean {name} of the folds and seeds. The 95% interval of a lead is a "
            f"paired t interval over the folds, {correction}."
        )
    yield (
        f"The p-values are adjusted by Holm's method over the leads against {results.models[0]}, "
        f"and the intervals are not. A model is ahead or behind if p is below {LEVEL}."
    )
    versions = (f"{name.replace('_', '-')} {number}" for name, number in record.versions.items())
    yield f"The software was {', '.join(versions)}."


def _span(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
