"""Finding every state of a model given as code: in Python at first, compiled if there are many."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from nearsight.core.aliases import Ints, Label, Labels, Progress, State
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError
from nearsight.core.labels import label_array, show
from nearsight.core.listed_outcomes import Name, fourth_flag, measure
from nearsight.core.measures import parts_of
from nearsight.core.model import ENDED, MOST_OUTCOMES, Model, Outcomes
from nearsight.core.notes import note
from nearsight.core.states import label_order, state_label
from nearsight.models.assembly import checked_model, uniformised
from nearsight.models.blocks import Block, Search, TooManyStatesError, arranged, ranks
from nearsight.models.definition import Definition, shown_progress
from nearsight.models.plain_search import PlainSearch
from nearsight.models.state_numbers import SILENT_ROUNDING, SUM_TOLERANCE, start_distribution

# Python lists this many simple outcomes in about the time that compiling takes.
COMPILING_EFFORT = 1_000_000
# Breadth first shows which components grow. After this many outcomes, newest first takes over,
# which comes to `max_states` many times sooner if there is no end to them.
_PLAIN_BREADTH, _COMPILED_BREADTH = 1_500_000, 20_000_000
_FIRST_REVISITS, _VISIT_EFFORT = 30, 5
_MOST_STATES = 2**29
_OUTCOMES_A_REVISIT = 200
_ROW_FIELDS = ("actions", "totals", "endings", "rewards")


class _NotRepeatedError(InputError):
    """A state gave other outcomes on a second visit."""


@dataclass
class _CheckedSearch:
    """A search, and the checked blocks that it has found."""

    search: Search
    definition: Definition
    breadth: int
    progress: Progress | None
    blocks: list[Block] = field(default_factory=list)
    found_by_breadth: int | None = None

    def __post_init__(self) -> None:
        self.checks = _RowChecks(self.search, self.definition.rates)

    @property
    def waiting(self) -> int:
        return self.search.n_found - self.search.n_visited

    def advance(self) -> None:
        search = self.search
        if self.found_by_breadth is None and search.n_outcomes > self.breadth:
            self.found_by_breadth = search.n_found
        randomness = self.definition.read_randomness()
        try:
            block = search.advance(newest_first=self.found_by_breadth is not None)
        except TooManyStatesError:
            early = (self.found_by_breadth or search.n_found) // 2
            raise _too_many_states(search.columns(), search.components(), early=early) from None
        is_simulated = self.definition.compilable and isinstance(search, PlainSearch)
        if is_simulated and self.definition.read_randomness() != randomness:
            raise InputError(
                "step uses np.random or random, or a generator of its own; it must draw nothing "
                "except from its rng argument"
            )
        revisits = 1 if self.blocks else _FIRST_REVISITS
        if state := _unrepeatable_state(search, block, self.definition, revisits=revisits):
            raise _NotRepeatedError(
                f"state {state} does not have the same outcomes each time; the functions must "
                "remember nothing, and draw nothing except from a simulator's rng"
            )
        self.blocks.append(self.checks.checked(block))
        if self.progress:
            self.progress("finding states", search.n_visited / search.n_found)

    def advance_while_small(self) -> None:
        """Go on until the whole search looks set to take longer than compiling would."""
        search, expected = self.search, -1.0
        while self.waiting and expected <= COMPILING_EFFORT:
            waited = self.waiting
            self.advance()
            spent = search.n_outcomes * self.definition.effort + _VISIT_EFFORT * search.n_visited
            # While its frontier widens, a search is seldom half done.
            expected = spent / search.n_visited * search.n_found * (1 + (self.waiting > waited))

    def finish(self) -> None:
        while self.waiting:
            self.advance()


def searched_model(definition: Definition, *, max_states: int, progress: Progress | None) -> Model:
    """Return the model whose states can be reached from the start.

    Each measure is found as the reward of the same model, which is searched again for it.
    """
    search = partial(_searched, min(check_count("max_states", max_states), _MOST_STATES), progress)
    model, texts = search(definition, may_compile=True)
    duration, names = definition.duration, tuple(map(Name.of, texts))
    if duration is not None and parts_of(duration, texts)[1]:
        raise InputError(f"duration must name one measure, and not the ratio {duration!r}")
    measures, durations = {}, None
    for position, text in enumerate(texts):
        # Only a plain search keeps the duration of each outcome, which a discount needs.
        is_by_outcome = text == duration and model.transitions.nnz <= MOST_OUTCOMES
        paid, _ = search(_paying(definition, names, position), may_compile=not is_by_outcome)
        measures[text] = paid.rewards
        durations = paid.outcomes if is_by_outcome else durations
    return replace(model, measures=measures, duration=duration, durations=durations)


def _searched(
    most: int, progress: Progress | None, definition: Definition, *, may_compile: bool
) -> tuple[Model, list[str]]:
    """Search once. Return the model without its measures, and their names."""
    starts, given = zip(*definition.starts, strict=True)
    probabilities = start_distribution(np.fromiter(starts, object), list(given))
    possible = np.flatnonzero(probabilities)
    if len(possible) > most:
        raise InputError(f"there are {len(possible):,} starting states, and max_states is {most:,}")
    plain = PlainSearch(definition, [starts[at] for at in possible], most)
    breadth = _PLAIN_BREADTH // definition.effort
    found = _CheckedSearch(plain, definition, breadth, progress or shown_progress.get())
    found.advance_while_small()
    if found.waiting and may_compile:
        found = _finished_by_compiling(found, plain, most) or found
    found.finish()
    found.checks.report()
    start = np.bincount(plain.start_numbers, probabilities[possible], found.search.n_found)
    return _model(found, start), sorted(plain.measures)


def _finished_by_compiling(
    begun: _CheckedSearch, plain: PlainSearch, most: int
) -> _CheckedSearch | None:
    """Search again in compiled code. If that cannot be done, say why."""
    from nearsight.models.compiled_search import CannotCompileError, CompiledSearch

    try:
        search = CompiledSearch(plain, most)
        found = _CheckedSearch(search, begun.definition, _COMPILED_BREADTH, begun.progress)
        found.finish()
    except CannotCompileError as error:
        reason = str(error)
    except _NotRepeatedError:
        reason = "compiled, it gives other results than Python does"
    else:
        return found
    note(f"the states are being listed in plain Python, which is much slower: {reason}")
    return None


def _model(found: _CheckedSearch, start: np.ndarray) -> Model:
    search, definition = found.search, found.definition
    states, state_order = search.sorted_states()
    actions = label_array(search.actions())
    fixed = definition.fixed_actions
    action_order = np.arange(len(actions)) if fixed else label_order(search.actions())
    state_ranks, action_ranks = ranks(state_order), ranks(action_order)
    if not any(len(block.actions) for block in found.blocks):
        raise InputError(f"no action is available at the start, in state {show(states)}")
    rows = arranged(
        found.blocks,
        (states, state_ranks),
        (actions[action_order], action_ranks),
        rates=definition.rates,
    )
    if definition.rates:
        rows = uniformised(rows)
    elif isinstance(search, PlainSearch) and search.outcomes:
        rows = replace(rows, outcomes=_renumbered(search.outcomes, state_ranks, action_ranks))
    return checked_model(replace(rows, components=search.components()), start[state_order])


def _renumbered(parts: list[Outcomes], state_ranks: Ints, action_ranks: Ints) -> Outcomes:
    joined = Outcomes(*map(np.concatenate, zip(*parts, strict=True)))
    return joined._replace(
        states=state_ranks[joined.states],
        actions=action_ranks[joined.actions],
        next_states=np.where(joined.next_states == ENDED, ENDED, state_ranks[joined.next_states]),
    )


def _paying(definition: Definition, names: tuple[Name, ...], position: int) -> Definition:
    """Restate the outcomes. The position is an argument, so one compilation serves all measures."""
    plain, fast = definition.outcomes, definition.compilable or definition.outcomes
    is_duration = names[position].text == definition.duration

    def outcomes(state: State, action: Label) -> Iterator[tuple[Any, ...]]:
        for item in plain(state, action):
            amount = measure(item, names[position])
            if not np.isfinite(amount) or (is_duration and amount < 0):
                rule = "finite, and 0 or more" if is_duration else "finite"
                raise InputError(f"{names[position].text!r} is {amount}, and must be {rule}")
            yield item[0], item[1], amount, fourth_flag(item)

    def compilable(state: State, action: Label, chosen: Any, *workspace: Any) -> Iterator[Any]:
        for item in fast(state, action, *workspace):
            yield item[0], item[1], measure(item, names[chosen[0]]), fourth_flag(item)

    workspace = np.array([position]), *definition.workspace
    return replace(
        definition, outcomes=outcomes, compilable=compilable, workspace=workspace, reward_rate=None
    )


# Saying why there are too many states

_MOST_NAMED = 6


def _too_many_states(
    columns: Sequence[Labels], names: Sequence[str] | None, *, early: int
) -> InputError:
    """Name the components that still took new values after the first `early` states."""
    growing = [
        (name, values)
        for name, column in zip(names or ["the state"], columns, strict=True)
        if len(values := _distinct(column)) > len(_distinct(column[:early]))
    ]
    cause = "no component keeps growing, but they combine in too many ways"
    if growing:
        shown = ", ".join(f"{name} ({_extent(values)})" for name, values in growing[:_MOST_NAMED])
        more = f" and {len(growing) - _MOST_NAMED} more" if len(growing) > _MOST_NAMED else ""
        cause = f"still growing: {shown}{more}"
    hint = _likely_slip([value for _, values in growing for value in values[:100]])
    return InputError(
        f"there are more than {len(columns[0]):,} states; {cause}. {hint}Put caps on the states, "
        "or raise max_states; if there are too many to list, tune learns a policy on a Simulator"
    )


def _distinct(column: Labels) -> list[Any]:
    return list(set(column)) if column.dtype == object else np.unique(column).tolist()


def _extent(values: list[Any]) -> str:
    if all(isinstance(value, int | float) for value in values):
        return f"{min(values)!r:.24} to {max(values)!r:.24}"
    return f"{len(values):,} values"


def _likely_slip(values: list[Any]) -> str:
    if any(isinstance(value, float) and not value.is_integer() for value in values):
        return "Rounding can split a state in many, so count in whole units. "
    if any(hash(value) == object.__hash__(value) for value in values if value is not None):
        return "Objects without __eq__ all differ, so use tuples or frozen dataclasses. "
    return ""


# Checking each block as soon as it is found, so that mistakes are refused early


@dataclass
class _RowChecks:
    """Refuses wrong rows, and keeps count of those that it can mend."""

    search: Search
    rates: bool
    rescaled: int = 0
    furthest: float = 1.0
    empty: int = 0
    first_empty: str = ""

    def checked(self, block: Block) -> Block:
        """Return the block without the rows that have no outcomes, unless they are rates."""
        totals, empty = block.totals, (block.totals == 0) & (not self.rates)
        errors = np.where(empty | self.rates, 0, np.abs(totals - 1))
        for wrong, values, fault in (
            (
                errors > SUM_TOLERANCE,
                totals,
                "probabilities that sum to {:.6g}; they must sum to 1",
            ),
            (~np.isfinite(totals), totals, "the rate {}; rates must be finite"),
            (
                ~np.isfinite(block.rewards),
                block.rewards,
                "the reward {}; keep rewards finite, and forbid actions with legal",
            ),
        ):
            if wrong.any():
                row = int(wrong.argmax())
                raise InputError(f"{self._pair(block, row)} has {fault.format(values[row])}")
        self.rescaled += int(np.sum(errors > SILENT_ROUNDING))
        if errors.max(initial=0) > abs(self.furthest - 1):
            self.furthest = totals[errors.argmax()]
        if not empty.any():
            return block
        self.empty += int(empty.sum())
        self.first_empty = self.first_empty or self._pair(block, int(empty.argmax()))
        kept = ~empty
        return block._replace(
            first_row=np.concatenate([[0], np.cumsum(kept)])[block.first_row],
            first_entry=block.first_entry[np.append(kept, True)],
            **{name: getattr(block, name)[kept] for name in _ROW_FIELDS},
        )

    def report(self) -> None:
        if self.rescaled:
            note(
                f"probabilities were rescaled to sum to 1 in {self.rescaled:,} rows; "
                f"the furthest summed to {self.furthest:.6g}"
            )
        if self.empty:
            more = f", and {self.empty - 1:,} more" if self.empty > 1 else ""
            note(f"an action with no outcomes is unavailable: {self.first_empty}{more}")

    def _pair(self, block: Block, row: int) -> str:
        owner = block.states[np.searchsorted(block.first_row, row, side="right") - 1]
        label = self.search.labels(np.array([owner]))[0]
        return f"state {label!r:.200}, action {self.search.action(block.actions[row])!r}"


def _unrepeatable_state(
    search: Search, block: Block, definition: Definition, *, revisits: int
) -> str | None:
    """Visit some of a block's states again in Python, and name one that comes out otherwise."""
    if not len(block.states):
        return None
    budget, shared = revisits * _OUTCOMES_A_REVISIT, definition.read_randomness()
    # Steps of the golden ratio spread over the block, wherever the budget ends them.
    for place in (np.arange(1, revisits + 1) * 0.618034 % 1 * len(block.states)).astype(int):
        state = search.state(int(block.states[place]))
        again = PlainSearch(definition, [state], math.inf)
        labels, numbers = _rows(again, again.advance_once(), 0)
        found_labels, found_numbers = _rows(search, block, place)
        same = labels == found_labels and np.allclose(numbers, found_numbers, 1e-7, 1e-12, True)
        if not same or (budget := budget - again.n_outcomes * definition.effort) <= 0:
            break
    return (
        None if same and definition.read_randomness() == shared else f"{state_label(state)!r:.200}"
    )


def _rows(search: Search, block: Block, place: int) -> tuple[list[Any], np.ndarray]:
    """Return the labels and the numbers in the rows of one state."""
    rows = slice(block.first_row[place], block.first_row[place + 1])
    entries = slice(block.first_entry[rows.start], block.first_entry[rows.stop])
    labels = [search.action(number) for number in block.actions[rows]]
    labels += search.labels(block.next_states[entries])
    numbers = block.weights[entries], block.endings[rows], block.rewards[rows]
    return labels, np.concatenate(numbers)
