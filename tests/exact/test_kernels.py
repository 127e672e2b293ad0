"""Each kernel against a slow twin that can be read at a glance."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from small_models import model_of, random_model

from nearsight.core.policy import NO_ACTION
from nearsight.domains.tabular import garnet
from nearsight.exact import backups, graphs, kernels, linear_systems
from nearsight.exact.bellman import Bellman, WorkCounter
from nearsight.exact.chains import Chain
from nearsight.exact.current_policy import CurrentPolicy

seeds = st.integers(0, 2**32 - 1)


def bellman_of(model):
    return Bellman(model, 0.9)


def slow_greedy(model, values):
    scores = model.rewards + 0.9 * model.transitions.toarray() @ values
    rows = [
        max(range(*model.first_row[state : state + 2]), key=scores.__getitem__, default=NO_ACTION)
        for state in range(model.n_states)
    ]
    return np.where(model.terminal, 0, scores[rows]), rows


def test_the_kernels_share_the_constants_of_the_rest():
    assert (kernels.NO_ACTION, kernels.TIE) == (NO_ACTION, backups.TIE)


@pytest.mark.parametrize("small_states", [0, backups.SMALL_STATES])
@given(seed=seeds, wide=st.booleans())
def test_a_greedy_step_takes_each_state_s_best_row(small_states, seed, wide):
    model = random_model(seed)
    if wide:
        moves = model.transitions
        parts = moves.data, moves.indices.astype(np.int64), moves.indptr.astype(np.int64)
        model = replace(model, transitions=csr_array(parts, shape=moves.shape))
    values = np.random.default_rng(seed).normal(size=model.n_states)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backups, "SMALL_STATES", small_states)
        best, rows = backups.greedy(model, values, 0.9)
    assert best == pytest.approx(slow_greedy(model, values)[0])
    assert rows.tolist() == slow_greedy(model, values)[1]


@given(seed=seeds, copied=st.booleans())
def test_skipping_rows_never_changes_a_greedy_step(seed, copied):
    model = (
        garnet(n_states=20, n_actions=6, n_successors=8, rng=seed) if copied else random_model(seed)
    )
    rng, policy = np.random.default_rng(seed), CurrentPolicy(bellman_of(model))
    values = np.zeros(model.n_states)
    assert policy.begin(values).rows.tolist() == slow_greedy(model, values)[1]
    for spread in (1, 0.3, 0.1, 0.01, 1):
        values = values + rng.normal(rng.normal(), spread, model.n_states)
        found, (best, rows) = policy.improve(values), slow_greedy(model, values)
        assert found.rows.tolist() == rows
        assert found.backed_up == pytest.approx(best)
        assert policy.follow(values)[0] == pytest.approx(best)


@given(seed=seeds, backwards=st.booleans())
def test_a_sweep_in_place_uses_the_newest_values(seed, backwards):
    model = random_model(seed)
    start = np.random.default_rng(seed).normal(size=model.n_states)
    values, expected = start.copy(), start.copy()
    for state in sorted(range(model.n_states), reverse=backwards):
        expected[state] = slow_greedy(model, expected)[0][state]
    change, total = bellman_of(model).sweep(values, backwards=backwards)
    assert values == pytest.approx(expected)
    assert change == pytest.approx(np.abs(expected - start).max())
    assert total == pytest.approx(np.abs(expected - start).sum())


def factors_of(chain, threshold):
    rows = backups.packed(chain.moves, chain.rewards)
    equations = linear_systems.Equations(rows, 0.9, 0.1 + 0.9 * chain.endings)
    return equations.factorise(linear_systems.upstream_first(rows), threshold, WorkCounter())


@given(seed=seeds, crowded=st.booleans())
def test_elimination_that_drops_nothing_is_a_linear_solve(seed, crowded):
    model = garnet(n_states=60, rng=seed) if crowded else random_model(seed)
    chain = Chain.of(model, model.first_row[:-1], 0.9)
    system, found = np.eye(model.n_states) - 0.9 * chain.moves.toarray(), factors_of(chain, 0.0)
    assert found.is_exact
    assert system @ found.solve(chain.rewards) == pytest.approx(chain.rewards)
    assert found.solve_transposed(chain.rewards) @ system == pytest.approx(chain.rewards)


@pytest.mark.parametrize("jumps", [(1, 2, 40), (-1, 1)], ids=["acyclic", "band"])
def test_a_shuffled_chain_is_put_in_an_order_that_makes_no_new_steps(jumps):
    names = np.random.default_rng(0).permutation(200).tolist()
    steps = [(s, min(max(s + jump, 0), 199)) for s in range(200) for jump in jumps]
    model = model_of([(names[s], 0, names[to], 1 / len(jumps), 1) for s, to in steps])
    assert factors_of(Chain.of(model, np.arange(200), 0.9), np.inf).is_exact


@given(seed=seeds)
def test_dead_ends_are_dropped_until_none_is_left(seed):
    model = random_model(seed)
    kept = np.random.default_rng(seed).random(model.n_rows) < 0.7
    expected = kept.copy()
    for _ in range(model.n_states):
        dead = np.bincount(model.row_states[expected], minlength=model.n_states) == 0
        expected &= model.transitions @ dead == 0
    graphs._drop_dead_ends(model, model.transitions.tocsc(), kept)
    assert kept.tolist() == expected.tolist()


@pytest.mark.parametrize("small_states", [0, backups.SMALL_STATES])
@given(seed=seeds)
def test_advantages_keep_digits_that_large_values_would_round_away(small_states, seed):
    model, discount = random_model(seed), 1 - 1e-12
    values = 1e12 + np.random.default_rng(seed).normal(size=model.n_states)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backups, "SMALL_STATES", small_states)
        found, errors = backups.row_advantages(model, model.rewards, values, discount)
    exactly = np.vectorize(Fraction, otypes=[object])
    moves, values = exactly(model.transitions.toarray()), exactly(values)
    own = values[model.row_states]
    ahead = moves @ values - moves.sum(axis=1) * own + (1 - exactly(model.endings)) * own
    expected = exactly(model.rewards) + Fraction(discount) * ahead - own
    assert (abs(exactly(found) - expected) <= errors).all()
    assert errors[model.endings == 0].max(initial=0) < 1e-13
