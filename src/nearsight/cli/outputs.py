"""Saving a command's files without ever losing one of the user's.

A hidden list in the folder holds the checksum of each file that nearsight wrote there. A file is
replaced or removed only if it still has that checksum, and the command does not read it.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from nearsight.cli.unlisted_outputs import is_unedited_output
from nearsight.core.errors import InputError
from nearsight.core.files import written_atomically
from nearsight.core.notes import note

Writer: TypeAlias = Callable[[Path], object]

_CHECKSUMS, _BACKUPS = ".nearsight-files.json", ".nearsight-earlier"
_FILE_SUFFIXES = (".csv", ".json", ".html", ".ods", ".xls", ".xlsb", ".xlsm", ".xlsx")


class OutputFolder:
    """A folder for results. Making one checks, before any work is done, that they can be saved.

    Parameters
    ----------
    writes
        The names of the files that the command may write, or their absolute paths.
    removes
        The names of files that would be out of date. They are left alone unless they are ours.
    inputs
        The files that the command reads.
    """

    def __init__(
        self,
        path: Path,
        writes: Iterable[str | Path],
        removes: Iterable[str],
        inputs: Iterable[Path],
    ) -> None:
        self.path = path
        self._inputs = [one for one in inputs if os.path.isfile(one)]  # noqa: PTH113 (It never raises.)
        # The files that may be replaced, and their checksums when the command began.
        self._replaceable: dict[Path, str] = {}
        targets = [path / name for name in writes]
        for target in targets:
            if obstacle := self._claim(target):
                raise InputError(f"saving would replace {target}, {obstacle}")
        for name in removes:
            self._claim(path / name)
        for folder in {path, *(target.parent for target in targets)}:
            _check_writable(folder)
        if path.suffix.lower() in _FILE_SUFFIXES and not path.is_dir():
            note(f"{path} will be a folder; only solve and tune can name a file, and only .xlsx")

    def save(self, name: str | Path, writer: Writer | None) -> None:
        """Write a file whole, or with no writer remove the one that an earlier run left."""
        target = self.path / name
        if target in self._replaceable and _checksum(target) == self._replaceable[target]:
            self._back_up_if_unlisted(target)
            if writer is None:
                target.unlink()
        elif writer is not None and os.path.lexists(target):
            changed = target
            while os.path.lexists(target):
                target = target.with_stem(f"{target.stem}-new")
            note(f"{changed} was changed during the run, so the new one is {target}")
        if writer is not None:
            with written_atomically(target) as draft:
                writer(draft)
                # Both versions are listed first, so that a crash leaves neither looking edited.
                self._list(target, [_checksum(draft), self._replaceable.get(target)])

    def _claim(self, target: Path) -> str | None:
        """Mark a file as one that may be replaced, or return why it may not be."""
        if not os.path.lexists(target):
            return None
        if target.exists() and any(map(target.samefile, self._inputs)):
            return "which this command reads; save to another place"
        checksum, listed = _checksum(target), self._listed().get(self._key(target))
        if checksum and (checksum in listed if listed else is_unedited_output(target)):
            self._replaceable[target] = checksum
            return None
        cause = (
            "has been edited since nearsight wrote it"
            if listed
            else "is not nearsight's own, or has been edited"
        )
        return f"which {cause}; move it, or save to another place"

    def _back_up_if_unlisted(self, target: Path) -> None:
        """Keep a copy of a file that has no checksum, since some edits to it cannot be seen."""
        if self._key(target) not in self._listed():
            (backups := self.path / _BACKUPS).mkdir(parents=True, exist_ok=True)
            shutil.copy2(target, backups / f"{self._replaceable[target][:8]}-{target.name}")
            note(f"copies of the earlier results are kept in {backups}")

    def _key(self, target: Path) -> str:
        return os.path.relpath(target, self.path)

    def _listed(self) -> dict[str, list[str | None]]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.path / _CHECKSUMS).read_bytes()))
        return {}

    def _list(self, target: Path, checksums: list[str | None]) -> None:
        with written_atomically(self.path / _CHECKSUMS) as draft:
            draft.write_text(json.dumps(self._listed() | {self._key(target): checksums}))


def _checksum(path: Path) -> str:
    """Return nothing for a link or a folder, since nearsight writes only ordinary files."""
    if path.is_symlink() or not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check_writable(folder: Path) -> None:
    nearest = next(one for one in (folder, *folder.absolute().parents) if os.path.lexists(one))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"0")
    except OSError as error:
        raise InputError(f"cannot write to the folder {folder}: {error.strerror}") from None
