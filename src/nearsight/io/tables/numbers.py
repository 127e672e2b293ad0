"""Numbers as spreadsheets write them: 0,5 and 1,250.00 and 35% and 2/3."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class Notation:
    """A decimal mark, and the mark that groups thousands beside it."""

    decimal: str
    grouping: str

    def parse(self, text: pl.Expr) -> pl.Expr:
        """Read the cells that are numbers in this notation, and leave the others null."""
        bare = self._parse_bare(text)
        # Polars works out both sides of a choice, but it passes over nulls quickly.
        return pl.coalesce(bare, self._parse_dressed(pl.when(bare.is_null()).then(text)))

    def parse_any(self, text: pl.Expr) -> pl.Expr:
        """Like `parse`, but read fractions too, which among labels are only text."""
        number = self.parse(text)
        rest = pl.when(number.is_null()).then(text).str.normalize("NFKC")
        parts = rest.str.extract_groups(r"^([-+]?\d+) ?[/\u2044] ?([1-9]\d*)$").struct
        return pl.coalesce(number, plain_number(parts[0]) / plain_number(parts[1]))

    def _parse_bare(self, text: pl.Expr) -> pl.Expr:
        number = plain_number(text.str.replace(self.decimal, ".", literal=True))
        return pl.when(~text.str.contains(self.grouping, literal=True)).then(number)

    def _parse_dressed(self, text: pl.Expr) -> pl.Expr:
        scale = pl.when(text.str.ends_with("%")).then(100).otherwise(1)
        text = text.str.normalize("NFKC").str.replace("−", "-", literal=True)
        text = text.str.strip_suffix("%").str.strip_chars()
        marks = f"[{self.grouping} ']"
        grouped = text.str.contains(rf"^[+-]?[1-9]\d?\d?({marks}\d{{3}})+([{self.decimal}]\d*)?$")
        text = pl.when(grouped).then(text.str.replace_all(marks, "")).otherwise(text)
        return self._parse_bare(text) / scale


POINT, COMMA = Notation(".", ","), Notation(",", ".")


def any_number(text: pl.Expr) -> pl.Expr:
    """Read each cell in whichever notation fits it, which is enough to judge what a column is."""
    return pl.coalesce(POINT.parse_any(text), COMMA.parse(text))


def plain_number(text: pl.Expr) -> pl.Expr:
    """Read numbers as programs write them, which is many times faster."""
    return text.cast(pl.Float64, strict=False)


def decimal_comma_votes(text: pl.Expr) -> pl.Expr:
    """Count the cells that need a decimal comma, less those that need a point."""
    return COMMA.parse(text).count().cast(pl.Int64) - POINT.parse(text).count()


def is_ambiguous(text: pl.Expr) -> pl.Expr:
    """Mark cells such as 1,250, whose value depends on the notation."""
    return (POINT.parse(text) != COMMA.parse(text)).fill_null(False)


def numbers_in(texts: pl.Series, read: Callable[[pl.Expr], pl.Expr] = any_number) -> pl.Series:
    """Read texts that are already in memory. The result is null where one is no number."""
    return texts.to_frame("text").select(read(pl.col("text"))).to_series()
