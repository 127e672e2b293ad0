"""The sections that give the evidence of a search: its plots, its candidates and its trials."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from nearsight.core.results import Candidate, Tuning, point_of
from nearsight.report import verdicts, wording
from nearsight.report.sections import Column, Picture, Section, ShownTable, Text, filled
from nearsight.report.verdicts import format_settings, is_baseline, same_choice, shown_interval
from nearsight.report.wording import format_bound, format_discount, format_number, status_name

_UNFOLDED_CANDIDATES = 30


def returns_section(tuning: Tuning) -> Section:
    from nearsight.report.plots.searches import returns_figure

    measure = verdicts.score_name(tuning)
    introduction = (
        "A discount sets how far ahead a decision looks: the nearer to 1, the further. Every "
        f"policy here is scored by its {wording.objective_name(tuning)}, and the baseline plans "
        f"at {format_discount(tuning.discount)}. Planning with a lower discount can do better when "
        "the plan rests on an approximation or on little data."
    )
    picture = Picture(
        partial(returns_figure, tuning),
        f"Each candidate's {measure} against its planning discount",
        " ".join(_how_to_read_returns(tuning)),
    )
    title = f"{wording.capitalized(measure)} against planning discount"
    return Section("returns", title, [introduction, _caution(tuning), picture])


def detail_sections(tuning: Tuning) -> Iterator[Section]:
    """Yield the heat maps, the learning curves and the loss bounds, where a search has them."""
    from nearsight.report.plots import searches as plots

    varied = sorted({name for candidate in tuning.candidates for name in candidate.settings})
    for number, setting in enumerate(varied, 1):
        picture = Picture(
            partial(plots.ridge_figure, tuning, setting),
            f"A heat map of {verdicts.score_name(tuning)} over both settings",
            "Brighter is better. Each place has the colour of the best candidate nearest to it, "
            "and is blank where no candidate nearby has a score. The strip on top holds the "
            "candidates that left this setting at its default.",
        )
        title = f"Planning discount and {verdicts.setting_name(setting)} together"
        yield Section(f"ridge-{number}", title, [picture])
    if plots.learning_runs(tuning):
        picture = Picture(
            partial(plots.learning_figure, tuning),
            "The score during each iteration of learning",
            "Thin lines are single runs, and bold lines are their means. These are rough "
            "estimates made while learning, not the final scores.",
        )
        yield Section("learning", "Learning curves", [picture])
    if verdicts.finite_loss_bounds(tuning):
        meaning = "A loss bound is a worst case: the true loss may be much smaller."
        if (bound := tuning.loss_bounds.get(tuning.planning_discount)) is not None:
            meaning = (
                f"The policy found at {format_discount(tuning.planning_discount)} is proven to be "
                f"within {format_bound(bound)} of the best one, from every state. {meaning}"
            )
        draw = partial(plots.loss_bounds_figure, tuning)
        picture = Picture(draw, "The proven loss bound against the planning discount")
        yield Section("bounds", "What is guaranteed", [meaning, picture, _loss_bound_table(tuning)])


def candidate_table(tuning: Tuning) -> ShownTable:
    """List the candidates by planning discount."""
    rows = sorted((_as_reported(one, tuning) for one in tuning.candidates), key=point_of)
    intervals = [wording.format_interval(shown_interval(one), one.stderr) for one in rows]
    has_intervals = any(one.stderr and shown_interval(one) for one in rows)
    statuses = {one.status for one in rows}
    is_healthy = statuses in ({"converged"}, {"budget"}) and not any(one.failures for one in rows)
    is_exact = tuning.score.kind == "exact" and all(one.runs == 1 for one in rows)
    columns = [
        Column("Planning discount", [format_discount(one.planning_discount) for one in rows]),
        Column("Settings", [format_settings(one.settings) for one in rows]),
        Column(_score_heading(tuning), [format_number(one.mean, one.stderr) for one in rows], True),
        Column(wording.INTERVAL, intervals if has_intervals else [], True),
        Column("Runs", [] if is_exact else [f"{one.runs:,}" for one in rows], True),
        Column("Status", [] if is_healthy else [_status(one) for one in rows]),
        Column("Role", [_role(one, tuning) for one in rows]),
    ]
    remarks = []
    if fresh := sum(trial.stage == "confirm" for trial in tuning.trials):
        remarks += [f"These are the search's runs. The verdict rests on {fresh:,} more."]
    if verdicts.stays_at_baseline(tuning) and tuning.score.kind == "simulated":
        remarks += ["Only the winner's row holds a final score."]
    return ShownTable(
        filled(columns),
        stressed=tuple(row for row, one in enumerate(rows) if same_choice(one, tuning)),
        remark=" ".join(remarks),
        folded=f"All {len(rows):,} candidates" if len(rows) > _UNFOLDED_CANDIDATES else "",
    )


def trials_section(tuning: Tuning) -> Section:
    trials, own = tuning.trials, verdicts.own_trials(tuning)
    columns = [
        Column("Stage", [trial.stage for trial in trials]),
        Column("Planning discount", [format_discount(trial.planning_discount) for trial in trials]),
        Column("Settings", [format_settings(trial.settings) for trial in trials]),
        Column(_score_heading(tuning), [format_number(trial.score) for trial in trials], True),
        Column("Status", [status_name(trial.status) for trial in trials]),
        Column("Seed", [str(trial.seed) for trial in trials], True),
        Column("Steps", [f"{trial.steps:,}" if trial.steps else "" for trial in trials], True),
        Column("Seconds", [f"{trial.seconds:,.2f}" for trial in trials], True),
        Column("Message", [trial.message for trial in trials]),
    ]
    failures = sum(trial.score is None for trial in own)
    sentence = (
        f"A trial is one training run. The search made {len(own):,} from seed {tuning.seed}, of "
        f"which {failures or 'none'} diverged or failed."
    )
    return Section(
        "trials", "Trials", [sentence, ShownTable(filled(columns), folded="Every trial")]
    )


def _caution(tuning: Tuning) -> Text | None:
    fresh = [trial.score for trial in tuning.trials if trial.stage == "confirm"]
    if tuning.score.kind == "simulated" and not fresh:
        words = "The budget left no runs on fresh seeds, so luck may flatter the best candidate."
    elif tuning.gain and None in fresh:
        words = (
            "Some of the final runs diverged or failed. The means leave them out, and the "
            f"{wording.gain_name(tuning)} counts each as the worst score seen."
        )
    else:
        return None
    return Text(words, "caution")


def _how_to_read_returns(tuning: Tuning) -> Iterator[str]:
    if tuning.score.kind == "exact":
        yield "Every score is computed exactly. A contender ties with the winner."
    else:
        yield "Each point is a candidate's mean during the search."
        yield "One without a bar is a rough figure, from fewer than three runs."
        yield "A contender is too close to the best to be told apart from it."
    if fresh := sum(trial.stage == "confirm" for trial in tuning.trials):
        yield f"Luck flatters the best of many scores, so the verdict comes from {fresh:,} further"
        yield "runs on fresh seeds. Those are drawn in green, just right of their candidates."
    if any(candidate.settings for candidate in tuning.candidates):
        yield "The line joins the best settings at each discount."
    if tuning.predicted_discount is not None:
        yield "The dotted line is the discount that the bound of Petrik and Scherrer (2008)"
        yield "suggests. It is a rough guide, not a measurement."


def _loss_bound_table(tuning: Tuning) -> ShownTable:
    discounts = sorted(tuning.loss_bounds)
    columns = [
        Column("Planning discount", [format_discount(at) for at in discounts]),
        Column("Loses at most", [format_bound(tuning.loss_bounds[at]) for at in discounts], True),
    ]
    chosen = tuple(row for row, at in enumerate(discounts) if at == tuning.planning_discount)
    return ShownTable(columns, stressed=chosen, folded="The bounds as a table")


def _as_reported(candidate: Candidate, tuning: Tuning) -> Candidate:
    """If the baseline won, give it the final score, so that it is not shown with two."""
    if not (verdicts.stays_at_baseline(tuning) and same_choice(candidate, tuning)):
        return candidate
    score = verdicts.searched_score(tuning)
    return replace(candidate, mean=score.mean, stderr=score.stderr, interval=score.interval)


def _score_heading(tuning: Tuning) -> str:
    name = wording.measure_name(tuning)
    if tuning.score.kind == "held_out":
        return f"Held-out {'estimate' if name == 'return' else name}"
    return wording.capitalized(name)


def _status(candidate: Candidate) -> str:
    if 0 < candidate.failures < candidate.runs:
        return f"{status_name(candidate.status)} ({candidate.failures:,} with no score)"
    return status_name(candidate.status)


def _role(candidate: Candidate, tuning: Tuning) -> str:
    roles = ["baseline"] if is_baseline(candidate, tuning) else []
    if same_choice(candidate, tuning):
        roles.append("best guess" if tuning.verdict == "unclear" else "winner")
    elif candidate.contender:
        roles.append("contender")
    return ", ".join(roles)
