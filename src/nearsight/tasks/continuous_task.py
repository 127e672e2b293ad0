"""A model in continuous time, whose discounts and averages are per unit of time."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError
from nearsight.core.objectives import check_timed
from nearsight.core.policy import Policy
from nearsight.core.results import Score, Solution
from nearsight.core.solver import Fit, Run, Solver
from nearsight.exact.continuous_time import discrete_equivalent, step_discount
from nearsight.exact.solver import ExactSolver
from nearsight.learners.driver import Training
from nearsight.models.durations import in_continuous_time
from nearsight.tasks.model_task import ModelTask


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
