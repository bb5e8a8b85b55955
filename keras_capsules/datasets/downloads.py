"""Fetching a publisher's files into a cache."""

import os
from pathlib import Path
from tarfile import TarError
from zipfile import BadZipFile

import pooch

from keras_capsules._files import staging

_UNPACKERS = {".zip": pooch.Unzip, ".gz": pooch.Untar}


def fetch(data_set: str, checksums: dict[str, str | None]) -> Path:
    """Returns the folder of these URLs' unpacked files, which appears whole or not at all."""
    keras_home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    folder = keras_home / "datasets" / "keras-capsules" / data_set
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with staging(folder.parent) as scratch:
            for url, sha256 in checksums.items():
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
