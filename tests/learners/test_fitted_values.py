from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import dense_optimal_values, dense_policy_values, model_of, random_model
from solver_runs import check, run_at
from value_cases import corridor, corridor_values, fit, indicators

from nearsight import read_model
from nearsight.core.errors import InputError
from nearsight.core.log import Log
from nearsight.core.policy import rows_of_policy
from nearsight.core.simulator import FeatureSet, Simulator
from nearsight.core.streams import Stretch
from nearsight.learners.features import OneHot
from nearsight.learners.least_squares import projection_onto
from nearsight.learners.linear.on_model import model_steps
from nearsight.learners.linear.program import ApproximateLP
from nearsight.learners.linear.solver import FittedValueIteration, LambdaPolicyIteration

ONE_HOT_SOLVERS = [
    FittedValueIteration("onehot"),
    LambdaPolicyIteration("onehot", trace_decay=0.6),
    LambdaPolicyIteration("onehot", trace_decay=1),
    ApproximateLP("onehot"),
]
every_solver = pytest.mark.parametrize("solver", ONE_HOT_SOLVERS)
# Both states lead to the second. With features (1, 2), a weight grows by 6/5 of the discount.
FUNNEL = model_of([(0, 0, 1, 1, 1), (1, 0, 1, 1, 1)])


@every_solver
@given(seed=st.integers(0, 10**6), discount=st.sampled_from([0, 0.5, 0.8]))
def test_one_hot_features_give_the_exact_solution(solver, seed, discount):
    model = random_model(seed)
    found, optimal = fit(solver, model, discount), dense_optimal_values(model, discount)
    assert found.status == "converged"
    np.testing.assert_allclose(found.fitted_values, optimal, atol=1e-7)
    played = dense_policy_values(model, rows_of_policy(model, found.policy), discount)
    np.testing.assert_allclose(played, optimal, atol=1e-7)


@every_solver
@pytest.mark.parametrize(
    ("rows", "discount", "values", "first_action"),
    [
        ([(0, 0, 1, 1, 1), (1, 0, 0, 1, 3)], 0.99, [199.497487437, 200.502512563], 0),
        ([(0, 0, 0, 0.5, 2), (0, 0, 1, 0.5, 4)], 0.9, [60 / 11, 0], 0),
        ([(0, 0, 0, 1, -1)], 0.9, [-10], 0),
        ([(0, 0, 0, 1, 0)], 0.9, [0], 0),
        ([(0, 0, 0, 1, 1e-12), (0, 1, 0, 1, 2e-12)], 0.5, [4e-12], 1),
        ([(0, 0, 0, 1, -1e15), (0, 1, 0, 1, 1), (0, 2, 0, 1, 0.5)], 0.5, [2], 1),
        ([(0, 0, 0, 1, -1), (0, 1, 1, 1, -5)], 1, [-5, 0], 1),
        ([(0, 0, 0, 1, 0), (0, 1, 1, 1, 1)], 1, [1, 0], 1),
        ([(0, 0, 0, 1, 0), (0, 1, 1, 1, 0), (1, 0, 0, 1, 0), (1, 1, None, 1, 1)], 1, [1, 1], 1),
    ],
)
def test_cases_worked_by_hand(solver, rows, discount, values, first_action):
    found = fit(solver, model_of(rows), discount)
    np.testing.assert_allclose(found.fitted_values, values, rtol=1e-9)
    assert found.policy[0] == first_action


@pytest.mark.parametrize(
    ("discount", "status"),
    [
        (0.8, "converged"),
        (0.833, "not_converged"),
        (0.834, "diverged"),
        (0.9, "diverged"),
        (1, "diverged"),
    ],
)
def test_the_funnel_diverges_above_five_sixths(discount, status):
    found = fit(FittedValueIteration([[1], [2]]), FUNNEL, discount)
    assert found.status == status
    assert (found.policy is None) == (status == "diverged")
    if status == "converged":
        assert found.weights == pytest.approx([0.6 / (1 - 1.2 * discount)])


def test_looking_further_ahead_cures_the_funnel():
    found = fit(LambdaPolicyIteration([[1], [2]], trace_decay=1), FUNNEL, 0.9)
    assert found.weights == pytest.approx([(10 + 2 * 10) / 5])


def test_values_that_grow_large_and_then_settle_are_not_divergence():
    # Each of 60 funnels feeds the next, and each magnifies what it is fed by a fifth.
    rows = [(state, 0, state // 2 * 2 + 3, 1, 1) for state in range(120)]
    rows += [(120, 0, None, 1, 1), (121, 0, None, 1, 1)]
    features = np.kron(np.eye(61), [[1], [2.4]])
    found = fit(FittedValueIteration(features), model_of(rows), 1)
    assert found.status == "converged"
    assert found.fitted_values.max() > 1000 * 61


def test_given_iterations_are_a_budget():
    found = fit(FittedValueIteration("onehot", iterations=3), FUNNEL, 0.5)
    assert (found.status, found.iterations) == ("budget", 3)
    assert found.fitted_values == pytest.approx([1.75, 1.75])


def test_the_lookahead_weight_changes_the_policy_and_not_the_values():
    model = model_of([(0, 0, None, 1, 3), (0, 1, 1, 1, 0), (1, 0, None, 1, 4)])
    plain, eager = (fit(ONE_HOT_SOLVERS[0], model, 0.5, lookahead_weight=w) for w in (0.5, 1))
    assert (plain.policy[0], eager.policy[0]) == (0, 1)
    np.testing.assert_array_equal(plain.fitted_values, eager.fitted_values)


def test_a_lambda_target_mixes_the_backups_of_one_policy_geometrically():
    model, decay = random_model(3, can_end=False), 0.5
    projection = projection_onto(np.ones((model.n_states, 1)))
    *_, step = islice(model_steps(model, projection, run_at(0.9), decay), 2)
    backup, mixture = step.before, 0
    for power in range(60):
        backup = model.rewards[step.rows] + 0.9 * model.transitions[step.rows] @ backup
        mixture += (1 - decay) * decay**power * backup
    np.testing.assert_allclose(step.targets, mixture)
    np.testing.assert_allclose(step.after, mixture.mean())


@pytest.mark.parametrize(
    ("name", "features", "scores"),
    [
        ("population", "poly:1", [-58192.4, -25305.0, -21613.8, -25138.7, -30005.9]),
        ("population", "poly:2", [-53015.1, -17717.7, -18410.5, "not_converged", "diverged"]),
        ("inventory1", "poly:2", [2246.4, 2274.7, 2274.9, 2311.0, 2345.6]),
    ],
)
def test_public_models_score_as_an_independent_solver_found(public_data, name, features, scores):
    model = read_model(public_data / "draqla" / f"{name}.csv")
    for discount, expected in zip([0.6, 0.7, 0.8, 0.9, 0.99], scores, strict=True):
        found = fit(FittedValueIteration(features), model, discount)
        if isinstance(expected, str):
            assert found.status == expected
        else:
            values = dense_policy_values(model, rows_of_policy(model, found.policy), 0.99)
            assert values.mean() == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("solver", [FittedValueIteration, LambdaPolicyIteration])
def test_one_hot_features_give_a_simulators_exact_values(solver):
    found = fit(solver(OneHot(labels=range(4)), steps=100), corridor(), 0.7)
    np.testing.assert_allclose(found.weights, corridor_values(0.7), atol=1e-4)
    assert list(map(found.policy.action, range(4))) == ["left", "right", "right", "right"]
    assert (found.status, found.iterations, found.steps) == ("budget", 20, 2000)
    assert len(found.learning_curve) == 20


def test_a_seed_fixes_the_result_whatever_the_threads():
    solver = LambdaPolicyIteration(
        lambda state: [1, {0: 0}.get(state, 1)], iterations=2, episodes=9
    )
    runs = [{"seed": 1}, {"seed": 1, "jobs": 3}, {"seed": 2}]
    first, again, other = (fit(solver, corridor(), 0.9, **run).weights.tolist() for run in runs)
    assert first == again != other


def test_a_truncated_episode_bootstraps():
    loop = Simulator(reset=lambda rng: "here", step=lambda *_: ("here", 1.0, False), actions=1)
    solver = FittedValueIteration("onehot", iterations=40, steps=5)
    assert fit(solver, replace(loop, max_steps=1), 0.5).weights == pytest.approx([2])


class FunnelStream:
    """Visits both states of the funnel equally often, and records how it was asked to play."""

    def __init__(self, play, seed, plays):
        self.play = play
        plays.append(play)

    def advance(self, steps, episodes):
        features, (weight,) = np.array([[1.0], [2.0]]), self.play.weights
        errors = 1 + self.play.planning_discount * 2 * weight - features[:, 0] * weight
        return Stretch(np.ones(2), np.array([0, 2], np.int8), features, errors)


def funnel_simulator(plays, start=None, **fields):
    own = FeatureSet(
        function=lambda state: np.ones(1),
        start_weights=start,
        rollouts=lambda play, seed: FunnelStream(play, seed, plays),
    )
    return corridor(_named_features={"funnel": own}, **fields)


@pytest.mark.parametrize(("discount", "status"), [(0.83, "budget"), (0.99, "diverged")])
def test_divergence_is_found_on_a_simulator(discount, status):
    found = fit(FittedValueIteration(episodes=1), funnel_simulator([]), discount)
    assert found.status == status
    assert (found.policy is None) == (status == "diverged")


def test_huge_starting_weights_are_not_divergence():
    simulator = funnel_simulator([], start=np.array([1e30]))
    found = fit(FittedValueIteration(iterations=1, episodes=1), simulator, 0.5)
    assert found.weights == pytest.approx([0.6e30])


def test_open_settings_come_from_the_simulators_own_solver():
    plays, own = [], FittedValueIteration(iterations=3, steps=10, exploration=0)
    simulator = funnel_simulator(plays, solver=own)
    assert fit(LambdaPolicyIteration(), simulator, 0.5).steps == 3 * 10
    assert fit(FittedValueIteration(episodes=2), simulator, 0.5).steps == 3 * 2 * 2
    assert {play.exploration for play in plays} == {0}


def test_features_of_numbers_read_states_that_are_dictionaries():
    simulator = Simulator(
        reset=lambda rng: {"cell": int(rng.integers(4))},
        step=lambda state, action, rng: (state, 3.0 * state["cell"], True),
        actions=1,
    )
    found = fit(FittedValueIteration("poly:1", iterations=1, steps=20), simulator, 0.9)
    assert found.weights == pytest.approx([4.5, 4.5])


@every_solver
def test_a_problem_without_lookahead_is_sent_to_the_action_value_solvers(solver):
    one = np.zeros(1, int)
    fields = dict.fromkeys(["states", "actions", "origins", "choices", "destinations"], one)
    log = Log(**fields, rewards=one * 1.0, terminated=one > 0)
    for problem in log, corridor(explicit_states=False, features=indicators):
        with pytest.raises(InputError, match="use LSPI or FittedQIteration"):
            check(solver, problem)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: FittedValueIteration(episodes=1, steps=1), "not both"),
        (lambda: FittedValueIteration(iterations=0), "iterations must be"),
        (lambda: FittedValueIteration(exploration=2), "exploration must be"),
        (lambda: FittedValueIteration(3), "features must be"),
        (lambda: LambdaPolicyIteration(trace_decay=-1), "trace_decay must be"),
        (lambda: check(FittedValueIteration(), FUNNEL), "no features of its own"),
        (lambda: check(FittedValueIteration(), corridor()), "no features of its own"),
        (lambda: check(FittedValueIteration("fun"), funnel_simulator([])), "use funnel, poly"),
        (lambda: fit(FittedValueIteration("bins:5000"), corridor(), 0.9), "limited to 4,096"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
