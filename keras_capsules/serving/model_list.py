"""`models.config`, which tells TF Serving of every model in a folder."""

import os
import re
import warnings
from itertools import pairwise
from pathlib import Path

import filelock

from keras_capsules._files import writing_whole

_FILE = "models.config"
# Where the printed `docker` command, and the docs' own, put the folder.
_MOUNT = "/models"
_EMPTY = "model_config_list {\n}\n"
_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|[^\s:]""")


def list_model(folder: Path) -> None:
    """Adds the model in `folder` to the list beside it. What the user wrote there stays."""
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 - A link keeps its own name and place.
    file = folder.parent / _FILE
    try:
        with filelock.FileLock(file.with_name(f".{_FILE}.lock")):
            text = file.read_text("utf-8") if file.exists() else ""
            if (longer := _with_model(text if text.strip() else _EMPTY, folder.name)) != text:
                with writing_whole(file) as partial:
                    partial.write_text(longer, "utf-8")
    except (OSError, ValueError) as error:
        warnings.warn(f"The export is whole, but add it to {file} yourself: {error}", stacklevel=3)


def _with_model(text: str, name: str) -> str:
    tokens = [token for token in _TOKEN.finditer(text) if token[0][0] != "#"]
    words = [token[0] for token in tokens]
    if words[:2] != ["model_config_list", "{"] or words[-1] != "}":
        raise ValueError("it is not one `model_config_list { ... }`.")
    quoted = re.sub(
        rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % byte[0][0], os.fsencode(name)
    ).decode()
    listed = {value[1:-1] for field, value in pairwise(words) if field == "name"}
    if listed & {name, quoted}:
        return text
    entry = f'name: "{quoted}" base_path: "{_MOUNT}/{quoted}" model_platform: "tensorflow"'
    end = tokens[-1].start()
    return f"{text[:end].rstrip()}\n  config {{ {entry} }}\n{text[end:]}"
