"""Running trials on this machine's threads, and stopping them."""

import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from nearsight.core.notes import note_sharer


class Cancellation(threading.Event):
    """A `Progress` that stops runs on other threads once it is set."""

    def __call__(self, stage: str, done: float) -> None:
        if self.is_set():
            raise InterruptedError

    def __reduce__(self) -> tuple[Any, ...]:
        return Cancellation, ()


@contextmanager
def trial_executor(given: Executor | None, jobs: int, stop: Cancellation) -> Iterator[Executor]:
    """Yield the caller's executor or a thread for each job, and stop their runs on leaving."""
    with ThreadPoolExecutor(jobs, initializer=note_sharer()) as local:
        try:
            yield given or local
        finally:
            stop.set()
