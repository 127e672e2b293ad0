"""Policy search on a simulator: where it starts, what it may spend, and whether it is kept."""

import math
import time
import zlib
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from nearsight.core.errors import InputError
from nearsight.core.notes import note
from nearsight.core.policy import Policy
from nearsight.core.results import Found, Polishing, Score
from nearsight.core.solver import FIRST_SHARE, MAIN_SHARE, SIDE_SHARE, Run, child_seed
from nearsight.core.statistics import compared, exact_score
from nearsight.learners.policy_search.evolution import (
    GenerationJournal,
    GenerationRunner,
    search_parameters,
)
from nearsight.learners.policy_search.weights import (
    SHORTEST_RUN,
    PolicyScores,
    has_weights,
    search_directions,
)
from nearsight.simulation.scoring import steps_per_second, usual_steps
from nearsight.tasks.simulator_task import SimulatorTask
from nearsight.tasks.task import Job, Task

# These are multiples of the steps that a policy is scored on.
_BUDGET, _LEAST_EFFORT, _FIRST_COMPARISON = 10, 0.001, 0.25
# The last comparison gives each policy this share of the search's steps.
_COMPARISON_SHARE = 0.05
# Seeds lie on a path that neither learning nor scoring takes.
_PATH = (0, 9)
_STARTING, _DIRECTING, _SEARCHING, _COMPARING = range(4)


def before_polishing(job: Job) -> Job:
    """Refuse, before any training, a job that cannot be polished, and leave it the time to be."""
    if not isinstance(job.task, SimulatorTask):
        raise InputError("polish plays its candidates, so it needs a simulator; leave it out")
    if getattr(job.solver, "regressor", None) is not None:
        raise InputError("polish varies linear weights, and a regressor has none; leave one out")
    return replace(job, run=job.run.within(FIRST_SHARE))


def polished(
    found: Found,
    task: Task,
    run: Run,
    *,
    executor: Executor | None = None,
    journal: GenerationJournal | None = None,
) -> Found:
    """Search on the weights of a result's policy, and keep the policy that wins on fresh seeds.

    Given a deadline, it takes all the time that is left.
    """
    if (learned := found.policy) is None:
        return found
    if not has_weights(learned):
        note(f"polish was skipped, because a {type(learned).__name__} has no weights to vary")
        return found
    if run.current is not None:
        run = run.within(1 - SIDE_SHARE)
    started, run = time.monotonic(), replace(run, seed=child_seed(run.seed, *_PATH))
    scoring = (task.budget and task.budget.steps) or usual_steps(task.problem, learned)
    playing = replace(run.for_worker(), current=None)
    scores = _from_the_start(PolicyScores.of_weights(task.problem, learned, playing), scoring, run)
    if scores.policy is run.current:  # Each stage of a search needs seeds of its own.
        start: Any = scores.policy
        run = replace(run, seed=child_seed(run.seed, zlib.crc32(start.weights.tobytes())))
    candidate, runner = _searched(scores, scoring, run, executor, journal)
    steps = max(_COMPARISON_SHARE * runner.steps, scoring)
    after, before, improvement = _compared(scores, candidate, steps, run, _COMPARING)
    report = Polishing(
        before=before,
        after=after,
        improvement=improvement,
        kept=compared(after, before, improvement, run.discount).advice == "switch",
        by_splitting=scores.can_split,
        generations=runner.generations,
        steps=runner.steps + before.steps + after.steps,
        seconds=time.monotonic() - started,
    )
    policy = candidate if report.kept else scores.policy
    found = _with_policy(found, policy, report)
    if task.budget is not None and task.budget.episodes:
        found = replace(found, score=task.score(policy, run))
    return _beside_the_start(found, report) if scores.policy is run.current else found


def _with_policy(found: Found, policy: Any, report: Polishing) -> Found:
    if policy is not found.policy:  # What was said of the learned policy no longer holds.
        found = replace(found, advice=None, warning=None)
    steps = found.steps + report.steps
    found = replace(found, policy=policy, score=report.score, steps=steps, polishing=report)
    weight = getattr(policy, "lookahead_weight", found.lookahead_weight)
    return replace(found, weights=policy.weights.ravel(), lookahead_weight=weight)


def _beside_the_start(found: Found, report: Polishing) -> Found:
    """The search began from current practice, so the two have been compared already."""
    if report.kept:
        return replace(
            found, current=report.before, improvement=report.improvement, advice="switch"
        )
    return replace(found, current=report.before, improvement=exact_score(0.0), advice="stay")


def _from_the_start(learned: PolicyScores, scoring: int, run: Run) -> PolicyScores:
    """Carry on from a current policy of the same features, unless learning has surely beaten it."""
    current = run.current
    if current is None or not _are_alike(current, learned.policy):
        return learned
    hurried = run.within(SIDE_SHARE)
    *_, gain = _compared(learned, current, _FIRST_COMPARISON * scoring, hurried, _STARTING)
    if gain.interval[1] < 0:
        return learned
    return PolicyScores.of_weights(learned.simulator, current, learned.run)


def _are_alike(one: Policy, other: Policy) -> bool:
    """Features that are fitted to play differ from run to run, so only their kind is compared."""

    def kind(policy: Any) -> Any:
        features = getattr(policy, "features", None)
        return features if isinstance(features, str) else type(features), policy.weights.shape

    return has_weights(one) and kind(one) == kind(other)


def _searched(
    scores: PolicyScores,
    scoring: int,
    run: Run,
    executor: Executor | None,
    journal: GenerationJournal | None,
) -> tuple[Policy, GenerationRunner]:
    directions = search_directions(
        scores.simulator, scores.policy, child_seed(run.seed, _DIRECTING)
    )
    with GenerationRunner(
        scores,
        steps=_BUDGET * scoring if run.deadline == math.inf else math.inf,
        seconds=MAIN_SHARE * run.seconds_left,
        jobs=run.jobs,
        executor=executor,
        journal=journal,
        progress=run.progress,
    ) as runner:
        weights = search_parameters(
            runner,
            scores.policy.weights.ravel(),
            directions,
            effort=max(int(_LEAST_EFFORT * scoring), SHORTEST_RUN),
            seed=child_seed(run.seed, _SEARCHING),
        )
    return scores.variant(weights), runner


def _compared(scores: PolicyScores, rival: Policy, steps: float, run: Run, use: int) -> list[Score]:
    if run.deadline < math.inf:
        # Each policy has a fifth of the time at the pace of plain play, which splitting halves.
        steps = min(steps, steps_per_second(scores.simulator, rival, run) * run.seconds_left / 5)
    return scores.compared(rival, max(int(steps), 1), run.staged("comparing", use))
