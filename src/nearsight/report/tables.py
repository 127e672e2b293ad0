"""The tables of a report, as plain text that a template escapes."""

from dataclasses import dataclass, replace

import numpy as np

from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.core.labels import split_states
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION, TabularPolicy, rows_of_policy
from nearsight.core.results import Solution
from nearsight.core.search_results import Candidate, Tuning
from nearsight.report.candidates import (
    is_baseline,
    most_telling,
    same_choice,
    shown_interval,
    stays_at_baseline,
)
from nearsight.report.sentences import (
    INTERVAL,
    capitalized,
    format_bound,
    format_discount,
    format_interval,
    format_number,
    format_settings,
    measure_name,
    rounded,
    searched_score,
)
from nearsight.report.state_grids import acting_states, label_text

STATUS_WORDS = {"budget": "ran its budget", "not_converged": "did not converge"}


@dataclass(frozen=True)
class Column:
    """A heading and its cells."""

    heading: str
    cells: list[str]
    numeric: bool = False


@dataclass(frozen=True)
class Table:
    """Columns of one length, the positions of rows to stress, and a remark to go below."""

    columns: list[Column]
    stressed: tuple[int, ...] = ()
    remark: str = ""


def candidate_table(tuning: Tuning, *, most: int | None = None) -> Table:
    """List the candidates by planning discount: all of them, or the `most` that say most."""
    rows = [_as_reported(one, tuning) for one in most_telling(tuning, most)]
    intervals = [format_interval(shown_interval(one), one.stderr) for one in rows]
    has_intervals = any(one.stderr and shown_interval(one) for one in rows)
    statuses = {one.status for one in tuning.candidates}
    healthy = statuses in ({"converged"}, {"budget"}) and not any(one.failures for one in rows)
    exact = tuning.score.kind == "exact" and all(one.runs == 1 for one in rows)
    columns = [
        Column("Planning discount", [format_discount(one.planning_discount) for one in rows]),
        Column("Settings", [format_settings(one.settings) for one in rows]),
        Column(_score_heading(tuning), [format_number(one.mean, one.stderr) for one in rows], True),
        Column(INTERVAL, intervals if has_intervals else [], True),
        Column("Runs", [] if exact else [f"{one.runs:,}" for one in rows], True),
        Column("Status", [] if healthy else [_status(one) for one in rows]),
        Column("Role", [_role(one, tuning) for one in rows]),
    ]
    winners = tuple(row for row, one in enumerate(rows) if same_choice(one, tuning))
    return Table(_filled(columns), stressed=winners, remark=_candidates_remark(tuning, len(rows)))


def trial_table(tuning: Tuning) -> Table:
    """List every training run, in order."""
    trials = tuning.trials
    columns = [
        Column("Stage", [trial.stage for trial in trials]),
        Column("Planning discount", [format_discount(trial.planning_discount) for trial in trials]),
        Column("Settings", [format_settings(trial.settings) for trial in trials]),
        Column(_score_heading(tuning), [format_number(trial.score) for trial in trials], True),
        Column("Status", [STATUS_WORDS.get(trial.status, trial.status) for trial in trials]),
        Column("Seed", [str(trial.seed) for trial in trials], True),
        Column("Steps", [f"{trial.steps:,}" if trial.steps else "" for trial in trials], True),
        Column("Seconds", [f"{trial.seconds:,.2f}" for trial in trials], True),
        Column("Message", [trial.message for trial in trials]),
    ]
    return Table(_filled(columns))


def loss_bound_table(tuning: Tuning) -> Table:
    """List the proven loss bounds by planning discount."""
    discounts = sorted(tuning.loss_bounds)
    bounds = [format_bound(tuning.loss_bounds[discount]) for discount in discounts]
    return Table(
        [
            Column("Planning discount", [format_discount(discount) for discount in discounts]),
            Column("Loses at most", bounds, True),
        ],
        stressed=tuple(row for row, at in enumerate(discounts) if at == tuning.planning_discount),
    )


def policy_table(result: Solution | Tuning, *, most: int, problem: object = None) -> Table | None:
    """List a tabular policy's first states, or on a model those nearest the start."""
    if not isinstance(policy := result.policy, TabularPolicy):
        return None
    acting = acting_states(policy)
    shown, which = acting[:most], f"The first {most:,} of {len(acting):,} states."
    has_choice = len(acting) > most and not result.uniform_start
    if has_choice and isinstance(problem, Model) and problem.states is policy.states:
        steps = _steps_from_start(problem, policy, most)[acting]
        shown = acting[np.sort(np.lexsort((-problem.start[acting], steps))[:most])]
        which = f"The {most:,} of {len(acting):,} states nearest the start."
    columns = state_columns(policy.states[shown], policy.layout.components)
    when = " at step 0" if result.horizon else ""
    columns.append(label_column(f"Action{when}", policy.action_labels[policy.choices[shown]]))
    for heading, values in value_columns(result).items():
        columns.append(number_column(heading, values[shown]))
    return Table(columns, remark=which if len(acting) > most else "")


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


def value_columns(result: Solution | Tuning) -> dict[str, Floats]:
    """Head each array of values by what it measures. Only a model gives true ones."""
    name = "cost" if result.minimize else "value"
    if result.values is None:
        fitted = result.fitted_values if isinstance(result, Solution) else None
        if fitted is not None and result.average:
            name = measure_name(result) if result.planning_discount == 1 else f"planning {name}"
        return {} if fitted is None else {f"Estimated {name}": fitted}
    if result.relative_values is None:
        return {capitalized(name): result.values}
    columns = {f"Relative {name}": result.relative_values}
    return (
        columns
        if _is_level(result.values)
        else {capitalized(measure_name(result)): result.values} | columns
    )


def state_columns(states: Labels, components: tuple[str, ...] | None) -> list[Column]:
    parts = split_states(states, components)
    return [label_column("State" if name == "state" else name, parts[name]) for name in parts]


def label_column(heading: str, labels: Labels) -> Column:
    return Column(heading, [label_text(label) for label in labels.tolist()])


def number_column(heading: str, numbers: Floats, digits: int = 15) -> Column:
    """Leave a cell empty for NaN, and write as 0 what is only rounding beside the others."""
    noise = 1e-12 * np.abs(numbers[np.isfinite(numbers)]).max(initial=0.0)
    cells = np.where(np.abs(numbers) < noise, 0.0, numbers).tolist()
    return Column(
        heading,
        ["" if np.isnan(cell) else format_number(rounded(cell, digits)) for cell in cells],
        True,
    )


def _is_level(values: Floats) -> bool:
    return bool(np.ptp(values) <= 1e-6 + 1e-9 * np.abs(values).max())


def _as_reported(candidate: Candidate, tuning: Tuning) -> Candidate:
    """Give a baseline that won the score that was reported for it, and no second one."""
    if not (stays_at_baseline(tuning) and same_choice(candidate, tuning)):
        return candidate
    score = searched_score(tuning)
    return replace(candidate, mean=score.mean, stderr=score.stderr, interval=score.interval)


def _filled(columns: list[Column]) -> list[Column]:
    return [column for column in columns if any(column.cells)]


def _candidates_remark(tuning: Tuning, shown: int) -> str:
    lines = []
    if fresh := sum(trial.stage == "confirm" for trial in tuning.trials):
        lines.append(
            f"These are the search's runs. The verdict rests on {fresh:,} more, on fresh seeds."
        )
    if stays_at_baseline(tuning) and tuning.score.kind == "simulated":
        lines.append("The winner's row alone holds its final score.")
    if left_out := (total := len(tuning.candidates)) - shown:
        lines.append(f"Left out: {left_out:,} of {total:,} candidates; --json has them all.")
    return "\n".join(lines)


def _score_heading(tuning: Tuning) -> str:
    name = measure_name(tuning)
    if tuning.score.kind == "held_out":
        return f"Held-out {'estimate' if name == 'return' else name}"
    return capitalized(name)


def _status(candidate: Candidate) -> str:
    status = STATUS_WORDS.get(candidate.status, candidate.status)
    if 0 < candidate.failures < candidate.runs:
        return f"{status} ({candidate.failures:,} with no score)"
    return status


def _role(candidate: Candidate, tuning: Tuning) -> str:
    roles = ["baseline"] if is_baseline(candidate, tuning) else []
    if same_choice(candidate, tuning):
        roles.append("best guess" if tuning.verdict == "unclear" else "winner")
    elif candidate.contender:
        roles.append("contender")
    return ", ".join(roles)
