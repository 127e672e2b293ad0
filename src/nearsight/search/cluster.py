"""Running trials on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from nearsight.core.errors import InputError, SolverError, import_extra
from nearsight.core.notes import note

CONNECT_SECONDS = 5.0


@contextmanager
def dask_executor(address: str, *, timeout: float = CONNECT_SECONDS) -> Iterator[Executor]:
    """Connect to a running scheduler, and leave it running afterwards."""
    distributed = import_extra("distributed", extra="dask")
    if not address.strip():
        raise InputError("the scheduler's address is empty; give one such as tcp://10.0.0.5:8786")
    try:
        client = distributed.Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address} ({' '.join(str(error).split())}); "
            "check the address, or start one with `dask scheduler`"
        ) from None
    with client:
        if not client.nthreads():
            note(f"the scheduler at {address} has no workers yet; trials will wait for one")
        try:
            yield client.get_executor(pure=False)
        except distributed.KilledWorker:
            raise SolverError(
                "a trial killed every Dask worker that tried it; see their logs, and give them "
                "more memory if that ran out"
            ) from None
