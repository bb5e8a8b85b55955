"""Fetching a publisher's files into a cache."""

import os
from collections.abc import Sequence
from pathlib import Path
from tarfile import TarError
from typing import NamedTuple
from zipfile import BadZipFile

import pooch

from keras_capsules._files import staging

_UNPACKERS = {".zip": pooch.Unzip, ".gz": pooch.Untar}


class Download(NamedTuple):
    url: str
    sha256: str | None


def cache_folder(name: str) -> Path:
    keras_home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    return keras_home / "datasets" / "keras-capsules" / name


def fetch(downloads: Sequence[Download], folder: Path) -> Path:
    """Fills `folder` with the downloads, unpacked, unless it exists. It appears whole."""
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with staging(folder.parent) as scratch:
            for url, sha256 in downloads:
                name, unpacker = Path(url).name, _UNPACKERS.get(Path(url).suffix)
                try:
                    processor = unpacker and unpacker(extract_dir=".")
                    pooch.retrieve(url, sha256, name, scratch / "files", processor)
                except (OSError, ValueError, EOFError, TarError, BadZipFile) as error:
                    raise OSError(
                        f"Could not download {url} ({error}). Check the network, or fetch and "
                        "unpack it yourself and give its folder with --data-dir (`data_dir=`)."
                    ) from None
            (scratch / "files").rename(folder)
    return folder
