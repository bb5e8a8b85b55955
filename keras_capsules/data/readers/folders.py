"""A folder: of splits, each a table or a folder of classes, or else of classes itself."""

import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits, abridged, inputs_of
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.class_folders import read_class_folders
from keras_capsules.data.readers.formats import FORMATS, read_file
from keras_capsules.data.readers.parquet import SHARD, read_shards
from keras_capsules.data.split_names import only_split, read_splits, split_in
from keras_capsules.data.tables.examples import read_table
from keras_capsules.data.walking import entries, subfolders, visible_entries


def read_folder(folder: Path, options: ReadOptions) -> Splits:
    parts = _find_splits(folder)
    if not parts and len(inner := subfolders(folder)) == 1 and (parts := _find_splits(inner[0])):
        say(f"The splits are read from {(folder := inner[0])}.")
    if not parts:
        return Splits(read_class_folders(folder, options))
    # A folder that another split has too, among several, is a class whatever its name.
    names = {role: {entry.name for entry in subfolders(part)} for role, part in parts.items()}
    trained = names.pop("train")
    known = [name for own in names.values() if len(own) > 1 for name in own & trained]
    readers = {role: partial(_read_part, part, known) for role, part in parts.items()}
    splits = read_splits(readers, options, str(parts.get("test")))
    _name_unused(folder, parts, splits)
    return splits


def _read_part(path: Path, known: list[str], options: ReadOptions) -> Examples:
    if path.is_dir():
        return read_class_folders(path, options, known)
    shards = _shards_of(path)
    splits = read_table(read_shards(shards), options) if shards else read_file(path, options)
    return only_split(splits, str(path))


def _shards_of(file: Path) -> list[Path]:
    """The Parquet files that are numbered with this one, as `train-00000-of-00002` is."""
    if file.suffix != ".parquet" or not (shard := SHARD.search(file.stem)):
        return []
    name = SHARD.sub("", file.stem)
    found = [x for x in visible_entries(file.parent) if SHARD.sub("", x.stem) == name != x.stem]
    if len(found) != int(shard[1]):
        raise InputError(
            f"{file} is one of {int(shard[1])} files, but there are {len(found)}. Fetch them again."
        )
    return found


def _find_splits(folder: Path) -> dict[str, Path]:
    """The entry of each role, among names that differ by their role alone. Empty if none do."""
    families: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    # Beside several folders, `list_train.txt` is more likely a leftover than the data.
    may_be_classes = len([f for f in subfolders(folder) if not split_in(f.name)]) > 1
    for entry in visible_entries(folder):
        if (shards := _shards_of(entry)) and entry != shards[0]:
            continue
        if split := split_in(SHARD.sub("", entry.stem)):
            role, rest = split
            if entry.is_dir():
                is_split = bool(subfolders(entry)) or role == "test"  # That may have no classes.
            else:
                has_labels = entry.suffix.lower() in FORMATS.keys() - {".npy", ".wav"}
                is_split = has_labels and not (rest and may_be_classes)
            if is_split:
                families[rest][role].append(entry)
    # A lone `toy_train` is a class.
    found = [f for rest, f in families.items() if "train" in f and (len(f) > 1 or not rest)]
    if "train" in families[""]:
        found = [families[""]]
    if len(found) > 1:
        _only([family["train"][0] for family in found])
    return {role: _only(paths) for family in found for role, paths in family.items()}


def _only(paths: list[Path]) -> Path:
    # A table goes before the folder of images that it lists.
    paths = [path for path in paths if path.is_file()] or paths
    # The time-series archives store each split in several formats.
    if len({path.stem for path in paths}) == 1:
        paths = [path for path in paths if path.suffix == ".ts"] or paths
    if len(paths) > 1:
        raise InputError(f"{paths[0]} and {paths[1].name} are the same split. Name one of them.")
    return paths[0]


def _name_unused(folder: Path, parts: dict[str, Path], splits: Splits) -> None:
    """The files that a table lists are used too, and so are their folders."""
    listed = (inputs_of(split).paths for split in splits if split)
    images = {Path(x) for paths in listed if paths is not None for x in paths if isinstance(x, str)}
    used = {*parts.values(), *images, *(x for part in parts.values() for x in _shards_of(part))}
    for parent in {image.parent for image in images}:
        used.update([parent, *parent.parents])
    unused = [entry for entry in entries(folder) if entry not in used]
    note = f"{folder}: {abridged([entry.name for entry in unused])} is no split, and is not read."
    if any(entry.is_dir() for entry in unused):
        warnings.warn(note, stacklevel=2)
    elif unused:
        say(note)
