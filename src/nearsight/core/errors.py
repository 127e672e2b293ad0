"""The two ways a job can fail."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """A problem, file or setting cannot be used. The message names the cause and the place."""


class UndefinedReturnError(InputError):
    """At discount 1, a policy gains and loses by turns for ever. Other policies may be sound."""


class NeedsProblemError(InputError):
    """A saved policy cannot act without the simulator that it was made for."""


class SolverError(RuntimeError):
    """The input was well formed, but no policy could be found."""


def refuse(message: str, first: object, second: object) -> None:
    """Raise an `InputError` about two values, from code that runs plain or compiled."""
    raise InputError(" ".join(message.format(first, second).split()))


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}, which is not installed; "
            f'run pip install ".[{extra}]" in a clone of nearsight'
        ) from None


class LimitError(InputError):
    """No policy meets the limits. The message says what can be reached."""
