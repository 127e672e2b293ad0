"""Worker processes that hold a user's environment, so that it never runs in the user's process.

A worker is a fork, and so holds the environment exactly as it was set up, even if no copy of it
can be made. Whatever play does to the object, to its module or to the global generators stays in
that process, and a worker that hangs can be stopped.
"""

import faulthandler
import gc
import math
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import IO, Any, NoReturn, Self

import cloudpickle

from nearsight.core.errors import InputError, SolverError
from nearsight.core.pool import interrupts_held

# A call of the user's code has hung once it has taken longer than the job has left, within these
# numbers of seconds.
LEAST_PATIENCE, MOST_PATIENCE = 1.0, 60.0
_SECONDS_BETWEEN_LOOKS = 0.5
_PACKAGE = str(Path(__file__).parents[1]) + os.sep

_job: ContextVar["Supervision | None"] = ContextVar("job", default=None)
_everyone: weakref.WeakSet["Worker"] = weakref.WeakSet()
_starting, _serving = threading.Lock(), threading.Event()
is_worker = _serving.is_set


@dataclass
class Supervision:
    """The workers that were started for a job, and the time by which a hang must be reported."""

    deadline: float
    started: list["Worker"] = field(default_factory=list)


@contextmanager
def supervising(deadline: float = math.inf) -> Iterator[None]:
    """Stop the workers that the block started, however it ends. Report a hang by the deadline."""
    job = Supervision(min(deadline, _deadline()))
    token = _job.set(job)
    try:
        yield
    finally:
        _job.reset(token)
        for worker in job.started:
            worker.stop()


def _deadline() -> float:
    return job.deadline if (job := _job.get()) else math.inf


class Workers:
    """Lends out processes, each of which holds its own ``make()``, and starts more as needed."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make
        self._idle: list[Worker] = []
        self._all: weakref.WeakSet[Worker] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.make,)

    def lease(self, build: Callable[..., Any], *arguments: Any) -> "Lease":
        """Build an object in a worker of its own, as ``build(what_it_holds, *arguments)``."""
        worker = None
        with suppress(IndexError):
            while not (worker and worker.is_alive):
                worker = self._idle.pop()
        if not (worker and worker.is_alive):
            self._all.add(worker := Worker(self.make))
        lease = Lease(worker, self)
        weakref.finalize(lease, self._idle.append, worker)
        lease.request(build, arguments)
        return lease

    def stop(self, cause: Exception) -> None:
        """Stop every worker. Whoever was waiting for one gets the error that caused it."""
        with _starting:
            workers = list(self._all)
        for worker in workers:
            worker.stop(cause)


class Lease:
    """An object in a worker. The worker is free for other work once this is collected."""

    def __init__(self, worker: "Worker", lender: Workers) -> None:
        self.worker, self._lender = worker, lender

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        """After an error, do not leave another thread waiting for this worker."""
        if kind not in (None, GeneratorExit):
            self.worker.stop()

    def call(self, method: str, *arguments: Any) -> Any:
        """Call one of the object's methods, and wait for the result."""
        return self.request(method, arguments)

    def request(self, action: str | Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        result, failure = self.worker.exchange((action, arguments, _deadline()))
        if failure:
            self._lender.stop(failure)
            raise failure
        return result


class Worker:
    """One process, as its parent sees it. It is stopped when this is collected, if not before."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._cause: Exception | None = None
        with _starting, interrupts_held():
            self._requests, self._replies, end = _forked(make)
            self._end = weakref.finalize(self, end)
            _everyone.add(self)
            if job := _job.get():
                job.started.append(self)

    @property
    def is_alive(self) -> bool:
        return self._end.alive

    def exchange(self, request: Any) -> tuple[Any, Exception | None]:
        """Send a request, and return its result and its error, of which one is None."""
        message = _pickled(request)
        try:
            self._requests.write(message)
            self._requests.flush()
            return pickle.load(self._replies)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            return None, self._cause or InputError(
                "the environment's process died: it crashed, ran out of memory, or hung in "
                "compiled code; any traceback is printed above"
            )
        except BaseException:  # After Ctrl-C, its next reply would answer the wrong request.
            self.stop()
            raise

    def stop(self, cause: Exception | None = None) -> None:
        self._cause = self._cause or cause
        with interrupts_held():
            self._end()

    def disown(self) -> None:
        """In a fork, forget a worker that belongs to the parent."""
        if self._end.detach():
            # Closing the files could wait for a lock that another of the parent's threads held.
            with Path(os.devnull).open("r+b") as nowhere:
                for pipe in (self._requests, self._replies):
                    os.dup2(nowhere.fileno(), pipe.fileno())


def _pickled(message: Any) -> bytes:
    """The plain pickler is quicker, but only the other can send a function that has no name."""
    try:
        return pickle.dumps(message)
    except (pickle.PicklingError, AttributeError):
        return cloudpickle.dumps(message)


def _forked(make: Callable[[], Any]) -> tuple[IO[bytes], IO[bytes], Callable[[], None]]:
    (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        stream.flush()  # or the fork would print it again
    # Python warns that a lock which another thread holds stays taken in a fork. A worker needs
    # only Numba's, and if it should wait for one of the user's, that is reported as a hang.
    numba = sys.modules.get("numba.core.compiler_lock")
    with (
        getattr(numba, "global_compiler_lock", nullcontext()),
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),
    ):
        pid = os.fork()
    if pid == 0:
        try:
            _leave_parent(requests, replies)
            _Server(make, os.fdopen(their_requests, "rb"), os.fdopen(their_replies, "wb")).serve()
        finally:
            os._exit(0)
    os.close(their_requests)
    os.close(their_replies)
    pipes = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")
    return *pipes, partial(_end, pid, *pipes)


def _leave_parent(*pipes: int) -> None:
    gc.freeze()  # The parent's objects are not this process's to finalise.
    _starting.release()
    for pipe in pipes:
        os.close(pipe)
    for worker in list(_everyone):
        worker.disown()
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__


def _end(pid: int, *pipes: IO[bytes]) -> None:
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    for pipe in pipes:
        with suppress(OSError):
            pipe.close()


# The rest runs in the worker.


class _Server:
    """Answers requests on the main thread, while another watches for a call that never returns."""

    def __init__(self, make: Callable[[], Any], requests: IO[bytes], replies: IO[bytes]) -> None:
        self._make, self._requests, self._replies = make, requests, replies
        self._deadline, self._replying = math.inf, threading.Lock()

    def serve(self) -> None:
        _serving.set()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=self._watch, args=(threading.get_ident(),), daemon=True).start()
        held = target = None
        while self._requests.peek(1):  # type: ignore[attr-defined]
            try:
                action, arguments, self._deadline = pickle.load(self._requests)
                if isinstance(action, str):
                    self._reply(getattr(target, action)(*arguments), None)
                else:
                    held = self._make() if held is None else held
                    target = action(held, *arguments)
                    self._reply(None, None)
            except BaseException as error:
                self._reply(None, _explained(error))

    def _reply(self, result: Any, failure: Exception | None) -> None:
        message = _pickled((result, failure))
        with self._replying:
            if sys.stdout:
                sys.stdout.flush()
            self._replies.write(message)
            self._replies.flush()

    def _watch(self, thread: int) -> NoReturn:
        parent, watched, since = os.getppid(), None, 0.0
        while os.getppid() == parent:
            now, frames = time.monotonic(), self._users_frames(sys._current_frames()[thread])
            if not frames or frames[0] is not watched:
                watched, since = frames[0] if frames else None, now
            patience = min(max(self._deadline - now, LEAST_PATIENCE), MOST_PATIENCE)
            if now - since > patience:
                self._reply(None, _hang(frames, now - since))
                break
            # Compiled code may keep this thread from running again. This timer needs no lock.
            faulthandler.dump_traceback_later(patience + 2 * LEAST_PATIENCE, exit=True, file=2)
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    @staticmethod
    def _users_frames(innermost: FrameType) -> list[FrameType]:
        """Return the calls under way from the first that left nearsight, outermost first."""
        stack = (frame for frame, _ in traceback.walk_stack(innermost))
        frames = list(takewhile(lambda frame: frame.f_code is not _Server.serve.__code__, stack))
        outside = [at for at, frame in enumerate(frames) if _is_users(frame.f_code.co_filename)]
        is_compiling = outside and frames[outside[-1]].f_globals.get("__package__") == "numba.core"
        return frames[outside[-1] :: -1] if outside and not is_compiling else []


def _is_users(file: str) -> bool:
    return not file.startswith(_PACKAGE)


def _hang(frames: list[FrameType], seconds: float) -> InputError:
    stack = traceback.StackSummary.extract((frame, frame.f_lineno) for frame in frames)
    return InputError(
        f"the environment hangs: {frames[0].f_code.co_name} has not returned after "
        f"{seconds:.0f} s. It had got here:\n{''.join(stack.format()).rstrip()}"
    )


def _explained(error: BaseException) -> Exception:
    """Put the user's part of a traceback into the message, since frames cannot leave a process."""
    if isinstance(error, InputError | SolverError):
        return error
    report = traceback.TracebackException.from_exception(error)
    users = [frame for frame in report.stack if _is_users(frame.filename)]
    if not users:
        return SolverError(f"a worker failed:\n{''.join(report.format()).rstrip()}")
    report.stack = traceback.StackSummary.from_list(users)
    return InputError(
        f"the environment raised an error in {users[0].name}:\n{''.join(report.format()).rstrip()}"
    )
