"""A file of finished trials, from which an interrupted search goes on.

It is JSON lines: a header that says which search it belongs to, then one line for each trial and
for each generation of a policy search. Lines are only ever added. A search by another engine adds
a header of its own, and the trials above that header become earlier ones.
"""

import json
import math
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from nearsight.core.aliases import Rng
from nearsight.core.errors import InputError
from nearsight.core.results import Trial
from nearsight.core.solver import root_seed

FORMAT, VERSION = "nearsight-journal", 3
# Raise this whenever a release could change a trial's score, or a checksum in the fingerprint.
_REVISION = 1
# Checksums of a user's code hold for one minor version of Python.
ENGINE = 1000 * _REVISION + 100 * sys.version_info.major + sys.version_info.minor
# The parts of a fingerprint that every engine writes alike for the same command.
_LASTING = ("discount", "planning_discounts", "minimize", "run", "figure", "seed")
_OPENING = json.dumps({"format": FORMAT}).encode()[:-1]
_REMEDY = "delete it to start again, or write elsewhere"

FilePath: TypeAlias = str | os.PathLike[str]


class JournalEntry(NamedTuple):
    """A finished trial, and how many seconds the search had run by then, over all its starts."""

    trial: Trial
    clock: float


class Journal:
    """What a search has done so far. Without a path, nothing is read or written.

    Attributes
    ----------
    entries, generations
        Those that this engine had recorded when the file was opened.
    earlier
        The trials that other engines recorded.
    pacing
        What the search decided by the clock before its first trial, and must not decide anew.
    seconds_before
        The time that the runs before this one took, up to their last lines.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.entries: list[JournalEntry] = []
        self.earlier: list[JournalEntry] = []
        self.generations: list[Any] = []
        self.pacing: dict[str, Any] = {}
        self.seconds_before = 0.0
        self._path, self._opened = path, time.monotonic()
        self._fingerprint: dict[str, Any] = {}
        self._engine: int | None = None
        # How many bytes of the file are sound, and whether their last line lacks its line break.
        self._sound, self._is_unended = 0, False
        if path is not None:
            with _writing(path), path.open("a+b") as file:
                file.seek(0)
                self._read(path, file.readlines())

    def seed(self, rng: Rng) -> int:
        """Return the seed that `rng` gives; without one, the seed that the journal remembers."""
        return root_seed(self._fingerprint.get("seed") if rng is None else rng)

    def claim(self, fingerprint: Mapping[str, Any]) -> None:
        """Get ready to record this search, or refuse it if another one began the journal."""
        found, wanted = self._fingerprint, json.loads(_line(fingerprint))
        names = {**wanted, **found} if self._engine == ENGINE else _LASTING
        for name in names if self._sound else ():
            if found.get(name) != wanted.get(name):
                difference = f"{name} = {found.get(name)!r}, not {wanted.get(name)!r}"
                if name.endswith("_checksum"):
                    difference = f"a different {name.removesuffix('_checksum')}"
                raise InputError(f"{self._path} is from a search with {difference}; {_REMEDY}")
        self._fingerprint = wanted

    def add(self, entry: JournalEntry) -> None:
        """Put a trial on the disk before returning."""
        record = asdict(entry.trial) | {"clock": entry.clock}
        if entry.trial.score is not None and math.isinf(entry.trial.score):
            record["score"] = str(entry.trial.score)  # JSON has no infinity
        self._append(record)

    def add_generation(self, record: Any) -> None:
        """Put a JSON value on the disk before returning."""
        self._append({"generation": record})

    def _append(self, record: dict[str, Any]) -> None:
        if self._path is None:
            return
        text = b"\n" if self._is_unended else b""
        # The header waits for the first trial, so that a search which finishes none claims no file.
        if self._engine != ENGINE:
            header = {"format": FORMAT, "version": VERSION, "engine": ENGINE}
            text += _line(header | {"pacing": self.pacing, "fingerprint": self._fingerprint})
        text += _line(record | {"elapsed": self.seconds_before + time.monotonic() - self._opened})
        with _writing(self._path), self._path.open("ab") as file:
            file.truncate(self._sound)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        self._sound, self._is_unended, self._engine = self._sound + len(text), False, ENGINE

    def _read(self, path: Path, lines: list[bytes]) -> None:
        first = lines[0] if lines else b""
        if not first.endswith(b"\n") and _OPENING.startswith(first[: len(_OPENING)]):
            return  # It ends before its header does.
        for number, line in enumerate(lines, start=1):
            is_whole = line.endswith(b"\n")
            try:
                if number == 1 or line.startswith(_OPENING):
                    self._take_header(json.loads(line))
                elif line.strip():
                    self._take(json.loads(line))
            except InputError:
                raise
            except (ValueError, TypeError, KeyError, AttributeError):
                if number == 1:
                    raise InputError(
                        f"{path} is not a journal of trials; move it, or write elsewhere"
                    ) from None
                if is_whole:
                    raise InputError(f"{path}, line {number}, is damaged; {_REMEDY}") from None
            else:
                self._sound, self._is_unended = self._sound + len(line), not is_whole
        if self._engine != ENGINE:
            self._set_aside()

    def _take_header(self, header: dict[str, Any]) -> None:
        if header["format"] != FORMAT:
            raise ValueError(header["format"])
        if header["version"] > VERSION:
            raise InputError(
                f"{self._path} is from a later release, with format version {header['version']}; "
                "upgrade nearsight"
            )
        self._set_aside()
        self._fingerprint, self._engine = dict(header["fingerprint"]), header.get("engine")
        self.pacing = header.get("pacing", {})

    def _set_aside(self) -> None:
        self.earlier += self.entries
        self.entries, self.generations, self.pacing = [], [], {}

    def _take(self, record: dict[str, Any]) -> None:
        elapsed = float(record.pop("elapsed", record.get("clock", 0.0)))
        if "generation" in record:
            self.generations.append(record["generation"])
        else:
            clock = float(record.pop("clock"))
            record["score"] = None if record["score"] is None else float(record["score"])
            record |= {key: tuple(record.get(key, ())) for key in ("learning_curve", "fold_scores")}
            self.entries.append(JournalEntry(Trial(**record), clock))
        self.seconds_before = max(self.seconds_before, elapsed)


@contextmanager
def open_journal(path: FilePath | None) -> Iterator[Journal]:
    """Open or start a journal, and hold it. A file that is none is refused and left as it is."""
    if path is None:
        yield Journal()
        return
    from filelock import FileLock, Timeout

    real = Path(os.path.realpath(path))
    with ExitStack() as stack:
        with _writing(Path(path)):
            real.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(real.with_name(f".{real.name}.lock"), timeout=0))
            except Timeout:
                raise InputError(
                    f"{path} is in use by another search; wait for it, or write elsewhere"
                ) from None
        yield Journal(Path(path))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def _line(record: Mapping[str, Any]) -> bytes:
    return json.dumps(record, default=lambda array: array.tolist()).encode() + b"\n"
