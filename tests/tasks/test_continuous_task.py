import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nearsight as ns
from nearsight.exact.continuous_time import discrete_equivalent
from nearsight.io.python_files import load_problem

NETWORK = f"{Path(__file__).parents[2] / 'examples' / 'network.py'}:make"


def queue(scale=1.0, speeds=(3.0,), room=60, price=5.0):
    """Jobs arrive at rate 2 and pay on leaving. Each costs 1 per unit of time, as does speed."""

    def events(jobs, speed):
        return [
            (2 * scale * (jobs < room), jobs + 1, 0),
            (speed * scale * (jobs > 0), jobs - 1, price),
        ]

    return ns.Model.from_function(
        events,
        start=0,
        actions=speeds,
        rates=True,
        reward_rate=lambda jobs, speed: -scale * (jobs + speed),
    )


def test_the_average_of_a_queue_is_per_unit_of_time():
    model = queue()
    solution = ns.solve(model, average=True)
    assert model.event_rate == 5
    assert solution.score.mean == pytest.approx(2 * 5 - 2 / (3 - 2) - 3)
    assert ns.evaluate(model, lambda jobs: 3.0, average=True).mean == pytest.approx(5)
    # One more job pays 5, and adds 1 / (3 - 2) of waiting for each job there is then.
    assert np.diff(solution.relative_values[:4]) == pytest.approx([4, 3, 2], abs=1e-5)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([0.01, 0.6, 0.99, 1.0]))
def test_values_solve_the_equations_of_continuous_time(seed, discount):
    rng = np.random.default_rng(seed)
    rates, jumps = rng.exponential(3, (3, 4)), rng.normal(size=(3, 4))
    accrual = rng.normal(size=3)
    model = ns.Model.from_function(
        lambda s, a: [(rates[s, to], to, jumps[s, to], to == 3) for to in range(4)],
        start=0,
        actions=1,
        rates=True,
        reward_rate=lambda s, a: accrual[s],
    )
    system = np.diag(rates.sum(1) - math.log(discount)) - rates[:, :3]
    wanted = pytest.approx(np.linalg.solve(system, accrual + (rates * jumps).sum(1)), abs=1e-6)
    solution = ns.solve(model, discount=discount)
    assert solution.values == wanted
    assert solution.fitted_values == wanted
    steps, each_step = discrete_equivalent(model, discount)
    assert ns.solve(steps, discount=each_step).values == wanted


def test_a_state_without_events_accrues_for_ever():
    model = ns.Model.from_function(
        lambda s, a: [], start=0, actions=1, rates=True, reward_rate=lambda s, a: 3
    )
    assert ns.solve(model, discount=math.exp(-0.5)).score.mean == pytest.approx(3 / 0.5)


def test_the_unit_of_time_changes_nothing():
    hours, days = (queue(scale, speeds=(1.0, 3.0, 6.0), price=0.5) for scale in (1, 24))
    by_hour = ns.solve(hours, discount=0.99, planning_discount=0.01)
    by_day = ns.solve(days, discount=0.99**24, planning_discount=0.01**24)
    assert dict(by_day.policy) == dict(by_hour.policy)
    assert by_day.values == pytest.approx(by_hour.values)
    assert by_hour.fitted_values == pytest.approx(ns.solve(hours, discount=0.01).values, abs=1e-5)
    assert (by_hour.discount, by_hour.planning_discount) == (0.99, 0.01)
    loss = (ns.solve(hours, discount=0.99).values - by_hour.values).max()
    assert 0.01 < loss <= by_hour.loss_bound


@pytest.mark.parametrize("objective", [{"discount": 0.9}, {"average": True}])
def test_tuning_and_comparing_score_as_solving_does(objective):
    model = queue(speeds=(1.0, 3.0, 6.0), room=12, price=0.5)
    found = ns.tune(model, planning_discounts=[0, 0.5], current=lambda jobs: 3.0, **objective)
    scores = {each.planning_discount: each.mean for each in found.candidates}
    short = ns.solve(model, planning_discount=0.5, **objective)
    assert scores[0.5] == pytest.approx(short.score.mean)
    assert found.score.mean == pytest.approx(ns.solve(model, **objective).score.mean)
    usual = ns.evaluate(queue(room=12, price=0.5), lambda jobs: 3.0, **objective).mean
    assert found.improvement.mean == pytest.approx(found.score.mean - usual)


def test_fitted_values_with_a_feature_for_each_state_are_exact():
    model = queue(speeds=(1.0, 3.0), room=5)
    fitted = ns.solve(model, discount=0.5, solver=ns.FittedValueIteration(ns.OneHot()))
    assert fitted.fitted_values == pytest.approx(ns.solve(model, discount=0.5).values, abs=1e-3)


@pytest.mark.parametrize(
    "job",
    [
        lambda model: ns.solve(model, horizon=5),
        lambda model: ns.solve(model, discount=0),
        lambda model: ns.solve(model, discount=0.9, lookahead_weight=0.5),
        lambda model: ns.theory.blackwell_discount(model, discount=0.9),
        lambda model: ns.theory.analyze_errors(model),
        lambda model: ns.theory.reward_range(model),
    ],
)
def test_what_counts_steps_is_refused(job):
    with pytest.raises(ns.InputError, match="continuous time"):
        job(queue(room=2))


@pytest.mark.parametrize(("second_rate", "jobs"), [(1.5, 0.671), (1.0, 0.843)])
def test_the_criss_cross_network_has_its_published_optimum(second_rate, jobs):
    model = load_problem(NETWORK, {"arrival": 0.3, "second_rate": second_rate, "room": 9})
    assert ns.solve(model, average=True, minimize=True).score.mean == pytest.approx(jobs, abs=1e-3)
