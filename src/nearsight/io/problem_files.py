"""Telling a model's table from a log's."""

import os
from typing import Any

import polars as pl

from nearsight.core.errors import InputError
from nearsight.core.log import Log
from nearsight.core.model import Model
from nearsight.core.notes import keeps_notes, note
from nearsight.io.models.reading import read_model
from nearsight.io.models.wide_tables import is_wide
from nearsight.io.models.workbooks import ModelSheets, open_workbook
from nearsight.io.npz import holds_log
from nearsight.io.tables.columns import Columns, how_to_name
from nearsight.io.tables.labels import state_columns
from nearsight.io.tables.numbers import any_number
from nearsight.io.tables.sources import open_table
from nearsight.io.tables.table import Table, is_npz, is_workbook
from nearsight.models.assembly import ROUGH_TOLERANCE, WrongSumError

_SAMPLE_ROWS = 1000
_MODEL_SETTINGS = ("rewards", "terminal", "start", "missing_rewards", "measures")


@keeps_notes
def read_problem(
    path: str | os.PathLike[str],
    *,
    kind: str | None = None,
    columns: Columns | None = None,
    sheet: str | None = None,
    **settings: Any,
) -> Model | Log:
    """Read a file as the `kind` given, or else as a model if it has probabilities or rates.

    `settings` are the other arguments of `read_model` and `read_log`.
    """
    if kind not in (None, "model", "log"):
        raise InputError(f"kind must be model or log, got {kind!r}")
    given = {name: value for name, value in settings.items() if value is not None}
    if "measures" in given:
        columns = {**(columns or {}), "measure": given["measures"]}
    source = _opened(path, columns or {}, sheet)
    is_model = kind != "log" if kind or "rewards" in given else _is_model(source)
    if misplaced := [name for name in given if (name in _MODEL_SETTINGS) != is_model]:
        raise InputError(
            f"{path} is read as a {'model' if is_model else 'log'}, and "
            f"--{misplaced[0].replace('_', '-').replace('measures', 'measure')} is for "
            f"{'logs' if is_model else 'models'}"
            + ("" if is_model else "; a log has its own reward and terminated columns")
        )
    if not is_model:
        return _read_log(source, columns, given, may_be_model=kind is None)
    try:
        return read_model(source, columns=columns, **given)
    except WrongSumError as error:
        # Logs often record the probability of the action that was taken.
        if kind or given or not isinstance(source, Table) or is_wide(source):
            raise
        raise InputError(
            f"{error} (if the rows are recorded transitions, give --kind log)"
        ) from None


def _opened(path: Any, columns: Columns, sheet: str | None) -> Any:
    """Open a file once, as a `Table` if it holds no more than that."""
    if not is_workbook(path):
        return path if is_npz(path) else open_table(path, columns, sheet)
    book = open_workbook(path, columns, sheet)
    return book if book.rewards or isinstance(book.transitions, list) else book.transitions


def _read_log(
    source: Any, columns: Columns | None, settings: dict[str, Any], *, may_be_model: bool
) -> Model | Log:
    from nearsight.io.logs.reading import read_log
    from nearsight.io.logs.transitions import CountsError

    if isinstance(source, ModelSheets):
        raise InputError("the workbook holds matrices or a sheet of rewards, so it is no log")
    try:
        return read_log(source, columns=columns, **settings)
    except CountsError:
        if not (may_be_model and isinstance(source, Table)):
            raise
    note("the counts are too large for a log, or not whole, so the table is read as a model")
    return read_model(source, columns=columns)


def _is_model(table: Any) -> bool:
    """Tell whether a file has probabilities or rates, and ask about a column that may be those."""
    if not isinstance(table, Table):
        return isinstance(table, ModelSheets) or not holds_log(table)
    header = table.header
    header.check_named()
    if header.find("probability") is not None or header.is_named("rate") or is_wide(table):
        return True
    if not (header.find_all("state") or header.vector_pairs()) or header.guess("action") is None:
        return False
    before, after = state_columns(header)
    keys = [*before, header.require("action"), *header.find_all("outcome")]
    if not after or header.is_named("count"):
        return False
    if header.guess("rate", keys) is not None and not header.find_all("episode"):
        # A log, whose rate would be some measurement, soon repeats a transition.
        return table.sample[:, keys + after].is_unique().all()
    others = set(header.unknown()) - {*keys, *after, *header.candidates("count")}
    is_labelled = len(before) == 1 or not table.sample[:, keys].is_unique().all()
    for column in sorted(others) if is_labelled else ():
        if total := _usual_total(table, column, keys):
            percent = "divide these percentages by 100 and " if total == 100 else ""
            raise InputError(
                f"{header.source} has no probability column, but {header.show([column])} sums "
                f"to {total} for most states and actions; for a model, "
                f"{percent}{how_to_name('probability')}; for a log, give --kind log"
            )
    return False


def _usual_total(table: Table, column: int, pair: list[int]) -> int | None:
    """Return 1 or 100 if the column sums to about that for most pairs, as chances would."""
    chance, keys = any_number(table.text(column)), list(map(table.text, pair))

    def totals_of(rows: pl.LazyFrame) -> pl.Series:
        total = pl.when(chance.min() >= 0).then(chance.sum()).otherwise(float("inf"))
        return table.collect(rows.group_by(keys).agg(total=total))["total"]

    filled = table.rows.filter(table.text(column).is_not_null())
    # Most extra columns give themselves away at once, which saves reading the file again.
    if not _mostly(totals_of(filled.head(_SAMPLE_ROWS)) <= 100 * (1 + ROUGH_TOLERANCE)):
        return None
    totals = totals_of(filled)
    usual = (whole for whole in (1, 100) if _mostly((totals / whole - 1).abs() <= ROUGH_TOLERANCE))
    return next(usual, None)


def _mostly(flags: pl.Series) -> bool:
    return 2 * flags.sum() > len(flags)
