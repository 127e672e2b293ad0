"""Rewards that are kept in a table of their own: a row for each, or states by actions."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from nearsight.core.aliases import Bools, Floats
from nearsight.core.errors import InputError
from nearsight.core.labels import show, spelling_hint, two_readings
from nearsight.core.notes import note
from nearsight.io.models.transitions import TableTransitions
from nearsight.io.tables.columns import cost_evidence
from nearsight.io.tables.keyed import (
    KeyedNumbers,
    Known,
    grid_roles,
    key_columns,
    read_grid,
    read_list,
)
from nearsight.io.tables.labels import order_met
from nearsight.io.tables.table import Table
from nearsight.io.tables.unused import ask_about, holds_labels

# What a pair that the table leaves out is paid, for each value of `missing_rewards`.
MISSING_REWARDS = {"zero": 0.0, "unavailable": -np.inf}


def with_rewards(
    transitions: TableTransitions, table: Table, missing_rewards: str | None
) -> TableTransitions:
    """Give each transition its reward from a second table."""
    header, states = table.header, transitions.states
    known = {"state": states, "action": transitions.actions, "next_state": states}
    accrual = header.guess("reward_rate") if transitions.are_rates else None
    is_list = accrual is not None or header.is_named("reward") or header.positions(["reward"])
    if grid := None if is_list else grid_roles(table, known):
        listed = read_grid(table, grid, known)
        _check_grid_is_whole(transitions, listed, header.source)
        transitions = replace(
            transitions,
            state_order=order_met(len(states), listed.keys["state"]),
            action_order=order_met(len(transitions.actions), listed.keys["action"]),
        )
    else:
        column = header.require_reward() if accrual is None else accrual
        listed = read_list(
            table, _key_columns(table, column, known), column, known, are_rewards=True
        )
        transitions = replace(
            transitions, cost_evidence=cost_evidence(header, column, listed.numbers)
        )
    if transitions.are_rates and accrual is None and "next_state" not in listed.keys:
        raise two_readings(
            f"a reward in {header.source}, beside rates,",
            "it accrues in each unit of time: list it in a column called reward_rate",
            "it is paid on each jump: add a next_state column",
        )
    transitions, paid = _joined(transitions, listed, header.source)
    if (missing := np.isnan(paid) & (transitions.probabilities > 0)).any():
        # Rewards by next state are often sparse, so only a pair with none at all is left out.
        pairs = transitions.grouped[0]
        left_out = missing & (np.bincount(pairs, ~np.isnan(paid))[pairs] == 0)
        if missing_rewards is None:
            account = _account_for_blanks if grid else partial(_account_for_gaps, listed=listed)
            transitions = account(transitions, header.source, missing, left_out)
        paid[left_out] = MISSING_REWARDS[missing_rewards or ("unavailable" if grid else "zero")]
    paid[np.isnan(paid)] = 0
    if accrual is not None:
        return replace(transitions, reward_rates=paid)
    if list(listed.keys) == ["state"]:
        by_state = np.bincount(listed.keys["state"], listed.numbers, len(states)).astype(float)
        transitions = replace(transitions, state_rewards=by_state)
    return replace(transitions, rewards=paid)


def _key_columns(table: Table, reward: int, known: Known) -> dict[str, list[int]]:
    """Find the columns that a list of rewards is keyed by, and ask about others that may be."""
    header = table.header
    action, after = header.guess("action"), header.find_all("next_state")
    is_stateless = (
        header.names[0] and not header.find_all("state") and (action is not None or after)
    )
    found = {} if is_stateless else {"state": key_columns(header)}
    if action is not None:
        found["action"] = [action]
    if "state" in found and not after:
        after = [later for _, later in header.vector_pairs(among=found["state"])]
    if after:
        found["next_state"] = after

    def evidence(role: str, column: int) -> str | None:
        reason = f"holds the labels of {role.removeprefix('next_')}s"
        return reason if holds_labels(table, column, known[role]) else None

    used = [reward, *(column for columns in found.values() for column in columns)]
    for role in known:
        if role not in found:
            ask_about(table, used, role, partial(evidence, role))
    return found


def _check_grid_is_whole(transitions: TableTransitions, grid: KeyedNumbers, source: str) -> None:
    for role, labels, own in (
        ("state", transitions.states, transitions.origins),
        ("action", transitions.actions, transitions.choices),
    ):
        if (absent := ~np.isin(own, grid.keys[role]) & (transitions.probabilities > 0)).any():
            label = labels[own[absent][:1]]
            raise InputError(
                f"{source} leaves out the {role} {show(label)}, of "
                f"{transitions.place(int(absent.argmax()))}; add it, with blanks where an action "
                f"is unavailable{spelling_hint(label, labels[np.unique(grid.keys[role])])}"
            )


def _joined(
    transitions: TableTransitions, listed: KeyedNumbers, source: str
) -> tuple[TableTransitions, Floats]:
    """Look up each transition's reward, NaN if it has none, and account for those left over."""
    own = {
        "state": transitions.origins,
        "action": transitions.choices,
        "next_state": transitions.destinations,
    }
    rows = pl.DataFrame(listed.keys).cast(pl.Int32).with_row_index()
    entries = pl.DataFrame({role: own[role] for role in listed.keys}).cast(pl.Int32)
    found = entries.join(rows, on=list(listed.keys), how="left", maintain_order="left")["index"]
    unused = np.isfinite(listed.numbers) & (listed.numbers != 0)
    unused[found.drop_nulls().to_numpy()] = False
    if unused.any() and listed.keys.keys() == {"state", "action"}:
        unpaid = source, listed.keys["state"][unused], listed.keys["action"][unused]
        transitions = replace(transitions, unpaid=unpaid)
    elif unused.any() and (list(listed.keys) != ["state"] or transitions.are_rates):
        note(f"{source} has {unused.sum():,} rewards with no transition, which are not used")
    return transitions, pl.Series(listed.numbers).gather(found).to_numpy(writable=True)


def _account_for_gaps(
    transitions: TableTransitions,
    source: str,
    missing: Bools,
    left_out: Bools,
    listed: KeyedNumbers,
) -> TableTransitions:
    """What a list leaves out pays 0. Ask first if that would make it better than all the rest."""
    doubtful = left_out & _can_be_left(transitions)
    if "action" in listed.keys and doubtful.any():
        question = _question(transitions, source, doubtful)
        finite = listed.numbers[np.isfinite(listed.numbers)]
        if (finite > 0).any():  # Whether these are costs is known only when the model is solved.
            transitions = replace(transitions, unlisted_costs=str(question))
        elif (finite < 0).any():
            raise question
    note(
        f"{source} has no reward for {missing.sum():,} transitions, so they pay 0: "
        f"{_show(transitions, missing)}"
    )
    return transitions


def _account_for_blanks(
    transitions: TableTransitions, source: str, missing: Bools, left_out: Bools
) -> TableTransitions:
    """A blank in a grid marks an action unavailable. Ask first if that would leave a state none."""
    origins = transitions.origins
    doubtful = left_out & ~np.isin(origins, origins[~missing]) & _can_be_left(transitions)
    # In this one format, a failed formula or a merged cell cannot be told from a blank.
    if ".xlsb, sheet" in source.lower():
        doubtful = left_out
    if doubtful.any():
        raise _question(transitions, source, doubtful)
    note(
        f"{source} has no number for {_show(transitions, missing)}: taken as unavailable, not as 0"
    )
    return transitions


def _can_be_left(transitions: TableTransitions) -> Bools:
    """Mark the entries of states that are not absorbing."""
    leaves = (transitions.destinations != transitions.origins) & (transitions.probabilities > 0)
    return np.isin(transitions.origins, transitions.origins[leaves | transitions.ends])


def _question(transitions: TableTransitions, source: str, entries: Bools) -> InputError:
    def setting(value: str) -> str:
        return f'give --missing-rewards {value} (in Python, missing_rewards="{value}")'

    return two_readings(
        f"{source}, which has no number for {_show(transitions, entries)},",
        f"what it leaves out is free: {setting('zero')}",
        f"it is not allowed: {setting('unavailable')}",
    )


def _show(transitions: TableTransitions, entries: Bools) -> str:
    pairs, firsts = transitions.grouped
    chosen = firsts[np.unique(pairs[entries])]
    return transitions.show_pairs(transitions.origins[chosen], transitions.choices[chosen])
