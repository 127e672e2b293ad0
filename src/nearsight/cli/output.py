"""What a command shows: progress on stderr, and tables or JSON on stdout."""

import json
import math
import os
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nearsight.core.aliases import Progress
from nearsight.core.files import written_atomically
from nearsight.models.search_progress import showing_searches
from nearsight.report.tables import Table

# Where there is no bar, a line comes after this many seconds, and then ever less often.
FIRST_SIGN, _RAREST_SIGN = 10.0, 120.0
_WIDTH = 100


@contextmanager
def working() -> Iterator[Progress]:
    """Show a bar on a terminal, and keep whatever a user's code prints off stdout."""
    with _stdout_to_stderr():
        meter = _bar() if sys.stderr.isatty() else _signs_of_life()
        with meter as progress, showing_searches(progress):
            yield progress


@contextmanager
def _bar() -> Iterator[Progress]:
    from rich import progress as bars
    from rich.console import Console
    from rich.markup import escape

    columns = "{task.description}", bars.BarColumn(), bars.TaskProgressColumn()
    console = Console(stderr=True)
    with bars.Progress(*columns, bars.TimeElapsedColumn(), console=console, transient=True) as bar:
        task = bar.add_task("starting", total=None)
        # Rich stops the clock of a task that reaches its total, and more stages may follow.
        yield lambda stage, done: bar.update(
            task, description=escape(stage), completed=done, total=1.001
        )


@contextmanager
def _signs_of_life() -> Iterator[Progress]:
    """Print from a thread, since compiling or a user's own code may report nothing for long."""
    started, finished, latest = time.monotonic(), threading.Event(), ["starting"]

    def keep_telling() -> None:
        pause = FIRST_SIGN
        with suppress(OSError):  # Nobody is reading any more.
            while not finished.wait(pause):
                print(
                    f"after {time.monotonic() - started:,.0f} s: {latest[0]}",
                    file=sys.stderr,
                    flush=True,
                )
                pause = min(1.5 * pause, _RAREST_SIGN)

    def progress(stage: str, done: float) -> None:
        latest[0] = f"{stage}, {done:.0%} done" if done else stage

    teller = threading.Thread(target=keep_telling, daemon=True)
    teller.start()
    try:
        yield progress
    finally:
        finished.set()
        teller.join()


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Move the descriptor as well, which C code and child processes write to."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def json_text(record: Mapping[str, Any]) -> str:
    """Write strict JSON, in which a number that is not finite is null."""
    return json.dumps(_plain(record), allow_nan=False)


def write_json(record: Mapping[str, Any], path: Path) -> None:
    with written_atomically(path) as draft:
        draft.write_text(json_text(record) + "\n", encoding="utf-8")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return (
        _plain(asdict(value)) if is_dataclass(value) and not isinstance(value, type) else str(value)
    )


def print_facts(facts: Mapping[str, str]) -> None:
    width = max(map(len, facts), default=0)
    for name, fact in facts.items():
        print(f"{name:{width}}  {_printable(fact)}")


def print_sentences(sentences: Sequence[str]) -> None:
    """Print each on a line of its own, and then a blank line. A pipe gets them unbroken."""
    width = min(_WIDTH, shutil.get_terminal_size().columns)
    for sentence in map(_printable, sentences):
        print(
            textwrap.fill(sentence, width, break_on_hyphens=False)
            if sys.stdout.isatty()
            else sentence
        )
    if sentences:
        print()


def print_table(table: Table | None) -> None:
    """Print a table, if there is one, and then a blank line."""
    if table is None:
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=False)
    for column in table.columns:
        justify: Any = "right" if column.numeric else "left"
        grid.add_column(
            Text(_printable(column.heading).replace(r"\n", "\n")), justify=justify, overflow="fold"
        )
    for row, cells in enumerate(zip(*(column.cells for column in table.columns), strict=True)):
        style = "bold" if row in table.stressed else None
        grid.add_row(*(Text(_printable(cell)) for cell in cells), style=style)
    console = Console(width=None if sys.stdout.isatty() else 200)
    with console.capture() as drawn:
        console.print(grid)
    lines = [line.rstrip() for line in drawn.get().splitlines() if line.strip()]
    print(*lines, *table.remark.splitlines(), "", sep="\n")


def _printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)
