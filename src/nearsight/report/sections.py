"""What a report is made of.

Every result becomes one list of sections. The terminal, a notebook and a page each draw that list
in their own way, so a new section needs no change to any of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.core.labels import split_states
from nearsight.core.policy import NO_ACTION
from nearsight.report.wording import format_number, label_text, rounded


class Medium(Flag):
    """Where a report is shown. `SUMMARY` is a terminal without the long tables."""

    SUMMARY = auto()
    TERMINAL = auto()
    NOTEBOOK = auto()
    PAGE = auto()
    DRAWN = NOTEBOOK | PAGE
    DETAILED = TERMINAL | DRAWN
    ALL = SUMMARY | DETAILED

    @property
    def rows(self) -> int:
        """The most states that a table lists."""
        return 300 if self is Medium.PAGE else 20


class Text(NamedTuple):
    """A paragraph that stands out, or stands back. A plain string is an ordinary paragraph."""

    text: str
    style: Literal["lead", "caution", "aside", "code"]


class Column(NamedTuple):
    heading: str
    cells: list[str]
    numeric: bool = False


class ShownTable(NamedTuple):
    """Columns of one length.

    Attributes
    ----------
    stressed
        The positions of the rows to stress.
    folded
        If given, a page hides the table behind these words until they are clicked.
    """

    columns: list[Column]
    stressed: tuple[int, ...] = ()
    remark: str = ""
    folded: str = ""

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


class FactList(NamedTuple):
    """Names and their values, one to a line."""

    lines: Mapping[str, str]


class Tiles(NamedTuple):
    """The key figures of a page, each with its name and a remark."""

    tiles: Sequence[tuple[str, str, str]]


class Picture(NamedTuple):
    """A plot. ``draw(width=inches)`` returns its figure, and is called only where it is shown."""

    draw: Callable[..., Any]
    description: str
    caption: str = ""


Block: TypeAlias = str | Text | ShownTable | FactList | Tiles | Picture


@dataclass(frozen=True)
class Section:
    """Blocks under a heading, which a terminal leaves out. Blocks that are None are skipped.

    A section with a `tone`, such as "switch" or "unclear", is a box of that colour.
    """

    name: str
    heading: str
    blocks: Sequence[Block | None]
    tone: str = ""


def headline(name: str, sentences: Sequence[str], tone: str = "plain") -> Section:
    """Return a box that is headed by its first sentence."""
    return Section(name, "", [Text(sentences[0], "lead"), *sentences[1:]], tone)


def notes_section(notes: Sequence[str]) -> Section:
    return Section("notes", "Notes", [Text(note, "aside") for note in notes])


def filled(columns: list[Column]) -> list[Column]:
    """Leave out the columns that have nothing in them."""
    return [column for column in columns if any(column.cells)]


def state_columns(states: Labels, components: tuple[str, ...] | None) -> list[Column]:
    return [
        Column("State" if name == "state" else name, list(map(label_text, labels.tolist())))
        for name, labels in split_states(states, components).items()
    ]


def action_column(heading: str, actions: Labels, choices: Ints) -> Column:
    cells = ["" if at == NO_ACTION else label_text(actions.item(at)) for at in choices.tolist()]
    return Column(heading, cells)


def number_column(heading: str, numbers: Floats, digits: int = 15) -> Column:
    """Leave a cell empty for NaN, and write as 0 what is only rounding beside the others."""
    noise = 1e-12 * np.abs(numbers[np.isfinite(numbers)]).max(initial=0.0)
    shown = np.where(np.abs(numbers) < noise, 0.0, numbers).tolist()
    cells = ["" if np.isnan(number) else format_number(rounded(number, digits)) for number in shown]
    return Column(heading, cells, numeric=True)
