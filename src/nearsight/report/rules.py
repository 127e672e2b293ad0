"""A policy in the user's own words: exact rules where a few will do, and otherwise a summary.

The states are first placed on a grid of their components, from which the plots are drawn too.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, Labels
from nearsight.core.explanation import shown_order
from nearsight.core.labels import split_states
from nearsight.core.policy import NO_ACTION, TabularPolicy
from nearsight.report.wording import (
    brief_label,
    format_number,
    format_share,
    label_text,
    listed,
    rounded,
)

_NUMBER = re.compile(r"\d+")
_MOST_RULES, _MOST_TERMS, _MOST_NAMED, _LONGEST = 8, 8, 3, 320


@dataclass(frozen=True, eq=False)
class Component:
    """The distinct `levels` of a state's part or of the action, and each state's place in them.

    Numbers rise, and other labels come in the order of their first use.
    """

    name: str
    levels: Labels
    codes: Ints

    @classmethod
    def of(cls, name: str, labels: Labels) -> "Component":
        if labels.dtype == object and all(map(_is_number, labels)):
            labels = labels.astype(float)
        if labels.dtype != object:
            return cls(name, *np.unique(labels, return_inverse=True))
        places: dict[Any, int] = {}
        codes = np.array([places.setdefault(label, len(places)) for label in labels], int)
        return cls(name, np.fromiter(places, object, len(places)), codes)

    @property
    def is_numeric(self) -> bool:
        return self.levels.dtype.kind in "iuf"

    @property
    def is_amount(self) -> bool:
        """Whether there are too many numbers to treat each as a choice of its own."""
        return self.is_numeric and len(self.levels) > 4

    def text(self, code: int | np.integer) -> str:
        return brief_label(self.levels.item(code))

    def taken(self, kept: Any) -> "Component":
        """Keep some of the states, and only the levels that they have."""
        used, codes = np.unique(self.codes[kept], return_inverse=True)
        return Component(self.name, self.levels[used], codes)


@dataclass(frozen=True, eq=False)
class StateGrid:
    """States in the order to show them, and the action in each.

    Attributes
    ----------
    shares
        The share of time in each, if that is known.
    is_sample
        Whether these are states met in play, and not all that there are.
    """

    components: list[Component]
    action: Component
    shares: Floats | None = None
    is_sample: bool = False

    @classmethod
    def of(cls, policy: TabularPolicy, shares: Floats | None = None) -> "StateGrid":
        states = acting_states(policy)
        parts = split_states(policy.states[states], policy.layout.components)
        if list(parts) == ["state"]:
            parts = _numbers_within(parts["state"]) or parts
        action = action_component(policy, policy.choices[states])
        return cls(components_of(parts), action, None if shares is None else shares[states])

    @property
    def varying(self) -> list[Component]:
        return [part for part in self.components if len(part.levels) > 1] or self.components[:1]

    def action_shares(self) -> Floats:
        totals = np.bincount(self.action.codes, self.shares, len(self.action.levels))
        return totals / (totals.sum() or 1)


def _numbers_within(states: Labels) -> dict[str, Labels] | None:
    """Take apart text such as "age 3, load 7", if all of it differs only in its numbers."""
    if not (len(states) and isinstance(states[0], str)):
        return None
    words = _NUMBER.split(states[0])
    pattern = re.compile(r"(\d{1,9})".join(map(re.escape, words)))
    found = [isinstance(state, str) and pattern.fullmatch(state) for state in states]
    if len(words) < 3 or not all(found):
        return None
    numbers = np.array([match.groups() for match in found if match]).astype(int)
    if len(np.unique(numbers, axis=0)) < len(states):
        return None
    names = [re.sub(r"^[\W_]+|[\W_]+$", "", word) for word in words[:-1]]
    if not all(names) or len(set(names)) < len(names) or words[-1][-1:].isalpha():
        names = [f"number {place}" for place in range(1, len(words))]
    return dict(zip(names, numbers.T, strict=True))


def components_of(parts: Mapping[str, Labels]) -> list[Component]:
    return [Component.of(name, labels) for name, labels in parts.items()]


def groups_of(parts: Sequence[Component]) -> Ints:
    """Number the combinations of levels that occur, in order."""
    groups = np.zeros(len(parts[0].codes), np.int64)
    for part in parts:
        groups = np.unique(groups * len(part.levels) + part.codes, return_inverse=True)[1]
    return groups


def acting_states(policy: TabularPolicy) -> Ints:
    """Return the positions of the states that are not terminal, in the order to show them."""
    order = shown_order(policy.layout.state_order, len(policy.states))
    return order[policy.choices[order] != NO_ACTION]


def action_component(policy: TabularPolicy, choices: Ints) -> Component:
    order = shown_order(policy.layout.action_order, len(policy.action_labels))
    offered = Component.of("action", policy.action_labels[order])
    return replace(offered, codes=offered.codes[np.argsort(order)]).taken(choices)


def _is_number(label: object) -> bool:
    is_real = isinstance(label, int | float | np.number) and not isinstance(label, bool)
    return is_real and abs(label) < 2**53  # type: ignore[arg-type]


class _TopUp(str):
    """Our own name for several actions, which unlike a user's label is never cut short."""


def describe_policy(grid: StateGrid, verb: str = "Choose") -> str:
    """Return a sentence that says what to do. A rule begins with `verb`."""
    if not len(grid.action.levels):
        return "There is nothing to choose: every state is terminal."
    rule = None if grid.is_sample else brief_rules(grid) or _trend(grid)
    if not rule and grid.is_sample and grid.action.is_amount:
        return describe_amounts([grid.action])
    return f"{verb} {rule}" if rule else _summary(grid)


def describe_amounts(actions: Sequence[Component]) -> str:
    """Give the range and the mean of an amount in play, or of the first few in a vector."""
    words = []
    for action in actions[:_MOST_RULES]:
        numbers = *action.levels[[0, -1]], action.levels[action.codes].mean()
        low, high, mean = (format_number(rounded(number, 3)) for number in numbers)
        span = f"always {low}" if low == high else f"from {low} to {high}, with a mean of {mean}"
        words.append(f"{'the action' if len(actions) == 1 else action.name} is {span}")
    return f"In play, {'; '.join(words)}."


def brief_rules(grid: StateGrid) -> str | None:
    """Say what to choose, as in "run in states 0 to 6; otherwise fix.", if few words can."""
    if len(grid.action.levels) < 2:
        return f"{_name(grid.action, 0)} in every state." if grid.action.codes.size else None
    return _rules(_with_top_ups(grid)) or _threshold(grid)


def describe_states(parts: Sequence[Component], marked: Bools) -> str | None:
    """Say exactly which states are marked, as in "when age is 7 or more", if that is brief."""
    held = [np.bincount(part.codes[marked], minlength=len(part.levels)) > 0 for part in parts]
    tests = {part: levels[part.codes] for part, levels in zip(parts, held, strict=True)}
    if (np.all(list(tests.values()), axis=0) != marked).any():
        return None
    for part in reversed(parts):
        others = [test for other, test in tests.items() if other is not part]
        if others and (np.all(others, axis=0) == marked).all():
            del tests[part]
    is_plain = parts[0].name == "state" and len(parts) == 1
    upwards = "and up" if is_plain else "or more"
    terms = {part: _terms(part, held[parts.index(part)], upwards) for part in tests}
    if sum(map(len, terms.values())) > _MOST_TERMS:
        return None
    if is_plain:
        return f"in state{'s' if held[0].sum() > 1 else ''} {listed(terms[parts[0]])}"
    return "when " + " and ".join(f"{part.name} is {listed(terms[part], 'or')}" for part in terms)


def _rules(grid: StateGrid) -> str | None:
    action = grid.action
    if len(action.levels) > _MOST_RULES:
        return None
    codes = action.codes[np.sort(np.unique(action.codes, return_index=True)[1])]
    places = {_name(action, at): describe_states(grid.varying, action.codes == at) for at in codes}
    rest = [name for name, place in places.items() if place is None]
    rules = [f"{name} {place}" for name, place in places.items() if place]
    sentence = f"{'; '.join([*rules, *(f'otherwise {name}' for name in rest)])}."
    is_brief = len(places) == len(codes) and len(rest) <= 1 and len(sentence) <= _LONGEST
    return sentence if is_brief else None


def _with_top_ups(grid: StateGrid) -> StateGrid:
    """Merge the actions that bring a stock, or a sum of stocks, up to one level."""
    action, numeric = grid.action, [part for part in grid.varying if part.is_numeric]
    if not action.is_numeric or len(action.levels) < 4 or not numeric:
        return grid
    for stocks in [*([part] for part in numeric), numeric]:
        stock = np.sum([part.levels[part.codes] for part in stocks], axis=0)
        reached = stock + action.levels[action.codes]
        inner = (action.codes > 0) & (action.codes < len(action.levels) - 1)
        if np.ptp(reached[inner]) == 0:
            level, name = reached[inner][0], " + ".join(part.name for part in stocks)
            topping = (reached == level) & (action.codes > 0)
            names = [
                *action.levels.tolist(),
                _TopUp(f"enough to bring {_noun(name)} to {label_text(level.item())}"),
            ]
            codes = np.where(topping, len(action.levels), action.codes)
            merged = Component("action", np.array(names, object), codes).taken(slice(None))
            parts = grid.components if len(stocks) == 1 else [Component.of(name, stock)]
            return replace(grid, components=parts, action=merged)
    return grid


def _threshold(grid: StateGrid) -> str | None:
    """Describe a switch between two actions along one component, at a level set by the others."""
    parts, action = grid.varying, grid.action
    if len(action.levels) != 2 or len(parts) not in (2, 3):
        return None
    for part in sorted(parts, key=lambda part: -len(part.levels)):
        after = _changes_along(part, grid)[1]
        if part.is_numeric and len(upper := np.unique(action.codes[after])) == 1:
            others = [other for other in parts if other is not part]
            lines, above = groups_of(others), action.codes == upper[0]
            firsts = np.full(lines.max() + 1, never := len(part.levels))
            np.minimum.at(firsts, lines[above], part.codes[above])
            ends = dict.fromkeys(map(part.text, (firsts.min(), firsts[firsts < never].max())))
            return (
                f"{_name(action, upper[0])} once {part.name} reaches a threshold, and "
                f"{_name(action, 1 - upper[0])} until then. Depending on "
                f"{listed([other.name for other in others])}, it is {' to '.join(ends)}"
                f"{', or never' if never in firsts else ''}."
            )
    return None


def _trend(grid: StateGrid) -> str | None:
    """Describe an amount that moves only one way along each of a few components."""
    action = grid.action
    ways: dict[str, list[str]] = {"more": [], "less": []}
    if not action.is_numeric or len(grid.varying) > _MOST_NAMED + 1:
        return None
    for part in grid.varying:
        before, after = _changes_along(part, grid)
        rises = action.codes[after] > action.codes[before]
        if part.is_numeric and rises.size and rises.all() == rises.any():
            ways["more" if rises[0] else "less"].append(_noun(part.name))
    trends = [f"{way} as {listed(names, 'or')} rises" for way, names in ways.items() if names]
    span = f"from {action.text(0)} to {action.text(-1)}"
    return f"an action {span}: {', and '.join(trends)}." if trends else None


def _changes_along(part: Component, grid: StateGrid) -> tuple[Ints, Ints]:
    """Return the neighbours along one component, before and after, whose actions differ."""
    others = [other.codes for other in grid.varying if other is not part]
    order = np.lexsort([part.codes, *others])
    differs = np.diff(grid.action.codes[order]) != 0
    kept = np.all([differs, *(np.diff(codes[order]) == 0 for codes in others)], axis=0)
    return order[:-1][kept], order[1:][kept]


def _summary(grid: StateGrid) -> str:
    shares = grid.action_shares()
    first, *others = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares) or 1]
    basis = "time" if grid.is_sample or grid.shares is not None else "states"
    named = others if len(others) <= _MOST_NAMED else others[: _MOST_NAMED - 1]
    words = [f"{_name(grid.action, code)} ({format_share(shares[code])})" for code in named]
    words += [f"{len(others) - len(named):,} other actions"] * (len(others) > len(named))
    usual = f"{_name(grid.action, first)} ({format_share(shares[first])} of the {basis})"
    return f"The policy most often chooses {usual}{f', then {listed(words)}' if words else ''}."


def _noun(name: str) -> str:
    return "the state" if name == "state" else name


def _name(action: Component, code: int | np.integer) -> str:
    label = action.levels.item(code)
    if isinstance(label, _TopUp):
        return label
    return action.text(code) if isinstance(label, str) else f"action {action.text(code)}"


def _terms(part: Component, held: Bools, upwards: str) -> list[str]:
    if not part.is_numeric:
        return [part.text(code) for code in np.flatnonzero(held)[: _MOST_TERMS + 1]]
    runs = np.flatnonzero(np.diff(held, prepend=False, append=False)).reshape(-1, 2)
    return [_run(part, first, stop - 1, upwards) for first, stop in runs[: _MOST_TERMS + 1]]


def _run(part: Component, first: int, last: int, upwards: str) -> str:
    if first == last:
        return part.text(first)
    if last == len(part.levels) - 1:
        return f"{part.text(first)} {upwards}"
    return f"{part.text(first)} to {part.text(last)}"
