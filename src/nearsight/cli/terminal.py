"""What a command shows: its progress on stderr, and its sections as text."""

import os
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress

from nearsight.core.aliases import Progress
from nearsight.core.notes import printable
from nearsight.models.definition import showing_searches
from nearsight.report.sections import Block, FactList, Section, ShownTable, Text

# Where there is no bar, a line comes after this many seconds, and then ever less often.
FIRST_SIGN, _RAREST_SIGN = 10.0, 120.0
_WIDTH, _PIPE_WIDTH = 100, 200


def text_of(sections: Iterable[Section]) -> str:
    """Draw sections without their headings and pictures, with a blank line between them."""
    parts = ("\n".join(filter(None, map(_block_text, section.blocks))) for section in sections)
    return "\n\n".join(part.strip("\n") for part in parts if part)


def _block_text(block: Block | None) -> str:
    match block:
        case str(text) | Text(text):
            width = min(_WIDTH, shutil.get_terminal_size().columns)
            if sys.stdout.isatty():
                return textwrap.fill(printable(text), width, break_on_hyphens=False)
            return printable(text)
        case FactList(lines):
            width = max(map(len, lines))
            return "\n".join(printable(f"{name:{width}}  {fact}") for name, fact in lines.items())
        case ShownTable():
            return f"\n{_table_text(block)}\n{_block_text(block.remark)}"
    return ""


def _table_text(table: ShownTable) -> str:
    from rich import box, text
    from rich.console import Console
    from rich.table import Table as Grid

    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=False)
    for heading, _, numeric in table.columns:
        grid.add_column(
            text.Text(printable(heading)), justify="right" if numeric else "left", overflow="fold"
        )
    for row, cells in enumerate(table.rows):
        style = "bold" if row in table.stressed else None
        grid.add_row(*(text.Text(printable(cell)) for cell in cells), style=style)
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as drawn:
        console.print(grid)
    return "\n".join(line.rstrip() for line in drawn.get().splitlines() if line.strip())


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
            task, description=escape(printable(stage)), completed=done, total=1.001
        )


@contextmanager
def _signs_of_life() -> Iterator[Progress]:
    """Print from a thread, since compiling or a user's own code may report nothing for long."""
    started, finished, latest = time.monotonic(), threading.Event(), ["starting"]

    def keep_telling() -> None:
        pause = FIRST_SIGN
        with suppress(OSError):  # Nobody is reading any more.
            while not finished.wait(pause):
                seconds = time.monotonic() - started
                print(f"after {seconds:,.0f} s: {latest[0]}", file=sys.stderr, flush=True)
                pause = min(1.5 * pause, _RAREST_SIGN)

    def progress(stage: str, done: float) -> None:
        latest[0] = printable(f"{stage}, {done:.0%} done" if done else stage)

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
