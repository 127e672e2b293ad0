"""A few weighted scenarios that stand in for all the draws of a step.

Thousands of evenly spread candidates are tried from sample states. Then a few are picked, and
weighted so that they give the same means: an empirical cubature rule. Where a step has few
distinct outcomes, this finds them all, with their probabilities.

An event can be too rare for the candidates and still matter. So when real play meets a reward
that no scenario gives, the draws that cause it are sought by importance sampling, and added.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from nearsight.core.aliases import Bools, Floats, Ints, Progress, State
from nearsight.core.simulator import Simulator, action_labels
from nearsight.core.solver import no_progress
from nearsight.jit.generators import ScenarioGenerator
from nearsight.simulation.action_spaces import option_lister
from nearsight.simulation.compiled_loops import Played
from nearsight.simulation.lookahead import Learning, Scenarios, Visitor
from nearsight.simulation.lookahead_kernels import GOES_ON, HEAD, REWARD
from nearsight.simulation.play import mover

if TYPE_CHECKING:
    from nearsight.simulation.greedy import GreedyPolicy

MOST_DRAWS = 64
# The rarest outcomes of one draw that candidates resolve.
RAREST = 1e-6
# Errors of the means that do for choosing an action and for its backup, as shares of the spread.
CHOOSING_ERROR, BACKUP_ERROR = 0.01, 0.0005
# So many next states cost a decision little, and a close choice may turn on a rare event.
_CHEAP_LOOKS = 64
_TAIL_STRATA, _TAIL_POINTS = 12, 100
# A reward is a surprise if it is this many times as large as any that the scenarios gave.
_SURPRISE = 3
# An outcome is a rare event if it lies this many mean absolute deviations from the mean.
_FAR_OUT = 30
# A search for rare events tries so many times the candidates, for at most so many actions.
_SWEEP_SIZE, _SWEPT_ACTIONS, _RARE_SCENARIOS = 16, 4, 32

# The first responses of a probe.
_REWARD_AND_ENDING = 2

# A state, and the position of an action to try there.
Probe = tuple[State, int]


class ScenarioSearch:
    """Chooses the scenarios of one simulator, and mends them when play shows what they miss.

    Attributes
    ----------
    is_needed
        False if the lookahead draws nothing.
    most
        How many scenarios there may be for choosing an action, and for its backup.
    choosing, backup
        The scenarios for choosing actions, and more for backups if those need more.
    error
        The error of the backups' means, as a share of their spread.
    """

    def __init__(self, simulator: Simulator, *, seed: int, is_sampled: bool = True) -> None:
        self._simulator, self._rng, self.most = simulator, np.random.default_rng(seed), (16, 32)
        self.is_needed = is_sampled and simulator.outcomes is None
        self.choosing = spread_scenarios(4, 1, self._rng) if self.is_needed else Scenarios.none()
        self.backup: Scenarios | None = None
        self.error = 0.0
        self._candidates, self._count = Scenarios.none(), 0
        self._probes: list[Probe] = []
        self._rare_probes: list[Probe] = []
        self._explained, self._met = 0.0, 0.0
        self._surprising: Sequence[State] = ()
        self._watching = threading.Lock()

    def choose(
        self,
        policy: "GreedyPolicy",
        states: Sequence[State],
        candidates: int,
        progress: Progress = no_progress,
    ) -> None:
        """Choose scenarios that give the right means for a random action in each of the states."""
        if not self.is_needed:
            return
        options = option_lister(self._simulator)
        self._probes = [(state, int(self._rng.choice(options(state)))) for state in states]
        draws = self._count_draws(self._probes)
        if candidates != self._count or draws > self._candidates.levels.shape[1]:
            self._candidates = spread_scenarios(candidates, draws, self._rng)
            self._count = candidates
            self._add_rare_events(policy, self._rare_probes)
        self._reduce(policy, progress)

    def watch(self, played: Played, log: Floats) -> None:
        """Compare the rewards of a stretch of real play with those in the log of its scenarios."""
        explained = np.abs(log[:, REWARD]).max(initial=0)
        with self._watching:
            self._explained = max(self._explained, explained)
            # Ties are broken by the states, so that the order of the threads plays no part.
            ours, theirs = played.extreme_states, self._surprising
            if played.largest_reward > self._met or (
                played.largest_reward == self._met and repr(ours) < repr(theirs)
            ):
                self._met, self._surprising = played.largest_reward, ours

    def explain_surprise(self, policy: "GreedyPolicy", progress: Progress = no_progress) -> bool:
        """Add the rare event behind a reward that no scenario gave. Return whether there was one.

        Its cause is sought in the step that paid it, and in the step before.
        """
        if not self.is_needed or self._met <= _SURPRISE * self._explained:
            return False
        self._explained, options = self._met, option_lister(self._simulator)
        greedy = Visitor(replace(policy, scenarios=self.choosing).play())
        probes = [
            (state, choice)
            for state in self._surprising
            for choice in dict.fromkeys(
                [greedy.choice(state), *self._rng.permutation(options(state))[:_SWEPT_ACTIONS]]
            )
        ]
        if (draws := self._count_draws(probes)) > self._candidates.levels.shape[1]:
            self._candidates = spread_scenarios(self._count, draws, self._rng)
            probes += self._rare_probes
        found = self._add_rare_events(policy, probes)
        self._rare_probes += found
        self._reduce(policy, progress)
        return bool(found)

    def _count_draws(self, probes: Sequence[Probe]) -> int:
        """Return the most draws that a step is seen to make, from 1 to `MOST_DRAWS`.

        Some draws are made only after a rare result of another, so tails are tried as well.
        """
        move, most = mover(self._simulator), 1
        levels = np.vstack(
            [self._rng.random((2, MOST_DRAWS)), np.outer([RAREST, 1 - RAREST], np.ones(MOST_DRAWS))]
        )
        stand_in = ScenarioGenerator(levels)
        for state, choice in probes:
            for scenario in range(len(levels)):
                stand_in.begin(scenario)
                move(state, choice, stand_in)
                most = max(most, stand_in.cursor - scenario * MOST_DRAWS)
        return min(most, MOST_DRAWS)

    def _add_rare_events(self, policy: "GreedyPolicy", probes: Sequence[Probe]) -> list[Probe]:
        """Give each probe's far-out rewards their true chance. Return the probes that have any."""
        if not probes:
            return []
        draws, found = self._candidates.levels.shape[1], []
        sweep = tail_scenarios(_SWEEP_SIZE * self._count, draws, self._rng)
        sweeper = _visitor(policy, sweep)
        for state, choice in probes:
            swept = sweeper.log(state, choice)[1:]
            is_rare = _rare_outcomes(swept, swept, sweep.chances)
            if not is_rare.any():
                continue
            tried = _visitor(policy, self._candidates).log(state, choice)[1:]
            is_kept = ~_rare_outcomes(tried, swept, sweep.chances)
            rare = _resampled(Scenarios(*(part[is_rare] for part in sweep)), swept[is_rare, REWARD])
            levels, chances = (part[is_kept] for part in self._candidates)
            chances = chances * (1 - rare.chances.sum()) / chances.sum()
            self._candidates = Scenarios(
                np.vstack([levels, rare.levels]), np.append(chances, rare.chances)
            )
            found.append((state, choice))
        return found

    def _reduce(self, policy: "GreedyPolicy", progress: Progress) -> None:
        (levels, chances), probes = self._candidates, [*self._probes, *self._rare_probes]
        visitor, columns = _visitor(policy, self._candidates), []
        for index, (state, choice) in enumerate(probes):
            progress("learning", index / len(probes))
            rows = visitor.log(state, choice)[1:]
            with np.errstate(all="ignore"):  # What is not finite is refused when it is played.
                responses = _responses(policy, rows, chances, self._rng)
                # By its standard deviation, a rare event would hardly count, whatever it cost.
                costly = len(responses) if index >= len(self._probes) else _REWARD_AND_ENDING
                columns += [_scaled(one, chances, 1) for one in responses[:costly]]
                columns += [_scaled(one, chances, 2) for one in responses[costly:]]
        rules = cubature_rules(np.column_stack(columns), chances)
        most_for_choosing, most_for_backups = self.most
        choosing, cheap = None, _CHEAP_LOOKS // len(action_labels(self._simulator))
        for _, (picks, weights, error) in zip(range(3 * most_for_backups), rules, strict=False):
            self.error, order = error, np.argsort(levels[picks, 0])
            backup = Scenarios(levels[picks[order]], weights[order])
            is_enough = self.error < CHOOSING_ERROR and len(picks) >= cheap
            if choosing is None and (is_enough or len(picks) >= most_for_choosing):
                choosing = backup
            if self.error < BACKUP_ERROR or len(picks) >= most_for_backups:
                break
        if choosing is None or len(backup.chances) <= len(choosing.chances) + 2:
            self.choosing, self.backup = backup, None
        else:
            self.choosing, self.backup = choosing, backup


def _visitor(policy: "GreedyPolicy", scenarios: Scenarios) -> Visitor:
    few = Scenarios(scenarios.levels[:1], np.ones(1))
    return Visitor(replace(policy, scenarios=few).play(Learning(logged=1.0, scenarios=scenarios)))


def spread_scenarios(count: int, draws: int, rng: np.random.Generator) -> Scenarios:
    """Return a Latin hypercube of low discrepancy, whose outer strata are cut finer and finer."""
    strata = _lattice(count, draws, rng).argsort(0).argsort(0)
    tail = np.geomspace(RAREST, min(_TAIL_STRATA / count, 0.4), max(_TAIL_POINTS // draws, 8))
    edges = np.unique([*np.linspace(0, 1, count + 1), *tail, *(1 - tail)])
    middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    pieces = np.bincount((middles * count).astype(int), minlength=count)
    levels, chances = np.empty(strata.shape), np.full(count, 1 / count)
    for draw in range(draws):
        copies = pieces[strata[:, draw]]
        # A scenario that has been cut up for one draw is too slight to be cut for another.
        copies[chances < 0.5 / count] = 1
        rows = np.repeat(np.arange(len(copies)), copies)
        strata, levels, chances = strata[rows], levels[rows], chances[rows]
        is_cut = copies[rows] > 1
        within = np.arange(len(rows)) - (copies.cumsum() - copies)[rows]
        piece = (pieces.cumsum() - pieces)[strata[:, draw]] + within
        levels[:, draw] = np.where(is_cut, middles[piece], (strata[:, draw] + 0.5) / count)
        chances *= np.where(is_cut, widths[piece] * count, 1)
    return Scenarios(levels, chances)


def tail_scenarios(count: int, draws: int, rng: np.random.Generator) -> Scenarios:
    """Return an importance sample in which several draws are often far out in their tails.

    A share of each draw's levels lie at a distance from 0 or 1 whose logarithm is uniform.
    """
    share, span = min(0.5, 2 / draws), np.log(0.5 / RAREST)
    uniform = _lattice(count, draws, rng)
    within = uniform / share
    distances = RAREST * np.exp(span * (2 * np.minimum(within, 1) % 1))
    tails = np.where(within < 0.5, distances, 1 - distances)
    levels = np.where(within < 1, tails, (uniform - share) / (1 - share)).clip(RAREST, 1 - RAREST)
    densities = 1 - share + share / (2 * span * np.minimum(levels, 1 - levels))
    chances = 1 / densities.prod(axis=1)
    return Scenarios(levels, chances / chances.sum())


def _lattice(count: int, draws: int, rng: np.random.Generator) -> Floats:
    """Return evenly spread points of a cube. Importing SciPy's would take half a second."""
    primes = [n for n in range(2, 320) if all(n % factor for factor in range(2, n))][: draws - 1]
    return (
        np.arange(count)[:, None] * np.array([1 / count, *np.sqrt(primes)]) + rng.random(draws)
    ) % 1


def _rare_outcomes(rows: Floats, swept: Floats, chances: Floats) -> Bools:
    """Mark the rows whose reward, ending or next state lies far outside the usual ones."""
    ours, theirs = (one[:, REWARD:].copy() for one in (rows, swept))
    for one in (ours, theirs):
        one[:, HEAD - REWARD :] *= one[:, GOES_ON - REWARD, None]
    means = chances @ theirs
    spreads = chances @ np.abs(theirs - means) + 1e-9 * np.abs(means)
    return np.any(np.abs(ours - means) > _FAR_OUT * spreads, axis=1)


def _resampled(scenarios: Scenarios, rewards: Floats) -> Scenarios:
    """Return a few of the scenarios, with the same total chance and about the same mean reward."""
    order = rewards.argsort()
    levels, chances, sizes = scenarios.levels[order], scenarios.chances[order], abs(rewards[order])
    boosts = 1 + sizes / (np.average(sizes, weights=chances) or 1)
    edges = np.cumsum(chances * boosts)
    picks = np.searchsorted(edges, (np.arange(_RARE_SCENARIOS) + 0.5) / _RARE_SCENARIOS * edges[-1])
    weights = 1 / boosts[picks]
    return Scenarios(levels[picks], weights * chances.sum() / weights.sum())


def _responses(
    policy: "GreedyPolicy", rows: Floats, chances: Floats, rng: np.random.Generator
) -> list[Floats]:
    """Return what a lookahead must get right about one action, in each scenario.

    That is its reward, its ending and the present value of its next state. Random functions of
    the next state stand for the values to come.
    """
    goes_on = rows[:, GOES_ON]
    points = np.where(goes_on[:, None], rows[:, HEAD:], rows[goes_on.argmax(), HEAD:])
    spreads = np.ptp(points, axis=0)
    along = points @ (rng.normal(size=len(spreads)) / np.where(spreads > 0, spreads, np.inf))
    kink, values = along[rng.choice(len(chances), p=chances)], policy.values(points)
    later = values - chances @ values, along - kink, np.abs(along - kink)
    return [rows[:, REWARD].copy(), goes_on.copy(), *(goes_on * part for part in later)]


def _scaled(column: Floats, chances: Floats, power: int) -> Floats:
    """Centre a column, and divide it by its mean absolute deviation or its standard deviation."""
    column = column - chances @ column
    return column / (chances @ np.abs(column) ** power) ** (1 / power)


def cubature_rules(table: Floats, chances: Floats) -> Iterator[tuple[Ints, Floats, float]]:
    """Yield ever better rows and weights for the means of the columns, and the error left.

    The columns must be on like scales. Each rule adds the row that most opposes the error, and
    finds the best weights that are not negative.
    """
    from scipy.optimize import nnls

    with np.errstate(invalid="ignore"):
        table = table[:, np.isfinite(table).all(axis=0) & (np.ptp(table, axis=0) > 0)]
    if not table.size:
        yield np.zeros(1, np.int64), np.ones(1), 0.0
        return
    table = (table - chances @ table) / np.sqrt(table.shape[1])
    _, distinct = np.unique(table @ np.cos(np.arange(table.shape[1])), return_index=True)
    sizes = np.hypot(1, np.linalg.norm(table[distinct], axis=1))
    directions = table[distinct] / sizes[:, None]
    coarse, rows = directions.astype(np.float32), sizes.argmin(keepdims=True)
    while True:
        sums = 1 / sizes[rows]
        root = cholesky(
            directions[rows] @ directions[rows].T + np.outer(sums, sums) + 1e-10 * np.eye(len(rows))
        )
        weights = sums * nnls(root, solve_triangular(root, sums, trans="T"), maxiter=10_000)[0]
        rows, weights = rows[weights > 0], weights[weights > 0] / weights.sum()
        error = weights @ table[distinct[rows]]
        yield distinct[rows], weights, float(np.linalg.norm(error))
        if (best := (coarse @ error.astype(np.float32)).argmin()) in rows:
            return
        rows = np.append(rows, best)
