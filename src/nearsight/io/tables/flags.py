"""Columns of true and false that no role claims, and that may yet change what the rows mean."""

import re

from nearsight.core.aliases import Bools
from nearsight.core.labels import two_readings
from nearsight.io.tables.cells import FLAGS, Cells
from nearsight.io.tables.columns import how_to_name
from nearsight.io.tables.table import Table
from nearsight.io.tables.unused import ask_about

_ENDING = re.compile(
    r"(^|[\W_])(end|done|termin|absorb|dead|died|churn|exit|final|is_?last|stop)", re.I
)
_GOING_ON = re.compile(r"no[nt]?[\W_]?(end|done|termin|final|last)|alive|surviv", re.I)
_AVAILABILITY = re.compile(r"availab|allow|feasib|legal|valid|permit|forbid|mask", re.I)
# Where nearly every row is a break, any flag would be set only at breaks.
_MOST_BREAKS = 0.6


def sampled_flags(table: Table, column: int) -> Bools | None:
    """Return a column's first cells if they are all true or false."""
    meanings = table.sample[:, column].str.to_lowercase().replace_strict(FLAGS, default=None)
    return None if meanings.has_nulls() else meanings.to_numpy() == 1


def ask_about_endings(cells: Cells, leads_on: Bools, breaks: Bools | None = None) -> None:
    """Stop at an unused flag that changes where episodes break, or is named as if it did.

    `leads_on` marks the rows whose next state is ever left; in others an ending changes nothing.
    """
    table = cells.table

    def marks_breaks(flags: Bools) -> bool:
        if breaks is None or flags.sum() < 2:
            return False
        seen = breaks[: len(flags)]
        return bool(seen[flags].all() and seen.mean() <= _MOST_BREAKS)

    def evidence(column: int) -> str | None:
        if (flags := _varying_flags(cells, column)) is None:
            return None
        name = table.header.names[column]
        is_opposite = _GOING_ON.match(name) or marks_breaks(~flags)
        if not leads_on[: len(flags)][~flags if is_opposite else flags].any():
            return None
        if is_opposite:
            raise _question(
                table, name, "it is false where an episode ends: add its opposite, as terminated"
            )
        if _ENDING.search(name):
            return "is named like a mark of endings"
        if marks_breaks(flags):
            return "is true only where an episode stops (for time limits, name it truncated)"
        return None

    ask_about(table, cells.used, "terminated", evidence)


def ask_about_availability(cells: Cells) -> None:
    """Stop at an unused flag of a model that is named as if it ruled some rows out."""
    header = cells.table.header
    for column in header.besides(cells.used):
        name = header.names[column]
        if _AVAILABILITY.search(name) and _varying_flags(cells, column) is not None:
            raise _question(
                cells.table, name, "it says which actions are available: delete the others' rows"
            )


def _varying_flags(cells: Cells, column: int) -> Bools | None:
    flags = sampled_flags(cells.table, column)
    is_usable = flags is not None and len(flags) <= len(cells) and flags.any() != flags.all()
    return flags if is_usable else None


def _question(table: Table, name: str, reading: str) -> Exception:
    subject = f"column {name!r} of {table.header.source}"
    return two_readings(subject, reading, f"it has no bearing: {how_to_name('ignore', name)}")
