"""The one search behind `tune` and `search_discount`."""

import math
import time
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

from nearsight.core.aliases import Progress
from nearsight.core.checks import check_count, check_positive
from nearsight.core.errors import InputError
from nearsight.core.search_results import Tuning
from nearsight.core.solver import no_progress
from nearsight.search.journal import Journal
from nearsight.search.racing import search_with_noise
from nearsight.search.refinement import search_exactly
from nearsight.search.space import Space
from nearsight.search.trials import Allowance, Outcome, RunTrial, TrialRunner

__all__ = ["Outcome", "Terms", "search"]

TRIALS_PER_AXIS = 48
TRIALS_PER_FIXED_DISCOUNT = 8
MOST_TRIALS = 100_000
# Where only time is limited. A quick learner gains nothing from more.
TIMED_TRIALS = 2_000
# Plan to be done this far before a cutoff, since the pace of trials varies.
PLANNED_SHARE = 0.85


@dataclass(frozen=True, kw_only=True, eq=False)
class Terms:
    """The budget of a search, and where its trials run and are recorded.

    Attributes
    ----------
    cutoff
        After so many seconds even a running trial is given up. If the baseline has had none by
        then, `NoTimeError` is raised.
    fingerprint
        Whatever else decides the scores, such as the problem and the solver, as JSON values by
        name. The space, the budget and the seed are added to it for the journal.
    """

    seed: int = 0
    max_trials: int | None = None
    max_seconds: float | None = None
    cutoff: float = math.inf
    executor: Executor | None = None
    journal: Journal = field(default_factory=Journal)
    fingerprint: Mapping[str, Any] = field(default_factory=dict)
    progress: Progress = no_progress

    def __post_init__(self) -> None:
        if self.max_seconds is not None:
            check_positive("max_seconds", self.max_seconds)
        if self.max_trials is not None:
            check_count("max_trials", self.max_trials, least=2, most=MOST_TRIALS)
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise InputError(
                f"executor must be a concurrent.futures.Executor, got {self.executor!r}"
            )

    def record(self, space: Space, *, noisy: bool) -> dict[str, Any]:
        """Describe the search for its journal."""
        budget = {
            "max_trials": _trial_budget(space, self, noisy=noisy),
            "max_seconds": self.max_seconds,
        }
        return {**space.record(), **self.fingerprint, **budget, "seed": self.seed}


def search(
    run_trial: RunTrial, space: Space, terms: Terms, *, noisy: bool, resolution: float = 0.0
) -> Tuning:
    """Find the candidate with the highest expected score, and compare it with the baseline.

    Parameters
    ----------
    run_trial
        ``run_trial(planning_discount, settings, seed)``. A `SolverError` is recorded as a
        failed trial; any other exception stops the search.
    noisy
        False if the score does not depend on the seed, so that one run settles a candidate.
        Every run is then given the search's own seed.
    resolution
        Without noise, scores this close are tied.
    """
    started, seed, progress = time.perf_counter(), terms.seed, terms.progress
    terms.journal.claim(terms.record(space, noisy=noisy))
    seconds = min(terms.max_seconds or math.inf, PLANNED_SHARE * terms.cutoff)
    allowance = Allowance(_trial_budget(space, terms, noisy=noisy), seconds, terms.cutoff)
    runner = TrialRunner(run_trial, allowance, terms.executor, terms.journal, progress)
    if noisy:
        decision = search_with_noise(runner, space, seed, fine=True)
    else:
        decision = search_exactly(runner, space, seed, resolution)
    progress("confirming" if noisy else "searching", 1.0)
    found = decision.tuning(runner.trials, seed, noisy=noisy)
    return replace(found, seconds=time.perf_counter() - started)


def _trial_budget(space: Space, terms: Terms, *, noisy: bool) -> int:
    max_trials, timed = terms.max_trials, terms.max_seconds is not None
    fixed = 0 if space.planning_discounts is None else len(space.grid(0))
    if max_trials is not None:
        if max_trials < fixed:
            raise InputError(
                f"max_trials is {max_trials}, too few to try {fixed} planning discounts "
                "(the baseline included); raise it, or list fewer"
            )
        return int(max_trials)
    usual = TIMED_TRIALS if timed else TRIALS_PER_AXIS * (1 + len(space.axes))
    if noisy and fixed and not timed and not space.axes:
        usual = min(usual, TRIALS_PER_FIXED_DISCOUNT * (fixed + 1))
    return max(usual, 2 * fixed * len(space.first_variants(space.discount / 2)))
