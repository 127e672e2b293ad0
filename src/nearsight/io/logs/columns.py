"""Which columns of a log play which roles, and whether its states are labels or vectors."""

import re
import shlex
from typing import NamedTuple

import polars as pl

from nearsight.core.errors import InputError
from nearsight.core.notes import note
from nearsight.io.logs.periods import PARTS_OF_A_YEAR
from nearsight.io.tables.columns import Header, how_to_name, plain_name
from nearsight.io.tables.labels import StateColumns, state_columns
from nearsight.io.tables.numbers import any_number, numbers_in
from nearsight.io.tables.table import Table
from nearsight.io.tables.unused import discount_column, question, sampled_flags

_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|key|no|number|uuid)($|[\W_]))|[a-z]I[Dd]$")

_STREAM = re.compile(r"(?i)^(env|worker|agent|run|session)")
_PREVIOUS_STATE = re.compile(r"(prev|previous|old|last|prior)(state|obs|observation)|statebefore")
# The share of rows that start where the one before ended, in a log that is in order.
_FOLLOWING = 0.7


class LogColumns(NamedTuple):
    """Positions in a table. Without a next state, it is a panel."""

    states: StateColumns
    are_vectors: bool
    action: int
    reward: int
    terminated: int | None
    truncated: int | None
    episode: list[int]
    time: list[int]
    tally: int | None
    continues: int | None

    @property
    def labels(self) -> list[int | None]:
        states = [] if self.are_vectors else self.states.before + self.states.after
        return [*states, self.action, self.terminated, self.truncated, self.continues, *self.time]

    @property
    def numbers(self) -> list[int | None]:
        states = self.states.before + self.states.after if self.are_vectors else []
        return [*states, self.reward, self.tally]


def log_columns(table: Table, state_kind: str | None) -> LogColumns:
    header = table.header
    states, action = state_columns(header), header.require("action")
    reward = header.require_reward(advice="a log without rewards cannot be planned from; ")
    used: list[int | None] = [*states.before, *states.after, action]
    terminated, truncated = _ending_column(table, used), header.find("truncated")
    episode, tally = header.find_all("episode"), None
    continues = header.find("continues")
    if states.after:
        if not episode or header.is_named("count"):
            tally = header.guess("count", used)
        if not episode and tally is None:
            episode = _interleaving_column(table, states, [*used, reward])
        times = header.candidates("time", used) if episode else []
        time = header.find_all("time") or (times if len(times) == 1 else [])
        episode, time = (episode, time) if tally is None else ([], [])
    else:
        _ask_about_previous_state(header, states)
        episode, time = header.guess_all("episode", used), _time_columns(table, used)
        if time and not episode:
            episode = _episode_column(table, time, [*used, reward, terminated, truncated])
    if continues is None:
        continues = _discount_column(table, episode, terminated, is_one_run=bool(time))
    if not (states.after or episode or time) and {terminated, truncated, continues} == {None}:
        header.check_flat("next_state")
        raise InputError(
            f"{header.source} has no next_state column among {header.show(header.besides([]))}"
            f"; if it has another name, {how_to_name('next_state')}. If the table is a panel, "
            "name the columns that order it: --column episode=NAME --column time=NAME"
        )
    are_vectors = state_kind == "vectors" if state_kind else _are_vectors(table, states, tally)
    return LogColumns(
        states, are_vectors, action, reward, terminated, truncated, episode, time, tally, continues
    )


def _ending_column(table: Table, used: list[int | None]) -> int | None:
    header = table.header
    if (column := header.find("terminated")) is not None:
        return column
    for column in header.candidates("terminated", used):
        if sampled_flags(table, column) is not None:
            note(f"column {header.names[column]!r} is taken to mark the end of an episode")
            return column
    return None


def _discount_column(
    table: Table, episode: list[int], terminated: int | None, *, is_one_run: bool
) -> int | None:
    """Find a discount that is 0 where an episode ends, as in dm_env, and tell it from a rebate."""
    header, sample = table.header, table.sample
    if (column := discount_column(table)) is None:
        return None
    name = header.names[column]
    zeros = numbers_in(sample[:, column]).eq_missing(0)
    if terminated is not None:
        flags = sampled_flags(table, terminated)
        if flags is None or not flags[zeros.to_numpy()].all():
            return None
    elif episode or is_one_run:
        once = sample[:, episode].filter(zeros).is_unique().all() if episode else zeros.sum() <= 1
        if not once and 2 * zeros.sum() > len(zeros):
            return None
        if not once:
            reading = f"0 marks an ending: {how_to_name('continues', name)}"
            raise question(header, column, "is 0 more than once in an episode", reading)
    note(
        f"an episode is taken to end where column {name!r} is 0; if it is a rebate, "
        + how_to_name("ignore", name)
    )
    return column


def _ask_about_previous_state(header: Header, states: StateColumns) -> None:
    """Stop at a column such as prev_state, beside which `state` may be where the action led."""
    for column in header.unknown():
        if _PREVIOUS_STATE.fullmatch(plain_name(header.names[column])) and len(states.before) == 1:
            roles = {"state": header.names[column], "next_state": header.names[states.before[0]]}
            flags = " ".join(f"--column {shlex.quote('='.join(own))}" for own in roles.items())
            reading = f"the action was taken there: give {flags} (in Python, columns={roles})"
            raise question(header, column, "seems to hold the state before", reading)


def _interleaving_column(table: Table, states: StateColumns, used: list[int | None]) -> list[int]:
    """Find the column, such as env or id, within whose values scattered rows follow on."""
    header, sample = table.header, table.sample
    before, after = (
        pl.struct(map(str, own)).struct.rename_fields([*map(str, states.before)]) for own in states
    )

    def share_following(previous: pl.Expr) -> float:
        return sample.select((before == previous).sum()).item() / max(len(sample), 1)

    others = [column for column in header.unknown() if column not in used]
    if not others or (plain := share_following(after.shift())) > _FOLLOWING:
        return []
    for column in others:
        is_named = column in header.candidates("episode") or _STREAM.search(header.names[column])
        if is_named and share_following(after.shift().over(str(column))) > max(
            _FOLLOWING, 1.2 * plain
        ):
            note(f"column {header.show([column])} is taken to name the episode")
            return [column]
    return []


def _episode_column(table: Table, time: list[int], used: list[int | None]) -> list[int]:
    """Where periods repeat, find the column that tells their rows apart, or ask which does."""
    header, sample = table.header, table.sample
    if 2 * sample[:, time].n_unique() > len(sample):
        return []
    others = header.besides([*used, *time])
    telling = [column for column in others if sample[:, [column, *time]].is_unique().all()]
    named = [column for column in telling if _IDENTIFIER.search(header.names[column])]
    if len(named) == 1:
        note(f"column {header.show(named)} is taken to name the episode")
    elif telling:
        raise InputError(
            f"{header.source} has several rows in a period, so a column must say whose each is, "
            f"and {header.show(named or telling)} could; "
            + how_to_name("episode", header.names[telling[0]] if len(telling) == 1 else None)
        )
    return named


def _time_columns(table: Table, used: list[int | None]) -> list[int]:
    header = table.header
    if header.is_named("time"):
        return header.find_all("time")
    named = {header.names[column].lower(): column for column in header.candidates("time", used)}
    if len(named) == 2 and "year" in named and named.keys() & PARTS_OF_A_YEAR.keys():
        return [named.pop("year"), *named.values()]
    return header.guess_all("time", used)


def _are_vectors(table: Table, states: StateColumns, tally: int | None) -> bool:
    """Numbers in a list of columns are vectors, but whole ones in a panel or a tally are labels."""
    header = table.header
    is_listed = isinstance(header.columns.get("state"), list | tuple)
    if header.find_all("state") and len(states.before) == 1 and not is_listed:
        return False
    texts = table.sample[:, states.before]
    numbers = texts.select(
        pl.coalesce(any_number(pl.col(name)), _truth(table, int(name))) for name in texts.columns
    )
    if any(2 * own.count() < text.count() for own, text in zip(numbers, texts, strict=True)):
        return False
    if states.after and tally is None:
        return True
    return tally is None and any(((own % 1).fill_null(0) != 0).any() for own in numbers)


def _truth(table: Table, column: int) -> pl.Expr:
    """Count a frame's truth values as numbers."""
    return pl.lit(1.0 if table.types[column] == pl.Boolean else None, pl.Float64)
