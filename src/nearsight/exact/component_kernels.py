"""The compiled loops that solve a model one set of states at a time, by Gauss-Seidel sweeps.

A strongly connected component is solved after all that it can lead to. Its exits then have known
values, so a state on no cycle needs one backup, and a cycle is swept without touching the rest.
"""

from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.exact.kernels import EPSILON, TIE, SparseRows, inlined, kernel
from nearsight.jit.kernel_cache import prefetch

SOLVED, TOO_SLOW, NEEDS_ORDER, NEEDS_MERGING = range(4)
_ZERO, _ONE, _AHEAD = np.array([0, 1, 6], np.uint64)
# Sweeps stop when no value changes by more than this share of itself, plus the caller's floor.
_SETTLED = 4 * EPSILON
# Changes are extrapolated once that would leave at most this share of them.
_MISFIT = 0.3
# Exits that are all worth the same, to this share, leave nothing to solve.
_SAME_EXITS = 1e-13
# A round is a greedy sweep and then, except in the first few, this many sweeps of its policy.
_PLAIN_ROUNDS, _POLICY_SWEEPS = 3, 8
# A policy's sweeps end once they change this share of what the greedy one did. They are not
# worth its copy while greedy sweeps shrink the changes at this rate.
_ENOUGH, _FAST_RATE = 0.01, 0.25
# Policy iteration costs about this many rounds. Whether they will do is judged this often.
_MOST_ROUNDS, _ROUNDS_PER_LOOK = 60, 4
# The wave of convergence has come as far as the first value that changes by more than this share.
_PASSED = 1e-6
# While it covers a square that widens by this many states a round, sweeps beat policy iteration.
_WAVE_SPEED = 4
# A component this large is put in a better order, if a sweep leaves this share of the changes.
_WORTH_ORDERING, _SLOW_RATE = 500, 0.6
_MOST_SEARCHES = 30
# In longer episodes than this, rounding would spoil the sums of errors too.
LONGEST = 1e11


class Ordered(NamedTuple):
    """A model whose states are listed in `order`, each of their `components` in one stretch."""

    table: SparseRows
    first_row: Ints
    endings: Floats
    discount: float
    order: Ints
    components: Ints


class Rows(NamedTuple):
    first_entry: Ints
    successors: Ints
    probabilities: Floats
    rewards: Floats


class Part(NamedTuple):
    """One component, whose states are numbered from 0 by their `places` in its order.

    Its exits are folded into the rewards. A row is taken to be repeated until it leaves its state,
    so none has a step to its own.

    Attributes
    ----------
    policy
        A copy of each state's `chosen` row.
    origins, exits, sizes
        By row: the model's row, the probability of leaving, and the size of the reward's terms.
    spare_work, rows_swept
        One number each: what all slow components together may still spend on further sweeps, and
        the backups so far.
    """

    first_row: Ints
    rows: Rows
    policy: Rows
    origins: Ints
    exits: Floats
    sizes: Floats
    places: Ints
    chosen: Ints
    values: Floats
    errors: Floats
    changes: Floats
    spare_work: Floats
    rows_swept: Floats


class Solved(NamedTuple):
    """By state: a value, a limit on its error, and the row that earns it."""

    values: Floats
    errors: Floats
    rows: Ints


@inlined
def _rounding(table: SparseRows, row: np.uint64) -> float:
    """Limit the error of a row's backup, as a share of the sizes of its terms."""
    return (table.stops[row] - table.starts[row] + 3.0) * EPSILON


@inlined
def _fetch_ahead(model: Ordered, place: np.uint64) -> None:
    """The order jumps about in memory, and each of these reads depends on the one before."""
    if place + _AHEAD + _AHEAD + _AHEAD < len(model.order):
        table = model.table
        prefetch(model.first_row, model.order[place + _AHEAD + _AHEAD + _AHEAD])
        row = model.first_row[model.order[place + _AHEAD + _AHEAD]]
        prefetch(table.starts, row)
        prefetch(table.rewards, row)
        prefetch(model.endings, row)
        row = model.first_row[model.order[place + _AHEAD]]
        if row < len(table.starts):
            prefetch(table.successors, table.starts[np.uint64(row)])
            prefetch(table.probabilities, table.starts[np.uint64(row)])


@inlined
def _solve_alone(model: Ordered, state: np.uint64, solved: Solved) -> bool:
    """Solve a state that is a component by itself, and say whether its value is finite."""
    table = model.table
    first, last = np.uint64(model.first_row[state]), np.uint64(model.first_row[state + _ONE])
    best, highest, lowest = -np.inf, -np.inf, -np.inf
    for row in range(first, last):
        value, size = table.rewards[row], abs(table.rewards[row])
        leaving, error = model.endings[row], 0.0
        for entry in range(table.starts[row], table.stops[row]):
            to, probability = table.successors[entry], table.probabilities[entry]
            if to != state:
                term = probability * solved.values[to]
                value, size, leaving = value + term, size + abs(term), leaving + probability
                error += probability * solved.errors[to]
        if leaving > 0:
            repeats = 1 / leaving
            value, error = value * repeats, (error + _rounding(table, row) * size) * repeats
        elif value:
            value *= np.inf
        highest = max(highest, value + error)
        if value - TIE * abs(value) > best:
            best, lowest, solved.rows[state] = value, value - error, row
    if first < last:
        solved.values[state], solved.errors[state] = best + 0.0, max(highest - best, best - lowest)
    return first == last or -np.inf < best <= highest < np.inf


@kernel
def pack(
    model: Ordered, begin: np.uint64, end: np.uint64, solved: Solved, part: Part
) -> tuple[float, float, float, bool, bool]:
    """Fill `part` with the component in a stretch of the order.

    Returns the least and the most that a row pays for each unit of its probability of leaving,
    the largest error among the exits' values, whether a row moves within the component for free,
    and whether one waits for free. The last kind do not count towards the least and the most.
    """
    table, rows, own, slot = model.table, part.rows, _ZERO, _ZERO
    least, most, inherited, has_free_row, can_wait = np.inf, -np.inf, 0.0, False, False
    discount, component = model.discount, model.components[model.order[begin]]
    for place in range(begin, end):
        part.places[model.order[place]] = place - begin
    part.first_row[0] = rows.first_entry[0] = 0
    for place in range(begin, end):
        _fetch_ahead(model, place)
        state = np.uint64(model.order[place])
        first, last = np.uint64(model.first_row[state]), np.uint64(model.first_row[state + _ONE])
        for row in range(first, last):
            reward, size = table.rewards[row], abs(table.rewards[row])
            leaving, staying, start = 1 - discount + discount * model.endings[row], 0.0, slot
            for entry in range(table.starts[row], table.stops[row]):
                to, probability = table.successors[entry], discount * table.probabilities[entry]
                if model.components[to] != component:
                    reward += probability * solved.values[to]
                    size += probability * abs(solved.values[to])
                    leaving, inherited = leaving + probability, max(inherited, solved.errors[to])
                elif to != state and probability > 0:
                    rows.successors[slot], rows.probabilities[slot] = part.places[to], probability
                    staying, slot = staying + probability, slot + _ONE
            if leaving + staying == 0 and reward < 0:
                continue  # It can only lose, for ever.
            if leaving or reward:
                error, stays = _rounding(table, row) * size, 1 / leaving
                least = min(least, (reward - error) * stays)
                most = max(most, (reward + error) * stays)
            elif staying:
                has_free_row = True
            else:
                leaving, can_wait = 1.0, True  # To wait for ever, for free, is to end.
            repeats = 1 / (leaving + staying)
            for entry in range(start, slot):
                rows.probabilities[entry] *= repeats
            rows.rewards[own], rows.first_entry[own + _ONE] = reward * repeats, slot
            part.origins[own], part.exits[own] = row, leaving * repeats
            part.sizes[own], own = size * repeats, own + _ONE
        part.first_row[place - begin + _ONE] = own
        if own == part.first_row[place - begin]:
            least, most = -np.inf, np.inf  # A state without rows must not pass for level.
    return least, most, inherited, has_free_row, can_wait


@inlined
def _backup(rows: Rows, row: np.uint64, values: Floats) -> float:
    total = rows.rewards[row]
    for entry in range(rows.first_entry[row], rows.first_entry[row + _ONE]):
        total += rows.probabilities[entry] * values[rows.successors[entry]]
    return total


@inlined
def _best_backup(part: Part, place: np.uint64, values: Floats) -> float:
    best, chosen = -np.inf, part.first_row[place]
    for row in range(part.first_row[place], part.first_row[place + _ONE]):
        backup = _backup(part.rows, np.uint64(row), values)
        chosen = row if backup > best else chosen
        best = backup if backup > best else best
    part.chosen[place] = chosen
    return best


@kernel
def copy_policy(part: Part, first: np.uint64, size: np.uint64) -> None:
    rows, policy, slot = part.rows, part.policy, _ZERO
    policy.first_entry[first] = 0
    for place in range(first, size):
        row = np.uint64(part.chosen[place])
        for entry in range(rows.first_entry[row], rows.first_entry[row + _ONE]):
            policy.successors[slot] = rows.successors[entry]
            policy.probabilities[slot], slot = rows.probabilities[entry], slot + _ONE
        policy.rewards[place], policy.first_entry[place + _ONE] = rows.rewards[row], slot


@kernel
def settle(
    part: Part, size: np.uint64, values: Floats, floor: float, falls: float, trial_rate: float
) -> bool:
    """Run modified policy iteration in place, or say that something else would be quicker.

    It stops when a greedy sweep moves no value by more than `floor`, with a fall weighted by
    `falls`. Once all changes shrink at one rate, the sum of those to come is added at once.
    It gives up after the first few sweeps if changes shrink more slowly than `trial_rate`.
    """
    n_rows, changes = part.first_row[size], part.changes
    work = 2.0 * (n_rows + part.rows.first_entry[n_rows])
    before = rate = looked = greedy_total = np.nan
    first, rounds, most_rounds, policy_sweeps = _ZERO, 0, _MOST_ROUNDS, 0
    while True:
        is_greedy = not policy_sweeps or first == size
        total = misfit = magnitude = 0.0
        unsettled = passed = size
        for index in range(_ZERO if is_greedy else first, size):
            place = np.uint64(index)
            if is_greedy:
                best = _best_backup(part, place, values)
                magnitude += abs(best)
                if passed == size and abs(best - values[place]) > _PASSED * abs(best):
                    passed = place
            else:
                best = _backup(part.policy, place, values)
            change = best - values[place]
            misfit, total = misfit + abs(change - rate * changes[place]), total + abs(change)
            if unsettled == size and max(change, -falls * change) > floor + _SETTLED * abs(best):
                unsettled = place
            changes[place], values[place] = change, best
        part.rows_swept[0] += n_rows if is_greedy else size - first
        if not total < np.inf or (is_greedy and unsettled == size):
            return total < np.inf
        # In a good order values settle from the front, which a policy's sweeps can then skip.
        first, rate, before = unsettled, total / before, total
        if misfit < _MISFIT * (1 - rate) * total:
            for index in range(first, size):
                values[index] += rate / (1 - rate) * changes[index]
            before = np.nan
        if not is_greedy:
            policy_sweeps = policy_sweeps - 1 if total > _ENOUGH * greedy_total else 0
            continue
        rounds, greedy_total = rounds + 1, total
        if rounds == _PLAIN_ROUNDS and (rate > trial_rate or not trial_rate):
            return False
        if rounds > most_rounds:
            part.spare_work[0] -= work
        if rounds % _ROUNDS_PER_LOOK == 0:
            if max(passed, unsettled) >= (_WAVE_SPEED * rounds) ** 2:
                most_rounds += _ROUNDS_PER_LOOK
            else:
                left = max(most_rounds - rounds, 0) + part.spare_work[0] / work
                expected = total * (total / looked) ** (left / _ROUNDS_PER_LOOK)
                if left <= 0 or expected > _SETTLED * magnitude + floor * size:
                    return False
            looked = total
        if rounds >= _PLAIN_ROUNDS and not rate < _FAST_RATE:
            copy_policy(part, first, size)
            policy_sweeps = _POLICY_SWEEPS


@inlined
def _mark_escapes(part: Part, size: np.uint64, by_choice: bool) -> float:
    """Find the states from which some policy may be paid, or else every one may be paid or leave.

    `changes` marks them. Such a state's row is chosen `by_choice`, and otherwise any other state's
    row that stays. Returns the number of other states, or -1 if the search was slow.
    """
    rows, escapes, waiting = part.rows, part.changes, part.policy.first_entry
    for turn in range(size):
        escapes[turn], waiting[turn] = 0.0, turn
    left = size
    for _ in range(_MOST_SEARCHES):
        count, left = left, _ZERO
        for turn in range(count):
            place, is_found = np.uint64(waiting[turn]), False
            for row in range(part.first_row[place], part.first_row[place + _ONE]):
                leads_out = (rows.rewards[row] != 0) | ((part.exits[row] > 0) & (not by_choice))
                for entry in range(rows.first_entry[row], rows.first_entry[row + _ONE]):
                    leads_out |= escapes[rows.successors[entry]] > 0
                if leads_out == by_choice:
                    part.chosen[place], is_found = row, True
                    break
            escapes[place], waiting[left] = is_found == by_choice, place
            left += np.uint64(is_found != by_choice)
        if left in (count, _ZERO):
            return float(left)
        for turn in range(left >> _ONE):
            last = left - _ONE - turn
            waiting[turn], waiting[last] = waiting[last], waiting[turn]
    return -1.0


@inlined
def _end_where_staying(part: Part, size: np.uint64) -> None:
    """Where a state can stay for free and can do no better, let all its rows stand for that."""
    rows = part.rows
    for place in range(size):
        if not part.changes[place]:
            origin = part.origins[part.chosen[place]]
            first, last = part.first_row[place], part.first_row[place + _ONE]
            for row in range(first, last):
                rows.rewards[row] = part.sizes[row] = 0.0
                part.origins[row], part.exits[row] = origin, 1.0
            for entry in range(rows.first_entry[first], rows.first_entry[last]):
                rows.probabilities[entry] = 0.0


@inlined
def _choose_rows(table: SparseRows, part: Part, size: np.uint64) -> tuple[float, float]:
    """Choose each state's first best row.

    Returns the most by which a value misses its backup, and the least size of a reward. Each reward
    then becomes how far its row is sure to fall short of the value, or 0.
    """
    rows, values, residual, cheapest = part.rows, part.values, 1e-300, np.inf
    for place in range(size):
        best, chosen, rounding = -np.inf, _ZERO, 0.0
        for row in range(np.uint64(part.first_row[place]), np.uint64(part.first_row[place + _ONE])):
            backup, terms = rows.rewards[row], part.sizes[row]
            cheapest = min(cheapest, abs(backup))
            for entry in range(rows.first_entry[row], rows.first_entry[row + _ONE]):
                term = rows.probabilities[entry] * values[rows.successors[entry]]
                backup, terms = backup + term, terms + abs(term)
            error = _rounding(table, part.origins[row]) * terms
            lead = backup - values[place] + error
            residual, rows.rewards[row] = max(residual, lead), min(lead, 0.0)
            if backup - TIE * abs(backup) > best:
                best, chosen, rounding = backup, np.uint64(row), error
        residual = max(residual, values[place] - best + rounding)
        part.chosen[place], rows.rewards[chosen] = chosen, 0.0
    return residual, cheapest


@kernel
def pose_errors(table: SparseRows, part: Part, size: np.uint64, tolerance: float) -> float:
    """Choose rows for the `values`, turn `part` into the problem of their `errors`, and return ρ.

    Notes
    -----
    Let no value miss its backup by more than ρ. The errors are the values of a second problem, in
    which each step pays 2ρ, less what its row falls short by. Once a sweep of that raises nothing
    by as much as ρ, values plus errors are above all their backups, and so above the optimum.
    Values less errors are below the chosen rows' backups, and so below the policy's values.
    """
    residual, cheapest = _choose_rows(table, part, size)
    for row in range(part.first_row[size]):
        part.rows.rewards[row] += 2 * residual
    largest = 0.0
    for place in range(size):
        largest = max(largest, abs(part.values[place]))
    # If every step costs something, a value limits the steps to come, and one sweep confirms it.
    scale = 2 * residual / cheapest
    scale = scale if scale * largest < min(tolerance / 8, LONGEST * residual / 100) else 0.0
    for place in range(size):
        part.errors[place] = scale * abs(part.values[place])
    return residual


@inlined
def _is_level(least: float, most: float) -> bool:
    return 0 <= most - least <= _SAME_EXITS * abs(most) < np.inf


@inlined
def _solve_cycle(
    model: Ordered,
    begin: np.uint64,
    end: np.uint64,
    floor: float,
    tolerance: float,
    is_merged: bool,
    is_ordered: bool,
    solved: Solved,
    part: Part,
) -> int:
    """Solve a component of several states, or say what kept it from that."""
    size, states = end - begin, model.order[begin:end]
    least, most, inherited, has_free_row, can_wait = pack(model, begin, end, solved, part)
    # If all exits pay alike, and more than staying, any way towards them is best.
    is_chosen = (
        most > 0 and _is_level(least, most) and not _mark_escapes(part, size, np.bool_(True))
    )
    staying = 0.0
    if has_free_row and not (is_merged or is_ordered or is_chosen):
        staying = _mark_escapes(part, size, np.bool_(False))
        if staying < 0 or (staying and most > 0):
            return NEEDS_MERGING
        _end_where_staying(part, size)
    if (staying or can_wait) and not is_chosen:
        least, most = min(least, 0.0), max(most, 0.0)
    is_level = _is_level(least, most)
    if not least <= most:
        return TOO_SLOW
    start = least if least > -np.inf else most if abs(most) < np.inf else 0.0
    for place in range(size):
        part.values[place] = solved.values[states[place]] if is_ordered else start
    if is_level:
        for place in range(size):
            part.values[place] = (least + most) / 2
    else:
        can_order = size >= _WORTH_ORDERING and most < np.inf and not (is_ordered or staying)
        trial_rate = _SLOW_RATE if can_order else np.inf
        if not settle(part, size, part.values, floor, np.float64(1), trial_rate):
            for place in range(size):
                solved.values[states[place]] = part.values[place]
            return NEEDS_ORDER if can_order else TOO_SLOW
    residual = 0.0 if is_chosen else pose_errors(model.table, part, size, tolerance)
    for place in range(size):
        solved.values[states[place]] = part.values[place] + 0.0
        solved.rows[states[place]] = part.origins[part.chosen[place]]
    if not (
        is_level
        or settle(part, size, part.errors, 0.9 * residual, np.float64(0), np.float64(np.inf))
    ):
        return TOO_SLOW
    for place in range(size):
        if not (is_level or part.errors[place] < LONGEST * residual):
            return TOO_SLOW
        solved.errors[states[place]] = inherited + (
            most - least if is_level else part.errors[place]
        )
    return SOLVED


@kernel
def solve_components(
    first: int,
    last: int,
    model: Ordered,
    floor: float,
    tolerance: float,
    is_merged: bool,
    is_ordered: bool,
    solved: Solved,
    part: Part,
) -> tuple[np.uint64, np.uint64, int]:
    """Solve the components that begin in a stretch of the order, at discount 1.

    `is_merged` says that no cycle is free, and `is_ordered` that the first component has been put
    in order of value. Returns the stretch of the first one that was not solved, and why.
    """
    begin, n_states = np.uint64(first), np.uint64(len(model.order))
    while begin < np.uint64(last):
        state, end = np.uint64(model.order[begin]), begin + _ONE
        while end < n_states and model.components[model.order[end]] == model.components[state]:
            end += _ONE
        if end - begin == 1:
            _fetch_ahead(model, begin)
            outcome = SOLVED if _solve_alone(model, state, solved) else TOO_SLOW
        else:
            outcome = _solve_cycle(
                model, begin, end, floor, tolerance, is_merged, is_ordered, solved, part
            )
        if outcome != SOLVED:
            return begin, end, outcome
        begin, is_ordered = end, False
    return begin, begin, SOLVED


class Heap(NamedTuple):
    """States by their keys, the greatest in slot 1. A state that never entered has slot 0."""

    keys: Floats
    places: Ints
    slots: Ints


@inlined
def _put(heap: Heap, slot: np.uint64, key: float, place: int) -> None:
    heap.keys[slot], heap.places[slot], heap.slots[place] = key, place, slot


@inlined
def _sift_up(heap: Heap, slot: np.uint64, key: float, place: int) -> None:
    while slot > _ONE and heap.keys[slot >> _ONE] < key:
        _put(heap, slot, heap.keys[slot >> _ONE], heap.places[slot >> _ONE])
        slot >>= _ONE
    _put(heap, slot, key, place)


@inlined
def _remove_first(heap: Heap, count: np.uint64) -> None:
    hole, child = _ONE, _ONE + _ONE
    while child < count:
        child += np.uint64(heap.keys[child + _ONE] > heap.keys[child])
        _put(heap, hole, heap.keys[child], heap.places[child])
        hole, child = child, child + child
    if hole < count:
        _sift_up(heap, hole, heap.keys[count], heap.places[count])


@kernel
def order_by_value(
    part: Part, into: Rows, owners: Ints, least_exit: float, heap: Heap, order: Ints
) -> None:
    """List the states from the best down, as Dijkstra's search would, and estimate their values.

    The search begins at the rows that leave with more than `least_exit`. A row is valued by those
    of its next states that are already listed, as if a step to any other stayed put. `into` is the
    transpose of the rows, whose rewards and `exits` are overwritten.
    """
    size, values, sums, weights = np.uint64(len(order)), part.values, part.rows.rewards, part.exits
    count, listed, lowest = _ZERO, _ZERO, 0.0
    for place in range(size):
        values[place] = -np.inf
        for row in range(part.first_row[place], part.first_row[place + _ONE]):
            if weights[row] > least_exit:
                values[place] = max(values[place], sums[row] / weights[row])
        if values[place] > -np.inf:
            count += _ONE
            _sift_up(heap, count, values[place], place)
    while count:
        best, lowest = np.uint64(heap.places[1]), heap.keys[1]
        _remove_first(heap, count)
        order[listed], heap.slots[best] = best, size + _ONE
        listed, count = listed + _ONE, count - _ONE
        for entry in range(into.first_entry[best], into.first_entry[best + _ONE]):
            row = into.successors[entry]
            owner = owners[row]
            if heap.slots[owner] <= size and into.probabilities[entry] > 0:
                sums[row] += into.probabilities[entry] * lowest
                weights[row] += into.probabilities[entry]
                if sums[row] / weights[row] > values[owner]:
                    values[owner], slot = sums[row] / weights[row], np.uint64(heap.slots[owner])
                    count += np.uint64(slot == 0)
                    _sift_up(heap, slot if slot else count, values[owner], owner)
    for place in range(size):
        if not heap.slots[place]:
            order[listed], values[place], listed = place, lowest, listed + _ONE
