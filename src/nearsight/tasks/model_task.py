"""A model, on which every score is exact."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError
from nearsight.core.iterates import Chooser, Iterate, Iterations, ModelSolver
from nearsight.core.measures import parts_of
from nearsight.core.model import Model
from nearsight.core.objectives import Objective, check_timed
from nearsight.core.policy import Policy, TabularPolicy, policy_from_rows, rows_of_policy
from nearsight.core.results import Comparison, Score, Solution, solution_of
from nearsight.core.schedule import over_steps
from nearsight.core.solver import Fit, Run, Solver
from nearsight.core.statistics import TIE, compared, exact_score
from nearsight.exact.backups import greedy
from nearsight.exact.bellman import Bellman
from nearsight.exact.continuous_time import discrete_equivalent, step_discount
from nearsight.exact.evaluation import exact_measures, objective_values, score_of_values
from nearsight.exact.horizon import solve_horizon
from nearsight.exact.solver import ExactSolver, default_tolerance
from nearsight.learners.driver import Training
from nearsight.models.durations import in_continuous_time
from nearsight.tasks.final_rewards import bound_to_states
from nearsight.tasks.registry import new_solver
from nearsight.tasks.task import Task, check_weights, note_unplayed

# On a model, the values that these fit do not depend on the lookahead weight.
_FIT_WITHOUT_WEIGHT = ("fitted-value-iteration", "lambda-policy-iteration")


class ModelTask(Task):
    problem: Model

    def opened(self) -> Self:
        task = self._maximising()
        for name in self.objective.measures:
            parts_of(name, self.problem.measures)
        objective = bound_to_states(self.objective, self.problem, self.problem.terminal)
        return replace(task, objective=objective)

    def default_solver(self, *, has_features: bool = False) -> Solver:
        return new_solver("fitted-value-iteration") if has_features else ExactSolver()

    def iterations(self, solver: Solver, run: Run) -> Iterations:
        if not isinstance(solver, ModelSolver):
            raise InputError(
                f"{solver._name} learns by playing a simulator; for a model, leave it out"
            )
        for unit in ("episodes", "steps"):
            if getattr(solver, unit, None) is not None:
                note_unplayed(unit)
        if run.current is not None and run.warm_start is None and run.planning_discount < 1:
            has_horizon = self.objective.steps is not None
            planned = Objective(discount=run.planning_discount)
            first = over_steps(self.problem, run.current, 1 if has_horizon else None)
            run = replace(
                run, warm_start=objective_values(self.problem, first, planned, run.jobs)[0]
            )
        method = solver._on_model(self.problem, run)
        if run.is_trial and solver._name in _FIT_WITHOUT_WEIGHT:
            key = run.planning_discount, method.trace_decay
            return replace(method, iterates=self._fitted_once(method.iterates, key, run))
        return method

    @cached_property
    def _fixed_points(self) -> dict[tuple[float, float], Floats | None]:
        return {}

    def _fitted_once(
        self, iterates: Iterator[Iterate], key: tuple[float, float], run: Run
    ) -> Iterator[Iterate]:
        """Share converged values among the trials that differ only in their lookahead weight."""
        from nearsight.learners.linear.on_model import greedy_rows

        if (values := self._fixed_points.get(key)) is not None:
            rows = greedy_rows(self.problem, values, run.lookahead_weight)
            policy = policy_from_rows(self.problem, rows)
            yield Iterate(partial(Fit, policy=policy, fitted_values=values), "converged")
            return
        for iterate in iterates:
            if iterate.status == "converged":
                self._fixed_points[key] = iterate.fit().fitted_values
            yield iterate

    def score(self, policy: Policy, run: Run) -> Score:
        values, _ = objective_values(self.problem, policy, self.objective, run.jobs)
        return self._measured(score_of_values(self.problem, values), policy, run)

    def compare(self, new: Policy, current: Policy | None, run: Run) -> Comparison:
        if current is None:
            raise InputError("a model records no current practice; give a policy as current")
        ours, theirs = self.score(new, run), self.score(current, run)
        gain = 0.0 if ours.mean == theirs.mean else ours.mean - theirs.mean
        return compared(ours, theirs, exact_score(gain), run.discount)

    def assess(self, solver: Solver, fit: Fit, policy: Policy, run: Run) -> dict[str, Any]:
        is_true_objective = run.discount == run.planning_discount == run.lookahead_weight
        if isinstance(solver, ExactSolver) and is_true_objective and fit.fitted_values is not None:
            values, relative_values, bound = fit.fitted_values, fit.relative_values, fit.loss_bound
        else:
            values, relative_values = objective_values(
                self.problem, policy, self.objective, run.jobs
            )
            bound = self._loss_bound(fit, values, relative_values, run)
        score = self._measured(score_of_values(self.problem, values), policy, run)
        return {
            "score": score,
            "values": values,
            "relative_values": relative_values,
            "loss_bound": bound,
        }

    def chooser(self, training: Training) -> Chooser:
        return partial(self._best_fit, training.run)

    def greedy_policy(self, features: Any, weights: Floats, lookahead_weight: float) -> Policy:
        from nearsight.learners.linear.on_model import greedy_rows, model_matrix

        model, matrix = self.problem, model_matrix(self.problem, features)
        check_weights(weights, matrix.shape[1])
        return policy_from_rows(model, greedy_rows(model, matrix @ weights, lookahead_weight))

    def before_search(self, solver: Solver, run: Run) -> Run:
        """Start every exact trial from the optimum, so that none depends on another's finishing."""
        if (
            not isinstance(solver, ExactSolver)
            or run.discount == 1
            or self.objective.steps is not None
        ):
            return run
        quick = replace(solver, method="auto")
        optimum = self.training(quick, replace(run, lookahead_weight=run.discount)).advance().fit()
        return replace(run, warm_start=optimum.fitted_values)

    def resolution(self, solver: Solver) -> float:
        """Within its tolerance, an exact solver's policy may fall short, and its values again."""
        if not isinstance(solver, ExactSolver):
            return 0.0
        return 2 * (solver.tolerance or default_tolerance(self.problem))

    def within_limits(self, solver: Solver | None, run: Run) -> Solution:
        from nearsight.exact.limits import solve_within_limits

        is_exact = solver is None or isinstance(solver, ExactSolver)
        if not (is_exact and run.discount == run.planning_discount == run.lookahead_weight):
            raise InputError(
                "a model with limits is solved exactly, by its true objective; leave out the "
                "solver, its features, the planning discount and the lookahead weight"
            )
        found = solve_within_limits(self.problem, run.objective.limits, run)
        values, relative = objective_values(self.problem, found.policy, self.objective, run.jobs)
        score = self._measured(score_of_values(self.problem, values), found.policy, run)
        return solution_of(
            run,
            policy=found.policy,
            status="converged" if run.seconds_left else "budget",
            method="column generation",
            iterations=found.solves,
            score=score,
            values=values,
            relative_values=relative,
            prices=found.prices,
            bound=max(found.bound, score.mean),
            loss_bound=max(found.bound - score.mean, 0.0),
        )

    def _measured(self, score: Score, policy: Policy, run: Run) -> Score:
        if run.is_trial or not self.problem.measures:
            return score
        measures = exact_measures(self.problem, policy, self.objective, run.jobs)
        return replace(score, measures=measures)

    def _best_fit(self, run: Run, fits: Sequence[Fit]) -> tuple[Fit, int]:
        """Score each distinct policy. The later wins a tie, and a run that diverged stays so."""
        best, highest, seen = fits[-1], -math.inf, set()
        for fit in reversed(fits if len(fits) > 1 and best.policy is not None else []):
            if not isinstance(fit.policy, TabularPolicy) or not run.seconds_left:
                continue
            if (key := hash(fit.policy.choices.tobytes())) not in seen:
                seen.add(key)
                run.progress("choosing an iterate", len(seen) / len(fits))
                with suppress(InputError):  # At discount 1 its return may have no total.
                    if (mean := self.score(fit.policy, run).mean) - TIE * abs(mean) > highest:
                        best, highest = fit, mean
        return best, 0

    def _loss_bound(self, fit: Fit, values: Floats, relative_values: Any, run: Run) -> float | None:
        model, objective = self.problem, self.objective
        if objective.is_average:
            # No policy earns more per step than the most that a backup adds to any values.
            gains = greedy(model, relative_values, 1.0, jobs=run.jobs)[0] - relative_values
            most = max(gains.max(), 0.0 if model.endings.any() else -math.inf)
            return float(max(most - values.min(), 0.0) + 1e-12 * np.abs(relative_values).max())
        if objective.steps is not None:
            bellman = Bellman(model, run.discount, run.jobs)
            best = solve_horizon(bellman, objective.steps, objective.final_rewards)
            return float((best.values - values).max(initial=0.0) + 2 * (best.loss_bound or 0.0))
        from nearsight.theory.certificates import least_loss_bound

        rows = rows_of_policy(model, cast(Policy, fit.policy))
        return least_loss_bound(model, rows, run, fit.fitted_values, values)


# A model in continuous time, whose discounts and averages are per unit of time


class _StepTraining(Training):
    """Training on the steps of the uniformised chain, for a run that was `asked` in time."""

    asked: Run


class ContinuousTask(ModelTask):
    """Hands the work to a task on steps, whose rewards are scaled so that all scores agree."""

    def opened(self) -> Self:
        if self.objective.steps is not None:
            raise InputError(
                "a horizon counts steps, and this model is in continuous time; give a discount "
                "per unit of time, or ask for the average"
            )
        if self.objective.discount == 0:
            raise InputError("in continuous time nothing counts at discount 0; give a higher one")
        return super().opened()

    def training(self, solver: Solver, run: Run) -> Training:
        if run.lookahead_weight != run.planning_discount:
            raise InputError("continuous time has no next step to weight; leave out the lookahead")
        training = _StepTraining(partial(self._steps.iterations, solver), self._in_steps(run))
        training.asked = run
        return training

    def finish(self, solver: Solver, training: Any, fit: Fit | None = None) -> Solution:
        found, run = self._steps.finish(solver, training, fit), training.asked
        are_gains = run.is_relative and isinstance(solver, ExactSolver)
        to_fitted = 1.0 if are_gains else training.run.planning_discount / self._scale
        return replace(
            found,
            discount=run.discount,
            planning_discount=run.planning_discount,
            lookahead_weight=run.lookahead_weight,
            relative_values=_times(found.relative_values, 1 / self._scale),
            fitted_values=_times(found.fitted_values, to_fitted),
            weights=_times(found.weights, to_fitted),
        )

    def within_limits(self, solver: Solver | None, run: Run) -> Solution:
        found = self._steps.within_limits(solver, self._in_steps(run))
        return replace(
            found,
            planning_discount=run.discount,
            lookahead_weight=run.discount,
            relative_values=_times(found.relative_values, 1 / self._scale),
        )

    def score(self, policy: Policy, run: Run) -> Score:
        return self._steps.score(policy, run)

    def greedy_policy(self, features: Any, weights: Floats, lookahead_weight: float) -> Policy:
        raise InputError("weights give no policy in continuous time; use a saved policy")

    def predicted_discount(self, solver: Solver, run: Run, weight: float | None) -> None:
        """The paper's bound is about steps."""

    def _in_steps(self, run: Run) -> Run:
        objective = replace(self._steps.objective, limits=run.objective.limits)
        each = step_discount(self.problem, run.planning_discount)
        return replace(run, objective=objective, planning_discount=each, lookahead_weight=each)

    @property
    def _scale(self) -> float:
        """What turns a step's reward into one per unit of time, or into its present value."""
        if self.objective.is_average:
            return self.problem.event_rate or 1.0
        return step_discount(self.problem, self.objective.discount)

    @cached_property
    def _steps(self) -> ModelTask:
        model, discount = discrete_equivalent(self.problem, self.objective.discount)
        measures = {name: one * self._scale for name, one in self.problem.measures.items()}
        return ModelTask(
            problem=replace(model, rewards=self.problem.rewards * self._scale, measures=measures),
            objective=replace(self.objective, discount=discount),
        )


class TimedModelTask(ModelTask):
    """A model whose steps have durations. Opening it restates it in continuous time."""

    def opened(self) -> Any:
        check_timed(self.objective)
        task = super().opened()
        if task.objective.steps is not None:
            return task
        restated = in_continuous_time(task.problem, task.objective.discount)
        return ContinuousTask(problem=restated, objective=task.objective)


def _times(values: Floats | None, factor: float) -> Floats | None:
    return None if values is None else values * factor
