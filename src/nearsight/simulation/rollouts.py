"""Playing many streams of episodes on threads, keeping only sums."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import takewhile
from typing import TypeVar

from nearsight.core.aliases import Progress
from nearsight.core.pool import interrupts_held
from nearsight.core.seeds import child_seed
from nearsight.core.solver import no_progress
from nearsight.core.streams import Budget, Stream
from nearsight.simulation.batch import Batch

Result = TypeVar("Result")

UNLIMITED = 2**62
_MOST_EPISODE_STREAMS = 128
_MOST_STEP_STREAMS = 64
_LEAST_STEPS_A_STREAM = 16_384
_SECONDS_BETWEEN_REPORTS = 0.1


def _shares(budget: Budget) -> list[int]:
    """Divide among streams. The number of threads plays no part, so results ignore it."""
    if budget.steps is None:
        count = min(budget.size, _MOST_EPISODE_STREAMS)
    else:
        wanted = min(max(budget.steps // _LEAST_STEPS_A_STREAM, 1), _MOST_STEP_STREAMS)
        count = 1 << (wanted.bit_length() - 1)
    return [(budget.size + index) // count for index in range(count)]


def play(
    open_stream: Callable[[int], Stream],
    budget: Budget,
    *,
    discount: float,
    seed: int,
    jobs: int = 1,
    progress: Progress = no_progress,
    error_decay: float | None = None,
    centres: bool = False,
) -> Batch:
    """Spend a budget on streams opened from seeds, and sum what they saw.

    Parameters
    ----------
    discount
        Returns are summed at this discount.
    error_decay
        The planning discount times λ. When given, the batch holds normal equations.
    """
    shares = _shares(budget)
    spent = [0] * len(shares)

    def play_share(index: int, between_stretches: Callable[[], None]) -> Batch:
        stream, batch = open_stream(child_seed(seed, index)), Batch(discount, error_decay, centres)
        while left := shares[index] - spent[index]:
            limits = (UNLIMITED, left) if budget.steps is None else (left, UNLIMITED)
            batch.add(stream.advance(*limits))
            spent[index] = batch.episodes if budget.steps is None else batch.steps
            between_stretches()
        return batch

    def report() -> None:
        progress("playing", sum(spent) / budget.size)

    total = Batch(discount, error_decay, centres)
    for batch in in_order(play_share, len(shares), jobs, report):
        total.merge(batch)
    return total


def in_order(
    task: Callable[[int, Callable[[], None]], Result],
    count: int,
    jobs: int,
    report: Callable[[], None],
) -> Iterator[Result]:
    """Yield each task's result. Only this thread reports, and its errors stop the others."""
    if min(jobs, count) == 1:
        yield from (task(index, report) for index in range(count))
        return
    abandoned = threading.Event()

    def stop_if_abandoned() -> None:
        if abandoned.is_set():
            raise InterruptedError

    pool = ThreadPoolExecutor(jobs)
    try:
        with interrupts_held():
            pending = deque(pool.submit(task, index, stop_if_abandoned) for index in range(count))
        # Waking for every result would take the interpreter's lock from the workers.
        while pending:
            with interrupts_held():
                wait(pending, timeout=_SECONDS_BETWEEN_REPORTS)
                ready = len(list(takewhile(Future.done, pending)))
            report()
            for _ in range(ready):
                yield pending.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
