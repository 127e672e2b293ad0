"""How numbers, labels and objectives are written, in the terminal, a notebook and a page alike."""

import math
import unicodedata
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context, Decimal
from typing import Any

from nearsight.core.labels import counted
from nearsight.core.notes import printable
from nearsight.core.results import Result, Score
from nearsight.core.statistics import CONFIDENCE

MISSING = "n/a"
INTERVAL = f"{CONFIDENCE:.0%} interval"
_CAVEATS = {
    "held_out": "held-out estimate, ",
    "in_sample": "estimate from the log it was learned from, so nothing was held out; ",
}
_STATUSES = {"budget": "used all its iterations or time", "not_converged": "did not converge"}
_LONGEST_LABEL = 40


def format_number(value: float | None, stderr: float | None = None) -> str:
    """Write six significant digits, or only as many as give `stderr` two."""
    if value is None or math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "infinity" if value > 0 else "-infinity"
    if value == 0:
        return "0"
    if not 1e-5 <= abs(value) < 1e12:
        return f"{value:.4g}"
    if stderr and math.isfinite(stderr):
        places = min(1 - _exponent(stderr), 8 - _exponent(value))
        return f"{value:z,.{max(0, places)}f}"
    return f"{value:,.6g}" if abs(value) < 1e5 else f"{value:,.0f}"


def rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def round_up(bound: float) -> float:
    """Round up to four digits, but not on account of the last bits of a sum such as 0.1 + 0.2."""
    return float(Context(prec=4, rounding=ROUND_CEILING).plus(Decimal(f"{bound:.13g}")))


def format_bound(bound: float | None) -> str:
    """Write an upper bound so that it holds as printed."""
    return format_number(bound and round_up(bound))


def format_discount(discount: float) -> str:
    """Write a discount with all its digits, so that 0.9999999 is never shown as 1."""
    return f"{discount:.15g}"


def format_interval(interval: tuple[float, float] | None, stderr: float | None) -> str:
    """Write the ends of an interval, leaving out one that the samples do not limit."""
    if interval is None or not any(map(math.isfinite, interval)):
        return MISSING
    low, high = (format_number(end, stderr) for end in interval)
    if not math.isfinite(interval[1]):
        return f"{low} or more"
    return f"{low} to {high}" if math.isfinite(interval[0]) else f"{high} or less"


def format_uncertainty(score: Score) -> str:
    """Say how far a score can be trusted."""
    if score.kind == "exact":
        return "exact"
    ends = format_interval(score.interval, score.stderr)
    return "too few samples for an interval" if ends == MISSING else f"{INTERVAL} {ends}"


def with_unit(number: str, unit: str) -> str:
    """Put a currency sign before a number, and any other unit after it."""
    if not unit or not number[-1].isdigit():
        return number
    if _is_currency(unit):
        return f"-{unit}{number[1:]}" if number.startswith("-") else unit + number
    return f"{number} {unit}"


def format_mean(score: Score, unit: str = "") -> str:
    if _is_currency(unit) and not score.stderr and 1 <= abs(score.mean) < 1e5:
        return with_unit(f"{score.mean:,.2f}", unit)
    return with_unit(format_number(score.mean, score.stderr), unit)


def format_score(score: Score | None, unit: str = "") -> str:
    """Write a score with its interval, and say so if it is only an estimate from a log."""
    if score is None:
        return MISSING
    return f"{format_mean(score, unit)} ({_CAVEATS.get(score.kind, '')}{format_uncertainty(score)})"


def format_cell(score: Score | None) -> str:
    """Write a score for a table, in which an exact one is a bare number."""
    if score is None:
        return ""
    return format_mean(score) if score.kind == "exact" else format_score(score)


def format_change(change: Score, unit: str = "") -> str:
    """Write the difference between two scores, whose kind has been named already."""
    return f"{format_mean(change, unit)} ({format_uncertainty(change)})"


def measure_name(result: Result) -> str:
    """Say what the objective measures, as in "cost per step" or "return over 12 steps"."""
    if result.average:
        unit = "unit of time" if result.per_time else "step"
        return f"{'cost' if result.minimize else 'reward'} per {unit}"
    name = "cost" if result.minimize else "return"
    return f"{name} over {counted(result.horizon, 'step')}" if result.horizon else name


def objective_name(result: Result) -> str:
    """Name the objective in full, as in "return at discount 0.9"."""
    if result.average:
        return f"long-run {measure_name(result)}"
    if result.horizon and result.discount == 1:
        return measure_name(result)
    unit = " per unit of time" if result.per_time and result.discount < 1 else ""
    return f"{measure_name(result)} at discount {format_discount(result.discount)}{unit}"


def estimate_name(name: str, score: Score) -> str:
    """Never call an estimate from a log by the name of the truth."""
    kind = {"held_out": "held-out", "in_sample": "in-sample"}.get(score.kind)
    return f"{kind} estimate of {name}" if kind else name


def gain_name(result: Result) -> str:
    """Name an improvement."""
    return "saving" if result.minimize else "gain"


def status_name(status: str) -> str:
    return _STATUSES.get(status, status)


def heading(name: str, unit: str = "") -> str:
    """Head a column or an axis of amounts, as in "Cost (EUR)"."""
    return capitalized(f"{name} ({unit})" if unit else name)


def format_share(share: float) -> str:
    """Write a percentage that shows as 0 or 100 only if it is."""
    if 0 < share < 0.001 or 0.999 < share < 1 - 1e-12:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share <= 0.999 else f"{share:.0%}"


def label_text(label: Any) -> str:
    """Write a label as a user would: 3 for 3.0, and a tuple without quotes or field names."""
    if isinstance(label, tuple):
        return f"({', '.join(map(label_text, label))})"
    return f"{label:.12g}" if isinstance(label, float) else printable(str(label))


def brief_label(label: Any) -> str:
    text = label_text(label)
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..."


def listed(words: Sequence[str], joint: str = "and") -> str:
    return f"{', '.join(words[:-1])} {joint} {words[-1]}" if len(words) > 1 else words[0]


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def _is_currency(unit: str) -> bool:
    return bool(unit) and unicodedata.category(unit[-1]) == "Sc"


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))
