"""Putting a log's rows in order of time, from numbers, dates, months, quarters or weeks."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import two_readings
from nearsight.core.notes import note
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import how_to_name
from nearsight.io.tables.numbers import numbers_in, plain_number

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
# Rows further apart than this many of the shortest step have a gap between them.
_LONGEST_STEP = 1.5
_FEWEST_STEPS = 0.2
_SAMPLE_ROWS = 100_000


class Scale(NamedTuple):
    """One reading of some periods. NaN marks those that it cannot read."""

    name: str
    values: Floats
    is_dates: bool = False


class Timeline(NamedTuple):
    """The rows in order of episode and time.

    For each in that order: whether the next row is of the same episode, and whether it is of the
    next period too. For each episode's last row: whether it is in the panel's last period, and
    whether it stops early, which wants a reason. `periods` counts steps from the first time.
    """

    order: Ints
    continues: Bools
    follows: Bools
    is_final: Bools
    is_early: Bools
    periods: Ints | None = None


def read_periods(texts: pl.Series) -> list[Scale]:
    """Return the readings that fit all the texts, or else the one that fits the most."""
    numbers = numbers_in(texts, plain_number).to_numpy()
    scales = [Scale("number", np.where(np.isfinite(numbers), numbers, np.nan))]
    if not np.isnan(scales[0].values).any():
        compact = (_dates(texts, form, *rest) for form, rest in _COMPACT.items())
        return [Scale("date", days, True) for days in compact if not np.isnan(days).any()] or scales
    days = texts.str.replace(f"{_CLOCK}|{_LAST_DAY}", "").str.replace_all(r"[-/., ]+", "-")
    for name, (form, shape, ending) in _FORMATS.items():
        if days.head(100).str.contains(shape).any():
            scales.append(Scale(name, _dates(days, form, shape, ending) + _clock(texts), True))
    if texts.str.contains(r"^\d\d?:\d\d").all():
        scales.append(Scale("time of day", _clock(" " + texts)))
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
    days = (scale.values // _DAY).astype("datetime64[D]")
    return days.astype("datetime64[M]").astype(int) % 12 + 1.0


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
        # The parts need not be the same in every period, so only their order counts.
        places, rounds = (np.unique(own, return_inverse=True)[1] for own in (parts, outer))
        joined = rounds * (places.max() + 1.0) + places[inner_codes]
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


def timeline(cells: Cells, episodes: Ints, time: list[int]) -> Timeline:
    """Sort by episode and period. Dates with two readings must come out the same in both."""
    codes, scales = period_codes(cells, time)
    check_one_year(cells, scales[0], time[0])
    lines = [_timeline(cells, episodes, codes, scale, time) for scale in scales]
    return _agreed(cells, lines, scales, time, compared=5)


def time_order(cells: Cells, episodes: Ints, time: list[int]) -> tuple[Ints, Ints]:
    """Return the order of rows that have their next states, and the rank of each time in it."""
    codes, scales = period_codes(cells, time)
    ranks = [np.unique(scale.values, return_inverse=True)[1][codes] for scale in scales]
    lines = [_sorted(cells, episodes, own, time) for own in ranks]
    order, _, periods = _agreed(cells, lines, scales, time, compared=1)
    return order, _compact(periods)


def _agreed(
    cells: Cells, lines: list[Any], scales: list[Scale], time: list[int], *, compared: int
) -> Any:
    """Return the first reading, if the others agree with it in their first so many arrays."""
    for line, scale in zip(lines[1:], scales[1:], strict=True):
        if not all(map(np.array_equal, line[:compared], lines[0])):
            raise two_readings(
                f"{cells.place(0, time[0])}: the order of day and month",
                f"the dates are written {scales[0].name}",
                f"{scale.name}. Write them like 2024-01-31",
            )
    return lines[0]


def file_order(episodes: Ints, stops: Bools) -> Timeline:
    """Take each episode's rows as they come, one period apart, up to each flag that stops it."""
    order = np.argsort(episodes, kind="stable")
    continues = np.append(np.diff(episodes[order]) == 0, False) & ~stops[order]
    lengths = np.diff(np.flatnonzero(~continues), prepend=-1)
    is_early = lengths < lengths.max()
    is_final = ~is_early
    is_early[-1] &= bool(episodes.any())  # one stream of rows simply stops
    return Timeline(order, continues, continues, is_final, is_early)


def _timeline(cells: Cells, episodes: Ints, codes: Ints, scale: Scale, time: list[int]) -> Timeline:
    distinct, ranks = np.unique(scale.values, return_inverse=True)
    order, episodes, periods = _sorted(cells, episodes, ranks.astype(np.int32)[codes], time)
    continues = np.append(episodes[1:] == episodes[:-1], False)
    sample = np.flatnonzero(continues[:_SAMPLE_ROWS])
    values = evened(scale._replace(values=distinct), periods[sample], periods[sample + 1])
    values = values - values[0]
    are_whole = (values % 1 == 0).all() and values[-1] < 2**31
    times = (_compact(values) if are_whole else values)[periods]
    spans = np.diff(times)
    step = float(spans[continues[:-1]].min()) if continues.any() else np.inf
    follows = continues & np.append(spans <= _LONGEST_STEP * step, False)
    if np.count_nonzero(follows) < _FEWEST_STEPS * np.count_nonzero(continues):
        _refuse_uneven(cells, order, np.where(continues[:-1], spans, np.inf), time[0])
    is_early = values[-1] - times[~continues] >= step * (1 - 1e-9)
    periods = _compact(values / step)[periods]
    return Timeline(order, continues, follows, ~is_early, is_early, periods)


def _sorted(
    cells: Cells, episodes: Ints, periods: Ints, time: list[int]
) -> tuple[Ints, Ints, Ints]:
    """Return the order of the rows, and their episodes and periods in that order."""
    count = int(periods.max()) + 1
    size = (int(episodes.max()) + 1) * count
    keys: Ints = np.multiply(episodes, count, dtype=np.int32 if size < 2**31 else np.int64)
    keys += periods
    if (keys[1:] > keys[:-1]).all():
        return np.arange(len(keys), dtype=np.int32), episodes, periods
    if size <= 8 * len(keys):  # a place for every key is much faster than sorting
        places = np.full(size, -1, np.int32)
        places[keys] = np.arange(len(keys), dtype=np.int32)
        ordered = np.flatnonzero(places >= 0).astype(keys.dtype)
        if len(ordered) == len(keys):
            episodes = ordered // count
            return places[ordered], episodes, ordered - episodes * count
    order = np.argsort(keys)
    if (repeats := np.flatnonzero(np.diff(keys[order]) == 0)).size:
        first, second = sorted(order[repeats[0] : repeats[0] + 2])
        raise InputError(
            f"{cells.place(second, time[0])} repeats the episode and period of "
            f"{cells.place(first)}; {_advice_on_repeats(cells, time)}"
        )
    return order, episodes[order], periods[order]


def _advice_on_repeats(cells: Cells, time: list[int]) -> str:
    """Look for an unused column that tells the rows of one episode and period apart."""
    header, sample, episode = cells.table.header, cells.table.sample, cells.episode
    keys = [*episode, *time]
    telling = [c for c in header.besides(cells.used) if sample[:, [c, *keys]].is_unique().all()]
    # A few repeats are a slip, which any column of remarks or row numbers would tell apart.
    if not telling or sample[:, keys].is_duplicated().mean() < 0.1:  # type: ignore[operator]
        return "keep one" if episode else f"if they are apart, {how_to_name('episode')}"
    extra = min(telling, key=lambda column: sample[:, column].n_unique())
    times, episodes = (",".join(header.names[c] for c in [*own, extra]) for own in (time, episode))
    return (
        f"column {header.names[extra]!r} tells such rows apart. If it orders the steps of a "
        f"period, {how_to_name('time', times)}; if it names separate episodes, "
        f"{how_to_name('episode', episodes)}"
    )


def _compact(periods: Floats | Ints) -> Ints:
    """Round periods to the smallest type that has room for a step more."""
    periods = np.rint(periods) if periods.dtype.kind == "f" else periods
    return periods.astype(np.min_scalar_type(-2 - int(periods.max())))


def _refuse_uneven(cells: Cells, order: Ints, spans: Floats, column: int) -> None:
    closest = int(spans.argmin())
    raise two_readings(
        f"{cells.place(order[closest + 1], column)} follows {cells.place(order[closest])} much "
        "sooner than most periods follow the one before. The length of a period",
        "one of those rows is misdated: mend it",
        "each row is a step, whenever it came: number the steps of each episode, "
        f"and {how_to_name('time')}",
    )
