"""CSV and TSV files, and other lines of cells."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from keras_capsules._errors import InputError
from keras_capsules.data.cells import texts_of
from keras_capsules.data.frames import BLOCK_ROWS
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers import line_lists
from keras_capsules.data.readers.header import Row, find_layout, without_repeated_header
from keras_capsules.data.readers.quotes import Dialect, has_bare_quotes
from keras_capsules.data.tables.forms import is_number
from keras_capsules.data.tables.table import Table, TableStream, check_density
from keras_capsules.data.texts import TextFile

DELIMITERS = "\t,;|"
_BLOCK_CHARACTERS, _THREADS = 2**23, 2
# The first rows decide the delimiter and the header.
_LINES_TO_JUDGE, _CHARACTERS_TO_JUDGE = 200, 2**18
_WITH_COMMA = r"[-+]?\d+,\d+([eE][-+]?\d+)?"
Rows = list[tuple[int, str]]


def read_delimited(file: Path, options: ReadOptions) -> TableStream:
    text = TextFile(file, options)
    start = [line for _, line in _take(enumerate(text), _LINES_TO_JUDGE, _CHARACTERS_TO_JUDGE)]
    if 4 * sum(line.count("\0") for line in start) > sum(map(len, start)):
        raise InputError(
            f"{file} is full of zero bytes. If it is UTF-16 without a byte-order mark, pass "
            "--encoding utf-16-le (`encoding=`)."
        )
    if any(line.strip().lower() == "@data" for line in start) and start[0][:1] in "@#%":
        raise InputError(f"{file} is no plain table. Rename it to end in .ts or .arff.")
    first = next(filter(str.strip, start), "").strip()
    declared = start and re.fullmatch(r'"?sep=(.)"?[,;\t]*[\r\n]+', start[0], re.I)
    delimiter = "\t" if options.delimiter == "tab" else options.delimiter
    delimiter = delimiter or (declared[1] if declared else None)
    if not delimiter and line_lists.is_fasttext(first):
        return line_lists.read_fasttext(file, text)
    lines: Iterable[str] = chain([""], islice(text, 1, None)) if declared else text
    if options.is_recording:  # Its first lines may be titles, which NumPy starts with "# ".
        first = "".join(start[len(start) // 2 :][:1])
        lines = ("#" + line.lstrip("# ") if line[:1] == "#" else line for line in lines)
        if not delimiter and _has_decimal_commas(file, start):
            first, delimiter = first.replace(",", "."), None if " " in first.strip() else ";"
    if not delimiter and (split := line_lists.splitter_for(first, 3 - options.is_recording)):
        dialect, lines = Dialect(file, "\t", False), ("\t".join(split(line)) for line in lines)
    else:
        delimiter = delimiter or _find_delimiter(start, file)
        is_bare = options.quotes is None and delimiter == "\t" and has_bare_quotes(file, text)
        dialect = Dialect(file, delimiter, options.quotes is not False and not is_bare)
    blocks = _blocks(dialect, dialect.rows(lines), options, delimiter, text.code_page)
    return TableStream(map(without_repeated_header, blocks), text.count_lines())


def _has_decimal_commas(file: Path, start: list[str]) -> bool:
    """Whether lines such as `5,25` hold one number. Without a header, they could hold two."""
    lines = [line.strip() for line in start if line.strip()]
    steps = [line for line in lines if re.fullmatch(rf"{_WITH_COMMA}( +{_WITH_COMMA})*", line)]
    if not steps or any("," in line and line not in steps for line in lines):
        return False
    titles = lines[: lines.index(steps[0])]
    if titles or any(re.search(r" |^-0,|,0\d", line) for line in steps):
        return True
    raise InputError(
        f"A row of {file}, such as {steps[0]!r}, may be two numbers, or one with a decimal comma. "
        "For two, pass --delimiter , (`delimiter=`), and for one, --delimiter ';'."
    )


def _blocks(
    dialect: Dialect,
    rows: Iterator[tuple[int, str]],
    options: ReadOptions,
    delimiter: str | None,
    encoding: str | None,
) -> Iterator[Table]:
    file, block = dialect.file, _take(rows, BLOCK_ROWS, _CHARACTERS_TO_JUDGE)
    widths = [dialect.width(row) for _, row in block]
    columns = [x.to_pylist() for x in _parse(dialect, block, max(widths, default=1))[0].columns]
    cells = zip(block, zip(*columns, strict=True), widths, strict=True)
    head = [Row(number, row[:width]) for (number, _), row, width in cells]
    if options.quotes is None:
        dialect.refuse_swallowed_rows(block, lambda index: [*map(str.strip, columns[index])])
    names, has_header, start = find_layout(file, head, options, delimiter)
    width, block = len(names), [row for row in block if row[0] >= start]
    # A spreadsheet that has cut some texts gives all the other rows empty cells.
    ends = [row.cells[width:] for row in head if len(row.cells) > 1 and row.number >= start]
    is_padded = len(set(map(len, ends))) == 1 and any(end and not any(end) for end in ends)

    def table(block: Rows) -> Table:
        block = [row for row in block if width == 1 or row[1].strip(" ")]
        cells, overflow = _parse(dialect, block, width, is_padded)
        if options.quotes is None:
            dialect.refuse_swallowed_rows(
                block,
                lambda i: [*texts_of(cells[i]), *map(str.strip, columns[i])] if i < width else [],
            )
        numbers = np.array([number for number, _ in block], int)
        cells = cells.rename_columns(names)
        return Table(cells, numbers, file, has_header, delimiter, overflow, encoding)

    yield table(block)
    waiting: deque[Future[Table]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:  # Arrow parses while further lines are read.
        while block := _take(rows, BLOCK_ROWS, _BLOCK_CHARACTERS):
            waiting.append(pool.submit(table, block))
            if len(waiting) > _THREADS:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)


def _parse(
    dialect: Dialect, block: Rows, width: int, is_padded: bool = False
) -> tuple[Any, dict[int, str]]:
    """Returns (the cells, the `Table.overflow`). Rows that are too short get empty cells."""
    with suppress(pa.ArrowInvalid):  # Some row has more cells or fewer.
        return _read_csv(dialect, [row for _, row in block], width), {}
    mark = dialect.delimiter
    widths = [dialect.width(row) for _, row in block]
    check_density(dialect.file, len(block), width, sum(widths))
    cell, rows, overflow = dialect.cell, [], {}
    fitting = re.compile(f"(?:{cell}{re.escape(mark)}){{{width - 1}}}({cell})")
    for (number, row), own in zip(block, widths, strict=True):
        if own > width and (found := fitting.match(row)):
            if row[found.end() :].strip(f'{mark} "'):
                is_cut = is_padded or own != row.count(mark) + 1
                overflow[number] = _as_one_text(dialect, row[found.start(1) :], is_cut)
            row = found[0]
        rows.append(row + mark * (width - own))
    return _read_csv(dialect, rows, width), overflow


def _read_csv(dialect: Dialect, rows: list[str], width: int) -> Any:
    names, mark = list(map(str, range(width))), dialect.delimiter
    rows = [mark.join(names), *map(dialect.without_spaces_before_quotes, rows), ""]
    content = "\n".join(rows).encode()
    return pyarrow.csv.read_csv(
        pa.py_buffer(content),
        pyarrow.csv.ReadOptions(block_size=len(content) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=mark,
            quote_char=dialect.is_quoted and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        ),
    )


def _as_one_text(dialect: Dialect, cells: str, is_cut: bool) -> str:
    """They are kept as they are written, unless a program has taken them for cells before."""
    mark = re.escape(dialect.delimiter)
    if dialect.is_quoted and (is_cut or cells.startswith('"')):
        unspaced = re.sub(f"{dialect.quoted.pattern}|(?<![^{mark}]) +", r"\1", cells)
        cells = dialect.quoted.sub(lambda cell: cell[1][1:-1].replace('""', '"'), unspaced)
    return cells.rstrip(f"{dialect.delimiter} ")


def _take(rows: Iterator[tuple[int, str]], most: int, most_characters: int) -> Rows:
    """A few rows at least, however long they are."""
    block = []
    for row in islice(rows, most):
        block.append(row)
        most_characters -= len(row[1])
        if most_characters < 0 and len(block) > 30:
            break
    return block


def _find_delimiter(lines: list[str], file: Path) -> str:
    fits = {delimiter: _fit("".join(lines), Dialect(file, delimiter)) for delimiter in DELIMITERS}
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and best[0] != "\t":  # Texts seldom hold tabs.
        raise InputError(
            f"Row 1 of {file}, like the rows below it, could be parted by {best[0]!r} or by "
            f"{best[1]!r}. Choose with --delimiter (`delimiter=`)."
        )
    return best[0]


def _fit(start: str, dialect: Dialect) -> tuple[float, ...]:
    """How well a delimiter cuts the first rows: evenly, outside quotes, and round numbers."""
    outside = dialect.quoted.sub("0", start)
    rows = [*filter(any, (line.split(dialect.delimiter) for line in re.split("[\r\n]", outside)))]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return (0,)
    are_numbers = np.mean([*map(is_number, islice(chain.from_iterable(rows), 2000))]) > 0.75
    return max(widths.values()) / len(rows), -outside.count('"'), bool(are_numbers)
