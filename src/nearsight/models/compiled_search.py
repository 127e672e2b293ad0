"""The search for states in compiled code. Whatever it cannot do, it leaves to the plain search."""

import inspect
import math
import warnings
from collections.abc import Sequence

import numpy as np

from nearsight.core.aliases import Ints, Label, Labels, State
from nearsight.core.states import component_names, state_label
from nearsight.jit.compiler import compiled_once, obstacle
from nearsight.jit.forms import COMPILED_FORMS
from nearsight.models import visit_kernels as kernels
from nearsight.models.blocks import Block, TooManyStatesError
from nearsight.models.listed_draws import ListedDraws, UniformDraw
from nearsight.models.packing import Packing, UnpackableError
from nearsight.models.plain_search import PlainSearch
from nearsight.models.visit_kernels import new_table

_FIRST_STATES, _FIRST_LINES, _FIRST_ENTRIES, _GROWTH = 1 << 17, 1 << 10, 1 << 20, 4
_BLOCK_OUTCOMES = 4_000_000

# The decorators of these methods are for Python alone.
COMPILED_FORMS |= {
    method: method.__wrapped__
    for name, method in (vars(ListedDraws) | vars(UniformDraw)).items()
    if hasattr(method, "__wrapped__") and name != "__repr__"
}


class CannotCompileError(Exception):
    """The plain search must go on instead. The message says why."""


class CompiledSearch:
    """A `Search` with a hash table. It starts afresh, with what a plain search learned of types."""

    def __init__(self, plain: PlainSearch, most_states: int) -> None:
        self._definition, self._most_states = plain.definition, most_states
        try:
            self._states, self._actions = Packing(plain.states), Packing(plain.actions())
            starts = self._states.packed(plain.states[: max(plain.start_numbers) + 1])
            actions = self._actions.packed(plain.actions())
        except (UnpackableError, OverflowError, ValueError) as error:
            raise CannotCompileError(str(error)) from None
        if plain.definition.fixed_actions:
            actions = np.arange(len(actions)).reshape(-1, 1)
        visit = kernels.visitor(plain.definition, self._states, self._actions)
        self._visit = compiled_once(visit, plain.states[0])
        if inspect.isfunction(self._visit):
            raise CannotCompileError("NUMBA_DISABLE_JIT is set")
        capacity = min(max(_FIRST_STATES, len(starts)), most_states)
        self._found = kernels.SearchState(
            states=new_table(starts, capacity),
            actions=new_table(actions, len(actions)),
            queue=np.arange(capacity, dtype=np.int32),
            counts=np.zeros(kernels.N_COUNTS, np.int64),
        )
        self._buffer, self._block_entries = self._new_buffer(_FIRST_LINES), _FIRST_ENTRIES

    @property
    def n_found(self) -> int:
        return len(self._found.states.used)

    @property
    def n_visited(self) -> int:
        return int(self._found.counts[kernels.VISITED])

    @property
    def n_outcomes(self) -> int:
        return int(self._found.counts[kernels.LISTED])

    def advance(self, *, newest_first: bool) -> Block:
        block, counts = _empty_block(self._block_entries), self._found.counts
        counts[kernels.IN_BLOCK], counts[kernels.NEWEST_FIRST] = 0, newest_first
        counts[kernels.LISTED_LIMIT] = self.n_outcomes + _BLOCK_OUTCOMES
        try:
            with warnings.catch_warnings(action="ignore"):
                stop = self._visit(self._found, block, self._buffer, self._definition.workspace)
        except Exception as error:
            stop = error
        # Outside the handler, so that the user's own traceback is not chained to Numba's.
        if isinstance(stop, Exception) or stop == kernels.MISTAKEN:
            raise self._explained(stop)
        self._make_room(stop)
        return _trimmed(block, counts[kernels.IN_BLOCK])

    def state(self, number: int) -> State:
        return self._states.unpack(self._found.states.words[[number]].astype(object), 0)

    def labels(self, numbers: Ints) -> list[Label]:
        return self._states.labels(self._found.states.used[numbers])

    def action(self, number: int) -> Label:
        if fixed := self._definition.fixed_actions:
            return fixed[number]
        return self._actions.labels(self._found.actions.used[[number]])[0]

    def actions(self) -> list[Label]:
        fixed = self._definition.fixed_actions
        return list(fixed or self._actions.labels(self._found.actions.used))

    def components(self) -> tuple[str, ...] | None:
        return component_names(self.state(0))

    def columns(self) -> Sequence[Labels]:
        return self._states.columns(self._found.states.used)

    def sorted_states(self) -> tuple[Labels, Ints]:
        table = self._found.states
        order = self._states.order(table.used)
        return self._states.label_array(table.words.take(order, axis=0)[:, :-1]), order

    def _explained(self, failure: object) -> CannotCompileError:
        """Visit the state that failed in Python, which raises the user's own error if it is one."""
        state = self.state(self._found.queue[self.n_visited])
        PlainSearch(self._definition, [state], math.inf).advance_once()
        if isinstance(failure, Exception) and type(failure).__module__.startswith("numba"):
            return CannotCompileError(obstacle(failure))
        cause = f": {failure}" if isinstance(failure, Exception) and str(failure) else ""
        place = f"state {state_label(state)!r:.80}"
        return CannotCompileError(f"compiled, it fails in {place}{cause:.200}")

    def _make_room(self, stop: int) -> None:
        search = self._found
        if stop == kernels.BUFFER_FULL:
            self._buffer = self._new_buffer(_GROWTH * len(self._buffer.keys))
        elif stop == kernels.BLOCK_FULL and not search.counts[kernels.IN_BLOCK]:
            self._block_entries *= _GROWTH
        elif stop == kernels.ACTIONS_FULL:
            actions = search.actions.used
            self._found = search._replace(actions=new_table(actions, _GROWTH * len(actions)))
        elif stop == kernels.STATES_FULL:
            if self.n_found == self._most_states:
                raise TooManyStatesError
            capacity = min(_GROWTH * self.n_found, self._most_states)
            self._found = search._replace(
                states=new_table(search.states.used, capacity),
                queue=np.append(search.queue, np.arange(self.n_found, capacity, dtype=np.int32)),
            )

    def _new_buffer(self, lines: int) -> kernels.Buffer:
        keys = np.zeros((lines, max(self._states.width, self._actions.width) + 1), np.int64)
        return kernels.Buffer(keys, np.zeros((lines, 2)), np.zeros(lines, np.int64))


def _empty_block(entries: int) -> Block:
    rows = entries // 4
    return Block(
        states=np.empty(rows, np.int32),
        first_row=np.zeros(rows + 1, np.int32),
        actions=np.empty(rows, np.int32),
        totals=np.empty(rows),
        endings=np.empty(rows),
        rewards=np.empty(rows),
        first_entry=np.zeros(rows + 1, np.int32),
        next_states=np.empty(entries, np.int32),
        weights=np.empty(entries),
    )


def _trimmed(block: Block, n_states: int) -> Block:
    n_rows = block.first_row[n_states]
    n_entries = block.first_entry[n_rows]
    lengths = n_states, n_states + 1, *[n_rows] * 4, n_rows + 1, n_entries, n_entries
    return Block._make(
        part[:length] if length > 0.9 * len(part) else part[:length].copy()
        for part, length in zip(block, lengths, strict=True)
    )
