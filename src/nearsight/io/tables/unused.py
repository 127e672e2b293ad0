"""Accounting for the columns that a reader does not use: a note for each, or a question."""

from collections.abc import Callable, Collection

import polars as pl

from nearsight.core.aliases import Labels
from nearsight.core.labels import NOT_FOUND, LabelIndex, two_readings
from nearsight.core.notes import note
from nearsight.io.tables.columns import how_to_name
from nearsight.io.tables.table import Table


def note_unused(table: Table, used: Collection[int]) -> None:
    """Name every column that holds something and is neither used nor ignored on purpose."""
    header = table.header
    unused = header.besides(used)
    if named := [column for column in unused if header.names[column]]:
        note(f"these columns of {header.source} are not used: {header.show(named)}")
    for column in unused:
        if not header.names[column] and not _is_blank_or_index(table.sample[:, column]):
            note(f"column {column + 1} of {header.source} has no name, and is not used")


def ask_about(
    table: Table, used: Collection[int | None], role: str, evidence: Callable[[int], str | None]
) -> None:
    """Stop at a column left over that may well play a missing `role`, for the reason returned."""
    for column in table.header.besides(used):
        if (name := table.header.names[column]) and (reason := evidence(column)):
            raise two_readings(
                f"column {name!r} of {table.header.source}, which {reason},",
                f"it is the {role} column: {how_to_name(role, name)}",
                f"it has no bearing: {how_to_name('ignore', name)}",
            )


def holds_labels(table: Table, column: int, known: Labels) -> bool:
    """Tell whether most of a column's different cells are among the `known` labels."""
    cells = table.sample[:, column].drop_nulls().unique().to_list()
    return 2 * (LabelIndex(known).find_all(cells) != NOT_FOUND).sum() > len(cells)


def _is_blank_or_index(cells: pl.Series) -> bool:
    numbers = cells.cast(pl.Int64, strict=False)
    return cells.is_null().all() or (not numbers.has_nulls() and numbers.is_unique().all())
