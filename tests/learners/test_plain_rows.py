"""No number is lost on the way into another library."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from solver_runs import fit_by, run_at

import nearsight as ns


@pytest.mark.parametrize("kind", ["labels", "vectors"])
@pytest.mark.parametrize(
    "regressor",
    [
        DecisionTreeRegressor(min_samples_leaf=5),
        KNeighborsRegressor(7),
        make_pipeline(StandardScaler(), Ridge(10)),
    ],
)
def test_a_regressor_learns_what_it_would_from_the_plain_rows(regressor, kind):
    rng = np.random.default_rng(0)
    left, reached = rng.choice(3, (2, 60), p=[0.6, 0.25, 0.15])
    rewards, ended = left**2 + rng.normal(size=60), rng.random(60) < 0.2
    table = {"s": left, "sp": reached, "a": 0 * left, "r": rewards, "done": ended}
    points = np.array([[1, -1], [1, 0], [1, 1.0]])
    values = np.zeros(3)
    for _ in range(3):
        targets = rewards + 0.5 * values[reached] * ~ended
        values = clone(regressor).fit(points[left], targets).predict(points)
    solver, log = ns.FittedQIteration(regressor, iterations=3), ns.read_log(table, state_kind=kind)
    fit = fit_by(solver, log, run_at(0.5))
    found = fit.fitted_values if kind == "labels" else fit.policy.regressors[0].predict(points)
    assert found == pytest.approx(values)


def test_an_action_too_rare_for_the_regressor_is_named():
    log = ns.read_log({"s": [0] * 9, "sp": [0] * 9, "a": ["run"] * 7 + ["fix"] * 2, "r": [1] * 9})
    with pytest.raises(ns.InputError, match=r"the 2 rows of action 'fix'.*n_neighbors"):
        fit_by(ns.FittedQIteration(KNeighborsRegressor(5)), log, run_at(0.5))


@pytest.mark.parametrize("chance", [1e-10, 1e-14])
def test_the_linear_program_counts_a_rare_catastrophe(chance):
    risky, safe = [[1 - chance, chance], [0, 1]], np.eye(2)
    rewards = [[1, 0.5], [-1 / chance, -1 / chance]]
    model = ns.Model.from_arrays(np.array([risky, safe]), np.array(rewards), action_axis=0)
    found = ns.solve(model, discount=0.9, solver=ns.ApproximateLP(ns.OneHot()))
    assert found.fitted_values[0] == pytest.approx(5)
