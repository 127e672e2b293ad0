"""Setting any solver to learn from the counts of a log, or of a part of one."""

from dataclasses import replace
from functools import partial

from nearsight.core.errors import InputError
from nearsight.core.iterates import Course
from nearsight.core.objectives import Average, Horizon
from nearsight.core.solver import Fit, Run, Solver
from nearsight.exact.exact_solver import ExactSolver
from nearsight.exact.launch import SMALL_STATES
from nearsight.learners.action_solver import ActionValueSolver
from nearsight.learners.driver import trained
from nearsight.learners.state_values import ACTION_VALUE_SOLVERS
from nearsight.logs.caution import penalised
from nearsight.logs.counts import Counts
from nearsight.logs.folds import FOLDS
from nearsight.logs.planning import continued, waiting

NEARLY_ONE = 1 - 1e-5
SWEPT_STATES = 200


def min_count(run: Run) -> int:
    return int(run.settings.get("min_count", 1))


def course_on(counts: Counts, solver: Solver, run: Run) -> Course:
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
    if penalty:
        counts = penalised(counts, objective, penalty)
    if isinstance(objective, Average) or (run.is_relative and not is_exact):
        counts = continued(counts)
    if isinstance(solver, ActionValueSolver):
        return solver._on_counts(counts, least, run)
    model = counts.model(least)
    if isinstance(objective, Horizon) and objective.final_rewards is not None:
        model = waiting(model)
    return solver._on_model(model, run)


def fit_on_folds(solver: Solver, counts: Counts, run: Run, folds: int = FOLDS - 1) -> Fit:
    """Learn from so many folds, leaving out about the pairs that the whole log would."""
    least = -(-min_count(run) * folds // FOLDS)
    run = replace(run, settings={**run.settings, "min_count": least})
    # At these sizes auto saves loading kernels by dense solves, which does not pay over many.
    middling = SWEPT_STATES < len(counts.tally.states) <= SMALL_STATES
    first, is_swept = solver, middling and not run.is_relative
    if is_swept and isinstance(solver, ExactSolver) and solver.method == "auto":
        first = replace(solver, method="modified-policy-iteration")
    try:
        return trained(partial(course_on, counts, first), run)
    except InputError:
        if not needs_an_ending(solver, run):
            raise
    # Holding rows out has closed a loop, which has no total at discount 1, and is slow to sweep.
    weight = NEARLY_ONE if run.lookahead_weight == 1 else run.lookahead_weight
    nearly = replace(run, planning_discount=NEARLY_ONE, lookahead_weight=weight)
    return trained(partial(course_on, counts, solver), nearly)


def needs_an_ending(solver: Solver, run: Run) -> bool:
    """Whether a loop that pays would leave the solver with no optimum to find."""
    return run.planning_discount == 1 and isinstance(solver, ExactSolver) and not run.is_relative
