"""Rewrites the tables of docs/results.md from the raw figures in docs/figures.jsonl.

A table stands between `<!-- KIND: EXPERIMENT ... -->` and `<!-- end -->`.
"""

import argparse
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from common.results import DOCS, Groups, Row, curves_by_seed, grouped, raw_figures

MARKED_TABLE = re.compile(r"(<!-- (\w+): ([^>]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def percent(shares: Sequence[float], sign: str = "") -> str:
    spread = f" ± {100 * statistics.stdev(shares):.2f}" if len(shares) > 1 else ""
    return f"{100 * statistics.mean(shares):{sign}.2f}{spread}"


def duration(runs: list[Row]) -> str:
    if "epochs" not in runs[0]:
        return f"{min(run['seconds'] for run in runs):.1f} s"
    return f"{runs[0]['epochs']} × {min(run['epoch_seconds'] for run in runs):.1f} s"


def accuracy_table(groups: Groups) -> Iterator[list[str]]:
    yield ["Experiment", "Model", "Runs", "Validation", "Test", "Weights", "Time"]
    for key, runs in groups.items():
        validation, test = (percent([run[s] for run in runs]) for s in ("validation", "test"))
        weights = f"{runs[0]['weights']:,}" if "weights" in runs[0] else ""
        yield [*key, str(len(runs)), validation, test, weights, duration(runs)]


def backbones_table(groups: Groups) -> Iterator[list[str]]:
    yield ["Data", "Backbone", "Runs", "Capsules", "Linear probe", "TF-IDF", "Time"]
    for (experiment, backbone), runs in groups.items():
        columns = ([run[k] for run in runs if k in run] for k in ("test", "probe", "tf_idf"))
        cells = [percent(x if len(set(x)) > 1 else x[:1]) if x else "" for x in columns]
        time = f"{runs[0]['seconds']:.0f} s"
        yield [experiment.removesuffix("-backbone"), backbone, str(len(runs)), *cells, time]


def confidence_table(groups: Groups) -> Iterator[list[str]]:
    yield ["Data", "Model", "Test", "Calibration error", "Confidence ≥ 0.95", "Accuracy of those"]
    for (experiment, model), [run] in groups.items():
        test, *sure = (percent([run[k]]) for k in ("test", "answered", "right_if_answered"))
        data = experiment.removesuffix("-confidence")
        yield [data, model, test, f"{run['calibration_error']:.3f}", *sure]


def unknown_table(groups: Groups) -> Iterator[list[str]]:
    yield ["Data", "Model and detector", "AUROC", "Unknown rejected", "Known accepted"]
    for (experiment, detector), [run] in groups.items():
        shares = (f"{100 * run[name]:.1f}" for name in ("refused", "kept"))
        yield [experiment.removesuffix("-unknown"), detector, f"{run['auroc']:.3f}", *shares]


def starts_table(groups: Groups) -> Iterator[list[str]]:
    yield ["Model and start", "Runs", "Test", "New classes", "Epochs", "Time"]
    for (_, variant), runs in groups.items():
        scores = (percent([run[name] for run in runs]) for name in ("test", "new"))
        seconds = statistics.mean(run["seconds"] for run in runs if run["seconds"])
        yield [variant, str(len(runs)), *scores, str(runs[0]["epochs"]), f"{seconds:.0f} s"]


def epochs_table(groups: Groups) -> Iterator[list[str]]:
    epochs = list(next(iter(groups.values()))[0]["test_by_epoch"])
    yield ["Routing", "Models", *(f"Epoch {epoch}" for epoch in epochs), "Weights", "Time"]
    for (_, routing), rows in groups.items():
        singles = [row for row in rows if row["run"] != "ensemble"]
        ensembles = [row for row in rows if row["run"] == "ensemble"]
        for runs, label in ((singles, "{} single"), (ensembles, "ensemble of {}")):
            if runs:
                cells = [percent([run["test_by_epoch"][e] for run in runs]) for e in epochs]
                cost = f"{singles[0]['weights']:,}", duration(singles)
                yield [routing, label.format(len(singles)), *cells, *cost]


def gain_table(groups: Groups) -> Iterator[list[str]]:
    """Each routing's mean lead over dynamic routing at the same seed."""
    curves = {routing: curves_by_seed(rows) for (_, routing), rows in groups.items()}
    baseline = curves.pop("dynamic")
    epochs = list(baseline[0])
    yield ["Lead over dynamic", *(f"Epoch {epoch}" for epoch in epochs)]
    for routing, curve in curves.items():
        seeds = curve.keys() & baseline.keys()
        gains = [[curve[seed][e] - baseline[seed][e] for seed in seeds] for e in epochs]
        yield [routing, *(percent(each, "+") for each in gains)]


def paired_lead(runs: list[Row], control: list[Row], score: str) -> str:
    """The mean lead at the same seed, with its comparison's interval or else its deviation."""
    theirs = {run["run"]: run[score] for run in control}
    gains = [run[score] - theirs[run["run"]] for run in runs if run["run"] in theirs]
    if runs is control or not gains:
        return ""
    lead, *others = (run.get("leads", {}).get(control[0]["variant"]) for run in runs)
    # An interval is out of date once some of its rows have been replaced. Figures have 5 decimals.
    if (
        lead
        and all(x == lead for x in others)
        and abs(lead["mean"] - statistics.mean(gains)) < 2e-5
    ):
        mean, low, high = (f"{100 * lead[name]:+.2f}" for name in ("mean", "low", "high"))
        return f"{mean} ({low} to {high})"
    return percent(gains, "+")


def against_cnn_table(groups: Groups, scores: dict[str, str]) -> Iterator[list[str]]:
    """`scores` has the columns' headings. The lead is in the last of them."""
    yield ["Model", "Runs", *scores.values(), "Lead over CNN", "Weights", "Time"]
    for (experiment, variant), runs in groups.items():
        cells = [percent([run[score] for run in runs]) for score in scores]
        lead = paired_lead(runs, groups.get((experiment, "cnn"), []), [*scores][-1])
        yield [variant, str(len(runs)), *cells, lead, f"{runs[0]['weights']:,}", duration(runs)]


def routings_table(groups: Groups) -> Iterator[list[str]]:
    """Each model's test accuracy, its lead over each control at the same seed, and its cost."""
    headings = "Lead over one-pass", "Lead over pooled"
    yield ["Data", "Model", "Test", *headings, "Weights", "Step", "Memory"]
    for (experiment, variant), runs in groups.items():
        controls = (groups[experiment, name] for name in ("one-pass", "pooled"))
        leads = [paired_lead(runs, control, "test") for control in controls]
        accuracy, first = percent([run["test"] for run in runs]), runs[0]
        cost = f"{first['weights']:,}", f"{first['step_ms']:.0f} ms", f"{first['step_mb']:.0f} MB"
        yield [experiment.removesuffix("-routings"), variant, accuracy, *leads, *cost]


def several_labels_table(groups: Groups) -> Iterator[list[str]]:
    scores = {"single": "One label", "validation": "Validation", "at_half": "Test at 0.5"}
    scores["test"] = "Test"
    yield ["Head", "Rate", *scores.values(), "Lead over sigmoids-max", "Weights"]
    best_first = sorted(groups.items(), key=lambda x: -statistics.mean(r["test"] for r in x[1]))
    for (experiment, head), runs in best_first:
        cells = [percent([run[score] for run in runs]) for score in scores]
        lead = paired_lead(runs, groups[experiment, "sigmoids-max"], "test")
        yield [head, str(runs[0]["rate"]), *cells, lead, f"{runs[0]['weights']:,}"]


def gradient_table(groups: Groups) -> Iterator[list[str]]:
    """Validation scores with and without the coupling's gradient, paired by seed."""
    yield ["Model", "Data", "Epochs", "Seeds", "With gradient", "Without", "Change"]
    for experiment in dict.fromkeys(experiment for experiment, _ in groups):
        both = [groups[experiment, variant] for variant in ("full", "constant")]
        full, constant = ([run["validation"] for run in runs] for runs in both)
        gain = paired_lead(both[1], both[0], "validation")
        first = both[0][0]
        setup = experiment.removesuffix("-gradient"), first["data"], str(first["epochs"])
        yield [*setup, str(len(full)), percent(full), percent(constant), gain]


def signals_table(groups: Groups) -> Iterator[list[str]]:
    """The mean accuracies and the median times over each experiment's sets of the UCR archive."""
    measured = {"Capsules": "test", "Ridge": "ridge", "aeon's MiniRocket": "minirocket"}
    [first], *_ = groups.values()
    yield ["Sets", *measured, *(f"{x}†" for x in first["published"]), "Time", "aeon's time"]
    for experiment in dict.fromkeys(experiment for experiment, _ in groups):
        runs = [run for (name, _), [run] in groups.items() if name == experiment]
        scores = [[100 * run[key] for run in runs] for key in measured.values()]
        scores += [[run["published"][name] for run in runs] for name in first["published"]]
        times = ([run[key] for run in runs] for key in ("seconds", "minirocket_seconds"))
        yield [
            f"{experiment}, {len(runs)} sets",
            *(f"{statistics.mean(x):.1f}" for x in scores),
            *(f"{statistics.median(x):.1f} s" for x in times),
        ]


def splits_table(groups: Groups) -> Iterator[list[str]]:
    """Each model's mean accuracy under each way of splitting one data set."""
    rows = {split: row for (_, split), [row] in groups.items()}
    models = list(next(iter(rows.values()))["means"])
    yield ["Split", "Runs", *models, "Lead of capsules over pooled"]
    for split, row in sorted(rows.items(), key=lambda item: -item[1]["means"]["capsules"]):
        mean, low, high = (f"{100 * x:+.2f}" for x in row["leads"]["pooled"].values())
        means = (percent([row["means"][model]]) for model in models)
        yield [split, str(row["runs"]), *means, f"{mean} ({low} to {high})"]


def removal_table(groups: Groups) -> Iterator[list[str]]:
    yield ["Data", "Inputs", "Top fifth removed", "Random fifth removed", "Standard error"]
    for (_, benchmark), [run] in groups.items():
        falls = (f"{run[name]:.3f}" for name in ("top", "random", "standard_error"))
        yield [benchmark, str(run["examples"]), *falls]


TABLES: dict[str, Callable[[Groups], Iterator[list[str]]]] = {
    "accuracy": accuracy_table,
    "backbones": backbones_table,
    "confidence": confidence_table,
    "epochs": epochs_table,
    "gain": gain_table,
    "gradient": gradient_table,
    "overlap": partial(against_cnn_table, scores={"validation": "Validation", "test": "Test"}),
    "removal": removal_table,
    "routings": routings_table,
    "several": several_labels_table,
    "signals": signals_table,
    "splits": splits_table,
    "starts": starts_table,
    "unknown": unknown_table,
    "viewpoints": partial(
        against_cnn_table, scores={"familiar": "Familiar views", "new": "New views"}
    ),
}


def with_tables(page: str, rows: list[Row]) -> str:
    def table(match: re.Match[str]) -> str:
        opening, kind, experiments, closing = match.groups()
        groups = grouped(rows, experiments.split())
        header, *body = (f"| {' | '.join(cells)} |" for cells in TABLES[kind](groups))
        rule = "|" + "---|" * (header.count("|") - 1)
        return opening + "\n".join([header, rule, *body, closing])

    return MARKED_TABLE.sub(table, page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a table is out of date")
    check, file = parser.parse_args().check, DOCS / "results.md"
    current = with_tables(page := file.read_text("utf-8"), raw_figures())
    if not check:
        file.write_text(current, "utf-8")
    elif current != page:
        parser.exit(1, f"{file} differs from the figures. Run this again without --check.\n")
