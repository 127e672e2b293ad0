"""The two halves of a compiled visit to a state.

One writes down what the user's functions give, and is compiled with them, so it is kept small.
The other numbers states and fills a block. It is the same for all models, and is compiled once.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints, Label, State
from nearsight.core.listed_outcomes import fourth_flag
from nearsight.jit.forms import COMPILED_FORMS
from nearsight.jit.kernel_cache import LEAN, kernel
from nearsight.models.blocks import Block
from nearsight.models.definition import Definition
from nearsight.models.packing import Packing

# A hash table, which numbers rows of words in the order in which they are first seen

FULL, ABSENT = -2, -1
_SLOTS_FOR_A_ROW = 4
_TILED_WORDS = 4
_TILE = 4**_TILED_WORDS
_MIXER = 0x5851F42D4C957F2D

# These allocate nothing, and counting references to their arrays would take most of their time.
_lean = kernel(**LEAN, forceinline=True, no_cpython_wrapper=True)


class HashTable(NamedTuple):
    """Open addressing, which probes a tile further on each time.

    Attributes
    ----------
    words
        Shape (capacity, width + 1). The last column is for the caller, in the same cache line.
    slots
        The number of a row, or `ABSENT`. Its length is a power of two.
    filled
        Shape (1,). How many rows are in use.
    """

    words: Ints
    slots: Ints
    filled: Ints

    @property
    def used(self) -> Ints:
        return self.words[: self.filled[0], :-1]


def new_table(rows: Ints, capacity: int) -> HashTable:
    """Return a table that holds these distinct rows."""
    table = HashTable(
        words=np.zeros((capacity, rows.shape[1] + 1), np.int64),
        slots=np.full(1 << (_SLOTS_FOR_A_ROW * capacity - 1).bit_length(), ABSENT, np.int32),
        filled=np.zeros(1, np.int64),
    )
    _add_all(table, np.ascontiguousarray(rows))
    return table


@_lean
def home_of(slots: Ints, key: Any) -> int:
    """Return the first slot to try for a tuple or an array of words.

    The low bits of the last words are not mixed, so that neighbouring states share cache lines.
    """
    mixed = in_tile = 0
    for column in range(len(key)):
        low = key[column] & 3 if column >= len(key) - _TILED_WORDS else 0
        mixed = (mixed ^ (key[column] - low)) * _MIXER
        mixed ^= mixed >> 29
        in_tile = 4 * in_tile + low
    return ((mixed * _MIXER >> 32) + in_tile) & (len(slots) - 1)


@_lean
def holds(table: HashTable, number: int, keys: Ints, line: int) -> bool:
    for column in range(table.words.shape[1] - 1):
        if table.words[np.uintp(number), column] != keys[line, column]:
            return False
    return True


@_lean
def number_of(table: HashTable, keys: Ints, line: int) -> int:
    """Find or add ``keys[line]``. Return `FULL` if there is no room to add it."""
    words, slots, filled = table
    place = home_of(slots, keys[line, : words.shape[1] - 1])
    while slots[place] != ABSENT:
        if holds(table, np.int64(slots[place]), keys, line):
            return slots[place]
        place = (place + _TILE + 1) & (len(slots) - 1)
    number = filled[0]
    if number == len(words):
        return FULL
    for column in range(words.shape[1] - 1):
        words[number, column] = keys[line, column]
    slots[place], filled[0] = number, number + 1
    return number


@kernel(**LEAN)
def _add_all(table: HashTable, rows: Ints) -> None:
    for line in range(len(rows)):
        number_of(table, rows, line)


# Visits

# What a search counts. A block stops at a limit on the outcomes, so that Ctrl-C is heard.
VISITED, LISTED, IN_BLOCK, LISTED_LIMIT, NEWEST_FIRST, N_COUNTS = range(6)
# Why it stops. Any number from 0 up is the state to visit next.
PAUSED, BUFFER_FULL, BLOCK_FULL, STATES_FULL, ACTIONS_FULL, MISTAKEN = range(-1, -7, -1)
# The kinds of line in a buffer. An action's line follows those of its outcomes.
# They are NumPy's integers because Numba compiles a function anew for each plain constant.
_GOING_ON, _ENDING, _ACTION = np.arange(3)


class Buffer(NamedTuple):
    """The lines for one state, and after them the state itself, as the functions left it.

    Attributes
    ----------
    keys
        The words of a next state or an action, and in the last column the kind of line.
    amounts
        Shape (lines, 2). An outcome's weight and reward; for an action, what accrues.
    guesses
        The state that the table has at each key's home slot.
    """

    keys: Ints
    amounts: Floats
    guesses: Ints


class SearchState(NamedTuple):
    """All that a search keeps. States are visited in the order of `queue`.

    The key of a fixed action is its position.
    """

    states: HashTable
    actions: HashTable
    queue: Ints
    counts: Ints


def visitor(definition: Definition, states: Packing, actions: Packing) -> Callable[..., int]:
    """Return a function to compile, which visits states until it has a reason to stop."""
    outcomes: Any = definition.compilable or definition.outcomes
    reward_rate: Any = definition.reward_rate
    accrues, options = reward_rate is not None, _options(definition, actions)
    pack, unpack, pack_action = states.pack, states.unpack, actions.pack
    are_fixed = definition.fixed_actions is not None

    def visit(search: SearchState, block: Block, buffer: Buffer, workspace: tuple[Any, ...]) -> int:
        words, slots, line = search.states.words, search.states.slots, np.int64(-1)
        while True:
            number = _enter(search, block, buffer, line)
            if number < 0:
                return number
            state, line = unpack(words, number), np.int64(0)
            for position, action in options(state, len(search.actions.words)):
                for outcome in outcomes(state, action, *workspace):
                    amounts = np.float64(outcome[0]), np.float64(outcome[2])
                    if amounts[0] == 0:
                        continue
                    if fourth_flag(outcome):
                        line = _write(buffer, slots, line, _ENDING, (_ENDING,), amounts)
                    else:
                        line = _write(buffer, slots, line, _GOING_ON, pack(outcome[1]), amounts)
                accrued = np.float64(reward_rate(state, action)) if accrues else 0.0
                key = (position,) if are_fixed else pack_action(action)
                line = _write(buffer, slots, line, _ACTION, key, (0.0, accrued))
            _write(buffer, slots, line, _GOING_ON, pack(state), (0.0, 0.0))

    return visit


def _options(definition: Definition, packing: Packing) -> Callable[[State, int], Any]:
    """Return a function that yields a state's actions, each after its position if they are fixed.

    It is told how many are fixed, since a loop of known length is unrolled, and slow to compile.
    """
    legal: Any = definition.legal
    lister: Any = definition.actions

    def listed(state: State, count: int) -> Iterator[tuple[int, Label]]:
        for action in lister(state):
            yield count, action

    if definition.fixed_actions is None:
        return listed
    words, unpack, is_masked = packing.packed(lister), packing.unpack, legal is not None

    def fixed(state: State, count: int) -> Iterator[tuple[int, Label]]:
        if is_masked:
            mask = legal(state)
            if len(mask) != count:
                raise ValueError
        for position in range(count):
            if not is_masked or mask[position]:
                yield position, unpack(words, position)

    return fixed


@_lean
def _write(
    buffer: Buffer, slots: Ints, line: Any, kind: Any, key: Any, amounts: tuple[Any, Any]
) -> Any:
    """Add a line, unless the buffer is full, and count it either way."""
    if line < len(buffer.keys):
        at = np.uintp(line)
        for column in range(len(key)):
            buffer.keys[at, column] = key[column]
        buffer.keys[at, -1], buffer.guesses[at] = kind, slots[np.uintp(home_of(slots, key))]
        buffer.amounts[at, 0], buffer.amounts[at, 1] = amounts
    return line + 1


@_lean
def _enter(search: SearchState, block: Block, buffer: Buffer, n_lines: Any) -> int:
    """Enter the lines of a visit, unless there has been none, and return the next state."""
    states, _, queue, counts = search
    if n_lines >= 0:
        if n_lines >= len(buffer.keys):
            return BUFFER_FULL
        place = counts[IN_BLOCK]
        row = np.int64(block.first_row[place])
        if max(place + 1, row + n_lines) > len(block.actions):
            return BLOCK_FULL
        if block.first_entry[row] + n_lines > len(block.weights):
            return BLOCK_FULL
        if not holds(states, np.int64(queue[counts[VISITED]]), buffer.keys, n_lines):
            return MISTAKEN
        row = _fill_rows(search, block, buffer, n_lines, row)
        if row < 0:
            return row
        block.states[place], block.first_row[place + 1] = queue[counts[VISITED]], row
        counts[LISTED] += n_lines - (row - block.first_row[place])
        counts[IN_BLOCK] += 1
        counts[VISITED] += 1
    turn, newest = counts[VISITED], states.filled[0] - 1
    if turn > newest or counts[LISTED] > counts[LISTED_LIMIT]:
        return PAUSED
    if counts[NEWEST_FIRST]:
        queue[turn], queue[newest] = queue[newest], queue[turn]
    return queue[turn]


@_lean
def _fill_rows(search: SearchState, block: Block, buffer: Buffer, n_lines: int, row: int) -> int:
    """Turn lines into rows from `row` on, and return the next free one, or why that failed."""
    states, (keys, amounts, guesses) = search.states, buffer
    # In a loop of their own, the cache misses overlap.
    for line in range(n_lines):
        if guesses[line] != ABSENT and not holds(states, guesses[line], keys, line):
            guesses[line] = ABSENT
    first = entry = np.int64(block.first_entry[row])
    total = ending = paid = 0.0
    for line in range(n_lines):
        kind, weight, reward = keys[line, -1], amounts[line, 0], amounts[line, 1]
        if kind == _ACTION:
            block.actions[row] = number_of(search.actions, keys, line)
            if block.actions[row] == FULL:
                return ACTIONS_FULL
            block.totals[row], block.endings[row], block.rewards[row] = total, ending, paid + reward
            row += 1
            block.first_entry[row] = first = entry
            total = ending = paid = 0.0
            continue
        if not weight > 0:
            return MISTAKEN
        total, paid = total + weight, paid + weight * reward
        if kind == _ENDING:
            ending += weight
            continue
        number = guesses[line] if guesses[line] != ABSENT else number_of(states, keys, line)
        if number == FULL:
            return STATES_FULL
        # The spare word of a state remembers its latest entry, which may be in this row.
        earlier = states.words[np.uintp(number), -1]
        if first <= earlier < entry and block.next_states[earlier] == number:
            block.weights[earlier] += weight
        else:
            block.next_states[np.uintp(entry)], block.weights[np.uintp(entry)] = number, weight
            states.words[np.uintp(number), -1] = entry
            entry += 1
    return row


COMPILED_FORMS |= {_enter: None, _write: None}
