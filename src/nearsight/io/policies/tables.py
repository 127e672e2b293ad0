"""Policies from tables that hold a state and its action in each row."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Label, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, LabelIndex, label_array, show
from nearsight.core.notes import note
from nearsight.core.policy import NO_ACTION, TabularPolicy
from nearsight.core.problems import Problem, outline
from nearsight.io.spreadsheet import LEARNED_FROM, cell_text, is_schedule
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import Columns, without_flags
from nearsight.io.tables.keyed import key_columns, open_keyed, read_listed_states
from nearsight.io.tables.sheets import Sheet, note_numbers_outside, read_sheets
from nearsight.io.tables.sources import open_table
from nearsight.io.tables.table import Table, is_workbook
from nearsight.io.tables.unused import holds_labels
from nearsight.io.tables.workbook_parts import description

_VALUE_COLUMNS = ("value", "estimated_value")


@without_flags()
def read_policy_table(source: Any, problem: Problem, columns: Columns) -> TabularPolicy:
    """Read a policy in the problem's own labels. An empty action marks a terminal state.

    `columns` are those named for the problem, and apply where this table has them too.
    """
    table = open_policy_table(source, problem, columns)
    keys, action = key_columns(table.header), table.header.require("action")
    cells = Cells(table, labels=[*keys, action], numbers=[])
    states, rows = read_listed_states(cells, keys)
    acting = cells.filled(action)
    texts, codes = cells.codes(action, needed=acting)
    known, name = outline(problem), table.header.source
    if known.states is not None:
        states = _respelled(states.tolist(), known.states, "states", name)
    actions = _respelled(texts.to_list(), label_array(list(known.actions)), "actions", name)
    policy = TabularPolicy(states, actions, np.where(acting, codes, NO_ACTION)[rows])
    remark = description(source) if is_workbook(source) else ""
    return policy.with_learned_from(remark.partition(LEARNED_FROM)[2] or None)


def _respelled(labels: list[Label], known: Labels, what: str, source: str) -> Labels:
    """Replace each label by the known one that it stands for, and note those that are left."""
    positions = LabelIndex(known).find_all(labels)
    own = known.tolist()
    if (missing := np.flatnonzero(positions == NOT_FOUND)).size:
        # policy.csv writes a tuple as text, and a formula with an apostrophe before it.
        written = {cell_text(label): position for position, label in enumerate(own)}
        positions[missing] = [written.get(str(labels[index]), NOT_FOUND) for index in missing]
    if strangers := [labels[index] for index in np.flatnonzero(positions == NOT_FOUND)]:
        note(f"{source} names {what} that the problem lacks: {show(strangers)}")
    found = zip(labels, positions.tolist(), strict=True)
    return label_array([label if index == NOT_FOUND else own[index] for label, index in found])


class _Found(NamedTuple):
    """A table whose header knows the state and the action, and the roles that were `matched`."""

    table: Table
    matched: dict[str, str]

    @property
    def rank(self) -> tuple[bool, bool]:
        """A policy lists each state once, and headings say more than cells do."""
        return _lists_once(self.table, key_columns(self.table.header)), not self.matched


def open_policy_table(source: Any, problem: Problem, columns: Columns) -> Table:
    """Open a table, or the one sheet of a workbook that is a policy for the problem."""
    if is_workbook(source):
        table, matched = _on_sheets(read_sheets(source), problem, columns)
    else:
        table, matched = _with_roles(source, problem, columns)
    if matched:
        roles = " and ".join(f"{name!r} as the {role}" for role, name in matched.items())
        note(f"{table.header.source} is read with {roles}")
    return table


def _on_sheets(sheets: list[Sheet], problem: Problem, columns: Columns) -> _Found:
    found: dict[Sheet, _Found] = {}
    for sheet in sheets:
        with suppress(*[InputError] * (len(sheets) > 1)):
            found[sheet] = _with_roles(sheet.table(columns), problem, columns)
    if not found:
        raise InputError(
            f"no sheet of {sheets[0].path} is a policy; it needs a row for each state, under "
            "the headings state and action"
        )
    best_rank = max(own.rank for own in found.values())
    best, *others = (sheet for sheet, own in found.items() if own.rank == best_rank)
    if others:
        raise InputError(
            f"{best.path} has several sheets that could be the policy: "
            f"{show([own.name for own in (best, *others)])}; save one in a file of its own"
        )
    if len(sheets) > 1:
        note(f"the policy in {best.path} is taken from the sheet {best.name!r}")
    note_numbers_outside(best.table(columns))
    return found[best]


def _with_roles(source: Any, problem: Problem, columns: Columns) -> _Found:
    components = getattr(problem, "components", None)
    table = open_keyed(source, columns, components)
    header = table.header
    if is_schedule(header.names):
        raise InputError(
            f"{header.source} has actions that change with the step, which are not read from a "
            "table; give the policy.json saved with it, or a function of (state, step)"
        )
    named = {**header.columns, "ignore": [name for name in header.names if name in _VALUE_COLUMNS]}
    # Where a problem does not name its components, they are the columns before the action.
    if not (components or header.is_named("state")) and "action" in header.names[2:]:
        before = header.names[: header.names.index("action")]
        if all(before) and not header.find_all("state"):
            named["state"] = before
    table = open_table(table, named)
    matched = _matched(table, problem)
    return _Found(open_table(table, {**named, **matched}), matched)


def _matched(table: Table, problem: Problem) -> dict[str, str]:
    """Return the name of the column for each role that no heading gives."""
    header, known = table.header, outline(problem)
    keys, action = header.find_all("state") or [0] * (not header.names[0]), header.guess("action")
    if keys and action is not None:
        return {}
    actions, free = label_array(list(known.actions)), header.besides([*keys, action])
    choices = [c for c in free if holds_labels(table, c, actions)] if action is None else [action]
    if known.states is not None:
        free = [column for column in free if holds_labels(table, column, known.states)]
    elif len(header.names) > 2:  # the state may then be several of them
        free = []
    fits = [
        (s, a) for s in ([keys] if keys else [[c] for c in free]) for a in choices if a not in s
    ]
    fits = [fit for fit in fits if _lists_once(table, fit[0])] or fits
    if len(fits) != 1:
        header.check_flat("action")
        raise InputError(
            f"{header.source} has {'several ways' if fits else 'no way'} to match its columns, "
            f"{show(header.names)}, to the problem's states and its actions, {show(actions)}; "
            "give them the headings state and action"
        )
    state, choice = (header.names[column] for column in (fits[0][0][0], fits[0][1]))
    if LabelIndex(actions).find(choice) != NOT_FOUND:
        raise InputError(
            f"{header.source} seems to have no header: it starts with {show(header.names)}. "
            "Add a first line with the headings state and action"
        )
    return ({} if keys else {"state": state}) | ({"action": choice} if action is None else {})


def _lists_once(table: Table, keys: list[int]) -> bool:
    return table.sample[:, keys].drop_nulls().is_unique().all()
