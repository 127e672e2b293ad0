"""Running batches of trials within a budget, on any executor, through the journal."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self, TypeAlias

from nearsight.core.aliases import Progress
from nearsight.core.errors import InputError, SolverError, import_extra
from nearsight.core.notes import note
from nearsight.core.pool import Pool
from nearsight.core.results import Point, Stage, Trial, point_of
from nearsight.core.solver import MAIN_SHARE, no_progress
from nearsight.search.journal import Journal, JournalEntry

CONNECT_SECONDS = 5.0


class TrialRequest(NamedTuple):
    """A trial that is yet to run."""

    point: Point
    seed: int
    stage: Stage = "search"


# Trains and scores once; a higher score is better. It calls the `Progress` so that it can be
# stopped. A `SolverError` is recorded as a failed trial, and any other exception stops the search.
RunTrial: TypeAlias = Callable[[TrialRequest, Progress], Trial]


class SearchBudget(NamedTuple):
    """How many trials may run, for how many seconds they may begin, and when they are given up."""

    trials: int
    seconds: float = math.inf
    cutoff: float = math.inf


class NoTimeError(SolverError):
    """The cutoff came before the baseline had run."""


class _CutoffError(Exception):
    pass


class TrialRunner:
    """Runs each trial once, and keeps the budget. Leaving its `with` block stops the trials.

    Attributes
    ----------
    trials
        All so far, in the order they were asked for, whichever finished first.
    clock
        The seconds that the search had run when the latest of them finished. It comes from the
        journal on resuming, so that a time budget leads to the same decisions again.
    """

    def __init__(
        self,
        run_trial: RunTrial,
        budget: SearchBudget,
        journal: Journal,
        *,
        jobs: int = 1,
        executor: Executor | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self.max_trials, self.progress, self._cutoff = budget.trials, progress, budget.cutoff
        self.max_seconds = min(budget.seconds, MAIN_SHARE * budget.cutoff)
        self.trials: list[Trial] = []
        self.clock = 0.0
        self._pool = Pool(jobs, executor=executor, report=self._report)
        self._task = partial(_recorded_run, run_trial, self._pool.checkpoint)
        self._journal = journal
        self._journalled = {_request_of(entry.trial): entry for entry in journal.entries}
        self._finished: dict[TrialRequest, Trial] = {}
        self._started = time.monotonic() - max((one.clock for one in journal.entries), default=0.0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.__exit__(*error)

    @property
    def trials_left(self) -> int:
        """How many more the budget allows, at the pace so far."""
        left: float = self.max_trials - len(self.trials)
        if self.clock > 0:
            left = min(left, (self.max_seconds - self.clock) * len(self.trials) / self.clock)
        return max(int(left), 0)

    def reuse(self, entries: Iterable[JournalEntry]) -> None:
        """Count trials that were run for another engine's search as this one's first."""
        for entry in entries:
            self._accept(entry)
        self.trials = list(self._finished.values())
        self._started = min(self._started, time.monotonic() - self.clock)

    def run(self, requests: Sequence[TrialRequest], *, deadline: float = math.inf) -> list[Trial]:
        """Return the trials in order, less any not begun when the clock passed `deadline`."""
        new = [request for request in dict.fromkeys(requests) if request not in self._finished]
        for request in new:
            if request in self._journalled:
                self._accept(self._journalled[request])
        missing = [request for request in new if request not in self._finished]
        if missing and self.clock < min(deadline, self._cutoff):
            self._first, self._deadline = missing[0], deadline
            with suppress(_CutoffError):
                self._report()
                for trial in self._pool.as_finished(self._task, missing):
                    entry = JournalEntry(trial, time.monotonic() - self._started)
                    self._journal.add(entry)
                    self._accept(entry)
        if requests and not self.trials and requests[0] not in self._finished:
            raise NoTimeError("there was no time for a trial")
        self.trials += [self._finished[request] for request in new if request in self._finished]
        return [self._finished[request] for request in requests if request in self._finished]

    def _accept(self, entry: JournalEntry) -> None:
        self._finished[_request_of(entry.trial)] = entry.trial
        self.clock = max(self.clock, entry.clock)

    def _report(self) -> None:
        """Show progress, and stop the trials that there is no time for."""
        if time.monotonic() - self._started >= self._cutoff:
            self.clock = self._cutoff
            self._pool.drop_waiting()
            raise _CutoffError
        # A search asks for its baseline first, and no deadline may drop that.
        if self.clock >= self._deadline and self._first in self._finished:
            self._pool.drop_waiting()
        done = max(len(self._finished) / self.max_trials, self.clock / self.max_seconds)
        self.progress("confirming" if self._first.stage == "confirm" else "searching", min(done, 1))


def _request_of(trial: Trial) -> TrialRequest:
    return TrialRequest(point_of(trial), trial.seed, trial.stage)


def _recorded_run(run_trial: RunTrial, checkpoint: Progress, request: TrialRequest) -> Trial:
    """Run a trial. It comes back with a score, or with a status and a message that say why not."""
    (planning_discount, settings), seed, stage = request
    started = time.perf_counter()
    try:
        trial = run_trial(request, checkpoint)
    except SolverError as error:
        trial = Trial(
            planning_discount=planning_discount,
            seed=seed,
            status="failed",
            score=None,
            message=str(error),
        )
    if trial.status in ("diverged", "failed"):
        trial = replace(trial, score=None, message=trial.message or f"the run {trial.status}")
    elif trial.score is None or math.isnan(trial.score):
        message = trial.message or f"its score was {trial.score}"
        trial = replace(trial, status="diverged", score=None, message=message)
    return replace(
        trial,
        planning_discount=planning_discount,
        settings=dict(settings),
        seed=seed,
        stage=stage,
        score=None if trial.score is None else float(trial.score),
        steps=int(trial.steps),
        seconds=time.perf_counter() - started,
        learning_curve=tuple(map(_finite_or_none, trial.learning_curve)),
        fold_scores=tuple(map(_finite_or_none, trial.fold_scores)),
    )


def _finite_or_none(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


@contextmanager
def dask_executor(address: str, *, timeout: float = CONNECT_SECONDS) -> Iterator[Executor]:
    """Connect to a running scheduler, and leave it running afterwards."""
    distributed = import_extra("distributed", extra="dask")
    if not address.strip():
        raise InputError("the scheduler's address is empty; give one such as tcp://10.0.0.5:8786")
    try:
        client = distributed.Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address} ({' '.join(str(error).split())}); "
            "check the address, or start one with `dask scheduler`"
        ) from None
    with client:
        if not client.nthreads():
            note(f"the scheduler at {address} has no workers yet; trials will wait for one")
        try:
            yield client.get_executor(pure=False)
        except distributed.KilledWorker:
            raise SolverError(
                "a trial killed every Dask worker that tried it; see their logs, and give them "
                "more memory if that ran out"
            ) from None
