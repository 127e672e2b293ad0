"""The one loop over a solver's iterates: it keeps the cap and the time, and watches the values."""

import math
import time
from collections.abc import Callable, Generator
from dataclasses import replace
from itertools import pairwise
from typing import Self

from nearsight.core.aliases import Status
from nearsight.core.iterates import Chooser, Iterate, Iterations
from nearsight.core.solver import SIDE_SHARE, Fit, Run
from nearsight.learners.divergence import GrowthWatch

MOST_KEPT = 48
_SECONDS_BETWEEN_REPORTS = 0.05


class _OutOfTimeError(Exception):
    pass


class Training:
    """One run of a solver, which can be taken further until it is over.

    Attributes
    ----------
    status
        None until the solver has settled, run away or reached its cap.
    """

    def __init__(self, start: Callable[[Run], Iterations], run: Run) -> None:
        self.run = run
        self.status: Status | None = None
        self.iterations = self.steps = 0
        self._kept: list[tuple[int, Iterate]] = []
        self._curve: list[float] = []
        self._began = self._report_at = 0.0
        self._seconds = self._limit = self._cap = math.inf
        self._method = start(replace(run, progress=self._within_iteration))
        self._watch = GrowthWatch(run.planning_discount, self._method.trace_decay)

    @property
    def is_open_ended(self) -> bool:
        return self._method.is_open_ended

    def advance(self, seconds: float = math.inf, *, limit: float | None = None) -> Self:
        """Iterate for about so long, and in any case until there is one iterate.

        An iteration that is still under way after `limit` seconds is dropped, which ends the run.
        By default that is a little after `seconds`.
        """
        method = self._method
        self._limit = (1 + SIDE_SHARE) * seconds if limit is None else limit
        self._began, self._seconds = time.monotonic(), seconds
        self._cap = math.inf if method.is_open_ended and seconds < math.inf else method.cap
        while self.status is None and not self._is_past(seconds):
            try:
                self._within_iteration(method.stage, 0.0)
                self._record(next(method.iterates))
            except StopIteration:
                self.status = method.status
            except _OutOfTimeError as error:
                if error.args[0] is not self:  # This run is a part of another, whose time is up.
                    raise
                self.status = "budget"
        return self

    def close(self) -> None:
        """End the run, so that the solver lets go of any workers. Its iterates remain."""
        self.status = self.status or "budget"
        if isinstance(self._method.iterates, Generator):
            self._method.iterates.close()

    def fits(self) -> list[Fit]:
        """Return the kept iterates, oldest first."""
        return [iterate.fit() for _, iterate in self._kept]

    def fit(self, choose: Chooser | None = None) -> Fit:
        """Return the fixed point if there is one, or else the iterate that `choose` picks."""
        status, checked, best, fit = self.status or "budget", 0, None, Fit(policy=None)
        if status == "converged" or not self._watch.diverged():
            fit = self._kept[-1][1].fit()
        if fit.policy is None:
            status = "diverged"
        if status != "converged" and choose:
            earlier = {number: one.fit() for number, one in self._kept[:-1]}
            fit, checked = choose([*earlier.values(), fit])
            best = next((number for number, one in earlier.items() if one is fit), None)
        return replace(
            fit,
            status=status,
            iterations=fit.iterations if self._method.is_direct else self.iterations,
            earlier_iterate=best,
            steps=self.steps + checked,
            learning_curve=tuple(self._curve),
        )

    def _record(self, iterate: Iterate) -> None:
        self.iterations += 1
        self.steps += iterate.steps
        if iterate.mean_return is not None:
            self._curve.append(iterate.mean_return)
        if iterate.growth is not None:
            self._watch.record(*iterate.growth)
        if self._watch.hopeless():
            iterate = iterate._replace(status="diverged")
        self._keep(iterate)
        self.status = iterate.status or (
            self._method.status if self.iterations >= self._cap else None
        )

    def _keep(self, iterate: Iterate) -> None:
        """Keep the latest, and a spread of others that is densest early, where they differ most."""
        kept = self._kept
        if self.run.iterate == "last":
            kept.clear()
        if len(kept) >= MOST_KEPT and self.iterations - kept[-2][0] < self.iterations / MOST_KEPT:
            kept.pop()
        kept.append((self.iterations, iterate))
        if len(kept) > MOST_KEPT:
            gaps = [
                math.sqrt(later) - math.sqrt(sooner) for (sooner, _), (later, _) in pairwise(kept)
            ]
            del kept[min(range(1, len(gaps)), key=lambda at: gaps[at - 1] + gaps[at])]

    def _within_iteration(self, stage: str, share: float) -> None:
        if self._is_past(self._limit):
            raise _OutOfTimeError(self)
        if (now := time.monotonic()) >= self._report_at:
            self._report_at = now + _SECONDS_BETWEEN_REPORTS
            done = max(
                (self.iterations + share) / self._cap, (now - self._began) / (self._seconds or 1)
            )
            self.run.progress(
                stage if self._method.is_direct else self._method.stage, min(done, 1.0)
            )

    def _is_past(self, seconds: float) -> bool:
        return self.iterations > 0 and time.monotonic() - self._began >= seconds


def trained(start: Callable[[Run], Iterations], run: Run) -> Fit:
    """Run a solver to its end, and return its last iterate."""
    return Training(start, replace(run, iterate="last")).advance().fit()
