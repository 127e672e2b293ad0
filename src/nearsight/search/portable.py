"""Functions that are sent to other processes many times."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from pickle import PicklingError
from typing import Any, Generic, TypeVar

from nearsight.core.errors import InputError

Result = TypeVar("Result")


class Portable(Generic[Result]):
    """A function that is serialised once for a search, and rebuilt once in each worker.

    It may hold a large model, compiled code, or closures that `pickle` alone would refuse.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Result:
        return self._function(*arguments)

    @cached_property
    def _serialised(self) -> bytes:
        import cloudpickle

        try:
            return cloudpickle.dumps(self._function)
        except (TypeError, PicklingError) as error:
            raise InputError(
                f"a trial cannot be sent to another process ({error}); "
                "create that object inside the function, or use threads"
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self._serialised,)


@lru_cache(maxsize=1)
def _rebuilt(serialised: bytes) -> Portable[Any]:
    import cloudpickle

    return Portable(cloudpickle.loads(serialised))
