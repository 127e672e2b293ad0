"""A log, on which a policy is scored by rows that it did not learn from."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from nearsight.core.aliases import Bools
from nearsight.core.checks import check_count, check_positive
from nearsight.core.errors import InputError
from nearsight.core.iterates import Iterations
from nearsight.core.labels import show
from nearsight.core.log import Log
from nearsight.core.notes import note
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy
from nearsight.core.results import Comparison, Point, Score, Solution, Trial, Tuning, point_of
from nearsight.core.solver import Fit, Run, Solver, no_progress
from nearsight.core.statistics import compared
from nearsight.exact.backups import SMALL_STATES
from nearsight.exact.graphs import end_components
from nearsight.exact.solver import ExactSolver
from nearsight.learners.action_values.solver import ActionValueSolver
from nearsight.learners.driver import Training, trained
from nearsight.learners.features.binding import ACTION_VALUE_SOLVERS
from nearsight.logs.counts import Counts, Tally, with_self_loops, without_unknown_states
from nearsight.logs.cross_validation import (
    CrossValidation,
    cross_fitted,
    unrecorded_states,
    whole_log_scores,
)
from nearsight.logs.held_out import FEWEST_ROWS, FOLDS, Evaluator
from nearsight.logs.markov import check_markov
from nearsight.logs.pessimism import noise_of, rarity_penalties, unknown_state_costs
from nearsight.logs.provenance import log_fingerprint
from nearsight.search import cross_validated
from nearsight.search.cross_validated import NestedChoice, Preference
from nearsight.search.space import Space
from nearsight.tasks.axes import USUAL_PENALTY, CountPenalty
from nearsight.tasks.final_rewards import bound_to_function, bound_to_states
from nearsight.tasks.registry import new_solver
from nearsight.tasks.task import Job, Task

# Finer steps than these allow would only chase the noise in the held-out scores.
TRIALS, TRIALS_PER_SETTING = 18, 12
# A trial takes time in proportion to the log's distinct transitions, so a large log gets fewer.
MOVES_IN_ALL_TRIALS = 100_000_000
# A small log is split several times, which steadies the scores; less often for slower solvers.
EXACT_REPEATS, APPROXIMATE_REPEATS = 8, 2
# Pairs that never led to an ending are taken to be safe if so many would have been expected.
EXPECTED_ENDINGS = 3
NEARLY_ONE = 1 - 1e-5
SWEPT_STATES = 200


@dataclass(frozen=True, kw_only=True, eq=False)
class LogTask(Task):
    problem: Log
    _validations: dict[tuple[int, int], CrossValidation] = field(default_factory=dict, init=False)
    settings: ClassVar = {
        "min_count": check_count,
        "count_penalty": partial(check_positive, or_zero=True),
    }

    def opened(self) -> Self:
        log, task = self.problem, self._maximising()
        if log.states is None:
            objective = bound_to_function(self.objective)
        else:
            ended = ~_reached(log) & (np.bincount(log.origins, minlength=len(log.states)) == 0)
            objective = bound_to_states(self.objective, log, ended)
        task = replace(task, objective=objective)
        check_markov(task.problem, objective)
        if objective.is_average:
            _check_long_run(task.counts)
        return task

    @cached_property
    def counts(self) -> Counts:
        log, counts = self.problem, Tally(self.problem).count()
        if log.states is not None and not counts.tally.left.all():
            _note_states_never_left(counts, self.objective)
        return counts

    def default_solver(self, *, has_features: bool = False) -> Solver:
        return new_solver("lspi") if has_features or self.problem.states is None else ExactSolver()

    def iterations(self, solver: Solver, run: Run) -> Iterations:
        return iterations_on(self.counts, solver, run)

    def score(self, policy: Policy, run: Run) -> Score:
        return whole_log_scores(self._evaluator, [policy], run)[0]

    def compare(self, new: Policy, current: Policy | None, run: Run) -> Comparison:
        ours, theirs, improvement = whole_log_scores(self._evaluator, [new, current], run)
        return compared(ours, theirs, improvement, run.discount)

    def finish(self, solver: Solver, training: Training, fit: Fit | None = None) -> Solution:
        """Mark the policy, so that these rows are never taken for a fair test of it."""
        found = super().finish(solver, training, fit)
        if found.policy is None:
            return found
        return replace(found, policy=found.policy.with_learned_from(log_fingerprint(self.counts)))

    def assess(self, solver: Solver, fit: Fit, policy: Policy, run: Run) -> dict[str, Any]:
        """The score is that of the same solver, cross-fitted. A search has done that."""
        is_labelled = self.problem.states is not None
        facts = {"coverage": self.counts.coverage(min_count(run)) if is_labelled else None}
        if run.role == "winner" or len(self.problem) < FEWEST_ROWS:
            return facts
        validation = self._validation(solver, run)
        policies = [one.policy for one in validation.fits(partial(fit_on_folds, solver), run)]
        if any(one is None for one in policies):
            note("there is no held-out score, because the solver diverged on a part of the log")
            return facts
        return facts | cross_fitted(validation, policies, policy, run)._as_fields()

    def against_current(self, solver: Solver, policy: Policy, run: Run) -> None:
        """`assess` and `decide` have compared the policies of the folds."""

    def before_search(self, solver: Solver, run: Run) -> Run:
        self._validation(solver, run)
        unrecorded_states(self._evaluator, run.current)
        return run

    def predicted_discount(self, solver: Solver, run: Run, weight: float | None) -> None:
        return None

    def usual_trials(self, space: Space) -> int:
        departures = space.variants_per_discount - 1
        affordable = max(MOVES_IN_ALL_TRIALS // max(self.counts.moves.nnz, 1), 2 * TRIALS)
        return min(TRIALS + TRIALS_PER_SETTING * departures, affordable)

    def trial(self, solver: Solver, run: Run) -> Trial:
        ended = partial(Trial, planning_discount=run.planning_discount, seed=run.seed, score=None)
        if needs_an_ending(solver, run):
            try:
                trained(partial(self.iterations, solver), run)
            except InputError as unbounded:
                return ended(status="diverged", message=str(unbounded))
        status, scores = self._validation(solver, run).scores(partial(fit_on_folds, solver), run)
        if scores is None:
            return ended(status=status)
        return ended(status=status, score=float(np.mean(scores)), fold_scores=tuple(scores))

    def decide(self, searched: Tuning, job: Job, space: Space) -> Tuning:
        preference = Preference(space, self._cautious_candidate(space))
        validation = self._validation(job.solver, job.run)
        scores = cross_validated.fold_scores(searched)
        nested = NestedChoice(
            learn=partial(_candidate_policy, job),
            run=job.run,
            validation=validation,
            preference=preference,
            scores=scores,
        )
        found = cross_validated.judged_on_folds(searched, nested)
        if found.verdict == "keep":
            scores = cross_validated.at_discount(scores, found.discount)
        winner = None
        if self.problem.states is not None:
            winner = self._whole_log_policy(job, point_of(found))
            is_doubtful = found.gain is not None and found.gain.interval[0] <= 0
            # Schedules compare equal if their first steps do.
            is_doubtful &= self.objective.steps is None
            if is_doubtful and winner == self._whole_log_policy(job, space.baseline):
                found = cross_validated.as_baseline(found)
        fair = cross_fitted(validation, nested.policies(scores), winner, job.run)._as_fields()
        score = fair.pop("score")
        return cross_validated.with_score(replace(found, **fair), score)

    def without(self, searched: Tuning, winner: Tuning) -> Tuning:
        return cross_validated.struck_out(searched, winner)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.counts, self.objective)

    def _validation(self, solver: Solver, run: Run) -> CrossValidation:
        repeats = EXACT_REPEATS if isinstance(solver, ExactSolver) else APPROXIMATE_REPEATS
        if (key := (repeats, run.seed)) not in self._validations:
            self._validations[key] = CrossValidation(
                self._evaluator, seed=run.seed, most_repeats=repeats
            )
        return self._validations[key]

    def _whole_log_policy(self, job: Job, point: Point) -> Policy | None:
        solver, run = job.planned(point, job.run.seed)
        return trained(partial(self.iterations, solver), run).policy

    def _cautious_candidate(self, space: Space) -> Point | None:
        """Return what is likely to be best for a labelled log as thin as this one."""
        if self.problem.states is None:
            return None
        penalties = {one.name: USUAL_PENALTY for one in space.axes if isinstance(one, CountPenalty)}
        reliability = noise_of(self.counts, self.objective).reliability
        return Point.of(space.discount * reliability, penalties)


def _reached(log: Log) -> Bools:
    """Mark the labelled states from which some episode could have gone on."""
    return np.bincount(log.destinations[~log.terminated], minlength=len(np.asarray(log.states))) > 0


def min_count(run: Run) -> int:
    return int(run.settings.get("min_count", 1))


def iterations_on(counts: Counts, solver: Solver, run: Run) -> Iterations:
    """A solver of models gets the model of the counts."""
    is_labelled, is_exact = counts.tally.points is None, isinstance(solver, ExactSolver)
    able = (ActionValueSolver, ExactSolver) if is_labelled else ActionValueSolver
    if not isinstance(solver, able):
        raise InputError(
            f"the {solver._name} solver cannot look ahead in this log; {ACTION_VALUE_SOLVERS}"
        )
    least, penalty, objective = min_count(run), run.settings.get("count_penalty"), run.objective
    if isinstance(solver, ActionValueSolver) and not is_labelled:
        if least > 1 or penalty:
            name = "count_penalty" if penalty else "min_count"
            raise InputError(
                f"{name} counts labelled states, and the log's are vectors; leave it out"
            )
        return solver._on_vectors(counts, run)
    goes_on = objective.is_average or (run.is_relative and not is_exact)
    costs = penalty * rarity_penalties(counts, objective) * counts.visits if penalty else 0.0
    if not goes_on:
        costs = costs + unknown_state_costs(counts, objective, run.planning_discount)
    counts = replace(
        without_unknown_states(counts) if goes_on else counts, rewards=counts.rewards - costs
    )
    if isinstance(solver, ActionValueSolver):
        return solver._on_counts(counts, least, run)
    model = counts.model(least)
    if objective.final_rewards is not None:
        model = with_self_loops(model)
    return solver._on_model(model, run)


def fit_on_folds(solver: Solver, counts: Counts, run: Run, folds: int = FOLDS - 1) -> Fit:
    """Learn from the counts of so many folds, with `min_count` scaled down to their share."""
    least = -(-min_count(run) * folds // FOLDS)
    run = replace(run, settings={**run.settings, "min_count": least})
    # At these sizes auto saves loading kernels by dense solves, which does not pay over many.
    middling = SWEPT_STATES < len(counts.tally.states) <= SMALL_STATES
    first, is_swept = solver, middling and not run.is_relative
    if is_swept and isinstance(solver, ExactSolver) and solver.method == "auto":
        first = replace(solver, method="modified-policy-iteration")
    try:
        return trained(partial(iterations_on, counts, first), run)
    except InputError:
        if not needs_an_ending(solver, run):
            raise
    # Holding rows out has closed a loop, which has no total at discount 1, and is slow to sweep.
    weight = NEARLY_ONE if run.lookahead_weight == 1 else run.lookahead_weight
    nearly = replace(run, planning_discount=NEARLY_ONE, lookahead_weight=weight)
    return trained(partial(iterations_on, counts, solver), nearly)


def needs_an_ending(solver: Solver, run: Run) -> bool:
    """Whether a loop that pays would leave the solver with no optimum to find."""
    return run.planning_discount == 1 and isinstance(solver, ExactSolver) and not run.is_relative


def _candidate_policy(job: Job, point: Point, counts: Counts, folds: int) -> Policy | None:
    solver, run = job.planned(point, job.run.seed)
    run = replace(run, progress=no_progress, deadline=math.inf, role="trial")
    return fit_on_folds(solver, counts, run, folds).policy


def _note_states_never_left(counts: Counts, objective: Objective) -> None:
    tally = counts.tally
    if (ends := tally.states[tally.absorbing & _reached(tally.log)]).size:
        fate = (
            "count as terminal"
            if objective.final_rewards is None
            else "earn only their final rewards"
        )
        note(f"these states of the log are reached but never left, and {fate}: {show(ends)}")
    if (unknown := tally.states[counts.unknown]).size:
        fate = (
            "go on as its other states do"
            if objective.is_average
            else "be no better than its worst state, or than an ending"
        )
        note(
            f"the log does not show what follows these states, so they are taken to {fate}: "
            f"{show(unknown)}; if episodes end there, add a terminated column"
        )


def _check_long_run(counts: Counts) -> None:
    """Refuse the average reward if every policy would end, and so average 0."""
    tally = counts.tally
    endings = counts.endings + (counts.moves @ tally.absorbing if tally.points is None else 0)
    if not endings.any():
        return
    if tally.points is None:
        endless = counts.visits[
            end_components(without_unknown_states(counts).model(), endings == 0)[1]
        ].sum()
        expected = endless * endings.sum() / len(tally.log)
        if expected < min(EXPECTED_ENDINGS, endings.sum() / 4):
            raise InputError(
                "the episodes of this log end sooner or later whatever is done, so every policy's "
                "long-run average is 0; to value whole episodes, give a discount instead, such as "
                "--discount 0.95 or --discount 1 (discount= in Python)"
            )
    note(
        "the log has endings, and by the average reward every step after one earns 0; "
        "to value whole episodes, give a discount instead"
    )
