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
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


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
        faults = map(_describe, error.errors()[:_MOST_FAULTS_NAMED])
        raise damaged(file, "; ".join(faults)) from None
    except (KeyError, TypeError, AttributeError) as error:  # From a migration.
        raise damaged(file, f"it is not of format {version}: {error!r}") from None


def _describe(fault: Any) -> str:
    place = f"`{'.'.join(map(str, fault['loc'][:2]))}`" if fault["loc"] else "its content"
    return f"{place}: {fault['msg'].removeprefix('Value error, ')}"


def damaged(file: Path, cause: object) -> InputError:
    return InputError(f"{file} is damaged ({cause}). Restore it from a copy, or train again.")
