"""One-step errors, their growth with the horizon, and the discount predicted from them."""

import numpy as np
import pytest
from small_models import model_of
from solver_runs import run_at
from theory_cases import stream

from nearsight import theory
from nearsight.core.errors import InputError
from nearsight.core.simulator import FeatureSet, Simulator
from nearsight.core.streams import GOING_ON, Stretch
from nearsight.exact.solver import ExactSolver
from nearsight.learners.features import OneHot
from nearsight.learners.linear.solver import FittedValueIteration, LambdaPolicyIteration
from nearsight.report.plots.bounds import error_figures
from nearsight.theory.error_analysis import fit_growth, predict_discount

CONSTANT = np.ones((2, 1))
DISCOUNTS = [0.5, 0.8, 0.9]


def two_loops():
    """The paper's Remark 5."""
    return model_of([(0, 0, 0, 1, 0), (1, 0, 1, 1, 1)])


class Alternation:
    """Rewards 0, 1, 0, 1 and so on under one constant feature, in a buffer that is reused."""

    def __init__(self, play, seed):
        self.play, self.rewards, self.steps = play, np.empty(300), 0

    def advance(self, steps, episodes):
        rewards = self.rewards[: min(steps, 300)]
        rewards[:] = (self.steps + np.arange(len(rewards))) % 2
        self.steps += len(rewards)
        errors = rewards - (1 - self.play.planning_discount) * self.play.weights[0]
        endings = np.full(len(rewards), GOING_ON, np.int8)
        return Stretch(rewards, endings, np.ones((len(rewards), 1)), errors)


def alternating():
    constant = FeatureSet(function=lambda state: np.ones(1), rollouts=Alternation)
    return Simulator(
        reset=lambda rng: 0,
        step=lambda state, action, rng: (1 - state, float(state), False),
        actions=1,
        _named_features={"constant": constant},
    )


def analyze(problem, solver, **settings):
    return theory.analyze_errors(problem, solver=solver, planning_discounts=DISCOUNTS, **settings)


@pytest.mark.parametrize(
    ("problem", "features"), [(two_loops(), CONSTANT), (alternating(), None)], ids=["model", "play"]
)
def test_value_iteration_errs_by_a_half_at_every_discount_in_remark_5(problem, features):
    analysis = analyze(problem, FittedValueIteration(features, iterations=8), rng=0)
    for trace in analysis.traces:
        assert [step.largest for step in trace.iterations] == pytest.approx([0.5] * 8)
        settled = trace.settled
        assert settled.epsilon == pytest.approx((1 - trace.planning_discount) / 2)
        shape = (settled.rms, settled.mean, settled.skewness, settled.excess_kurtosis)
        assert shape == pytest.approx((0.5, 0, 0, -2), abs=1e-9)
    assert analysis.growth.exponent == pytest.approx(0, abs=1e-9)
    assert analysis.growth.verdict == "slower"


def test_policy_iteration_errs_by_half_the_horizon_in_remark_5():
    analysis = analyze(two_loops(), LambdaPolicyIteration(CONSTANT, trace_decay=1))
    assert [trace.settled.largest for trace in analysis.traces] == pytest.approx([1, 2.5, 5])
    assert analysis.traces[-1].last_errors == pytest.approx([5, -5])
    assert analysis.rms_growth.exponent == pytest.approx(1)
    assert analysis.growth.verdict == "as_assumed"
    assert len(error_figures(analysis)) == 3


def test_a_run_too_short_to_settle_is_noted(caplog):
    analyze(two_loops(), FittedValueIteration(CONSTANT))
    assert not caplog.text
    analyze(two_loops(), FittedValueIteration(CONSTANT, iterations=20))
    assert "from planning discount 0.9 up" in caplog.text


def test_exact_features_have_no_error_to_grow():
    analysis = analyze(two_loops(), FittedValueIteration(OneHot()))
    assert [trace.settled.largest for trace in analysis.traces] == [0, 0, 0]
    assert analysis.growth is None
    assert error_figures(analysis) == {}


def test_a_diverging_run_is_marked_and_left_out_of_the_growth():
    analysis = analyze(stream([1, 1], back_to=1), FittedValueIteration(np.array([[1.0], [2.0]])))
    assert [trace.diverged for trace in analysis.traces] == [False, False, True]
    assert analysis.growth is None


@pytest.mark.parametrize(
    ("sizes", "verdict"), [([4, 25, 100], "faster"), ([1, 9, 4], "unclear"), ([3, 3, 3], "slower")]
)
def test_growth_is_judged_by_its_interval(sizes, verdict):
    assert fit_growth(dict(zip(DISCOUNTS, sizes, strict=True))).verdict == verdict


def test_the_interval_of_growth_is_students():
    from scipy.stats import linregress, t

    line = linregress(np.log([2, 5, 10]), np.log([1, 9, 4]))
    growth = fit_growth({0.5: 1, 0.8: 9, 0.9: 4})
    assert growth.interval == pytest.approx(t.interval(0.95, 1, line.slope, line.stderr))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": ExactSolver()}, "fitted-value-iteration"),
        ({}, "features"),
        (
            {"solver": FittedValueIteration(CONSTANT), "planning_discounts": [1]},
            "is endless",
        ),
    ],
)
def test_what_cannot_be_analysed_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        theory.analyze_errors(two_loops(), **settings)


@pytest.mark.parametrize(
    ("problem", "features"), [(two_loops(), CONSTANT), (alternating(), None)], ids=["model", "play"]
)
@pytest.mark.parametrize(("discount", "epsilon"), [(1, 0.05), (0.99, 0.05), (0.6, 0.2)])
def test_the_prediction_scales_the_pilots_error_by_its_discount(
    problem, features, discount, epsilon
):
    predicted = predict_discount(problem, FittedValueIteration(features), run_at(discount))
    assert predicted == pytest.approx(
        theory.global_bound_discount(discount=discount, epsilon=epsilon)
    )


def test_exact_features_predict_the_true_discount():
    assert predict_discount(two_loops(), FittedValueIteration(OneHot()), run_at(0.99)) == 0.99


def test_nothing_is_predicted_for_an_exact_solver_or_from_a_single_reward():
    assert predict_discount(two_loops(), ExactSolver(), run_at(0.9)) is None
    level = stream([1, 1], back_to=0)
    assert predict_discount(level, FittedValueIteration(CONSTANT), run_at(0.9)) is None
