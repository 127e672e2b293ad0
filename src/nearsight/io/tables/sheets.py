"""The sheets of an Excel or OpenDocument workbook, and the tables on them."""

import os
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import polars as pl

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.notes import note
from nearsight.core.pool import interrupts_held
from nearsight.io.tables.columns import HEAD_LINES, Columns, FlagAdviceError, Header, count_known
from nearsight.io.tables.table import MAX_COLUMNS, Table, check_limit, existing_file, reading
from nearsight.io.tables.workbook_parts import (
    MAX_WORKBOOK_CELLS,
    Faults,
    address,
    check_size,
    failed_formulas,
)

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HEAD_COLUMNS = 60


@dataclass(frozen=True, kw_only=True, eq=False)
class Sheet:
    """A sheet's cells, from its first row and its first column that is not empty.

    `numbers` is NaN where a cell holds none. As text, a number has only nine decimals.
    """

    path: Path
    name: str
    texts: pl.DataFrame
    numbers: Floats
    first_column: int

    @cached_property
    def head(self) -> list[list[str]]:
        """The top left cells, among which a header must begin."""
        rows = self.texts[:HEAD_LINES, :_HEAD_COLUMNS].iter_rows()
        return [[(cell or "").strip() for cell in row] for row in rows]

    @cached_property
    def _words(self) -> list[set[str]]:
        """What each of the top rows holds besides numbers."""
        cells, is_word = self.texts.head(HEAD_LINES).to_numpy(), np.isnan(self.numbers[:HEAD_LINES])
        return [set(row[own]) - {None} for row, own in zip(cells, is_word, strict=True)]

    def known_roles(self, columns: Columns) -> tuple[int, int]:
        """Return the most roles that a row names, and the first row to name them."""
        are_long = [sum(map(bool, row)) > 1 for row in self.head]
        counts = [count_known(words, columns) for words in self._words]
        row = max(range(len(counts)), key=lambda row: (are_long[row], counts[row]))
        return counts[row], row

    def table(self, columns: Columns, corner: tuple[int, int] | None = None) -> "SheetTable":
        """Return the table with a given top left cell, or else under the row that names roles."""
        row, first = corner or (self.known_roles(columns)[1], 0)
        body = self.texts[row + 1 :, first:]
        body.columns = list(map(str, range(body.width)))
        names = [(cell or "").strip() for cell in self.texts.row(row)[first:]]
        header = Header(f"{self.path}, sheet {self.name!r}", names, columns)
        return SheetTable(
            header=header,
            rows=body.lazy(),
            first_line=row + 2,
            sheet=self,
            corner=(row, first),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class SheetTable(Table):
    """A table on a sheet, with its header's first cell at `corner`."""

    sheet: Sheet
    corner: tuple[int, int]

    def stored_numbers(self, column: int) -> Floats | None:
        return self.sheet.numbers[self.corner[0] + 1 :, self.corner[1] + column]

    def holds_text(self, column: int) -> bool:
        return bool(self._text_counts[column])

    @cached_property
    def _text_counts(self) -> Ints:
        row, first = self.corner[0] + 1, self.corner[1]
        blanks = np.array(self.sheet.texts[row:, first:].null_count().row(0))
        return np.isnan(self.sheet.numbers[row:, first:]).sum(axis=0) - blanks

    def note_numbers_outside(self) -> None:
        """Name the numbers above the header or to its left, which no column accounts for."""
        row, first = self.corner
        outside = ~np.isnan(self.sheet.numbers)
        outside[row:, first:] = False
        cells = [address(at, self.sheet.first_column + to) for at, to in np.argwhere(outside)]
        if cells:
            note(f"{self.header.source} has numbers outside its table, not used: {show(cells)}")

    def place(self, row: int, column: int | None = None) -> str:
        row += self.corner[0] + 1
        if column is None:
            return f"{self.header.source}, row {row + 1}"
        cell = address(row, self.sheet.first_column + self.corner[1] + column)
        return f"{self.header.source}, cell {cell}"


def is_workbook(source: object) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return is_path and Path(source).suffix.lower() in WORKBOOK_SUFFIXES  # type: ignore[arg-type]


def read_sheets(source: Any, only: str | None = None) -> list[Sheet]:
    """Load the sheets that are not empty, or `only` the one with that name."""
    import fastexcel

    path = existing_file(source)
    with _reading_workbook(path), ThreadPoolExecutor(1) as helper:
        check_size(path, only)
        # Each sheet is read as text, and as numbers. Newer formats parse it anew each time.
        is_parsed_once = path.suffix.lower() in (".ods", ".xls")
        with interrupts_held():
            faults = helper.submit(failed_formulas, path, only)
            if not is_parsed_once:
                stored = helper.submit(lambda: _stored_numbers(fastexcel.read_excel(path), only))
        book = fastexcel.read_excel(path)
        if only is not None and only not in book.sheet_names:
            raise InputError(f"{path} has no sheet {only!r}; it has {show(book.sheet_names)}")
        texts, cells = [], 0
        for name in book.sheet_names if only is None else [only]:
            loaded = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            cells += loaded.height * loaded.width
            check_limit(path, cells, MAX_WORKBOOK_CELLS, "cells")
            check_limit(f"{path}, sheet {name!r},", loaded.width, MAX_COLUMNS, "columns")
            if loaded.width:
                texts.append((name, loaded.to_polars(), loaded.selected_columns[0].absolute_index))
        if is_parsed_once:
            numbers = _stored_numbers(book, only)
        with interrupts_held():
            if not is_parsed_once:
                numbers = stored.result()
            failed = faults.result()
    sheets = [_sheet(path, *own, numbers[own[0]], failed.get(own[0], {})) for own in texts]
    if not sheets:
        raise InputError(
            f"{path} is empty" if only is None else f"{path}, sheet {only!r}, is empty"
        )
    return sheets


def table_sheet(sheets: list[Sheet], columns: Columns) -> Sheet:
    """Return the one sheet that names the most roles."""
    scores = [sheet.known_roles(columns)[0] for sheet in sheets]
    # Three roles make a table of transitions, so a sheet with more has no better claim.
    best = [sheet for sheet, n in zip(sheets, scores, strict=True) if n >= min(max(scores), 4)]
    if len(best) > 1:
        raise FlagAdviceError.of(
            f"{best[0].path} has several sheets that could be the table: "
            f"{show([sheet.name for sheet in best])}",
            "give --sheet NAME (sheet= in Python)",
            "save the one you mean in a file of its own",
        )
    return best[0]


def note_other_sheets(sheets: list[Sheet], used: list[Sheet | None]) -> None:
    if others := [sheet.name for sheet in sheets if sheet not in used]:
        note(f"these sheets of {sheets[0].path} are not used: {show(others)}")


def _stored_numbers(book: Any, only: str | None) -> dict[str, pl.DataFrame]:
    return {
        name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
        for name in book.sheet_names
        if only in (None, name)
    }


def _sheet(
    path: Path,
    name: str,
    texts: pl.DataFrame,
    first_column: int,
    stored: pl.DataFrame,
    faults: Faults,
) -> Sheet:
    numbers = stored.to_numpy(writable=True, order="fortran")
    # Dates and truth values are stored as numbers too, but are spelled with a colon or an e.
    spelled = pl.concat(texts.get_columns()).str.contains_any([":", "ue", "se"])
    numbers[spelled.fill_null(False).to_numpy().reshape(numbers.shape, order="F")] = np.nan
    by_column: dict[int, dict[int, str]] = {}
    for (row, column), text in faults.items():
        if row < texts.height and 0 <= column - first_column < texts.width:
            by_column.setdefault(column - first_column, {})[row] = text
    for column, shown in by_column.items():
        texts.replace_column(column, texts[:, column].scatter(list(shown), list(shown.values())))
    return Sheet(path=path, name=name, texts=texts, numbers=numbers, first_column=first_column)


@contextmanager
def _reading_workbook(path: Path) -> Iterator[None]:
    from fastexcel import FastExcelError

    try:
        with reading(path):
            yield
    except (FastExcelError, zipfile.BadZipFile, ParseError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"cannot read {path} as a workbook; it may be damaged, locked with a password, "
            f"or another kind of file under that name ({cause})"
        ) from None
