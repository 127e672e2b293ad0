"""Calling compiled code, and keeping it on disk for later processes."""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.misc.appdirs import AppDirs

from nearsight.core.files import written_atomically
from nearsight.jit.digest import digest
from nearsight.jit.generator_types import borrowed
from nearsight.jit.records import RecordType, type_of

MOST_FILES = 300
_CHECKSUM_BYTES = 32


class Entry:
    """A compiled function, with one piece of machine code for each type of its first argument.

    It compiles in `context`. `kind_of` gives the name by which compiled code knows a dataclass.
    """

    def __init__(self, dispatcher: Any, context: Context, kind_of: Callable[[type], str]) -> None:
        self._dispatcher, self._context, self._kind_of = dispatcher, context, kind_of
        self.versions: dict[Any, CompileResult] = {}

    def __call__(self, *arguments: Any) -> Any:
        passed = [
            borrowed(one) if isinstance(one, np.random.Generator) else one for one in arguments
        ]
        kind = self._outline(passed[0]) if passed else None
        if kind not in self.versions:
            with global_compiler_lock:
                self.versions[kind] = self.versions.get(kind) or self._version(passed)
        return self.versions[kind].entry_point(*passed)

    def _outline(self, value: Any) -> Any:
        """Return what decides a value's type in compiled code. This is quicker to find."""
        kind = type(value)
        if kind is int or kind is float:
            return kind
        if isinstance(value, tuple):  # Saved code returns named tuples of a copy of their class.
            return kind.__name__, *map(self._outline, value)
        return str(type_of(value, self._kind_of))

    def _version(self, arguments: list[Any]) -> CompileResult:
        signature = tuple(type_of(one, self._kind_of) for one in arguments)
        for version in self.versions.values():
            if _widens(signature[0], version.signature.args[0]):
                return version
        fields = [getattr(one, "_fields", None) for one in arguments]
        context = self._dispatcher.targetctx
        machine = context.codegen().magic_tuple()
        key = self._dispatcher.py_func.__qualname__  # which holds its `code_key`
        path = (
            cache_folder() / f"{digest([key, str(signature), fields, machine, _software()])}.code"
        )
        if not (version := _loaded(path, context)):
            self._context.run(self._dispatcher.compile, signature)
            version = self._dispatcher.overloads[signature]
            _save(path, version)
        return version


def _widens(given: Any, wanted: Any) -> bool:
    """Whether two types differ only in that some integers are floats in the second."""
    if isinstance(given, RecordType) and given.is_like(wanted):
        return all(_widens(one, wanted.members[name]) for name, one in given.members.items())
    if isinstance(given, numba.types.BaseTuple) and isinstance(wanted, numba.types.BaseTuple):
        return len(given) == len(wanted) and all(map(_widens, given, wanted))
    return given == wanted or (given, wanted) == (numba.int64, numba.float64)


def cache_folder() -> Path:
    """Return where machine code is kept."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    return Path(chosen, "nearsight") if chosen else Path(AppDirs("nearsight", False).user_cache_dir)


@cache
def _software() -> list[Any]:
    """Identify what machine code depends on, beyond the functions that it was compiled from."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return [sys.version, numba.__version__, np.__version__, *map(Path.read_bytes, sources)]


def _checksum(contents: bytes) -> bytes:
    return hashlib.sha256(contents).digest()


def _loaded(path: Path, context: Any) -> CompileResult | None:
    # A file that is missing, damaged or unreadable only costs a compilation.
    with suppress(Exception):
        contents = path.read_bytes()
        checksum, contents = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
        if checksum == _checksum(contents):
            context.refresh()
            return CompileResult._rebuild(context, *pickle.loads(contents))
    return None


def _save(path: Path, version: CompileResult) -> None:
    # Large arrays and some recursive calls are compiled to addresses in this process.
    if version.library.has_dynamic_globals or "numba.unresolved" in version.library.get_llvm_str():
        return
    with suppress(Exception):
        contents = serialize.dumps(version._reduce())
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with written_atomically(path) as draft:
            draft.write_bytes(_checksum(contents) + contents)
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-MOST_FILES]:
            old.unlink()
