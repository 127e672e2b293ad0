"""Scoring, comparing and ranking policies on a simulator, and how much to play for each."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nearsight.core.errors import InputError
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy
from nearsight.core.pool import Pool
from nearsight.core.results import Score
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run, child_seed, part_of
from nearsight.core.statistics import unbounded, unpaired_difference
from nearsight.core.streams import Budget, Stream
from nearsight.simulation.estimators import (
    ENOUGH_EPISODES,
    Effort,
    Estimator,
    episode_limit,
    estimator,
    steady_ending_score,
)
from nearsight.simulation.play import policy_streams
from nearsight.simulation.rollouts import UNLIMITED, Batch, Rates, play

# By default a score takes a second or a few. Work is counted in the next states that decisions look
# at, and never by the clock, so that the seed alone fixes the result.
_COMPILED_WORK, _PLAIN_WORK = 100_000_000, 20_000_000
_FEWEST_STEPS, _USUAL_STEPS, _MOST_STEPS = 20_000, 200_000, 4_000_000
# How many times the default budget may be played when the samples call for it.
_COMPILED_EXTENSION, _PLAIN_EXTENSION = 16, 8
# Training varies too, so a trial is not worth scoring as closely as the policy that is returned.
_TRIAL_SHARE = 0.2
# No episode is taken to be endless before this many steps, or twice the budget.
PATIENCE = 400_000
# Steps that are discounted below these add little to a ranking, and to a trial or a hurried score.
FADED, _NEARLY_NEGLIGIBLE = 0.01, 1e-4
# With fewer pairs than this, a difference gets no interval.
_FEWEST_PAIRS = 8
# The share of the time left that a score may take. If compiling took it all, there is still a
# least time, which buys a score worth having.
_TIME_SHARE, _LEAST_SECONDS, _SECONDS_TO_TIME = 0.7, 0.3, 0.05


def simulated_score(
    simulator: Simulator, policy: Policy | None, budget: Budget | None, run: Run
) -> Score:
    """Estimate what a policy earns from the start, by the run's objective."""
    return _scores(simulator, [policy], _effort(simulator, [policy], budget, run), run)[0]


def paired_scores(
    simulator: Simulator, policies: Sequence[Policy | None], budget: Budget | None, run: Run
) -> list[Score]:
    """Score two policies on common random numbers, and then the first less the second."""
    return _scores(simulator, policies, _effort(simulator, policies, budget, run), run)


def random_score(simulator: Simulator, beside: Score, run: Run) -> Score:
    """Score random play cheaply, to set beside another policy's score."""
    patience = max(_FEWEST_STEPS, 2 * beside.steps // max(beside.samples, 1))
    effort = Effort(steps=min(beside.steps, _FEWEST_STEPS), patience=patience)
    if counts_endings(simulator, run.objective):  # Random play ends soon, and may be slow.
        effort = replace(effort, episodes=_FEWEST_PAIRS, patience=_FEWEST_STEPS)
    rough = _scores(simulator, [None], effort, run)[0]
    is_unsettled = run.objective.is_average and rough.stderr is None
    if not is_unsettled or rough.mean < beside.mean - abs(beside.mean):
        return rough
    # Where random play lets a queue grow, a short run flatters it.
    most = min(beside.steps, affordable_steps(simulator, [None], run))
    return _scores(simulator, [None], replace(effort, most_steps=most), run)[0]


def _scores(
    simulator: Simulator, policies: Sequence[Policy | None], effort: Effort, run: Run
) -> list[Score]:
    is_pair = len(policies) == 2
    if counts_endings(simulator, run.objective) and not effort.episodes:
        counted = [_counted_score(simulator, one, effort, run) for one in policies]
        if any(counted):
            scores = [
                score or _scores(simulator, [one], effort, run)[0]
                for score, one in zip(counted, policies, strict=True)
            ]
            return [*scores, unpaired_difference(*scores)] if is_pair else scores
    players = [estimator(simulator, one, effort, run, paired=is_pair) for one in policies]
    size = min(one.first_size() for one in players)
    if is_pair and not (effort.episodes or run.objective.is_average):
        size = max(size, _FEWEST_PAIRS)
    while True:
        for index, one in enumerate(players):
            one.extend(size, part_of(run.progress, "playing", index, len(players)))
        if not _should_double(players, effort):
            break
        size *= 2
    scores = [one.score() for one in players]
    return [*scores, _difference(*players)] if is_pair else scores


def _should_double(players: Sequence[Estimator], effort: Effort) -> bool:
    first, *others = players
    # Half as much again is let through, since the first round's steps are only about the budget.
    if any(one.abandoned_after or 1.5 * one.steps > effort.most_steps for one in players):
        return False
    samples = [*(one.rows for one in players), *map(first.rows_less, others)]
    return any(map(first.needs_more_play, samples))


def _difference(new: Estimator, current: Estimator) -> Score:
    ours, theirs = new.score(), current.score()
    if ours.stderr is None or theirs.stderr is None:
        return unpaired_difference(ours, theirs)
    score = replace(new.score_of(new.rows_less(current)), steps=min(ours.steps, theirs.steps))
    return score if score.samples >= _FEWEST_PAIRS else unbounded(score)


def counts_endings(simulator: Simulator, objective: Objective) -> bool:
    """Whether episodes that are too long to play out can be scored by the rate of their endings."""
    return simulator.steady_endings and needs_endings(simulator, objective)


def needs_endings(simulator: Simulator, objective: Objective) -> bool:
    """Whether nothing but the simulator's own rules can bring an episode's total to an end."""
    return not objective.is_average and episode_limit(simulator, objective) is None


def _counted_score(
    simulator: Simulator, policy: Policy | None, effort: Effort, run: Run
) -> Score | None:
    """Score by counting endings, unless a tenth of the play shows enough whole episodes."""
    streams = policy_streams(simulator, policy, max_steps=None)

    def spend(steps: int, *path: int) -> Batch:
        seed, budget = child_seed(run.seed, 0, *path), Budget(steps=max(steps, 1))
        return play(streams, budget, discount=1, seed=seed, jobs=run.jobs, progress=run.progress)

    batch = spend(effort.steps // 10, 0, 0)
    if batch.episodes >= ENOUGH_EPISODES:
        return None
    batch.merge(spend(effort.steps - batch.steps, 0, 1))
    return steady_ending_score(batch)


def _effort(
    simulator: Simulator, policies: Sequence[Policy | None], budget: Budget | None, run: Run
) -> Effort:
    """Spend the user's budget as it is. Otherwise choose one by the work and the time left."""
    if budget is not None:
        effort = Effort(
            steps=budget.steps or simulator.eval_steps or _USUAL_STEPS, episodes=budget.episodes
        )
    elif run.is_trial:
        steps = usual_steps(simulator, policies[0], is_trial=True)
        effort = Effort(steps=steps, faded=_NEARLY_NEGLIGIBLE)
    else:
        effort = _within_time(simulator, policies, _default_effort(simulator, policies), run)
    if not needs_endings(simulator, run.objective) or simulator.steady_endings:
        return effort
    return replace(effort, patience=max(2 * effort.steps, PATIENCE))


def _default_effort(simulator: Simulator, policies: Sequence[Policy | None]) -> Effort:
    streams = [_some_stream(simulator, one) for one in policies]
    # A pair plays twice as long, because advice to switch must not overlook a rare loss.
    steps = simulator.eval_steps or len(policies) * min(map(_steps_for_the_work, streams))
    is_compiled = all(plays_compiled(simulator, one) for one in policies)
    extension = _COMPILED_EXTENSION if is_compiled else _PLAIN_EXTENSION
    return Effort(steps=steps, most_steps=0 if simulator.steady_endings else extension * steps)


def plays_compiled(simulator: Simulator, policy: Policy | None) -> bool:
    return bool(getattr(_some_stream(simulator, policy), "is_compiled", False))


def _steps_for_the_work(stream: Stream) -> int:
    looks = getattr(stream, "looks", 1)
    if getattr(stream, "is_compiled", False):
        return min(max(_COMPILED_WORK // looks, _USUAL_STEPS), _MOST_STEPS)
    return min(max(_PLAIN_WORK // looks, _FEWEST_STEPS), _USUAL_STEPS)


def usual_steps(simulator: Simulator, policy: Policy | None, *, is_trial: bool = False) -> int:
    """Return the steps of a moderate score, by which searches and choices measure their play."""
    steps = simulator.eval_steps or min(
        _steps_for_the_work(_some_stream(simulator, policy)), _USUAL_STEPS
    )
    return math.ceil(_TRIAL_SHARE * steps) if is_trial else steps


def _within_time(
    simulator: Simulator, policies: Sequence[Policy | None], effort: Effort, run: Run
) -> Effort:
    if (affordable := affordable_steps(simulator, policies, run)) == math.inf:
        return effort
    # A long run has earned a closer score than the default.
    steps = int(min(affordable, max(effort.steps, _MOST_STEPS)))
    most_steps = min(affordable, effort.most_steps)
    effort = Effort(steps=steps, most_steps=most_steps)
    is_hurried = steps < ENOUGH_EPISODES * (episode_limit(simulator, run.objective) or 0)
    return replace(effort, faded=_NEARLY_NEGLIGIBLE) if is_hurried else effort


def affordable_steps(simulator: Simulator, policies: Sequence[Policy | None], run: Run) -> float:
    """Return how many steps each of the policies can play in most of the time that is left."""
    if run.deadline == math.inf:
        return math.inf
    seconds_a_step = sum(1 / steps_per_second(simulator, one, run) for one in policies)
    return max(_TIME_SHARE * max(run.seconds_left, _LEAST_SECONDS) / seconds_a_step, 1)


def steps_per_second(simulator: Simulator, policy: Policy | None, run: Run) -> float:
    """Time a little play on one thread."""
    stream = _some_stream(simulator, policy, run.seed)
    getattr(stream, "is_compiled", None)  # A rule compiles when it is asked.
    stream.advance(1, 1)
    started, steps = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < _SECONDS_TO_TIME:
        steps += len(stream.advance(steps + 1, UNLIMITED).rewards)
    return steps / seconds


def _some_stream(simulator: Simulator, policy: Policy | None, seed: int = 0) -> Stream:
    length = simulator.max_steps or _FEWEST_STEPS
    return policy_streams(simulator, policy, max_steps=length, synchronised=True)(seed)


def episode_length(simulator: Simulator, policy: Policy | None, most: int, run: Run) -> int | None:
    """Play one episode as far as it counts in a ranking. Return None if it lasts `most` steps."""
    effort = Effort(steps=1, patience=most, faded=FADED)
    steps = estimator(simulator, policy, effort, run).rough_rates(1).steps
    return steps if steps < most else None


def sampled_returns(
    simulator: Simulator, policy: Policy, run: Run, *, window: int
) -> Iterator[float]:
    """Yield the returns of episodes or, for an average, the means of `window` steps of one run.

    It may go on for ever, and calls `run.progress` so that it can be stopped.
    """
    effort = _effort(simulator, [policy], Budget(steps=1), run)
    return estimator(simulator, policy, effort, run).samples(window)


def rough_rates(
    simulator: Simulator, policy: Policy | None, steps: int, run: Run, *, length: int = 0
) -> Rates:
    """Play about so many steps on one thread, to rank policies that are given the same seed.

    An episode is cut off well past both `steps` and the usual `length` of one, and counts with
    what it has earned. So a policy that never ends takes little longer than the others.
    """
    if counts_endings(simulator, run.objective):
        streams = policy_streams(simulator, policy, max_steps=None, synchronised=True)
        batch = play(streams, Budget(steps=steps), discount=1, seed=run.seed, progress=run.progress)
        return Rates(batch.earned, batch.episodes + 1, batch.steps)
    effort = Effort(steps=steps, patience=2 * max(steps, length), faded=FADED)
    return estimator(simulator, policy, effort, run, paired=True).rough_rates(steps)


def tolerant_rates(
    simulator: Simulator, policy: Policy, steps: int, run: Run, *, length: int = 0
) -> Rates:
    """Like `rough_rates`, for a half-trained policy. If its states overflow, it ranks last."""
    try:
        with np.errstate(all="ignore"):
            return rough_rates(simulator, policy, steps, run, length=length)
    except (InputError, ArithmeticError):
        return Rates(-math.inf, 1, 0)


def best_policy(
    simulator: Simulator, policies: Sequence[Policy], steps: int, run: Run
) -> tuple[int, int]:
    """Find the best by successive halving. Return its position, and the steps played.

    These are about `steps`. The last policy is the solver's own answer: it is never dropped early,
    and it wins a tie.
    """
    last, length = len(policies) - 1, 0
    if not counts_endings(simulator, run.objective):
        most = max(steps, PATIENCE if run.deadline == math.inf else 0)
        length = episode_length(simulator, policies[last], most, run) or 0
    # Each contender needs whole episodes, so only a spread of them can play if those are long.
    contenders = min(max(steps // max(length, 1), 2), len(policies))
    ranking = np.linspace(last, 0, contenders).round().astype(int).tolist()
    rounds, totals = math.ceil(math.log2(contenders)), np.zeros((len(policies), 3))

    def play_round(number: int, share: int) -> None:
        def rates(position: int) -> Rates:
            own = replace(run, seed=child_seed(run.seed, number), progress=pool.checkpoint)
            rate = rough_rates if position == last else tolerant_rates
            return rate(simulator, policies[position], share, own, length=length)

        def report() -> None:
            run.progress("choosing an iterate", number / rounds)

        with Pool(run.jobs, report=report) as pool:
            for position, found in zip(ranking, pool.map(rates, ranking), strict=True):
                totals[position] += found
                if not run.seconds_left:
                    break

    for number in range(rounds):
        play_round(number, max(steps // (rounds * len(ranking)), 1))
        played = [one for one in ranking if totals[one].any()]
        ranking = sorted(played, key=lambda one: (Rates(*totals[one]).mean, one), reverse=True)
        if not run.seconds_left:
            break
        ranking = list(dict.fromkeys([*ranking[: math.ceil(len(ranking) / 2)], last]))
    return ranking[0], length + int(totals[:, -1].sum())
