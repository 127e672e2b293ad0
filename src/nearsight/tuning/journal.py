"""A file of finished trials, from which an interrupted search goes on.

It is JSON lines: a header that says which search it belongs to, then one line for each trial.
"""

import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from nearsight.core.aliases import Rng
from nearsight.core.errors import InputError
from nearsight.core.search_results import Trial
from nearsight.core.seeds import root_seed

FORMAT, VERSION = "nearsight-journal", 1
OPENING = json.dumps({"format": FORMAT}).encode()[:-1]
REMEDY = "delete it to start again, or write elsewhere"

FilePath: TypeAlias = str | os.PathLike[str]

# The system's lock does not tell one thread from another, and is lost when any of them closes
# the file, so this process keeps its own list.
_holders: dict[Path, object] = {}


class Entry(NamedTuple):
    """A finished trial, and how many seconds the search had run by then, over all its starts."""

    trial: Trial
    clock: float


class Journal:
    """An open journal. `entries` are those that it held on opening."""

    def __init__(self, path: Path, file: BinaryIO, fingerprint: Mapping[str, Any]) -> None:
        self._path, self._file = path, file
        header = {"format": FORMAT, "version": VERSION, "fingerprint": dict(fingerprint)}
        self._header = _line(header)
        file.seek(0)
        found = _read_header(path, file)
        self.entries: list[Entry] = []
        if found is None:
            file.truncate(0)
        else:
            _check_same(path, found, json.loads(self._header)["fingerprint"])
            self._read_entries()

    def add(self, entry: Entry) -> None:
        """Put a trial on the disk before returning."""
        try:
            # The header waits for the first trial: a search that finishes none claims no file.
            empty = self._file.seek(0, os.SEEK_END) == 0
            self._file.write((self._header if empty else b"") + _encoded(entry))
            self._file.flush()
            os.fsync(self._file.fileno())
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror or error}") from None

    def _read_entries(self) -> None:
        for number, line in enumerate(self._file.readlines(), start=2):
            whole = line.endswith(b"\n")
            try:
                self.entries.append(_decoded(line))
            except (ValueError, TypeError, KeyError):
                if whole:
                    raise InputError(f"{self._path}, line {number}, is damaged; {REMEDY}") from None
                self._file.truncate(self._file.tell() - len(line))
            else:
                if not whole:
                    self._file.write(b"\n")


@contextmanager
def open_journal(path: FilePath | None, fingerprint: Mapping[str, Any]) -> Iterator[Journal | None]:
    """Open or start the journal of the search that `fingerprint` describes, and hold it.

    A file that belongs to another search, or is no journal, is refused and left as it is.
    """
    if path is None:
        yield None
        return
    with _held(Path(path)) as file:
        yield Journal(Path(path), file, fingerprint)


def resumed_seed(path: FilePath | None, rng: Rng) -> int:
    """Return the seed that `rng` gives; without one, the seed that the journal remembers."""
    if rng is None and path is not None and os.path.isfile(path):  # noqa: PTH113 (never raises)
        with _held(Path(path)) as file:
            file.seek(0)
            rng = (_read_header(Path(path), file) or {}).get("seed")
    return root_seed(rng)


@contextmanager
def _held(path: Path) -> Iterator[BinaryIO]:
    busy = InputError(f"{path} is in use by another search; wait for it, or write elsewhere")
    with ExitStack() as stack:
        key, claim = Path(os.path.realpath(path)), object()
        if _holders.setdefault(key, claim) is not claim:
            raise busy
        stack.callback(_holders.pop, key)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a+b"))
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror or error}") from None
        try:
            _lock(file)
        except (BlockingIOError, PermissionError):
            raise busy from None
        yield file


def _lock(file: BinaryIO) -> None:
    """Take a lock that ends with this process, even if workers forked from it live on."""
    if sys.platform == "win32":
        import msvcrt

        file.seek(0)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _read_header(path: Path, file: BinaryIO) -> dict[str, Any] | None:
    """Return the fingerprint, or None if the file ends before its header does."""
    line = file.readline()
    if not line.endswith(b"\n") and OPENING.startswith(line[: len(OPENING)]):
        return None
    try:
        header = json.loads(line)
        if header["format"] == FORMAT and header["version"] == VERSION:
            return dict(header["fingerprint"])
        version = header["version"] if header["format"] == FORMAT else None
    except (ValueError, TypeError, KeyError):
        version = None
    if version is None:
        raise InputError(f"{path} is not a journal of trials; move it, or write elsewhere")
    raise InputError(f"{path} has format version {version}, not {VERSION}; upgrade nearsight")


def _check_same(path: Path, found: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    for name in {**wanted, **found}:
        if found.get(name) != wanted.get(name):
            difference = f"{name} = {found.get(name)!r}, not {wanted.get(name)!r}"
            if name.endswith("_checksum"):
                difference = f"a different {name.removesuffix('_checksum')}"
            raise InputError(f"{path} is from a search with {difference}; {REMEDY}")


def _line(record: Mapping[str, Any]) -> bytes:
    return json.dumps(record, default=lambda array: array.tolist()).encode() + b"\n"


def _encoded(entry: Entry) -> bytes:
    record = asdict(entry.trial) | {"clock": entry.clock}
    if entry.trial.score is not None and math.isinf(entry.trial.score):
        record["score"] = str(entry.trial.score)  # JSON has no infinity
    return _line(record)


def _decoded(line: bytes) -> Entry:
    record = dict(json.loads(line))
    clock = float(record.pop("clock"))
    record["score"] = None if record["score"] is None else float(record["score"])
    record["settings"] = dict(record["settings"])
    record |= {key: tuple(record.get(key, ())) for key in ("learning_curve", "fold_scores")}
    return Entry(Trial(**record), clock)
