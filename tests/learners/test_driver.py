"""The loop over iterates, on solvers whose iterates are scripted."""

import math
import time
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise

import pytest
from solver_runs import run_at

import nearsight as ns
from nearsight.core.iterates import Growth, Iterate, Iterations, SimulatorSolver
from nearsight.core.solver import Fit
from nearsight.learners.driver import MOST_KEPT, Training

# An action pays its own number, under much noise.
ARMS = ns.Simulator(
    reset=lambda rng: 0,
    step=lambda state, arm, rng: (0, arm + 100 * rng.normal(), True),
    actions=10,
    eval_steps=200,
)


class Arm(ns.Policy):
    def __init__(self, arm):
        self.arm = arm

    def action(self, state):
        return self.arm


@dataclass(frozen=True)
class Scripted(SimulatorSolver):
    """Plays the listed arms in turn, the last for ever. Each iteration takes `seconds`."""

    arms: tuple
    cap: int = 5
    seconds: float = 0.0
    growth: float = 1.0
    is_open_ended: bool = False
    _name = "scripted"

    def _on_simulator(self, simulator, run):
        def iterates():
            for done in count():
                ends = time.monotonic() + self.seconds
                while time.monotonic() < ends:
                    run.progress("learning", 0.5)
                    time.sleep(0.005)
                fit = partial(
                    Fit, policy=Arm(self.arms[min(done, len(self.arms) - 1)]), iterations=done + 1
                )
                yield Iterate(fit, growth=Growth(self.growth**done, 0.0, 1.0))

        return Iterations(iterates=iterates(), cap=self.cap, is_open_ended=self.is_open_ended)


@pytest.mark.parametrize("objective", [{"discount": 0.9}, {"horizon": 2}])
def test_the_best_iterate_is_returned_and_scored_on_fresh_seeds(objective):
    found = ns.solve(ARMS, solver=Scripted((1, 8, 9, 3, 2)), rng=0, **objective)
    assert (found.policy.arm, found.iterations, found.status) == (9, 5, "budget")
    assert (
        found.score.mean
        == ns.solve(ARMS, solver=Scripted((9,), cap=1), rng=0, **objective).score.mean
    )


def test_a_run_that_diverges_says_so_and_keeps_its_best_iterate():
    found = ns.solve(ARMS, discount=0.9, solver=Scripted((7, 2), cap=99, growth=1e8), rng=0)
    assert (found.policy.arm, found.status, found.iterations) == (7, "diverged", 4)


def test_a_long_run_keeps_a_bounded_spread_of_iterates():
    course = partial(Scripted((0,), cap=5000)._on_simulator, ARMS)
    kept = [fit.iterations for fit in Training(course, run_at(0.9)).advance().fits()]
    assert (len(kept), kept[0], kept[-1]) == (MOST_KEPT, 1, 5000)
    assert max(later - sooner for sooner, later in pairwise(kept)) < 500


def test_time_lifts_the_cap_of_an_open_ended_solver_and_training_can_go_on():
    course = partial(Scripted((0,), cap=1, seconds=0.01, is_open_ended=True)._on_simulator, ARMS)
    training = Training(course, run_at(0.9))
    assert training.advance(0).iterations == 1
    assert training.status is None
    assert training.advance(0.5).iterations > 1


@pytest.mark.parametrize("verb", [ns.solve, ns.tune])
def test_a_run_that_would_never_end_returns_a_policy_when_time_is_up(verb):
    found = verb(
        ARMS, discount=0.9, solver=Scripted((4,), cap=10**9, seconds=0.05), max_seconds=0.6
    )
    assert found.policy.arm == 4
    assert math.isfinite(found.score.mean)
    if verb is ns.tune:
        assert (found.verdict, len(found.trials)) == ("unclear", 1)


def test_a_policy_is_still_played_for_its_score_when_no_time_is_left():
    found = ns.solve(ARMS, discount=0.9, solver=Scripted((4,), cap=1), max_seconds=1e-6)
    assert found.score.samples > 1


def test_on_a_model_a_run_cut_short_is_no_worse_than_any_shorter_one():
    model = ns.domains.queue(n_states=20)
    solvers = (ns.FittedValueIteration("poly:1", iterations=count) for count in (1, 3, 10, 40))
    scores = [ns.solve(model, solver=solver).score.mean for solver in solvers]
    assert scores == sorted(scores)
