"""Arguments that need more than Typer does."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any


def gather_inputs(arguments: list[str], kind: str, literal: bool, kc: Any) -> list[str]:
    """Standard input gives one input a line. So does a file, for a text model."""
    if not arguments and sys.stdin.isatty():
        raise kc.InputError("There is nothing to classify. Give inputs, or pipe them in.")
    inputs = []
    for argument in arguments or ["-"]:
        if argument == "-" and not (literal and arguments):
            inputs += kc.data.read_lines(sys.stdin.buffer)
        elif kind == "image" and Path(argument).is_dir():
            inputs += map(str, kc.data.find_images(argument))
        elif kind != "text" or literal:
            inputs.append(argument)
        elif os.path.isfile(argument):  # noqa: PTH113 - Path.is_file raises on a long text.
            print(f"Reading one text a line from {argument}", file=sys.stderr)
            inputs += kc.data.read_lines(argument)
        elif re.fullmatch(r"\S+\.txt", argument):
            raise FileNotFoundError(
                f"There is no file {argument}. Check the path, or pass --text to classify the name."
            )
        else:
            inputs.append(argument)
    return inputs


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
