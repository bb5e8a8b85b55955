"""Images that a table holds in its cells: the bytes of a file, alone or with its path."""

import io
from contextlib import suppress

import pyarrow as pa
from PIL import Image

from keras_capsules.data.pictures import HeldPicture
from keras_capsules.data.tables.table import Table


def holds_pictures(table: Table, column: int) -> bool:
    """Bytes may be a text too, so those must start as an image does."""
    cells = table.cells.column(column)
    if pa.types.is_struct(cells.type):
        return {field.name for field in cells.type} == {"bytes", "path"}
    if cells.type in (pa.binary(), pa.large_binary()):
        for cell in cells.slice(0, 20).to_pylist():
            with suppress(OSError, Image.DecompressionBombError), Image.open(io.BytesIO(cell)):
                return True
    return False


def pictures_in(table: Table, column: int) -> list[HeldPicture | str]:
    """A cell without bytes gives its path, which is empty if it has none."""
    found: list[HeldPicture | str] = []
    for row, cell in enumerate(table.cells.column(column).to_pylist()):
        content, path = (cell["bytes"], cell["path"]) if isinstance(cell, dict) else (cell, None)
        found.append(HeldPicture(table.place(row), content) if content else path or "")
    return found
