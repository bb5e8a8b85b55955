"""Text from files and from memory."""

import os
import re
from pathlib import Path
from typing import Any, BinaryIO

import charset_normalizer
import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError

# Left to choose from all encodings, the detector takes English for Czech or Chinese.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def decode(content: bytes, name: object, encoding: str | None = None) -> str:
    """Says so if the bytes are not Unicode, unless `name` is `None`."""
    if encoding is not None:
        try:
            return content.decode(encoding).removeprefix("\ufeff")
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{name or 'A file'}: {error}. Check --encoding (`encoding=`)."
            ) from None
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=10).best()
    assert match is not None  # Latin-1 reads any bytes.
    if name and not match.encoding.startswith("utf"):
        say(f"{name} is not UTF-8, so it is read as {match.encoding}.")
    return str(match).removeprefix("\ufeff")


def read_lines(file: str | os.PathLike[str] | BinaryIO) -> list[str]:
    """Returns the lines of a path or a binary stream, in UTF-8, UTF-16 or Windows-1252.

    Blank lines are kept, so that results line up with the file, except at its end.
    """
    if isinstance(file, str | os.PathLike):
        text = decode(Path(file).expanduser().read_bytes(), file)
    else:
        text = decode(file.read(), "The input")
    # Not `splitlines`, which also splits at characters that occur inside sentences.
    lines = re.split(r"\r\n|\r|\n", text)
    while lines and not lines[-1].strip():
        lines.pop()
    return lines


def check_texts(texts: Any) -> np.ndarray:
    """Returns `(n,)` strings that encode as UTF-8. What cannot becomes U+FFFD."""
    if isinstance(texts, str | bytes):
        texts = [texts]
    checked = np.empty(len(texts), object)
    for row, text in enumerate(texts.numpy() if hasattr(texts, "numpy") else texts):
        if isinstance(text, bytes):
            text = text.decode(errors="replace")
        elif not isinstance(text, str):
            raise InputError(
                f"Text {row + 1} must be a string, but is {text!r:.60}. Fill it in or remove it."
            )
        checked[row] = re.sub("[\ud800-\udfff]", "\ufffd", str(text))
    return checked
