"""Models from tables that hold one transition a row."""

from dataclasses import replace

import numpy as np

from nearsight.core.labels import NOT_FOUND
from nearsight.core.notes import note
from nearsight.io.models.transitions import TableTransitions, measure_columns, with_other_columns
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import WIDE_STATES, Header, cost_evidence
from nearsight.io.tables.labels import (
    note_unused_pairs,
    read_labels,
    read_states,
    state_columns,
    user_order,
)
from nearsight.io.tables.table import Table
from nearsight.io.tables.unused import discount_column


def read_long_table(table: Table, *, separate_rewards: bool) -> TableTransitions:
    """Read transitions with probabilities, rates or counts."""
    header = table.header
    columns, action = state_columns(header), header.require("action")
    advice = f"{WIDE_STATES}; " * (len(columns.before) > 1)
    after = columns.after or [header.require("next_state", advice=advice)]
    used = [*columns.before, *after, action]
    kind, weight = _weight_column(header, used)
    accrual = header.guess("reward_rate", used) if kind == "rate" else None
    has_other = separate_rewards or accrual is not None
    reward = header.find("reward") if has_other else reward_column(header)
    ending, continues = header.find("terminated"), header.find("continues")
    if continues is None and (continues := discount_column(table)) is not None:
        note(
            f"a 0 in column {header.show([continues])} ends the episode; its other value is unused"
        )
    cells = Cells(
        table,
        labels=[*used, ending, continues, header.find("outcome"), header.find("time")],
        numbers=[
            weight,
            reward,
            accrual,
            *measure_columns(header, are_rates=kind == "rate"),
        ],
    )
    ends = cells.flags(ending) | ~cells.goes_on(continues)
    check_actions(cells, action)
    needed = ~ends | ~cells.missing(after[0]) if ends.any() else ~ends
    states, (origins, destinations) = read_states(cells, columns, needed=needed)
    actions, choices = read_labels(cells, action)
    note_unused_pairs(cells, columns)
    transitions = TableTransitions(
        states=states,
        actions=actions,
        origins=origins,
        choices=choices,
        destinations=np.where(needed, destinations, NOT_FOUND),
        probabilities=cells.numbers(weight),
        ends=ends,
        place=cells.place,
        reward_rates=None if accrual is None else cells.numbers(accrual, infinite=True),
        are_rates=kind == "rate",
        components=columns.components(header) if len(columns.before) > 1 else None,
        state_order=user_order(table, columns.before[0], states, origins, destinations),
        action_order=user_order(table, action, actions, choices),
    )
    if reward is not None:
        paid = cells.numbers(reward, infinite=True)
        evidence = cost_evidence(header, reward, paid)
        transitions = replace(transitions, rewards=paid, cost_evidence=evidence)
    if (negative := transitions.probabilities < 0).any():
        pair = transitions.describe(int(negative.argmax()))
        cells.check(negative, weight, f"is a {kind} of {pair}, so it cannot be negative")
    return with_other_columns(
        transitions, cells, slice(None), kind=kind, states=columns.before, reward=reward
    )


def _weight_column(header: Header, used: list[int]) -> tuple[str, int]:
    """Return the role and position of the column that says how likely a transition is."""
    roles = ("probability", "rate", "count")
    for role in sorted(roles, key=lambda role: not header.is_named(role)):
        if (column := header.guess(role, used)) is not None:
            return role, column
    return roles[0], header.require(roles[0], advice="recorded transitions are read as a log; ")


def reward_column(header: Header) -> int:
    advice = "give rewards that are in another table with --rewards FILE (rewards= in Python); "
    return header.require_reward(advice=advice)


def check_actions(cells: Cells, action: int) -> None:
    """Refuse a row without an action, which is how a final payoff is often written."""
    advice = (
        ". If the row is a remark, delete it; if the episode ends in this state, write the action "
        "stop, with probability 1 of a new state such as end"
    )
    cells.check(~cells.filled(action), action, "must name an action", advice)
