"""Steps that differ in length, against continuous time and renewal-reward closed forms."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

import nearsight as ns

OBJECTIVES = [{"average": True}, {"discount": 0.8}]
# A job's pay, and the hours that it takes, each with chance 1/2.
JOBS = {"quick": (12.0, (0.5, 1.5)), "slow": (30.0, (1.0, 5.0))}
TABLE = [(0, job, 0, 0.5, pay, hours) for job, (pay, both) in JOBS.items() for hours in both]
NAMES = ["state", "action", "next_state", "probability", "reward", "duration"]


def jobs(state, job):
    pay, both = JOBS[job]
    return [(0.5, 0, pay, {"hours": hours}) for hours in both]


def renewal_value(job, discount=None, average=False):
    pay, both = JOBS[job]
    return pay / np.mean(both if average else 1 - discount ** np.array(both))


@pytest.mark.parametrize("objective", [*OBJECTIVES, {"discount": 0.99}])
def test_tables_functions_and_simulators_give_the_renewal_reward_value(objective):
    world = ns.Simulator(reset=lambda rng: 0, outcomes=jobs, actions=list(JOBS), duration="hours")
    best = max(JOBS, key=lambda job: renewal_value(job, **objective))
    for model in (
        ns.read_model(dict(zip(NAMES, map(list, zip(*TABLE, strict=True)), strict=True))),
        ns.Model.from_function(jobs, start=0, actions=list(JOBS), duration="hours"),
        ns.Model.from_simulator(world),
    ):
        found = ns.solve(model, **objective)
        assert (found.policy[0], found.per_time) == (best, True)
        assert found.score.mean == pytest.approx(renewal_value(best, **objective))
        assert ns.explain(model, found) is not None
    played = ns.evaluate(world, lambda state: "slow", **objective, steps=20_000, rng=0)
    assert played.interval[0] < renewal_value("slow", **objective) < played.interval[1]


def queue_rates(length, fast):
    """A queue with room for 6. Fast service costs 5 an hour, and each customer 1 an hour."""
    return (1.0 if length < 6 else 0.0), (0.8 + 1.7 * fast) * (length > 0), length + 5.0 * fast


def queue_model():
    def jumps(length, fast):
        up, down, _ = queue_rates(length, fast)
        return [(up, length + 1, 0.0), (down, length - 1, 0.0)]

    return ns.Model.from_function(
        jumps, start=0, actions=2, rates=True, reward_rate=lambda *pair: -queue_rates(*pair)[2]
    )


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.slow
def test_a_simulated_queue_is_scored_and_learned_as_its_model_in_continuous_time(objective):
    interest = -math.log(objective.get("discount", 1))

    def step(length, fast, rng):
        up, down, cost = queue_rates(length, fast)
        hours = rng.exponential(1 / (up + down))
        paid = -math.expm1(-interest * hours) / interest if interest else hours
        after = length + 1 if rng.random() < up / (up + down) else length - 1
        return after, -cost * paid, False, {"hours": hours}

    world, model = (
        ns.Simulator(reset=lambda rng: 0, step=step, actions=2, duration="hours"),
        queue_model(),
    )
    found = ns.solve(world, **objective, eval_steps=50_000, rng=0)
    truth = ns.evaluate(model, found.policy, **objective).mean
    assert truth == pytest.approx(ns.solve(model, **objective).score.mean, rel=0.01)
    assert found.score.mean == pytest.approx(truth, abs=4 * found.score.stderr)


def test_a_comparison_of_policies_that_keep_different_time_is_per_hour():
    world = ns.Simulator(reset=lambda rng: 0, outcomes=jobs, actions=list(JOBS), duration="hours")
    found = ns.compare(world, lambda s: "quick", lambda s: "slow", average=True, steps=8000, rng=0)
    assert found.improvement.interval[0] < 12 - 10 < found.improvement.interval[1]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_step_may_take_no_time(objective):
    def outcomes(state, action):
        return [(1.0, 1 - state, 10.0 if state else -4.0, {"hours": 2.0 * state})]

    model = ns.Model.from_function(outcomes, start=0, actions=1, duration="hours")
    expected = 6 / 2 if "average" in objective else 6 / (1 - 0.8**2)
    assert ns.solve(model, **objective).score.mean == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(("hours", "message"), [(0.0, "still"), (-1.0, "go back|0 or more")])
def test_time_must_pass(objective, hours, message):
    world = ns.Simulator(
        reset=lambda rng: 0, step=lambda *_: (0, 1.0, False, {"t": hours}), actions=1, duration="t"
    )
    for make in (lambda: world, lambda: ns.Model.from_simulator(world)):
        with pytest.raises(ns.InputError, match=message):
            ns.evaluate(make(), lambda state: 0, **objective)


def test_a_limit_is_per_hour_too():
    def outcomes(state, job):
        return [(*item[:3], {**item[3], "jobs": 1}) for item in jobs(state, job)]

    model = ns.Model.from_function(outcomes, start=0, actions=list(JOBS), duration="hours")
    found = ns.solve(model, average=True, at_most={"jobs": 0.5})
    assert (found.policy[0], found.score.mean) == ("slow", pytest.approx(10))
    assert found.bound == pytest.approx(10 + (12 - 10) * (1 / 2 - 1 / 3) / (1 - 1 / 3))


def test_the_call_centre_loses_calls_by_erlangs_formula():
    centre = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "call_centre.py"))
    terms = [6.0**busy / math.factorial(busy) for busy in range(6)]
    answered = 1 - terms[-1] / sum(terms)
    score = ns.evaluate(centre["problem"], centre["today"], average=True, steps=60_000, rng=0)
    assert score.mean == pytest.approx(2 * answered * 10.4, abs=3 * score.stderr)
    assert score.measures["answered/calls"].mean == pytest.approx(answered, abs=0.01)


def test_a_simulator_with_durations_gets_a_report(tmp_path):
    def step(state, speed, rng):
        return state, rng.random(), False, {"hours": 1 / speed}

    shop = ns.Simulator(reset=lambda rng: 0, step=step, actions=[1, 2], duration="hours")
    search = ns.RuleSearch(lambda state, speed: speed, speed=(1, 2))
    found = ns.solve(shop, average=True, solver=search, eval_steps=2000, rng=0)
    assert found.score.mean == pytest.approx(1, rel=0.1)
    ns.write_report(found, tmp_path / "report.html", problem=shop)
    assert "<img" in (tmp_path / "report.html").read_text()
