"""A folder a class, of images or of text files."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, abridged
from keras_capsules.data.image_files import IMAGE_SUFFIXES, check_image_files
from keras_capsules.data.labels import Unlabelled, encode_labels
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.formats import READERS
from keras_capsules.data.readers.splits import split_in
from keras_capsules.data.readers.walking import (
    entries,
    files_below,
    is_hidden,
    relative_names,
    visible_entries,
)
from keras_capsules.data.texts import check_texts, decode_quietly

TEXT_SUFFIXES = (".txt", ".md", "")
_NO_CLASS = re.compile(r"unsup|un-?labell?ed", re.I)


def read_class_folders(folder: Path, options: ReadOptions, known: Sequence[str] = ()) -> Examples:
    """A folder in `known` is a class, even if its name says that it is unlabelled."""
    if visible_entries(folder) == [inner := folder / folder.name] and subfolders(inner):
        folder = inner  # Unpacking an archive often doubles its folder.
    kept = [*known, *(options.inherited("kept_folders") or ())]
    classes = _class_folders(folder, [*(options.class_names or ()), *kept])
    _refuse_splits(folder, [e.name for e in classes if e.name not in (options.class_names or ())])
    files, skipped = [], [entry for entry in entries(folder) if not entry.is_dir()]
    for entry in classes:
        found, passed = files_below(entry)
        files += [(file, entry.name) for file in found]
        skipped += passed
    images = [pair for pair in files if pair[0].suffix.lower() in IMAGE_SUFFIXES]
    texts = [pair for pair in files if pair[0].suffix.lower() in TEXT_SUFFIXES]
    # Annotations often lie beside images, a text file each.
    is_text = options.kind == "text" or (not options.kind and len(texts) > 2 * len(images))
    kind, used = ("text", texts) if is_text else ("image", images)
    if not used:
        raise Unlabelled(
            f"{folder} must hold a folder for each class, with its images or .txt files inside. "
            "For a table, give the file itself."
        )
    paths, labels = zip(*used, strict=True)
    if skipped := skipped + [file for file, _ in set(files).difference(used)]:
        warnings.warn(
            f"Skipped {len(skipped):,} files of {folder} that are hidden, or are not {kind} files "
            f"in a class's folder: {relative_names(skipped, folder)}.",
            stacklevel=2,
        )
    if empty := sorted({entry.name for entry in classes}.difference(labels)):
        warnings.warn(f"{folder} has no {kind} files for {abridged(empty)}.", stacklevel=2)

    encoded, names = encode_labels(labels, options.class_names, lambda row: str(paths[row]))
    inputs = read_texts(paths, options.encoding) if is_text else check_image_files(paths)
    kept = [name for name in names if _NO_CLASS.fullmatch(name)]
    reading = {"kept_folders": kept} if kept else {}
    return Examples(kind, inputs, encoded, names, origin=str(folder), reading=reading)


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()] if folder.is_dir() else []


def _class_folders(folder: Path, wanted: Sequence[str]) -> list[Path]:
    found = [entry for entry in entries(folder) if entry.is_dir()]
    doubtful = [e for e in found if is_hidden(e) or _NO_CLASS.fullmatch(e.name)]
    if left_out := [entry.name for entry in doubtful if entry.name not in wanted]:
        warnings.warn(
            f"{folder}: {abridged(left_out)} is not read, as its name marks it as hidden or "
            "unlabelled. If it is a class, rename it or list it in `class_names`.",
            stacklevel=2,
        )
    classes = [entry for entry in found if entry.name not in left_out]
    inner = [{sub.name for sub in subfolders(entry)} for entry in classes]
    if len(classes) == 1 and len(inner[0]) > 1:
        raise InputError(f"{folder} holds just one folder. Did you mean {classes[0]}?")
    if classes and len(shared := set.intersection(*inner)) > 1:
        warnings.warn(
            f"{abridged([entry.name for entry in classes], 4)} are read as the classes of "
            f"{folder}, but each holds {abridged(sorted(shared), 4)}. If those are the classes, "
            "give one folder as the source, and the others with --test and --validation.",
            stacklevel=2,
        )
    return classes


def _refuse_splits(folder: Path, names: list[str]) -> None:
    """Competitions keep flat `train` and `test` folders, with the labels in a table."""
    splits = {name: split for name in names if (split := split_in(name.rstrip("0123456789")))}
    trained = {rest for role, rest in splits.values() if role == "train"}
    tested = {rest for role, rest in splits.values() if role != "train"}
    # Among other classes, `train` and `test tube` are no pair.
    if trained & tested or (trained and tested and len(splits) == len(names)):
        tables = [e.name for e in visible_entries(folder) if e.suffix.lower() in READERS]
        table = f"the table of labels ({abridged(tables, 4)})" if tables else "a table of labels"
        raise InputError(
            f"{abridged(list(splits), 4)} in {folder} are named like splits, but would be read as "
            f"classes. Put a folder for each class inside them, or give {table} as the source, "
            "with the folder of its images as --data-dir (`data_dir=`). If they are classes, "
            "rename them or list them in `class_names`."
        )


def read_texts(paths: Sequence[Path], encoding: str | None) -> np.ndarray:
    decoded = [decode_quietly(path.read_bytes(), path, encoding) for path in paths]
    if guessed := [(path, guess) for path, (_, guess) in zip(paths, decoded, strict=True) if guess]:
        path, guess = guessed[0]
        say(f"{len(guessed):,} files are not UTF-8. The first, {path}, is read as {guess}.")
    return check_texts([text for text, _ in decoded])
