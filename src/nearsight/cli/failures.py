"""Turning what went wrong into a message and an exit code."""

import functools
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import typer

from nearsight.core.errors import InputError, SolverError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_PACKAGE = str(Path(__file__).parents[1])


def explained(command: Callable[..., None]) -> Callable[..., None]:
    """Give our errors one line, and an error in the user's own code its traceback."""

    @functools.wraps(command)
    def run(**flags: Any) -> None:
        try:
            command(**flags)
        except InputError as error:
            _stop(BAD_INPUT, f"error: {error}")
        except SolverError as error:
            _stop(FAILED, f"error: {error}")
        except KeyboardInterrupt:
            _stop(INTERRUPTED, "interrupted")
        except MemoryError as error:
            _stop(FAILED, f"error: out of memory. {error}")
        except Exception as error:
            if (shown := _users_traceback(error)) is None:
                raise
            _stop(FAILED, shown)

    return run


def _stop(code: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(code)


def _users_traceback(error: Exception) -> str | None:
    libraries = ("<", _PACKAGE, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    level = error.__traceback__
    while level and level.tb_frame.f_code.co_filename.startswith(libraries):
        level = level.tb_next
    if level is None and not isinstance(error, SyntaxError):
        return None
    return "".join(traceback.format_exception(type(error), error, level)).rstrip()
