"""Models from files, frames and Gymnasium's tables."""

import os
from typing import Any

import polars as pl

from nearsight.core.accounting import keeps_notes
from nearsight.core.aliases import Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, LabelIndex
from nearsight.core.model import Model
from nearsight.environments.gym_models import is_gym_table, table_moves
from nearsight.io.models.long_tables import check_no_shorthand, read_long_table
from nearsight.io.models.rewards import with_rewards
from nearsight.io.models.wide_tables import is_wide, read_wide_table
from nearsight.io.models.workbooks import (
    Workbook,
    open_workbook,
    read_matrices,
    reward_sheet,
    with_reward_sheet,
)
from nearsight.io.npz import read_npz
from nearsight.io.tables.columns import Columns, without_flags
from nearsight.io.tables.keyed import numbers_as_columns, open_keyed, read_start
from nearsight.io.tables.sheets import Sheet, read_sheets, table_sheet
from nearsight.io.tables.sources import open_table
from nearsight.io.tables.table import Table, is_npz, is_workbook
from nearsight.models.assembly import Transitions


@keeps_notes
def read_model(
    source: Any,
    *,
    rewards: Any = None,
    columns: Columns | None = None,
    terminal: Any = None,
    start: Any = None,
    sheet: str | None = None,
) -> Model:
    """Read a model from a table, a workbook of matrices, or an NPZ file of arrays.

    Parameters
    ----------
    source
        The path of a CSV, gzipped CSV, Parquet, Excel, OpenDocument or NPZ file; a pandas or
        Polars frame; a mapping of columns; or a Gymnasium environment's `P`. A table has the
        columns `state`, `action`, `next_state`, `probability` (or `rate`, or `count`) and
        `reward`, under any of their usual names, and may have `terminated`. A wide table has a
        column of probabilities for each next state. A workbook may have a matrix on each action's
        sheet, and a sheet of states by actions called Rewards or Costs.
    rewards
        A second table, if the first has no rewards: `state` and `reward`, with `action` and
        `next_state` where the reward depends on them; or a column for each action.
    columns
        Names for the columns that are not recognised, such as ``{"reward": "profit"}``.
        A list of names makes each state a tuple: ``{"state": ["age", "grade"]}``.
    terminal
        The labels of states that end an episode. Their rows are ignored.
    start
        A state's label, a mapping from labels to probabilities, an array in label order, or a
        table with the columns `state` and `probability`. By default, uniform over all states.
    sheet
        The sheet of a workbook that holds the table, if several could.
    """
    if is_npz(source) or is_gym_table(source):
        if rewards is not None or columns or sheet:
            raise InputError("rewards, columns and sheet apply to tables, and this is not one")
        pairs, stored = read_npz(source) if is_npz(source) else (table_moves(source).rows(), {})
        terminal = stored.get("terminal") if _is_unset(terminal) else terminal
        start = stored.get("start") if start is None else start
        return pairs.model(terminal=terminal, start=_start(start, pairs.states, None))
    moves = _read_moves(opened(source, columns or {}, sheet), rewards, columns or {})
    check_no_shorthand(moves, start)
    return moves.model(terminal=terminal, start=_start(start, moves.states, moves.components))


def opened(source: Any, columns: Columns, sheet: str | None) -> Workbook:
    """Open any table as a workbook would be, so that it is opened only once."""
    if isinstance(source, Workbook):
        return source
    if is_workbook(source):
        return open_workbook(source, columns, sheet)
    return Workbook(open_table(source, columns, sheet), [], None)


def _read_moves(book: Workbook, rewards: Any, columns: Columns) -> Transitions:
    if is_workbook(rewards):
        sheets = read_sheets(rewards)
        with without_flags():
            rewards = reward_sheet(sheets) or table_sheet(sheets, columns)
    elif rewards is None:
        rewards = book.rewards
    if book.table is not None:
        moves = _read_table(book.table, columns, separate_rewards=rewards is not None)
    elif rewards is not None:
        moves = read_matrices(book.matrices)
    else:
        raise InputError(
            f"{book.matrices[0].header.source} holds a matrix, but there are no rewards; add a "
            "sheet called Rewards or Costs, with a row for each state and a column for each action"
        )
    if rewards is None:
        return moves
    if isinstance(rewards, Sheet):
        second: Table = rewards.table(columns)
    else:
        rewards = numbers_as_columns(rewards, "reward", moves.states)
        second = open_keyed(rewards, columns, moves.components)
    second.header.check_named(*([book.table.header] if book.table else []))
    if isinstance(rewards, Sheet):
        return with_reward_sheet(moves, rewards, columns)
    return with_rewards(moves, second)


def _read_table(table: Table, columns: Columns, *, separate_rewards: bool) -> Transitions:
    if separate_rewards:
        table = open_table(table, {role: columns[role] for role in columns if role != "reward"})
    else:
        table.header.check_named()
    read = read_wide_table if is_wide(table) else read_long_table
    moves = read(table, separate_rewards=separate_rewards)
    if separate_rewards and moves.rewards is not None and not moves.are_rates:
        raise InputError(
            f"{table.header.source} has a reward column, and a table of rewards was given too; "
            "drop one of them"
        )
    return moves


def _start(start: Any, states: Labels, components: tuple[str, ...] | None) -> Any:
    """Replace a table by the probabilities it holds. Text is a label before it is a path."""
    if isinstance(start, str):
        is_table = os.path.isfile(start) and LabelIndex(states).find(start) == NOT_FOUND  # noqa: PTH113
    else:
        is_table = isinstance(start, os.PathLike | pl.LazyFrame) or hasattr(start, "columns")
    return read_start(start, states, components) if is_table else start


def _is_unset(terminal: Any) -> bool:
    return terminal is None or (isinstance(terminal, list | tuple) and not terminal)
