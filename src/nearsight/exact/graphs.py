"""Where a model can go, whatever the probabilities, and the smaller models that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.exact.backups import best_rows, is_small, kernels, reduce_rows

# Simple pruning takes a round for each layer of states. Deeper models get a kernel.
_PLAIN_ROUNDS = 3


def state_graph(model: Model, kept: Bools | None = None) -> csr_array:
    """Link each state to those that its kept rows can lead to."""
    weights = np.ones(model.n_rows) if kept is None else kept.astype(float)
    index = model.transitions.indices.dtype
    parts = weights, np.arange(model.n_rows, dtype=index), model.first_row.astype(index)
    owners = csr_array(parts, shape=(model.n_states, model.n_rows))
    owners.eliminate_zeros()
    return owners @ model.transitions


def steps_to(graph: csr_array, targets: Bools) -> Floats:
    """Return the fewest steps from each state to a target, infinite where there is no path."""
    from scipy.sparse.csgraph import dijkstra

    if targets.all() or not targets.any():
        return np.where(targets, 0.0, np.inf)
    sources = np.flatnonzero(targets)
    return dijkstra(_links(graph).T, indices=sources, unweighted=True, min_only=True)


def steps_to_end(model: Model, kept: Bools) -> Floats:
    """Return the fewest kept rows that lead each state to a terminal one, or one that may end."""
    can_end = model.terminal.copy()
    can_end[model.row_states[kept & (model.endings > 0)]] = True
    return steps_to(state_graph(model, kept), can_end)


def rows_sure_to_end(model: Model) -> Bools:
    """Which rows are played by some policy that then ends with probability 1."""
    kept = np.ones(model.n_rows, bool)
    for rounds in range(model.n_states):
        lost = np.isinf(steps_to_end(model, kept))
        risky = kept & (lost[model.row_states] | (model.transitions @ lost > 0))
        if not risky.any():
            break
        kept &= ~risky
        if rounds >= _PLAIN_ROUNDS and not is_small(model):
            _drop_dead_ends(model, _links(model.transitions), kept, spared=model.terminal)
    return kept


def closed_classes(moves: csr_array, endings: Floats) -> Ints:
    """Number the sets of states that a chain never leaves or ends in; other states get -1."""
    links = _links(moves)
    classes = _components(links)
    leaving = (endings > 0) | _crosses(links, classes, classes)
    return np.where(np.isin(classes, classes[leaving]), -1, classes)


def end_components(model: Model, allowed: Bools) -> tuple[Ints, Bools]:
    """Find the largest sets of states within which `allowed` rows can travel for ever.

    Returns a number for each state, shared only within such a set, and the rows that stay inside.
    """
    components: Ints = np.arange(model.n_states)
    kept = allowed & (model.endings == 0)
    if not kept.any():
        return components, kept
    links = _links(model.transitions)
    # A row that only waits joins no two states, and would hide that its state is a dead end.
    waiting = kept & ~_crosses(links, model.row_states, components)
    kept &= ~waiting
    for rounds in range(model.n_rows + 1):
        components = _components(state_graph(model, kept))
        leaving = kept & _crosses(links, components[model.row_states], components)
        if not leaving.any():
            break
        kept &= ~leaving
        if rounds >= _PLAIN_ROUNDS and not is_small(model):
            _drop_dead_ends(model, links, kept)
    return components, kept | waiting


def rows_towards(model: Model, distances: Floats, allowed: Bools) -> Ints:
    """Choose allowed rows that can get nearer to distance 0, and get nearest on average.

    An ending counts as distance -1. The choice is arbitrary in a state with no such row.
    """
    links = _links(model.transitions)
    distances = np.minimum(distances, model.n_states)
    own = np.repeat(distances[model.row_states], np.diff(links.indptr))
    advancing = (model.endings > 0) | _any_in_row(links, distances[links.indices] < own)
    expected = model.transitions @ distances - model.endings
    return best_rows(model, np.where(allowed & advancing, -expected, -np.inf))[1]


def _links(matrix: csr_array) -> csr_array:
    """Drop stored zeros and repeated entries, which SciPy's graph routines take for edges."""
    if matrix.has_canonical_format and matrix.data.all():
        return matrix
    links = matrix.copy()
    links.sum_duplicates()
    links.eliminate_zeros()
    return links


def _components(graph: csr_array) -> Ints:
    from scipy.sparse.csgraph import connected_components

    return connected_components(graph, connection="strong")[1]


def _crosses(links: csr_array, row_groups: Ints, state_groups: Ints) -> Bools:
    """Which rows can lead to a state of another group than their own."""
    own = np.repeat(row_groups, np.diff(links.indptr))
    return _any_in_row(links, state_groups[links.indices] != own)


def _any_in_row(links: csr_array, marked: Bools) -> Bools:
    return reduce_rows(np.logical_or, marked, links.indptr)


def _drop_dead_ends(model: Model, links: csr_array, kept: Bools, spared: Bools | int = 0) -> None:
    into = links.tocsc()
    counts = np.bincount(model.row_states[kept], minlength=model.n_states) + spared
    queue = np.empty_like(counts)
    kernels().drop_dead_ends(into.indptr, into.indices, model.row_states, kept, counts, queue)


def only_rows(model: Model, rows: Ints) -> Model:
    """Keep `rows`, which must rise. A state that is left with none becomes terminal."""
    return replace(
        model,
        transitions=model.transitions[rows],
        rewards=model.rewards[rows],
        endings=model.endings[rows],
        first_row=np.searchsorted(rows, model.first_row),
        row_actions=model.row_actions[rows],
    )


def with_free_endings(model: Model, states: Bools) -> Model:
    """Give each of `states` a last row that ends the episode for 0."""
    places, moves = model.first_row[1:][states], model.transitions
    borders = np.insert(moves.indptr, places, moves.indptr[places])
    shape = len(borders) - 1, model.n_states
    return replace(
        model,
        transitions=csr_array((moves.data, moves.indices, borders), shape=shape),
        rewards=np.insert(model.rewards, places, 0.0),
        endings=np.insert(model.endings, places, 1.0),
        first_row=model.first_row + np.concatenate([[0], np.cumsum(states)]),
        row_actions=np.insert(model.row_actions, places, NO_ACTION),
    )


@dataclass(frozen=True, eq=False)
class Merged:
    """A model in which each set of states that can be roamed for free has become one state.

    That state has all their ways out, and a last row that ends for 0, which stands for staying.

    Attributes
    ----------
    groups
        The merged state of each original one.
    old_rows
        The original of each merged row, or `NO_ACTION` for one that stands for staying.
    roaming
        Which original rows stay inside their set.
    """

    original: Model
    model: Model
    groups: Ints
    old_rows: Ints
    roaming: Bools

    def expand(self, rows: Ints) -> Ints:
        """Translate a policy back: roam to the state that owns the chosen way out, or stay."""
        original = self.original
        if not self.roaming.any():
            return rows
        played = self.old_rows[rows[rows != NO_ACTION]]
        played = played[played != NO_ACTION]
        expanded = np.full(original.n_states, NO_ACTION, np.int64)
        roaming = np.flatnonzero(self.roaming)
        roamers, firsts = np.unique(original.row_states[roaming], return_index=True)
        expanded[roamers] = roaming[firsts]
        owners = np.zeros(original.n_states, bool)
        owners[original.row_states[played]] = True
        distances = steps_to(state_graph(original, self.roaming), owners)
        leaving = np.isfinite(distances)
        expanded[leaving] = rows_towards(original, distances, self.roaming)[leaving]
        expanded[original.row_states[played]] = played
        return expanded


def merge_free_loops(model: Model) -> Merged:
    components, roaming = end_components(model, model.rewards == 0)
    if not roaming.any():
        return Merged(model, model, np.arange(model.n_states), np.arange(model.n_rows), roaming)
    # Groups keep the order of their first states, so a narrow band stays narrow.
    _, firsts, component_of = np.unique(components, return_index=True, return_inverse=True)
    leaders, groups = np.unique(firsts[component_of], return_inverse=True)
    row_groups = groups[model.row_states]
    kept = np.flatnonzero(~roaming)
    kept = kept[np.argsort(row_groups[kept], kind="stable")]
    moves = model.transitions[kept]
    parts = moves.data, groups.astype(moves.indices.dtype)[moves.indices], moves.indptr
    merged = Model(
        states=model.states[leaders],
        actions=model.actions,
        start=np.bincount(groups, model.start).astype(float),
        transitions=csr_array(parts, shape=(len(kept), len(leaders))),
        rewards=model.rewards[kept],
        endings=model.endings[kept],
        first_row=np.searchsorted(row_groups[kept], np.arange(len(leaders) + 1)),
        row_actions=model.row_actions[kept],
    )
    stoppers = np.bincount(row_groups[roaming], minlength=len(leaders)) > 0
    old_rows = np.insert(kept, merged.first_row[1:][stoppers], NO_ACTION)
    return Merged(model, with_free_endings(merged, stoppers), groups, old_rows, roaming)
