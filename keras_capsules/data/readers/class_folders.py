"""A folder a class, of images or of text files."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, abridged
from keras_capsules.data.image_files import IMAGE_SUFFIXES, check_image_files
from keras_capsules.data.labels import Unlabelled, encode_labels
from keras_capsules.data.options import OR_CLASSES, ReadOptions
from keras_capsules.data.readers.formats import FASTA_SUFFIXES, FORMATS
from keras_capsules.data.readers.masks import refuse_masks
from keras_capsules.data.readers.records import read_fasta
from keras_capsules.data.schema import Schema
from keras_capsules.data.split_names import split_in
from keras_capsules.data.texts import TextFile, check_texts
from keras_capsules.data.walking import (
    entries,
    files_below,
    is_hidden,
    relative_names,
    visible_entries,
)

TEXT_SUFFIXES = (".txt", ".md", "")
_SOUND_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aif", ".aiff", ".au")
_NO_CLASS = re.compile(r"unsup|un-?labell?ed", re.I)


def read_class_folders(folder: Path, options: ReadOptions, known: Sequence[str] = ()) -> Examples:
    """A folder in `known` is a class, even if its name says that it is unlabelled."""
    if visible_entries(folder) == [inner := folder / folder.name] and subfolders(inner):
        folder = inner  # Unpacking an archive often doubles its folder.
    sequences = [x for x in visible_entries(folder) if x.suffix.lower() in FASTA_SUFFIXES]
    if sequences and not subfolders(folder):
        return _read_sequences(folder, [(file, file.stem) for file in sequences], options)
    kept = [*known, *options.trained.kept_folders]
    classes = _class_folders(folder, [*(options.class_names or ()), *kept], options)
    _refuse_splits(folder, [e.name for e in classes if e.name not in (options.class_names or ())])
    files, skipped = [], [entry for entry in entries(folder) if not entry.is_dir()]
    for entry in classes:
        found, passed = files_below(entry)
        files += [(file, entry.name) for file in found]
        skipped += passed
    images = [pair for pair in files if pair[0].suffix.lower() in IMAGE_SUFFIXES]
    texts = [pair for pair in files if pair[0].suffix.lower() in TEXT_SUFFIXES]
    in_classes = [pair for pair in files if pair[0].suffix.lower() in FASTA_SUFFIXES]
    if len(in_classes) > len(images) + len(texts):
        return _read_sequences(folder, in_classes, options)
    if sum(file.suffix.lower() in _SOUND_SUFFIXES for file, _ in files) > len(images) + len(texts):
        raise InputError(
            f"{folder} holds sound files, and sound is not read. Decode them to arrays of one "
            "length, or to spectrograms, and pass (inputs, labels) or an .npz file."
        )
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

    if not (is_text or options.are_classes):
        refuse_masks(folder, used)
    encoded, names = encode_labels(labels, options.class_names, lambda row: str(paths[row]))
    inputs, encoding = read_texts(paths, options) if is_text else (check_image_files(paths), None)
    schema = Schema(kept_folders=tuple(filter(_NO_CLASS.fullmatch, names)), encoding=encoding)
    return Examples(kind, inputs, encoded, names, origin=str(folder), schema=schema)


def _read_sequences(folder: Path, files: list[tuple[Path, str]], options: ReadOptions) -> Examples:
    """`files` are in FASTA, each with the class of all its sequences."""
    tables = [(read_fasta(file, options).whole(), label) for file, label in files]
    if empty := [table.origin for table, _ in tables if not len(table)]:
        raise InputError(f"{empty[0]} holds no sequences. Remove it.")
    found, _ = files_below(folder)
    if skipped := set(found) - {file for file, _ in files}:
        say(f"{folder}: {relative_names(skipped, folder)} is no class's FASTA, and is not read.")
    texts = [text for table, _ in tables for text in table.texts(1)]
    labels = [label for table, label in tables for _ in table.rows]
    encoded, names = encode_labels(labels, options.class_names)
    schema = Schema(tokens=tables[0][0].tokens)
    return Examples("text", check_texts(texts), encoded, names, origin=str(folder), schema=schema)


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()] if folder.is_dir() else []


def _class_folders(folder: Path, wanted: Sequence[str], options: ReadOptions) -> list[Path]:
    found = [entry for entry in entries(folder) if entry.is_dir()]
    doubtful = [e for e in found if is_hidden(e) or _NO_CLASS.fullmatch(e.name)]
    if left_out := [entry.name for entry in doubtful if entry.name not in wanted]:
        warnings.warn(
            f"{folder}: {abridged(left_out)} is not read, as its name marks it as hidden or "
            "unlabelled. If it is a class, rename it or list it in `class_names`.",
            stacklevel=2,
        )
    classes = [entry for entry in found if entry.name not in left_out]
    inner = [{x.name for x in subfolders(entry) if not x.is_symlink()} for entry in classes]
    if len(classes) == 1 and len(inner[0]) > 1:
        raise InputError(f"{folder} holds just one folder. Did you mean {classes[0]}?")
    if classes and not options.are_classes and len(shared := set.intersection(*inner)) > 1:
        raise InputError(
            f"{abridged([entry.name for entry in classes], 4)} would be the classes of {folder}, "
            f"but each holds {abridged(sorted(shared), 4)}, as splits do. If they are splits, give "
            f"one as the source, and the others with --test and --validation. {OR_CLASSES}"
        )
    return classes


def _refuse_splits(folder: Path, names: list[str]) -> None:
    """Competitions keep flat `train` and `test` folders, with the labels in a table."""
    splits = {name: split for name in names if (split := split_in(name.rstrip("0123456789")))}
    trained = {rest for role, rest in splits.values() if role == "train"}
    tested = {rest for role, rest in splits.values() if role != "train"}
    # Among other classes, `train` and `test tube` are no pair.
    if trained & tested or (trained and tested and len(splits) == len(names)):
        tables = [e.name for e in visible_entries(folder) if e.suffix.lower() in FORMATS]
        table = f"the table of labels ({abridged(tables, 4)})" if tables else "a table of labels"
        raise InputError(
            f"{abridged(list(splits), 4)} in {folder} are named like splits, but would be read as "
            f"classes. Put a folder for each class inside them, or give {table} as the source, "
            "with the folder of its images as --data-dir (`data_dir=`). If they are classes, "
            "rename them or list them in `class_names`."
        )


def read_texts(paths: Sequence[Path], options: ReadOptions) -> tuple[np.ndarray, str | None]:
    """Returns (the texts, the commonest encoding of those that are not Unicode)."""
    files = [TextFile(path, options, quietly=True) for path in paths]
    pages = Counter(file.code_page for file in files if file.code_page)
    if pages and not options.encoding:
        say(f"{pages.total():,} files are not UTF-8, and are read as {' or '.join(pages)}.")
    return check_texts(list(map("".join, files))), max(pages, key=pages.__getitem__, default=None)
