"""Tables for people to open, as CSV files or workbooks."""

import csv
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, Ints, Label
from nearsight.core.labels import component_headings, split_states
from nearsight.core.notes import note
from nearsight.core.policy import NO_ACTION, TabularPolicy
from nearsight.core.schedule import ScheduledPolicy

MAX_SHEET_ROWS = 1_048_575
# A workbook keeps its policy's `learned_from` among its properties, after these words.
LEARNED_FROM = "Learned from the log with the fingerprint "
_FROM_STEP, _FIRST_ACTION = "from_step", "action_at_step_0"
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_WIDEST_COLUMN = 40


def policy_columns(
    policy: TabularPolicy, values: Floats | None, value_column: str
) -> dict[str, list[Any]]:
    """List the states in the user's order, a column for each component, with actions and values.

    A schedule has a further row, without a value, wherever a state's action changes.
    """
    components, order = policy.layout.components, policy.layout.state_order
    rows = np.arange(len(policy.states)) if order is None else order
    choices, steps, heading = policy.choices[rows], None, "action"
    if isinstance(policy, ScheduledPolicy) and not policy.schedule.is_stationary:
        if changes := _with_changes(policy, rows):
            steps, rows, choices = changes
        else:
            heading = _FIRST_ACTION
            note("the table shows only step 0, to fit in a sheet; policy.json has every step")
    is_named = components or is_dataclass(policy.states[0])
    parts = split_states(policy.states[rows], components) if is_named else {}
    columns = {"state": policy.states[rows].tolist()}
    if len(parts) > 1:
        cells = (part.tolist() for part in parts.values())
        columns = dict(zip(component_headings(list(parts)), cells, strict=True))
    actions = dict(enumerate(policy.action_labels.tolist())) | {NO_ACTION: ""}
    columns[heading] = [actions[choice] for choice in choices.tolist()]
    if steps is not None:
        columns[_FROM_STEP] = steps.tolist()
    if values is not None:
        shown = (values[rows] + 0.0).astype(object)  # adding 0 turns -0.0 into 0.0
        columns[value_column] = (shown if steps is None else np.where(steps, "", shown)).tolist()
    return columns


def is_schedule(headings: Collection[str]) -> bool:
    """Tell whether a table was written for a policy that changes with the step."""
    return _FROM_STEP in headings or _FIRST_ACTION in headings


def _with_changes(policy: ScheduledPolicy, order: Ints) -> tuple[Ints, Ints, Ints] | None:
    """Return steps, states and choices, by state and then by step, if a sheet can hold them."""
    parts, count = [(np.zeros(len(order), int), order, policy.choices[order])], len(order)
    for step, changed, choices in policy.schedule.changes():
        if (count := count + len(changed)) > MAX_SHEET_ROWS:
            return None
        parts.append((np.full(len(changed), step), changed, choices))
    steps, states, choices = map(np.concatenate, zip(*parts, strict=True))
    rows = np.argsort(np.argsort(order)[states], kind="stable")
    return steps[rows], states[rows], choices[rows]


def write_csv(columns: Mapping[str, Iterable[Any]], path: Path) -> None:
    """Write a CSV file in which no text runs as a formula, and None is an empty cell."""
    # Without a byte-order mark, Excel reads UTF-8 in a local code page.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(cell_text, columns))
        for row in zip(*columns.values(), strict=True):
            writer.writerow([cell_text(cell) if isinstance(cell, str) else cell for cell in row])


def write_policy_csv(
    path: Path, policy: TabularPolicy, values: Floats | None, value_column: str = "value"
) -> None:
    """Write each state, its action (empty if it is terminal) and, if given, its value."""
    write_csv(policy_columns(policy, values, value_column), path)


def write_policy_workbook(
    path: Path, policy: TabularPolicy, values: Floats | None, value_column: str = "value"
) -> None:
    """Write the same table to a workbook, in which text is never a formula or a number."""
    from xlsxwriter import Workbook

    columns = policy_columns(policy, values, value_column)
    with path.open("wb") as file, Workbook(file, {"in_memory": True}) as book:
        if policy.learned_from:
            book.set_properties({"comments": LEARNED_FROM + policy.learned_from})
        sheet, bold = book.add_worksheet("Policy"), book.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        sheet.set_row(0, None, bold)
        for column, (name, cells) in enumerate(columns.items()):
            width = max(len(str(cell)) for cell in [name, *cells[:1000]])
            sheet.set_column(column, column, min(width + 2, _WIDEST_COLUMN))
            for row, cell in enumerate([name, *cells]):
                if _is_stored_exactly(cell, is_label=name != value_column):
                    sheet.write_number(row, column, cell)
                elif (text := str(cell)).startswith("<r>") and text.endswith("</r>"):
                    # XlsxWriter would take this for markup of its own, unless it comes in pieces.
                    sheet.write_rich_string(row, column, text[0], text[1], text[2:])
                elif text:
                    sheet.write_string(row, column, text)


def cell_text(label: Label) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = str(label)
    is_formula = isinstance(label, str) and _FORMULA.match(text)
    return f"'{text}" if is_formula and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _is_stored_exactly(cell: Any, *, is_label: bool) -> bool:
    """Tell whether a cell is a number, and as a label would be read back as it is."""
    if type(cell) not in (int, float) or not abs(cell) < (1e15 if is_label else np.inf):
        return False
    return not is_label or round(cell, 9) == cell
