"""A policy for a simulator that meets limits on its measures, confirmed on fresh seeds."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError, LimitError, SolverError
from nearsight.core.measures import Limit, parts_of
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.policy import Policy
from nearsight.core.results import Score, Solution
from nearsight.core.solver import Fit, Run, Solver, child_seed, part_of
from nearsight.core.statistics import slack
from nearsight.core.streams import Budget
from nearsight.exact.occupancy import best_mixture
from nearsight.learners.prices import Pricing, time_pricing
from nearsight.simulation import scoring
from nearsight.tasks.small_simulators import listed_model, sampled_model, solved_within
from nearsight.tasks.task import Task

# There are at most so many trainings, and so many more for each limit.
_ROUNDS, _ROUNDS_A_LIMIT = 6, 4
# An estimated model is solved so many times at most, and dropped if its score errs by this share.
_CALIBRATIONS, _ROUGH = 4, 0.05
# Prices are in units of the reward's size. They may grow by this factor in a round, up to the
# second number. A penalty starts at the third.
_GROWTH, _HIGHEST_PRICE, _FIRST_PENALTY = 4.0, 500.0, 20.0
# The search ends once a policy within the limits is this close to the best mixture of policies.
_CLOSE = 0.005
# Limited measures that differ by less than this share of their size may differ by noise alone.
_NO_CHANGE = 0.05
# A candidate is tried on these multiples of the usual amount of play, while a limit is in doubt.
# The last is only for one that is compiled, and well ahead of the next candidate.
_CONFIRMING = (2, 8, 32)
_MEASURING, _CONFIRMATION, _TRAINING = ((0, 7, use) for use in range(3))


def limited_solution(task: Task, solver: Solver | None, run: Run) -> Solution:
    """Meet the run's limits. Unless a solver is given, use a model if there are few states."""
    if solver is None and (model := listed_model(task.problem, run)):
        found = solved_within(model, run.objective.limits, run)
        note(
            f"the simulator has only {model.n_states:,} states, so it was listed and solved exactly"
        )
        return found
    search = partial(_LimitSearch, task, solver or task.default_solver(), run)
    if solver is None and (model := sampled_model(task.problem, run)):
        with suppress(InputError):  # The model may lack a state, or be too rough for the limits.
            return search().by_model(model)
    task.before_search(solver or task.default_solver(), run)
    return search().by_learning()


class _Round(NamedTuple):
    """What a round learned, the numbers of each pricing that it acts by, and its true score."""

    solution: Solution
    policy: Policy
    prices: Sequence[Floats]
    score: Score


class _LimitSearch:
    """Trains a solver several times, each time nearer to the limits.

    Most solvers learn from rewards with prices on the measures. Those are the prices of the best
    mixture of the policies so far, as in column generation. A solver that ranks whole policies by
    playing them is given the limits themselves, with penalties.
    """

    def __init__(self, task: Task, solver: Solver, run: Run) -> None:
        self._task, self._solver, self._run = task, solver, run
        self._limits, known = run.objective.limits, task.problem._measures
        self._parts = [parts_of(one.name, known) for one in self._limits]
        names = sorted({name for pair in self._parts for name in pair if name is not None})
        weights, floors = zip(*(one.weights(known) for one in self._limits), strict=True)
        # A limit holds if its weights times the scores of the named measures reach its floor.
        self._weights = np.array([[one.get(name, 0.0) for name in names] for one in weights])
        self._floors, self._pricing = np.array(floors), Pricing(names)
        self._time_price = time_pricing(task.problem, run)
        self._pricings = [self._pricing, *filter(None, [self._time_price])]
        self._most_rounds = _ROUNDS + _ROUNDS_A_LIMIT * len(self._limits)
        self._rounds: list[_Round] = []
        self._limit_prices = np.zeros(len(self._limits))

    def by_model(self, model: Model) -> Solution:
        """Solve an estimated model, with each limit moved by the error that play shows in it."""
        limits = self._limits
        for _ in range(_CALIBRATIONS):
            found = solved_within(model, limits, self._run)
            assert found.policy is not None
            assert found.score is not None
            score, prices = self._measured(found.policy), [one.prices for one in self._pricings]
            rough = _ROUGH * abs(score.mean)
            if not score.interval[0] - rough <= found.score.mean <= score.interval[1] + rough:
                raise InputError("the samples missed something that matters, such as a rare loss")
            is_repeat = any(one.score.mean == score.mean for one in self._rounds)
            estimated = replace(found, method="sampled model", bound=None, loss_bound=None)
            self._rounds.append(_Round(estimated, found.policy, prices, score))
            used, limits = (
                limits,
                tuple(_calibrated(one, found.score, score) for one in self._limits),
            )
            # The policy stays best if it meets the new limits, and none is notably looser.
            is_settled = all(
                slack(new, found.score) >= 0
                and new.sign * (old.value - new.value) <= _margin(new, score)
                for old, new in zip(used, limits, strict=True)
            )
            if is_repeat or is_settled or not self._has_rounds_left():
                break
        return replace(self._solution(), prices=found.prices)

    def by_learning(self) -> Solution:
        """Return the best policy that was learned and confirmed, or refuse the limits."""
        free = self._trained(self._limit_prices).score
        if not all(slack(one, free, "worst") >= 0 for one in self._limits):
            units = np.abs(self._weights) @ np.abs(self._totals(free)) + np.abs(self._floors)
            # Without the limits, doing nothing may be best, and its score tells nothing of sizes.
            at_random = scoring.random_score(self._task.problem, free, self._run).mean
            size = max(abs(free.mean), abs(at_random) / 10) or 1.0
            search = self._by_penalties if self._solver._ranks_by_play else self._by_prices
            search(np.where(units > 0, units, 1.0), size)
        return self._solution()

    def _solution(self) -> Solution:
        winner, confirmed = self._confirmed()
        found, policy = winner.solution, winner.policy
        fit = Fit(policy=policy, status=found.status, iterations=found.iterations)
        assessed = self._task.assess(self._solver, fit, policy, self._run)
        return replace(
            found,
            **assessed | {"score": replace(assessed["score"], measures=confirmed.measures)},
            policy=policy,
            steps=sum(one.solution.steps + one.score.steps for one in self._rounds),
            prices=self._named_prices(confirmed),
        )

    def _by_prices(self, units: Floats, size: float) -> None:
        most = size / 2
        while self._has_rounds_left():
            scores = [one.score for one in self._rounds]
            slacks = np.array([self._slacks(one) for one in scores]) / units
            mixture = best_mixture(np.array([one.mean for one in scores]), slacks, most)
            self._limit_prices, likely = mixture.prices / units, self._likely()
            if mixture.prices.sum() > most * (1 - 1e-6):
                size = max(size, *(abs(one.mean) for one in scores))
                if most > _HIGHEST_PRICE * size:
                    return
                # A price that has changed nothing is far too low.
                is_stuck = len(scores) > 1 and np.ptp(slacks, axis=0).max() < _NO_CHANGE
                most *= _GROWTH**2 if is_stuck else _GROWTH
            elif likely and mixture.value - likely[0].score.mean <= _CLOSE * abs(mixture.value):
                return
            # The same policy again means that no price gives one in between.
            if self._trained(self._limit_prices).score.mean in (
                one.mean for one in scores if likely
            ):
                return

    def _by_penalties(self, units: Floats, size: float) -> None:
        """Tighten and steepen the penalties of the limits that are missed, until none is."""
        limits = [
            replace(one, penalty=_FIRST_PENALTY * size / unit)
            for one, unit in zip(self._limits, units.tolist(), strict=True)
        ]
        self._limit_prices[:] = math.nan
        for _ in range(_ROUNDS):
            score = self._trained(np.zeros(len(limits)), tuple(limits)).score
            slacks = [slack(one, score) - _margin(one, score) for one in self._limits]
            if min(slacks) >= 0 or not self._has_rounds_left():
                return
            for at, (limit, spare) in enumerate(zip(limits, slacks, strict=True)):
                if spare < 0:
                    value = limit.value + limit.sign * min(-spare, 3 * _margin(limit, score))
                    penalty = _GROWTH * limit.penalty
                    if -spare > 10 * _margin(limit, score):  # The free score may be near 0.
                        size = abs(self._measured(None).mean)
                        penalty = max(penalty, _FIRST_PENALTY * size / units[at])
                    limits[at] = replace(limit, value=value, penalty=penalty)

    def _has_rounds_left(self) -> bool:
        return len(self._rounds) < self._most_rounds and self._run.seconds_left > 0

    def _trained(self, limit_prices: Floats, limits: tuple[Limit, ...] = ()) -> _Round:
        task, run, number = self._task, self._run, len(self._rounds)
        self._pricing.prices[:] = limit_prices @ self._weights
        # Most searches end early, so the time is shared as if half of the rounds were to come.
        # With penalties, the first round that has them is usually the last.
        run = replace(
            run.within(1 / 2 if limits else 1 / (2 + (self._most_rounds - number) / 2)),
            objective=replace(run.objective, limits=limits),
            seed=child_seed(run.seed, *_TRAINING, number),
            progress=part_of(run.progress, "meeting the limits", number, self._most_rounds),
        )
        problem = task.problem if self._solver._ranks_by_play else self._pricing.of(task.problem)
        changes: dict[str, Any] = {"problem": problem, "time_price": self._time_price}
        trainer = replace(task, objective=self._run.objective, budget=None, **changes)
        fit = trainer.chosen_fit(trainer.training(self._solver, run))
        found = trainer.unscored(self._solver, fit, run)
        if not number:  # Compiling can take longer than the whole job was given.
            overrun = max(time.monotonic() - run.deadline, 0.0)
            self._run = replace(self._run, deadline=self._run.deadline + overrun)
        if found.policy is None:
            raise SolverError("the solver diverged; leave it out, or lower the planning discount")
        policy = self._pricing.kept_by(found.policy)
        prices = [one.prices.copy() for one in self._pricings]
        self._rounds.append(_Round(found, policy, prices, self._measured(policy)))
        return self._rounds[-1]

    def _measured(self, policy: Policy | None) -> Score:
        return self._played(policy, 1, *_MEASURING)

    def _played(self, policy: Policy | None, multiple: int, *path: int) -> Score:
        simulator, run = self._task.problem, self._run
        run = replace(run, seed=child_seed(run.seed, *path), progress=self._report)
        affordable = scoring.affordable_steps(simulator, [policy], run) * multiple / 25
        steps = min(multiple * scoring.usual_steps(simulator, policy), affordable)
        return scoring.simulated_score(simulator, policy, Budget(steps=math.ceil(steps)), run)

    def _report(self, stage: str, done: float) -> None:
        self._run.progress("meeting the limits", len(self._rounds) / self._most_rounds)

    def _likely(self, margins: float = 1.0) -> list[_Round]:
        """Return the candidates that meet each limit by so many margins, the best first."""

        def is_likely(score: Score) -> bool:
            return all(slack(one, score) >= margins * _margin(one, score) for one in self._limits)

        likely = [one for one in self._rounds if is_likely(one.score)]
        return sorted(likely, key=lambda one: -one.score.mean)

    def _confirmed(self) -> tuple[_Round, Score]:
        """Return the best candidate whose intervals, on fresh seeds, lie within the limits."""
        likely = self._likely(margins=-1.0)
        for number, candidate in enumerate(likely):
            for pricing, prices in zip(self._pricings, candidate.prices, strict=True):
                pricing.prices[:] = prices
            mean, others = candidate.score.mean, [one.score.mean for one in likely[number + 1 :]]
            is_ahead = mean - max(others, default=-math.inf) > 2 * _CLOSE * abs(mean)
            is_quick = scoring.plays_compiled(self._task.problem, candidate.policy)
            has_time = self._run.deadline == math.inf
            for multiple in _CONFIRMING if is_ahead and is_quick and has_time else _CONFIRMING[:-1]:
                score = self._played(candidate.policy, multiple, *_CONFIRMATION, number, multiple)
                if all(slack(one, score, "worst") >= 0 for one in self._limits):
                    return candidate, score
                if not all(slack(one, score) >= 0 for one in self._limits):
                    break
        nearest = max(self._rounds, key=lambda one: self._least_slack(one.score)).score
        reached = " and ".join(
            f"{one.name} = {nearest.measures[one.name].mean:.4g}" for one in self._limits
        )
        late = "" if self._run.seconds_left else " when time ran out; give a larger max_seconds"
        raise LimitError(
            f"no policy was found that surely has {' and '.join(map(str, self._limits))}; the best "
            f"that learning reached is {reached}{late}"
        )

    def _least_slack(self, score: Score) -> float:
        return min(slack(one, score) / one.size for one in self._limits)

    def _totals(self, score: Score) -> Floats:
        return np.array([score.measures[name].mean for name in self._pricing.names])

    def _divisors(self, score: Score) -> Floats:
        return np.array([score.measures[below].mean if below else 1.0 for _, below in self._parts])

    def _slacks(self, score: Score) -> Floats:
        """Return by how much each limit's weighted measures pass its floor and its margin."""
        margins = np.array([_margin(one, score) for one in self._limits]) * self._divisors(score)
        return self._weights @ self._totals(score) - self._floors - 1.5 * margins

    def _named_prices(self, score: Score) -> dict[str, float]:
        prices = dict.fromkeys((one.name for one in self._limits), 0.0)
        for limit, price in zip(
            self._limits, self._limit_prices * self._divisors(score), strict=True
        ):
            prices[limit.name] += float(price)
        return prices


def _calibrated(limit: Limit, modelled: Score, played: Score) -> Limit:
    error = slack(limit, modelled) - slack(limit, played)
    shift = limit.sign * (error + 1.5 * _margin(limit, played))
    return replace(limit, value=limit.value + shift) if math.isfinite(shift) else limit


def _margin(limit: Limit, score: Score) -> float:
    """Return about how much slack the longest confirmation will need."""
    return score.measures[limit.name].stderr or 0.0
