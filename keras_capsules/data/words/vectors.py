"""Pretrained word vectors, checked as they are read."""

import gzip
import itertools
import os
import re
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np

from keras_capsules._errors import InputError, check_choice, check_integer, import_extra

_FORMATS = ("word2vec-binary", "word2vec-text", "glove", "fasttext")
_FASTTEXT_MAGIC, _GZIP_MAGIC, _PICKLE_MAGIC = b"\xba\x16\x4f\x2f", b"\x1f\x8b", b"\x80"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_HEADER = re.compile(rb"\s*(\d+)[ \t]+(\d+)\s*")
_NUMBER = rb"(?:[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:nan|inf))"
_LONGEST_ROW = 2**20
# Real vectors unpack to about three times their size.
_MOST_GROWTH, _ALWAYS_UNPACKED_BYTES = 100, 2**26
# Where a fastText file says what model it holds, and what it says of a classifier.
_FASTTEXT_MODEL, _SUPERVISED = slice(36, 40), b"\x03\x00\x00\x00"


def load_vectors(
    path: str | os.PathLike[str], *, format: str | None = None, limit: int | None = None
) -> Any:
    """Reads a local file of word vectors, gzipped or not, and returns gensim `KeyedVectors`.

    Args:
        path: The file.
        format: `"word2vec-binary"`, `"word2vec-text"` (also fastText's `.vec`), `"glove"` or
            `"fasttext"` (its `.bin`). It is found from the content; if stated, it must agree.
        limit: Read only this many rows, to save memory. A fastText `.bin` is always read whole.

    Examples:
        >>> with open("vectors.txt", "w") as file:
        ...     print("good 0.5 1.0", "bad -0.5 1.0", sep="\\n", file=file)
        >>> kc.data.load_vectors("vectors.txt")["bad"].tolist()
        [-0.5, 1.0]
    """
    gensim = import_extra("gensim", "text", "Reading word vectors")
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"There is no vector file at {file}. Give a local file's path.")
    stated = format and check_choice("format", format, _FORMATS)
    limit = None if limit is None else check_integer("limit", limit)
    try:
        with _unpacked(file) as plain:
            if stated not in (None, found := _detect(plain)):
                raise ValueError(f"it was stated to be {stated}, but is {found}")
            if found == "fasttext":
                vectors = gensim.models.fasttext.load_facebook_vectors(str(plain))
            elif found == "word2vec-binary":
                vectors = _read_binary(gensim, plain, limit)
            else:
                vectors = _read_text(gensim, plain, found == "word2vec-text", limit)
        if len(bad := np.flatnonzero(~np.isfinite(vectors.vectors.sum(axis=1)))):
            raise ValueError(f"the vector of {vectors.index_to_key[bad[0]]!r} is not finite")
    except NotImplementedError as error:  # A fastText model that gensim does not read.
        raise InputError(f"{file}: {error}. Give its .vec file instead.") from None
    # gensim reports a short fastText file through `struct` or a failed assertion.
    except (ValueError, EOFError, OSError, zlib.error, struct.error, AssertionError) as error:
        raise InputError(
            f"{file} cannot be read as word vectors: {error}. If it is truncated or damaged, "
            f"download it again. The formats are {', '.join(_FORMATS)}."
        ) from None
    return vectors


@contextmanager
def _unpacked(file: Path) -> Iterator[Path]:
    """A plain file for gensim, which unpacks by suffix and misreads a gzipped fastText model."""
    with file.open("rb") as stream:
        is_gzipped = stream.read(2) == _GZIP_MAGIC
    if not is_gzipped and file.suffix != ".gz":
        yield file.absolute()  # gensim would fetch a relative name that looks like a URL.
        return
    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch) / "vectors"
        with gzip.open(file) if is_gzipped else file.open("rb") as source, plain.open("wb") as copy:
            most = max(_MOST_GROWTH * file.stat().st_size, _ALWAYS_UNPACKED_BYTES)
            while copy.write(source.read(2**20)):
                if copy.tell() > most:
                    raise ValueError(f"it unpacks to over {_MOST_GROWTH} times its size")
        yield plain


def _detect(file: Path) -> str:
    """By content, since gensim reads a file of one format as another without complaint."""
    with file.open("rb") as stream:
        first = _first_line(stream)
        if first.startswith(_FASTTEXT_MAGIC):
            stream.seek(0)
            if stream.read(_FASTTEXT_MODEL.stop)[_FASTTEXT_MODEL] == _SUPERVISED:
                raise NotImplementedError("this is a supervised fastText model")
            return "fasttext"
        if first.startswith(_PICKLE_MAGIC):
            raise ValueError(
                "it is a pickle, which can run code. If you trust it, open it with gensim's "
                "KeyedVectors.load and pass the result"
            )
        if _HEADER.fullmatch(first):
            return "word2vec-text" if _is_text_row(b"", stream) else "word2vec-binary"
        if _is_text_row(first, stream):
            return "glove"
    raise ValueError("it starts with neither a header nor a word and its numbers")


def _is_text_row(line: bytes, stream: IO[bytes]) -> bool:
    while not line.strip() and (line := stream.readline(_LONGEST_ROW)):
        pass
    fields = line.rsplit(maxsplit=2)
    ends_in_numbers = all(re.fullmatch(_NUMBER, field) for field in fields[1:])
    return len(fields) == 3 and ends_in_numbers and b"\x00" not in line


def _read_binary(gensim: ModuleType, file: Path, limit: int | None) -> Any:
    with file.open("rb") as stream:
        count, width = map(int, stream.readline().split())
        size = stream.seek(0, os.SEEK_END)
        if not 0 < count * width * 4 < size:
            raise ValueError(f"its header promises {count:,} rows of {width}, in {size:,} bytes")
        stream.seek(size - width * 4 - 1)
        tail = stream.read()
    vectors = gensim.models.KeyedVectors.load_word2vec_format(
        str(file), binary=True, unicode_errors="replace", limit=limit
    )
    # gensim stops where the header says, so only the file's end shows that the header is true.
    # A repeated word is skipped, leaving no last row to compare.
    read_all = len(vectors.key_to_index) == count
    if read_all and vectors.vectors[-1].tobytes() not in tail:
        raise ValueError(f"it does not end after the {count:,} rows of {width} in its header")
    return vectors


def _read_text(gensim: ModuleType, file: Path, has_header: bool, limit: int | None) -> Any:
    """gensim would repeat a lone number across the width, and stop where a wrong header says."""
    count = 0
    with file.open("rb") as stream:
        promised, width = map(int, _first_line(stream).split()) if has_header else (None, None)
        for number, line in enumerate(itertools.islice(stream, limit), 1 + has_header):
            if line.strip():
                width = width or line.rstrip().count(b" ")
                if count < number - 1 - has_header:
                    raise ValueError(f"line {number - 1} is blank. Remove it")
                if (found := line.rstrip().count(b" ")) != width or not found:
                    raise ValueError(
                        f"line {number} has {found} numbers, not {width or 'one or more'}. It must "
                        "have one space before each, and none in its word"
                    )
                count += 1
    if promised not in (None, count) and count != limit:
        raise ValueError(f"its header promises {promised:,} rows, but it has {count:,}")
    vectors = gensim.models.KeyedVectors.load_word2vec_format(
        str(file),
        encoding="utf-8-sig",
        unicode_errors="replace",
        limit=count,
        no_header=not has_header,
    )
    if None in vectors.index_to_key:  # A repeated word leaves an empty row.
        return vectors.vectors_for_all(vectors.key_to_index)
    return vectors


def _first_line(stream: IO[bytes]) -> bytes:
    return stream.readline(_LONGEST_ROW).removeprefix(_BYTE_ORDER_MARK)
