"""Tables of a model's bounds, and of a solver's one-step errors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from nearsight.report.sections import Column, ShownTable
from nearsight.report.wording import MISSING, format_discount, format_number, round_up, status_name

if TYPE_CHECKING:
    from nearsight.theory.error_analysis import ErrorAnalysis, ErrorGrowth
    from nearsight.theory.losses import BoundRow

GROWTH_WORDS = {
    "slower": "below the power assumed",
    "as_assumed": "as assumed",
    "faster": "above the power assumed",
    "unclear": "which leaves the assumption open",
}
ASSUMPTION = (
    "The paper's bound assumes (Assumption 4) that the one-step error grows in proportion to the "
    "horizon, 1 / (1 - planning discount): that is, to the power 1."
)
# Below this share of the size of the values, a difference between them is rounding error.
ROUNDING = 1e-12


def loss_table(rows: Sequence[BoundRow]) -> ShownTable:
    """List the true loss and its two parts, each part followed by its bounds."""
    noise = _noise(rows)

    def error_column(heading: str, sizes: Iterable[float | None]) -> Column:
        return _size_column(heading, (0 if size and size < noise else size for size in sizes))

    def part_bound(heading: str, name: str) -> list[Column]:
        sizes = [(row.part_bounds or {}).get(name) for row in rows]
        return [bound_column(heading, sizes, noise)] if any(row.part_bounds for row in rows) else []

    columns = [
        discount_column(row.planning_discount for row in rows),
        Column("Status", [status_name(row.status) for row in rows]),
        error_column("Loss", (row.loss for row in rows)),
        error_column("Discount error", (row.discount_error for row in rows)),
        *part_bound("Theorem 2 bound", "theorem_2"),
        error_column("Approximation error", (row.approximation_error for row in rows)),
        *part_bound("Bellman bound", "bellman"),
    ]
    undefined = any(row.loss is None and row.status != "diverged" for row in rows)
    remark = f"Where a fit did not diverge, {MISSING} means that its policy's return is undefined."
    return ShownTable(columns, remark=remark if undefined else "")


def bound_table(rows: Sequence[BoundRow]) -> ShownTable:
    """List each bound on the loss."""
    bounds = [row.bounds or {} for row in rows]
    columns = [discount_column(row.planning_discount for row in rows)] + [
        bound_column(name.capitalize(), (found.get(name) for found in bounds), _noise(rows))
        for name in max(bounds, key=len)
    ]
    remark = (
        "Each is a proven limit on the loss in the worst state, rounded up to four digits. "
        "docs/theory.md explains every column of both tables."
    )
    return ShownTable(columns, remark=remark)


def error_table(analysis: ErrorAnalysis) -> ShownTable:
    """List the settled errors of each run."""
    traces = analysis.traces
    headings = {
        "largest": "Largest",
        "rms": "Root mean square",
        "epsilon": "Epsilon",
        "skewness": "Skewness",
        "excess_kurtosis": "Excess kurtosis",
    }
    settled = [{} if trace.diverged else vars(trace.settled) for trace in traces]
    runs = ["diverged" if trace.diverged else f"{len(trace.iterations):,}" for trace in traces]
    columns = [
        discount_column(trace.planning_discount for trace in traces),
        Column("Iterations", runs, numeric=True),
        *(
            _size_column(heading, (errors.get(name) for errors in settled))
            for name, heading in headings.items()
        ),
    ]
    return ShownTable(
        columns, remark="One-step errors, averaged over the last quarter of each run."
    )


def growth_sentence(subject: str, growth: ErrorGrowth | None) -> str:
    """Say how an error grows with the horizon."""
    if growth is None:
        return f"{subject} has no measured growth, since fewer than three runs had a finite error."
    low, high = growth.interval
    trend = "grows" if low > 0 else "shrinks" if high < 0 else "shows no clear change"
    return (
        f"{subject} {trend} as the horizon lengthens: its power is {growth.exponent:z.2f} "
        f"(95% interval {low:z.2f} to {high:z.2f}), {GROWTH_WORDS[growth.verdict]}."
    )


def discount_column(discounts: Iterable[float]) -> Column:
    return Column("Planning discount", [format_discount(round(each, 6)) for each in discounts])


def _size_column(heading: str, numbers: Iterable[float | None]) -> Column:
    return Column(heading, [_rounded(number) for number in numbers], numeric=True)


def bound_column(heading: str, bounds: Iterable[float | None], noise: float = 0.0) -> Column:
    """Round bounds up, so that they hold as printed. Any under `noise` are only said to be so."""

    def cell(bound: float | None) -> str:
        if bound is not None and 0 < bound < noise:
            return f"<{noise:.0e}"
        return _rounded(None if bound is None else round_up(bound))

    return Column(heading, [cell(bound) for bound in bounds], numeric=True)


def _noise(rows: Sequence[BoundRow]) -> float:
    """Return the power of ten under which a number is rounding error.

    The trivial bound and the discount error stand for the size of the values.
    """
    sizes = [
        size for row in rows for size in (row.discount_error, (row.bounds or {}).get("trivial"))
    ]
    scale = max((size for size in sizes if size and math.isfinite(size)), default=0)
    return 10.0 ** math.floor(math.log10(scale)) * ROUNDING if scale else 0.0


def _rounded(number: float | None) -> str:
    """Write four significant digits. At discount 1, a policy that never ends can lose any sum."""
    if number == math.inf:
        return "no limit"
    return format_number(None if number is None else float(f"{number:.4g}"))
