"""Scoring generations of candidate weights, on any executor, through the journal."""

import hashlib
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Executor, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from nearsight.core.aliases import Floats, Progress
from nearsight.core.errors import SolverError
from nearsight.core.pool import interrupts_held
from nearsight.core.solver import no_progress
from nearsight.search.journal import Journal
from nearsight.search.portable import Portable
from nearsight.search.trials import POLL_SECONDS, cancel_unbegun

# From weights, a seed and about how many steps to play, to a score and the steps that it took.
# A higher score is better, and NaN is the worst.
ScoreWeights: TypeAlias = Callable[[Floats, int, int], tuple[float, int]]
_Played: TypeAlias = list[tuple[float, int]]


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a search may spend, and where it runs. At least one limit must be finite."""

    steps: float = math.inf
    seconds: float = math.inf
    executor: Executor | None = None
    journal: Journal | None = None
    progress: Progress = no_progress


class GenerationRunner:
    """Scores each generation once, and keeps the budget.

    Attributes
    ----------
    generations, steps, clock
        Spent so far. On resuming they come from the journal, seconds included, so that a time
        budget leads to the same decisions again.
    """

    def __init__(self, score: ScoreWeights, resources: Resources) -> None:
        self.generations, self.steps, self.clock = 0, 0, 0.0
        self._task, self._resources = Portable(partial(_on_each_seed, score)), resources
        records = resources.journal.generations if resources.journal else []
        self._journalled = {record.get("candidates"): record for record in records}
        self._started = time.monotonic()

    @property
    def steps_left(self) -> float:
        """How many more the budget allows, at the pace so far."""
        left = self._resources.steps - self.steps
        if self.steps and self.clock:
            left = min(left, (self._resources.seconds - self.clock) * self.steps / self.clock)
        return max(left, 0)

    def run(self, candidates: Floats, seeds: Sequence[int], effort: int) -> Floats | None:
        """Return scores, a row a candidate and a column a seed; None if the time ran out."""
        # Other weights, as from a start that was trained for another time, find no record.
        key = hashlib.sha256(repr((candidates.tolist(), seeds, effort)).encode()).hexdigest()[:16]
        if record := self._journalled.get(key):
            self._started = time.monotonic() - record["clock"]
        elif (played := self._played(candidates, seeds, effort)) is None:
            return None
        else:
            record = self._recorded(key, played)
        self.generations, self.clock = self.generations + 1, record["clock"]
        self.steps += record["steps"]
        scores = np.array(record["scores"], float)
        return np.where(np.isnan(scores), -np.inf, scores)

    def _played(
        self, candidates: Floats, seeds: Sequence[int], effort: int
    ) -> list[_Played] | None:
        if (executor := self._resources.executor) is None:
            played: list[_Played] = []
            while len(played) < len(candidates) and self._has_time():
                played.append(self._task(candidates[len(played)], seeds, effort))
            return played if len(played) == len(candidates) else None
        futures: list[Future[_Played]] = []
        try:
            for weights in candidates:
                with interrupts_held():
                    futures.append(executor.submit(self._task, weights, seeds, effort))
            while self._has_time():
                with interrupts_held():
                    done, pending = wait(futures, POLL_SECONDS, FIRST_EXCEPTION)
                    if any(future.cancelled() for future in futures):
                        raise SolverError("the executor dropped a candidate; was it shut down?")
                for future in done:
                    future.result()
                if not pending:
                    return [future.result() for future in futures]
            return None
        finally:
            cancel_unbegun(futures)

    def _recorded(self, key: str, played: list[_Played]) -> dict[str, Any]:
        record = {
            "candidates": key,
            # JSON has neither infinity nor NaN.
            "scores": [[x if math.isfinite(x) else str(x) for x, _ in row] for row in played],
            "steps": sum(steps for row in played for _, steps in row),
            "clock": time.monotonic() - self._started,
        }
        if self._resources.journal:
            self._resources.journal.add_generation(record)
        return record

    def _has_time(self) -> bool:
        """Report progress too, which is the caller's chance to interrupt."""
        resources, seconds = self._resources, time.monotonic() - self._started
        is_late = seconds >= resources.seconds
        done = 1 if is_late else max(self.steps / resources.steps, seconds / resources.seconds)
        resources.progress("polishing", min(done, 1.0))
        return not is_late


def _on_each_seed(
    score: ScoreWeights, weights: Floats, seeds: Sequence[int], effort: int
) -> _Played:
    played = (score(weights, seed, effort) for seed in seeds)
    return [(float(value), int(steps)) for value, steps in played]
