"""Tables of a model's bounds, and of a solver's one-step errors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from nearsight.report.sentences import format_discount, format_number
from nearsight.report.tables import STATUS_WORDS, Column, Table

if TYPE_CHECKING:
    from nearsight.theory.error_analysis import ErrorAnalysis, Growth
    from nearsight.theory.profile import BoundRow

GROWTH_WORDS = {
    "slower": "slower than Assumption 4 supposes",
    "as_assumed": "as Assumption 4 supposes",
    "faster": "faster than Assumption 4 allows",
    "unclear": "which leaves Assumption 4 open",
}


def loss_table(rows: Sequence[BoundRow]) -> Table:
    """List the true loss and its two parts, each part followed by its bounds."""

    def part_bound(heading: str, name: str) -> list[Column]:
        sizes = [(row.part_bounds or {}).get(name) for row in rows]
        return [number_column(heading, sizes)] if any(row.part_bounds for row in rows) else []

    columns = [
        discount_column(row.planning_discount for row in rows),
        Column("Status", [STATUS_WORDS.get(row.status, row.status) for row in rows]),
        number_column("Loss", (row.loss for row in rows)),
        number_column("Discount\nerror", (row.discount_error for row in rows)),
        *part_bound("Theorem 2\nbound", "theorem_2"),
        number_column("Approximation\nerror", (row.approximation_error for row in rows)),
        *part_bound("Bellman\nbound", "bellman"),
    ]
    return Table(columns)


def bound_table(rows: Sequence[BoundRow]) -> Table:
    """List each bound on the loss."""
    bounds = [row.bounds or {} for row in rows]
    columns = [discount_column(row.planning_discount for row in rows)] + [
        number_column(name.capitalize(), (found.get(name) for found in bounds))
        for name in max(bounds, key=len)
    ]
    return Table(
        columns, remark="Each is a proven limit on the loss in the worst state, to four digits."
    )


def error_table(analysis: ErrorAnalysis) -> Table:
    """List the settled errors of each run."""
    traces = analysis.traces
    headings = {
        "largest": "Largest",
        "rms": "Root mean\nsquare",
        "epsilon": "Epsilon",
        "skewness": "Skewness",
        "excess_kurtosis": "Excess\nkurtosis",
    }
    settled = [{} if trace.diverged else vars(trace.settled) for trace in traces]
    runs = ["diverged" if trace.diverged else f"{len(trace.iterations):,}" for trace in traces]
    columns = [
        discount_column(trace.planning_discount for trace in traces),
        Column("Iterations", runs, numeric=True),
        *(
            number_column(heading, (errors.get(name) for errors in settled))
            for name, heading in headings.items()
        ),
    ]
    return Table(columns, remark="One-step errors, averaged over the last quarter of each run.")


def growth_sentence(subject: str, growth: Growth | None) -> str:
    """Say how an error grows with the horizon."""
    if growth is None:
        return (
            f"{subject} has no measured growth: that takes three runs that err but do not diverge."
        )
    low, high = growth.interval
    return (
        f"{subject} grows like the horizon to the power {growth.exponent:z.2f} "
        f"(95% interval {low:z.2f} to {high:z.2f}), {GROWTH_WORDS[growth.verdict]}."
    )


def discount_column(discounts: Iterable[float]) -> Column:
    return Column("Planning\ndiscount", [format_discount(round(each, 6)) for each in discounts])


def number_column(heading: str, numbers: Iterable[float | None]) -> Column:
    return Column(heading, [_rounded(number) for number in numbers], numeric=True)


def _rounded(number: float | None) -> str:
    """Write four significant digits. At discount 1, a policy that never ends can lose any sum."""
    if number == math.inf:
        return "no limit"
    return format_number(None if number is None else float(f"{number:.4g}"))
