"""Models from files, frames and Gymnasium's tables."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from nearsight.core.aliases import Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, LabelIndex
from nearsight.core.model import Model
from nearsight.core.notes import keeps_notes
from nearsight.environments.tables import is_gym_table, table_moves
from nearsight.io.models.long_tables import read_long_table
from nearsight.io.models.rewards import MISSING_REWARDS, with_rewards
from nearsight.io.models.transitions import TableTransitions
from nearsight.io.models.wide_tables import is_wide, read_wide_table
from nearsight.io.models.workbooks import (
    ModelSheets,
    open_workbook,
    read_matrices,
    reward_sheet,
    reward_table,
)
from nearsight.io.npz import read_npz
from nearsight.io.tables.columns import Columns, names_cost, without_flags
from nearsight.io.tables.keyed import numbers_as_columns, open_keyed, read_start
from nearsight.io.tables.sheets import Sheet, SheetTable, read_sheets, table_sheet
from nearsight.io.tables.sources import open_table
from nearsight.io.tables.table import Table, is_npz, is_workbook, suffix_of


@keeps_notes
def read_model(
    source: Any,
    *,
    rewards: Any = None,
    columns: Columns | None = None,
    terminal: Any = None,
    start: Any = None,
    sheet: str | None = None,
    missing_rewards: str | None = None,
    measures: str | Sequence[str] | None = None,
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
    missing_rewards
        What it means if a second table has no reward for a state and action: "zero" or
        "unavailable". By default, a pair that a list leaves out pays 0 unless that makes it the
        best, and a blank in a table of states by actions marks the action unavailable.
    measures
        Columns of other numbers to score and to set limits on, such as ``["sold", "demand"]``.
        A column called `duration`, or given that role, is the time that the step takes.
    """
    if measures:
        columns = {**(columns or {}), "measure": measures}
    if missing_rewards not in (None, *MISSING_REWARDS):
        raise InputError(f"missing_rewards must be zero or unavailable, got {missing_rewards!r}")
    if is_npz(source) or (not suffix_of(source) and is_gym_table(source)):
        if rewards is not None or columns or sheet or missing_rewards:
            raise InputError(
                "rewards, columns, measures and sheet apply to tables, and this is not one"
            )
        rows, stored = read_npz(source) if is_npz(source) else (table_moves(source).rows(), {})
        is_unset = terminal is None or (isinstance(terminal, list | tuple) and not terminal)
        terminal = stored.get("terminal") if is_unset else terminal
        start = stored.get("start") if start is None else start
        return rows.model(terminal=terminal, start=_start(start, rows.states, None))
    columns = columns or {}
    if is_workbook(source):
        source = open_workbook(source, columns, sheet)
    if isinstance(source, ModelSheets):
        source, rewards = source.transitions, source.rewards if rewards is None else rewards
    else:
        source = open_table(source, columns, sheet)
    transitions = _read_transitions(source, separate_rewards=rewards is not None)
    if rewards is not None:
        second, name = _reward_table(rewards, transitions, columns)
        second.header.check_named(*([source.header] if isinstance(source, Table) else []))
        transitions = with_rewards(transitions, second, missing_rewards)
        if names_cost(name) and transitions.rewards is not None and (transitions.rewards > 0).any():
            evidence = f"{second.header.source} holds costs"
            transitions = replace(transitions, cost_evidence=evidence)
    elif missing_rewards:
        raise InputError("missing_rewards applies to rewards in a second table, and there is none")
    start = _start(start, transitions.states, transitions.components)
    return transitions.model(terminal=terminal, start=start)


def _read_transitions(
    source: Table | list[SheetTable], *, separate_rewards: bool
) -> TableTransitions:
    if not isinstance(source, Table):
        if {"measure", "duration"} & set(source[0].header.columns):
            raise InputError("measures and durations need a table with a column for each")
        transitions = read_matrices(source)
        if separate_rewards:
            return transitions
        raise InputError(
            f"{source[0].header.source} holds a matrix, but there are no rewards; add a sheet "
            "called Rewards or Costs, with a row for each state and a column for each action"
        )
    if separate_rewards:
        named = source.header.columns
        source = open_table(source, {role: named[role] for role in named if role != "reward"})
    else:
        source.header.check_named()
    read = read_wide_table if is_wide(source) else read_long_table
    transitions = read(source, separate_rewards=separate_rewards)
    if separate_rewards and transitions.rewards is not None and not transitions.are_rates:
        raise InputError(
            f"{source.header.source} has a reward column, and a table of rewards was given too; "
            "drop one of them"
        )
    return transitions


def _reward_table(
    rewards: Any, transitions: TableTransitions, columns: Columns
) -> tuple[Table, str]:
    """Open rewards in any form. Also return their name, which may say that they are costs."""
    if is_workbook(rewards):
        sheets = read_sheets(rewards)
        with without_flags():
            rewards = reward_sheet(sheets) or table_sheet(sheets, columns)
    if isinstance(rewards, Sheet):
        return reward_table(rewards, transitions, columns), rewards.name
    name = Path(rewards).stem if suffix_of(rewards) else str(getattr(rewards, "name", ""))
    rewards = numbers_as_columns(rewards, "reward", transitions.states)
    return open_keyed(rewards, columns, transitions.components), name


def _start(start: Any, states: Labels, components: tuple[str, ...] | None) -> Any:
    """Replace a table by the probabilities it holds. Text is a label before it is a path."""
    if isinstance(start, str):
        is_table = os.path.isfile(start) and LabelIndex(states).find(start) == NOT_FOUND  # noqa: PTH113
    else:
        is_table = isinstance(start, os.PathLike | pl.LazyFrame) or hasattr(start, "columns")
    return read_start(start, states, components) if is_table else start
