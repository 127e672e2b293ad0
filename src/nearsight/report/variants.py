"""The sections of `solve --vary`: one problem, solved for several values of a parameter."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from nearsight.analysis.variants import Variants
from nearsight.core.labels import label_array
from nearsight.report import sections, wording
from nearsight.report.rules import StateGrid, brief_rules
from nearsight.report.sections import Column, Medium, Section, ShownTable
from nearsight.report.wording import brief_label, format_cell, gain_name, heading

_MOST_RULES, _MOST_COLUMNS = 6, 8


def variant_sections(variants: Variants, medium: Medium, unit: str = "") -> Iterator[Section]:
    yield sections.headline("decision", list(_sentences(variants)))
    yield Section("scores", "What each value earns", [_score_table(variants, unit)])
    if variants.policies:
        picture = None
        if medium in Medium.DRAWN:
            from nearsight.report.plots import policies

            values = label_array([brief_label(value) for value in variants.values])
            first, name = variants.policies[0], variants.name
            picture = policies.policy_picture(
                policies.side_by_side(first, variants.choices, name, values)
            )
        yield Section("policy", "The policies", [picture, _change_table(variants, medium.rows)])
    if medium in Medium.DRAWN and (notes := variants.solutions[-1].notes):
        yield sections.notes_section(notes)


def _sentences(variants: Variants) -> Iterator[str]:
    """Say whether the policy changes, and then what it is for each run of values."""
    name, values = variants.name, [brief_label(value) for value in variants.values]
    if not variants.policies:
        yield f"The policy was found afresh for each of {len(values):,} values of {name}."
        return
    when = " at step 0" if variants.solutions[0].horizon else ""
    count = len(variants.changing_states)
    states = wording.counted(count, "state") if count else "no state"
    yield f"As {name} goes from {values[0]} to {values[-1]}, the action{when} changes in {states}."
    grouped = groupby(range(len(values)), lambda at: variants.choices[at].tobytes())
    runs = [list(run) for _, run in grouped]
    for run in runs if len(runs) <= _MOST_RULES else ():
        if rule := brief_rules(StateGrid.of(variants.policies[run[0]])):
            yield f"At {wording.listed([values[at] for at in run])}: choose {rule}"


def _score_table(variants: Variants, unit: str) -> ShownTable:
    found, first = variants.solutions, variants.solutions[0]
    gain = (
        f"{gain_name(first)} {'from changing' if variants.follow_on else 'over current practice'}"
    )
    is_healthy = {one.status for one in found} <= {"converged", "budget"}
    columns = [
        Column(variants.name, [brief_label(value) for value in variants.values]),
        Column(
            heading(wording.objective_name(first), unit),
            [format_cell(s.score) for s in found],
            True,
        ),
        Column("States changed", ["" if n is None else f"{n:,}" for n in variants.changes], True),
        Column(heading(gain, unit), [format_cell(one.improvement) for one in found], True),
        Column("Status", [] if is_healthy else [wording.status_name(one.status) for one in found]),
    ]
    remarks = ["Each score is a mean over all states."] if first.uniform_start else []
    if variants.follow_on and any(one.improvement for one in found):
        remarks.append(f"The {gain_name(first)} is over keeping the policy of the row above.")
    return ShownTable(sections.filled(columns), remark=" ".join(remarks))


def _change_table(variants: Variants, most: int) -> ShownTable | None:
    """List the states whose action changes, under the first value and those that change any."""
    if not (changing := variants.changing_states).size:
        return None
    first, choices = variants.policies[0], variants.choices[:, changing[:most]]
    columns = sections.state_columns(first.states[changing[:most]], first.layout.components)
    kept = np.arange(len(choices))
    if len(kept) > _MOST_COLUMNS:
        kept = kept[np.diff(choices, axis=0, prepend=-2).any(axis=1)][:_MOST_COLUMNS]
    for at in kept:
        name = f"{variants.name}={brief_label(variants.values[at])}"
        columns.append(sections.action_column(name, first.action_labels, choices[at]))
    more = f"The first {most:,} of {len(changing):,} states that change. " * (len(changing) > most)
    fewer = f"{len(kept)} of {len(choices):,} values are shown." * (len(kept) < len(choices))
    return ShownTable(
        columns, remark=(more + fewer).strip(), folded="The states whose action changes"
    )
