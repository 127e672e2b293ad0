"""A panel's periods as numbers on an even scale: from numbers, dates, months, quarters or weeks."""

from typing import NamedTuple

import numpy as np
import polars as pl

from nearsight.core.aliases import Floats, Ints
from nearsight.core.labels import two_readings
from nearsight.core.notes import note
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.numbers import plain_number

PARTS_OF_A_YEAR = {"quarter": 4, "month": 12, "week": 52}
MONTH_NAME = "month's name"
_DAY = 86_400
_CLOCK = r"[T ]\d{1,2}:\d\d.*$"
# How pandas writes a week: by its first and last days.
_LAST_DAY = r"/\d{4}-\d\d-\d\d$"
# Every separator has become a hyphen. Months and weeks are given a first day.
_FORMATS = {
    "year, month, day": ("%Y-%m-%d", r"^\d{4}-", ""),
    "day first": ("%d-%m-%Y", r"-\d{4}$", ""),
    "month first": ("%m-%d-%Y", r"-\d{4}$", ""),
    "day first, with a short year": ("%d-%m-%y", r"^\d+-\d+-\d\d$", ""),
    "month first, with a short year": ("%m-%d-%y", r"^\d+-\d+-\d\d$", ""),
    "day, month's name, year": ("%d-%B-%Y", r"-\d{4}$", ""),
    "day, month's name, short year": ("%d-%B-%y", r"-\d\d$", ""),
    "month's name, day, year": ("%B-%d-%Y", r"-\d{4}$", ""),
    "year, month": ("%Y-%m-%d", r"^\d{4}-\d\d?$", "-1"),
    "year, M, month": ("%YM%m-%d", r"^\d{4}M\d\d?$", "-1"),
    "month, year": ("%m-%Y-%d", r"^\d\d?-\d{4}$", "-1"),
    "month's name, year": ("%B-%Y-%d", r"-\d{4}$", "-1"),
    "month's name, short year": ("%B-%y-%d", r"^\D+-\d\d$", "-1"),
    MONTH_NAME: ("%B-%Y-%d", r"^\D+$", "-2001-1"),
    "week": ("%G-W%V-%u", r"^\d{4}-W\d\d?$", "-1"),
}
_COMPACT = {"%Y%m%d": (r"^(19|20)\d{6}$", ""), "%Y%m-%d": (r"^(19|20)\d{4}$", "-1")}
_MOST_YEARS, _MOST_WEEKS = 10_000, 53


class Scale(NamedTuple):
    """One reading of some periods. NaN marks those that it cannot read."""

    name: str
    values: Floats
    is_dates: bool = False


def read_periods(texts: pl.Series) -> list[Scale]:
    """Return the readings that fit all the texts, or else the one that fits the most."""
    numbers = pl.select(plain_number(pl.lit(texts))).to_series().to_numpy()
    scales = [Scale("number", np.where(np.isfinite(numbers), numbers, np.nan))]
    if not np.isnan(scales[0].values).any():
        compact = (_dates(texts, form, *rest) for form, rest in _COMPACT.items())
        return [Scale("date", days, True) for days in compact if not np.isnan(days).any()] or scales
    days = texts.str.replace(f"{_CLOCK}|{_LAST_DAY}", "").str.replace_all(r"[-/., ]+", "-")
    for name, (form, shape, ending) in _FORMATS.items():
        if days.head(100).str.contains(shape).any():
            scales.append(Scale(name, _dates(days, form, shape, ending) + _clock(texts), True))
    scales.append(Scale("quarter", _quarters(texts)))
    faults = [np.isnan(scale.values).sum() for scale in scales]
    if min(faults) and not np.isnan(counted := _counted(texts)).any():
        return [Scale("number", counted)]
    fitting = [scale for scale, count in zip(scales, faults, strict=True) if not count]
    return fitting or [scales[int(np.argmin(faults))]]


def within_years(years: Floats, parts: Floats, unit: str) -> Floats:
    """Count on through the years. One has 53 weeks only if its 53rd is among the `parts`."""
    years, parts = (years - years.min()).astype(int), parts + (parts.min() == 0)
    lengths = np.full(years.max() + 1, float(PARTS_OF_A_YEAR[unit]))
    np.maximum.at(lengths, years, parts)
    return (lengths.cumsum() - lengths)[years] + parts


def month_numbers(scale: Scale) -> Floats:
    """Return 1 to 12 for the names of months."""
    return (scale.values // _DAY).astype("datetime64[D]").astype("datetime64[M]").astype(
        int
    ) % 12 + 1.0


def evened(scale: Scale, earlier: Ints, later: Ints) -> Floats:
    """Count dates in months or working days, if that is how some successive ones are spaced."""
    if not scale.is_dates or not len(earlier):
        return scale.values
    days = (scale.values // _DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    # The last days of months differ, as do the first or last working days.
    day = (days - months).astype(int)
    same_day = np.abs(np.minimum(day[earlier], 27) - np.minimum(day[later], 27)) <= 3
    if (same_day & (months[earlier] != months[later])).all():
        return months.astype(float)
    is_daily = (days[later] - days[earlier]).min() == 1
    if is_daily and np.is_busday(days).all() and np.ptp(days).astype(int) >= 12:
        note("no date is on a weekend, so Monday is taken to follow Friday")
        return np.busday_count(days.min(), days).astype(float)
    return scale.values


def _dates(texts: pl.Series, form: str, shape: str, ending: str) -> Floats:
    dates = (texts + ending).str.to_date(form, strict=False).cast(pl.Float64).to_numpy()
    return np.where(texts.str.contains(shape).to_numpy(), dates * _DAY, np.nan)


def _clock(texts: pl.Series) -> Floats:
    """Return the seconds since midnight, less any offset from universal time."""
    pattern = r"[T ](\d\d?):(\d\d)(?::([\d.]+))? ?([AaPp][Mm])? ?(?:([-+]\d\d):?(\d\d)?)?"
    parts = texts.str.extract_groups(pattern).struct.unnest()
    hours, minutes, seconds, _, zone, _ = (
        parts.cast(pl.Float64, strict=False).fill_null(0).to_numpy().T
    )
    half = parts[:, 3].str.to_lowercase().fill_null("").to_numpy()
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    return (hours - zone) * 3600 + minutes * 60 + seconds


def _quarters(texts: pl.Series) -> Floats:
    year, quarter = (
        texts.str.extract(part).cast(pl.Float64) for part in (r"(\d{4})", "[Qq]([1-4])")
    )
    return (4 * year + quarter).to_numpy()


def _counted(texts: pl.Series) -> Floats:
    """Read periods such as "week 3", which differ only in one number."""
    if texts.str.replace(r"\d+", "").n_unique() > 1:
        return np.full(len(texts), np.nan)
    return texts.str.extract(r"(\d+)").cast(pl.Float64).to_numpy()


def period_codes(cells: Cells, time: list[int]) -> tuple[Ints, list[Scale]]:
    """Return each row's code, and the readings of the codes. Columns count like year and month."""
    texts, codes = cells.codes(time[0])
    scales = read_periods(texts)
    declared = cells.table.categories.get(cells.table.header.names[time[0]])
    if declared and np.isnan(scales[0].values).any():
        ranks = {str(label): rank for rank, label in enumerate(declared)}
        scales = [Scale("category", np.array([ranks.get(text, np.nan) for text in texts], float))]
    rule = "must be a period like the others: a number, a date, a month or a quarter"
    if (unread := np.isnan(scales[0].values)).any():
        cells.check(unread[codes], time[0], rule)
    if len(time) == 1:
        return codes, scales
    inner_codes, readings = period_codes(cells, time[1:])
    inner = readings[0]
    if inner.name == "quarter" or (inner.is_dates and inner.name != MONTH_NAME):
        return inner_codes, readings  # they have their own years
    outer, unit = scales[0].values[codes], cells.table.header.names[time[1]].lower()
    parts = month_numbers(inner) if inner.name == MONTH_NAME else inner.values
    if unit in PARTS_OF_A_YEAR and np.ptp(outer) < _MOST_YEARS and parts.max() <= _MOST_WEEKS:
        joined = within_years(outer, parts[inner_codes], unit)
    else:
        places = np.unique(parts, return_inverse=True)[1]
        joined = outer * (places.max() + 1) + places[inner_codes]
    values, codes = np.unique(joined, return_inverse=True)
    return codes, [Scale("number", values)]


def check_one_year(cells: Cells, scale: Scale, column: int) -> None:
    """Months without a year may well run on from December to January."""
    if scale.name != MONTH_NAME or not {1, 12} <= set(month_numbers(scale)):
        return
    name = f"column {cells.table.header.names[column]!r}, which has months but no year,"
    if len(scale.values) < PARTS_OF_A_YEAR["month"]:
        raise two_readings(name, "January comes first", "it follows December. Add the year")
    note(f"{name} is taken to run from January to December")
