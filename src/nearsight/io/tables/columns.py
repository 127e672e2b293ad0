"""Which column of a table plays which role."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeAlias

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError
from nearsight.core.labels import show

# The user's own names for roles. Several names make a vector state.
Columns: TypeAlias = Mapping[str, str | Sequence[str]]

# Compared after `plain_name`. A role's own name wins over its other spellings.
SPELLINGS = {
    "state": "s from fromstate statefrom idstatefrom idstate currentstate obs observation",
    "action": "a act idaction",
    "next_state": "sp s' state' sprime snext nexts next to tostate stateto idstateto statenext "
    "newstate nextobs nextobservation",
    "probability": "p pr prob transitionprobability",
    "reward": "r rew",
    "outcome": "idoutcome",
    "episode": "ep episodeid idepisode trajectory trajectoryid",
    "terminated": "done terminal isdone isterminal isterminated termination ended",
    "truncated": "timeout istruncated truncation timelimittruncated",
}
_SUBJECTS = "customer client user account subscriber member patient subject unit machine asset"
# These may be anything else too, so they count only where a reader misses the role.
_LOOSE_SPELLINGS = {
    "action": "decision choice",
    "terminated": "absorbing isabsorbing finished gameover",
    "rate": "transitionrate intensity",
    "reward_rate": "",
    "count": "freq frequency occurrence nobs ntransition numtransition timesseen",
    "episode": "id " + " ".join(f"{who} {who}id {who}no {who}number" for who in _SUBJECTS.split()),
    "time": "t period step timestep timestamp date datetime day week month quarter year wave",
    "duration": "sojourn sojourntime holdingtime",
    "measure": "",
    "continues": "",
    "ignore": "",
}
_ALL_ROLES = [*(SPELLINGS | _LOOSE_SPELLINGS)]
# A header must be within this many lines of the top.
HEAD_LINES = 100
TOTAL = re.compile(r"(row |column |grand )?(total|sum|check|checksum|σ)s?:?", re.I)
WIDE_STATES = (
    "a wide table needs each state in one column, state, spelled as in the headings; to keep the "
    "parts apart, list a transition a row, with pairs such as age and next_age"
)
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
_EARLIER_WORDS = [
    (re.compile(f"^{earlier}(?=.)|(?<=.){earlier}$"), later)
    for earlier, later in (("from", "to"), ("current", "next"), ("before", "after"))
]
_COST_WORD = re.compile(r"\w*(costs?|kosten)|expenses?|loss(es)?|penalty|penalties")
_GAIN_WORD = re.compile(r"net|profits?|rewards?|revenues?|less|minus|after|neg|negative|savings?")
# What word processors make of the mark in s'.
_PRIMES = "[\u2019\u2032\u00b4`]"
_TUPLE_NAME = re.compile(r"\(?'?([^,|']*)'?[,|].+")


class FlagAdviceError(InputError):
    """A refusal that advises a flag. `plain` is its wording for a file that no flag reaches."""

    plain: str

    @classmethod
    def of(cls, cause: str, with_flag: str, without: str) -> "FlagAdviceError":
        error = cls(f"{cause}; {with_flag}")
        error.plain = f"{cause}; {without}"
        return error


@contextmanager
def without_flags() -> Iterator[None]:
    """Read a second file, where `--column` and `--sheet` would apply to the problem instead."""
    try:
        yield
    except FlagAdviceError as error:
        raise InputError(error.plain) from None


@lru_cache(maxsize=2**14)
def plain_name(name: str) -> str:
    """Drop case, spaces and punctuation, so that "Next State" is "next_state"."""
    return re.sub(r"[^\w']|_", "", re.sub(_PRIMES, "'", name.casefold())) or name.strip()


_ROLES = {
    spelling + plural: role
    for role, spellings in SPELLINGS.items()
    for spelling in (plain_name(role), *spellings.split())
    for plural in (("", "s") if len(spelling) > 3 else ("",))
} | {"probabilities": "probability"}
# Often a diagnosis or a result, so this numbers alternative models only when the user says so.
del _ROLES["outcome"], _ROLES["outcomes"]


def count_known(names: Iterable[str], columns: Columns) -> int:
    """Count the roles that some names are known to play."""
    wanted = {plain_name(name) for given in columns.values() for name in _as_names(given)}
    plain = set(map(plain_name, names))
    return len(plain & wanted) + len({_ROLES[name] for name in plain - wanted if name in _ROLES})


def header_score(names: Collection[str], columns: Columns) -> int:
    """Score a line as a header. One letter alone is likelier to be a label, such as the grade A."""
    count = count_known(names, columns)
    return count if count != 1 else count_known([name for name in names if len(name) > 1], columns)


def names_state(name: str, others: Iterable[str]) -> bool:
    """Tell whether a column is named as a state is, or as one of a pair such as x and next_x."""
    own, plain = plain_name(name), set(map(plain_name, others))
    is_paired = any(own in _next_names(other) or other in _next_names(own) for other in plain)
    return is_paired or _ROLES.get(own) in ("state", "next_state")


class Header:
    """The names of a table's columns. Columns are known by their positions.

    `columns` may serve two tables, so a name that this one lacks is not refused at once.
    """

    def __init__(self, source: str, names: Sequence[str], columns: Columns) -> None:
        self.source, self.names = source, list(names)
        self._plain = list(map(plain_name, names))
        if unknown := [role for role in columns if role not in _ALL_ROLES]:
            raise InputError(f"no column has the role {show(unknown)}; use {', '.join(_ALL_ROLES)}")
        self.columns = columns
        named = {role: self._named(given) for role, given in columns.items()}
        self._chosen = {role: found for role, found in named.items() if found is not None}
        self._taken = [column for chosen in self._chosen.values() for column in chosen]
        if shared := [names[column] for column in self._taken if self._taken.count(column) > 1]:
            raise InputError(f"the column {shared[0]!r} is given two roles; it can have one")

    def check_named(self, *others: "Header") -> None:
        """Refuse a name that the user gave, if neither this table nor the `others` has it."""
        for role, given in self.columns.items():
            if not any(role in header._chosen for header in (self, *others)):
                name = next(name for name in _as_names(given) if not self.positions([name]))
                raise InputError(
                    f"{self.source} has no single column {name!r}; it has {show(self.names)}"
                )

    def is_named(self, role: str) -> bool:
        """Tell whether the user chose the column for `role`."""
        return role in self._chosen

    def find_all(self, role: str) -> list[int]:
        """Return the columns that play `role`: none, one, or several that the user named."""
        if role in self._chosen:
            return self._chosen[role]
        found = [column for column in self._free() if _ROLES.get(self._plain[column]) == role]
        return self._only(role, found)

    def guess(self, role: str, used: Collection[int | None] = ()) -> int | None:
        """Like `find`, but fall back on a looser name among the columns not `used`."""
        if (found := self.find(role)) is not None or role not in _LOOSE_SPELLINGS:
            return found
        return next(iter(self._only(role, self.candidates(role, used))), None)

    def guess_all(self, role: str, used: Collection[int | None] = ()) -> list[int]:
        """Like `guess`, for a role for which the user may name several columns."""
        return self.find_all(role) or self._only(role, self.candidates(role, used))

    def candidates(self, role: str, used: Collection[int | None] = ()) -> list[int]:
        """Return the columns that are loosely named like `role`."""
        names = {plain_name(role), *_LOOSE_SPELLINGS[role].split()}
        names |= {f"{name}s" for name in names if len(name) > 3}
        return [c for c in self.unknown() if self._plain[c] in names and c not in used]

    def _only(self, role: str, found: list[int]) -> list[int]:
        found = [column for column in found if self._plain[column] == plain_name(role)] or found
        if len(found) > 1:
            raise FlagAdviceError.of(
                f"{self.source} has several columns that could be the {role}: {self.show(found)}",
                f"rename the others, or {how_to_name(role)}",
                "rename the others",
            )
        return found

    def find(self, role: str) -> int | None:
        found = self.find_all(role)
        if len(found) > 1:
            raise InputError(f"the {role} must be one column here, got {self.show(found)}")
        return found[0] if found else None

    def require(self, role: str, *, advice: str = "") -> int:
        column = self.guess(role)
        if column is None:
            if count_known(self.names, self.columns) < 2 and any(map(is_number, self.names)):
                raise InputError(
                    f"{self.source} seems to have no header, and so no {role} column: it starts "
                    f"with {show(self.names)}. Add a first line of column names, such as "
                    "state,action,next_state,probability,reward"
                )
            self.check_flat(role)
            if not count_known(self.names, self.columns):
                advice = "it seems to be neither a table of transitions nor a labelled matrix; "
            raise FlagAdviceError.of(
                f"{self.source} has no {role} column among {show(self.names) or 'none'}",
                f"{advice}if it has another name, {how_to_name(role)}",
                f"give it the heading {role}",
            )
        return column

    def check_flat(self, missing: str) -> None:
        """Refuse names that are tuples, if they are why a role is `missing`."""
        tuples = [found for name in self.names if (found := _TUPLE_NAME.fullmatch(name))]
        tops = [found[1] for found in tuples if found[0].startswith("('")]
        if count_known(tops, {}) or (len(set(tops)) == 1 and "state" not in missing):
            raise InputError(
                f"{self.source} has two levels of column names, as in {tuples[0][0]}, and so no "
                f"{missing} column; give each column one name, or stack a level into the rows"
            )
        if len(tuples) > 1 and "state" in missing and not self.vector_pairs():
            raise FlagAdviceError.of(
                f"{self.source} has no {missing} column, and seems to be a wide table whose states "
                f"have several parts, as in {tuples[0][0]!r}",
                f"{WIDE_STATES}. If it is not, {how_to_name(missing)}",
                WIDE_STATES,
            )

    def require_reward(self, *, advice: str = "") -> int:
        """Like `require`, but point to a column of costs, which takes two settings to use."""
        costs = [self.names[column] for column in self.unknown() if names_cost(self.names[column])]
        if costs and self.find("reward") is None:
            raise InputError(
                f"{self.source} has no reward column, but it has {show(costs)}; to minimise a "
                f"cost, give --column {shlex.quote(f'reward={costs[0]}')} --minimize (in Python, "
                f"read with columns={{'reward': {costs[0]!r}}} and solve with minimize=True)"
            )
        return self.require("reward", advice=advice)

    def besides(self, used: Collection[int | None]) -> list[int]:
        """Return the columns that are neither `used` nor ignored on purpose."""
        settled = {*used, *self._chosen.get("ignore", ())}
        return [column for column in range(len(self.names)) if column not in settled]

    def unknown(self) -> list[int]:
        """Return the columns that have no role."""
        named = [column for column in self._free() if self.names[column]]
        return [column for column in named if self._plain[column] not in _ROLES]

    def vector_pairs(self, among: Sequence[int] = ()) -> list[tuple[int, int]]:
        """Match columns such as x and next_x, from_x and to_x, or s0 and sp0."""
        position = {self._plain[column]: column for column in self.unknown()}
        return [
            (column, position[later])
            for column in among or self.unknown()
            for later in _next_names(self._plain[column])
            if later in position
        ]

    def parts(self, *names: str) -> list[int]:
        """Return the columns name_0, name_1 and so on, which a column of vectors has become."""
        pattern = re.compile(rf"({'|'.join(map(re.escape, names))})_\d+")
        return [column for column, name in enumerate(self.names) if pattern.fullmatch(name)]

    def show(self, columns: Iterable[int]) -> str:
        return show([self.names[column] for column in columns])

    def positions(self, names: Iterable[str]) -> list[int] | None:
        """Return the one column with each name, or None if any is missing."""
        found = [self._position(name) for name in names]
        return None if None in found else [column for column in found if column is not None]

    def _free(self) -> list[int]:
        return [column for column in range(len(self.names)) if column not in self._taken]

    def _named(self, given: str | Sequence[str]) -> list[int] | None:
        names = [given] if isinstance(given, str) and given in self.names else _as_names(given)
        found = self.positions(names)
        return self.parts(str(given)) or None if found is None else found

    def _position(self, name: str) -> int | None:
        for names, wanted in ((self.names, name), (self._plain, plain_name(name))):
            if names.count(wanted) == 1:
                return names.index(wanted)
        return None


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.strip()))


def name_words(name: str) -> list[str]:
    """Split a name such as "repairCost_EUR" into its words, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]


def names_cost(name: str) -> bool:
    """Tell whether a name says that less is better, as "repair cost" does and "net of cost" not."""
    words = name_words(name)
    return any(map(_COST_WORD.fullmatch, words)) and not any(map(_GAIN_WORD.fullmatch, words))


def cost_evidence(header: Header, column: int, rewards: Floats) -> str | None:
    """Return why a column of rewards must be minimised, unless its signs were already turned."""
    if not (names_cost(header.names[column]) and (rewards > 0).any()):
        return None
    return f"column {header.show([column])} of {header.source} holds costs (if not, rename it)"


def how_to_name(role: str, name: str | None = None) -> str:
    """Return the advice to give a column a role, on the command line and in Python."""
    name = name or "NAME"
    return f"give --column {shlex.quote(f'{role}={name}')} (in Python, columns={ {role: name} })"


def _as_names(given: str | Sequence[str]) -> list[str]:
    return list(map(str, given)) if isinstance(given, list | tuple) else str(given).split(",")


def _next_names(name: str) -> list[str]:
    if re.match(r"(action|reward)\d", name):
        return []
    numbered = [f"sp{name[1:]}"] if re.fullmatch(r"s\d+", name) else []
    swapped = [form.sub(later, name) for form, later in _EARLIER_WORDS if form.search(name)]
    return [f"next{name}", f"{name}next", f"{name}'", *numbered, *swapped]
