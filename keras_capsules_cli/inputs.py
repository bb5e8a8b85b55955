"""Arguments that need more than Typer does."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_NAME_OF_A_FILE = re.compile(r"\S+\.(txt|csv|tsv|jsonl|json|xlsx?|ods|parquet)", re.I)
_IMAGE_LISTS = re.compile(
    r".*\.(txt|[ct]sv|tab|(nd)?jsonl?|xls[xm]?|ods|parquet|np[yz])", re.I | re.S
)
# A path to read, or the inputs themselves.
Source = str | list[str]


def gather_sources(
    arguments: list[str], kind: str, literal: bool, folders: bool, kc: Any
) -> list[Source]:
    """Standard input gives one input a line. `folders` lets a folder's name stand for its texts."""
    if not arguments and sys.stdin.isatty():
        raise kc.InputError("There is nothing to classify. Give inputs, or pipe them in.")
    sources: list[Source] = []
    for argument in arguments or ["-"]:
        found: Source = [argument]
        if argument == "-" and not (literal and arguments):
            found = kc.data.read_lines(sys.stdin.buffer)
        elif kind != "text":
            is_one_image = not (Path(argument).is_dir() or _IMAGE_LISTS.fullmatch(argument))
            found = found if kind == "image" and is_one_image else argument
        elif literal:
            pass
        # Path's own methods raise on a long text.
        elif os.path.isfile(argument) or (folders and os.path.isdir(argument)):  # noqa: PTH112, PTH113
            print(f"Reading the texts in {argument}", file=sys.stderr)
            found = argument
        elif _NAME_OF_A_FILE.fullmatch(argument):
            raise FileNotFoundError(
                f"There is no file {argument}. Check the path, or pass --text to classify the name."
            )
        if isinstance(found, list) and kind == "signal":
            sources += found
        elif isinstance(found, list) and sources and isinstance(sources[-1], list):
            sources[-1] += found
        else:
            sources.append(found)
    return sources


def parse_class_weight(text: str | None, kc: Any) -> str | dict[str, float] | None:
    if text is None or "=" not in text:
        return text
    try:
        pairs = (pair.rsplit("=", 1) for pair in text.split(","))
        return {name.strip(): float(weight) for name, weight in pairs}
    except ValueError:
        raise kc.InputError(
            f"--class-weight must be balanced, none, or like spam=5,ham=1. Received: {text!r}"
        ) from None


def parse_space(entries: list[str], kc: Any) -> dict[str, Any]:
    space: dict[str, Any] = {}
    for entry in entries:
        name, _, text = (part.strip() for part in entry.partition("="))
        if not text or (name := name.replace("-", "_")) in space:
            raise kc.InputError(
                "--space takes NAME=VALUE, NAME=A,B,C or NAME=LOW:HIGH, once for each name. "
                f"Received: {entry!r}"
            )
        is_range = ":" in text
        values = [_value(part.strip()) for part in text.split(":" if is_range else ",")]
        space[name] = tuple(values) if is_range else values
    return space


def _value(text: str) -> Any:
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return {"true": True, "false": False}.get(text.lower(), text)
