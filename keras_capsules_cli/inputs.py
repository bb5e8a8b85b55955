"""Turning `predict`'s arguments into its inputs."""

import os
import re
import sys
from typing import Any


def gather_inputs(arguments: list[str], kind: str, literal: bool, kc: Any) -> list[str]:
    """Standard input gives one input a line. So does a file, for a text model."""
    if not arguments and sys.stdin.isatty():
        raise kc.InputError("There is nothing to classify. Give inputs, or pipe them in.")
    inputs = []
    for argument in arguments or ["-"]:
        if argument == "-" and not (literal and arguments):
            inputs += kc.data.read_lines(sys.stdin.buffer)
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
