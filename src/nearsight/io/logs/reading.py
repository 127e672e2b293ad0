"""Logs from tables: a recorded transition a row, a count of each, or a panel of states."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearsight.core.accounting import keeps_notes
from nearsight.core.aliases import Bools, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.log import Log
from nearsight.core.notes import note
from nearsight.io.logs.checks import (
    ask_about_counts,
    leads_on,
    note_disorder,
    note_odd_states,
    same_states,
)
from nearsight.io.logs.columns import STATE_KINDS, LogColumns, log_columns
from nearsight.io.logs.panels import (
    EARLY_EXITS,
    balanced,
    file_order,
    panel_steps,
    time_order,
    timeline,
)
from nearsight.io.npz import read_npz_columns
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import Columns, plain_name
from nearsight.io.tables.frames import frame_table
from nearsight.io.tables.labels import (
    log_order,
    note_unused_pairs,
    read_labels,
    read_states,
    state_columns,
    with_vector_cells,
)
from nearsight.io.tables.sources import open_table
from nearsight.io.tables.table import is_npz
from nearsight.io.tables.unused import ask_about_endings
from nearsight.models.distinct_rows import first_rows

# Each counted transition becomes a row.
MAX_COUNTED = 10_000_000


class CountsError(InputError):
    """The counts cannot be turned into rows, though they would make a model."""


@keeps_notes
def read_log(
    source: Any,
    *,
    columns: Columns | None = None,
    early_exit: str | None = None,
    state_kind: str | None = None,
    sheet: str | None = None,
) -> Log:
    """Read recorded transitions from a table.

    Parameters
    ----------
    source
        The path of a CSV, gzipped CSV, Parquet, Excel, OpenDocument or NPZ file; a pandas or
        Polars frame; or a mapping of columns. It has the columns `state`, `action`, `reward` and
        `next_state`, under any of their usual names, and may have `episode`, `terminated` (or
        `done`), `truncated` and `count`. A panel has no next state, but `episode` and `time`.
        A state may be several pairs of columns, such as `x` and `next_x`.
    columns
        Names for the columns that are not recognised. A list of names makes a state of several:
        ``{"state": ["x", "v"], "next_state": ["x2", "v2"]}``.
    early_exit
        What it means when an episode stops before a panel's last period: "terminated" if it
        ended, "truncated" if it was lost sight of. Required if any does.
    state_kind
        "labels" or "vectors". By default several columns of numbers are a vector, but for whole
        numbers in a panel or beside counts.
    sheet
        The sheet of a workbook that holds the table, if several could.
    """
    _check_choice("early_exit", early_exit, EARLY_EXITS)
    _check_choice("state_kind", state_kind, STATE_KINDS)
    if is_npz(source):
        table = frame_table(read_npz_columns(source), columns or {}, str(source))
    else:
        table = open_table(source, columns, sheet)
    table.header.check_named()
    if state_kind != "labels":
        table = with_vector_cells(table, state_columns(table.header))
    roles = log_columns(table, state_kind)
    if early_exit and roles.states.after:
        note(f"{table.header.source} has next states, so early_exit is not used")
    cells = Cells(table, labels=roles.labels, numbers=roles.numbers, episode=roles.episode)
    note_unused_pairs(cells, roles.states)
    log = _transitions(cells, roles) if roles.states.after else _panel(cells, roles, early_exit)
    note_odd_states(log)
    return log


def _check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"{name} must be {' or '.join(choices)}, got {value!r}")


def _transitions(cells: Cells, roles: LogColumns) -> Log:
    header = cells.table.header
    terminated, truncated = cells.flags(roles.terminated), cells.flags(roles.truncated)
    if roles.terminated is not None and (terminated & truncated).any():
        _note_doubtful_endings(header.names[roles.terminated])
    log = _every_row(cells, roles, terminated, None)
    if roles.tally is not None:
        return _rows_of(log, _counted_rows(cells, roles.tally))
    codes = cells.episodes() if roles.episode else None
    if header.besides(cells.used) and roles.terminated is None:
        onward = same_states(log.destinations[:-1], log.origins[1:])
        breaks = ~onward if codes is None else np.diff(codes) != 0
        ask_about_endings(cells, leads_on(log), np.append(breaks, True))
    if codes is None:
        ask_about_counts(cells, log)
    stops = terminated | truncated
    order = slice(None) if codes is None else _episode_order(cells, codes, roles.time)
    borders = stops[order][:-1] | (False if codes is None else np.diff(codes[order]) != 0)
    episodes = np.cumsum(np.concatenate([[False], borders]), dtype=np.int32)
    log = replace(
        _rows_of(log, order), episodes=episodes if codes is not None or stops.any() else None
    )
    note_disorder(log, header.source, numbered=codes is not None)
    return log


def _panel(cells: Cells, roles: LogColumns, early_exit: str | None) -> Log:
    terminated, truncated = cells.flags(roles.terminated), cells.flags(roles.truncated)
    codes = cells.episodes()
    if roles.time:
        line = timeline(cells, codes, roles.time)
    else:
        note(f"{cells.table.header.source} has no time column, so its rows are taken in order")
        line = file_order(codes, terminated | truncated)
    acted = cells.filled(roles.action)
    steps = panel_steps(cells, line, (terminated, truncated, acted), early_exit)
    _check_any(cells, steps.kept)
    needed = None
    if not (acted.all() and cells.filled(roles.reward).all()):
        needed = np.zeros(len(cells), bool)
        needed[steps.order] = steps.kept
    log = _every_row(cells, roles, terminated, needed)
    steps = balanced(cells, steps, log, roles.action)
    _check_any(cells, steps.kept)
    origins, destinations = steps.moves(log.origins)
    return replace(
        log,
        origins=origins,
        choices=steps.of_transitions(log.choices),
        rewards=steps.of_transitions(log.rewards),
        destinations=destinations,
        terminated=steps.terminated[steps.kept],
        episodes=steps.episodes(),
    )


def _check_any(cells: Cells, kept: Bools) -> None:
    if not kept.any():
        source = cells.table.header.source
        raise InputError(f"{source} holds no transition: no episode has two periods in a row")


def _every_row(cells: Cells, roles: LogColumns, terminated: Bools, acting: Bools | None) -> Log:
    """Read the rows as they come. Only those `acting` need an action and a reward."""
    table, (before, after) = cells.table, roles.states
    states: Labels | None = None
    sides: list[Any]
    if roles.are_vectors:
        sides = [np.column_stack([cells.numbers(column) for column in before])]
        if after:
            sides.append(np.column_stack([cells.numbers(c, needed=~terminated) for c in after]))
            np.copyto(sides[1], sides[0], where=~np.isfinite(sides[1]))
    else:
        states, sides = read_states(cells, roles.states, needed=~terminated)
    actions, choices = read_labels(cells, roles.action, needed=acting)
    has_parts = roles.are_vectors or len(before) > 1
    return Log(
        states=states,
        actions=actions,
        origins=sides[0],
        choices=choices,
        rewards=cells.numbers(roles.reward, needed=acting),
        destinations=sides[-1],
        terminated=terminated,
        components=roles.states.components(table.header) if has_parts else None,
        state_order=None if states is None else log_order(table, before[0], states, *sides),
        action_order=log_order(table, roles.action, actions, choices),
    )


def _rows_of(log: Log, rows: Ints | slice) -> Log:
    names = ("origins", "choices", "rewards", "destinations", "terminated")
    return replace(log, **{name: getattr(log, name)[rows] for name in names})


def _counted_rows(cells: Cells, column: int) -> Ints:
    """Repeat each row as often as it was seen, in a fixed shuffle that keeps folds alike."""
    counts, header = cells.numbers(column), cells.table.header
    cells.check(counts < 0, column, "is a count, so it cannot be negative")
    name = f"column {header.names[column]!r} of {header.source}"
    advice = "to take them as exact probabilities, give --kind model (in Python, use read_model)"
    if (fractions := counts % 1 != 0).any():
        raise CountsError(f"{cells.place(fractions.argmax(), column)} is no whole count; {advice}")
    if counts.sum() > MAX_COUNTED:
        raise CountsError(f"{name} sums to over {MAX_COUNTED:,}, the limit for a log; {advice}")
    if not counts.any():
        raise InputError(f"{name} is 0 in every row")
    note(f"{name} says how often each row was seen: {counts.sum():,.0f} transitions in all")
    rows = np.repeat(np.arange(len(counts), dtype=np.int32), counts.astype(np.int64))
    return np.random.default_rng(0).permutation(rows)


def _episode_order(cells: Cells, codes: Ints, time: list[int]) -> Ints | slice:
    """Return the order that makes each episode's rows adjacent, by time if that can be read."""
    count = int(codes.max()) + 1
    if not time and np.count_nonzero(np.diff(codes)) < count:
        return slice(None)
    met = np.argsort(np.argsort(first_rows(codes, count))).astype(np.int32)[codes]
    if time:
        try:
            return time_order(cells, met, time)
        except InputError as error:
            if cells.table.header.is_named("time"):
                raise
            note(f"the rows are taken in order, and not by their times, since {error}")
    return np.argsort(met, kind="stable")


def _note_doubtful_endings(name: str) -> None:
    if "done" in plain_name(name):
        note(
            f"rows that are both {name!r} and truncated count as real endings; "
            f"if {name!r} also marks time limits, clear it in those rows"
        )
