"""Finding the planning discount of a learner that nearsight knows nothing about."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial

from nearsight.core.aliases import Progress, Rng
from nearsight.core.errors import InputError
from nearsight.core.search_results import Settings, Tuning
from nearsight.core.solver import no_progress
from nearsight.search.journal import FilePath, open_journal
from nearsight.search.search import Outcome, Terms, search
from nearsight.search.space import Space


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
    space = Space(discount=discount, planning_discounts=planning_discounts)
    with open_journal(journal) as book:
        terms = Terms(
            seed=book.seed(rng),
            max_trials=max_trials,
            max_seconds=max_seconds,
            executor=executor,
            journal=book,
            fingerprint={"run": _name(run)},
            progress=progress or no_progress,
        )
        return search(partial(_run_learner, run), space, terms, noisy=True)


def _run_learner(
    run: Callable[[float, int], float], planning_discount: float, settings: Settings, seed: int
) -> Outcome:
    returned = run(planning_discount, seed)
    try:
        score = float(returned)
    except (TypeError, ValueError):
        raise InputError(
            f"run must return one number, or NaN for a failed run; at planning discount "
            f"{planning_discount} it returned a {type(returned).__name__}"
        ) from None
    return Outcome("budget" if math.isfinite(score) else "diverged", score)


def _name(run: object) -> str:
    if isinstance(run, partial):
        return _name(run.func)
    return getattr(run, "__qualname__", type(run).__qualname__)
