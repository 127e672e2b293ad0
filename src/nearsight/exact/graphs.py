"""Where a model can go, whatever the probabilities, and the smaller models that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType

import numpy as np
from scipy.sparse import csc_array, csr_array

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.exact import backups
from nearsight.exact.backups import best_rows, packed, reduce_rows, sampled, unsigned

# The most flow against an order, as a share of the flow along it, at which the order is good.
_AGAINST = 0.1


def state_graph(model: Model, kept: Bools | None = None) -> csr_array:
    """Link each state to those that its kept rows can lead to. A link may be stored twice."""
    moves, first_row, shape = model.transitions, model.first_row, (model.n_states, model.n_states)
    kept = np.ones(model.n_rows, bool) if kept is None else kept
    if _is_small(moves):
        moves = links_of(moves[np.flatnonzero(kept)])
        borders, links = moves.indptr[np.append(0, np.cumsum(kept))[first_row]], moves.indices
    else:
        borders, links = np.zeros(len(first_row), np.uint32), np.empty(moves.nnz + 1, np.uint32)
        _kernels().link_states(packed(moves, model.rewards), first_row, kept, borders, links)
        borders, links = signed(borders, moves), signed(links[: borders[-1]], moves)
    return csr_array((np.ones(len(links), bool), links, borders), shape=shape)


def steps_to(graph: csr_array, targets: Bools) -> Floats:
    """Return the fewest steps from each state to a target, infinite where there is no path."""
    if targets.all() or not targets.any():
        return np.where(targets, 0.0, np.inf)
    into = links_of(graph).tocsc()
    if _is_small(graph):
        from scipy.sparse.csgraph import dijkstra

        return dijkstra(into.T, indices=np.flatnonzero(targets), unweighted=True, min_only=True)
    steps, queue = targets.astype(np.int32) - 1, np.empty(len(targets), np.uint32)
    _kernels().search_breadth_first(unsigned(into.indptr), unsigned(into.indices), steps, queue)
    return np.where(steps < 0, np.inf, steps)


def ordered_components(first_link: Ints, successors: Ints) -> tuple[Ints, Ints]:
    """Return the states in order, and their strong components. Each leads only to earlier ones."""
    n_states = len(first_link) - 1
    order, labels = np.empty(n_states, np.uint32), np.zeros(n_states, np.uint32)
    scratch = np.empty((n_states, 3), np.uint32), np.empty(n_states, np.uint32)
    _kernels().find_components(first_link, successors, order, labels, *scratch)
    return order, labels


def flow_direction(model: Model) -> int:
    """Return 1 if nearly all steps lead to earlier states, -1 if to later ones, and otherwise 0."""
    moves = model.transitions
    entries = sampled(moves.nnz).astype(moves.indptr.dtype)
    rows = np.searchsorted(moves.indptr, entries, side="right") - 1
    jumps = moves.indices[entries] - (np.searchsorted(model.first_row, rows, side="right") - 1)
    earlier, _, later = np.bincount(np.sign(jumps) + 1, moves.data[entries], 3)
    return 1 if later < _AGAINST * earlier else -1 if earlier < _AGAINST * later else 0


def steps_to_end(model: Model, kept: Bools) -> Floats:
    """Return the fewest kept rows that lead each state to a terminal one, or one that may end."""
    can_end = model.terminal.copy()
    can_end[model.row_states[kept & (model.endings > 0)]] = True
    return steps_to(state_graph(model, kept), can_end)


def rows_sure_to_end(model: Model) -> Bools:
    """Which rows are played by some policy that then ends with probability 1."""
    kept = np.ones(model.n_rows, bool)
    for _ in range(model.n_states):
        lost = np.isinf(steps_to_end(model, kept))
        risky = kept & (lost[model.row_states] | (model.transitions @ lost > 0))
        if not risky.any():
            break
        kept &= ~risky
        if not _is_small(model.transitions):
            _drop_dead_ends(model, links_of(model.transitions).tocsc(), kept, spared=model.terminal)
    return kept


def closed_classes(moves: csr_array, endings: Floats) -> Ints:
    """Number the sets of states that a chain never leaves or ends in; other states get -1."""
    links = links_of(moves)
    classes = _components(links)
    leaving = (endings > 0) | crosses(links, classes, classes)
    is_open = np.zeros(len(classes), bool)
    is_open[classes[leaving]] = True
    return np.where(is_open[classes], -1, classes)


def end_components(model: Model, allowed: Bools, strong: Ints | None = None) -> tuple[Ints, Bools]:
    """Find the largest sets of states within which `allowed` rows can travel for ever.

    Returns a number for each state, shared only within such a set, and the rows that stay inside.
    Knowing the model's `strong` components spares a search.
    """
    components: Ints = np.arange(model.n_states, dtype=np.int32)
    kept = allowed & (model.endings == 0)
    if not kept.any():
        return components, kept
    links, into = links_of(model.transitions), None
    # A row that only waits joins no two states, and would hide that its state is a dead end.
    waiting = kept & ~crosses(links, model.row_states, components)
    kept &= ~waiting
    while kept.any():
        components = _components(state_graph(model, kept)) if strong is None else strong
        leaving = kept & crosses(links, components[model.row_states], components)
        kept &= ~leaving
        if strong is None and not leaving.any():
            return components, kept | waiting
        strong = None
        if kept.any() and not _is_small(links):
            into = links.tocsc() if into is None else into
            _drop_dead_ends(model, into, kept)
    return np.arange(model.n_states), waiting


def rows_towards(model: Model, distances: Floats, allowed: Bools) -> Ints:
    """Choose allowed rows that can get nearer to distance 0, and get nearest on average.

    An ending counts as distance -1. The choice is arbitrary in a state with no such row.
    """
    distances = np.minimum(distances, float(model.n_states))
    if not _is_small(model.transitions):
        rows = np.where(model.terminal, NO_ACTION, model.first_row[:-1])
        parts = packed(model.transitions, model.rewards), model.first_row, model.endings
        _kernels().choose_rows_towards(*parts, distances, allowed, rows)
        return rows
    links = links_of(model.transitions)
    own = np.repeat(distances[model.row_states], np.diff(links.indptr))
    advancing = (model.endings > 0) | _any_in_row(links, distances[links.indices] < own)
    expected = model.transitions @ distances - model.endings
    return best_rows(model, np.where(allowed & advancing, -expected, -np.inf))[1]


def links_of(matrix: csr_array) -> csr_array:
    """Drop stored zeros, which a search would take for links."""
    if matrix.data.all():
        return matrix
    links = matrix.copy()
    links.eliminate_zeros()
    return links


def signed(indices: Ints, like: csr_array) -> Ints:
    return indices.view(np.int32) if like.indptr.dtype == np.int32 else indices.astype(np.int64)


def _is_small(graph: csr_array) -> bool:
    return graph.shape[1] <= backups.SMALL_STATES


def _kernels() -> ModuleType:
    return import_module("nearsight.exact.graph_kernels")


def _components(graph: csr_array) -> Ints:
    if not _is_small(graph):
        return ordered_components(unsigned(graph.indptr), unsigned(graph.indices))[1].view(np.int32)
    from scipy.sparse.csgraph import connected_components

    graph = graph.copy()
    graph.sum_duplicates()  # SciPy's search does not allow for them.
    return connected_components(graph, connection="strong")[1]


def crosses(links: csr_array, row_groups: Ints, state_groups: Ints) -> Bools:
    """Which rows can lead to a state of another group than their own."""
    if _is_small(links):
        own = np.repeat(row_groups, np.diff(links.indptr))
        return _any_in_row(links, state_groups[links.indices] != own)
    crossing = np.empty(len(row_groups), bool)
    parts = map(unsigned, (links.indptr, links.indices, row_groups, state_groups))
    _kernels().mark_crossing(*parts, crossing)
    return crossing


def _any_in_row(links: csr_array, marked: Bools) -> Bools:
    return reduce_rows(np.logical_or, marked, links.indptr)


def _drop_dead_ends(model: Model, into: csc_array, kept: Bools, spared: Bools | int = 0) -> None:
    """Do at once what would otherwise take a round of searching for each layer of states."""
    counts = np.bincount(model.row_states[kept], minlength=model.n_states) + spared
    parts = map(unsigned, (into.indptr, into.indices, model.row_states))
    _kernels().drop_dead_ends(*parts, kept, counts, np.empty_like(counts))


def rows_of_states(model: Model, states: Ints) -> tuple[Ints, Ints]:
    """Return the rows of `states` in their order, and where each state's begin among those."""
    return ranges(model.first_row, states)


def ranges(borders: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """Join the chosen ranges between `borders`, and return their new borders too."""
    counts = borders[1:][chosen] - borders[chosen]
    joined = np.append(0, np.cumsum(counts))
    return np.arange(joined[-1]) + np.repeat(borders[chosen] - joined[:-1], counts), joined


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

    That state has all their ways out, and a row that ends for 0, which stands for staying.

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
        if self.model.n_states == original.n_states:
            return rows
        played = self.old_rows[rows[rows != NO_ACTION]]
        played = played[played != NO_ACTION]
        owners = np.zeros(original.n_states, bool)
        owners[original.row_states[played]] = True
        distances = steps_to(state_graph(original, self.roaming), owners)
        expanded = rows_towards(original, distances, self.roaming)
        staying = np.flatnonzero(self.roaming & np.isinf(distances)[original.row_states])[::-1]
        expanded[original.row_states[staying]] = staying
        expanded[original.row_states[played]] = played
        return expanded


def _ended_at(model: Model, rows: Bools) -> Model:
    """Make `rows` end the episode."""
    if not rows.any():
        return model
    moves = model.transitions
    probabilities = moves.data.copy()
    probabilities[ranges(moves.indptr, np.flatnonzero(rows))[0]] = 0.0
    moves = csr_array((probabilities, moves.indices, moves.indptr), shape=moves.shape)
    return replace(model, transitions=moves, endings=np.where(rows, 1.0, model.endings))


def merge_free_loops(model: Model, strong: Ints | None = None) -> Merged:
    components, roaming = end_components(model, model.rewards == 0, strong)
    if components.max() == model.n_states - 1:
        old_rows = np.where(roaming, NO_ACTION, np.arange(model.n_rows))
        return Merged(
            model, _ended_at(model, roaming), np.arange(model.n_states), old_rows, roaming
        )
    # Groups keep the order of their first states, so a narrow band stays narrow.
    firsts = np.empty(components.max() + 1, np.int64)
    firsts[components[::-1]] = np.arange(model.n_states)[::-1]
    is_leader = np.zeros(model.n_states, bool)
    is_leader[firsts] = True
    leaders, groups = np.flatnonzero(is_leader), (np.cumsum(is_leader) - 1)[firsts[components]]
    row_groups = groups[model.row_states]
    staying = np.full(len(leaders), NO_ACTION)
    staying[row_groups[roaming]] = np.flatnonzero(roaming)
    is_kept = ~roaming
    is_kept[staying[staying != NO_ACTION]] = True
    kept = np.flatnonzero(is_kept)
    # A stable sort by this key puts staying last, so that a way out wins a tie with it.
    kept = kept[np.argsort(2 * row_groups[kept] + roaming[kept], kind="stable")]
    moves = model.transitions[kept]
    parts = moves.data, groups.astype(moves.indices.dtype)[moves.indices], moves.indptr
    merged = Model(
        states=model.states[leaders],
        actions=model.actions,
        start=np.bincount(groups, model.start).astype(float),
        transitions=csr_array(parts, shape=(len(kept), len(leaders))),
        rewards=model.rewards[kept],
        endings=model.endings[kept],
        first_row=np.append(0, np.cumsum(np.bincount(row_groups[kept], minlength=len(leaders)))),
        row_actions=model.row_actions[kept],
    )
    stays = roaming[kept]
    return Merged(
        model, _ended_at(merged, stays), groups, np.where(stays, NO_ACTION, kept), roaming
    )
