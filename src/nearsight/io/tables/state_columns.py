"""States in one column or several, where several make a tuple."""

import re
import shlex
from typing import NamedTuple

import numpy as np
import polars as pl

from nearsight.core.aliases import Bools, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import label_array, show
from nearsight.core.notes import note
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import Header
from nearsight.io.tables.label_columns import read_label_pair, read_labels
from nearsight.io.tables.table import MAX_COLUMNS, Table
from nearsight.models.distinct_rows import number_rows

# What Python, NumPy and PyTorch print around the numbers of a vector.
_WRAPPING = r"(np\.\w+|array|tensor)\(|,\s*dtype=[\w.]+|[\[\]()]"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


class StateColumns(NamedTuple):
    """The columns of a state, and those of the next state if there are any."""

    before: list[int]
    after: list[int]

    def components(self, header: Header) -> tuple[str, ...]:
        names = tuple(header.names[column] for column in self.before)
        if len(set(names)) < len(names):
            raise InputError(f"the state's columns must have distinct names, got {show([*names])}")
        return names


def state_columns(header: Header) -> StateColumns:
    """Find a state column, the columns that the user named, or pairs such as x and next_x."""
    before, after = header.find_all("state"), header.find_all("next_state")
    if not before and not after and (pairs := header.vector_pairs()):
        return StateColumns([pair[0] for pair in pairs], [pair[1] for pair in pairs])
    before = before or header.parts("state", "obs", "observation", "observations", "states")
    before = before or [header.require("state", advice="several are named as NAME,NAME; ")]
    if not after:
        partners = dict(header.vector_pairs(among=before))
        after = [partners[column] for column in before if column in partners]
    if after and len(before) != len(after):
        raise InputError(
            f"the state is {header.show(before)} but the next state is {header.show(after)}; "
            "name as many columns for each"
        )
    return StateColumns(before, after)


def note_unused_pairs(cells: Cells, columns: StateColumns) -> None:
    """Point out columns such as x and next_x beside a state, since they look like a part of it."""
    header = cells.table.header
    unused = set(header.besides(cells.used))
    if columns.after and (pairs := [pair for pair in header.vector_pairs() if unused >= {*pair}]):
        before, after = (
            shlex.quote(",".join(header.names[column] for column in (*own, *more)))
            for own, more in zip(columns, zip(*pairs, strict=True), strict=True)
        )
        note(
            f"if {header.show(pair[0] for pair in pairs)} is part of the state, give "
            f"--column state={before} --column next_state={after} (columns= in Python)"
        )


def read_states(
    cells: Cells, columns: StateColumns, *, needed: Bools | None = None
) -> tuple[Labels, list[Ints]]:
    """Return the states in order, and each row's state and next state among them.

    A next state that is not `needed` is the row's own state.
    """
    parts = [
        read_label_pair(cells, before, columns.after[part], needed=needed)
        if columns.after
        else read_labels(cells, before)
        for part, before in enumerate(columns.before)
    ]
    if len(parts) == 1:
        return parts[0][0], list(parts[0][1:])
    codes = [np.concatenate(part[1:]) for part in parts]
    positions, firsts = number_rows(codes, [len(part[0]) for part in parts])
    labels = (part[0][own[firsts]].tolist() for part, own in zip(parts, codes, strict=True))
    return label_array(list(zip(*labels, strict=True))), np.split(positions, len(parts[0]) - 1)


def with_vector_cells(table: Table, columns: StateColumns) -> Table:
    """Split states written like "[0.1, 0.5]" into a column for each number, as in a frame."""
    header, width = table.header, len(table.header.names)
    if len(columns.before) > 1 or not (size := _vector_size(table.sample[:, columns.before[0]])):
        return table
    cells = [pl.col(str(column)) for column in range(width)]
    names, named = list(header.names), dict(header.columns)
    for role, own in (("state", columns.before), ("next_state", columns.after)):
        for column in own:
            # The last part takes what is left of a longer vector, and is then no number.
            parts = _spaced(table.text(column)).str.splitn(" ", size).struct
            named[role] = [f"{header.names[column]}_{part}" for part in range(size)]
            cells[column], names[column] = parts[0], named[role][0]
            cells += [parts[part] for part in range(1, size)]
            names += named[role][1:]
    cells += [pl.col(str(width))] * (len(table.types) > width)
    rows = table.rows.select(cell.alias(str(column)) for column, cell in enumerate(cells))
    split = Header(header.source, names, named)
    return Table(header=split, rows=rows, first_line=table.first_line, separator=table.separator)


def _vector_size(cells: pl.Series) -> int:
    """Return how many numbers the cells hold, or 0. Tuples that recur are labels."""
    cells = cells.drop_nulls()
    is_list = cells.str.contains(r"^(array\(|tensor\()?\[").all()
    is_measured = cells.str.contains(r"^\(.*\.").all() and 2 * cells.n_unique() > len(cells)
    if cells.is_empty() or not (is_list or is_measured):
        return 0
    parts = pl.select(_spaced(pl.lit(cells[0]))).item().split(" ")
    are_numbers = all(re.fullmatch(_NUMBER, part) for part in parts)
    return len(parts) if are_numbers and len(parts) <= MAX_COLUMNS else 0


def _spaced(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(_WRAPPING, "").str.replace_all(r"[\s,;]+", " ").str.strip_chars()
