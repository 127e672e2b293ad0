"""Questions and notes about a log that could be read, but perhaps not as it was meant."""

import numpy as np
import polars as pl

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.labels import spelling_hint
from nearsight.core.log import Log
from nearsight.core.notes import note
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import plain_name
from nearsight.io.tables.numbers import any_number
from nearsight.io.tables.unused import ask_about
from nearsight.models.distinct_rows import first_rows

_SAMPLE_ROWS = 100_000
# In fewer rows, states may well all differ.
_FEWEST_ROWS = 10


def leads_on(log: Log) -> Bools:
    """Mark the rows whose next state is ever left."""
    left = _left(log)
    return np.ones(len(log), bool) if left is None else left[log.destinations]


def ask_about_counts(cells: Cells, log: Log) -> None:
    """Stop at unused counts or weights in a table that lists each transition once."""
    table = cells.table
    if log.states is None or not table.header.besides(cells.used):
        return
    rows = slice(len(table.sample))
    moves = pl.DataFrame([log.origins[rows], log.choices[rows], log.destinations[rows]])
    is_tally = moves.n_unique() == len(moves) > moves[:, :2].n_unique()
    if not is_tally:
        return
    is_path = (log.destinations[rows][:-1] == log.origins[rows][1:]).mean() > 0.8

    def evidence(column: int) -> str | None:
        text = pl.lit(table.sample[:, column])
        # In a table of decimal commas, 1.950 is a whole number.
        reading = cells.notation.parse(text) if cells.notation else any_number(text)
        numbers = pl.select(reading).to_series().to_numpy()
        is_weight = plain_name(table.header.names[column]) in ("n", "size", "weight", "weights")
        are_counts = (numbers % 1 == 0).all() and (numbers > 1).any() and not is_path
        is_clock = column in table.header.candidates("time") or _counts_rows(numbers)
        fits = (numbers >= 0).all() and (are_counts or is_weight) and not is_clock
        return "could weigh transitions that never repeat" if fits else None

    ask_about(table, cells.used, "count", evidence)


def _counts_rows(numbers: Floats) -> bool:
    return bool(np.isin(np.diff(numbers), (0, 1)).all() and numbers[0] <= 1)


def note_odd_states(log: Log) -> None:
    """Point out labels that hardly repeat, and a next state that may be misspelled."""
    if log.states is None or (left := _left(log)) is None:
        return
    most = 0.8 * len(log) if len(log) < 200 else len(log) / 2
    if len(log) >= _FEWEST_ROWS and left.sum() > most:
        note(
            f"hardly any state repeats ({left.sum():,} in {len(log):,} transitions), and nothing "
            "learned of one label carries to another; if they are measurements, give "
            "--state-kind vectors (state_kind= in Python), or else group them"
        )
    if not left.all() and (hint := spelling_hint(log.states[~left], log.states[left])):
        note(f"a next state that is never left is spelled nearly like another{hint}")


def note_disorder(log: Log, source: str, *, numbered: bool) -> None:
    """Point out episodes that are not in the order of time, whose first rows are no starts."""
    if log.episodes is None:
        return
    rows = np.flatnonzero(np.diff(log.episodes[:_SAMPLE_ROWS]) == 0)
    onward = np.count_nonzero(same_states(log.destinations[rows], log.origins[rows + 1]))
    backward = np.count_nonzero(same_states(log.origins[rows], log.destinations[rows + 1]))
    # States that seldom change make reversed rows follow on as well, so compare both ways.
    if backward > onward and backward > 0.9 * len(rows):
        cause = f"the episodes of {source} seem to run from newest to oldest"
    elif numbered and onward < len(rows) / 2:
        cause = f"most rows of {source} do not start where the episode's previous row ended"
    else:
        return
    note(f"{cause}; sort them by time, since scores start from each episode's first row")


def same_states(states: Ints | Floats, others: Ints | Floats) -> Bools:
    same = states == others
    return same if same.ndim == 1 else same.all(axis=1)


def _left(log: Log) -> Bools | None:
    if log.states is None:
        return None
    return first_rows(log.origins, len(log.states)) < len(log)
