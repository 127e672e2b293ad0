"""Opening a file or a data frame as a table, without reading its rows yet."""

import csv
import gzip
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.notes import note
from nearsight.io.tables.columns import HEAD_LINES, Columns, Header, header_score, is_number
from nearsight.io.tables.table import (
    MAX_COLUMNS,
    MAX_ROWS,
    WORKBOOK_SUFFIXES,
    Table,
    check_limit,
    existing_file,
    is_workbook,
    opener,
    reading,
    suffix_of,
)

MAX_TEXT_BYTES = 4 * 10**9
_HEAD_CHARACTERS = 2**20
_SEPARATORS = ",;\t|"
# A cell between runs of spaces, which may be quoted.
_SPACED_CELL = r'"[^"]*"|\S+'
_BEST_GZIP_RATIO = 1032
_PARQUET = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".gz", *_PARQUET, *WORKBOOK_SUFFIXES)


def open_table(source: Any, columns: Columns | None = None, sheet: str | None = None) -> Table:
    """Open a CSV or Parquet file, a sheet of a workbook, a frame, or a mapping of columns.

    Those of `columns` that the table lacks are left for `Header.check_named` to refuse.
    """
    columns = columns or {}
    if not isinstance(columns, Mapping):
        raise InputError(f"columns must map roles to names, as {{'reward': 'gain'}}, got {columns}")
    if isinstance(source, Table):
        if columns == source.header.columns:
            return source
        return replace(source, header=Header(source.header.source, source.header.names, columns))
    if is_workbook(source):
        from nearsight.io.tables.sheets import only_table, read_sheets

        return only_table(read_sheets(source, sheet), columns)
    if sheet is not None:
        raise InputError("a sheet can be named only in a workbook, such as an .xlsx or .ods file")
    if suffix_of(source) not in (None, *_PARQUET):
        with reading(source):
            return _open_text(existing_file(source), columns)
    from nearsight.io.tables.frames import frame_table

    if suffix_of(source) is None:
        return frame_table(source, columns)
    with reading(path := existing_file(source)):
        return frame_table(pl.scan_parquet(path.absolute(), glob=False), columns, str(path))


def _open_text(path: Path, columns: Columns) -> Table:
    size = _text_size_bound(path)
    with opener(path)(path, "rt", encoding="utf-8-sig", newline="") as file:
        head = [file.readline(_HEAD_CHARACTERS) for _ in range(HEAD_LINES)]
    line, separator, names = _find_header(head, columns)
    if not names:
        raise InputError(f"{path} is empty; it needs a line of column names, then the rows")
    check_limit(path, len(names), MAX_COLUMNS, "columns")
    # Titles are skipped in silence, but not a line with a cell that is a number.
    above = [n + 1 for n in range(line) if any(map(is_number, _split(head[n], separator)))]
    if above:
        note(f"these lines of {path} are above its header, and are not used: {show(above)}")
    line_end = "\r" if head[line].endswith("\r") else "\n"
    scan = partial(
        pl.scan_csv,
        path.absolute(),
        glob=False,
        has_header=False,
        eol_char=line_end,
        skip_lines="".join(head[:line]).count(line_end) + 1,
        missing_columns="insert",
        truncate_ragged_lines=True,
        raise_if_empty=False,
    )
    schema = {str(column): pl.String for column in range(len(names) + 1)}
    if separator == " ":
        _check_spaced(path, head, line)
        cells = pl.col("line").str.extract_all(_SPACED_CELL)
        lines = scan(separator="\0", quote_char=None, schema={"line": pl.String}).select(cells)
        parts = (pl.col("line").list.get(int(n), null_on_oob=True).alias(n) for n in schema)
        rows = lines.select(part.str.strip_chars('"') for part in parts)
    else:
        rows = scan(separator=separator, schema=schema)
        if any(f'{separator} "' in text for text in head):  # Polars keeps quotes after a space
            rows = rows.select(pl.all().str.replace(r'^ +"(.*)" *$', "${1}"))
    table = Table(
        header=Header(str(path), names, columns),
        rows=rows,
        first_line=line + 2,
        separator=separator,
        expects_commas=separator == ";",
    )
    if size > MAX_ROWS * len(names):  # each cell takes a byte or more
        check_limit(path, table.collect(rows.select(pl.len())).item(), MAX_ROWS, "rows")
    return table


def _find_header(head: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """Pick the first line, and the separator, that name the most roles."""

    def best(separators: str) -> tuple[int, tuple[int, str, list[str]]]:
        splits = [
            (n, sign, _split(text, sign)) for n, text in enumerate(head) for sign in separators
        ]
        scores = [
            (header_score(names, columns) * (len(names) > 1), len(names)) for *_, names in splits
        ]
        return max(scores)[0], splits[scores.index(max(scores))]

    known, header = best(_SEPARATORS)
    # Titles and labels hold spaces too, so those count only where no other sign divides the names.
    if not known:
        known, spaced = best(" ")
        if known > 1 and not any(map(head[spaced[0]].count, ",;|")):
            return spaced
    return header


def _split(line: str, separator: str) -> list[str]:
    """Return a line's cells, up to the last that is filled."""
    if separator == " ":
        return [cell.strip('"') for cell in re.findall(_SPACED_CELL, line)]
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _check_spaced(path: Path, head: list[str], header: int) -> None:
    """Spaces cannot mark an empty cell, so every line must have as many cells as the header."""
    counts = [len(_split(text, " ")) for text in head]
    for line, count in enumerate(counts[header:], header + 1):
        if count not in (0, counts[header]):
            raise InputError(
                f"{path} seems to be separated by spaces, but line {line} has {count} cells under "
                f"{counts[header]} names; separate the columns by commas or tabs"
            )


def _text_size_bound(path: Path) -> int:
    size = path.stat().st_size
    if opener(path) is gzip.open:
        size *= _BEST_GZIP_RATIO
        if size > MAX_ROWS:
            with gzip.open(path) as file:
                size = file.seek(MAX_TEXT_BYTES + 1)  # unpacks without keeping anything
    check_limit(path, size, MAX_TEXT_BYTES, "bytes of text")
    return size
