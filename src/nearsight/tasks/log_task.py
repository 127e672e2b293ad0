"""A log, on which a policy is scored by rows that it did not learn from."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from nearsight.core.aliases import Bools
from nearsight.core.checks import check_count, check_positive
from nearsight.core.errors import InputError
from nearsight.core.iterates import Course
from nearsight.core.labels import show
from nearsight.core.log import Log
from nearsight.core.notes import note
from nearsight.core.objectives import Average, Horizon
from nearsight.core.policy import Policy
from nearsight.core.results import Comparison, Score
from nearsight.core.search_results import Settings, Tuning
from nearsight.core.solver import Fit, Run, Solver
from nearsight.core.statistics import compared
from nearsight.exact.exact_solver import ExactSolver
from nearsight.learners.driver import trained
from nearsight.logs.caution import noise_of
from nearsight.logs.counts import Counts, Tally
from nearsight.logs.cross_validation import CrossValidation
from nearsight.logs.estimates import cross_fitted, unrecorded_states, whole_log_scores
from nearsight.logs.held_out import FEWEST_ROWS, Evidence
from nearsight.search.space import Point, Space
from nearsight.search.trials import Outcome
from nearsight.tasks import fold_verdict
from nearsight.tasks.axes.count_penalty import USUAL_PENALTY, CountPenalty
from nearsight.tasks.final_rewards import bound_to_function, bound_to_states
from nearsight.tasks.fold_choice import NestedChoice, Preference
from nearsight.tasks.job import Job
from nearsight.tasks.log_learning import course_on, fit_on_folds, min_count, needs_an_ending
from nearsight.tasks.registry import new_solver
from nearsight.tasks.task import Task

# Finer steps than these allow would only chase the noise in the held-out scores.
TRIALS, TRIALS_PER_SETTING = 18, 12
# A trial takes time in proportion to the log's distinct transitions, so a large log gets fewer.
MOVES_IN_ALL_TRIALS = 100_000_000
# A small log is split several times, which steadies the scores; less often for slower solvers.
EXACT_REPEATS, APPROXIMATE_REPEATS = 8, 2


@dataclass(frozen=True, kw_only=True, eq=False)
class LogTask(Task):
    problem: Log
    _validations: dict[tuple[int, int], CrossValidation] = field(default_factory=dict, init=False)
    settings: ClassVar = {
        "min_count": check_count,
        "count_penalty": partial(check_positive, or_zero=True),
    }

    def opened(self) -> Self:
        log = self.problem
        if isinstance(self.objective, Average) and log.terminated.any():
            note(
                "the log has endings, and by the average reward every step after one earns 0; "
                "to value whole episodes, give a discount instead"
            )
        if log.states is None:
            objective = bound_to_function(self.objective)
        else:
            ended = ~_reached(log) & (np.bincount(log.origins, minlength=len(log.states)) == 0)
            objective = bound_to_states(self.objective, log, ended)
        return replace(self._maximising(), objective=objective)

    @cached_property
    def counts(self) -> Counts:
        log, tally = self.problem, Tally(self.problem)
        if log.states is not None and (unknown := log.states[_reached(log) & ~tally.left]).size:
            fate = "count as terminal"
            if isinstance(self.objective, Average):
                fate = "are taken to go on as its other states do"
            elif isinstance(self.objective, Horizon) and self.objective.final_rewards is not None:
                fate = "earn nothing more but their final rewards"
            note(
                f"{unknown.size:,} of the log's states are reached but never left, and {fate}: "
                f"{show(unknown)}"
            )
        return tally.count()

    def default_solver(self, *, has_features: bool = False) -> Solver:
        return new_solver("lspi") if has_features or self.problem.states is None else ExactSolver()

    def course(self, solver: Solver, run: Run) -> Course:
        return course_on(self.counts, solver, run)

    def score(self, policy: Policy, run: Run) -> Score:
        return whole_log_scores(self._evidence, [policy], run)[0]

    def compare(self, new: Policy, current: Policy | None, run: Run) -> Comparison:
        ours, theirs, improvement = whole_log_scores(self._evidence, [new, current], run)
        return compared(ours, theirs, improvement, run.discount)

    def assess(self, solver: Solver, fit: Fit, policy: Policy, run: Run) -> dict[str, Any]:
        """The score is that of the same solver, cross-fitted. A search has done that."""
        object.__setattr__(policy, "_learned_from", self.counts.checksum)
        is_labelled = self.problem.states is not None
        facts = {"coverage": self.counts.coverage(min_count(run)) if is_labelled else None}
        if run.role == "winner" or len(self.problem) < FEWEST_ROWS:
            return facts
        validation = self._validation(solver, run)
        policies = [one.policy for one in validation.fits(partial(fit_on_folds, solver), run)]
        if any(one is None for one in policies):
            note("there is no held-out score, because the solver diverged on a part of the log")
            return facts
        return facts | _fields(cross_fitted(validation, policies, policy, run))

    def against_current(self, solver: Solver, policy: Policy, run: Run) -> None:
        """`assess` and `decide` have compared the policies of the folds."""

    def before_search(self, solver: Solver, run: Run) -> Run:
        self._validation(solver, run)
        unrecorded_states(self._evidence, run.current)
        return run

    def predicted_discount(self, solver: Solver, run: Run, weight: float | None) -> None:
        return None

    def usual_trials(self, space: Space) -> int:
        departures = len(space.first_variants(space.discount / 2)) - 1
        affordable = max(MOVES_IN_ALL_TRIALS // max(self.counts.moves.nnz, 1), 2 * TRIALS)
        return min(TRIALS + TRIALS_PER_SETTING * departures, affordable)

    def trial(self, solver: Solver, run: Run) -> Outcome:
        if needs_an_ending(solver, run):
            try:
                trained(partial(self.course, solver), run)
            except InputError as unbounded:
                return Outcome("diverged", None, message=str(unbounded))
        status, scores = self._validation(solver, run).scores(partial(fit_on_folds, solver), run)
        if scores is None:
            return Outcome(status, None)
        return Outcome(status, float(np.mean(scores)), fold_scores=scores)

    def decide(self, searched: Tuning, job: Job, space: Space) -> Tuning:
        preference = Preference(space, self._cautious_candidate(space))
        validation = self._validation(job.solver, job.run)
        scores = fold_verdict.fold_scores(searched)
        nested = NestedChoice(job=job, validation=validation, preference=preference, scores=scores)
        found = fold_verdict.judged_on_folds(searched, preference, nested.earned)
        if found.verdict == "keep":
            scores = fold_verdict.at_discount(scores, found.discount)
        winner = None
        if self.problem.states is not None:
            winner = self._whole_log_policy(job, found.planning_discount, found.settings)
            is_doubtful = found.gain is not None and found.gain.interval[0] <= 0
            # Schedules compare equal if their first steps do.
            is_doubtful &= not isinstance(self.objective, Horizon)
            if is_doubtful and winner == self._whole_log_policy(job, found.discount, {}):
                found = fold_verdict.as_baseline(found)
        fair = _fields(cross_fitted(validation, nested.policies(scores), winner, job.run))
        score = fair.pop("score")
        return fold_verdict.with_score(replace(found, **fair), score)

    def without(self, searched: Tuning, winner: Tuning) -> Tuning:
        return fold_verdict.struck_out(searched, winner)

    @cached_property
    def _evidence(self) -> Evidence:
        return Evidence(self.counts, self.objective, borrows=True)

    def _validation(self, solver: Solver, run: Run) -> CrossValidation:
        repeats = EXACT_REPEATS if isinstance(solver, ExactSolver) else APPROXIMATE_REPEATS
        if (key := (repeats, run.seed)) not in self._validations:
            self._validations[key] = CrossValidation(
                self._evidence, seed=run.seed, most_repeats=repeats
            )
        return self._validations[key]

    def _whole_log_policy(self, job: Job, discount: float, settings: Settings) -> Policy | None:
        solver, run = job.planned(discount, settings, job.run.seed)
        return trained(partial(self.course, solver), run).policy

    def _cautious_candidate(self, space: Space) -> Point | None:
        """Return what is likely to be best for a labelled log as thin as this one."""
        if self.problem.states is None:
            return None
        penalties = {one.name: USUAL_PENALTY for one in space.axes if isinstance(one, CountPenalty)}
        reliability = noise_of(self.counts, self.objective).reliability
        return Point.of(space.discount * reliability, penalties)


def _fields(found: Comparison) -> dict[str, Any]:
    """Return a comparison as a `Solution` or a `Tuning` holds it."""
    shared = {name: getattr(found, name) for name in ("current", "improvement", "advice")}
    return {"score": found.new, **shared}


def _reached(log: Log) -> Bools:
    """Mark the labelled states from which some episode could have gone on."""
    return np.bincount(log.destinations[~log.terminated], minlength=len(np.asarray(log.states))) > 0
