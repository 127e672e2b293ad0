import itertools

import numpy as np
import pytest
from small_models import dense_optimal_values, model_of, random_model

from nearsight import domains, solve
from nearsight.core.policy import rows_of_policy
from nearsight.exact import backups
from nearsight.exact.chains import Chain
from nearsight.exact.evaluation import LongRun, policy_gains


def long_run_shares(model, rows, start):
    long_run = LongRun(Chain.of(model, rows, 1.0))
    arrivals = long_run.arrivals(start)
    return np.where(model.terminal, arrivals, long_run.shares(arrivals))


def tangled_model(seed):
    """Mostly deterministic and one-way, so periodic, with several classes and many ties."""
    rng = np.random.default_rng(seed)
    n_states, rows = int(rng.integers(2, 7)), []
    for state in range(n_states):
        outcomes = [*range(state // 2 * 2 if rng.random() < 0.8 else 0, n_states)]
        outcomes += [None, n_states] * (seed % 3 == 0)
        for action in range(rng.integers(1, 4)):
            reached, reward = rng.choice(len(outcomes), rng.choice([1, 1, 2])), rng.integers(-3, 4)
            rows += [(state, action, outcomes[i], 1 / len(reached), reward) for i in reached]
    return model_of(rows)


def dense_long_run(model, rows):
    """Return the limiting matrix, the gains and the bias, from their definitions."""
    acting, identity = rows >= 0, np.eye(model.n_states)
    moves = np.where(acting[:, None], model.transitions.toarray()[rows], identity)
    limit = (identity + moves) / 2
    for _ in range(20):
        limit = limit @ limit
    rewards = model.rewards[rows] * acting
    bias = np.linalg.solve(identity - moves + limit, rewards - limit @ rewards)
    return limit, limit @ rewards, bias


def best_gains_by_brute_force(model):
    choices = [range(*ends) or [-1] for ends in itertools.pairwise(model.first_row)]
    policies = map(np.array, itertools.product(*choices))
    return np.max([dense_long_run(model, rows)[1] for rows in policies], axis=0)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("small_states", [0, backups.SMALL_STATES], ids=["compiled", "plain"])
def test_gains_are_the_best_of_all_policies(seed, small_states, monkeypatch):
    monkeypatch.setattr(backups, "SMALL_STATES", small_states)
    model = tangled_model(seed)
    best = best_gains_by_brute_force(model)
    for method in ("auto", "policy-iteration"):
        found = solve(model, average=True, solver=method)
        limit, gains, bias = dense_long_run(model, rows_of_policy(model, found.policy))
        assert found.status == "converged"
        assert found.values == pytest.approx(best, abs=1e-8)
        assert gains == pytest.approx(best, abs=1e-8)
        assert found.relative_values == pytest.approx(bias, abs=1e-7)
    shares = long_run_shares(model, rows_of_policy(model, found.policy), model.start)
    assert shares == pytest.approx(model.start @ limit, abs=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_gains_are_the_limit_of_discounted_values(seed):
    model = random_model(seed)
    limit = 1e-7 * dense_optimal_values(model, 1 - 1e-7)
    assert solve(model, average=True).values == pytest.approx(limit, abs=1e-3)


def test_a_cycle_earns_its_mean_and_its_bias_has_mean_zero():
    found = solve(model_of([(0, 0, 1, 1, 1), (1, 0, 0, 1, 3)]), average=True)
    assert found.values == pytest.approx([2, 2])
    assert found.relative_values == pytest.approx([-0.5, 0.5])


def test_no_prize_is_worth_a_slightly_worse_class():
    rows = [(0, 0, 1, 1, 1e6), (0, 1, 2, 1, 0), (1, 0, 1, 1, 1), (2, 0, 2, 1, 1.001)]
    assert solve(model_of(rows), average=True).values == pytest.approx([1.001, 1, 1.001])


@pytest.mark.parametrize("gain", [0, 2.5])
def test_an_absorbing_model_takes_the_shortest_way_and_its_bias_is_the_cost_of_that(gain):
    size = 1000
    rows = [
        (s, jump, max(s - jump, 0), 1, gain - (s > 0)) for s in range(size) for jump in range(3)
    ]
    found = solve(model_of(rows), average=True)
    assert found.values.tolist() == [gain] * size
    assert found.relative_values == pytest.approx(-np.ceil(np.arange(size) / 2))
    assert found.method == "topological-value-iteration"


def test_a_long_queue_has_the_geometric_distribution():
    size, up, down = 1000, 0.3, 0.7
    rows = [(s, 0, min(s + 1, size - 1), up, s) for s in range(size)]
    rows += [(s, 0, max(s - 1, 0), down, s) for s in range(size)]
    model, load = model_of(rows), up / down
    shares = long_run_shares(model, np.arange(size), model.start)
    assert shares == pytest.approx((1 - load) * load ** np.arange(size), abs=1e-10)
    assert policy_gains(model, np.arange(size))[0] == pytest.approx(load / (1 - load))


@pytest.mark.parametrize("build", [domains.queue, domains.garnet])
def test_large_models_meet_the_optimality_equation(build):
    model = build(n_states=2000)
    found = solve(model, average=True)
    backups = model.rewards + model.transitions @ found.relative_values
    best = np.maximum.reduceat(backups, model.first_row[:-1])
    assert found.loss_bound <= 1e-6
    assert best - found.relative_values == pytest.approx(found.values, abs=1e-6)
