"""Text from files and from memory."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from bs4.dammit import EncodingDetector, UnicodeDammit

from keras_capsules._console import say
from keras_capsules._errors import InputError

# Tried in this order, after any byte-order mark. Latin-1 reads any bytes.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_BLOCK_BYTES = 2**20
_WORD = re.compile(r"[^\W_]+|[^\s\0-\x1f\x7f-\x9f\ufe0e\ufe0f]")


def decode(content: bytes, name: object, encoding: str | None = None) -> str:
    """Says so if the bytes are not Unicode."""
    text, guess = decode_quietly(content, name, encoding)
    if guess:
        say(f"{name} is not UTF-8, so it is read as {guess}.")
    return text


def decode_quietly(content: bytes, name: object, encoding: str | None) -> tuple[str, str | None]:
    """Returns the text, and the encoding that was assumed if the bytes are not Unicode."""
    if encoding is not None or not content:
        try:
            return content.decode(encoding or "utf-8").removeprefix("\ufeff"), None
        except (UnicodeError, LookupError) as error:
            raise InputError(f"{name}: {error}. Check --encoding (`encoding=`).") from None
    decoded = UnicodeDammit(content, user_encodings=_ENCODINGS)
    used = str(decoded.original_encoding)
    return decoded.unicode_markup or "", None if used.startswith("utf") else used


class Lines:
    """A file's lines with their ends. Each pass reads them from the disk again.

    Attributes:
        count: About how many there are.
    """

    def __init__(self, file: Path, encoding: str | None, quietly: bool = False) -> None:
        self.file, self.count, guesses = file, 0, set()
        with file.open("rb") as opened:
            _, marked = EncodingDetector.strip_byte_order_mark(opened.read(4))
            opened.seek(0)
            while block := opened.read(_BLOCK_BYTES) + opened.readline():
                self.count += block.count(b"\n")
                if encoding is None and marked in (None, "utf-8") and not block.isascii():
                    guesses.add(decode_quietly(block, file, None)[1] or "utf-8")
        guess = max(guesses, key=_ENCODINGS.index, default=marked or "utf-8")
        self.encoding = encoding or guess
        if not (quietly or guess.startswith("utf")):
            say(f"{file} is not UTF-8, so it is read as {guess}.")

    def __iter__(self) -> Iterator[str]:
        try:
            with self.file.open(encoding=self.encoding, newline="") as opened:
                for line in opened:
                    # Files that were joined end to end each bring their own byte-order mark.
                    line = line.removeprefix("\ufeff").removeprefix("ï»¿").removesuffix("\x1a")
                    if line:
                        yield line
        except (UnicodeError, LookupError) as error:
            raise InputError(f"{self.file}: {error}. Check --encoding (`encoding=`).") from None

    def texts(self) -> Iterator[str]:
        """As `read_lines` gives them."""
        waiting: list[str] = []
        for line in self:
            waiting.append(line.rstrip("\r\n"))
            if line.strip():
                yield from waiting
                waiting = []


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


def canonical(text: str) -> str:
    """The same for texts that differ only in case, spacing or how their characters are coded.

    It uses no TensorFlow op, since devices cannot be set up once one has run.
    """
    if not text.isascii():
        visible = "".join(c for c in text if unicodedata.category(c) != "Cf")
        text = re.sub("[‘’]", "'", unicodedata.normalize("NFC", visible))
    return " ".join(_WORD.findall(text.lower().replace("n't", " n't")))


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
