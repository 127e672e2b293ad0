"""The compiled searches of a large model's graph."""

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.exact.kernels import SparseRows, kernel

_FINISHED = 2**32 - 1
_ONE = np.uint64(1)


@kernel
def find_components(
    first_link: Ints, successors: Ints, order: Ints, labels: Ints, path: Ints, waiting: Ints
) -> None:
    """Number the strongly connected components so that each leads only to earlier ones.

    This is Tarjan's search in Pearce's form. `order` lists the states by component, and within one
    as the search left them, so that most links lead to earlier states there too. `labels` starts
    as zeros, `path` has shape (n_states, 3), and `waiting` has room for every state.
    """
    lowest = labels
    visits = depth = n_waiting = n_placed = n_components = 0
    for root in range(len(order)):
        if lowest[root]:
            continue
        visits += 1
        state, link, visit = np.uint64(root), np.uint64(first_link[root]), visits
        lowest[state] = visit
        while True:
            if link < first_link[state + _ONE]:
                successor = np.uint64(successors[link])
                if lowest[successor]:
                    lowest[state], link = min(lowest[state], lowest[successor]), link + _ONE
                else:
                    path[depth, 0], path[depth, 1], path[depth, 2] = state, link, visit
                    depth, visits = depth + 1, visits + 1
                    state, link, visit = successor, np.uint64(first_link[successor]), visits
                    lowest[state] = visit
                continue
            waiting[n_waiting] = state
            n_waiting += 1
            if lowest[state] == visit:
                first = n_waiting - 1
                while first and lowest[waiting[first - 1]] >= visit:
                    first -= 1
                for place in range(first, n_waiting):
                    # Counting down from the top keeps these above the numbers of all visits.
                    lowest[waiting[place]] = _FINISHED - n_components
                    order[n_placed] = waiting[place]
                    n_placed += 1
                n_waiting, n_components = first, n_components + 1
            if not depth:
                break
            depth -= 1
            state, link = np.uint64(path[depth, 0]), np.uint64(path[depth, 1])
            visit = path[depth, 2]
    for member in range(len(labels)):
        labels[member] = _FINISHED - lowest[member]


@kernel
def mark_crossing(
    first_link: Ints, successors: Ints, row_groups: Ints, state_groups: Ints, crossing: Bools
) -> None:
    """Mark the rows that can lead to a state of another group than their own."""
    for row in range(np.uint64(len(crossing))):
        crosses = False
        for link in range(first_link[row], first_link[row + _ONE]):
            crosses |= state_groups[successors[link]] != row_groups[row]
        crossing[row] = crosses


@kernel
def search_breadth_first(first_link: Ints, successors: Ints, steps: Ints, queue: Ints) -> None:
    """Count the fewest links from the states whose `steps` are 0 to those whose steps are -1."""
    n_found = 0
    for state in range(len(steps)):
        queue[n_found] = state
        n_found += steps[state] == 0
    for place in range(len(steps)):
        if place == n_found:
            break
        found = np.uint64(queue[place])
        for link in range(first_link[found], first_link[found + _ONE]):
            if steps[successors[link]] < 0:
                steps[successors[link]], queue[n_found] = steps[found] + 1, successors[link]
                n_found += 1


@kernel
def drop_dead_ends(
    first_entry: Ints, rows_into: Ints, row_states: Ints, kept: Bools, counts: Ints, queue: Ints
) -> None:
    """Drop every kept row that can lead to a state with none left, until there is no such row.

    `counts` holds the kept rows of each state, and `queue` has room for every state.
    """
    waiting = 0
    for state in range(len(counts)):
        if counts[state] == 0:
            queue[waiting] = state
            waiting += 1
    while waiting:
        waiting -= 1
        state = queue[waiting]
        for entry in range(first_entry[state], first_entry[state + 1]):
            row = rows_into[entry]
            if kept[row]:
                kept[row] = False
                counts[row_states[row]] -= 1
                if counts[row_states[row]] == 0:
                    queue[waiting] = row_states[row]
                    waiting += 1


@kernel
def link_states(
    table: SparseRows, first_row: Ints, kept: Bools, first_link: Ints, links: Ints
) -> None:
    """List for each state the successors of its kept rows."""
    link = np.uint64(0)
    for state in range(np.uint64(len(first_row) - 1)):
        for row in range(np.uint64(first_row[state]), np.uint64(first_row[state + _ONE])):
            if kept[row]:
                for entry in range(table.starts[row], table.stops[row]):
                    links[link] = table.successors[entry]
                    link += np.uint64(table.probabilities[entry] > 0)
        first_link[state + _ONE] = link


@kernel
def choose_rows_towards(
    table: SparseRows,
    first_row: Ints,
    endings: Floats,
    distances: Floats,
    allowed: Bools,
    rows: Ints,
) -> None:
    """Choose the allowed row that can get nearer and gets nearest on average, if there is one."""
    for state in range(np.uint64(len(rows))):
        least = np.inf
        for row in range(np.uint64(first_row[state]), np.uint64(first_row[state + _ONE])):
            expected, advances = -endings[row], endings[row] > 0
            for entry in range(table.starts[row], table.stops[row]):
                probability, distance = (
                    table.probabilities[entry],
                    distances[table.successors[entry]],
                )
                expected += probability * distance
                advances |= (probability > 0) & (distance < distances[state])
            if allowed[row] & advances & (expected < least):
                least, rows[state] = expected, row
