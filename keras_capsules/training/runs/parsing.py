"""Reading a versioned JSON file into a checked record."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from keras_capsules._errors import InputError

Json = dict[str, Any]
# The first takes the content of format 1 to that of format 2, and so on.
Migrations = Sequence[Callable[[Json], Json]]
RecordType = TypeVar("RecordType")
_MOST_FAULTS_NAMED = 3


def parse(
    text: bytes, file: Path, record_type: type[RecordType], migrations: Migrations
) -> RecordType:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged(file, f"it is not readable JSON: {error}") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise damaged(file, "it has no `format_version`")
    if version > len(migrations) + 1:
        raise InputError(
            f"{file} has format version {version}, but this release reads up to "
            f"{len(migrations) + 1}. Upgrade keras-capsules."
        )
    try:
        for migrate in migrations[version - 1 :]:
            content = migrate(content)
        return _adapter(record_type).validate_python(content)
    except ValidationError as error:
        raise damaged(file, _faults(error)) from None
    except (KeyError, TypeError, AttributeError) as error:  # From a migration.
        raise damaged(file, f"it is not of format {version}: {error!r}") from None


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _faults(error: ValidationError) -> str:
    missing, wrong = [], []
    for fault in error.errors():
        place = f"`{'.'.join(map(str, fault['loc'][:2]))}`" if fault["loc"] else "its content"
        if fault["type"] == "missing" and len(fault["loc"]) <= 2:
            missing.append(place)
        else:
            wrong.append(f"{place} is wrong: {fault['msg'].removeprefix('Value error, ')}")
    lacks = [f"it lacks {', '.join(missing)}"] if missing else []
    return "; ".join(wrong[:_MOST_FAULTS_NAMED] + lacks)


def damaged(file: Path, cause: object) -> InputError:
    return InputError(f"{file} is damaged ({cause}). Restore it from a copy, or train again.")
