"""Problems defined in a user's own Python file."""

import inspect
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nearsight.core.errors import InputError
from nearsight.core.problems import Problem
from nearsight.environments.adapter import is_environment
from nearsight.environments.reading import read_environment

_MODULE = "nearsight_user_file"


def load_name(spec: str) -> Any:
    """Run a file and return what ``file.py:name`` names, such as a function."""
    with _defined(spec) as found:
        return found


def load_problem(spec: str, parameters: Mapping[str, Any] | None = None, **reading: Any) -> Problem:
    """Run a file and return the problem that ``file.py:name`` names.

    `name` is a problem, an environment, or a function that makes one from `parameters`.
    `reading` holds the settings of `read_environment`.
    An exception in the file's own code passes through, with its traceback.
    """
    with _defined(spec) as named:
        found = made_with(spec, named, parameters or {})
    if is_environment(found):
        return read_environment(found, **reading)
    for name in reading:
        raise InputError(f"--{name} is for an environment, and {spec} is not one")
    if not isinstance(found, Problem):
        raise InputError(
            f"{spec} must be or return a Simulator, Model, Log or environment, "
            f"not {type(found).__name__}"
        )
    return found


@contextmanager
def _defined(spec: str) -> Iterator[Any]:
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"name the problem in the file, as in {spec}:problem")
    if not Path(file).is_file():
        raise InputError(f"there is no file {file}")
    with _beside(Path(file).resolve().parent):
        # The module is not kept, so its functions are pickled by value for other machines.
        names = runpy.run_path(file, run_name=_MODULE)
        _disown_kernels(names, _MODULE)
        if name not in names:
            offered = ", ".join(key for key, value in names.items() if _is_offered(key, value))
            raise InputError(f"{file} defines no {name!r}; it has {offered or 'no problems'}")
        yield names[name]


def _is_offered(name: str, value: object) -> bool:
    own = callable(value) and getattr(value, "__module__", "") == _MODULE
    return not name.startswith("_") and (own or isinstance(value, Problem) or is_environment(value))


def made_with(spec: str, found: Callable[..., Any] | Any, parameters: Mapping[str, Any]) -> Any:
    """Call a factory with the parameters from `--set`. Anything else must be given none."""
    if not callable(found):
        if parameters:
            raise InputError(
                f"{spec} takes no parameters; to set {', '.join(parameters)}, "
                "name a function that takes them and returns the problem"
            )
        return found
    signature = inspect.signature(found)
    try:
        signature.bind(**parameters)
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "no parameters"
        raise InputError(f"{spec} {error}; it takes {takes}, given as --set KEY=VALUE") from None
    return found(**parameters)


@contextmanager
def _beside(folder: Path) -> Iterator[None]:
    """Let a file import its neighbours, and then forget them, so that they too go by value."""
    known = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # for imports inside functions; last, to shadow nothing
        for name in set(sys.modules) - known:
            if getattr(sys.modules[name], "__file__", None) == str(folder / f"{name}.py"):
                _disown_kernels(vars(sys.modules.pop(name)), name)


def _disown_kernels(names: Mapping[str, Any], module: str) -> None:
    """Keep ``njit(cache=True)`` working: Numba imports a function's module to read its cache."""
    for value in names.values():
        if type(value).__name__ == "CPUDispatcher" and value.py_func.__module__ == module:
            value.py_func.__module__ = "__main__"
