"""A recipe's command line: the usual flags, and errors without a traceback."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import keras_capsules as kc
from keras_capsules_cli.process import settle


def new_parser(
    description: str | None, *, trains: bool = True, models: Sequence[str] = (), seeds: int = 0
) -> argparse.ArgumentParser:
    """`models` and `seeds` are the defaults of two flags, which a recipe has if it gives them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data-dir", help="the publisher's files, in place of a download")
    if trains:
        parser.epilog = "Run the same command again to resume."
        parser.add_argument("--out", type=Path, help="the default is a folder in runs/")
    parser.add_argument("--figures", type=Path, help="a JSON Lines file to keep the figures in")
    if models:
        parser.add_argument(
            "--models", nargs="+", choices=models, default=models, help="default: all"
        )
    if seeds:
        parser.add_argument("--seeds", type=int, default=seeds, help=f"how many (default: {seeds})")
    return parser


def launch(parser: argparse.ArgumentParser, recipe: Callable[[argparse.Namespace], None]) -> None:
    settle()
    try:
        recipe(parser.parse_args())
    except (kc.InputError, OSError, ModuleNotFoundError) as error:
        parser.exit(2, f"Error: {error}\n")


def data_folder(data_dir: str | None, holds: str) -> Path:
    if not data_dir:
        raise kc.InputError(f"Give --data-dir, the folder that holds {holds}.")
    return Path(data_dir).expanduser()
