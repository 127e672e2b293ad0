"""What a search found: the part that each candidate played, and the verdict in words."""

import math

from nearsight.core.results import Candidate, Score, Settings, Trial, Tuning, point_of
from nearsight.report import wording
from nearsight.report.wording import format_change, format_discount, format_mean

# Student's interval from two runs reaches 12.7 standard errors each way, which says nothing.
_FEWEST_RUNS = 3


def verdict_sentence(tuning: Tuning, unit: str = "") -> str:
    """Say in one sentence which discount to plan at, and what that gains."""
    choice = format_choice(tuning.planning_discount, tuning.settings)
    discount, measure = format_discount(tuning.discount), score_name(tuning)
    rival = format_choice(tuning.discount, tuning.baseline_settings)
    score, baseline, gain = searched_score(tuning), tuning.baseline, tuning.gain
    outcome = f"the {measure} is {format_change(score, unit)}"

    def stated(joint: str) -> str:
        """Give the score, unless the sentences about the policy have given it already."""
        return f", {joint} {outcome}" if tuning.policy is None else ""

    if baseline is None or gain is None:
        fate = f"the baseline at {discount} {baseline_fate(tuning)}"
        return f"Plan at discount {choice}{stated('where')}; {fate}."
    amount, before = format_change(gain, unit), format_mean(baseline, unit)
    estimate = f"an estimated {wording.gain_name(tuning)} of {amount}"
    if tuning.verdict == "unclear":
        doubt = f"The search could not tell whether a discount below {discount} helps"
        if tuning.planning_discount < tuning.discount:
            edge = f", with {estimate} in the {measure} over planning at {rival}"
            return f"{doubt}: its best guess is {choice}{edge if gain.mean else ''}."
        edge = f"; its best rival has {estimate}" if gain.stderr else ""
        return f"{doubt}: stay at {choice} for now{stated('where')}{edge}."
    if tuning.verdict == "keep":
        reason = "no lower discount tried gave a useful gain"
        keep = f"Keep planning at discount {choice}: {reason}{stated('and')}."
        if stays_at_baseline(tuning):
            return keep
        if gain.interval[0] > 0:
            return f"{keep} That is better than with the default settings by {amount}."
        return f"{keep} The evidence does not tell those settings from the default ones."
    if not math.isfinite(gain.mean):
        return f"Plan at discount {choice}: {outcome}, against {before} at {rival}."
    change = f"{'cuts' if tuning.minimize else 'raises'} the {measure} by {amount}, from {before}"
    # A simulated gain is a mean over training runs, and the policy comes from just one of them.
    if tuning.policy is None or score.kind != "simulated":
        change += f" to {format_mean(score, unit)}"
    return f"Plan at discount {choice} rather than at {rival}: that {change}."


def same_choice(one: Candidate | Trial, other: Candidate | Trial | Tuning) -> bool:
    """Tell whether two records are of one planning discount with the same settings."""
    return point_of(one) == point_of(other)


def is_baseline(candidate: Candidate | Trial | Tuning, tuning: Tuning) -> bool:
    """Tell whether a candidate is the one that a lower planning discount has to beat."""
    is_at_discount = candidate.planning_discount == tuning.discount
    return is_at_discount and candidate.settings == tuning.baseline_settings


def stays_at_baseline(tuning: Tuning) -> bool:
    return is_baseline(tuning, tuning)


def own_trials(tuning: Tuning) -> list[Trial]:
    """Leave out the trials that an earlier release put in the journal."""
    return [trial for trial in tuning.trials if trial.stage != "earlier"]


def baseline_fate(tuning: Tuning) -> str:
    """Say why the baseline has no score."""
    statuses = {trial.status for trial in own_trials(tuning) if is_baseline(trial, tuning)}
    return "diverged" if "diverged" in statuses else "failed"


def searched_score(tuning: Tuning) -> Score:
    """Return the score that the verdict rests on, from before any policy search."""
    return tuning.polishing.before if tuning.polishing else tuning.score


def score_name(tuning: Tuning) -> str:
    """Say what the scores of a search measure."""
    return wording.estimate_name(wording.measure_name(tuning), tuning.score)


def setting_name(key: str) -> str:
    """Name a searched setting in prose."""
    from nearsight.tasks.axes import AXES

    return next((axis.title for axis in AXES if axis.name == key), key.replace("_", " "))


def format_settings(settings: Settings) -> str:
    """List the settings searched beside the planning discount."""
    return " and ".join(f"{setting_name(key)} {value:g}" for key, value in settings.items())


def format_choice(planning_discount: float, settings: Settings) -> str:
    """Name a candidate."""
    name = format_discount(planning_discount)
    return f"{name} with {format_settings(settings)}" if settings else name


def shown_interval(estimate: Candidate | Score) -> tuple[float, float] | None:
    """Return the interval of a mean over runs, if there are enough of them."""
    runs = estimate.samples if isinstance(estimate, Score) else estimate.runs - estimate.failures
    return estimate.interval if runs >= _FEWEST_RUNS else None


def finite_loss_bounds(tuning: Tuning) -> dict[float, float]:
    """Return the bounds that say something, in the order of their planning discounts."""
    return {at: bound for at, bound in sorted(tuning.loss_bounds.items()) if math.isfinite(bound)}
