"""One pool for all parallel work: an ordered map over threads or processes, which owns Ctrl-C."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cached_property, lru_cache, partial
from pickle import PicklingError
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Any, Self, TypeVar

from nearsight.core.errors import InputError, SolverError

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECONDS_BETWEEN_REPORTS = 0.1


class Pool:
    """Runs tasks on threads of its own, or on the caller's executor.

    Leaving the `with` block, by an error or Ctrl-C too, drops the tasks that have not begun, stops
    the others at their next `checkpoint`, and waits for the pool's threads. A pool that is used
    without the block keeps its threads until it is collected.

    Parameters
    ----------
    jobs
        The number of threads. With one, tasks run on the caller's thread as their results are read.
    executor
        Runs the tasks instead, for example in other processes. It is left running. A task is
        serialised once however often it is mapped, and may be a closure.
    report
        Called on the caller's thread after each result, and ten times a second while it waits.
        It may raise to stop the work.

    Examples
    --------
    >>> with Pool(2) as pool:
    ...     list(pool.map(pow, [2, 3], [3, 2]))
    [8, 9]
    """

    def __init__(
        self,
        jobs: int = 1,
        *,
        executor: Executor | None = None,
        report: Callable[[], object] = lambda: None,
    ) -> None:
        if executor is not None and not hasattr(executor, "submit"):
            raise InputError(f"executor must be a concurrent.futures.Executor, got {executor!r}")
        self._threads = ThreadPoolExecutor(jobs) if executor is None and jobs > 1 else None
        self._executor = executor or self._threads
        self._report = report
        self._portable: _Portable | None = None
        self._unread: dict[Future[Any], int] = {}
        self._calls: Iterator[tuple[int, tuple[Any, ...]]] = iter(())
        self.checkpoint = Checkpoint(report)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.checkpoint.is_closed = True
        try:
            self.drop_waiting()
        finally:
            if self._threads:
                self._threads.shutdown()

    def map(self, task: Callable[..., Result], *arguments: Iterable[Any]) -> Iterator[Result]:
        """Start the tasks, and return their results in order, as the built-in `map` does.

        A pool runs one map at a time.
        """
        return (outcome() for outcome in _in_order(self._start(task, arguments)))

    def as_finished(
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Start the tasks, and return each result as soon as it is ready."""
        return (outcome() for _, outcome in self._start(task, [items]))

    def drop_waiting(self) -> None:
        """Drop the tasks that no worker has begun. `as_finished` then leaves them out."""
        self._calls = iter(())
        with interrupts_held():
            for future in [future for future in self._unread if future.cancel()]:
                del self._unread[future]

    def _start(
        self, task: Callable[..., Result], arguments: Iterable[Iterable[Any]]
    ) -> Iterator[tuple[int, Callable[[], Result]]]:
        """Return each task's position as it ends, with a function that returns or raises for it."""
        self._calls, self._unread = enumerate(zip(*arguments, strict=False)), {}
        if self._executor is None:
            return self._run_here(task)
        if self._portable is None or self._portable.function is not task:
            self._portable = _Portable(task)
        finished: SimpleQueue[Future[Result]] = SimpleQueue()
        for position, call in self._calls:
            # A copy of the context lets a thread's notes reach the job that collects them.
            function = partial(copy_context().run, task) if self._threads else self._portable
            with interrupts_held():
                try:
                    future = self._executor.submit(function, *call)
                except TypeError:
                    self._portable.__reduce__()  # Dask hides the reason that it cannot be sent.
                    raise
                self._unread[future] = position
                future.add_done_callback(finished.put)
        return self._collect(finished)

    def _run_here(self, task: Callable[..., Result]) -> Iterator[tuple[int, Callable[[], Result]]]:
        while numbered := next(self._calls, None):
            position, call = numbered
            yield position, partial(task, *call)
            self._report()

    def _collect(
        self, finished: SimpleQueue[Future[Result]]
    ) -> Iterator[tuple[int, Callable[[], Result]]]:
        while self._unread:
            # Unlike a wait on a future, a wait on this queue can be interrupted at any moment.
            future = None
            with suppress(Empty):
                future = finished.get(timeout=_SECONDS_BETWEEN_REPORTS)
            if future is not None and future in self._unread:
                if future.cancelled():
                    raise SolverError("the executor dropped a task; was it shut down?")
                yield self._unread.pop(future), future.result
            if finished.empty():
                self._report()


class Checkpoint:
    """What a long task calls now and then, so that it can be stopped. It is also a `Progress`.

    On the pool's caller's thread it reports. On another thread it raises `InterruptedError` once
    the pool is closed. In another process it does nothing.
    """

    def __init__(self, report: Callable[[], object] | None = None) -> None:
        self.is_closed = False
        self._report, self._caller = report, threading.get_ident()

    def __call__(self, stage: str = "", done: float = 0.0) -> None:
        if self.is_closed:
            raise InterruptedError
        if self._report and threading.get_ident() == self._caller:
            self._report()

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint, ()


class _Portable:
    """A function that is serialised once, and rebuilt once in each process that it is sent to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self._serialised,)

    @cached_property
    def _serialised(self) -> bytes:
        import cloudpickle

        try:
            return cloudpickle.dumps(self.function)
        except (TypeError, PicklingError) as error:
            raise InputError(
                f"a trial cannot be sent to another process ({error}); "
                "create that object inside the function, or use threads"
            ) from error


@lru_cache(maxsize=1)
def _rebuilt(serialised: bytes) -> _Portable:
    import cloudpickle

    return _Portable(cloudpickle.loads(serialised))


def _in_order(numbered: Iterable[tuple[int, Item]]) -> Iterator[Item]:
    early: dict[int, Item] = {}
    due = 0
    for position, item in numbered:
        early[position] = item
        while due in early:
            yield early.pop(due)
            due += 1


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Put off a first Ctrl-C until the block ends; a second goes through at once.

    An interrupt while a worker is started or a future is changed can leave a lock taken, or a
    process that nobody knows of.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    is_held = False

    def hold(number: int, frame: FrameType | None) -> None:
        nonlocal is_held
        is_held = True
        signal.signal(signal.SIGINT, handler)

    try:
        signal.signal(signal.SIGINT, hold)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if is_held:
            handler(signal.SIGINT, None)
