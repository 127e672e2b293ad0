import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import dense_optimal_values, model_of, random_model
from value_cases import corridor, corridor_values, fit, indicators

from nearsight.core.errors import InputError, SolverError
from nearsight.core.simulator import Simulator
from nearsight.learners.features import OneHot
from nearsight.learners.linear import program as value_programs
from nearsight.learners.linear.program import ApproximateLP

# Ten states that stay where they are; state s pays s.
LOOPS = model_of([(state, 0, state, 1, state) for state in range(10)])


@given(st.integers(0, 10**6))
def test_the_values_bound_the_optimal_ones_from_above(seed):
    model = random_model(seed)
    found = fit(ApproximateLP("poly:1"), model, 0.9)
    assert (found.fitted_values >= dense_optimal_values(model, 0.9) - 1e-6).all()


def test_a_constant_must_cover_the_best_state():
    assert fit(ApproximateLP("poly:0"), LOOPS, 0.5).weights == pytest.approx([2 * 9])


def test_a_violation_budget_gives_up_on_the_best_states():
    # Covering a reward of 7 leaves states 8 and 9 short by 1 and 2: by 0.3 on average.
    found = fit(ApproximateLP("poly:0", violation_budget=0.3), LOOPS, 0.5)
    assert found.weights == pytest.approx([2 * 7])


def test_only_the_sampled_states_constrain_the_values():
    def covered(seed, steps):
        return round(fit(ApproximateLP("poly:0", steps=steps), LOOPS, 0.5, seed=seed).weights[0], 6)

    assert {covered(seed, 9) for seed in range(40)} == {2 * 8, 2 * 9}
    assert covered(5, 1) == covered(5, 1)


def test_infeasible_is_told_from_unbounded():
    swap = model_of([(0, 0, 1, 1, 1), (1, 0, 0, 1, 1)])
    with pytest.raises(SolverError, match="is infeasible"):
        fit(ApproximateLP([[1], [-1]]), swap, 0.9)
    with pytest.raises(SolverError, match="is unbounded"):
        fit(ApproximateLP("onehot", steps=1), swap, 0.9)


def test_one_hot_features_give_a_simulators_exact_values():
    found = fit(ApproximateLP(OneHot(labels=range(4)), steps=60, samples=2), corridor(), 0.7)
    np.testing.assert_allclose(found.weights, corridor_values(0.7))
    assert list(map(found.policy.action, range(4))) == ["left", "right", "right", "right"]
    assert found.steps == 60 + 60 * 2 * 2


def test_a_simulators_lookahead_and_legal_actions_are_used():
    simulator = corridor(
        features=indicators,
        lookahead=lambda state, action: (5.0 if action == "right" else state, np.zeros(4)),
        legal=lambda state: np.array([True, False]),
    )
    assert fit(ApproximateLP(steps=60), simulator, 0.9).weights == pytest.approx([0, 1, 2, 3])


def test_draws_estimate_an_expectation():
    coin = Simulator(
        reset=lambda rng: 0, step=lambda state, action, rng: (0, 1.0, rng.random() < 0.5), actions=1
    )
    found = fit(ApproximateLP("onehot", steps=1, samples=4000), coin, 1)
    assert found.weights == pytest.approx([2], rel=0.06)


def test_features_that_are_not_finite_are_refused():
    simulator = corridor(features=lambda state: [np.nan if state == 2 else 1.0])
    with pytest.raises(InputError, match="finite numbers"):
        fit(ApproximateLP(), simulator, 0.9)


@pytest.mark.parametrize("problem", [LOOPS, corridor()])
def test_a_program_past_the_limit_is_refused(problem, monkeypatch):
    monkeypatch.setattr(value_programs, "MAX_COEFFICIENTS", 25)
    with pytest.raises(InputError, match="constrain fewer states"):
        fit(ApproximateLP("poly:2"), problem, 0.9)
