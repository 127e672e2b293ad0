"""Numbers as spreadsheets write them: 0,5 and 1,250.00 and 35%."""

from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class Notation:
    """A decimal mark, and the mark that groups thousands beside it."""

    decimal: str
    grouping: str

    def parse(self, text: pl.Expr) -> pl.Expr:
        """Read the cells that are numbers in this notation, and leave the others null."""
        text = text.str.normalize("NFKC").str.replace_all("−", "-", literal=True)
        scale = pl.when(text.str.ends_with("%")).then(100).otherwise(1)
        text = text.str.strip_suffix("%").str.strip_chars()
        marks = f"[{self.grouping} ']"
        grouped = text.str.contains(rf"^[+-]?[1-9]\d?\d?({marks}\d{{3}})+([{self.decimal}]\d*)?$")
        text = pl.when(grouped).then(text.str.replace_all(marks, "")).otherwise(text)
        text = pl.when(~text.str.contains(self.grouping, literal=True)).then(text)
        return plain_number(text.str.replace(self.decimal, ".", literal=True)) / scale


POINT, COMMA = Notation(".", ","), Notation(",", ".")


def plain_number(text: pl.Expr) -> pl.Expr:
    """Read numbers as programs write them, which is many times faster."""
    return text.cast(pl.Float64, strict=False)


def decimal_comma_votes(text: pl.Expr) -> pl.Expr:
    """Count the cells that need a decimal comma, less those that need a point."""
    return COMMA.parse(text).count().cast(pl.Int64) - POINT.parse(text).count()


def is_ambiguous(text: pl.Expr) -> pl.Expr:
    """Mark cells such as 1,250, whose value depends on the notation."""
    return (POINT.parse(text) != COMMA.parse(text)).fill_null(False)
