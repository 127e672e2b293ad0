import numpy as np
import pytest

from nearsight import solve
from nearsight.core.errors import InputError
from nearsight.core.policy import policy_from_rows, rows_of_policy
from nearsight.domains.blackjack import blackjack
from nearsight.domains.tabular import chain_walk, garnet, grid, queue


def best(model):
    found = solve(model, discount=model.discount)
    return policy_from_rows(model, rows_of_policy(model, found.policy)), found.values


@pytest.mark.parametrize("build", [blackjack, chain_walk, garnet, grid, queue])
def test_probabilities_sum_to_one(build):
    model = build()
    assert model.transitions.sum(axis=1) + model.endings == pytest.approx(1, abs=1e-15)
    assert model.transitions.data.min() > 0
    assert model.start.sum() == pytest.approx(1)


@pytest.mark.parametrize(("natural_wins", "edge"), [(True, -0.043113105), (False, -0.046555977)])
def test_blackjack_has_its_known_house_edge(natural_wins, edge):
    model = blackjack(natural_wins=natural_wins)
    policy, values = best(model)
    assert model.start @ values == pytest.approx(edge, abs=1e-9)
    hands = ["hard 12 vs 3", "hard 12 vs 4", "soft 18 vs 8", "soft 18 vs 9", "hard 17 vs A"]
    assert [policy[hand] for hand in hands] == ["hit", "stick", "stick", "hit", "stick"]


def test_the_short_chain_walk_heads_for_the_middle():
    assert list(best(chain_walk(n_states=4))[0].values()) == ["right", "right", "left", "left"]


def test_a_grid_without_slips_costs_the_distance_to_the_goal():
    steps = np.add.outer(np.arange(5), np.arange(5)).ravel()[::-1]
    assert best(grid(size=5, success=1))[1] == pytest.approx(-(1 - 0.999**steps) / 0.001)


def test_a_longer_queue_is_served_no_slower():
    rates = list(best(queue())[0].values())[:50]
    assert rates == sorted(rates)
    assert (rates[0], rates[-1]) == (0.2, 0.6)


@pytest.mark.parametrize("n_successors", [1, 5, 20])
def test_a_garnet_has_distinct_successors_fixed_by_its_seed(n_successors):
    first, again, other = (
        garnet(n_states=20, n_successors=n_successors, rng=seed) for seed in (1, 1, 2)
    )
    assert set(np.diff(first.transitions.indptr)) == {n_successors}
    assert np.array_equal(first.transitions.toarray(), again.transitions.toarray())
    assert not np.array_equal(first.rewards, other.rewards)


@pytest.mark.parametrize(
    ("build", "settings", "message"),
    [
        (garnet, {"n_states": 10**12}, "limit"),
        (garnet, {"n_states": 3}, "n_successors"),
        (grid, {"size": 10**6}, "limit"),
        (queue, {"arrival": 0.5}, "at most 0.4"),
        (chain_walk, {"success": 2}, "success"),
        (blackjack, {"natural_wins": "maybe"}, "natural_wins"),
    ],
)
def test_bad_parameters_are_refused(build, settings, message):
    with pytest.raises(InputError, match=message):
        build(**settings)
