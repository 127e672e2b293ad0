"""What a command shows: progress on stderr, and tables or JSON on stdout."""

import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nearsight.core.aliases import Progress
from nearsight.core.files import written_atomically
from nearsight.core.solver import no_progress
from nearsight.report.tables import Table


@contextmanager
def working() -> Iterator[Progress]:
    """Show a bar on a terminal, and keep whatever a user's code prints off stdout."""
    with _stdout_to_stderr():
        if not sys.stderr.isatty():
            yield no_progress
            return
        from rich import progress as bars
        from rich.console import Console

        columns = "{task.description}", bars.BarColumn(), bars.TaskProgressColumn()
        console = Console(stderr=True)
        with bars.Progress(
            *columns, bars.TimeElapsedColumn(), console=console, transient=True
        ) as bar:
            task = bar.add_task("starting", total=None)
            # Rich stops the clock of a task that reaches its total, and more stages may follow.
            yield lambda stage, done: bar.update(
                task, description=stage, completed=done, total=1.001
            )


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
        print(f"{name:{width}}  {fact}")


def print_table(table: Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=False)
    for column in table.columns:
        justify: Any = "right" if column.numeric else "left"
        grid.add_column(Text(column.heading), justify=justify, overflow="fold")
    for row, cells in enumerate(zip(*(column.cells for column in table.columns), strict=True)):
        style = "bold" if row in table.stressed else None
        grid.add_row(*(Text(_printable(cell)) for cell in cells), style=style)
    console = Console(width=None if sys.stdout.isatty() else 200)
    with console.capture() as drawn:
        console.print(grid)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))
    if table.remark:
        print(table.remark)


def _printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)
