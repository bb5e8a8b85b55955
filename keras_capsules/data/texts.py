"""Text from files and from memory."""

import io
import os
import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import chardet
import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.options import ReadOptions

_LINES_TO_JUDGE = 5000
_WORD = re.compile(r"[^\W_]+|[^\s\0-\x1f\x7f-\x9f\ufe0e\ufe0f]")
SURROGATE = re.compile("[\ud800-\udfff]")


class TextFile:
    """A file, or the bytes of one. Each pass over it gives its lines, with their ends.

    Attributes:
        code_page: Its encoding, unless that is UTF-8 or has a byte-order mark.
    """

    def __init__(self, source: Path | bytes, options: ReadOptions, quietly: bool = False) -> None:
        self.source, self.name = source, source if isinstance(source, Path) else "The input"
        self.encoding = options.encoding or self._detect()
        is_unicode = re.fullmatch(r"utf[-_]?(8|8[-_]sig|16|32)", self.encoding, re.I)
        if not (is_unicode or options.encoding or self.encoding.startswith("utf")):
            self.encoding = options.trained.encoding or self.encoding
            if not quietly:
                say(f"{self.name} is not UTF-8, so it is read as {self.encoding}.")
        self.code_page = None if is_unicode else self.encoding

    def _open(self) -> BinaryIO:
        return self.source.open("rb") if isinstance(self.source, Path) else io.BytesIO(self.source)

    def _detect(self) -> str:
        with self._open() as opened:  # Lines of plain ASCII say nothing of the encoding.
            sample = b"".join(islice((x for x in opened if not x.isascii()), _LINES_TO_JUDGE))
        found = chardet.detect_all(
            sample + b"\n" * bool(sample),  # Or a last é would pass for a cut UTF-8 sequence.
            ignore_threshold=True,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            max_bytes=len(sample) + 2,
            prefer_superset=True,
            compat_names=False,
        )
        return max(found, key=_likelihood)["encoding"] or "utf-8"

    def __iter__(self) -> Iterator[str]:
        try:
            with self._open() as raw, io.TextIOWrapper(raw, self.encoding, newline="") as opened:
                for line in opened:
                    # Files that were joined end to end each bring their own byte-order mark.
                    line = line.removeprefix("\ufeff").removeprefix("ï»¿").removesuffix("\x1a")
                    if line:
                        yield line
        except (UnicodeError, LookupError) as error:
            raise InputError(f"{self.name}: {error}. Check --encoding (`encoding=`).") from None

    def count_lines(self) -> int:
        """Roughly."""
        with self._open() as opened:
            return sum(block.count(b"\n") for block in iter(partial(opened.read, 2**20), b""))

    def texts(self) -> Iterator[str]:
        """As `read_lines` gives them."""
        waiting: list[str] = []
        for line in self:
            waiting.append(line.rstrip("\r\n"))
            if line.strip():
                yield from waiting
                waiting = []


def _likelihood(guess: Any) -> float:
    """A few signs, such as £ and é, fit many code pages alike. Windows-1252 is the commonest."""
    return guess["confidence"] * 3 + 0.01 if guess["encoding"] == "cp1252" else guess["confidence"]


def read_lines(file: str | os.PathLike[str] | BinaryIO, encoding: str | None = None) -> list[str]:
    """Returns the lines of a path or a binary stream. By default their encoding is detected.

    Blank lines are kept, so that results line up with the file, except at its end.

    Examples:
        >>> import io
        >>> kc.data.read_lines(io.BytesIO(b"Who wrote Hamlet?\\r\\nWhere is Lima?\\r\\n"))
        ['Who wrote Hamlet?', 'Where is Lima?']
    """
    source = Path(file).expanduser() if isinstance(file, str | os.PathLike) else file.read()
    return list(TextFile(source, ReadOptions(encoding=encoding)).texts())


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
        checked[row] = str(text) if text.isascii() else SURROGATE.sub("\ufffd", str(text))
    return checked
