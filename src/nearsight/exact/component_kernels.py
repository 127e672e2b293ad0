"""The compiled loops that solve a model at discount 1, one strongly connected component at a time.

A component is solved after all that it can lead to. Its exits then have known values, so a state
on no cycle needs one backup, and a cycle is swept without touching the rest of the model.
"""

from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.exact.kernels import EPSILON, TIE, SparseRows, inlined, kernel

_ONE = np.uint64(1)
# Sweeps stop when no value changes by more than this share of itself, plus the caller's floor.
_SETTLED = 4 * EPSILON
# Changes are extrapolated once that would leave at most this share of them.
_MISFIT = 0.3
# Exits that are all worth the same, to this share, leave nothing to solve.
_SAME_EXITS = 1e-13
# Policy iteration costs about this many sweeps. Whether they will do is judged this often.
_MOST_SWEEPS, _SWEEPS_PER_LOOK = 200, 12


class Ordered(NamedTuple):
    """A model whose states are listed in `order`, with their `components` rising along it.

    `places` is the inverse of `order`.
    """

    table: SparseRows
    first_row: Ints
    endings: Floats
    order: Ints
    places: Ints
    components: Ints


class Part(NamedTuple):
    """The rows of one component, whose exits are folded into their rewards.

    A row is taken to be repeated until it leaves its state, so none has a step to its own.
    States are numbered by their places in the order. Row i comes from `origins[i]` of the model,
    and `sizes[i]` is the sum of the sizes of the terms in its reward. The one number in
    `spare_work` is what all slow components together may still spend on further sweeps.
    """

    first_row: Ints
    first_entry: Ints
    successors: Ints
    probabilities: Floats
    rewards: Floats
    sizes: Floats
    origins: Ints
    changes: Floats
    spare_work: Floats


class Solved(NamedTuple):
    """By place in the order: a value, a limit on its error, and the row that earns it."""

    values: Floats
    errors: Floats
    rows: Ints


@inlined
def _rounding(table: SparseRows, row: np.uint64) -> float:
    """Limit the error of a row's backup, as a share of the sizes of its terms."""
    return (table.stops[row] - table.starts[row] + 3.0) * EPSILON


@inlined
def _solve_alone(model: Ordered, place: np.uint64, solved: Solved) -> bool:
    """Solve a state that is a component by itself, and say whether its value is finite."""
    table, state = model.table, np.uint64(model.order[place])
    first, last = np.uint64(model.first_row[state]), np.uint64(model.first_row[state + _ONE])
    best, highest, lowest = -np.inf, -np.inf, -np.inf
    for row in range(first, last):
        value, size = table.rewards[row], abs(table.rewards[row])
        leaving, error = model.endings[row], 0.0
        for entry in range(table.starts[row], table.stops[row]):
            to, probability = model.places[table.successors[entry]], table.probabilities[entry]
            if to != place:
                term = probability * solved.values[to]
                value, size, leaving = value + term, size + abs(term), leaving + probability
                error += probability * solved.errors[to]
        if leaving > 0:
            repeats = 1 / leaving
            value, error = value * repeats, (error + _rounding(table, row) * size) * repeats
        else:
            value *= np.inf
        highest = max(highest, value + error)
        if value - TIE * abs(value) > best:
            best, lowest, solved.rows[place] = value, value - error, row
    if first < last:
        solved.values[place], solved.errors[place] = best, max(highest - best, best - lowest)
    return first == last or -np.inf < best <= highest < np.inf


@inlined
def _pack(
    model: Ordered, begin: np.uint64, end: np.uint64, solved: Solved, part: Part
) -> tuple[float, float, float]:
    """Fill `part` with the states in a range of places.

    Returns the least and the most that a row pays for each unit of its probability of leaving the
    range, and the largest error among the values that it may leave to.
    """
    table, own, slot = model.table, np.uint64(0), np.uint64(0)
    least, most, inherited = np.inf, -np.inf, 0.0
    part.first_row[begin] = 0
    for place in range(begin, end):
        state = np.uint64(model.order[place])
        rows = np.uint64(model.first_row[state]), np.uint64(model.first_row[state + _ONE])
        for row in range(*rows):
            reward, size = table.rewards[row], abs(table.rewards[row])
            leaving, staying, first = model.endings[row], 0.0, slot
            for entry in range(table.starts[row], table.stops[row]):
                to, probability = model.places[table.successors[entry]], table.probabilities[entry]
                if to < begin:
                    reward += probability * solved.values[to]
                    size += probability * abs(solved.values[to])
                    leaving, inherited = leaving + probability, max(inherited, solved.errors[to])
                elif to != place and probability > 0:
                    part.successors[slot], part.probabilities[slot] = to, probability
                    staying, slot = staying + probability, slot + _ONE
            if leaving + staying == 0 and reward < 0:
                continue  # It can only lose, for ever.
            repeats = 1 / (leaving + staying)
            for entry in range(first, slot):
                part.probabilities[entry] *= repeats
            part.rewards[own], part.sizes[own] = reward * repeats, size * repeats
            part.origins[own], part.first_entry[own + _ONE] = row, slot
            own += _ONE
            if leaving or reward:
                error = _rounding(table, row) * size
                least = min(least, (reward - error) / leaving)
                most = max(most, (reward + error) / leaving)
        part.first_row[place + _ONE] = own
    return least, most, inherited


@inlined
def _backup(part: Part, row: np.uint64, values: Floats) -> float:
    total = part.rewards[row]
    for entry in range(part.first_entry[row], part.first_entry[row + _ONE]):
        total += part.probabilities[entry] * values[part.successors[entry]]
    return total


@kernel
def _settle(part: Part, begin: np.uint64, end: np.uint64, values: Floats, floor: float) -> bool:
    """Sweep in place until the values settle, or say that policy iteration would be quicker.

    Once all changes shrink at one rate, the sum of those that are to come is added at once.
    """
    n_rows, changes = part.first_row[end], part.changes
    work = 1.0 + n_rows + part.first_entry[n_rows]
    before = rate = looked = np.nan
    for sweep in range(1, 2**31):
        total = misfit = excess = size = 0.0
        for place in range(begin, end):
            best = -np.inf
            for row in range(part.first_row[place], part.first_row[place + _ONE]):
                best = max(best, _backup(part, np.uint64(row), values))
            change = best - values[place]
            misfit += abs(change - rate * changes[place])
            total, size = total + abs(change), size + abs(best)
            excess = max(excess, abs(change) - _SETTLED * abs(best))
            changes[place], values[place] = change, best
        if excess <= floor or not total < np.inf:
            return total < np.inf
        rate, before = total / before, total
        if misfit < _MISFIT * (1 - rate) * total:
            for place in range(begin, end):
                values[place] += rate / (1 - rate) * changes[place]
            before = np.nan
        if sweep > _MOST_SWEEPS:
            part.spare_work[0] -= work
        if sweep % _SWEEPS_PER_LOOK == 0:
            left = max(_MOST_SWEEPS - sweep, 0) + part.spare_work[0] / work
            expected = total * (total / looked) ** (left / _SWEEPS_PER_LOOK)
            if left <= 0 or expected > _SETTLED * size + floor * (end - begin):
                break
            looked = total
    return False


@inlined
def _choose_rows(
    table: SparseRows, part: Part, begin: np.uint64, end: np.uint64, solved: Solved
) -> float:
    """Choose each state's first best row, and return the most by which a value misses its backup.

    Each reward in `part` becomes how far its row is sure to fall short of the value, or 0.
    """
    residual = 1e-300
    for place in range(begin, end):
        best, chosen, rounding = -np.inf, np.uint64(0), 0.0
        for row in range(np.uint64(part.first_row[place]), np.uint64(part.first_row[place + _ONE])):
            backup, size = part.rewards[row], part.sizes[row]
            for entry in range(part.first_entry[row], part.first_entry[row + _ONE]):
                term = part.probabilities[entry] * solved.values[part.successors[entry]]
                backup, size = backup + term, size + abs(term)
            error = _rounding(table, part.origins[row]) * size
            lead = backup - solved.values[place] + error
            residual, part.rewards[row] = max(residual, lead), min(lead, 0.0)
            if backup - TIE * abs(backup) > best:
                best, chosen, rounding = backup, np.uint64(row), error
        residual = max(residual, solved.values[place] - best + rounding)
        solved.rows[place], part.rewards[chosen] = part.origins[chosen], 0.0
    return residual


@inlined
def _solve_cycle(
    model: Ordered, begin: np.uint64, end: np.uint64, floor: float, solved: Solved, part: Part
) -> bool:
    """Solve a component of several states by sweeps, and say whether they succeeded.

    Notes
    -----
    Let no value miss its backup by more than ρ. The errors are the values of a second problem, in
    which each step pays 2ρ, less what its row falls short by. Once a sweep of that changes nothing
    by as much as ρ, values plus errors are above all their backups, and so above the optimum.
    Values less errors are below the chosen rows' backups, and so below the policy's values.
    """
    values, errors, _ = solved
    least, most, inherited = _pack(model, begin, end, solved, part)
    if not least <= most:
        return False
    if most - least <= _SAME_EXITS * abs(most) < np.inf:
        for place in range(begin, end):
            values[place], errors[place] = (least + most) / 2, inherited + (most - least)
        _choose_rows(model.table, part, begin, end, solved)
        return True
    for place in range(begin, end):
        values[place] = least if least > -np.inf else most if abs(most) < np.inf else 0.0
    if not _settle(part, begin, end, values, floor):
        return False
    residual = _choose_rows(model.table, part, begin, end, solved)
    for row in range(part.first_row[end]):
        part.rewards[row] += 2 * residual
    is_proven = _settle(part, begin, end, errors, 0.9 * residual)
    for place in range(begin, end):
        # In longer episodes than this, rounding would spoil the sums of errors too.
        is_proven &= errors[place] < 1e11 * residual
        errors[place] += inherited
    return is_proven


@kernel
def solve_components(
    first: int, last: int, model: Ordered, floor: float, solved: Solved, part: Part
) -> tuple[np.uint64, np.uint64]:
    """Solve the components that begin in a range of places. No cycle may pay nothing for ever.

    Returns the range of the first component that sweeps did not solve, or else an empty range at
    the place to go on from.
    """
    begin, n_states = np.uint64(first), np.uint64(len(model.order))
    while begin < np.uint64(last):
        end = begin + _ONE
        while end < n_states and model.components[end] == model.components[begin]:
            end += _ONE
        if end - begin == 1:
            is_solved = _solve_alone(model, begin, solved)
        else:
            is_solved = _solve_cycle(model, begin, end, floor, solved, part)
        if not is_solved:
            return begin, end
        begin = end
    return begin, begin
