"""`read_log`: from a table of any kind to a `Log`."""

from dataclasses import replace
from typing import Any

from nearsight.core.checks import check_count
from nearsight.core.errors import InputError
from nearsight.core.labels import spelling_hint
from nearsight.core.log import Log
from nearsight.core.notes import keeps_notes, note
from nearsight.io.logs.columns import log_columns
from nearsight.io.logs.panels import read_panel
from nearsight.io.logs.rows import RowSettings
from nearsight.io.logs.transitions import read_transitions
from nearsight.io.npz import read_npz_columns
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import Columns
from nearsight.io.tables.frames import frame_table
from nearsight.io.tables.labels import (
    note_unused_pairs,
    state_columns,
    with_vector_cells,
)
from nearsight.io.tables.sources import open_table
from nearsight.io.tables.table import is_npz
from nearsight.io.tables.unused import ask_about_amounts
from nearsight.logs.episodes import (
    in_last_periods,
    with_added_state,
    without_time_limit,
)
from nearsight.models.distinct_rows import first_rows

_CHOICES = {
    "early_exit": ("terminated", "truncated"),
    "state_kind": ("labels", "vectors"),
    "reward_row": ("action", "arrival"),
    "action_row": ("departure", "arrival"),
    "time_limit": ("terminated", "truncated"),
    "reset_rows": ("drop", "keep"),
    "add_to_state": ("step", "previous-action"),
}
# In fewer rows, states may well all differ.
_FEWEST_ROWS = 10


@keeps_notes
def read_log(
    source: Any,
    *,
    columns: Columns | None = None,
    early_exit: str | None = None,
    state_kind: str | None = None,
    sheet: str | None = None,
    reward_row: str | None = None,
    action_row: str | None = None,
    time_limit: str | None = None,
    reset_rows: str | None = None,
    add_to_state: str | None = None,
    last_periods: int | None = None,
    assume_markov: bool = False,
) -> Log:
    """Read recorded transitions from a table.

    Parameters
    ----------
    source
        The path of a CSV, gzipped CSV, Parquet, Excel, OpenDocument or NPZ file; a pandas or
        Polars frame; or a mapping of columns. It has the columns `state`, `action`, `reward` and
        `next_state`, under any of their usual names, and may have `episode`, `terminated` (or
        `done`), `truncated` and `count`. A panel has no next state, but `episode` and `time`.
        A state may be several pairs of columns, such as `x` and `next_x`.
    columns
        Names for the columns that are not recognised. A list of names makes a state of several:
        ``{"state": ["x", "v"], "next_state": ["x2", "v2"]}``.
    early_exit
        What it means when an episode stops before the recording does, and no column says why:
        "terminated" if it ended, or "truncated" if it was lost sight of.
    state_kind
        "labels" or "vectors". By default several columns of numbers are a vector, but for whole
        numbers in a panel or beside counts.
    sheet
        The sheet of a workbook that holds the table, if several could.
    reward_row
        "action" if a reward is on the row of the action that earned it; "arrival" if it is on
        the next row.
    action_row
        In a panel, "departure" if an action is on the row of the state in which it was taken;
        "arrival" if it is, with its reward, on the row of the state that it led to.
    time_limit
        What it means when an episode reaches the longest length, or a panel's last period:
        "truncated" if the recording stopped, "terminated" if it ended.
    reset_rows
        "drop" if the row after each ending only records the reset; "keep" if it is a step.
    add_to_state
        "step" or "previous-action", which becomes the last component of every state.
    last_periods
        Use only so many of the latest periods, or rows of one long run.
    assume_markov
        Plan from the log even if its outcomes plainly depend on more than the state and action.
    """
    settings = RowSettings(early_exit, reward_row, action_row, time_limit, reset_rows)
    given = {**settings._asdict(), "state_kind": state_kind, "add_to_state": add_to_state}
    for name, choices in _CHOICES.items():
        if given[name] not in (None, *choices):
            raise InputError(f"{name} must be {' or '.join(choices)}, got {given[name]!r}")
    if is_npz(source):
        table = frame_table(read_npz_columns(source), columns or {}, str(source))
    else:
        table = open_table(source, columns, sheet)
    table.header.check_named()
    if table.header.is_named("duration") or table.header.is_named("measure"):
        raise InputError("durations and measures are read only from a model, and this is a log")
    if state_kind != "labels":
        table = with_vector_cells(table, state_columns(table.header))
    roles = log_columns(table, state_kind)
    cells = Cells(table, labels=roles.labels, numbers=roles.numbers, episode=roles.episode)
    note_unused_pairs(cells, roles.states)
    ask_about_amounts(cells, None)
    log = (read_transitions if roles.states.after else read_panel)(cells, roles, settings)
    if time_limit == "truncated":
        log = without_time_limit(log)
    if add_to_state:
        log = with_added_state(log, add_to_state)
    if last_periods is not None:
        check_count("last_periods", last_periods)
        log = in_last_periods(log, last_periods)
    if not len(log):
        raise InputError(f"these settings leave no transition of {table.header.source}")
    _note_odd_states(log)
    answered = [name for name in _CHOICES if given[name]] + ["assume_markov"] * assume_markov
    return replace(log, settled=(*log.settled, *answered))


def _note_odd_states(log: Log) -> None:
    """Point out labels that hardly repeat, and a next state that may be misspelled."""
    if log.states is None:
        return
    left = first_rows(log.origins, len(log.states)) < len(log)
    most = 0.8 * len(log) if len(log) < 200 else len(log) / 2
    if len(log) >= _FEWEST_ROWS and left.sum() > most:
        note(
            f"hardly any state repeats ({left.sum():,} in {len(log):,} transitions), and nothing "
            "learned of one label carries to another; if they are measurements, give "
            "--state-kind vectors (state_kind= in Python), or else group them"
        )
    if not left.all() and (hint := spelling_hint(log.states[~left], log.states[left])):
        note(f"a next state that is never left is spelled nearly like another{hint}")
