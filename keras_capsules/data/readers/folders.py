"""A folder a class, of images or of text files."""

import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from PIL import Image

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits, abridged
from keras_capsules.data.image_files import IMAGE_SUFFIXES, check_image_files
from keras_capsules.data.labels import encode_labels, natural_order
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.formats import READERS, read_file
from keras_capsules.data.texts import check_texts, decode

_SPLIT_NAMES = ("train(ing)?", "val|valid|validation|dev", "test(ing)?")
_SYSTEM_FILES = re.compile(
    r"\..*|~\$.*|__MACOSX|@eaDir|Thumbs\.db|desktop\.ini|Icon\r", re.I | re.S
)


def entries(folder: Path) -> list[Path]:
    """In natural order, without what operating systems leave behind."""
    names = [entry.name for entry in folder.iterdir() if not _SYSTEM_FILES.fullmatch(entry.name)]
    return [folder / name for name in sorted(names, key=natural_order)]


def files_below(folder: Path) -> Iterator[Path]:
    for entry in entries(folder):
        yield from files_below(entry) if entry.is_dir() else [entry]


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Returns the image files at any depth below a folder, sorted by path."""
    suffixes = {s for s, name in Image.registered_extensions().items() if name in Image.OPEN}
    folder = Path(folder).expanduser()
    images = sorted(file for file in files_below(folder) if file.suffix.lower() in suffixes)
    if not images:
        raise InputError(f"There are no image files in {folder}. Check the path.")
    return images


def read_folder(folder: Path, options: ReadOptions) -> Splits:
    def read(part: Path, options: ReadOptions) -> Examples:
        return (
            read_class_folders(part, options) if part.is_dir() else read_file(part, options).train
        )

    first, *others = find_splits(folder) or [None]
    train = read(first or folder, options)
    alike = replace(options, kind=train.kind, like=train.reading)
    return Splits(train, *(part and read(part, alike) for part in others))


def find_splits(folder: Path) -> list[Path | None] | None:
    """The training, validation and test entries of a folder that is divided so."""

    def named(pattern: str) -> Path | None:
        pattern = f"({pattern})([ _-]?(set|data))?"
        found = [e for e in entries(folder) if re.fullmatch(pattern, e.stem, re.I)]
        # A table goes before the folder of images that it lists.
        tables = [e for e in found if e.suffix.lower() in READERS]
        found = tables or [e for e in found if e.is_dir() and any(s.is_dir() for s in entries(e))]
        if len(found) > 1:
            raise InputError(
                f"{found[0]} and {found[1].name} are the same split. Name one of them."
            )
        return found[0] if found else None

    splits = [named(pattern) for pattern in _SPLIT_NAMES]
    if splits[0] is None:
        return None
    unused = [e.name for e in entries(folder) if e.is_dir() and e not in splits]
    if unused and splits[0].is_dir():
        warnings.warn(f"{folder}: {abridged(unused)} is no split, and is not read.", stacklevel=2)
    return splits


def read_class_folders(folder: Path, options: ReadOptions) -> Examples:
    classes = [entry for entry in entries(folder) if entry.is_dir()]
    if len(classes) == 1 and sum(entry.is_dir() for entry in entries(classes[0])) > 1:
        raise InputError(f"{folder} holds just one folder. Did you mean {classes[0]}?")
    files = [(file, entry.name) for entry in classes for file in files_below(entry)]
    images = [pair for pair in files if pair[0].suffix.lower() in IMAGE_SUFFIXES]
    texts = [pair for pair in files if pair[0].suffix.lower() in (".txt", ".md", "")]
    # Annotations often lie beside images, a text file each.
    is_text = options.kind == "text" or (not options.kind and len(texts) > 2 * len(images))
    kind, used = ("text", texts) if is_text else ("image", images)
    if not used:
        raise InputError(
            f"{folder} must hold a folder for each class, with its images or .txt files inside. "
            "For a table, give the file itself."
        )
    paths, labels = zip(*used, strict=True)
    loose = [entry for entry in entries(folder) if not entry.is_dir()]
    if skipped := sorted({file for file, _ in files}.difference(paths).union(loose)):
        names = [os.path.relpath(file, folder) for file in skipped]
        warnings.warn(
            f"Skipped {len(names):,} files of {folder} that are not {kind} files in a class's "
            f"folder: {abridged(names, 3)}.",
            stacklevel=2,
        )
    if empty := sorted({entry.name for entry in classes}.difference(labels)):
        warnings.warn(f"{folder} has no {kind} files for {abridged(empty)}.", stacklevel=2)

    encoded, names = encode_labels(labels, options.class_names, lambda row: str(paths[row]))
    if is_text:
        inputs = check_texts([decode(path.read_bytes(), None, options.encoding) for path in paths])
        return Examples(kind, inputs, encoded, names, origin=str(folder))
    return Examples(kind, check_image_files(paths), encoded, names, origin=str(folder))
