from itertools import product

import numpy as np
import pytest
from scipy.stats import poisson
from small_models import dense_optimal_values, dense_policy_values, model_of
from solver_runs import fit_by, run_at

from nearsight.core.errors import InputError
from nearsight.core.streams import Budget
from nearsight.domains.inventory import inventory
from nearsight.simulation.checker import check_simulator
from nearsight.simulation.scoring import simulated_score

MEAN, LOST_SALE, DISCOUNT = 2.0, 4.0, 0.99
# More stock and larger orders than the simulator allows, to show that its limits cost nothing.
MOST_STOCK, MOST_ORDER = 12, 6
STATES = [s for s in product(range(MOST_STOCK + 1), range(MOST_ORDER + 1)) if sum(s) <= MOST_STOCK]


@pytest.fixture(scope="module")
def model():
    """The same problem with a lead time of 2, written out independently."""
    rows, chances = [], poisson.pmf(np.arange(25), MEAN)
    for index, (stock, due) in enumerate(STATES):
        for order in range(min(MOST_ORDER, MOST_STOCK - stock - due) + 1):
            for demand, chance in enumerate(chances):
                left, lost = max(stock - demand, 0), max(demand - stock, 0)
                reached = STATES.index((left + due, order))
                rows.append((index, order, reached, chance, -left - LOST_SALE * lost))
    return model_of(rows)


@pytest.fixture(scope="module")
def simulator():
    return inventory(lead_time=2, mean_demand=MEAN, lost_sale_cost=LOST_SALE)


def test_the_limits_on_orders_exclude_no_optimal_action(model, simulator):
    values = dense_optimal_values(model, DISCOUNT)
    backups = model.rewards + DISCOUNT * (model.transitions @ values)
    for index, state in enumerate(STATES):
        order = backups[model.row_states == index].argmax()
        assert order == 0 or simulator.legal(np.array(state))[order]


@pytest.mark.slow
def test_the_default_solver_is_nearly_optimal_and_scored_truly(model, simulator, caplog):
    policy = fit_by(simulator.solver, simulator, run_at(DISCOUNT)).policy
    states = map(np.array, STATES)
    orders = [policy.action(state) if simulator.legal(state).any() else 0 for state in states]
    earned = dense_policy_values(model, model.first_row[:-1] + orders, DISCOUNT)[0]
    assert earned == pytest.approx(dense_optimal_values(model, DISCOUNT)[0], rel=0.01)

    budget = Budget(episodes=200)
    score = simulated_score(simulator, policy, budget, run_at(DISCOUNT))
    assert score.mean == pytest.approx(earned, abs=4 * score.stderr)
    assert "plain Python" not in caplog.text


@pytest.mark.parametrize("settings", [{}, {"lead_time": 1, "mean_demand": 0.01}])
def test_its_lookahead_agrees_with_its_step(settings):
    assert check_simulator(inventory(**settings), steps=24) is None


@pytest.mark.parametrize("name", ["lead_time", "mean_demand", "holding_cost", "lost_sale_cost"])
def test_impossible_settings_are_refused(name):
    with pytest.raises(InputError, match=name):
        inventory(**{name: 0})
