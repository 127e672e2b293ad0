"""Reading a table's cells as numbers, flags and codes, and pointing at the first bad one."""

import re
from collections.abc import Callable, Iterable
from typing import NoReturn

import numpy as np
import polars as pl

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.notes import note
from nearsight.io.tables.columns import TOTAL
from nearsight.io.tables.numbers import (
    COMMA,
    POINT,
    Notation,
    decimal_comma_votes,
    is_ambiguous,
    numbers_in,
    plain_number,
)
from nearsight.io.tables.table import Table
from nearsight.models.distinct_rows import first_rows, number_hashes, number_rows

_SAMPLE_ROWS = 10_000
_NUMBER, _UNIT = r"[-+−]?\d[\d.,'\s]*", r"[^-+−\d.,'\s%()]+"
_NUMBER_WITH_UNIT = re.compile(rf"{_NUMBER}{_UNIT}|-?{_UNIT}\s*{_NUMBER}")
_ACCOUNTING = re.compile(rf"\({_NUMBER}\)|{_NUMBER}-")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# How programs write that there is no value. A dash may also be an accountant's 0, and #N/A a lookup
# that failed, so neither may stand for every blank.
_NO_VALUE, _DASH = "n/?a|nan|null|<na>", "[-–—.]"
MISSING = f"(?i)^({_NO_VALUE}|#n/a)$"
FLAGS = dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], 1) | dict.fromkeys(
    ["0", "0.0", "false", "f", "no", "n"], 0
)


class Cells:
    """Some columns of a table, in memory and without the blank rows.

    Text is turned into codes and numbers as it streams in, so it is never all held at once.
    A number is null where its cell is empty, and NaN where the cell holds something else.
    A clean file is read once. Only spaces round cells, or numbers such as 0,5, cost another pass.
    Every reader passes through here, so the columns that it leaves out are named here.
    """

    def __init__(
        self,
        table: Table,
        *,
        labels: Iterable[int | None],
        numbers: Iterable[int | None],
        episode: Iterable[int] = (),
    ) -> None:
        self.table = table
        self._labels = [column for column in labels if column is not None]
        self._numbers = [column for column in numbers if column is not None]
        self._worded = list(filter(table.holds_text, self._numbers))
        self.notation: Notation | None = None
        self.episode = list(episode)
        self._marked: dict[str, pl.DataFrame] = {}
        # Trimming every cell would add 40% to the load, and is seldom needed.
        self._frame = self._load(trimmed=False)
        if self._has_unread() or any(_has_spaces(self.texts(own)) for own in self._labels):
            self._frame = self._load()
        self._drop_total()
        if self._frame.is_empty():
            raise InputError(f"{table.header.source} has column names but no rows")
        if (overflow := self._frame["overflow"]).any():
            raise InputError(
                f"{self.place(overflow.arg_true()[0])} has more cells than the header has names; "
                "quote any cell that holds the separator, or name the extra column"
            )
        if self._has_unread() or (table.expects_commas and self._worded):
            self.notation = self._find_notation()
            if self.notation:
                self._frame = self._load()
                self._drop_total()
        self.used = self._labels + self._numbers + self.episode
        table.note_unused(self.used)

    def __len__(self) -> int:
        return len(self._frame)

    def numbers(
        self,
        column: int,
        *,
        needed: Bools | None = None,
        infinite: bool = False,
        blank: float | None = None,
    ) -> Floats:
        """Require finite numbers, in all rows or those `needed`. A missing one may be `blank`."""
        cells = self._frame[str(column)]
        values = cells.to_numpy(writable=True)
        wrong = np.isnan(values) if infinite else ~np.isfinite(values)
        if blank is not None and wrong.any():
            marks = f"{_NO_VALUE}|{_DASH}" if blank == 0 else _NO_VALUE
            empty = self.missing(column, f"(?i)^({marks})$")
            values[empty], wrong[empty] = blank, False
        if needed is not None:
            wrong &= needed
        if wrong.any():
            row = self._frame["row"][int(wrong.argmax())]
            rule = self._number_rule(self._cell(row, column) or "")
            self._refuse(row, column, rule + ", or be empty" * (blank is not None))
        return values

    def flags(self, column: int | None) -> Bools:
        """Read true or false. A column that is absent is false throughout."""
        if column is None:
            return np.zeros(len(self), bool)
        texts, codes = self.codes(column)
        meanings = texts.str.to_lowercase().replace_strict(FLAGS, default=-1, return_dtype=pl.Int8)
        values = meanings.to_numpy()[codes]
        self.check(values < 0, column, "must be true or false, or 1 or 0")
        return values == 1

    def goes_on(self, column: int | None) -> Bools:
        """Read flags or discounts that are false or 0 at an ending. An empty cell is no ending."""
        if column is None:
            return np.ones(len(self), bool)
        texts, codes = self.codes(column, needed=self.filled(column))
        flags = texts.str.to_lowercase().replace_strict(FLAGS, default=None, return_dtype=pl.Int8)
        amounts = np.append(numbers_in(texts).fill_null(flags).to_numpy(), 1)[codes]
        self.check(np.isnan(amounts), column, "must be true or false, or a discount")
        return amounts != 0

    def codes(self, column: int, *, needed: Bools | None = None) -> tuple[pl.Series, Ints]:
        """Return the distinct texts, and each row's position among them or -1 if not `needed`."""
        cells = self._frame[str(column)]
        needed = None if needed is None or needed.all() else needed
        if cells.has_nulls():
            empty = cells.is_null().to_numpy()
            self.check(empty if needed is None else empty & needed, column, "must be filled in")
        texts, physical = self.texts(column), cells.to_physical().fill_null(0).to_numpy()
        used = physical if needed is None else physical[needed]
        firsts = first_rows(used, max(len(texts), 1))
        # Polars numbers categories in the order that its threads happen to meet them.
        met = np.flatnonzero(firsts < len(used))
        met = met[texts.gather(met).arg_sort().to_numpy()]
        positions = np.zeros(len(firsts), np.int32)
        positions[met] = np.arange(len(met))
        codes = positions[physical]
        if needed is not None:
            codes[~needed] = -1
        texts = texts.gather(met)
        if self.table.failures:
            failed = np.flatnonzero(texts.is_in(list(self.table.failures)))
            self.check(np.isin(codes, failed), column, "must hold a label")
        return texts, codes

    def texts(self, column: int) -> pl.Series:
        """Return a column's distinct texts by their codes, and perhaps some of dropped rows."""
        return self._texts[column]

    def episodes(self) -> Ints:
        """Number each row's episode, in the order of their names. Without any, all are one.

        The names are then let go, since they take more memory than any other column.
        """
        if not self.episode:
            return np.zeros(len(self), np.int32)
        ranks = []
        for column in self.episode:
            self.check(~self.filled(column), column, "must be filled in")
            is_text = self.table.first_line is not None
            ranks.append(rank_names(self._frame[str(column)], trimmed=is_text))
            self._frame.drop_in_place(str(column))
        if len(ranks) == 1:
            return ranks[0]
        return number_rows(ranks, [int(own.max()) + 1 for own in ranks])[0]

    def filled(self, column: int) -> Bools:
        return self._frame[str(column)].is_not_null().to_numpy()

    def missing(self, column: int, marks: str = MISSING) -> Bools:
        """Tell which cells are empty, or say that there is no value, as NA does."""
        cells = self._frame[str(column)]
        if column in self._labels:
            if not (marked := self.texts(column).str.contains(marks)).any():
                return cells.is_null().to_numpy()
            return marked.gather(cells.to_physical()).fill_null(True).to_numpy()
        if column not in self._worded or not cells.is_nan().any():
            return cells.is_null().to_numpy()
        if marks not in self._marked:  # One more pass over the file serves every column.
            tests = (self.table.text(own).str.contains(marks) for own in self._worded)
            self._marked[marks] = self.table.collect(self.table.rows.select(tests))
        return (
            self._marked[marks][str(column)].gather(self._frame["row"]).fill_null(True).to_numpy()
        )

    def unused(self) -> list[int]:
        """Return the named columns that are neither used nor ignored on purpose."""
        header = self.table.header
        return [column for column in header.besides(self.used) if header.names[column]]

    def peek(self, column: int) -> pl.Series:
        """Read the text of a column that is not used, to see whether it should be."""
        texts = self.table.collect(self.table.rows.select(self.table.text(column))).to_series()
        return texts.gather(self._frame["row"])

    def peek_numbers(self, column: int) -> Floats:
        """Like `peek`, for any column. The result is NaN where a cell holds no number."""
        if column in self._numbers:
            return self._frame[str(column)].to_numpy()
        return numbers_in(self.peek(column)).to_numpy()

    def set_aside(self, columns: list[int]) -> None:
        """Give up columns that were loaded in case they were needed."""
        self.used = [column for column in self.used if column not in columns]
        self.table.note_left_out("columns", [self.table.header.names[own] for own in columns])

    def check(self, wrong: Bools, column: int, rule: str, hint: str = "") -> None:
        """Refuse the first row that is `wrong`."""
        if wrong.any():
            self._refuse(self._frame["row"][int(wrong.argmax())], column, rule, hint)

    def check_distinct(self, codes: Ints, column: int, what: str) -> None:
        """Refuse the first row whose code an earlier one has."""
        firsts = first_rows(codes, int(codes.max(initial=0)) + 1)
        self.check(firsts[codes] != np.arange(len(codes)), column, f"repeats an earlier {what}")

    def place(self, position: int | np.integer, column: int | None = None) -> str:
        return self.table.place(self._frame["row"][int(position)], column)

    def keep(self, wanted: Bools) -> None:
        """Drop the other rows."""
        self._frame = self._frame.filter(wanted)

    def drop_remarks(
        self, label: int, numbers: list[int], are_known: Callable[[list[str]], Bools]
    ) -> None:
        """Drop the rows with an unknown label that are totals, or have no numbers."""
        is_empty = pl.all_horizontal(pl.col(map(str, numbers)).is_null())
        is_total = pl.col(str(label)).cast(pl.String).str.contains(f"(?i)^{TOTAL.pattern}$")
        found = self._frame.select(is_empty | is_total.fill_null(False))
        remarks = found.to_series().to_numpy(writable=True)
        texts = self._frame[str(label)].filter(remarks).cast(pl.String)
        unknown = ~are_known(texts.to_list())
        if unknown.any():
            self.table.note_left_out("rows", texts.filter(unknown).to_list())
            remarks[remarks] = unknown
            self.keep(~remarks)
            if not len(self):
                raise InputError(f"{self.table.header.source} has no rows but totals and remarks")

    def _drop_total(self) -> None:
        """Drop a last row that has one of several labels, if that is a word like Total."""
        last = self._frame.tail(1).select(map(str, self._labels + self.episode)).rows()
        words = [cell.strip() for row in last for cell in row if cell]
        if len(words) == 1 < len(last[0]) and TOTAL.fullmatch(words[0]):
            note(f"{self.place(-1)} holds totals, and is not used")
            self._frame = self._frame[:-1]

    def _has_unread(self) -> bool:
        return any(self._frame[str(column)].is_nan().any() for column in self._worded)

    def _number_rule(self, text: str) -> str:
        """Word the rule for the way in which `text` breaks it."""
        rule = "must be a finite number"
        if _NUMBER_WITH_UNIT.fullmatch(text):
            return f"{rule}, without a unit or a currency sign"
        if _ACCOUNTING.fullmatch(text):
            return f"{rule}, with any minus sign in front"
        if _DATE.match(text):
            return f"{rule}, not a date, which is what a spreadsheet makes of a fraction like 2/3"
        if self.notation is COMMA and "." in text:
            return f"{rule} with a decimal comma, like the others"
        return rule

    def _cell(self, row: int, column: int) -> str | None:
        return self.table.collect(
            self.table.rows.slice(row, 1).select(self.table.text(column))
        ).item()

    def _refuse(self, row: int, column: int, rule: str, hint: str = "") -> NoReturn:
        text = self._cell(row, column)
        seen = "it is empty" if text is None else f"got {text[:60]!r}"
        raise InputError(f"{self.table.place(row, column)}: the cell {rule}; {seen}{hint}")

    def _load(self, *, trimmed: bool = True) -> pl.DataFrame:
        table, width = self.table, len(self.table.header.names)
        overflow = table.text(width).is_not_null() if len(table.types) > width else pl.lit(False)
        texts = table.rows.with_row_index("row").with_columns(
            *(table.text(column, trimmed=trimmed) for column in self._labels + self.episode),
            *(self._number_text(column, trimmed=trimmed) for column in self._worded),
            overflow=overflow,
        )
        kinds = {column: pl.Categorical(pl.Categories.random()) for column in self._labels}
        codes = [pl.col(str(column)).cast(kind) for column, kind in kinds.items()]
        stored = {column: table.stored_numbers(column) for column in self._numbers}
        read = [column for column in stored if stored[column] is None or column in self._worded]
        frame = table.collect(
            texts.select(
                "row", "overflow", *map(str, self.episode), *codes, *map(self._number, read)
            )
        )
        exact = [
            pl.Series(str(column), numbers, nan_to_null=True)
            for column, numbers in stored.items()
            if numbers is not None
        ]
        frame = frame.with_columns(
            own.zip_with(own.is_not_null(), frame[own.name]) if int(own.name) in read else own
            for own in exact
        )
        self._texts = {own: kind.categories.to_series() for own, kind in kinds.items()}
        others = frame.drop("row", "overflow", *map(str, self.episode))
        if all(cells.has_nulls() for cells in others):
            names = (pl.col(str(column)).str.contains(r"\S") for column in self.episode)
            frame = frame.filter(pl.any_horizontal(pl.col(others.columns).is_not_null(), *names))
        return frame

    def _find_notation(self) -> Notation | None:
        """Settle on one notation for the whole table, or on None if plain numbers will do."""
        texts = self.table.rows.select(map(self._number_text, self._worded))
        unread = pl.any_horizontal(pl.all().is_not_null() & plain_number(pl.all()).is_null())
        marked = pl.any_horizontal(pl.all().str.contains("[.,]"))
        rows = pl.concat(texts.filter(telling).head(_SAMPLE_ROWS) for telling in (marked, unread))
        sample, text = self.table.collect(rows).unpivot(), pl.col("value")
        votes = sample.select(decimal_comma_votes(text)).item()
        if votes == 0:
            for column in self._worded:
                ambiguous = is_ambiguous(self._number_text(column))
                doubtful = self.table.rows.with_row_index().filter(ambiguous)
                for row in self.table.collect(doubtful.head(1))["index"]:
                    rule = "could mean thousands or decimals: drop the mark, or add a final 0"
                    self._refuse(row, column, rule)
        if votes > 0:
            return COMMA
        gains = POINT.parse_any(text).count() > plain_number(text).count()
        return POINT if sample.select(gains).item() else None

    def _number_text(self, column: int, *, trimmed: bool = True) -> pl.Expr:
        """Return a column's text, but not that of the numbers which a sheet stores as such."""
        text, stored = self.table.text(column, trimmed=trimmed), self.table.stored_numbers(column)
        if stored is None:
            return text
        return pl.when(pl.lit(pl.Series(np.isnan(stored)))).then(text).alias(str(column))

    def _number(self, column: int) -> pl.Expr:
        cell = pl.col(str(column))
        if column not in self._worded:
            return cell.cast(pl.Float64).fill_nan(None)
        number = self.notation.parse_any(cell) if self.notation else plain_number(cell)
        return pl.when(cell.is_not_null()).then(number.fill_null(np.nan)).alias(str(column))


def _has_spaces(texts: pl.Series) -> bool:
    return bool((texts != texts.str.strip_chars()).any())


def rank_names(names: pl.Series, *, trimmed: bool) -> Ints:
    """Number texts from 0 in their sorted order, so that the order of the rows cannot matter.

    Only the distinct names are sorted. Finding them by their hashes takes a quarter to a half of
    the time that a cast to `pl.Categorical` does.
    """
    hashes = names.hash().to_numpy()
    opens = np.append(True, hashes[1:] != hashes[:-1])
    if 2 * np.count_nonzero(opens) < len(hashes):
        firsts = np.flatnonzero(opens)
        ranks = _ranks(names.gather(firsts), trimmed)
        return np.repeat(ranks, np.diff(firsts, append=len(hashes)))
    numbers = number_hashes(hashes)
    distinct = names.gather(first_rows(numbers, int(numbers.max()) + 1))
    return _ranks(distinct, trimmed)[numbers]


def _ranks(names: pl.Series, trimmed: bool) -> Ints:
    names = names.str.strip_chars() if trimmed else names
    if (names[1:] > names[:-1]).all():
        return np.arange(len(names), dtype=np.int32)
    return names.rank("dense").to_numpy().astype(np.int32) - 1
