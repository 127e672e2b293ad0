"""The one search behind `tune` and `search_discount`."""

import math
import time
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import asdict
from typing import Any

from nearsight.core.aliases import Progress
from nearsight.core.checks import check_count, check_positive
from nearsight.core.errors import InputError
from nearsight.core.search_results import Tuning
from nearsight.core.solver import no_progress
from nearsight.tuning.journal import FilePath, open_journal, resumed_seed
from nearsight.tuning.racing import search_with_noise
from nearsight.tuning.refinement import search_exactly
from nearsight.tuning.space import Space
from nearsight.tuning.trials import Outcome, RunTrial, TrialRunner
from nearsight.tuning.verdict import summarise

__all__ = ["Outcome", "search"]

TRIALS_PER_AXIS = 48
TRIALS_PER_FIXED_DISCOUNT = 8
MOST_TRIALS = 100_000
# Where only time is limited. A quick learner gains nothing from more.
TIMED_TRIALS = 2_000


def search(
    run_trial: RunTrial,
    space: Space,
    *,
    noisy: bool,
    seed: int | None,
    resolution: float = 0.0,
    max_trials: int | None = None,
    max_seconds: float | None = None,
    executor: Executor | None = None,
    journal: FilePath | None = None,
    fingerprint: Mapping[str, Any] | None = None,
    progress: Progress = no_progress,
) -> Tuning:
    """Find the candidate with the highest expected score, and compare it with the baseline.

    Parameters
    ----------
    run_trial
        ``run_trial(planning_discount, settings, seed)``. A `SolverError` is recorded as a
        failed trial; any other exception stops the search.
    noisy
        False if the score does not depend on the seed, so that one run settles a candidate.
        Every run is then given `seed` itself.
    seed
        None takes the journal's, or draws one. `resumed_seed` tells it in advance.
    resolution
        Without noise, scores this close are tied.
    journal, fingerprint
        The journal's path, and whatever else decides the scores, such as the problem and the
        solver, as JSON values by name. The space, the budget and the seed are added here.
    """
    started = time.perf_counter()
    seconds = math.inf if max_seconds is None else check_positive("max_seconds", max_seconds)
    trials = _trial_budget(space, max_trials, noisy=noisy, timed=max_seconds is not None)
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures.Executor, got {executor!r}")
    seed = resumed_seed(journal, seed)
    searched = {name: value for name, value in asdict(space).items() if name != "suggested"}
    budget = {"max_trials": trials, "max_seconds": None if max_seconds is None else seconds}
    with open_journal(journal, {**searched, **(fingerprint or {}), **budget, "seed": seed}) as book:
        runner = TrialRunner(
            run_trial,
            max_trials=trials,
            max_seconds=seconds,
            executor=executor,
            journal=book,
            progress=progress,
        )
        if noisy:
            decision = search_with_noise(runner, space, seed)
        else:
            decision = search_exactly(runner, space, seed, resolution)
    progress("confirming" if noisy else "searching", 1.0)
    return Tuning(
        verdict=decision.verdict,
        planning_discount=decision.chosen.planning_discount,
        settings=dict(decision.chosen.settings),
        discount=space.discount,
        score=decision.score,
        baseline=decision.baseline,
        gain=decision.gain,
        candidates=tuple(summarise(runner.trials, decision, noisy=noisy)),
        trials=tuple(runner.trials),
        seed=seed,
        steps=sum(trial.steps for trial in runner.trials),
        seconds=time.perf_counter() - started,
    )


def _trial_budget(space: Space, max_trials: int | None, *, noisy: bool, timed: bool) -> int:
    fixed = 0 if space.planning_discounts is None else len(space.grid(0))
    if max_trials is not None:
        max_trials = check_count("max_trials", max_trials, least=2, most=MOST_TRIALS)
        if max_trials < fixed:
            raise InputError(
                f"max_trials is {max_trials}, too few to try {fixed} planning discounts "
                "(the baseline included); raise it, or list fewer"
            )
        return max_trials
    usual = TIMED_TRIALS if timed else TRIALS_PER_AXIS * (1 + space.n_settings)
    if noisy and fixed and not timed and not space.n_settings:
        usual = min(usual, TRIALS_PER_FIXED_DISCOUNT * (fixed + 1))
    return max(usual, 2 * fixed * len(space.first_variants(space.discount / 2)))
