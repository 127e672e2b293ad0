"""The two halves of a compiled visit to a state.

One writes down what the user's functions give, and is compiled with them, so it is kept small.
The other numbers states and fills a block. It is the same for all models, and is compiled once.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints, Label, State
from nearsight.jit.forms import COMPILED_FORMS
from nearsight.jit.measures import fourth_flag
from nearsight.models.blocks import Block
from nearsight.models.definition import Definition
from nearsight.models.numbering import (
    ABSENT,
    FULL,
    Table,
    holds,
    home_of,
    number_of,
    step,
)
from nearsight.models.words import Packing

# What a search counts. A block stops at a limit on the outcomes, so that Ctrl-C is heard.
VISITED, LISTED, IN_BLOCK, LISTED_LIMIT, NEWEST_FIRST, N_COUNTS = range(6)
# Why it stops. Any number from 0 up is the state to visit next.
PAUSED, SHEET_FULL, BLOCK_FULL, STATES_FULL, ACTIONS_FULL, MISTAKEN = range(-1, -7, -1)
# The kinds of line on a sheet. An action's line follows those of its outcomes.
# They are NumPy's integers because Numba compiles a function anew for each plain constant.
_GOING_ON, _ENDING, _ACTION = np.arange(3)


class Sheet(NamedTuple):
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


class Ledger(NamedTuple):
    """All that a search keeps. States are visited in the order of `queue`.

    The key of a fixed action is its position.
    """

    states: Table
    actions: Table
    queue: Ints
    counts: Ints


def visitor(definition: Definition, states: Packing, actions: Packing) -> Callable[..., int]:
    """Return a function to compile, which visits states until it has a reason to stop."""
    outcomes: Any = definition.compilable or definition.outcomes
    reward_rate: Any = definition.reward_rate
    accrues, options = reward_rate is not None, _options(definition, actions)
    pack, unpack, pack_action = states.pack, states.unpack, actions.pack
    are_fixed = definition.fixed_actions is not None

    def visit(ledger: Ledger, block: Block, sheet: Sheet, workspace: tuple[Any, ...]) -> int:
        words, slots, line = ledger.states.words, ledger.states.slots, np.int64(-1)
        while True:
            number = _enter(ledger, block, sheet, line)
            if number < 0:
                return number
            state, line = unpack(words, number), np.int64(0)
            for position, action in options(state, len(ledger.actions.words)):
                for outcome in outcomes(state, action, *workspace):
                    amounts = np.float64(outcome[0]), np.float64(outcome[2])
                    if amounts[0] == 0:
                        continue
                    if fourth_flag(outcome):
                        line = _write(sheet, slots, line, _ENDING, (_ENDING,), amounts)
                    else:
                        line = _write(sheet, slots, line, _GOING_ON, pack(outcome[1]), amounts)
                accrued = np.float64(reward_rate(state, action)) if accrues else 0.0
                key = (position,) if are_fixed else pack_action(action)
                line = _write(sheet, slots, line, _ACTION, key, (0.0, accrued))
            _write(sheet, slots, line, _GOING_ON, pack(state), (0.0, 0.0))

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


@step
def _write(
    sheet: Sheet, slots: Ints, line: Any, kind: Any, key: Any, amounts: tuple[Any, Any]
) -> Any:
    """Add a line, unless the sheet is full, and count it either way."""
    if line < len(sheet.keys):
        at = np.uintp(line)
        for column in range(len(key)):
            sheet.keys[at, column] = key[column]
        sheet.keys[at, -1], sheet.guesses[at] = kind, slots[np.uintp(home_of(slots, key))]
        sheet.amounts[at, 0], sheet.amounts[at, 1] = amounts
    return line + 1


@step
def _enter(ledger: Ledger, block: Block, sheet: Sheet, n_lines: Any) -> int:
    """Enter the lines of a visit, unless there has been none, and return the next state."""
    states, _, queue, counts = ledger
    if n_lines >= 0:
        if n_lines >= len(sheet.keys):
            return SHEET_FULL
        place = counts[IN_BLOCK]
        row = np.int64(block.first_row[place])
        if max(place + 1, row + n_lines) > len(block.actions):
            return BLOCK_FULL
        if block.first_entry[row] + n_lines > len(block.weights):
            return BLOCK_FULL
        if not holds(states, np.int64(queue[counts[VISITED]]), sheet.keys, n_lines):
            return MISTAKEN
        row = _fill_rows(ledger, block, sheet, n_lines, row)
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


@step
def _fill_rows(ledger: Ledger, block: Block, sheet: Sheet, n_lines: int, row: int) -> int:
    """Turn lines into rows from `row` on, and return the next free one, or why that failed."""
    states, (keys, amounts, guesses) = ledger.states, sheet
    # In a loop of their own, the cache misses overlap.
    for line in range(n_lines):
        if guesses[line] != ABSENT and not holds(states, guesses[line], keys, line):
            guesses[line] = ABSENT
    first = entry = np.int64(block.first_entry[row])
    total = ending = paid = 0.0
    for line in range(n_lines):
        kind, weight, reward = keys[line, -1], amounts[line, 0], amounts[line, 1]
        if kind == _ACTION:
            block.actions[row] = number_of(ledger.actions, keys, line)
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
