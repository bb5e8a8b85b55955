"""A folder of images, texts, recordings or sequences for each class, or a FASTA file for each."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, abridged
from keras_capsules.data.images.files import IMAGE_SUFFIXES, check_image_files
from keras_capsules.data.images.pictures import read_picture
from keras_capsules.data.labels import Unlabelled, encode_labels, natural_order
from keras_capsules.data.options import OR_CLASSES, OTHER_TASK, ReadOptions
from keras_capsules.data.readers.formats import FASTA_SUFFIXES, FORMATS
from keras_capsules.data.readers.records import read_fasta
from keras_capsules.data.readers.sound import AS_WAV
from keras_capsules.data.schema import Schema
from keras_capsules.data.signals import (
    ARRAY_SUFFIXES,
    RECORDING_SUFFIXES,
    TABLE_SUFFIXES,
    RecordingFiles,
)
from keras_capsules.data.split_names import split_in
from keras_capsules.data.tables import forms
from keras_capsules.data.texts import TextFile, check_texts
from keras_capsules.data.walking import entries, subfolders, visible_entries, walk

TEXT_SUFFIXES = (".txt", ".md", "")
_SOUND_SUFFIXES = (".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aif", ".aiff", ".au")
_NO_CLASS = re.compile(r"unsup|un-?labell?ed", re.I)
_MASK_WORD = r"(masks?|labels?|annotations?|seg(mentations?)?|gt|ground[ _-]?truth)"
_MOST_COLOURS_OF_A_MASK = 16
# Each type of file, with its suffixes and its weight. Texts often lie beside images, one for each.
_TYPES = {
    "image": (IMAGE_SUFFIXES, 2),
    "FASTA": (FASTA_SUFFIXES, 2),
    "text": (TEXT_SUFFIXES, 1),
    "recording": (ARRAY_SUFFIXES, 1),
    "table": (TABLE_SUFFIXES, 1),
    "sound": (_SOUND_SUFFIXES, 1),
}
_RULED_OUT = {
    "text": ("image", "recording", "table"),
    "image": ("text", "recording", "table"),
    "signal": ("image", "text"),
    "array": ("text",),
}
_FILES_TO_JUDGE, _LINES_TO_JUDGE = 5, 100


def read_class_folders(folder: Path, options: ReadOptions, known: Sequence[str] = ()) -> Examples:
    """A folder in `known` is a class, even if its name says that it is unlabelled."""
    if visible_entries(folder) == [inner := folder / folder.name] and subfolders(inner):
        folder = inner  # Unpacking an archive often doubles its folder.
    classes = _class_folders(folder, known, options)
    class_of, everything = {}, {entry for entry in entries(folder) if not entry.is_dir()}
    if not classes:
        fasta = (x for x in visible_entries(folder) if x.suffix.lower() in FASTA_SUFFIXES)
        class_of = {file: file.stem for file in fasta}
    for entry in classes:
        found = dict(walk(entry, natural_order))
        class_of |= {path: entry.name for path, is_read in found.items() if is_read}
        everything.update(found)
    kind = options.kind or ("signal" if options.window else None)
    file_type, paths = _commonest_type(folder, class_of, kind)
    if file_type == "text" and not kind and _hold_numbers(paths, options):
        file_type, paths = _commonest_type(folder, class_of, "signal")
    labels = [class_of[path] for path in paths]
    if unused := [os.path.relpath(x, folder) for x in sorted(everything - set(paths))]:
        warnings.warn(
            f"Skipped {len(unused):,} files of {folder} that are hidden, or are not {file_type} "
            f"files of a class: {abridged(unused, 5)}.",
            stacklevel=2,
        )
    if empty := sorted({entry.name for entry in classes}.difference(labels)):
        warnings.warn(f"{folder} has no {file_type} files for {abridged(empty)}.", stacklevel=2)

    if file_type == "FASTA":
        return _read_sequences(folder, paths, labels, options)
    if file_type == "image" and not options.are_classes:
        _refuse_masks(folder, zip(paths, labels, strict=True))
    encoded, names = encode_labels(labels, options.class_names, lambda row: str(paths[row]))
    schema = Schema(kept_folders=tuple(filter(_NO_CLASS.fullmatch, names)))
    inputs: Any
    if file_type == "text":
        inputs, encoding = read_texts(paths, options)
        schema = replace(schema, encoding=encoding)
    elif file_type == "image":
        inputs = check_image_files(paths)
    else:
        file_type, inputs = "signal", RecordingFiles(paths)
    return Examples(file_type, inputs, encoded, names, origin=str(folder), schema=schema)


def _hold_numbers(files: list[Path], options: ReadOptions) -> bool:
    """Whether most lines of most of some text files do."""
    some = files[:: len(files) // _FILES_TO_JUDGE | 1]
    starts = [list(islice(TextFile(x, options, True).texts(), _LINES_TO_JUDGE)) for x in some]
    found = [lines for lines in starts if forms.usual_form(lines) == forms.NUMBERS]
    if 2 * len(found) > len(some) and all(re.fullmatch(r"[\d ]+", "\n".join(x)) for x in found):
        raise InputError(
            f"{some[0]}, like the others, is one line of whole numbers, which may be a signal or "
            'the tokens of a text. Pass --kind signal or --kind text (`kind="signal"`).'
        )
    return 2 * len(found) > len(some)


def _commonest_type(
    folder: Path, files: Collection[Path], kind: str | None
) -> tuple[str, list[Path]]:
    """Returns (the type, its files). Of types that are as common, the first is taken."""
    found = {
        name: [file for file in files if file.suffix.lower() in suffixes]
        for name, (suffixes, _) in _TYPES.items()
        if name not in _RULED_OUT.get(kind or "", ())
    }
    name = max(found, key=lambda name: len(found[name]) * _TYPES[name][1])
    if not found[name]:
        raise Unlabelled(
            f"{folder} must hold a folder for each class, with its images or .txt files inside, "
            f"or its recordings ({' '.join(RECORDING_SUFFIXES)}). For a table, give the "
            "file itself."
        )
    if name == "sound":
        raise InputError(f"{found[name][0]} is a sound file, but only WAV is read. {AS_WAV}")
    return name, found[name]


def _read_sequences(
    folder: Path, files: list[Path], classes: list[str], options: ReadOptions
) -> Examples:
    tables = [read_fasta(file, options).whole() for file in files]
    if empty := [table.origin for table in tables if not len(table.rows)]:
        raise InputError(f"{empty[0]} holds no sequences. Remove it.")
    texts = [text for table in tables for text in table.texts(1)]
    labels = [name for table, name in zip(tables, classes, strict=True) for _ in table.rows]
    encoded, names = encode_labels(labels, options.class_names)
    schema = Schema(tokens=tables[0].tokens)
    return Examples("text", check_texts(texts), encoded, names, origin=str(folder), schema=schema)


def _class_folders(folder: Path, known: Sequence[str], options: ReadOptions) -> list[Path]:
    named = list(options.class_names or ())
    wanted = [*named, *known, *options.trained.kept_folders]
    found = [entry for entry in entries(folder) if entry.is_dir()]
    doubtful = [e for e in found if e.name.startswith(".") or _NO_CLASS.fullmatch(e.name)]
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
    _refuse_splits(folder, [entry.name for entry in classes if entry.name not in named])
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


def _refuse_masks(folder: Path, images: Iterable[tuple[Path, str]]) -> None:
    """Two folders with the same file names, of which just one is named or looks like masks."""
    files: dict[str, dict[str, Path]] = {}
    for file, name in images:
        stem = re.sub(rf"[ _.-]{_MASK_WORD}$", "", file.stem, flags=re.I)
        files.setdefault(name, {})[stem] = file

    def are_masks(name: str) -> bool:
        def colours(file: Path) -> int:
            pixels = read_picture(file).pixels
            step = max(pixels.shape) // 256 + 1
            return len(np.unique(pixels[::step, ::step].reshape(-1, pixels.shape[2]), axis=0))

        some = list(files[name].values())[:5]
        return max(map(colours, some)) <= _MOST_COLOURS_OF_A_MASK

    largest = max(files.values(), key=len)
    paired = [
        name for name, own in files.items() if 10 * len(own.keys() & largest) > 9 * len(largest)
    ]
    if not 2 <= len(paired) <= 3 or len(paired) < len(files) - 1 or len(largest) < 3:
        return
    are_images = any(re.fullmatch(r"im(ages?|gs?)", name, re.I) for name in paired)
    masks = [name for name in paired if are_images and re.fullmatch(_MASK_WORD, name, re.I)]
    with suppress(InputError):  # Reading every file reports them all.
        masks = masks or list(filter(are_masks, paired))
    if 0 < len(masks) < len(paired):
        raise InputError(
            f"{abridged(paired)} in {folder} have the same file names, and {masks[0]!r} looks like "
            f"the masks of the others, as for segmentation. {OTHER_TASK} {OR_CLASSES}"
        )


def read_texts(paths: Sequence[Path], options: ReadOptions) -> tuple[np.ndarray, str | None]:
    """Returns (the texts, the commonest encoding of those that are not Unicode)."""
    files = [TextFile(path, options, quietly=True) for path in paths]
    pages = Counter(file.code_page for file in files if file.code_page)
    if pages and not options.encoding:
        say(f"{pages.total():,} files are not UTF-8, and are read as {' or '.join(pages)}.")
    return check_texts(list(map("".join, files))), max(pages, key=pages.__getitem__, default=None)
