"""A task is a problem with its objective. A job is a task with its solver and its run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError, SolverError, UndefinedReturnError
from nearsight.core.iterates import Chooser, Iterations
from nearsight.core.notes import note
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy
from nearsight.core.results import (
    Comparison,
    Point,
    Score,
    Solution,
    Trial,
    Tuning,
    amended,
    solution_of,
)
from nearsight.core.solver import MAIN_SHARE, Fit, Run, Solver
from nearsight.core.streams import Budget
from nearsight.learners.driver import Training

if TYPE_CHECKING:
    from nearsight.search.space import Axis, Space


@dataclass(frozen=True, kw_only=True, eq=False)
class Task(ABC):
    """A problem bound to an objective.

    Attributes
    ----------
    budget
        How much the user wants played to score a policy.
    is_noisy
        Whether a trial's score depends on its seed.
    settings
        Those in a run that this kind of problem reads, each with the check of a user's value.
    """

    problem: Any
    objective: Objective
    budget: Budget | None = None

    is_noisy: ClassVar[bool] = False
    settings: ClassVar[Mapping[str, Callable[[str, Any], float]]] = {}

    @abstractmethod
    def opened(self) -> Self:
        """Check the problem, turn costs into rewards, and bind any final rewards to its states."""

    @abstractmethod
    def default_solver(self, *, has_features: bool = False) -> Solver:
        """Return the most exact kind of solver that the problem allows."""

    @abstractmethod
    def iterations(self, solver: Solver, run: Run) -> Iterations:
        """Set a solver to work on the problem, or refuse it and name one that can."""

    @abstractmethod
    def score(self, policy: Policy, run: Run) -> Score:
        """Score any policy by the objective."""

    @abstractmethod
    def compare(self, new: Policy, current: Policy | None, run: Run) -> Comparison:
        """Score two policies and their difference. None is what the problem itself records."""

    @abstractmethod
    def assess(self, solver: Solver, fit: Fit, policy: Policy, run: Run) -> dict[str, Any]:
        """Return the score of a solver's policy, and other fields of its `Solution`."""

    def chooser(self, training: Training) -> Chooser | None:
        """Return how to pick the best of a run's iterates, if they can be scored."""
        return None

    def greedy_policy(self, features: Any, weights: Floats, lookahead_weight: float) -> Policy:
        """Play for the state values ``features(state) @ weights``."""
        raise InputError("weights of state values give no policy here; use a saved policy")

    def lookahead_weight(self) -> float | None:
        """Return the problem's own, if it has one."""
        return None

    def training(self, solver: Solver, run: Run) -> Training:
        return Training(partial(self.iterations, solver), run)

    def solve(self, solver: Solver, run: Run) -> Solution:
        """Fit a policy, and score it by the objective."""
        return self.finish(solver, self.training(solver, run))

    def chosen_fit(self, training: Training, rivals: Sequence[Fit] = ()) -> Fit:
        """Train in the time that is left, and return the best iterate, or a rival that beats it."""
        with closing(training):
            training.advance(MAIN_SHARE * training.run.seconds_left)
        choose = self.chooser(training)
        return training.fit(choose and (lambda fits: choose([*rivals, *fits])))

    def unscored(self, solver: Solver, fit: Fit, run: Run) -> Solution:
        """Return all that a fit says of its policy, without a score."""
        return solution_of(
            run,
            policy=None if fit.policy is None else self.returned_policy(fit.policy, run),
            status=fit.status,
            method=fit.method or solver._name,
            iterations=fit.iterations,
            earlier_iterate=fit.earlier_iterate,
            steps=fit.steps,
            fitted_values=fit.fitted_values,
            weights=fit.weights,
            parameters=getattr(fit.policy, "parameters", None),
            learning_curve=fit.learning_curve,
        )

    def finish(self, solver: Solver, training: Training, fit: Fit | None = None) -> Solution:
        """Score a fit of this training run; by default, the one that `chosen_fit` gives."""
        fit = fit or self.chosen_fit(training)
        found = self.unscored(solver, fit, training.run)
        if found.policy is None:
            return found
        assessed = self.assess(solver, fit, found.policy, training.run)
        steps = fit.steps + (assessed["score"].steps if "score" in assessed else 0)
        return amended(found, steps=steps, **assessed)

    def within_limits(self, solver: Solver | None, run: Run) -> Solution:
        """Solve under the limits of the run's objective. None leaves the solver to the task."""
        raise NotImplementedError

    def returned_policy(self, policy: Policy, run: Run) -> Policy:
        """Return a solver's policy, or a simpler one that is as good."""
        return policy

    def against_current(self, solver: Solver, policy: Policy, run: Run) -> Comparison | None:
        """Compare the policy that a solver found in this run with current practice, if any."""
        return None if run.current is None else self.compare(policy, run.current, run)

    def reported(self, score: Score) -> Score:
        """Return a score as users get it, and note whatever limits it."""
        return score

    def before_search(self, solver: Solver, run: Run) -> Run:
        """Do once what all the trials need, and return the run that they vary."""
        return run

    def predicted_discount(self, solver: Solver, run: Run, weight: float | None) -> float | None:
        """Return the planning discount that the paper's bound suggests, if it can be estimated."""
        from nearsight.theory.error_analysis import predict_discount

        return predict_discount(self.problem, solver, run, weight)

    def usual_trials(self, space: Space) -> int | None:
        """Return the budget of a search that was given none; None leaves it to the search."""
        return None

    def resolution(self, solver: Solver) -> float:
        """Return how far apart exact scores may be and still be tied."""
        return 0.0

    def trial(self, solver: Solver, run: Run) -> Trial:
        """Train and score one candidate of a search."""
        try:
            found = self.solve(solver, run)
        except UndefinedReturnError as error:
            raise SolverError(str(error)) from None
        return Trial(
            planning_discount=run.planning_discount,
            seed=run.seed,
            status=found.status,
            score=None if found.score is None else found.score.mean,
            steps=found.steps,
            learning_curve=found.learning_curve,
            loss_bound=found.loss_bound,
        )

    def decide(self, searched: Tuning, job: Job, space: Space) -> Tuning:
        """Have the last word on the trials that a `Job` ran over a space."""
        return searched

    def without(self, searched: Tuning, winner: Tuning) -> Tuning:
        """Strike out a winner that gave no policy when it was trained to be returned."""
        raise SolverError(f"the winner, at {winner.planning_discount}, diverged when trained again")

    def _maximising(self) -> Self:
        """Negate the costs of a problem that is not played, and so has no use for a budget."""
        if (evidence := self.problem.cost_evidence) and not self.objective.minimize:
            raise InputError(f"{evidence}; give --minimize (in Python, minimize=True)")
        if self.budget is not None:
            unit = "episodes" if self.budget.steps is None else "steps"
            note_unplayed(f"{unit} to score on")
        return replace(self, problem=self.problem._negated()) if self.objective.minimize else self


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """What a verb was asked to do. A search varies its solver and its run from trial to trial.

    Attributes
    ----------
    lookahead_weight
        The user's or the problem's. None stands for the planning discount.
    asked
        Whether to search a setting, by its name. One that is left out is for its axis to decide.
    axes
        The settings that are searched beside the planning discount.
    """

    task: Task
    solver: Solver
    run: Run
    lookahead_weight: float | None = None
    asked: Mapping[str, bool] = field(default_factory=dict)
    axes: tuple[Axis, ...] = ()

    def leaves_open(self, setting: str) -> bool:
        """Whether the task reads this setting, and the user has not fixed it."""
        return setting in self.task.settings and setting not in self.run.settings

    def planned(self, point: Point, seed: int) -> tuple[Solver, Run]:
        """Return the solver and the run of one candidate."""
        solver, run = self.solver, self.run
        planning_discount, settings = point.planning_discount, dict(point.settings)
        weight = planning_discount if self.lookahead_weight is None else self.lookahead_weight
        if (start := run.warm_start) is not None:  # Values grow with the effective horizon.
            start = start * ((1 - run.planning_discount) / (1 - planning_discount))
        run = replace(
            run,
            planning_discount=planning_discount,
            lookahead_weight=weight,
            seed=seed,
            warm_start=start,
        )
        for axis in self.axes:
            if axis.name in settings:
                solver, run = axis.applied(settings[axis.name], solver, run)
        return solver, run

    def full_training(self, point: Point, seed: int) -> Training:
        """Begin to train a candidate as a search's winner is trained, and not as a trial."""
        solver, run = self.planned(point, seed)
        return self.task.training(solver, replace(run, role="winner"))


def note_unplayed(amount: str) -> None:
    note(f"the number of {amount} is not used, because only a simulator is played")


def check_weights(weights: Floats, n_features: int) -> None:
    if len(weights) != n_features:
        raise InputError(
            f"there are {len(weights)} weights for {n_features} features; give one for each, "
            "the constant's included, or name other features"
        )
