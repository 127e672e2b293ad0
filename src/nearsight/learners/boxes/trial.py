"""Choosing among methods for a `Box` by trying each of them.

No one method suits every problem. Slopes cannot see a set-up cost, a list cannot hold many
vectors, and comparisons are less precise. So each trains for a short while, in rounds that double
in length, and their policies play the same draws. The best then trains for the rest of the time.
"""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from nearsight.core.errors import InputError
from nearsight.core.iterates import Iterate, Iterations, SimulatorSolver
from nearsight.core.policy import Policy
from nearsight.core.simulator import Simulator
from nearsight.core.solver import MAIN_SHARE, Fit, Run, child_seed
from nearsight.learners.actor_critic.solver import ActorCritic
from nearsight.learners.boxes.grid import Grid, learned_on_grid
from nearsight.learners.boxes.solver import PairedComparisons, PathwiseGradient
from nearsight.learners.boxes.windows import FirstPlay
from nearsight.learners.neural.solver import MOST_NUMBERS, NeuralPolicyIteration
from nearsight.simulation import scoring

# By the end of each round, a method has had these shares of the time, or else of its iterations.
_TIME_SHARES, _ITERATION_SHARES = (0.02, 0.04, 0.08), (0.4, 0.55, 0.7)
# Early policies tell little. So a shorter job gives its trial the seconds of one of this length,
# up to this multiple of those shares.
_USUAL_SECONDS, _MOST_STRETCH = 100, 2.5
# A method is started only if the time left is this many times the slowest start so far.
# A lookahead has the most to compile.
_STARTS_LEFT = {"neural-policy-iteration": 2.5, "pathwise-gradient": 1.5, "paired-comparisons": 1.0}
# A policy is rated on about so many steps, and for no more than this share of the time.
_RATING_STEPS, _MOST_RATING_STEPS, _RATING_SHARE = 30_000, 1_000_000, 0.005
_RATING_PATH = 0, 8


@dataclass(frozen=True, kw_only=True)
class BestOfMethods(SimulatorSolver):
    """The default for a `Box`: it tries each method that applies, and goes on with the best."""

    _name: ClassVar[str] = "best-of-methods"
    _takes_box: ClassVar[bool] = True

    def _on_simulator(self, simulator: Simulator, run: Run) -> Iterations:
        # The cap only scales the reports of progress, since each method's own comes first.
        return Iterations(iterates=_iterates(simulator, run), cap=260, is_open_ended=True)


class _Entrant:
    """One method's run.

    Attributes
    ----------
    is_complete
        Whether it tries every action. If it also lists every state, no other can beat it.
    ratings
        What its policy earned after each round.
    """

    def __init__(self, name: str, start: Callable[[Run], Iterations], is_complete: bool) -> None:
        self.name, self._start, self.is_complete = name, start, is_complete
        self.ratings: list[float] = []
        self.is_over, self._count, self._seconds = False, 0, 0.0

    def begin(self, run: Run) -> Iterate:
        """Return the first iterate, whose time is mostly compiling and so is not counted."""
        self.close()
        self._method, self._count, self._seconds = self._start(run), 0, 0.0
        return self._next()

    def advance(self, *, seconds: float = math.inf, share: float = math.inf) -> Iterator[Iterate]:
        """Iterate until it has had so many seconds in all, or a share of its usual iterations."""
        while (
            not self.is_over and self._seconds < seconds and self._count < share * self._method.cap
        ):
            started = time.monotonic()
            iterate = self._next()
            self._seconds += time.monotonic() - started
            yield iterate

    def close(self) -> None:
        if self._count and isinstance(self._method.iterates, Generator):
            self._method.iterates.close()

    @property
    def policy(self) -> Policy | None:
        return self.latest.fit().policy

    def _next(self) -> Iterate:
        iterate, self._count = next(self._method.iterates), self._count + 1
        self.is_over = iterate.status is not None
        is_final = self.is_complete and iterate.status == "converged" and _has_table(iterate)
        self.latest = iterate._replace(
            fit=partial(self._named, iterate), status=iterate.status if is_final else None
        )
        return self.latest

    def _named(self, iterate: Iterate) -> Fit:
        return replace(iterate.fit(), method=self.name)


def _has_table(iterate: Iterate) -> bool:
    policy: Any = iterate.fit().policy
    while hasattr(policy, "learned"):
        policy = policy.learned
    return policy.table is not None


def _entrants(simulator: Simulator, run: Run) -> list[_Entrant]:
    """List the methods that apply, in the order in which they are worth starting."""
    try:
        first = FirstPlay.of(simulator, run)
    except InputError:  # It needs no states of numbers, and meets any other fault for itself.
        solver = ActorCritic()
        return [_Entrant(solver._name, partial(solver._on_simulator, simulator), False)]
    entrants = [
        _Entrant(one._name, partial(one._on_simulator, simulator, first=first), False)
        for one in (PathwiseGradient(), PairedComparisons())
    ]
    can_look_ahead = simulator.observe is None and first.states.shape[1] <= MOST_NUMBERS
    if can_look_ahead and (grid := Grid.of(simulator, run)):
        listing = NeuralPolicyIteration()
        start = partial(learned_on_grid, listing, simulator, grid=grid)
        entrants.insert(
            0 if grid.is_complete else 1, _Entrant(listing._name, start, grid.is_complete)
        )
    return entrants


def _iterates(simulator: Simulator, run: Run) -> Iterator[Iterate]:
    seconds, is_timed = run.seconds_left, run.deadline < math.inf
    spare = (1 - MAIN_SHARE) * seconds if is_timed else 0.0
    stretched = max(seconds, min(_USUAL_SECONDS, _MOST_STRETCH * seconds))
    entrants: list[_Entrant] = []
    rating_run, steps = replace(run, seed=child_seed(run.seed, *_RATING_PATH)), 0

    def train(entrant: _Entrant, number: int) -> Iterator[Iterate]:
        if is_timed:
            return entrant.advance(seconds=_TIME_SHARES[number] * stretched)
        return entrant.advance(share=_ITERATION_SHARES[number])

    def shown(iterate: Iterate) -> Iterate:
        """Show only the leader's policies, so that time may run out at any moment."""
        if iterate is leader.latest or iterate.status:
            return iterate
        return leader.latest._replace(steps=iterate.steps, mean_return=None)

    with ExitStack() as running:
        offered, slowest = _entrants(simulator, run), 0.0
        leader = offered[0]
        for entrant in offered:
            left, started = run.seconds_left - spare, time.monotonic()
            if entrant is leader or left > _STARTS_LEFT[entrant.name] * slowest:
                entrants.append(running.enter_context(closing(entrant)))
                yield shown(entrant.begin(run))
                slowest = max(slowest, time.monotonic() - started)
                yield from map(shown, train(entrant, 0))
        for number in range(len(_TIME_SHARES)):
            if len(entrants) == 1:
                break
            for entrant in entrants:
                yield from map(shown, train(entrant, number))
            steps = steps or _rating_steps(simulator, entrants, rating_run)
            for entrant in entrants:
                entrant.ratings.append(_rating(simulator, entrant.policy, steps, rating_run))
            entrants = _contenders(entrants)
            leader = max(entrants, key=lambda one: one.ratings[-1])
            yield leader.latest._replace(steps=0, mean_return=None)
            is_last = number == len(_TIME_SHARES) - 1
            if not is_last and entrants[0].is_complete and entrants[0] is not leader:
                # Trying every action is usually best in the end, but may run away from random play.
                yield shown(entrants[0].begin(replace(run, current=leader.policy)))
        yield from leader.advance(share=math.inf if is_timed else 1.0)


def _rating_steps(simulator: Simulator, entrants: list[_Entrant], run: Run) -> int:
    if run.deadline == math.inf:
        return _RATING_STEPS
    pace = math.inf
    for entrant in entrants:
        with suppress(InputError, ArithmeticError), np.errstate(all="ignore"):  # It may overflow.
            pace = min(pace, scoring.steps_per_second(simulator, entrant.policy, run))
    return int(min(1 + pace * _RATING_SHARE * (run.seconds_left or 1), _MOST_RATING_STEPS))


def _rating(simulator: Simulator, policy: Policy | None, steps: int, run: Run) -> float:
    if policy is None:
        return -math.inf
    earned = float(scoring.tolerant_rates(simulator, policy, steps, run).mean)
    return earned if math.isfinite(earned) else -math.inf


def _contenders(entrants: list[_Entrant]) -> list[_Entrant]:
    """Drop each method that would still trail the leader if it gained as much again.

    One that tries every action is never dropped, since it is started again instead.
    """
    if len(entrants[0].ratings) == 1:
        return entrants
    leader = max(entrants, key=lambda one: one.ratings[-1])
    return [
        one
        for one in entrants
        if one is leader
        or one.is_complete
        or 2 * one.ratings[-1] - one.ratings[-2] > leader.ratings[-1]
    ]
