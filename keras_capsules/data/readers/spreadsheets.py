"""Excel and OpenDocument workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

from keras_capsules._console import say
from keras_capsules._errors import InputError, import_extra
from keras_capsules.data.examples import abridged
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.grids import Grid, Row, check_unpacked_size, to_cell

# A number format that pads with zeros, as those for postcodes do.
_PADDED = re.compile(r"0[0 -]*0")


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
            f"{file} cannot be read as a spreadsheet ({error}). Delete any stray cell far from the "
            "table, and save it again."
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
    name, rows = next(iter(tables.items()), ("", []))
    numbered = (Row(number, list(map(to_cell, row))) for number, row in enumerate(rows, start=1))
    return Grid(numbered, size=len(rows), rows_to_copy=_with_values(file, name, rows))


def _with_two_rows(sheets: dict[str, list[Any]], fewest_cells: int) -> dict[str, list[Any]]:
    return {
        name: rows
        for name, rows in sheets.items()
        if sum(sum(cell != "" for cell in row) >= fewest_cells for row in rows) > 1
    }


def _with_values(file: Path, sheet: str, rows: list[Any]) -> Iterator[Row]:
    is_xlsx = file.suffix.lower() in (".xlsx", ".xlsm")
    shown = _shown_cells(file, sheet, rows) if rows and is_xlsx else {}
    timed = {i for row in rows for i, value in enumerate(row) if isinstance(value, datetime)}
    for number, row in enumerate(rows, start=1):
        values = [shown.get((number, i)) or _as_typed(x, i in timed) for i, x in enumerate(row)]
        yield Row(number, list(map(to_cell, row)), values=values)


def _as_typed(value: Any, is_timed: bool) -> Any:
    """calamine gives 7 as 7.0, an empty cell as an empty text, and a midnight as a date."""
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    if is_timed and type(value) is date:
        return datetime.combine(value, time())
    return None if value == "" else value


def _shown_cells(file: Path, sheet: str, rows: list[Any]) -> dict[tuple[int, int], str]:
    """Errors such as #N/A and numbers such as 00501, which calamine gives as "" and 501."""
    openpyxl = import_extra("openpyxl", "tables", "Answering a workbook")
    shown = {}
    try:
        with file.open("rb") as opened, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(opened, read_only=True, data_only=True)
            for cells in book[sheet].iter_rows(1, len(rows), 1, len(rows[0])):
                for index, cell in enumerate(cells):
                    if cell.data_type == "e" and rows[cell.row - 1][index] == "":
                        shown[cell.row, index] = cell.value
                    elif text := _zero_padded(cell.value, cell.number_format):
                        shown[cell.row, index] = text
    except Exception as error:  # It is stricter than calamine, and has no class of its own.
        warnings.warn(
            f"The formats of {file} cannot be read ({error}), so leading zeros and errors such as "
            "#N/A may be missing from the answered table. Save the workbook again.",
            stacklevel=2,
        )
    return shown


def _zero_padded(value: Any, number_format: str | None) -> str | None:
    if type(value) not in (int, float) or value < 0 or value % 1:
        return None
    if not _PADDED.fullmatch(pattern := re.sub(r'[\\"]', "", number_format or "")):
        return None
    places = pattern.count("0")
    digits = str(int(value)).zfill(places)
    return digits[:-places] + pattern.replace("0", "{}").format(*digits[-places:])
