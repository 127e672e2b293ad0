"""Checksums of problems and solvers, by which a journal knows its own search in a later process."""

from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any

from nearsight.core.simulator import Simulator
from nearsight.jit.digest import digest
from nearsight.simulation.hosting import Host
from nearsight.simulation.play import transitions
from nearsight.tasks.task import Job

_PLAYED_STEPS = 200
# These change how a result is shown, and no score.
_IGNORED_FIELDS = {"notes", "state_order", "action_order", "cost_evidence", "unlisted_costs"}


def job_record(job: Job) -> dict[str, Any]:
    """Describe all that decides the scores of a job's trials."""
    task, run, objective = job.task, job.run, job.task.objective

    def checksum(subject: Any) -> str | None:
        return None if subject is None else fingerprint(subject)

    return {
        "average": objective.is_average,
        "horizon": objective.steps,
        "minimize": objective.minimize,
        "iterate": run.iterate,
        "lookahead_weight": job.lookahead_weight,
        **run.settings,
        "eval_episodes": task.budget and task.budget.episodes,
        "eval_steps": task.budget and task.budget.steps,
        "method": job.solver._name,
        "solver_checksum": checksum(job.solver),
        "problem_checksum": checksum(task.problem),
        "final_rewards_checksum": checksum(objective.final_rewards),
        "current_checksum": checksum(run.current),
    }


def fingerprint(subject: Any) -> str:
    """Digest data by value and a user's functions by their code and what it refers to."""
    if isinstance(subject, Simulator):
        # An environment keeps its rules out of sight, but they show in its play.
        played = transitions(subject, None)
        subject = [subject, [one._replace(result=None) for one in islice(played, _PLAYED_STEPS)]]
    return digest(subject, _parts)


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, Host):
        return [value.identity]
    if not (is_dataclass(value) and type(value).__module__.startswith("nearsight.")):
        return None
    used = (
        one.name for one in fields(value) if not _is_default(getattr(value, one.name), one.default)
    )
    return [
        type(value),
        *((name, getattr(value, name)) for name in used if name not in _IGNORED_FIELDS),
    ]


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default
