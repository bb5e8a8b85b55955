"""What the recipes share: their common flags, and the file of raw figures."""

import argparse
import json
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras

import keras_capsules as kc

Row = dict[str, Any]


def new_parser(description: str | None, trains: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data-dir", help="the publisher's files, in place of a download")
    if trains:
        parser.epilog = "Run the same command again to resume."
        parser.add_argument("--out", type=Path, help="the default is a folder in runs/")
    parser.add_argument("--figures", type=Path, help="a JSON Lines file to keep the figures in")
    return parser


def launch(parser: argparse.ArgumentParser, recipe: Callable[[argparse.Namespace], None]) -> None:
    kc.reuse_memory()
    try:
        recipe(parser.parse_args())
    except (kc.InputError, OSError, ModuleNotFoundError) as error:
        parser.exit(2, f"Error: {error}\n")


def adam(rate: float, steps: int) -> keras.Optimizer:
    """It warms up to `rate` over a tenth of the steps, and then decays to 0 along a cosine."""
    schedule = keras.optimizers.schedules.CosineDecay(
        rate / 25, steps - steps // 10, warmup_target=rate, warmup_steps=steps // 10
    )
    return keras.optimizers.Adam(schedule)


def data_folder(data_dir: str | None, holds: str) -> Path:
    if not data_dir:
        raise kc.InputError(f"Give --data-dir, the folder that holds {holds}.")
    return Path(data_dir).expanduser()


def figures_of(run: kc.Run) -> Row:
    accuracies = {split: run.metrics[f"{split}_accuracy"] for split in ("validation", "test")}
    return accuracies | cost_of(run)


def weights_of(model: keras.Model) -> int:
    return sum(weight.numpy().size for weight in model.trainable_weights)


def cost_of(run: kc.Run) -> Row:
    return {
        "weights": weights_of(run.model),
        "epochs": len(run.history),
        # The quickest epoch is the one that other work on the machine disturbed least.
        "epoch_seconds": min(epoch["seconds"] for epoch in run.history),
    }


def record(file: Path | None, experiment: str, variant: str, run: int | str, row: Row) -> None:
    """Adds a row to `file`, in place of any earlier one of the same run."""
    if file is None:
        return
    key = {"experiment": experiment, "variant": variant, "run": run}
    lines = file.read_text("utf-8").splitlines() if file.exists() else []
    kept = [line for line in lines if not key.items() <= json.loads(line).items()]
    rounded = json.loads(json.dumps(row), parse_float=lambda text: round(float(text), 5))
    partial = file.with_name(f".partial.{file.name}")  # So that a full disk loses no figure.
    partial.write_text("\n".join(sorted([*kept, json.dumps(key | rounded)])) + "\n", "utf-8")
    partial.replace(file)


def print_mean(accuracies: Sequence[float]) -> None:
    if len(accuracies) > 1:
        print(f"Mean: {statistics.mean(accuracies):.2%} ± {statistics.stdev(accuracies):.2%}")
