"""Fetching a publisher's files into a cache."""

import contextlib
import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import keras

from keras_capsules._files import staging

_TIMEOUT_SECONDS = 30


class Download(NamedTuple):
    url: str
    sha256: str | None


def cache_folder(name: str) -> Path:
    keras_home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    return keras_home / "datasets" / "keras-capsules" / name


def fetch(downloads: Sequence[Download], folder: Path) -> Path:
    """Fills `folder` with the downloads, unpacked flat, unless it exists. It appears whole."""
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Keras writes in place, so a kill would leave half a file in the cache itself.
        with staging(folder.parent) as scratch:
            partial = scratch / "files"
            partial.mkdir()
            for download in downloads:
                for file in _files_of(download, str(scratch)):
                    file.replace(partial / file.name)
            partial.rename(folder)
    return folder


def _files_of(download: Download, scratch: str) -> list[Path]:
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)  # Keras would wait for a silent server for ever.
    try:
        # Keras reports on standard output, which is kept for results.
        with contextlib.redirect_stdout(sys.stderr):
            fetched = keras.utils.get_file(
                origin=download.url,
                file_hash=download.sha256,
                extract=download.url.endswith((".zip", ".tar.gz")),
                cache_dir=scratch,
            )
        files = [path for path in (Path(fetched), *Path(fetched).rglob("*")) if path.is_file()]
        if not files:
            raise OSError("it is not an archive")
        return files
    except Exception as error:  # Keras raises the base class itself.
        raise OSError(
            f"Could not download {download.url} ({error}). Check the network, or fetch and unpack "
            "it yourself and give its folder with --data-dir (`data_dir=`)."
        ) from None
    finally:
        socket.setdefaulttimeout(previous_timeout)
