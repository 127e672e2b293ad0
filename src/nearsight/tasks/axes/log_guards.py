"""The two settings that guard a plan against the luck of a log: a penalty and a least count."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from nearsight.logs.caution import noise_of
from nearsight.search.space import Choices
from nearsight.tasks.task import Job

PENALTIES = (0.0, 0.5, 1.0, 1.75, 3.0)
# What is played unless the folds show that another does better.
USUAL_PENALTY = 1.75
MIN_COUNTS = (2, 5, 10, 20, 50)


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


@dataclass(frozen=True)
class MinCount(Choices):
    """`first_tried` are those of a first round. The rest are reached by refining."""

    first_tried: tuple[float, ...]
    name, title = "min_count", "minimum count"

    @classmethod
    def offered(cls, job: Job) -> Self | None:
        """Offer each count that rules out pairs which the one before allows."""
        task: Any = job.task
        if not job.leaves_open(cls.name) or task.problem.states is None:
            return None
        telling, allowed = [], len(task.counts.visits)
        for min_count in MIN_COUNTS:
            if (playable := len(task.counts.playable(min_count))) < allowed:
                telling.append(min_count)
                allowed = playable
        # The count penalty does much the same, and more gently.
        first = [telling[len(telling) // 2]] if telling else []
        return cls((1, *telling), tuple(first)) if telling else None

    def departures(self, planning_discount: float) -> Sequence[float]:
        return self.first_tried
