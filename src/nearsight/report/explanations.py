"""The sections that explain a policy: by its margins and ranges on a model, or by a tree."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nearsight.core.aliases import Ints
from nearsight.core.explanation import Explanation, RangeEnd, TreeExplanation, shown_order
from nearsight.core.notes import printable
from nearsight.core.policy import NO_ACTION, Layout, TabularPolicy
from nearsight.core.results import Solution
from nearsight.report import measures, wording
from nearsight.report.rules import StateGrid
from nearsight.report.sections import (
    Block,
    Column,
    Section,
    ShownTable,
    Text,
    action_column,
    headline,
    number_column,
    state_columns,
)
from nearsight.report.wording import (
    brief_label,
    counted,
    format_mean,
    format_number,
    format_share,
    heading,
    label_text,
    rounded,
)

_MOST_ROWS = 20


def explanation_sections(why: Explanation, unit: str = "") -> Iterator[Section]:
    meaning = "The margin is what would be lost by taking the runner-up just once."
    if why.discount < 1:
        meaning += " Time spent is discounted, and counted from the start."
    margins: list[Block] = [margin_sentence(why), margin_table(why, unit), Text(meaning, "aside")]
    yield Section("margins", "Why these actions", margins)
    ranges: list[Block | None] = [range_sentence(why), range_table(why, unit)]
    yield Section("ranges", "When the policy would change", ranges)


def explained_grid(why: Explanation) -> StateGrid:
    """Return the choices of the step that is explained, with the time spent in each state."""
    policy = TabularPolicy(why.model.states, why.model.actions, why.choices, Layout.of(why.model))
    return StateGrid.of(policy, why.occupancy)


def margin_sentence(why: Explanation) -> str:
    """Name the closest call among the states that are visited, or the greatest mistake."""
    margins = np.nan_to_num(why.margins, nan=np.inf, posinf=np.inf, neginf=-np.inf)
    beaten = margins < 0
    weighed = margins if beaten.any() else np.where(why.occupancy > 0, margins, np.inf)
    if weighed[state := int(weighed.argmin())] == np.inf:
        return "In the states that the policy visits, no other action comes close."
    place, amount = f"state {_state(why, state)}", format_number(rounded(abs(margins[state]), 4))
    own, rival = (_action(why, choices[state]) for choices in (why.choices, why.runners_up))
    if beaten.any():
        return (
            f"The policy is not optimal: another action is better in "
            f"{counted(int(beaten.sum()), 'state')}, where it spends "
            f"{format_share(why.occupancy[beaten].sum())} of its time. The most to gain is in "
            f"{place}, where {rival} beats {own} by {amount}."
        )
    is_tie = margins[state] <= 1e-12 * abs(why.values[state])
    lead = f"ties with {rival}" if is_tie else f"beats {rival} by {amount}"
    return f"The closest call is in {place}, where {own} {lead}."


def margin_table(why: Explanation, unit: str) -> ShownTable:
    """List the states where most time is spent, in the user's order."""
    model, order = why.model, shown_order(why.model.state_order, why.model.n_states)
    acting = order[why.choices[order] != NO_ACTION]
    shown = acting[np.sort(np.argsort(-why.occupancy[acting], kind="stable")[:_MOST_ROWS])]
    name = "cost" if why.minimize else "value"
    when = f" at step {why.step:,}" if why.horizon else ""
    columns = [
        *state_columns(model.states[shown], model.components),
        action_column(f"Action{when}", model.actions, why.choices[shown]),
        number_column(
            heading(f"relative {name}" if why.average else name, unit), why.values[shown]
        ),
        action_column("Runner-up", model.actions, why.runners_up[shown]),
        number_column(heading("margin", unit), why.margins[shown], digits=4),
        Column("Time spent", [format_share(share) for share in why.occupancy[shown]], True),
    ]
    if len(shown) == len(acting):
        return ShownTable(columns)
    share = format_share(why.occupancy[shown].sum())
    remark = f"The {_MOST_ROWS} most visited of {len(acting):,} states, with {share} of the time."
    return ShownTable(columns, remark=remark)


def range_sentence(why: Explanation) -> str:
    paid = "cost" if why.minimize else "reward"
    paid += " per unit of time" if why.per_time else ""
    if all(math.isnan(low) for low, _ in why.reward_ranges.values()):
        return f"No change to the {paid} of just one action would make this policy optimal."
    where = "except where another does the same" if why._has_twins else "wherever it is taken"
    return (
        f"Suppose that one action's {paid} changes by the same amount {where}. The policy "
        f"{'becomes' if (why.margins < 0).any() else 'stays'} optimal in every state if that "
        "amount is within the range below."
    )


def range_table(why: Explanation, unit: str) -> ShownTable | None:
    """List each action's range, and what gives way at its ends; the most used if they are many."""
    order = shown_order(why.model.action_order, len(why.model.actions))
    order = order[[not math.isnan(why._limits[action][0].amount) for action in order]]
    if not order.size:
        return None
    acting = why.choices != NO_ACTION
    use = np.bincount(why.choices[acting], why.occupancy[acting], len(why.model.actions))
    shown: Ints = order[np.sort(np.argsort(-use[order], kind="stable")[:_MOST_ROWS])]
    lows, highs = zip(*(why._limits[action] for action in shown), strict=True)
    columns = [
        action_column("Action", why.model.actions, shown),
        Column(heading("from", unit), [_amount(limit) for limit in lows], True),
        Column(heading("to", unit), [_amount(limit) for limit in highs], True),
        Column("Below that, choose", [_change(why, limit) for limit in lows]),
        Column("Above that, choose", [_change(why, limit) for limit in highs]),
    ]
    remark = (
        f"The {_MOST_ROWS} most used of {len(order):,} actions." if len(order) > _MOST_ROWS else ""
    )
    return ShownTable(columns, remark=remark)


def _amount(limit: RangeEnd) -> str:
    if math.isinf(limit.amount):
        return "no limit"
    amount = rounded(limit.amount, 4) if abs(limit.amount) > 1e-10 else 0.0
    return f"{'+' if amount > 0 else ''}{format_number(amount)}"


def _change(why: Explanation, limit: RangeEnd) -> str:
    if limit.state is None or limit.rival is None:
        return ""
    place = f"in state {_state(why, limit.state)}"
    if why.horizon:
        return f"{_action(why, limit.rival)} {place} at step {limit.step:,}"
    if limit.rival == why.choices[limit.state]:
        return f"another loop {place}"
    return f"{_action(why, limit.rival)} {place}"


def _state(why: Explanation, position: int) -> str:
    return brief_label(why.model.states.item(position))


def _action(why: Explanation, position: int) -> str:
    label = why.model.actions.item(position)
    return brief_label(label) if isinstance(label, str) else f"action {brief_label(label)}"


# A decision tree: its rules, what it gives up, and where it differs


def tree_sections(found: Solution, report: Any) -> Iterator[Section]:
    """Say what the tree earns beside the original, and list its rules."""
    tree: Any = found.policy
    score, original, gain, unit = found.score, found.current, found.improvement, report.unit
    assert score and original and gain  # noqa: PT018
    sentences = [
        f"The {wording.objective_name(found)} is {format_mean(score, unit)} for a tree of "
        f"{wording.counted(len(tree.rules()), 'rule')}, against {format_mean(original, unit)} "
        "for the original policy."
    ]
    if gain.interval[1] < 0 and wording.format_mean(score) != wording.format_mean(original):
        loss = gain._negated()
        share = loss.mean / abs(original.mean) if original.mean else 1.0
        relative = f", or {format_share(share)}" if share < 1 else ""
        sentences.append(f"It gives up {wording.format_change(loss, unit)}{relative}.")
    elif gain.stderr:
        sentences.append(f"The difference is {wording.format_change(gain, unit)}.")
    if found.limits:
        sentences.append(f"It keeps {wording.listed(list(map(str, found.limits)))}.")
    if tree.is_overruled:
        sentences.append("Where its action is forbidden, it takes the nearest allowed one.")
    yield headline("decision", sentences)
    tests, actions = zip(*tree.rules(), strict=True)
    last = "otherwise" if len(tests) > 1 else "always"
    columns = [
        Column("If", [printable(test) or last for test in tests]),
        Column("Choose", list(map(printable, actions))),
    ]
    yield Section(
        "policy", "The rules", [ShownTable(columns, remark="The first rule that fits applies.")]
    )
    yield from measures.measure_sections(score, found, unit, ("Tree", "Original"))


def visit_sections(why: TreeExplanation, report: Any) -> Iterator[Section]:
    """Explain a policy by its tree, and list the states that it visits most."""
    yield from tree_sections(why.simplified, report)
    shown = slice(report.medium.rows)
    columns = state_columns(why.states[shown], why.components)
    if why.steps is not None:
        columns.append(Column("Step", list(map(str, why.steps[shown])), True))
    columns += [
        Column("Share of time", list(map(format_share, why.occupancy[shown])), True),
        Column("Action", list(map(label_text, why.actions[shown].tolist()))),
        Column("The tree's", list(map(label_text, why.tree_actions[shown].tolist()))),
    ]
    sentence = (
        f"The tree chooses the policy's own action {format_share(why.agreement)} of the time."
    )
    yield Section("visits", "The states visited most", [sentence, ShownTable(columns)])
