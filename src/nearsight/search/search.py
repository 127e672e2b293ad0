"""The one search behind `tune` and `search_discount`, and its usual budget."""

import math
from typing import Any

from nearsight.core.checks import check_count, check_positive
from nearsight.core.errors import InputError
from nearsight.core.results import Tuning
from nearsight.search.refinement import search_exactly
from nearsight.search.space import Space
from nearsight.search.trials import SearchBudget, TrialRunner

TRIALS = 48
TRIALS_PER_AXIS, NOISY_TRIALS_PER_AXIS = 48, 32
TRIALS_PER_FIXED_DISCOUNT = 8
MOST_TRIALS = 100_000
# Where only time is limited. A quick learner gains nothing from more.
TIMED_TRIALS = 2_000


def search(
    runner: TrialRunner, space: Space, seed: int, *, noisy: bool, resolution: float = 0.0
) -> Tuning:
    """Find the candidate with the highest expected score, and compare it with the baseline.

    Parameters
    ----------
    noisy
        False if the score does not depend on the seed, so that one run settles a candidate.
        Every run is then given the search's own seed.
    resolution
        Without noise, scores this close are tied.
    """
    if noisy:
        from nearsight.search.halving import search_with_noise  # It loads much of SciPy.

        decision = search_with_noise(runner, space, seed)
    else:
        decision = search_exactly(runner, space, seed, resolution)
    runner.progress("confirming" if noisy else "searching", 1.0)
    return decision.tuning(runner.trials, seed, noisy=noisy)


def search_budget(
    space: Space, max_trials: int | None, max_seconds: float | None, *, noisy: bool
) -> SearchBudget:
    """Check the caller's limits, and fill in the number of trials."""
    seconds = math.inf if max_seconds is None else check_positive("max_seconds", max_seconds)
    fixed = 0 if space.planning_discounts is None else len(space.grid(0))
    if max_trials is not None:
        if check_count("max_trials", max_trials, least=2, most=MOST_TRIALS) < fixed:
            raise InputError(
                f"max_trials is {max_trials}, too few to try {fixed} planning discounts "
                "(the baseline included); raise it, or list fewer"
            )
        return SearchBudget(int(max_trials), seconds)
    usual = TRIALS + len(space.axes) * (NOISY_TRIALS_PER_AXIS if noisy else TRIALS_PER_AXIS)
    if max_seconds is not None:
        usual = TIMED_TRIALS
    elif noisy and fixed:
        usual = min(usual, TRIALS_PER_FIXED_DISCOUNT * (fixed + 1) * (1 + len(space.axes)))
    least = 2 * fixed * space.variants_per_discount
    return SearchBudget(max(usual, least), seconds)


def search_record(space: Space, budget: SearchBudget, seed: int) -> dict[str, Any]:
    """Describe a search for its journal. The caller adds whatever else decides the scores."""
    return {
        "discount": space.discount,
        "planning_discounts": space.planning_discounts,
        "axes": {axis.name: axis.record() for axis in space.axes},
        "max_trials": budget.trials,
        "max_seconds": None if budget.seconds == math.inf else budget.seconds,
        "seed": seed,
    }
