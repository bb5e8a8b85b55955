"""Excel and OpenDocument workbooks."""

import re
import warnings
import zipfile
from contextlib import suppress
from datetime import date, datetime, time
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from keras_capsules._console import say
from keras_capsules._errors import InputError, import_extra
from keras_capsules.data.cells import as_text, column_of
from keras_capsules.data.examples import abridged
from keras_capsules.data.frames import BLOCK_ROWS
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.header import Row, find_layout, without_repeated_header
from keras_capsules.data.tables.table import Table, TableStream, check_unpacked_size

# A number format that pads with zeros, as those for postcodes do.
_PADDED = re.compile(r"0[0 -]*0")
_ROWS_TO_JUDGE = 1000


def read_spreadsheet(file: Path, options: ReadOptions) -> TableStream:
    calamine = import_extra("python_calamine", "tables", "Reading spreadsheets")
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:  # An .xls file is none.
        check_unpacked_size(file, sum(member.file_size for member in archive.infolist()))
    try:
        book = calamine.CalamineWorkbook.from_path(str(file))
        named = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = {
            sheet.name: named(sheet.name).to_python(skip_empty_area=False)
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
    return _stream(file, name, rows, options)


def _stream(file: Path, sheet: str, rows: list[Any], options: ReadOptions) -> TableStream:
    head = [Row(n, list(map(as_text, row))) for n, row in enumerate(rows[:_ROWS_TO_JUDGE], 1)]
    names, has_header, start = find_layout(file, head, options)
    numbered, body = range(start, len(rows) + 1), rows[start - 1 :]
    if has_header:
        names += [""] * (len(rows[0]) - len(names))
    width = len(names)
    overflow = {n: "" for n, row in zip(numbered, body, strict=True) if set(row[width:]) - {""}}
    columns = [column_of([_as_typed(row[i], False) for row in body]) for i in range(width)]
    whole = Table(pa.table(columns, names), np.array(numbered), file, has_header, overflow=overflow)
    whole = without_repeated_header(whole)

    @cache
    def as_shown() -> Any:
        is_xlsx = file.suffix.lower() in (".xlsx", ".xlsm")
        shown, kept, columns = _shown_cells(file, sheet, rows) if is_xlsx else {}, whole.rows, []
        for index in range(width):
            is_timed = any(isinstance(row[index], datetime) for row in body)
            cells = [shown.get((n, index)) or _as_typed(rows[n - 1][index], is_timed) for n in kept]
            columns.append(column_of(cells))
        return pa.table(columns, names)

    def to_copy(block: Table) -> Any:
        return as_shown().take(np.searchsorted(whole.rows, block.rows))

    turns = np.arange(len(whole)) // BLOCK_ROWS
    blocks = (whole.where(turns == turn) for turn in range(turns.max(initial=0) + 1))
    return TableStream(blocks, len(whole), to_copy=to_copy)


def _with_two_rows(sheets: dict[str, list[Any]], fewest_cells: int) -> dict[str, list[Any]]:
    return {
        name: rows
        for name, rows in sheets.items()
        if sum(sum(cell != "" for cell in row) >= fewest_cells for row in rows) > 1
    }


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
