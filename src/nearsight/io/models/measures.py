"""The columns of a model's table that hold measures, and the time that each step takes."""

from dataclasses import replace
from typing import TypeVar

from nearsight.core.aliases import Ints
from nearsight.core.errors import InputError
from nearsight.core.notes import note
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import Header
from nearsight.models.assembly import Transitions

Read = TypeVar("Read", bound=Transitions)


def measure_columns(header: Header, *, are_rates: bool = False) -> list[int]:
    """Return the columns of measures, with any duration among them."""
    if are_rates and header.is_named("duration"):
        raise InputError(f"{header.source} has rates, which already say how long each step takes")
    duration = None if are_rates else header.guess("duration")
    return header.find_all("measure") + ([] if duration is None else [duration])


def with_measures(transitions: Read, cells: Cells, rows: Ints | slice) -> Read:
    """Read those columns. `rows` gives each entry's row of `cells`."""
    header = cells.table.header
    columns = measure_columns(header, are_rates=transitions.are_rates)
    measures = {header.names[one]: cells.numbers(one, blank=0.0)[rows] for one in columns}
    if columns == header.find_all("measure"):
        return replace(transitions, measures=measures) if columns else transitions
    column = columns[-1]
    cells.check(cells.numbers(column) < 0, column, "is a duration, so it cannot be negative")
    if not header.is_named("duration"):
        note(
            f"column {header.show([column])} says how long each step takes, so averages and "
            "discounts are per unit of that time"
        )
    return replace(transitions, measures=measures, duration=header.names[column])
