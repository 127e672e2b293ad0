"""Finding every state of a model given as code: in Python at first, compiled if there are many."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nearsight.core.aliases import Ints, Labels, Progress
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError
from nearsight.core.labels import label_array, show
from nearsight.core.model import ENDED, Outcomes
from nearsight.core.notes import note
from nearsight.core.states import label_order
from nearsight.models.assembly import start_distribution, uniformised
from nearsight.models.block_checks import RowChecks, unrepeatable_state
from nearsight.models.blocks import Block, Search, TooManyStatesError, arranged, ranks
from nearsight.models.definition import Definition, shown_progress
from nearsight.models.measures import measured_fields
from nearsight.models.plain_search import PlainSearch

# Python lists this many simple outcomes in about the time that compiling takes.
COMPILING_EFFORT = 1_000_000
# Breadth first shows which components grow. After this many outcomes, newest first takes over,
# which comes to `max_states` many times sooner if there is no end to them.
_PLAIN_BREADTH, _COMPILED_BREADTH = 1_500_000, 20_000_000
_FIRST_REVISITS, _VISIT_EFFORT = 30, 5
_MOST_STATES = 2**29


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
        self.checks = RowChecks(self.search, self.definition.rates)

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
            raise too_many_states(search.columns(), search.components(), early=early) from None
        is_simulated = self.definition.compilable and isinstance(search, PlainSearch)
        if is_simulated and self.definition.read_randomness() != randomness:
            raise InputError(
                "step uses np.random or random, or a generator of its own; it must draw nothing "
                "except from its rng argument"
            )
        revisits = 1 if self.blocks else _FIRST_REVISITS
        if state := unrepeatable_state(search, block, self.definition, revisits=revisits):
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


def searched_fields(
    definition: Definition, *, max_states: int, progress: Progress | None
) -> dict[str, Any]:
    """Return the fields of the model whose states can be reached from the start."""
    search = partial(_searched, min(check_count("max_states", max_states), _MOST_STATES), progress)
    fields = search(definition, True)
    names, size = fields.pop("measures"), fields["transitions"].nnz
    return fields | measured_fields(definition, names, search, n_transitions=size)


def _searched(
    most: int, progress: Progress | None, definition: Definition, may_compile: bool
) -> dict[str, Any]:
    """Search once. The field `measures` holds only their names."""
    starts, chances = zip(*definition.starts, strict=True)
    chances_of_starts = start_distribution(np.fromiter(starts, object), list(chances))
    possible = np.flatnonzero(chances_of_starts)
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
    start = np.bincount(plain.start_numbers, chances_of_starts[possible], found.search.n_found)
    return _fields(found, start) | {"measures": plain.measures}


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


def _fields(found: _CheckedSearch, start: np.ndarray) -> dict[str, Any]:
    search, definition = found.search, found.definition
    states, state_order = search.sorted_states()
    actions = label_array(search.actions())
    fixed = definition.fixed_actions
    action_order = np.arange(len(actions)) if fixed else label_order(search.actions())
    state_ranks, action_ranks = ranks(state_order), ranks(action_order)
    if not any(len(block.actions) for block in found.blocks):
        raise InputError(f"no action is available at the start, in state {show(states)}")
    pairs = arranged(
        found.blocks,
        (states, state_ranks),
        (actions[action_order], action_ranks),
        rates=definition.rates,
    )
    event_rate, outcomes = None, None
    if definition.rates:
        pairs = uniformised(pairs)
        event_rate = pairs.event_rate
    elif isinstance(search, PlainSearch) and search.outcomes:
        outcomes = _renumbered(search.outcomes, state_ranks, action_ranks)
    row_counts = np.bincount(pairs.row_states, minlength=len(states))
    if not row_counts.all():
        note(f"these states have no actions, so they are terminal: {show(states[row_counts == 0])}")
    return {
        "states": states,
        "actions": pairs.actions,
        "start": start[state_order],
        "transitions": pairs.transitions,
        "rewards": pairs.rewards,
        "endings": pairs.endings,
        "first_row": np.concatenate([[0], np.cumsum(row_counts)]),
        "row_actions": pairs.row_actions,
        "components": search.components(),
        "event_rate": event_rate,
        "outcomes": outcomes,
    }


def _renumbered(parts: list[Outcomes], state_ranks: Ints, action_ranks: Ints) -> Outcomes:
    joined = Outcomes(*map(np.concatenate, zip(*parts, strict=True)))
    return joined._replace(
        states=state_ranks[joined.states],
        actions=action_ranks[joined.actions],
        next_states=np.where(joined.next_states == ENDED, ENDED, state_ranks[joined.next_states]),
    )


# Saying why there are too many states

_MOST_NAMED = 6


def too_many_states(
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
