"""Questions about columns that no role claims, and that would change the answer if they were used.

Any other unused column, such as a remark, an id or a total, is only named in a note.
"""

import re
from collections.abc import Callable, Collection

import numpy as np

from nearsight.core.aliases import Bools, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, LabelIndex, two_readings
from nearsight.io.tables.cells import FLAGS, Cells
from nearsight.io.tables.columns import Header, how_to_name, name_words, names_cost
from nearsight.io.tables.numbers import any_number, numbers_in
from nearsight.io.tables.table import Table

# These are searched for in a name's words, joined by spaces.
DURATION = re.compile(
    r"\b(durations?|sojourn|dwell|elapsed|(holding|transition|step) (time|length)s?|delta t)\b"
    r"|^(tau|dt)$"
)
_TIME_UNIT = re.compile(r"\b(times?|(second|minute|hour|day|week|month|year|period)s|hrs|mins)\b")
_DISCOUNT = re.compile(r"^(discounts?( factors?)?|gamma)$")
_SUMMARY = re.compile(r"\b(cum|cumulative|running|expected|to date|to go|std|sd|error)\b")
AVAILABILITY = re.compile(r"availab|allow|feasib|legal|valid|permit|forbid|mask", re.I)
_ENDING = re.compile(
    r"(^|[\W_])(end|done|termin|absorb|dead|died|churn|exit|final|is_?last|stop)", re.I
)
_GOING_ON = re.compile(
    r"no[nt]?[\W_]?(end|done|termin|final|last)|alive|surviv|(mask|continue)s?$", re.I
)
_FINAL_PAYOFF = re.compile(r"\b((terminal|final|end|exit|scrap) (reward|payoff|value)|salvage)")
PERIOD_NAMES = ("period", "stage", "step", "t", "timestep", "epoch")
# Where nearly every row is a break, any flag would be set only at breaks.
_MOST_BREAKS = 0.6
_ROWS_OF_A_CLOCK = 20


def question(
    header: Header, column: int, evidence: str, *readings: str, can_ignore: bool = True
) -> InputError:
    """Ask what a column means. Each reading says how to settle it."""
    name = header.names[column]
    if can_ignore:
        readings += (f"it has no bearing: {how_to_name('ignore', name)}",)
    *first, last = readings
    subject = f"column {name!r} of {header.source}"
    if not first:
        return InputError(f"{subject} {evidence}; if {last.replace(': ', ', ', 1)}")
    return two_readings(f"{subject}, which {evidence},", "; or ".join(first), last)


def ask_about(
    table: Table, used: Collection[int | None], role: str, evidence: Callable[[int], str | None]
) -> None:
    """Stop at a column left over that may well play a missing `role`, for the reason returned."""
    for column in table.header.besides(used):
        if (name := table.header.names[column]) and (reason := evidence(column)):
            reading = f"it is the {role} column: {how_to_name(role, name)}"
            raise question(table.header, column, reason, reading)


def ask_about_amounts(cells: Cells, reward: int | None, states: list[int] | None = None) -> None:
    """Stop at an unused column of durations, discounts, costs or available actions.

    A model gives the columns of its `states`. A name such as "repair hours" then counts as a
    duration too, unless the column only describes the state, as "age in years" does.
    """
    header, sample = cells.table.header, cells.table.sample
    for column in cells.unused():
        words = " ".join(name_words(header.names[column]))
        is_timed = DURATION.search(words) or (
            states is not None
            and _TIME_UNIT.search(words)
            and sample[:, [*states, column]].n_unique() > sample[:, states].n_unique()
        )
        if is_timed and _varies(cells, column) and not _is_clock(cells.table, column):
            raise question(
                header,
                column,
                "seems to say how long each step takes",
                f"it does: {how_to_name('duration', header.names[column])}"
                if states is not None
                else "steps differ in length, which only a model can hold: count the transitions "
                "into a table with the columns count and duration, and give --kind model",
            )
        # In a log, a column called discount is more often a reduction of the price.
        if _DISCOUNT.search(words) and (states or words != "discount") and _varies(cells, column):
            raise question(
                header,
                column,
                "differs from row to row",
                "it discounts what follows: in a model, move the share 1 - discount of each row's "
                "probability to a row that is terminated, drop the column, and solve at discount 1",
            )
        if (
            _FINAL_PAYOFF.search(words)
            and states
            and np.nan_to_num(cells.peek_numbers(column)).any()
        ):
            reading = "it is paid at the end: add it to the rewards of the steps that end there"
            raise question(header, column, "seems to hold final payoffs", reading)
        if AVAILABILITY.search(words) and states and _varying_flags(cells, column) is not None:
            reading = "it says which actions are available: delete the rows of the others"
            raise question(header, column, "is true in some rows only", reading)
    if reward is not None and not header.is_named("reward"):
        _ask_about_costs(cells, reward)


def _ask_about_costs(cells: Cells, reward: int) -> None:
    """Stop at costs beside the reward, unless the table shows that the reward is net of them."""
    header, unused = cells.table.header, cells.unused()
    costs = {
        column: numbers
        for column in unused
        if names_cost(name := header.names[column])
        and not _SUMMARY.search(" ".join(name_words(name)))
        and (numbers := np.nan_to_num(cells.peek_numbers(column))).any()
    }
    if not costs:
        return
    net = np.nan_to_num(cells.peek_numbers(reward))
    gross = [0 * net, *(np.nan_to_num(cells.peek_numbers(c)) for c in unused if c not in costs)]
    for spent in (sum(costs.values()), *costs.values()):
        if any(np.allclose(np.abs(income - net), np.abs(spent), atol=0.011) for income in gross):
            return
    reading = f"it is paid too: subtract it from {header.show([reward])}, and drop the column"
    raise question(header, next(iter(costs)), "holds costs beside the reward", reading)


def ask_about_endings(cells: Cells, leads_on: Bools, breaks: Bools | None = None) -> None:
    """Stop at an unused flag that changes where episodes break, or is named as if it did.

    `leads_on` marks the rows whose next state is ever left; in others an ending changes nothing.
    """
    header = cells.table.header

    def marks_breaks(flags: Bools) -> bool:
        if breaks is None or flags.sum() < 2:
            return False
        seen = breaks[: len(flags)]
        return bool(seen[flags].all() and seen.mean() <= _MOST_BREAKS)

    def evidence(column: int) -> str | None:
        if (flags := _varying_flags(cells, column)) is None:
            return None
        name = header.names[column]
        is_opposite = _GOING_ON.match(name) or marks_breaks(~flags)
        if not leads_on[: len(flags)][~flags if is_opposite else flags].any():
            return None
        if is_opposite:
            reading = f"it is false where an episode ends: {how_to_name('continues', name)}"
            raise question(header, column, "is true in some rows only", reading)
        if _ENDING.search(name):
            return "is named like a mark of endings"
        if marks_breaks(flags):
            return "is true only where an episode stops (for time limits, name it truncated)"
        return None

    ask_about(cells.table, cells.used, "terminated", evidence)


def discount_column(table: Table) -> int | None:
    """Find a column of discounts that are 0 at endings and otherwise all alike, as in dm_env."""
    header = table.header
    for column in header.unknown():
        if _DISCOUNT.search(" ".join(name_words(header.names[column]))):
            seen = table.collect(table.rows.select(any_number(table.text(column)).unique()))
            values = seen.to_series().drop_nulls().sort().to_list()
            # A smaller number is likelier to be a reduction of the price.
            if len(values) == 2 and values[0] == 0 and 0.8 <= values[1] <= 1:
                return column
    return None


def holds_labels(table: Table, column: int, known: Labels) -> bool:
    """Tell whether most of a column's different cells are among the `known` labels."""
    cells = table.sample[:, column].drop_nulls().unique().to_list()
    return 2 * (LabelIndex(known).find_all(cells) != NOT_FOUND).sum() > len(cells)


def sampled_flags(table: Table, column: int) -> Bools | None:
    """Return a column's first cells if they are all true or false."""
    meanings = table.sample[:, column].str.to_lowercase().replace_strict(FLAGS, default=None)
    return None if meanings.has_nulls() else meanings.to_numpy() == 1


def _varying_flags(cells: Cells, column: int) -> Bools | None:
    flags = sampled_flags(cells.table, column)
    is_usable = flags is not None and len(flags) <= len(cells) and flags.any() != flags.all()
    return flags if is_usable else None


def _varies(cells: Cells, column: int) -> bool:
    """Tell whether a column holds different numbers."""
    numbers = cells.peek_numbers(column)
    return len(np.unique(numbers[~np.isnan(numbers)])) > 1


def _is_clock(table: Table, column: int) -> bool:
    """Tell whether a column of many rows mostly rises, as the time since the start does."""
    steps = numbers_in(table.sample[:, column]).diff().drop_nulls()
    return len(steps) >= _ROWS_OF_A_CLOCK and 4 * (steps > 0).sum() > 3 * len(steps)
