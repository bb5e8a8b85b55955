"""Arguments that need more than Typer does."""

import os
import re
import sys
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import keras_capsules as kc

_FOLDER = re.compile(r"[^\s:]+/")
# A path or a stream to read, or the inputs themselves.
Source = str | BinaryIO | list[str]


def gather_sources(
    arguments: list[str], kind: str | None, literal: bool | None, folders: bool
) -> list[Source]:
    """Standard input gives one input a line. `folders` lets a folder's name stand for its texts."""
    if kind is None:  # Such a run classifies nothing, and will say so itself.
        return [arguments]
    if not arguments and sys.stdin.isatty():
        raise kc.InputError("There is nothing to classify. Give inputs, or pipe them in.")
    if kind == "text" and (not arguments or (arguments == ["-"] and not literal)):
        return [sys.stdin.buffer]
    sources: list[Source] = []
    for argument in arguments or ["-"]:
        found: Source = [argument]
        is_data = argument.lower().endswith(tuple(kc.data.SUFFIXES))
        if argument == "-" and not (literal and arguments):
            found = kc.data.read_lines(sys.stdin.buffer)
        elif kind != "text":
            is_one_image = not (Path(argument).is_dir() or is_data)
            found = found if kind == "image" and is_one_image else argument
        elif literal:
            pass
        elif _names_texts(argument, folders):
            print(f"Reading the texts in {argument}", file=sys.stderr)
            found = argument
        elif is_data or _FOLDER.fullmatch(argument):
            raise FileNotFoundError(
                f"There is no file or folder {argument}. Check the path, or pass --text to "
                "classify the name."
            )
        if isinstance(found, list) and kind in ("signal", "array"):
            sources += found
        elif isinstance(found, list) and sources and isinstance(sources[-1], list):
            sources[-1] += found
        else:
            sources.append(found)
    return sources


def _names_texts(argument: str, folders: bool) -> bool:
    # Path's own methods raise on a long text.
    path = os.path.expanduser(argument)  # noqa: PTH111
    is_folder = (folders or argument.endswith("/")) and os.path.isdir(path)  # noqa: PTH112
    return is_folder or os.path.isfile(path)  # noqa: PTH113


def read_example(file: Path) -> Any:
    """An .npz file's arrays by name, or an .npy file's array."""
    with file.expanduser().open("rb") as opened:
        try:
            loaded = np.load(opened, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise kc.InputError(
                f"{file} holds no arrays of numbers or strings. Save it with "
                "`np.savez(file, NAME=array)`, or with `np.save` for one input."
            ) from None


def parse_settings(given: dict[str, Any]) -> dict[str, Any]:
    """The flags of `train`, `compare` or `tune`, as the library takes them."""
    parsers: dict[str, Any] = {
        "augment": lambda text: text.replace(",", " ").split(),
        "class_weight": _parse_class_weight,
        "fine_tune": lambda text: int(text) if text.isdecimal() else text == "all" or text,
        "folds": lambda text: int(text) if text.isdecimal() else text,
        "space": parse_space,
    }
    return {name: parsers[name](x) if name in parsers else x for name, x in given.items()}


def _parse_class_weight(text: str) -> str | dict[str, float]:
    if "=" not in text:
        return text
    try:
        pairs = (pair.rsplit("=", 1) for pair in text.split(","))
        return {name.strip(): float(weight) for name, weight in pairs}
    except ValueError:
        raise kc.InputError(
            f"--class-weight must be balanced, none, or like spam=5,ham=1. Received: {text!r}"
        ) from None


def parse_space(entries: list[str]) -> dict[str, Any]:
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
