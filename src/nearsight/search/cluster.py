"""Running trials on a Dask cluster."""

import operator
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import closing, contextmanager
from typing import Any

import cloudpickle

from nearsight.core.errors import InputError, SolverError, import_extra
from nearsight.core.notes import note

CONNECT_SECONDS = 5.0


@contextmanager
def dask_executor(address: str, *, timeout: float = CONNECT_SECONDS) -> Iterator[Executor]:
    """Connect to a running scheduler, and leave it running afterwards."""
    distributed = import_extra("distributed", extra="dask")
    if not address.strip():
        raise InputError("the scheduler's address is empty; give one such as tcp://10.0.0.5:8786")
    # Built in two steps so that one that fails to connect is closed too; left open, it would
    # hold up the interpreter's exit and print a traceback.
    client = distributed.Client.__new__(distributed.Client)
    with closing(client):
        try:
            client.__init__(address, timeout=timeout, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot reach a Dask scheduler at {address} ({' '.join(str(error).split())}); "
                "check the address, or start one with `dask scheduler`"
            ) from None
        if not client.nthreads():
            note(f"the scheduler at {address} has no workers yet; trials will wait for one")
        try:
            yield _ClusterExecutor(client)
        except distributed.KilledWorker:
            raise SolverError(
                "a trial killed every Dask worker that tried it; see their logs, and give them "
                "more memory if that ran out"
            ) from None


class _ClusterExecutor(Executor):
    """Sends a function to the cluster once, however often it is submitted."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._executor = client.get_executor(pure=False)
        self._sent: dict[Callable[..., Any], Any] = {}

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if function not in self._sent:
            # A task's result, unlike scattered data, is rebuilt if the worker holding it dies.
            serialised = cloudpickle.dumps(function)
            self._sent[function] = self._client.submit(cloudpickle.loads, serialised, pure=False)
        return self._executor.submit(operator.call, self._sent[function], *args, **kwargs)
