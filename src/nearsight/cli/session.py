"""A running command: its progress, its notes, and the one way in which it emits a result."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nearsight.cli import records, terminal
from nearsight.cli.options import ReportFlags, RunFlags, UnitFlag
from nearsight.core.aliases import Progress
from nearsight.core.errors import InputError
from nearsight.core.notes import collected_notes, merged_notes
from nearsight.report.sections import Section

if TYPE_CHECKING:
    from nearsight.cli.outputs import OutputFolder, Writer

# Stands among a command's files for the JSON object that --json prints.
RECORD: Any = object()
JOURNAL = "journal.jsonl"


@dataclass
class Session:
    """A running command. What it emits is printed when it ends, once stdout is its own again."""

    run: RunFlags
    progress: Progress
    notes: list[str]
    folder: OutputFolder | None
    shown: str | list[Section] = ""

    def call(self, verb: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
        """Call a verb with the seed and the progress bar, and add the notes from opening files."""
        usual = {"rng": self.run.seed, "jobs": self.run.jobs, "progress": self.progress}
        found = verb(*arguments, **usual | settings)
        if not hasattr(found, "notes"):
            return found
        return replace(found, notes=merged_notes(self.notes, found.notes))

    def emit(
        self,
        record: Callable[[], Mapping[str, Any]],
        sections: Callable[[], Iterable[Section]],
        files: Mapping[Any, Writer | None],
    ) -> None:
        """Save the files in order, and show the record or the sections. Each is made only if used.

        A file whose writer is None has no place in this result, so an earlier one is removed.
        """
        text = cache(lambda: records.json_text(record()))

        def write_record(path: Path) -> None:
            path.write_text(text() + "\n", encoding="utf-8")

        if self.folder:
            for name, writer in files.items():
                self.folder.save(name, write_record if writer is RECORD else writer)
        if self.run.json:
            self.shown = text()
        else:
            saved = [f"Saved in {self.folder.path}"] if self.folder and files else []
            self.shown = [*sections(), Section("saved", "", saved)]


@contextmanager
def started(
    run: RunFlags, *, reads: Iterable[Any], writes: Iterable[Any], removes: Iterable[str] = ()
) -> Iterator[Session]:
    """Check that `--out` can take the files that the command `writes`, and then show progress.

    `reads` holds the command's other flags and groups of flags. No file that they name is changed.
    """
    folder = None
    if run.out:
        from nearsight.cli.outputs import OutputFolder

        folder = OutputFolder(run.out, writes, removes, named_files(reads))
    with terminal.working() as progress, collected_notes() as notes:
        yield (session := Session(run, progress, notes, folder))
    print(session.shown if isinstance(session.shown, str) else terminal.text_of(session.shown))


def check_no_search(folder: Path | None) -> None:
    """A search's report must not be left beside another job's result."""
    if folder and (folder / JOURNAL).exists():
        raise InputError(f"{folder} holds the results of nearsight tune; give --out another folder")


def page(name: str, flags: ReportFlags, sections: Callable[[], Iterable[Section]]) -> Writer:
    """Return the writer of a page about the problem `name`."""

    def write(path: Path) -> None:
        from nearsight.report.html import write_page

        command = shlex.join(["nearsight", *sys.argv[1:]])
        write_page(sections(), path, title=flags.title or Path(name).name, command=command)

    return write


def named_files(flags: Iterable[Any]) -> Iterator[Path]:
    for value in flags:
        if isinstance(value, RunFlags | UnitFlag):
            continue
        if is_dataclass(value):
            yield from named_files(vars(value).values())
        elif isinstance(value, str | Path):
            path = Path(re.sub(r"(?<=\.py):\w+$", "", str(value)))
            yield from (path, path / "policy.json")


def cluster(scheduler: str | None) -> AbstractContextManager[Any]:
    """Give the executor of a Dask cluster, or None."""
    from nearsight.search.trials import dask_executor

    return nullcontext() if scheduler is None else dask_executor(scheduler)
