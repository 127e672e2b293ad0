"""The sheets of an Excel or OpenDocument workbook, and the tables on them."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import call
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import fastexcel
import numpy as np
import polars as pl

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.notes import note
from nearsight.core.pool import Pool
from nearsight.io.tables.columns import HEAD_LINES, Columns, FlagAdviceError, Header, header_score
from nearsight.io.tables.table import MAX_COLUMNS, Table, check_limit, existing_file, reading
from nearsight.io.tables.workbook_parts import (
    MAX_WORKBOOK_CELLS,
    Marks,
    address,
    check_size,
    sheet_marks,
)

_HEAD_COLUMNS = 60
_WITH_COMMA = r"^\s*[-+−]?[\d. ]*\d,\d[\d.,]*\s*%?\s*$"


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
    marks: Marks
    expects_commas: bool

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
        counts = [header_score(words, columns) for words in self._words]
        row = max(range(len(counts)), key=lambda row: (are_long[row], counts[row]))
        return counts[row], row

    def table(self, columns: Columns, corner: tuple[int, int] | None = None) -> "SheetTable":
        """Return the table with a given top left cell, or else under the row that names roles."""
        row, first = corner or (self.known_roles(columns)[1], 0)
        texts, numbers = self._unmerged(row + 1, first)
        body = texts[row + 1 :, first:]
        body.columns = list(map(str, range(body.width)))
        names = [(cell or "").strip() for cell in texts.row(row)[first:]]
        return SheetTable(
            header=Header(f"{self.path}, sheet {self.name!r}", names, columns),
            rows=body.lazy(),
            first_line=row + 2,
            expects_commas=self.expects_commas,
            failures=set(self.marks.failures.values()),
            sheet=self,
            corner=(row, first),
            texts=body,
            numbers=numbers[row + 1 :, first:],
        )

    def _unmerged(self, top: int, left: int) -> tuple[pl.DataFrame, Floats]:
        """Copy each merged cell of a table's body into all the cells that it covers."""
        merges = [merge for merge in self.marks.merges if merge[0] >= top]
        if not merges:
            return self.texts, self.numbers
        sources = np.arange(self.numbers.size).reshape(self.numbers.shape, order="F")
        for row, column, last_row, last_column in merges:
            first, last = column - self.first_column, last_column - self.first_column
            # What spreads sideways from the first column is a remark or a total's label.
            if left <= first < self.texts.width and row < self.texts.height:
                last = first if first == left else last
                sources[row : last_row + 1, first : last + 1] = sources[row, first]
        cells = pl.concat(self.texts.get_columns())
        texts = pl.DataFrame({str(n): cells.gather(own) for n, own in enumerate(sources.T)})
        return texts, self.numbers.ravel(order="F")[sources]


@dataclass(frozen=True, kw_only=True, eq=False)
class SheetTable(Table):
    """A table on a sheet, with its header's first cell at `corner`."""

    sheet: Sheet
    corner: tuple[int, int]
    texts: pl.DataFrame
    numbers: Floats

    def stored_numbers(self, column: int) -> Floats | None:
        return self.numbers[:, column]

    def holds_text(self, column: int) -> bool:
        return bool(self._text_counts[column])

    @cached_property
    def _text_counts(self) -> Ints:
        return np.isnan(self.numbers).sum(axis=0) - self.texts.null_count().row(0)

    def numbers_outside(self) -> list[str]:
        """Return the cells of numbers above the header or to its left, which no column has."""
        sheet, (row, first) = self.sheet, self.corner
        outside = ~np.isnan(sheet.numbers)
        outside[row:, first:] = False
        found = np.argwhere(outside)
        return [f"{sheet.name}!{address(at, sheet.first_column + to)}" for at, to in found]

    def place(self, row: int, column: int | None = None) -> str:
        row += self.corner[0] + 1
        if column is None:
            return f"{self.header.source}, row {row + 1}"
        cell = address(row, self.sheet.first_column + self.corner[1] + column)
        return f"{self.header.source}, cell {cell}"


def read_sheets(source: Any, only: str | None = None) -> list[Sheet]:
    """Load the sheets that are not empty, or `only` the one with that name."""
    path = existing_file(source)
    with _reading_workbook(path), Pool(2) as pool:
        check_size(path, only)
        book = fastexcel.read_excel(path)
        if only is not None and only not in book.sheet_names:
            raise InputError(f"{path} has no sheet {only!r}; it has {show(book.sheet_names)}")
        names = book.sheet_names if only is None else [only]
        # Text loses digits, so the sheets are loaded again as numbers. The older formats are parsed
        # on opening. The newer are parsed at each load, which another thread does meanwhile.
        # One parse into Python objects, as python-calamine offers, costs as much as these two.
        is_parsed = path.suffix.lower() in (".ods", ".xls")
        tasks: list[Any] = [partial(sheet_marks, path, only)]
        tasks += [lambda: _load(fastexcel.read_excel(path), path, names, "float")] * (not is_parsed)
        others = pool.map(call, tasks)
        texts, marks = _load(book, path, names, "string"), next(others)
        stored = _load(book, path, names, "float") if is_parsed else next(others)
        # fastexcel turns the text 1.250 into 1.25. That matters only beside decimal commas, and a
        # load as truth values then shows which cells are text, since it leaves those out.
        has_commas = any(_has_commas(own) for own, _ in texts.values())
        truths = _load(book, path, names, "boolean") if has_commas else {}
    sheets = []
    for name, (cells, first_column) in texts.items():
        numbers = stored[name][0].to_numpy(writable=True, order="fortran")
        # Dates and truth values are stored as numbers too, but are spelled with a colon or an e.
        is_text = pl.concat(cells.get_columns()).str.contains_any([":", "ue", "se"])
        if has_commas:
            is_text |= pl.concat(truths[name][0].get_columns()).is_null()
        numbers[is_text.fill_null(False).to_numpy().reshape(numbers.shape, order="F")] = np.nan
        sheet = Sheet(
            path=path,
            name=name,
            texts=cells,
            numbers=numbers,
            first_column=first_column,
            marks=marks.get(name, Marks({}, [])),
            expects_commas=has_commas,
        )
        sheets.append(_with_failures(sheet))
    if not sheets:
        raise InputError(
            f"{path} is empty" if only is None else f"{path}, sheet {only!r}, is empty"
        )
    return sheets


def only_table(sheets: list[Sheet], columns: Columns) -> SheetTable:
    """Return the table of the one sheet that holds one, and name what else is not used."""
    chosen = table_sheet(sheets, columns)
    note_other_sheets(sheets, [chosen])
    table = chosen.table(columns)
    note_numbers_outside(table)
    return table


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


def note_numbers_outside(*tables: SheetTable) -> None:
    if cells := [cell for table in tables for cell in table.numbers_outside()]:
        path = tables[0].sheet.path
        note(f"these numbers in {path} are outside any table, and are not used: {show(cells)}")


def _load(
    book: Any, path: Path, names: list[str], kind: str
) -> dict[str, tuple[pl.DataFrame, int]]:
    """Load each sheet that is not empty as one kind of cell, with the column where it begins."""
    sheets, cells = {}, 0
    for name in names:
        loaded = book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)
        cells += loaded.height * loaded.width
        check_limit(path, cells, MAX_WORKBOOK_CELLS, "cells")
        check_limit(f"{path}, sheet {name!r},", loaded.width, MAX_COLUMNS, "columns")
        if loaded.width:
            sheets[name] = loaded.to_polars(), loaded.selected_columns[0].absolute_index
    return sheets


def _has_commas(texts: pl.DataFrame) -> bool:
    cells = pl.concat(texts.get_columns())
    return cells.filter(cells.str.contains(",", literal=True)).str.contains(_WITH_COMMA).any()


def _with_failures(sheet: Sheet) -> Sheet:
    """Put the text of each failed formula in its cell, so that whatever reads it is stopped."""
    failures = sheet.marks.failures
    if not failures:
        return sheet
    more = max(0, max(failures)[0] + 1 - sheet.texts.height)
    texts = pl.concat([sheet.texts, sheet.texts.clear(more)])
    numbers = np.pad(sheet.numbers, ((0, more), (0, 0)), constant_values=np.nan)
    by_column: dict[int, dict[int, str]] = {}
    for (row, column), text in failures.items():
        by_column.setdefault(column - sheet.first_column, {})[row] = text
    for column in by_column.keys() & range(texts.width):
        rows, shown = list(by_column[column]), list(by_column[column].values())
        texts.replace_column(column, texts[:, column].scatter(rows, shown))
        numbers[rows, column] = np.nan
    return replace(sheet, texts=texts, numbers=numbers)


@contextmanager
def _reading_workbook(path: Path) -> Iterator[None]:
    try:
        with reading(path):
            yield
    except (fastexcel.FastExcelError, zipfile.BadZipFile, ParseError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"cannot read {path} as a workbook; it may be damaged, locked with a password, "
            f"or another kind of file under that name ({cause})"
        ) from None
