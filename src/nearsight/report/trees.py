"""The sections on a decision tree: its rules, what it gives up, and where it differs."""

from collections.abc import Iterator
from typing import Any

from nearsight.core.explanation import TreeExplanation
from nearsight.core.notes import printable
from nearsight.core.results import Solution
from nearsight.report import measures, sections, wording
from nearsight.report.sections import Column, Section, ShownTable
from nearsight.report.wording import format_mean, format_share, label_text


def tree_sections(found: Solution, report: Any) -> Iterator[Section]:
    """Say what the tree earns beside the original, and list its rules."""
    tree: Any = found.policy
    score, original, gain, unit = found.score, found.current, found.improvement, report.unit
    assert score and original and gain  # noqa: PT018
    sentences = [
        f"The {wording.objective_name(found)} is {format_mean(score, unit)} for a tree of "
        f"{wording.counted(tree.leaves, 'rule')}, against {format_mean(original, unit)} for the "
        "original policy."
    ]
    if gain.interval[1] < 0 and wording.format_mean(score) != wording.format_mean(original):
        loss = gain._negated()
        share = loss.mean / abs(original.mean) if original.mean else 1.0
        relative = f", or {format_share(share)}" if share < 1 else ""
        sentences.append(f"It gives up {wording.format_change(loss, unit)}{relative}.")
    elif gain.stderr:
        sentences.append(f"The difference is {wording.format_change(gain, unit)}.")
    if found.limits:
        sentences.append(f"It keeps {wording.listed(list(map(str, found.limits)))}.")
    if tree.is_overruled:
        sentences.append("Where its action is forbidden, it takes the nearest allowed one.")
    yield sections.headline("decision", sentences)
    tests, actions = zip(*tree.rules(), strict=True)
    last = "otherwise" if len(tests) > 1 else "always"
    columns = [
        Column("If", [printable(test) or last for test in tests]),
        Column("Choose", list(map(printable, actions))),
    ]
    yield Section(
        "policy", "The rules", [ShownTable(columns, remark="The first rule that fits applies.")]
    )
    yield from measures.measure_sections(score, found, unit, ("Tree", "Original"))


def visit_sections(why: TreeExplanation, report: Any) -> Iterator[Section]:
    """Explain a policy by its tree, and list the states that it visits most."""
    yield from tree_sections(why.simplified, report)
    shown = slice(report.medium.rows)
    columns = sections.state_columns(why.states[shown], why.components)
    if why.steps is not None:
        columns.append(Column("Step", list(map(str, why.steps[shown])), True))
    columns += [
        Column("Share of time", list(map(format_share, why.occupancy[shown])), True),
        Column("Action", list(map(label_text, why.actions[shown].tolist()))),
        Column("The tree's", list(map(label_text, why.tree_actions[shown].tolist()))),
    ]
    sentence = (
        f"The tree chooses the policy's own action {format_share(why.agreement)} of the time."
    )
    yield Section("visits", "The states visited most", [sentence, ShownTable(columns)])
