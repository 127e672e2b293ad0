"""The section that says what would change, compared with current practice."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nearsight.core.aliases import Ints
from nearsight.core.results import Result
from nearsight.report import sections, wording
from nearsight.report.sections import Column, Medium, Section, ShownTable
from nearsight.report.wording import format_number, heading

if TYPE_CHECKING:
    from nearsight.analysis.changes import Changes


def changes_section(changes: Changes, result: Result, medium: Medium, unit: str) -> Section:
    """Put today's action beside the new one wherever they differ, the most valuable first."""
    worth, gain = changes.worth, wording.gain_name(result)
    weights = changes.shares if worth is None else np.abs(worth)
    order = np.argsort(-weights, kind="stable")
    shown, rest = order[: Medium.TERMINAL.rows], order[Medium.TERMINAL.rows :]

    def table(rows: Ints, folded: str = "") -> ShownTable:
        spans = [] if changes.steps is None else changes.steps[rows].tolist()
        columns = [
            *sections.state_columns(changes.states[rows], changes.components),
            Column("Steps", [" to ".join(dict.fromkeys(map(str, span))) for span in spans]),
            sections.action_column("Today", changes.today, rows),
            sections.action_column("New", changes.new, rows),
        ]
        if worth is not None:
            columns.append(sections.number_column(heading(gain, unit), worth[rows], 5))
        shares = [wording.format_share(share) for share in changes.shares[rows]]
        return ShownTable(
            sections.filled([*columns, Column("Share of steps today", shares, True)]), folded=folded
        )

    time = wording.format_share(changes.shares.sum())
    if changes.n_states is None:
        summary = f"The new policy would act differently in {time} of the steps."
    else:
        states = f"{len(set(changes.states.tolist())):,} of {changes.n_states:,} states"
        summary = f"The action changes in {states}. Today, {time} of the steps are taken there."
    remarks = []
    if rest.size:
        left = "" if worth is None else f", which are worth {format_number(worth[rest].sum())}"
        remarks.append(
            f"There are {rest.size:,} {'rarer' if worth is None else 'smaller'} changes{left}."
        )
    if worth is not None and len(worth) > 1:
        remarks.append(
            f"Each {gain} assumes that the other changes are made too, so they add up to the whole."
        )
    if not changes.shares[shown].all():
        remarks.append("A state that is never reached today may be reached once the others change.")
    blocks: list[sections.Block] = [summary]
    # Where sampled states seldom recur, the first few are no more telling than the rest.
    if changes.n_states or changes.shares[shown].sum() > 0.1 * changes.shares.sum():
        blocks.append(table(shown)._replace(remark=" ".join(remarks)))
    if rest.size and changes.n_states and medium is Medium.PAGE:
        blocks.append(table(rest[: Medium.PAGE.rows], "The next largest changes"))
    title = "What changes" if getattr(result, "advice", None) == "switch" else "What would change"
    return Section("changes", title, blocks)
