"""Rewards that are kept in a table of their own: a row for each, or states by actions."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearsight.core.aliases import Bools, Floats, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import (
    NOT_FOUND,
    LabelIndex,
    match_labels,
    show,
    spelling_hint,
    two_readings,
)
from nearsight.core.notes import note
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import TOTAL
from nearsight.io.tables.keyed import key_columns, locate
from nearsight.io.tables.labels import order_met
from nearsight.io.tables.numbers import plain_number
from nearsight.io.tables.table import Table
from nearsight.io.tables.unused import ask_about, holds_labels
from nearsight.models.assembly import Transitions

_MOST_SHOWN = 4


class _Listed(NamedTuple):
    """Rewards, and by role the positions of the labels that each is for."""

    keys: dict[str, Ints]
    rewards: Floats


def with_rewards(moves: Transitions, table: Table) -> Transitions:
    """Give each transition its reward from a second table."""
    header = table.header
    accrual = header.guess("reward_rate") if moves.are_rates else None
    is_grid = accrual is None and _is_grid(table, moves)
    listed = _read_grid(table, moves) if is_grid else _read_list(table, moves, accrual)
    if moves.are_rates and accrual is None and "next_state" not in listed.keys:
        raise two_readings(
            f"a reward in {header.source}, beside rates,",
            "it accrues in each unit of time: list it in a column called reward_rate",
            "it is paid on each jump: add a next_state column",
        )
    own = {"state": moves.origins, "action": moves.choices, "next_state": moves.destinations}
    rows = pl.DataFrame(listed.keys).cast(pl.Int32).with_row_index()
    entries = pl.DataFrame({role: own[role] for role in listed.keys}).cast(pl.Int32)
    found = entries.join(rows, on=list(listed.keys), how="left", maintain_order="left")["index"]
    missing, sources = found.is_null().to_numpy(), found.fill_null(0).to_numpy()
    if (missing & (moves.probabilities > 0)).any():
        _missing(moves, missing & (moves.probabilities > 0), table, listed if is_grid else None)
    paid = np.where(missing, 0, listed.rewards[sources])
    if list(listed.keys) == ["state"] and accrual is None:
        by_state = np.zeros(len(moves.states))
        by_state[listed.keys["state"]] = listed.rewards
        return replace(moves, rewards=paid, state_rewards=by_state)
    _note_unused(moves, listed, sources[~missing], header.source)
    if is_grid:
        _note_blanks(moves, (paid == -np.inf) & (moves.probabilities > 0), header.source)
        moves = replace(
            moves,
            state_order=order_met(len(moves.states), listed.keys["state"]),
            action_order=order_met(len(moves.actions), listed.keys["action"]),
        )
    return replace(moves, rewards=paid) if accrual is None else replace(moves, reward_rates=paid)


def _read_list(table: Table, moves: Transitions, accrual: int | None) -> _Listed:
    header = table.header
    action, after = header.guess("action"), header.find_all("next_state")
    is_stateless = (
        header.names[0] and not header.find_all("state") and (action is not None or after)
    )
    found = {} if is_stateless else {"state": key_columns(header)}
    reward = header.require_reward() if accrual is None else accrual
    if action is not None:
        found["action"] = [action]
    if "state" in found and not after:
        after = [later for _, later in header.vector_pairs(among=found["state"])]
    if after:
        found["next_state"] = after
    keys = [column for columns in found.values() for column in columns]
    known = {"state": moves.states, "action": moves.actions, "next_state": moves.states}
    for role in known:
        if role not in found:
            _ask_for_key(table, [*keys, reward], role, known[role])
    cells = Cells(table, labels=keys, numbers=[reward])
    positions = {role: locate(cells, columns, known[role]) for role, columns in found.items()}
    first = pl.DataFrame(positions).select(pl.struct(pl.all()).is_first_distinct()).to_series()
    if not first.all():
        raise InputError(
            f"{cells.place((~first).arg_true()[0])} repeats the {header.show(keys)} "
            "of an earlier row; give each one reward"
        )
    return _Listed(positions, cells.numbers(reward, infinite=True))


def _ask_for_key(table: Table, used: list[int], role: str, labels: Labels) -> None:
    reason = f"holds the labels of {role.removeprefix('next_')}s"
    ask_about(table, used, role, lambda c: reason if holds_labels(table, c, labels) else None)


def _is_grid(table: Table, moves: Transitions) -> bool:
    header = table.header
    names = _tops(table)
    if header.is_named("reward") or "reward" in map(str.lower, names):
        return False
    return bool(_respelled(names, moves.actions)[1].any() or _is_transposed(table, moves))


def _label_column(table: Table) -> int:
    """Return the column of a grid's row labels: the one called state, or else the first."""
    return (table.header.positions(["state"]) or [0])[0]


def _tops(table: Table) -> list[str]:
    side = _label_column(table)
    return [name for column, name in enumerate(table.header.names) if name and column != side]


def _is_transposed(table: Table, moves: Transitions) -> bool:
    """Tell whether the actions are down the side, and the states along the top."""
    names, side = _tops(table), table.sample[:, _label_column(table)].drop_nulls().to_list()
    states, actions = moves.states, moves.actions
    upright = _respelled(names, actions)[1].sum() * _respelled(side, states)[1].sum()
    return bool(_respelled(names, states)[1].sum() * _respelled(side, actions)[1].sum() > upright)


def _read_grid(table: Table, moves: Transitions) -> _Listed:
    """Read a cell for each state and action, where a blank marks the action unavailable."""
    header, roles = table.header, ["state", "action"]
    known = {"state": moves.states, "action": moves.actions}
    down, across = roles[::-1] if _is_transposed(table, moves) else roles
    keys = header.find_all("state") if header.is_named("state") else [_label_column(table)]
    others = [column for column in header.besides(keys) if header.names[column]]
    names, is_known = _respelled([header.names[column] for column in others], known[across])
    chosen = [n for n, column in enumerate(others) if is_known[n] or _holds_rewards(table, column)]
    columns = [others[index] for index in chosen]
    tops = match_labels(
        [names[index] for index in chosen],
        known[across],
        what=f"{across}s that have transitions",
        place=lambda index: table.place(-1, columns[index]),
    )
    cells = Cells(table, labels=keys, numbers=columns)
    if len(keys) == 1:
        cells.drop_remarks(keys[0], columns, lambda texts: _respelled(texts, known[down])[1])
    sides = _sides(cells, keys, known[down])
    cells.check_distinct(sides, keys[0], down)
    rewards = [cells.numbers(column, infinite=True, blank=-np.inf) for column in columns]
    positions = {down: np.tile(sides, len(tops)), across: np.repeat(tops, len(sides))}
    return _Listed(positions, np.concatenate(rewards))


def _sides(cells: Cells, keys: list[int], known: Labels) -> Ints:
    if len(keys) == 1:
        texts, codes = cells.codes(keys[0])
        labels, is_known = _respelled(texts.to_list(), known)
        if is_known.all():
            return LabelIndex(known).find_all(labels)[codes]
    return locate(cells, keys, known)


def _respelled(names: list[str], known: Labels) -> tuple[list[Any], Bools]:
    """Match names that differ from a label only in case, as those of sheets may."""
    positions = LabelIndex(known).find_all(names)
    if (positions == NOT_FOUND).any() and known.dtype == object:
        folded = {str(label).casefold(): index for index, label in enumerate(known)}
        if len(folded) == len(known):
            loose = [folded.get(name.casefold(), NOT_FOUND) for name in names]
            positions = np.where(positions == NOT_FOUND, loose, positions)
    found = zip(names, positions, strict=True)
    return [name if n == NOT_FOUND else known[n] for name, n in found], positions != NOT_FOUND


def _holds_rewards(table: Table, column: int) -> bool:
    if TOTAL.fullmatch(table.header.names[column]):
        return False
    numbers = pl.select(plain_number(pl.lit(table.sample[:, column].drop_nulls()))).to_series()
    return 2 * numbers.count() > len(numbers)


def _missing(moves: Transitions, missing: Bools, table: Table, grid: _Listed | None) -> None:
    source, first = table.header.source, int(missing.argmax())
    if grid is not None:
        has_state = moves.origins[first] in grid.keys["state"]
        role = "action" if has_state else "state"
        labels, own = (moves.actions, moves.choices) if has_state else (moves.states, moves.origins)
        label = labels[own[[first]]]
        hint = spelling_hint(label, labels[np.unique(grid.keys[role])])
        raise InputError(
            f"{source} leaves out the {role} {show(label)}, of {moves.place(first)}; "
            f"add it, with blanks where an action is unavailable{hint}"
        )
    pairs = np.unique(moves.grouped[0][missing])
    shown = "; ".join(map(moves.describe, moves.grouped[1][pairs[:_MOST_SHOWN]]))
    more = f"; and {len(pairs) - _MOST_SHOWN:,} more" * (len(pairs) > _MOST_SHOWN)
    note(
        f"{source} has no reward for {missing.sum():,} transitions, so they pay or cost 0: "
        f"{shown}{more}. To forbid an action, give it a reward of -inf, or a cost of inf"
    )


def _note_blanks(moves: Transitions, blank: Bools, source: str) -> None:
    pairs = np.unique(moves.grouped[0][blank])
    if pairs.size:
        first = moves.describe(moves.grouped[1][pairs[0]])
        more = f" and {len(pairs) - 1:,} more" * (len(pairs) > 1)
        note(f"{source} has no number for {first}{more}: taken as unavailable, not as 0")


def _note_unused(moves: Transitions, listed: _Listed, used: Ints, source: str) -> None:
    unused = np.isfinite(listed.rewards) & (listed.rewards != 0)
    unused[used] = False
    if not unused.any():
        return
    labels = {"state": moves.states, "action": moves.actions, "next_state": moves.states}
    shown = "; ".join(
        ", ".join(f"{role} {show(labels[role][own[[row]]])}" for role, own in listed.keys.items())
        for row in np.flatnonzero(unused)[:_MOST_SHOWN]
    )
    note(f"{source} has {unused.sum():,} rewards with no transition, which are not used: {shown}")
