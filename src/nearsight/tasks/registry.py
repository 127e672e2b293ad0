"""Every kind of problem, and every solver. Each is loaded when it is first needed."""

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any

from nearsight.core.actions import Box
from nearsight.core.log import Log
from nearsight.core.model import Model
from nearsight.core.objectives import Objective
from nearsight.core.simulator import Simulator
from nearsight.core.streams import Budget
from nearsight.tasks.task import Task

# The first test that a problem passes picks its task.
TASKS: tuple[tuple[Callable[[Any], object], str], ...] = (
    (lambda problem: getattr(problem, "event_rate", None), "tasks.model_task:ContinuousTask"),
    (
        lambda problem: isinstance(problem, Model) and problem.duration,
        "tasks.model_task:TimedModelTask",
    ),
    (lambda problem: isinstance(problem, Model), "tasks.model_task:ModelTask"),
    (
        lambda problem: isinstance(getattr(problem, "actions", 0), Box),
        "tasks.simulator_task:BoxTask",
    ),
    (lambda problem: isinstance(problem, Simulator), "tasks.simulator_task:SimulatorTask"),
    (lambda problem: isinstance(problem, Log), "tasks.log_task:LogTask"),
)
# The approximate ones, by their names in --method.
SOLVERS = {
    "neural-policy-iteration": "learners.neural.solver:NeuralPolicyIteration",
    "actor-critic": "learners.actor_critic.solver:ActorCritic",
    "pathwise-gradient": "learners.boxes.solver:PathwiseGradient",
    "paired-comparisons": "learners.boxes.solver:PairedComparisons",
    "best-of-methods": "learners.boxes.trial:BestOfMethods",
    "fitted-value-iteration": "learners.linear.solver:FittedValueIteration",
    "lambda-policy-iteration": "learners.linear.solver:LambdaPolicyIteration",
    "lspi": "learners.action_values.lspi:LSPI",
    "fitted-q-iteration": "learners.action_values.fitted_q:FittedQIteration",
    "counted-model": "learners.counted_model:CountedModel",
    "approximate-lp": "learners.linear.program:ApproximateLP",
}


@cache
def _loaded(entry: str) -> Any:
    """Import the class that an entry names."""
    return resolve_name(f"nearsight.{entry}")


def new_task(problem: Any, objective: Objective, budget: Budget | None = None) -> Task:
    """Return a task of the problem's kind, which is yet to be opened."""
    entry = next(entry for is_of_kind, entry in TASKS if is_of_kind(problem))
    task: Task = _loaded(entry)(problem=problem, objective=objective, budget=budget)
    return task


def new_solver(name: str) -> Any:
    """Return an approximate solver with its default settings."""
    return _loaded(SOLVERS[name])()
