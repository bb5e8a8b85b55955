"""Excel and OpenDocument workbooks."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from keras_capsules._console import say
from keras_capsules._errors import InputError, import_extra
from keras_capsules.data.examples import abridged
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.grids import Grid, Row, check_unpacked_size, to_cell


def read_spreadsheet(file: Path, options: ReadOptions) -> Grid:
    calamine = import_extra("python_calamine", "tables", "Reading spreadsheets")
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:  # An .xls file is none.
        check_unpacked_size(file, sum(member.file_size for member in archive.infolist()))
    try:
        book = calamine.CalamineWorkbook.from_path(str(file))
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            for sheet in book.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
        }
    except calamine.CalamineError as error:
        raise InputError(
            f"{file} cannot be read as a spreadsheet ({error}). Save it again."
        ) from None
    tables = _with_two_rows(sheets, 2) or _with_two_rows(sheets, 1)
    if len(tables) > 1:
        raise InputError(
            f"{file} has tables on the sheets {', '.join(map(repr, tables))}. "
            "Save the one to read as a file of its own."
        )
    # A sheet that is missing from `sheets` is hidden.
    if others := [
        name for name in book.sheet_names if name not in tables and sheets.get(name, True)
    ]:
        say(f"{file}: the sheet {abridged(others)} is hidden or holds no table, and is not read.")
    rows: list[Any] = next(iter(tables.values()), [])
    numbered = (
        Row(number, list(map(to_cell, row)), values=list(map(_as_typed, row)))
        for number, row in enumerate(rows, start=1)
    )
    return Grid(numbered, size=len(rows))


def _with_two_rows(sheets: dict[str, list[Any]], fewest_cells: int) -> dict[str, list[Any]]:
    return {
        name: rows
        for name, rows in sheets.items()
        if sum(sum(cell != "" for cell in row) >= fewest_cells for row in rows) > 1
    }


def _as_typed(value: Any) -> Any:
    """Spreadsheets store 7 as 7.0, and give an empty cell as an empty text."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if value == "" else value
