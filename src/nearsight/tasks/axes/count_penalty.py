"""How much a plan takes off the rewards of a log's rarely seen pairs."""

from collections.abc import Sequence
from typing import Any, Self

from nearsight.logs.caution import noise_of
from nearsight.search.axis import Choices
from nearsight.tasks.job import Job

PENALTIES = (0.0, 0.5, 1.0, 1.75, 3.0)
# What is played unless the folds show that another does better.
USUAL_PENALTY = 1.75


class CountPenalty(Choices):
    name, title = "count_penalty", "count penalty"

    @classmethod
    def offered(cls, job: Job) -> Self | None:
        """Offer it where outcomes vary, and some pairs were seen more often than others."""
        task: Any = job.task
        if not job.leaves_open(cls.name):
            return None
        if task.problem.states is None or task.counts.visits.min() == task.counts.visits.max():
            return None
        return cls(PENALTIES) if noise_of(task.counts, task.objective).deviation else None

    def departures(self, planning_discount: float) -> Sequence[float]:
        return [USUAL_PENALTY, 0.5]
