"""Fetching a publisher's files into a cache."""

import hashlib
import http.client
import os
import tarfile
import tempfile
import urllib.request
import zipfile
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from keras_capsules._console import say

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
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
            partial = Path(scratch) / "files"
            partial.mkdir()
            for download in downloads:
                for name, content in _files_of(download).items():
                    (partial / PurePosixPath(name).name).write_bytes(content)
            partial.rename(folder)
    return folder


def _files_of(download: Download) -> dict[str, bytes]:
    say(f"Downloading {download.url}")
    try:
        with urllib.request.urlopen(download.url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read()
        if download.sha256 not in (None, hashlib.sha256(content).hexdigest()):
            raise OSError("its checksum is wrong")
        if download.url.endswith(".zip"):
            with zipfile.ZipFile(BytesIO(content)) as zipped:
                return {m.filename: zipped.read(m) for m in zipped.infolist() if not m.is_dir()}
        if download.url.endswith(".tar.gz"):
            with tarfile.open(fileobj=BytesIO(content)) as tar:
                streams = {m.name: tar.extractfile(m) for m in tar if m.isfile()}
                return {name: stream.read() for name, stream in streams.items() if stream}
        return {download.url: content}
    except (OSError, EOFError, http.client.HTTPException, tarfile.TarError) as error:
        raise OSError(
            f"Could not download {download.url} ({error}). Check the network, or fetch and unpack "
            "it yourself and give its folder with --data-dir (`data_dir=`)."
        ) from None
