"""A file of finished trials, from which an interrupted search goes on.

It is JSON lines: a header that says which search it belongs to, then one line for each trial and
for each generation of a policy search.
"""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from nearsight.core.aliases import Rng
from nearsight.core.errors import InputError
from nearsight.core.search_results import Trial
from nearsight.core.seeds import root_seed

FORMAT, VERSION = "nearsight-journal", 2
OPENING = json.dumps({"format": FORMAT}).encode()[:-1]
REMEDY = "delete it to start again, or write elsewhere"

FilePath: TypeAlias = str | os.PathLike[str]


class Entry(NamedTuple):
    """A finished trial, and how many seconds the search had run by then, over all its starts."""

    trial: Trial
    clock: float


class Journal:
    """What a search has done so far. Without a path, nothing is read or written.

    Attributes
    ----------
    fingerprint
        That of the search that began it; empty if it is new.
    pacing
        What that search decided by the clock before its first trial, and must not decide anew.
    entries, generations
        Those that it held on opening.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.fingerprint: dict[str, Any] = {}
        self.pacing: dict[str, float | None] = {}
        self.entries: list[Entry] = []
        self.generations: list[Any] = []
        # The bytes to keep, and those that must follow them before the next line.
        self._path, self._sound, self._pending = path, 0, b""
        if path is not None:
            with _writing(path), path.open("a+b") as file:
                file.seek(0)
                self._read(path, file.readlines())

    def seed(self, rng: Rng) -> int:
        """Return the seed that `rng` gives; without one, the seed that the journal remembers."""
        return root_seed(self.fingerprint.get("seed") if rng is None else rng)

    def check(self, fingerprint: Mapping[str, Any]) -> None:
        """Refuse to serve any search but the one that began it."""
        if self._path is not None and self._sound:
            _check_same(self._path, self.fingerprint, json.loads(_line(fingerprint)))

    def claim(self, fingerprint: Mapping[str, Any]) -> None:
        """Get ready to record this search."""
        self.check(fingerprint)
        if self._sound:
            self._append(b"")
        else:
            # The header waits for the first trial: a search that finishes none claims no file.
            header = {"format": FORMAT, "version": VERSION}
            self._pending = _line(
                header | {"pacing": self.pacing, "fingerprint": dict(fingerprint)}
            )

    def add(self, entry: Entry) -> None:
        """Put a trial on the disk before returning."""
        self._append(_encoded(entry))

    def add_generation(self, record: Any) -> None:
        """Put a JSON value on the disk before returning."""
        self._append(_line({"generation": record}))

    def _append(self, line: bytes) -> None:
        if self._path is not None:
            with _writing(self._path), self._path.open("ab") as file:
                file.truncate(self._sound)
                written = file.write(self._pending + line)
                file.flush()
                os.fsync(file.fileno())
            self._sound, self._pending = self._sound + written, b""

    def _read(self, path: Path, lines: list[bytes]) -> None:
        first = lines[0] if lines else b""
        if not first.endswith(b"\n") and OPENING.startswith(first[: len(OPENING)]):
            return  # It ends before its header does.
        self.fingerprint = _read_header(path, first)
        self._sound, self.pacing = len(first), json.loads(first).get("pacing", {})
        for number, line in enumerate(lines[1:], start=2):
            whole = line.endswith(b"\n")
            try:
                if line.strip():
                    self._take(json.loads(line))
            except (ValueError, TypeError, KeyError):
                if whole:
                    raise InputError(f"{path}, line {number}, is damaged; {REMEDY}") from None
            else:
                self._sound, self._pending = self._sound + len(line), b"" if whole else b"\n"

    def _take(self, record: Any) -> None:
        if "generation" in record:
            self.generations.append(record["generation"])
        else:
            self.entries.append(_decoded(record))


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


def _read_header(path: Path, line: bytes) -> dict[str, Any]:
    try:
        header = json.loads(line)
        version = {FORMAT: header["version"]}[header["format"]]
        if version == 1:
            return _upgraded(dict(header["fingerprint"]))
        if version == VERSION:
            return dict(header["fingerprint"])
    except (ValueError, TypeError, KeyError):
        raise InputError(
            f"{path} is not a journal of trials; move it, or write elsewhere"
        ) from None
    raise InputError(
        f"{path} is from a later release, with format version {version}; upgrade nearsight"
    )


def _upgraded(fingerprint: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had keys of its own for two of the axes."""
    if "choices" in fingerprint:
        axes = fingerprint["axes"] = fingerprint.pop("choices")
        for name, flag in (("lookahead_weight", "tune_lookahead"), ("trace_decay", "tune_lambda")):
            if fingerprint.pop(flag):
                axes[name] = True
        del fingerprint["trace_decay"]  # The solver's checksum covers it.
    return fingerprint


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


def _decoded(record: dict[str, Any]) -> Entry:
    clock = float(record.pop("clock"))
    record["score"] = None if record["score"] is None else float(record["score"])
    record["settings"] = dict(record["settings"])
    record |= {key: tuple(record.get(key, ())) for key in ("learning_curve", "fold_scores")}
    return Entry(Trial(**record), clock)
