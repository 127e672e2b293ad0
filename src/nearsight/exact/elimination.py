"""The compiled loops that eliminate a chain's states one by one, and choose the order."""

from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.exact.kernels import SparseRows, inlined, kernel

# Inflow is counted in whole units, so that it comes back to exactly 0.
# A state sends some by chance, and some to each successor alike, since any step can cause fill.
_UNITS, _STEP_UNITS = 1024, 1152
_UNITS_PER_BUCKET, BUCKETS = 128, 64
# Passing through a row this short costs less than what skipping it would lose.
_SHORT_ROW = 4
# At least this share of a dropped step counts as an ending, so that no pivot comes to 0.
_LEAST_ENDING = 1e-4


class Triangle(NamedTuple):
    """Sparse rows in the order of elimination. Successors are states, not places in that order."""

    borders: Ints
    successors: Ints
    probabilities: Floats


class Reduction(NamedTuple):
    """A chain in which each state steps only to later ones, and how it was brought to that.

    With D the diagonal of `pivots`, ``I - discount * moves`` is ``D (I - earlier) (I - later)``,
    but for what was dropped. `exit_probabilities` holds the value that each state's step loses.
    """

    order: Ints
    places: Ints
    earlier: Triangle
    later: Triangle
    pivots: Floats
    exit_probabilities: Floats


@inlined
def _units(chain: SparseRows, state: int) -> tuple[float, int]:
    """Return the units of inflow for each chance, and for each step whatever its chance."""
    outflow, steps = 1e-300, 0
    for entry in range(chain.starts[state], chain.stops[state]):
        if chain.successors[entry] != state:
            outflow, steps = outflow + chain.probabilities[entry], steps + 1
    return _UNITS / outflow, 1 + _STEP_UNITS * _SHORT_ROW // max(steps, _SHORT_ROW)


@inlined
def _bucket(inflow: int) -> int:
    return min((inflow + _UNITS_PER_BUCKET - 1) // _UNITS_PER_BUCKET, BUCKETS - 1)


@inlined
def _link(before: Ints, after: Ints, head: int, state: int) -> None:
    first = after[np.uint64(head)]
    before[state], after[state] = head, first
    before[first] = after[np.uint64(head)] = state


@inlined
def _unlink(before: Ints, after: Ints, state: int) -> None:
    after[before[state]], before[after[state]] = after[state], before[state]


@kernel
def order_by_inflow(
    chain: SparseRows, inflows: Ints, before: Ints, after: Ints, order: Ints
) -> None:
    """Order the states upstream first: each has about the least inflow from those that remain.

    An acyclic chain comes out sorted, a band from one end, and a hub last. `inflows` starts as
    zeros. `before` and `after` start as ``arange``, and link each bucket's states in a ring
    through a head that is numbered after the states.
    """
    n_states, lowest = len(order), 0
    for state in range(np.uint64(n_states)):
        scale, base = _units(chain, state)
        for entry in range(chain.starts[state], chain.stops[state]):
            if chain.successors[entry] != state:
                inflows[chain.successors[entry]] += int(chain.probabilities[entry] * scale) + base
    for state in range(np.uint64(n_states)):
        _link(before, after, n_states + _bucket(inflows[state]), state)
    for place in range(n_states):
        while after[n_states + lowest] >= n_states:
            lowest += 1
        chosen = after[n_states + lowest]
        _unlink(before, after, chosen)
        order[place], inflows[chosen] = chosen, 0
        scale, base = _units(chain, chosen)
        for entry in range(chain.starts[chosen], chain.stops[chosen]):
            successor = chain.successors[entry]
            if inflows[successor] > 0:
                inflows[successor] -= int(chain.probabilities[entry] * scale) + base
                bucket = _bucket(inflows[successor])
                _unlink(before, after, successor)
                _link(before, after, n_states + bucket, successor)
                lowest = min(lowest, bucket)


@inlined
def _push(heap: Ints, size: int, place: int) -> None:
    while size and heap[np.uint64((size - 1) >> 1)] > place:
        heap[np.uint64(size)] = heap[np.uint64((size - 1) >> 1)]
        size = (size - 1) >> 1
    heap[np.uint64(size)] = place


@inlined
def _pop(heap: Ints, size: int) -> int:
    """Remove the least place, leaving `size` of them."""
    least, last, hole = heap[0], heap[np.uint64(size)], 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        child += heap[np.uint64(child + 1)] < heap[np.uint64(child)]
        if heap[np.uint64(child)] >= last:
            break
        heap[np.uint64(hole)], hole = heap[np.uint64(child)], child
    heap[np.uint64(hole)] = last
    return least


@kernel
def eliminate(
    begin: int,
    most_work: int,
    chain: SparseRows,
    discount: float,
    threshold: float,
    reduction: Reduction,
    weights: Floats,
    heap: Ints,
) -> tuple[int, int, float]:
    """Reroute each state's steps to earlier states through those states' own steps.

    A new step below `threshold`, as a share of its state's outflow, is dropped. As in the method
    of Grassmann, Taksar and Heyman, a pivot is the sum of all ways out, never one minus the chance
    of staying, so no digits cancel however long the horizon. `weights` starts and ends as zeros.

    Stops when out of room or past `most_work`. Returns the place to go on from, the work done,
    and the weight dropped.
    """
    order, places, earlier, later, pivots, exit_probabilities = reduction
    work, all_dropped, n_states = 0, 0.0, len(order)
    for place in range(begin, n_states):
        low, high = np.int64(earlier.borders[place]), np.int64(later.borders[place])
        if work > most_work or max(low, high) + n_states > len(later.probabilities):
            return place, work, all_dropped
        state, waiting = order[place], 0
        exiting = outflow = exit_probabilities[state]
        for entry in range(chain.starts[state], chain.stops[state]):
            successor, weight = chain.successors[entry], discount * chain.probabilities[entry]
            if successor != state and weight > 0:
                if weights[successor] == 0 and places[successor] < place:
                    _push(heap, waiting, places[successor])
                    waiting += 1
                elif weights[successor] == 0:
                    later.successors[np.uint64(high)] = successor
                    high += 1
                weights[successor] += weight
                outflow += weight
        least, dropped = threshold * outflow, 0.0
        while waiting:
            waiting -= 1
            passed = _pop(heap, waiting)
            via, first, last = order[passed], later.borders[passed], later.borders[passed + 1]
            through, weights[via] = weights[via], 0.0
            earlier.successors[np.uint64(low)], earlier.probabilities[np.uint64(low)] = via, through
            low += 1
            exiting += through * exit_probabilities[via]
            if through < least and last - first > _SHORT_ROW:
                dropped += through * (1 - exit_probabilities[via])
                continue
            work += last - first
            for entry in range(first, last):
                successor, weight = later.successors[entry], through * later.probabilities[entry]
                if weights[successor] > 0:
                    weights[successor] += weight
                elif successor == state:
                    continue
                elif weight <= least:
                    dropped += weight
                elif places[successor] < place:
                    _push(heap, waiting, places[successor])
                    weights[successor], waiting = weight, waiting + 1
                else:
                    later.successors[np.uint64(high)] = successor
                    weights[successor], high = weight, high + 1
        earlier.borders[place + 1], later.borders[place + 1] = low, high
        # A little that is dropped is best taken as staying put, and a lot as ending.
        pivot = exiting = exiting + dropped * min(1.0, _LEAST_ENDING + (3 * dropped / outflow) ** 2)
        for entry in range(later.borders[place], later.borders[place + 1]):
            pivot += weights[later.successors[entry]]
        scale = 1 / pivot
        for entry in range(later.borders[place], later.borders[place + 1]):
            later.probabilities[entry] = weights[later.successors[entry]] * scale
            weights[later.successors[entry]] = 0.0
        for entry in range(earlier.borders[place], earlier.borders[place + 1]):
            earlier.probabilities[entry] *= scale
        pivots[state], exit_probabilities[state] = pivot, exiting * scale
        work += low - earlier.borders[place]
        all_dropped += dropped
    return n_states, work, all_dropped


@kernel
def substitute(triangle: Triangle, order: Ints, values: Floats, backwards: bool) -> None:
    """Add to each value those that its row steps to, which are already final."""
    for step in range(len(order)):
        place = np.uint64(len(order) - 1 - step if backwards else step)
        total = values[order[place]]
        for entry in range(triangle.borders[place], triangle.borders[place + np.uint64(1)]):
            total += triangle.probabilities[entry] * values[triangle.successors[entry]]
        values[order[place]] = total


@kernel
def net_outflows(
    begin: int,
    end: int,
    chain: SparseRows,
    discount: float,
    exit_probabilities: Floats,
    values: Floats,
    out: Floats,
) -> None:
    """Write ``(I - discount * moves) @ values``, from differences so that no digits cancel."""
    for state in range(np.uint64(begin), np.uint64(end)):
        own, fall = values[state], 0.0
        for entry in range(chain.starts[state], chain.stops[state]):
            fall += chain.probabilities[entry] * (own - values[chain.successors[entry]])
        out[state] = exit_probabilities[state] * own + discount * fall


@kernel
def add_net_flows(chain: SparseRows, discount: float, visits: Floats, out: Floats) -> None:
    """Add the flow out of each state less the flow into it, given the visits to each."""
    for state in range(np.uint64(len(visits))):
        weight, outflow = discount * visits[state], 0.0
        for entry in range(chain.starts[state], chain.stops[state]):
            if chain.successors[entry] != state:
                out[chain.successors[entry]] -= weight * chain.probabilities[entry]
                outflow += weight * chain.probabilities[entry]
        out[state] += outflow
