"""Finding the planning discount of a learner that nearsight knows nothing about."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

from nearsight.core.aliases import Progress, Rng, Status
from nearsight.core.errors import InputError
from nearsight.core.results import Trial, Tuning
from nearsight.core.solver import no_progress
from nearsight.search.journal import FilePath, open_journal
from nearsight.search.search import search, search_budget, search_record
from nearsight.search.space import Space
from nearsight.search.trials import TrialRequest, TrialRunner


def search_discount(
    run: Callable[[float, int], float],
    *,
    discount: float,
    planning_discounts: Sequence[float] | None = None,
    max_trials: int | None = None,
    max_seconds: float | None = None,
    executor: Executor | None = None,
    journal: FilePath | None = None,
    rng: Rng = None,
    progress: Progress | None = None,
) -> Tuning:
    """Find the discount to train any learner with, and say whether lowering it helps.

    Parameters
    ----------
    run
        ``run(planning_discount, seed)`` trains once and returns a score on the true objective,
        higher being better. To report a failed run, return NaN or raise `SolverError`. Any
        other exception stops the search.
    discount
        The true discount, which is the baseline and the highest candidate. It may be 1.
    planning_discounts
        The only candidates to try beside the baseline. By default all of [0, discount].
    max_trials, max_seconds
        The budget, confirmation included: 48 calls of `run` if neither is given. A call that
        has begun is never cut short.
    executor
        Any `concurrent.futures.Executor`. By default `run` is called in this thread.
    journal
        A file that records each finished trial, so that the same call resumes after a crash.
        It knows `run` only by name: delete it when the learner changes.
    rng
        A seed or a generator. The same seed gives the same result on any executor.
    progress
        ``progress(stage, share_done)`` is called between trials.

    Returns
    -------
    Tuning
        The verdict, the planning discount and the evidence. Its `policy` is None.
    """
    if not callable(run):
        raise InputError(f"run must be a function of (planning_discount, seed), got {run!r}")
    started = time.monotonic()
    space = Space(discount=discount, planning_discounts=planning_discounts)
    budget = search_budget(space, max_trials, max_seconds, noisy=True)
    with open_journal(journal) as book:
        seed = book.seed(rng)
        book.claim(search_record(space, budget, seed) | {"run": _name(run)})
        with TrialRunner(
            partial(_trial, run), budget, book, executor=executor, progress=progress or no_progress
        ) as runner:
            # The scores are the user's own, so any release can use them.
            runner.reuse(book.earlier)
            found = search(runner, space, seed, noisy=True)
    return replace(found, seconds=book.seconds_before + time.monotonic() - started)


def _trial(
    run: Callable[[float, int], float], request: TrialRequest, checkpoint: Progress
) -> Trial:
    planning_discount = request.point.planning_discount
    returned = run(planning_discount, request.seed)
    try:
        score = float(returned)
    except (TypeError, ValueError):
        raise InputError(
            f"run must return one number, or NaN for a failed run; at planning discount "
            f"{planning_discount} it returned a {type(returned).__name__}"
        ) from None
    status: Status = "budget" if math.isfinite(score) else "diverged"
    return Trial(planning_discount=planning_discount, seed=request.seed, status=status, score=score)


def _name(run: object) -> str:
    if isinstance(run, partial):
        return _name(run.func)
    return getattr(run, "__qualname__", type(run).__qualname__)
