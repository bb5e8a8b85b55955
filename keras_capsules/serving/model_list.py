"""The file that tells TF Serving of every model to serve."""

import os
import re
from itertools import pairwise
from pathlib import Path

import filelock

from keras_capsules._errors import InputError
from keras_capsules._files import writing_whole

# Where the printed `docker` command, and the docs' own, put each model's folder.
_MOUNT = "/models"
_EMPTY = "model_config_list {\n}\n"
_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|[^\s:]""")


def list_model(file: Path, folder: Path) -> None:
    with filelock.FileLock(file.with_name(f".{file.name}.lock")):
        if longer := with_model(file, folder):
            with writing_whole(file) as partial:
                partial.write_text(longer, "utf-8", "surrogateescape")


def with_model(file: Path, folder: Path) -> str | None:
    """The list's own text with the model in `folder` added, or `None` if it is there already."""
    name = Path(os.path.abspath(folder)).name  # noqa: PTH100 - A link keeps its own name.
    text = file.read_text("utf-8", "surrogateescape") if file.exists() else ""
    text = text if text.strip() else _EMPTY
    tokens = [token for token in _TOKEN.finditer(text) if token[0][0] != "#"]
    words = [token[0] for token in tokens]
    if words[:2] != ["model_config_list", "{"] or words[-1] != "}":
        raise InputError(
            f"{file} is not one `model_config_list {{ ... }}`. Mend it, or name another file."
        )
    quoted = re.sub(
        rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % byte[0][0], os.fsencode(name)
    ).decode()
    listed = {value[1:-1] for field, value in pairwise(words) if field == "name"}
    if listed & {name, quoted}:
        return None
    entry = f'name: "{quoted}" base_path: "{_MOUNT}/{quoted}" model_platform: "tensorflow"'
    end = tokens[-1].start()
    return f"{text[:end].rstrip()}\n  config {{ {entry} }}\n{text[end:]}"
