"""Running batches of trials, on any executor, through the journal."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from functools import partial
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from nearsight.core.aliases import Progress, Status
from nearsight.core.errors import SolverError
from nearsight.core.pool import interrupts_held
from nearsight.core.search_results import Settings, Trial
from nearsight.core.solver import no_progress
from nearsight.search.journal import Entry, Journal
from nearsight.search.portable import Portable
from nearsight.search.space import Point

Result = TypeVar("Result")

POLL_SECONDS = 0.25


class Outcome(NamedTuple):
    """What one run gives. A higher score is better; None or NaN means that it diverged."""

    status: Status | Literal["failed"]
    score: float | None
    steps: int = 0
    message: str = ""
    learning_curve: Sequence[float | None] = ()
    loss_bound: float | None = None
    fold_scores: Sequence[float] = ()


RunTrial: TypeAlias = Callable[[float, Settings, int], Outcome]


class Request(NamedTuple):
    """A trial that is yet to run."""

    point: Point
    seed: int
    stage: Literal["search", "confirm"] = "search"


class Allowance(NamedTuple):
    """How many trials may run, for how many seconds they may begin, and when they are given up."""

    trials: int
    seconds: float = math.inf
    cutoff: float = math.inf


class NoTimeError(SolverError):
    """The cutoff came before the baseline had run."""


def point_of(trial: Trial) -> Point:
    return Point.of(trial.planning_discount, trial.settings)


class TrialRunner:
    """Runs each trial once, and keeps the budget.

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
        allowance: Allowance,
        executor: Executor | None,
        journal: Journal,
        progress: Progress = no_progress,
    ) -> None:
        self.max_trials, self.max_seconds, self._cutoff = allowance
        self.trials: list[Trial] = []
        self.clock = 0.0
        self._worker = Portable(partial(_trial_of, run_trial))
        self._executor, self._journal, self._progress = executor, journal, progress
        entries = journal.entries
        self._journalled = {_request_of(entry.trial): entry for entry in entries}
        self._finished: dict[Request, Trial] = {}
        self._started = time.monotonic() - max((entry.clock for entry in entries), default=0.0)

    @property
    def trials_left(self) -> int:
        """How many more the budget allows, at the pace so far."""
        left: float = self.max_trials - len(self.trials)
        if self.clock > 0:
            left = min(left, (self.max_seconds - self.clock) * len(self.trials) / self.clock)
        return max(int(left), 0)

    def run(self, requests: Sequence[Request], *, deadline: float = math.inf) -> list[Trial]:
        """Return the trials in order, less any not begun when the clock passed `deadline`."""
        new = [request for request in dict.fromkeys(requests) if request not in self._finished]
        for request in new:
            if request in self._journalled:
                self._accept(self._journalled[request])
        missing = [request for request in new if request not in self._finished]
        deadline = min(deadline, self._cutoff)
        if self._executor is None:
            self._run_here(missing, deadline)
        elif missing and self.clock < deadline:
            self._run_on(self._executor, missing, deadline)
        if requests and not self.trials and requests[0] not in self._finished:
            raise NoTimeError("there was no time for a trial")
        self.trials += [self._finished[request] for request in new if request in self._finished]
        return [self._finished[request] for request in requests if request in self._finished]

    def _run_here(self, requests: Sequence[Request], deadline: float) -> None:
        for request in requests:
            if self.clock < deadline:
                self._report(request)
                self._record(self._worker(request))

    def _run_on(self, executor: Executor, requests: Sequence[Request], deadline: float) -> None:
        pending: list[Future[Trial]] = []
        try:
            for request in requests:
                with interrupts_held():
                    pending.append(executor.submit(self._worker, request))
            while pending:
                if time.monotonic() - self._started >= self._cutoff:
                    self.clock = self._cutoff
                    break
                self._report(requests[0])
                with interrupts_held():
                    wait(pending, POLL_SECONDS, FIRST_COMPLETED)
                    done = [future for future in pending if future.done()]
                for future in done:
                    if future.cancelled():
                        raise SolverError("the executor dropped a trial; was it shut down?")
                    self._record(future.result())
                    pending.remove(future)
                # A search asks for its baseline first, and no deadline may cancel that.
                if self.clock >= deadline and requests[0] in self._finished:
                    pending = cancel_unbegun(pending)
        finally:
            for future in cancel_unbegun(pending):
                if future.done() and future.exception() is None:
                    self._record(future.result())

    def _record(self, trial: Trial) -> None:
        entry = Entry(trial, time.monotonic() - self._started)
        self._journal.add(entry)
        self._accept(entry)

    def _accept(self, entry: Entry) -> None:
        self._finished[_request_of(entry.trial)] = entry.trial
        self.clock = max(self.clock, entry.clock)

    def _report(self, request: Request) -> None:
        done = max(len(self._finished) / self.max_trials, self.clock / self.max_seconds)
        self._progress("searching" if request.stage == "search" else "confirming", min(done, 1.0))


@interrupts_held()
def cancel_unbegun(futures: list[Future[Result]]) -> list[Future[Result]]:
    """Cancel those that have not begun, and return the others."""
    return [future for future in futures if not future.cancel()]


def _request_of(trial: Trial) -> Request:
    return Request(point_of(trial), trial.seed, trial.stage)


def _trial_of(run_trial: RunTrial, request: Request) -> Trial:
    """Turn a request into a trial, wherever it is sent."""
    planning_discount, settings = request.point
    started = time.perf_counter()
    try:
        outcome = run_trial(planning_discount, dict(settings), request.seed)
    except SolverError as error:
        outcome = Outcome("failed", None, message=str(error))
    outcome = _settled(outcome)
    return Trial(
        planning_discount=planning_discount,
        settings=dict(settings),
        seed=request.seed,
        stage=request.stage,
        status=outcome.status,
        score=outcome.score,
        steps=int(outcome.steps),
        seconds=time.perf_counter() - started,
        message=outcome.message,
        loss_bound=outcome.loss_bound,
        learning_curve=tuple(map(_finite_or_none, outcome.learning_curve)),
        fold_scores=tuple(map(_finite_or_none, outcome.fold_scores)),
    )


def _settled(outcome: Outcome) -> Outcome:
    """Give a run either a score, or a status and a message that say why it has none."""
    if outcome.status in ("diverged", "failed"):
        return outcome._replace(score=None, message=outcome.message or f"the run {outcome.status}")
    if outcome.score is None or math.isnan(outcome.score):
        message = outcome.message or f"its score was {outcome.score}"
        return outcome._replace(status="diverged", score=None, message=message)
    return outcome._replace(score=float(outcome.score))


def _finite_or_none(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
