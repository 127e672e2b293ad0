"""The sections on measures: their scores, their limits, and the trade-off with the objective."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from nearsight.core.measures import Limit
from nearsight.core.results import Result, Score, Solution
from nearsight.core.statistics import missed_limits
from nearsight.report import wording
from nearsight.report.sections import Column, Medium, Picture, Section, ShownTable, filled
from nearsight.report.wording import format_cell, format_number, heading, listed

_MOST_MEASURES = 20


def limit_sentences(solution: Solution) -> Iterator[str]:
    """Name the limits that the policy meets, and those that current practice misses."""
    if not (limits := solution.limits):
        return
    yield f"The policy keeps {listed([str(limit) for limit in limits])}."
    for limit, today in missed_limits(limits, solution.current).items():
        yield f"Current practice misses the limit on {limit.name}, at {wording.format_mean(today)}."


def measure_sections(
    new: Score | None,
    result: Result,
    unit: str,
    whose: Sequence[str] = ("New policy", "Current practice"),
) -> Iterator[Section]:
    """List the measures of a policy and of current practice, with any limit and its price."""
    if new is None or not (names := list(new.measures)[:_MOST_MEASURES]):
        return
    current: Score | None = getattr(result, "current", None)
    limits: Sequence[Limit] = getattr(result, "limits", ())
    prices: Mapping[str, float] = getattr(result, "prices", {})
    today = current.measures if current else {}
    rules = [" and ".join(one.rule for one in limits if one.name == name) for name in names]
    shown_prices = [_price(prices.get(name, math.nan)) for name in names]
    columns = [
        Column("Measure", names),
        Column("Limit", rules),
        Column(
            whose[0] if current else "Score",
            [format_cell(new.measures[name]) for name in names],
            True,
        ),
        Column(whose[1], [format_cell(today.get(name)) for name in names], True),
        Column(heading("price", unit), shown_prices, True),
    ]
    remarks = [f"Each measure is {_basis(result)}."]
    if any("/" in name for name in names):
        remarks.append("A name such as a/b is the ratio of two measures.")
    if any(shown_prices):
        remarks.append("A price is what tightening a limit costs, for each unit of its measure.")
    if len(new.measures) > len(names):
        remarks.append(f"These are the first {len(names)} of {len(new.measures):,} measures.")
    yield Section("measures", "Measures", [ShownTable(filled(columns), remark=" ".join(remarks))])


def trade_off_sections(solution: Solution, medium: Medium, unit: str) -> Iterator[Section]:
    """Show the best score at each value of the limit that had several."""
    if len(each := solution.trade_off) < 2:
        return
    place = next(at for at, limit in enumerate(each[0].limits) if limit != each[1].limits[at])
    limits, scores = [one.limits[place] for one in each], [one.score for one in each if one.score]
    name, objective = limits[0].name, heading(wording.objective_name(solution), unit)
    columns = [
        Column(f"Limit on {name}", [limit.rule for limit in limits]),
        Column(name, [format_cell(score.measures[name]) for score in scores], True),
        Column(objective, [format_cell(score) for score in scores], True),
        Column(
            heading("price", unit), [_price(one.prices.get(name, math.nan)) for one in each], True
        ),
    ]
    picture = None
    if medium in Medium.DRAWN:
        from nearsight.report.plots.policies import trade_off_figure

        draw = partial(trade_off_figure, scores, solution.current, name, objective)
        picture = Picture(draw, f"{objective} against {name}")
    table = ShownTable(
        filled(columns), (0,), "The rest of this result is about the first row's policy."
    )
    yield Section("trade-off", "The trade-off", [picture, table])


def _price(price: float) -> str:
    return "" if math.isnan(price) else format_number(wording.rounded(price, 3))


def _basis(result: Result) -> str:
    if result.average:
        return f"a long-run average per {'unit of time' if result.per_time else 'step'}"
    total = "an expected total" if result.discount == 1 else "an expected discounted total"
    return f"{total} over {wording.counted(result.horizon, 'step')}" if result.horizon else total
