import cloudpickle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from small_logs import log_of, sampled_log
from small_models import dense_optimal_values, dense_policy_values, model_of, random_model
from solver_runs import check, fit_by, run_at

from nearsight import LSPI, FittedQIteration, InputError, Simulator
from nearsight.core.policy import rows_of_policy
from nearsight.domains.tabular import chain_walk
from nearsight.environments.reading import make_env, read_environment
from nearsight.learners.features import OneHot, Polynomial
from nearsight.logs.counts import Tally

both = pytest.mark.parametrize("solver", [LSPI, FittedQIteration])
TWO_STATES = model_of([(0, 0, 1, 1, 1), (1, 0, 0, 1, 3)])


@both
@settings(max_examples=15)
@given(seed=st.integers(0, 999), dense=st.booleans())
def test_one_hot_features_give_the_exact_solution(solver, seed, dense):
    model = random_model(seed)
    features = np.eye(model.n_states) if dense else OneHot()
    fit, optimal = (
        fit_by(solver(features=features), model, run_at(0.8)),
        dense_optimal_values(model, 0.8),
    )
    assert fit.status == "converged"
    assert fit.fitted_values == pytest.approx(optimal, abs=1e-8)
    rows = rows_of_policy(model, fit.policy)
    assert dense_policy_values(model, rows, 0.8) == pytest.approx(optimal, abs=1e-8)


@both
def test_values_are_right_to_nine_digits_at_a_long_horizon(solver):
    fit = fit_by(solver(), TWO_STATES, run_at(0.99))
    assert fit.fitted_values == pytest.approx([199.497487437, 200.502512563], rel=1e-9)


@both
@pytest.mark.parametrize("seed", range(3))
def test_a_log_gives_the_solution_of_its_counts_whether_labelled_or_not(solver, seed):
    labelled, vectors = (sampled_log(random_model(seed), 12, vectors=one) for one in (False, True))
    model = Tally(labelled).count().model()
    fit = fit_by(solver(), labelled, run_at(0.8))
    assert fit.fitted_values == pytest.approx(dense_optimal_values(model, 0.8), abs=1e-8)
    policy = fit_by(solver(), vectors, run_at(0.8)).policy
    assert {state: policy.action([state]) for state in fit.policy} == dict(fit.policy)


@pytest.mark.parametrize(
    "features",
    [Polynomial(2), lambda s: [1, s + 1, (s + 1) ** 2], lambda s: [1, s, s, 1e6 * s**2, 0]],
)
def test_lspi_with_quadratics_solves_the_four_state_chain_walk(features):
    fit = fit_by(LSPI(features), chain_walk(n_states=4), run_at(0.9))
    assert list(fit.policy.values()) == ["right", "right", "left", "left"]
    plain = fit_by(LSPI(Polynomial(2)), chain_walk(n_states=4), run_at(0.9))
    assert fit.fitted_values == pytest.approx(plain.fitted_values)


@pytest.mark.parametrize(
    "solver",
    [LSPI(lambda s: [1]), FittedQIteration(LinearRegression(), features=lambda s: [1])],
)
def test_each_transition_of_a_log_weighs_the_same(solver):
    log = log_of([("a", 0, 0, "b")] * 3 + [("b", 0, 4, "a")])
    assert fit_by(solver, log, run_at(0.5)).fitted_values == pytest.approx([2, 2])


@both
@pytest.mark.parametrize(
    ("rows", "value"),
    [
        ([(0, 0, 0, 1, -1), (0, 1, 1, 1, -5)], -5),
        ([(0, 0, 0, 1, 0), (0, 1, 1, 1, 1)], 1),
    ],
)
def test_at_discount_one_the_policy_leaves(solver, rows, value):
    fit = fit_by(solver(), model_of(rows), run_at(1.0))
    assert (fit.status, dict(fit.policy)) == ("converged", {0: 1})
    assert fit.fitted_values == pytest.approx([value, 0])


def test_a_paying_loop_at_discount_one_is_never_called_converged():
    assert fit_by(LSPI(), TWO_STATES, run_at(1.0)).status == "diverged"
    assert fit_by(FittedQIteration(iterations=50), TWO_STATES, run_at(1.0)).status == "budget"


def test_fitted_q_diverges_above_five_sixths_on_the_classic_example():
    model = model_of([(0, 0, 1, 1, 1), (1, 0, 1, 1, 1)])
    solver = FittedQIteration(features=np.array([[1.0], [2.0]]))
    assert fit_by(solver, model, run_at(0.7)).status == "converged"
    diverged = fit_by(solver, model, run_at(0.9))
    assert (diverged.status, diverged.policy) == ("diverged", None)


@both
def test_the_lookahead_weight_changes_the_choice_and_not_the_values(solver):
    model = model_of([(0, 0, None, 1, 3), (0, 1, 1, 1, 0), (1, 0, None, 1, 4)])
    near, far = (fit_by(solver(), model, run_at(1, 0.5, lookahead_weight=one)) for one in (0.5, 1))
    assert (near.policy[0], far.policy[0]) == (0, 1)
    assert far.fitted_values == pytest.approx([3, 4])


@pytest.mark.parametrize("regressor", [DecisionTreeRegressor(), KNeighborsRegressor(1)])
def test_a_regressor_that_interpolates_is_exact(regressor):
    model = chain_walk(n_states=6)
    fit = fit_by(FittedQIteration(regressor), model, run_at(0.5))
    assert fit.status == "converged"
    assert fit.fitted_values == pytest.approx(dense_optimal_values(model, 0.5))


def test_a_random_regressor_follows_the_seed_and_stops_by_itself():
    solver = FittedQIteration(ExtraTreesRegressor(2, max_depth=2))
    first, again, other = (
        fit_by(solver, chain_walk(n_states=20), run_at(0.5, seed=seed)).fitted_values.tolist()
        for seed in (1, 1, 2)
    )
    assert first == again != other


def corridor(**options):
    """Each step costs 1 until cell 3. Flying there is free, and legal only from cell 2."""

    def step(state, action, rng):
        assert action != "fly" or state["cell"] == 2
        cell = {"back": max(state["cell"] - 1, 0), "on": state["cell"] + 1, "fly": 3}[action]
        return {"cell": cell}, -1.0 * (action != "fly"), cell == 3

    return Simulator(
        reset=lambda rng: {"cell": 0},
        step=step,
        actions=["back", "on", "fly"],
        legal=lambda state: [True, True, state["cell"] == 2],
        max_steps=7,
        **options,
    )


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        (LSPI(iterations=2, steps=200), {}),
        (LSPI("poly:2", iterations=2, steps=200), {}),
        (LSPI(iterations=2, steps=200), {"features": lambda state: np.eye(3)[state["cell"]]}),
        (FittedQIteration(iterations=2, steps=200), {}),
        (FittedQIteration(DecisionTreeRegressor(), iterations=2, steps=200), {}),
    ],
)
def test_on_a_simulator_only_legal_actions_are_played_or_counted_on(solver, options):
    fit = cloudpickle.loads(cloudpickle.dumps(fit_by(solver, corridor(**options), run_at(1.0))))
    assert [fit.policy.action({"cell": cell}) for cell in range(3)] == ["on", "on", "fly"]
    assert (fit.status, fit.steps) == ("budget", 2 * 200)
    assert fit.learning_curve[0] < fit.learning_curve[1] <= -2


def test_an_illegal_action_adds_nothing_to_a_value():
    policy = fit_by(LSPI("poly:2", iterations=1, steps=300), corridor(), run_at(1.0)).policy
    assert policy._values(policy.features._matrix([[0.0]]))[0, 1] == pytest.approx(-2)


@both
@pytest.mark.parametrize(("terminated", "value"), [(False, 10), (True, 1)])
def test_on_a_simulator_a_time_limit_is_no_ending(solver, terminated, value):
    loop = Simulator(
        reset=lambda rng: 0, step=lambda *_: (0, 1, terminated), actions=1, max_steps=1
    )
    assert fit_by(solver(iterations=1, steps=20), loop, run_at(0.9)).weights == pytest.approx(
        [value]
    )


def test_a_gymnasium_task_is_learned_alike_from_the_same_seed():
    lake = read_environment(
        make_env("FrozenLake-v1", {"is_slippery": False, "desc": ["SF", "HG"]}), kind="simulator"
    )
    first, again = (fit_by(LSPI(iterations=2, steps=100), lake, run_at(0.9)) for _ in range(2))
    assert [first.policy.action(cell) for cell in (0, 1)] == [2, 1]
    assert (first.weights == again.weights).all()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: LSPI(iterations=0), "iterations must"),
        (lambda: LSPI(steps=1.5), "steps must"),
        (lambda: LSPI(exploration=2), "exploration must"),
        (lambda: LSPI(3), "features must"),
        (lambda: check(LSPI("cubes"), TWO_STATES), "unknown features"),
        (lambda: FittedQIteration(Polynomial(2)), "features=..."),
        (lambda: FittedQIteration(DecisionTreeRegressor), "regressor must"),
        (lambda: fit_by(LSPI("bins:5000"), TWO_STATES, run_at(0.9)), "use coarser features"),
    ],
)
def test_bad_settings_are_refused_by_name(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
