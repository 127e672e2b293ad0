"""What a result opens with: what to do, what that is worth, and what would change."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nearsight.core.aliases import Ints
from nearsight.core.policy import Policy
from nearsight.core.results import Comparison, Result, Score, Solution
from nearsight.core.schedule import ScheduledPolicy
from nearsight.core.statistics import TIE
from nearsight.report import sections, wording
from nearsight.report.measures import limit_sentences
from nearsight.report.rules import StateGrid, describe_amounts, describe_policy
from nearsight.report.sections import Column, Medium, Section, ShownTable
from nearsight.report.wording import (
    format_change,
    format_mean,
    format_number,
    format_share,
    gain_name,
    heading,
)

if TYPE_CHECKING:
    from nearsight.analysis.changes import Changes

_ADVICE = {
    "switch": "Switch to the new policy.",
    "stay": "Stay with current practice.",
    "unclear": "The evidence does not show whether to switch.",
}
_NOTICEABLE_SHARE = 0.005


def opening(
    found: Solution, grids: Sequence[StateGrid], step: int = 0, unit: str = ""
) -> list[str]:
    """Lead with any advice, and otherwise with the policy, which `grids` hold for `step`."""
    policy, score = found.policy, found.score
    if policy is None or score is None:
        return []
    verb = "Choose" if found.advice in (None, "switch") else "The new policy would choose"
    rule = policy_sentences(policy, grids, found, step, verb)
    limits = limit_sentences(found)
    if found.advice:
        return [*advice_sentences(found, score, unit), *limits, *rule]
    return [*rule, *score_sentences(score, found, unit), *limits]


def policy_sentences(
    policy: Policy, grids: Sequence[StateGrid], result: Result, step: int, verb: str = "Choose"
) -> Iterator[str]:
    """Say what a policy does, and with a horizon whether that changes with the step."""
    if parameters := getattr(result, "parameters", None):
        values = ", ".join(f"{name} = {value:.6g}" for name, value in parameters.items())
        yield f"The rule does best with {values}."
    if len(grids) > 1:
        yield describe_amounts([grid.action for grid in grids])
    elif grids:
        yield describe_policy(grids[0], verb)
    if not result.horizon or not grids or grids[0].is_sample:
        return
    if not isinstance(policy, ScheduledPolicy) or not policy.uses_step:
        yield "The policy does not depend on the step."
    elif step:
        yield f"That is for step {step:,}."
    else:
        first = min([*policy.schedule.key_steps[1:2], *policy.schedule.change_steps[:1]])
        steps = "step 0" if first == 1 else f"steps 0 to {first - 1:,}"
        yield f"That is for {steps}; the policy changes as the end nears."


def score_sentences(score: Score, result: Result, unit: str) -> Iterator[str]:
    name, amount = wording.objective_name(result), wording.format_score(score, unit)
    basis = ", as a mean over all states" if _depends_on_start(result) else ""
    yield f"The policy's {name} is {amount}{basis}."
    yield from _beside_random_play(result, unit)
    yield from _unjudged(score, "the policy's")


def advice_sentences(result: Solution | Comparison, new: Score, unit: str) -> Iterator[str]:
    """Say whether to switch, and by how much the new policy differs from current practice."""
    current, gain = result.current, result.improvement
    if result.advice is None or current is None or gain is None:
        return
    name = wording.estimate_name(wording.objective_name(result), new)
    basis = " (a mean over all states)" if _depends_on_start(result) else ""
    yield _ADVICE[result.advice]
    yield (
        f"The new policy's {name}{basis} is {format_mean(new, unit)}, against "
        f"{format_mean(current, unit)} for current practice: "
        f"{_difference(result, gain, current, unit)}."
    )
    yield from _beside_random_play(result, unit)
    if gain.kind == "simulated" and not isinstance(result, Comparison):
        yield "The difference comes from playing both again, on the same random numbers."
    if chance := gain.missed_chance:
        steps = wording.rounded(1 / chance, 2)
        yield f"The simulation could have missed an event rarer than once in {steps:,.0f} steps."
    if new.kind == "in_sample":
        yield "The new policy was learned from this same log, which flatters it."
    yield from _unjudged(new, "the policy's")
    yield from _unjudged(current, "current practice's")


def polishing_sentences(found: Solution, unit: str) -> Iterator[str]:
    """Say what a direct search on the policy's weights did, if there was one."""
    if (search := found.polishing) is None:
        return
    if not search.generations:
        yield "There was no time left for policy search."
        return
    change, effort = format_change(search.improvement, unit), f"{search.generations:,} generations"
    if search.kept:
        scores = f"from {format_mean(search.before, unit)} to {format_mean(search.after, unit)}"
        yield f"Policy search improved the score {scores}, by {change}, in {effort}."
    else:
        yield (
            f"Policy search found nothing clearly better in {effort}: its change was {change}, "
            "so the learned policy stays."
        )
    if search.by_splitting:
        yield "These scores are estimated by splitting; evaluate plays whole episodes."


def _depends_on_start(result: Result) -> bool:
    """Tell whether a score is a mean over states whose own scores may differ."""
    values = getattr(result, "values", None)
    is_level = result.average and values is not None and np.allclose(values, values[0], atol=0)
    return result.uniform_start and not is_level


def _beside_random_play(result: Result, unit: str) -> Iterator[str]:
    if (random_play := result.random_play) is None:
        return
    if steps := random_play.abandoned_after:
        yield f"Choosing actions at random did not finish an episode in {steps:,} steps."
    else:
        yield f"Choosing actions at random gives {wording.format_score(random_play, unit)}."


def _unjudged(score: Score, whose: str) -> Iterator[str]:
    if score.unjudged_share > _NOTICEABLE_SHARE:
        states = score.unjudged_states
        named = [wording.brief_label(state) for state in states[:3]]
        named += [f"{len(states) - 3:,} more"] * (len(states) > 3)
        where = f", in state{'s' * (len(states) > 1)} {wording.listed(named)}" if states else ""
        yield f"The log cannot judge {format_share(score.unjudged_share)} of {whose} time{where}."


def _difference(result: Result, gain: Score, current: Score, unit: str) -> str:
    low, high = gain.interval
    reach = max(abs(low), abs(high))
    if reach == 0 or reach < TIE * abs(current.mean) < math.inf:
        return "no difference"
    if low <= 0 < high or gain.mean == 0:
        return f"an estimated {gain_name(result)} of {format_change(gain, unit)}"
    if gain.mean < 0:
        return f"worse by {format_change(gain._negated(), unit)}"
    # A share of a score near 0, or of one with the other sign, would mislead.
    largest_share = 10 if current.mean > 0 and not result.minimize else 1
    share = gain.mean / abs(current.mean) if current.mean else math.inf
    relative = f", or {format_share(share)}" if 0 < share < largest_share else ""
    return f"a {gain_name(result)} of {format_change(gain, unit)}{relative}"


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
