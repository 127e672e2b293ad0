"""The checks of a block, made as soon as it is found, so that mistakes are refused early."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearsight.core.errors import InputError
from nearsight.core.notes import note
from nearsight.core.states import state_label
from nearsight.models.assembly import SUM_TOLERANCE
from nearsight.models.blocks import Block, Search
from nearsight.models.definition import Definition
from nearsight.models.plain_search import PlainSearch

_UNNOTICED = 1e-6
_OUTCOMES_A_REVISIT = 200


@dataclass
class RowChecks:
    """Refuses wrong rows, and keeps count of those that it can mend."""

    search: Search
    rates: bool
    rescaled: int = 0
    furthest: float = 1.0
    empty: int = 0
    first_empty: str = ""

    def checked(self, block: Block) -> Block:
        """Return the block without the rows that have no outcomes, unless they are rates."""
        totals, empty = block.totals, (block.totals == 0) & (not self.rates)
        errors = np.where(empty | self.rates, 0, np.abs(totals - 1))
        for wrong, values, fault in (
            (
                errors > SUM_TOLERANCE,
                totals,
                "probabilities that sum to {:.6g}; they must sum to 1",
            ),
            (~np.isfinite(totals), totals, "the rate {}; rates must be finite"),
            (
                ~np.isfinite(block.rewards),
                block.rewards,
                "the reward {}; keep rewards finite, and forbid actions with legal",
            ),
        ):
            if wrong.any():
                row = int(wrong.argmax())
                raise InputError(f"{self._pair(block, row)} has {fault.format(values[row])}")
        self.rescaled += int(np.sum(errors > _UNNOTICED))
        if errors.max(initial=0) > abs(self.furthest - 1):
            self.furthest = totals[errors.argmax()]
        if not empty.any():
            return block
        self.empty += int(empty.sum())
        self.first_empty = self.first_empty or self._pair(block, int(empty.argmax()))
        kept = ~empty
        return block._replace(
            first_row=np.concatenate([[0], np.cumsum(kept)])[block.first_row],
            first_entry=block.first_entry[np.append(kept, True)],
            **{name: getattr(block, name)[kept] for name in _ROW_FIELDS},
        )

    def report(self) -> None:
        if self.rescaled:
            note(
                f"probabilities were rescaled to sum to 1 in {self.rescaled:,} rows; "
                f"the furthest summed to {self.furthest:.6g}"
            )
        if self.empty:
            more = f", and {self.empty - 1:,} more" if self.empty > 1 else ""
            note(f"an action with no outcomes is unavailable: {self.first_empty}{more}")

    def _pair(self, block: Block, row: int) -> str:
        owner = block.states[np.searchsorted(block.first_row, row, side="right") - 1]
        label = self.search.labels(np.array([owner]))[0]
        return f"state {label!r:.200}, action {self.search.action(block.actions[row])!r}"


_ROW_FIELDS = ("actions", "totals", "endings", "rewards")


def unrepeatable_state(
    search: Search, block: Block, definition: Definition, *, revisits: int
) -> str | None:
    """Visit some of a block's states again in Python, and name one that comes out otherwise."""
    if not len(block.states):
        return None
    budget, shared = revisits * _OUTCOMES_A_REVISIT, definition.read_randomness()
    # Steps of the golden ratio spread over the block, wherever the budget ends them.
    for place in (np.arange(1, revisits + 1) * 0.618034 % 1 * len(block.states)).astype(int):
        state = search.state(int(block.states[place]))
        again = PlainSearch(definition, [state], math.inf)
        labels, numbers = _rows(again, again.advance_once(), 0)
        found_labels, found_numbers = _rows(search, block, place)
        same = labels == found_labels and np.allclose(numbers, found_numbers, 1e-7, 1e-12, True)
        if not same or (budget := budget - again.n_outcomes * definition.effort) <= 0:
            break
    return (
        None if same and definition.read_randomness() == shared else f"{state_label(state)!r:.200}"
    )


def _rows(search: Search, block: Block, place: int) -> tuple[list[Any], np.ndarray]:
    """Return the labels and the numbers in the rows of one state."""
    rows = slice(block.first_row[place], block.first_row[place + 1])
    entries = slice(block.first_entry[rows.start], block.first_entry[rows.stop])
    labels = [search.action(number) for number in block.actions[rows]]
    labels += search.labels(block.next_states[entries])
    numbers = block.weights[entries], block.endings[rows], block.rewards[rows]
    return labels, np.concatenate(numbers)
