"""A table whose rows have not been read, and the words that locate a cell in it."""

import csv
import gzip
import os
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from nearsight.core.aliases import Floats, Label
from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.notes import note
from nearsight.io.tables.columns import Header

MAX_ROWS = 100_000_000
MAX_COLUMNS = 10_000
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 20_000, 100


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """Rows that have not been read.

    Attributes
    ----------
    rows
        Column i is named ``str(i)``, since the user's names may repeat or be empty.
        A text file has one more column, for any cell beyond its header.
    first_line
        In a text file or a sheet, the line of row 0. None where cells have types of their own.
    expects_commas
        Whether decimal commas are likely enough that 1.250 may not be taken for a plain number.
    failures
        The texts that stand in the cells of a sheet's failed formulas.
    group
        What notes call this table and others of its layout, so that a repeated note is made once.
    originals
        Labels that Polars holds as text but the user gave as something else.
    categories
        The labels in order, for the columns that declare one, by name.
    """

    header: Header
    rows: pl.LazyFrame
    first_line: int | None = None
    separator: str | None = None
    expects_commas: bool = False
    failures: Collection[str] = ()
    group: str | None = None
    originals: Mapping[str, Label] = field(default_factory=dict)
    categories: Mapping[str, Sequence[Label]] = field(default_factory=dict)

    @cached_property
    def types(self) -> list[pl.DataType]:
        return self.rows.collect_schema().dtypes()

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The first rows as text, by which a column's meaning can be judged."""
        width = len(self.header.names)
        first = self.rows.head(max(_SAMPLE_CELLS // width, _FEWEST_SAMPLE_ROWS))
        rows = self.collect(first.select(map(self.text, range(width))))
        return rows.filter(pl.any_horizontal(pl.all().is_not_null()))

    def text(self, column: int, *, trimmed: bool = True) -> pl.Expr:
        """Return a column's cells as text, and null where they are empty."""
        cell, kind = pl.col(str(column)), self.types[column]
        if kind.is_nested() or kind in (pl.Object, pl.Binary):
            return pl.when(cell.is_not_null()).then(pl.lit("[...]")).alias(str(column))
        if kind == pl.Duration:
            return (cell.dt.total_microseconds() / 1e6).cast(pl.String)
        text = (cell.fill_nan(None) if kind.is_float() else cell).cast(pl.String)
        if trimmed and self.first_line is not None:
            text = text.str.strip_chars()
        return pl.when(text != "").then(text)

    def stored_numbers(self, column: int) -> Floats | None:
        """Return the numbers that a sheet stores beside a column's text, NaN for other cells."""
        return None

    def holds_text(self, column: int) -> bool:
        """Tell whether any of a column's numbers would have to be read from text."""
        return not (self.types[column].is_numeric() or self.types[column] == pl.Boolean)

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        with reading(self.header.source):
            try:
                return query.collect(engine="streaming")
            except pl.exceptions.ComputeError:
                if self.separator is not None:
                    _refuse_damaged_line(self.header.source, self.first_line or 0)
                raise

    def place(self, row: int, column: int | None = None) -> str:
        """Say where a row or a cell is, as an editor would count. The header is row -1."""
        named = "" if column is None else f", column {self.header.names[column]!r}"
        if row < 0:
            return f"the header of {self.header.source}"
        if self.first_line is None:
            return f"{self.header.source}, row {row} (counting from 0){named}"
        quoted_breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True)).sum()
        extra_lines = self.collect(self.rows.head(row).select(quoted_breaks)).item()
        return f"{self.header.source}, line {self.first_line + row + extra_lines}{named}"

    def note_unused(self, used: Collection[int]) -> None:
        """Name every column that holds something and is neither used nor ignored on purpose."""
        names, unused = self.header.names, self.header.besides(used)
        self.note_left_out("columns", [names[column] for column in unused if names[column]])
        for column in unused:
            if not names[column] and not _is_blank_or_index(self.sample[:, column]):
                note(f"column {column + 1} of {self._noted_source} has no name, and is not used")

    def note_left_out(self, what: str, names: list[str]) -> None:
        if names:
            note(f"these {what} of {self._noted_source} are not used: {show(names)}")

    @property
    def _noted_source(self) -> str:
        return self.group or self.header.source


def suffix_of(source: object) -> str | None:
    """Return a path's suffix in lower case, or None for what is no path."""
    return Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else None


def is_workbook(source: object) -> bool:
    return suffix_of(source) in WORKBOOK_SUFFIXES


def is_npz(source: object) -> bool:
    return suffix_of(source) == ".npz"


def check_limit(source: object, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(f"{source} has more than {limit:,} {unit}, which is the limit")


def opener(path: Path) -> Any:
    return gzip.open if path.suffix.lower() == ".gz" else open


def existing_file(source: str | os.PathLike[str]) -> Path:
    with reading(source):
        path = Path(source)
        if not path.is_file():
            cause = "it is not a regular file" if path.exists() else "there is no such file"
            raise InputError(f"cannot read {path}: {cause}")
    return path


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Turn the ways a file can be unreadable into one line that names it."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{source} is not UTF-8 text; save it as CSV UTF-8") from None
    except (OSError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"cannot read {source}: {cause}") from None


def _refuse_damaged_line(source: str, first_line: int) -> None:
    """Find the line that Polars could not parse, since it reports only an offset in a chunk."""
    with opener(Path(source))(source, "rt", encoding="utf-8-sig") as file:
        opened_at = None
        for line, text in enumerate(file, 1):
            if line >= first_line and text.count('"') % 2:
                opened_at = None if opened_at else line
    where = f"{source}, line {opened_at}," if opened_at else source
    raise InputError(
        f"{where} has a stray quotation mark; quote the whole cell, and double any mark inside it"
    )


def _is_blank_or_index(cells: pl.Series) -> bool:
    numbers = cells.cast(pl.Int64, strict=False)
    return cells.is_null().all() or (not numbers.has_nulls() and numbers.is_unique().all())
