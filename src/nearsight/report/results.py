"""The sections of a result: the decision first, then the evidence, and last the method.

To add a section, write a function that yields it and list that at the foot of this file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.explanation import Explanation, TreeExplanation
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION, Policy, TabularPolicy, rows_of_policy
from nearsight.core.results import TREE_METHOD, Comparison, Result, Score, Solution, Tuning
from nearsight.core.schedule import ScheduledPolicy
from nearsight.report import (
    decisions,
    explanations,
    measures,
    searches,
    sections,
    verdicts,
    wording,
)
from nearsight.report.rules import StateGrid, acting_states
from nearsight.report.sections import FactList, Medium, Picture, Section, ShownTable, Text, Tiles
from nearsight.report.wording import format_discount, format_number, format_score, heading

if TYPE_CHECKING:
    from nearsight.analysis.changes import Changes
    from nearsight.analysis.spread import Spread

Contents: TypeAlias = Sequence[tuple[Callable[[Any, "Report"], Iterator[Section]], Medium]]

_MOST_PICTURES = 6
_VERDICTS = {
    "lower": "A lower planning discount helps",
    "keep": "Keep the planning discount as it is",
    "unclear": "It is not yet clear whether a lower planning discount helps",
}


@dataclass(frozen=True, eq=False)
class Report:
    """A result, where it is to be shown, and the evidence that was gathered about it.

    Attributes
    ----------
    unit
        That of rewards or costs, such as "EUR".
    problem
        The problem, if it is known. It is never played here.
    visited
        If the policy is not a table, a sample of its states for each component of the action.
    """

    result: Result
    medium: Medium
    unit: str = ""
    problem: object = None
    visited: Sequence[StateGrid] = ()
    why: Explanation | None = None
    spread: Spread | None = None
    changes: Changes | None = None

    def sections(self, contents: Contents | None = None) -> list[Section]:
        """Follow a table of contents; by default, the one for this kind of result."""
        is_tree = getattr(self.result, "method", None) == TREE_METHOD
        return [
            section
            for make, media in contents or (_TREE if is_tree else _CONTENTS[type(self.result)])
            if self.medium in media
            for section in make(self.result, self)
        ]

    @cached_property
    def grids(self) -> Sequence[StateGrid]:
        """The states and their actions, for describing and drawing the policy."""
        if self.why:
            return [explanations.explained_grid(self.why)]
        policy = getattr(self.result, "policy", None)
        return self.visited or ([StateGrid.of(policy)] if isinstance(policy, TabularPolicy) else [])


def score_sections(score: Score, result: Result, unit: str) -> list[Section]:
    """Return the sections of `evaluate`, whose result is a bare score."""
    sentences = list(decisions.score_sentences(score, result, unit))
    measured = measures.measure_sections(score, result, unit)
    return [sections.headline("decision", sentences), *measured, _facts(_play_facts(score, result))]


def _warning(result: Result, report: Report) -> Iterator[Section]:
    if warning := result.warning:
        yield sections.headline("warning", [f"{wording.capitalized(warning)}."], "unclear")


def _decision(found: Solution, report: Report) -> Iterator[Section]:
    step = report.why.step if report.why else 0
    if sentences := decisions.opening(found, report.grids, step, report.unit):
        yield sections.headline("decision", sentences, found.advice or "plain")
    elif not isinstance(found, Tuning):
        yield sections.headline("decision", ["The solver diverged, and left no policy."], "unclear")
    if isinstance(found, Tuning):
        verdict = verdicts.verdict_sentence(found, report.unit)
        tone = "second" if sentences else found.verdict
        yield Section("verdict", _VERDICTS[found.verdict], [verdict], tone)
    if polishing := list(decisions.polishing_sentences(found, report.unit)):
        yield Section("polishing", "", polishing, "second")


def _key_figures(found: Solution, report: Report) -> Iterator[Section]:
    def tile(name: str, score: Score | None) -> list[tuple[str, str, str]]:
        if score is None:
            return []
        return [
            (
                heading(name),
                wording.format_mean(score, report.unit),
                wording.format_uncertainty(score),
            )
        ]

    tiles = tile("new policy" if found.advice else wording.objective_name(found), found.score)
    tiles += tile("current practice", found.current)
    tiles += tile(f"{wording.gain_name(found)} from switching", found.improvement)
    if found.random_play and not found.random_play.abandoned_after:
        tiles += tile("random actions", found.random_play)
    if isinstance(found, Tuning):
        settings = verdicts.format_settings(found.settings)
        tiles += [("Planning discount", format_discount(found.planning_discount), settings)]
        if not (verdicts.stays_at_baseline(found) or found.advice):
            tiles += tile(f"planning at {format_discount(found.discount)} instead", found.baseline)
    cautions = []
    if found.score and found.score.kind == "held_out":
        cautions.append(
            "These scores are held-out estimates, made from parts of the log that the policy did "
            f"not learn from. The true {wording.measure_name(found)} may be higher or lower."
        )
    if found.score and found.score.truncated:
        cautions.append(
            f"The score leaves out what would have followed in "
            f"{wording.counted(found.score.truncated, 'episode')} that had to be cut off."
        )
    if len(tiles) > 1 or cautions:
        shown = Tiles(tiles) if len(tiles) > 1 else None
        yield Section("figures", "", [shown, *(Text(words, "caution") for words in cautions)])


def _measures(result: Solution | Comparison, report: Report) -> Iterator[Section]:
    score = result.new if isinstance(result, Comparison) else result.score
    yield from measures.measure_sections(score, result, report.unit)
    if isinstance(result, Solution):
        yield from measures.trade_off_sections(result, report.medium, report.unit)


def _changes(result: Result, report: Report) -> Iterator[Section]:
    if report.changes and len(report.changes.states):
        yield decisions.changes_section(report.changes, result, report.medium, report.unit)


def _policy(found: Solution, report: Report) -> Iterator[Section]:
    blocks: list[sections.Block | None] = [
        *_policy_pictures(found.policy, report),
        _policy_table(found, report),
    ]
    if any(blocks):
        yield Section("policy", "The new policy" if found.advice else "The policy", blocks)


def _policy_pictures(policy: Policy | None, report: Report) -> list[Picture]:
    # A component of a vector that never varies needs no picture.
    fewest = 2 if len(report.grids) > 1 else 1
    grids = [grid for grid in report.grids if len(grid.action.levels) >= fewest][:_MOST_PICTURES]
    if report.medium not in Medium.DRAWN or not grids:
        return []
    from nearsight.report.plots import policies

    if isinstance(policy, ScheduledPolicy) and policy.uses_step:
        return [policies.policy_picture(policies.by_step(policy))]
    return [policies.policy_picture(policies.lay_out(grid)) for grid in grids]


def _policy_table(found: Solution, report: Report) -> ShownTable | None:
    """List a table's first states, or on a model those nearest the start."""
    if not isinstance(policy := found.policy, TabularPolicy):
        return None
    acting, most, model = acting_states(policy), report.medium.rows, report.problem
    shown, which = acting[:most], f"The first {most:,} of {len(acting):,} states."
    has_choice = len(acting) > most and not found.uniform_start
    if has_choice and isinstance(model, Model) and model.states is policy.states:
        steps = _steps_from_start(model, policy, most)[acting]
        shown = acting[np.sort(np.lexsort((-model.start[acting], steps))[:most])]
        which = f"The {most:,} of {len(acting):,} states nearest the start."
    action = "Action at step 0" if found.horizon else "Action"
    columns = sections.state_columns(policy.states[shown], policy.layout.components)
    columns.append(sections.action_column(action, policy.action_labels, policy.choices[shown]))
    for name, values in _named_values(found).items():
        columns.append(sections.number_column(heading(name, report.unit), values[shown]))
    remark = which if len(acting) > most else ""
    return ShownTable(columns, remark=remark, folded="The action to take in each state")


def _steps_from_start(model: Model, policy: TabularPolicy, most: int) -> Floats:
    """Follow the policy until it has acted in `most` states. The others get infinity."""
    rows, steps = rows_of_policy(model, policy), np.full(model.n_states, np.inf)
    reached: Ints = np.flatnonzero(model.start)
    step = count = 0
    while (reached := reached[np.isinf(steps[reached]) & (rows[reached] != NO_ACTION)]).size:
        steps[reached], step = step, step + 1
        if (count := count + len(reached)) >= most:
            break
        reached = np.unique(model.transitions[rows[reached]].nonzero()[1])
    return steps


def _named_values(found: Solution) -> dict[str, Floats]:
    """Name each array of values by what it measures. Only a model gives true ones."""
    name = "cost" if found.minimize else "value"
    if found.values is None:
        fitted = found.fitted_values
        if found.average:
            is_rate = found.planning_discount == 1
            name = wording.measure_name(found) if is_rate else f"planning {name}"
        return {} if fitted is None else {f"estimated {name}": fitted}
    if found.relative_values is None:
        return {name: found.values}
    is_level = np.ptp(found.values) <= 1e-6 * np.abs(found.values).max()
    rates = {} if is_level else {wording.measure_name(found): found.values}
    return rates | {f"relative {name}": found.relative_values}


def _notes(result: Result, report: Report) -> Iterator[Section]:
    if notes := [note for note in result.notes if note != result.warning]:
        yield sections.notes_section(notes)


def _spread(found: Solution, report: Report) -> Iterator[Section]:
    if (spread := report.spread) is None or found.score is None:
        return
    from nearsight.report.plots.policies import spread_figure

    returns, measure = spread.returns, wording.measure_name(found)
    runs = f"runs of {spread.window:,} steps" if spread.window else "episodes"
    caption = f"From {len(returns):,} simulated {runs}."
    if isinstance(report.problem, Model):
        caption += (
            " Each outcome pays what the model lists. Any luck within an outcome is left out."
        )
    if spread.cut_at:
        caption += f" Luck after step {spread.cut_at:,} is left out, so the true spread is wider."
    if np.ptp(returns) <= 1e-9 * np.abs(returns).max():
        sentence = f"The {measure} was {format_number(returns[0])} in all the {runs} played."
        yield Section("spread", "How much is luck", [sentence, Text(caption, "aside")])
        return
    deviation = returns.std(ddof=1)
    low, median, high, usual = (
        wording.with_unit(format_number(number, deviation / 3), report.unit)
        for number in [*np.quantile(returns, [0.05, 0.5, 0.95]), deviation]
    )
    sentence = (
        f"In nine of ten {runs} the {measure} is between {low} and {high}. The median is "
        f"{median}, and the standard deviation is {usual}."
    )
    draw = partial(spread_figure, returns, found.score.mean, heading(measure, report.unit), runs)
    picture = Picture(draw, f"A histogram of the {measure}", caption)
    yield Section("spread", "How much is luck", [sentence, picture])


def _reasons(found: Solution, report: Report) -> Iterator[Section]:
    # Margins know nothing of limits, so they would call a policy that meets one suboptimal.
    if report.why and not found.limits:
        yield from explanations.explanation_sections(report.why, report.unit)


def _coverage(found: Solution, report: Report) -> Iterator[Section]:
    if (coverage := found.coverage) is None:
        return
    possible = f"of {coverage.possible_pairs:,}"
    facts = {
        "Transitions": f"{coverage.transitions:,}",
        "States seen": f"{coverage.states:,}",
        "State-action pairs seen": f"{coverage.pairs:,} {possible}",
    }
    if (least := coverage.min_count) > 1:
        facts[f"Pairs seen {least:,} times or more"] = f"{coverage.usable_pairs:,} {possible}"
        facts["States with no such pair"] = f"{coverage.fallback_states:,}"
    yield Section("coverage", "What the log covers", [FactList(facts)])


def _search(tuning: Tuning, report: Report) -> Iterator[Section]:
    if report.medium in Medium.DRAWN:
        yield searches.returns_section(tuning)
    if report.medium is Medium.PAGE:
        yield from searches.detail_sections(tuning)
    yield Section("candidates", "Candidates", [searches.candidate_table(tuning)])
    if report.medium is Medium.PAGE:
        yield searches.trials_section(tuning)


def _method(found: Solution, report: Report) -> Iterator[Section]:
    facts = _scored_facts(found.score, found, report.unit)
    facts |= (
        _tuning_facts(found, report.unit) if isinstance(found, Tuning) else _solution_facts(found)
    )
    if number := found.earlier_iterate:
        facts["Policy taken from"] = f"iteration {number:,}, which scored better than the last"
    if isinstance(found, Tuning) or report.medium is Medium.PAGE:
        facts["Seconds in all"] = f"{found.seconds:,.1f}"
        facts["Steps simulated"] = f"{found.steps:,}" if found.steps else ""
    yield _facts(facts)


def _solution_facts(solution: Solution) -> dict[str, str]:
    weight, bound = solution.lookahead_weight, solution.loss_bound
    return {
        "Planning discount": format_discount(solution.planning_discount),
        "Lookahead weight": "" if weight == solution.planning_discount else format_number(weight),
        "Method": solution.method or "",
        "Status": wording.status_name(solution.status),
        "Iterations": f"{solution.iterations:,}",
        "Loss bound": "" if bound is None else wording.format_bound(bound),
        "Bound for randomised policies": ""
        if solution.bound is None
        else format_number(solution.bound),
    }


def _tuning_facts(tuning: Tuning, unit: str) -> dict[str, str]:
    rival = verdicts.format_choice(tuning.discount, tuning.baseline_settings)
    score = (
        format_score(tuning.baseline, unit) if tuning.baseline else verdicts.baseline_fate(tuning)
    )
    predicted, bound = tuning.predicted_discount, tuning.loss_bounds.get(tuning.planning_discount)
    return {
        "Verdict": tuning.verdict,
        "Planning discount": verdicts.format_choice(tuning.planning_discount, tuning.settings),
        f"Baseline, planning at {rival}": "" if verdicts.stays_at_baseline(tuning) else score,
        "The paper's prediction": "" if predicted is None else f"{predicted:.3g}",
        "Loss bound": "" if bound is None else wording.format_bound(bound),
        "Method": tuning.method or "",
        "Trials": f"{len(verdicts.own_trials(tuning)):,}",
    }


def _scored_facts(new: Score | None, result: Solution | Comparison, unit: str) -> dict[str, str]:
    """Give the intervals that the advice leaves out, and the play behind them."""
    if result.current is None or result.current.kind == "exact":
        return _play_facts(new, result)
    scores = {"New policy": new, "Current practice": result.current}
    return {name: format_score(one, unit) for name, one in scores.items()} | _play_facts(
        new, result
    )


def _play_facts(score: Score | None, result: Result) -> dict[str, str]:
    if score is None or not score.steps:
        return {}
    polishing = getattr(result, "polishing", None)
    if result.average or (polishing and polishing.by_splitting and polishing.generations):
        return {"Scored on": f"{score.steps:,} steps in {score.samples:,} runs"}
    cut = f", {score.truncated:,} of them cut off" if score.truncated else ""
    return {
        "Scored on": f"{score.steps:,} steps and {wording.counted(score.samples, 'episode')}{cut}"
    }


def _facts(facts: dict[str, str]) -> Section:
    known = {name: value for name, value in facts.items() if value}
    return Section(
        "method", "How it was found" if known else "", [FactList(known) if known else None]
    )


def _hint(found: Solution, report: Report) -> Iterator[Section]:
    if report.problem is None and found.policy is not None:
        hint = "This page says more about the policy if write_report is given the problem too."
        yield Section("hint", "", [Text(hint, "aside")])


def _advice(comparison: Comparison, report: Report) -> Iterator[Section]:
    sentences = list(decisions.advice_sentences(comparison, comparison.new, report.unit))
    yield sections.headline("decision", sentences, comparison.advice)


def _compared_scores(comparison: Comparison, report: Report) -> Iterator[Section]:
    yield _facts(_scored_facts(comparison.new, comparison, report.unit))


def _explanation(why: Explanation, report: Report) -> Iterator[Section]:
    report = Report(why, report.medium, why=why)
    sentences = list(decisions.policy_sentences(why.policy, report.grids, why, why.step))
    yield sections.headline("decision", sentences)
    yield Section("policy", "", _policy_pictures(why.policy, report))
    yield from explanations.explanation_sections(why)


# Each section, and where it is shown. A terminal has had the notes already, as they arose.
_OPENING: Contents = (
    (_warning, Medium.ALL),
    (_decision, Medium.ALL),
    (_key_figures, Medium.PAGE),
    (_measures, Medium.ALL),
    (_changes, Medium.ALL),
)
_EVIDENCE: Contents = (
    (_notes, Medium.DRAWN),
    (_spread, Medium.PAGE),
    (_reasons, Medium.ALL),
    (_coverage, Medium.ALL),
)
_POLICY: Contents = (*_OPENING, (_policy, Medium.DETAILED), *_EVIDENCE)
_ENDING: Contents = ((_method, Medium.ALL), (_hint, Medium.PAGE))
EXPLAINED: Contents = (*_OPENING, (_policy, Medium.PAGE), *_EVIDENCE)
_TREE: Contents = (
    (_warning, Medium.ALL),
    (explanations.tree_sections, Medium.ALL),
    (_notes, Medium.DRAWN),
)
_CONTENTS: dict[type, Contents] = {
    Solution: (*_POLICY, *_ENDING),
    Tuning: (*_POLICY, (_search, Medium.DETAILED), *_ENDING),
    Comparison: (
        (_warning, Medium.ALL),
        (_advice, Medium.ALL),
        (_measures, Medium.ALL),
        (_changes, Medium.ALL),
        (_compared_scores, Medium.ALL),
        (_notes, Medium.DRAWN),
    ),
    TreeExplanation: (
        (_warning, Medium.ALL),
        (explanations.visit_sections, Medium.ALL),
        (_notes, Medium.DRAWN),
    ),
    Explanation: ((_explanation, Medium.ALL), (_notes, Medium.DRAWN)),
}
