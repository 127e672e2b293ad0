"""The search for states in plain Python. It is also where every mistake is put into words."""

from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, Ints, Label, Labels, State
from nearsight.core.errors import InputError
from nearsight.core.labels import label_array
from nearsight.core.listed_outcomes import names_in
from nearsight.core.model import ENDED, MOST_OUTCOMES, Outcomes
from nearsight.core.states import component_names, label_order, state_label
from nearsight.models.blocks import Block, TooManyStatesError
from nearsight.models.definition import Definition

_BLOCK_EFFORT = 20_000
# The order of each outcome's items is checked in this many states, if they have few outcomes.
_FIRST_STATES, _FEW_OUTCOMES = 20, 100


class _Visits:
    """What the user's functions gave for some states, before repeated next states are merged."""

    def __init__(self) -> None:
        self.states, self.first_row = array("i"), array("i", [0])
        self.actions, self.accrued, self.first_outcome = array("i"), array("d"), array("i", [0])
        self.next_states, self.weights, self.rewards = array("i"), array("d"), array("d")

    def merged(self) -> tuple[Block, Outcomes]:
        states, first_row, actions = map(np.array, (self.states, self.first_row, self.actions))
        targets, weights, rewards = map(np.array, (self.next_states, self.weights, self.rewards))
        n_rows, going_on = len(actions), targets != ENDED
        rows = np.repeat(np.arange(n_rows), np.diff(self.first_outcome))
        keys = (rows << 32 | targets)[going_on]
        keys, first_seen, entries = np.unique(keys, return_index=True, return_inverse=True)
        as_listed = np.argsort(first_seen)
        with np.errstate(all="ignore"):  # What is not finite is refused later, by its row.
            paid = _sums(rows, weights * rewards, n_rows) + np.array(self.accrued)
        block = Block(
            states=states,
            first_row=first_row,
            actions=actions,
            totals=_sums(rows, weights, n_rows),
            endings=_sums(rows[~going_on], weights[~going_on], n_rows),
            rewards=paid,
            first_entry=np.searchsorted(keys >> 32, np.arange(n_rows + 1)).astype(np.int32),
            next_states=keys[as_listed].astype(np.int32),
            weights=_sums(entries, weights[going_on], len(keys))[as_listed],
        )
        row_states = np.repeat(states, np.diff(first_row))
        return block, Outcomes(row_states[rows], actions[rows], targets, weights, rewards)


class PlainSearch:
    """A `Search` with a dictionary of labels.

    Attributes
    ----------
    outcomes
        Those of each block, while they are few enough to keep; then None.
    measures
        The names of those that it has met.
    """

    def __init__(self, definition: Definition, starts: Sequence[State], most_states: float) -> None:
        self.definition, self._most_states = definition, most_states
        self.states: list[State] = []
        self.outcomes: list[Outcomes] | None = []
        self.n_visited = self.n_outcomes = 0
        self.measures: set[str] = set()
        self._labels: list[Label] = []
        self._numbers: dict[Label, int] = {}
        # The states that need no key, by type, since named tuples of two classes can be equal.
        self._known: defaultdict[type, dict[State, int]] = defaultdict(dict)
        self._waiting: deque[int] = deque()
        self._fixed = definition.fixed_actions
        self._action_numbers = {label: number for number, label in enumerate(self._fixed or ())}
        self._named: Any = starts[0] if hasattr(starts[0], "_fields") else None
        self.start_numbers = [self._number(start) for start in starts]

    @property
    def n_found(self) -> int:
        return len(self.states)

    def advance(self, *, newest_first: bool) -> Block:
        take = self._waiting.pop if newest_first else self._waiting.popleft
        visits, enough = _Visits(), _BLOCK_EFFORT // self.definition.effort
        while self._waiting and len(visits.weights) + len(visits.actions) < enough:
            self._visit(take(), visits)
        return self._counted(visits)

    def advance_once(self) -> Block:
        """Visit only the state that has waited longest."""
        self._visit(self._waiting.popleft(), visits := _Visits())
        return self._counted(visits)

    def state(self, number: int) -> State:
        return self.states[number]

    def labels(self, numbers: Ints) -> list[Label]:
        return [self._labels[number] for number in numbers.tolist()]

    def action(self, number: int) -> Label:
        return self._fixed[number] if self._fixed else self.actions()[number]

    def actions(self) -> list[Label]:
        return list(self._action_numbers)

    def components(self) -> tuple[str, ...] | None:
        """Name the parts of the states, if all have as many as the first."""
        names = component_names(self.states[0]) or ()
        alike = (isinstance(label, tuple) and len(label) == len(names) for label in self._labels)
        return names if names and all(alike) else None

    def columns(self) -> Sequence[Labels]:
        parts = zip(*self._labels, strict=True) if self.components() else [self._labels]
        return [label_array(list(part)) for part in parts]

    def sorted_states(self) -> tuple[Labels, Ints]:
        order = label_order(self._labels)
        return label_array(self._labels)[order], order

    def _counted(self, visits: _Visits) -> Block:
        block, outcomes = visits.merged()
        self.n_visited += len(block.states)
        self.n_outcomes += len(outcomes.rewards)
        if self.outcomes is not None and self.n_outcomes <= MOST_OUTCOMES:
            self.outcomes.append(outcomes)
        else:
            self.outcomes = None
        return block

    def _visit(self, number: int, visits: _Visits) -> None:
        state, label = self.states[number], self._labels[number]
        reward_rate = self.definition.reward_rate
        chosen: tuple[Label, ...] = ()
        try:
            for position, action in self._options(state):
                chosen = (action,)
                outcomes = self._iterator(self.definition.outcomes(state, action))
                self._record(_in_order(outcomes) if number < _FIRST_STATES else outcomes, visits)
                visits.actions.append(position)
                visits.first_outcome.append(len(visits.weights))
                visits.accrued.append(_accrual(reward_rate(state, action)) if reward_rate else 0.0)
                if state is not label and self.definition.codec.key(state) != label:
                    raise InputError("the state was changed in place; work on a copy of it")
        except Exception as error:
            place = f"state {label!r:.200}" + "".join(f", action {each!r}" for each in chosen)
            if isinstance(error, InputError):
                raise InputError(f"{place}: {error}") from None
            error.add_note(f"This was in {place}.")
            raise
        visits.states.append(number)
        visits.first_row.append(len(visits.actions))

    def _options(self, state: State) -> Iterable[tuple[int, Label]]:
        """List the number and the label of each action that is available."""
        lister: Any = self.definition.actions
        if self._fixed is None:
            return self._numbered(lister(state))
        if self.definition.legal is None:
            return enumerate(self._fixed)
        mask = self.definition.legal(state)
        flags = np.asarray(mask)
        if flags.shape != (len(self._fixed),) or not _are_booleans(flags):
            raise InputError(
                f"legal must return one boolean for each of the {len(self._fixed)} actions, "
                f"got {mask!r:.80}; to list a state's actions, give that function as actions"
            )
        return [(position, self._fixed[position]) for position in flags.nonzero()[0].tolist()]

    def _numbered(self, listed: Any) -> list[tuple[int, Label]]:
        if isinstance(listed, str) or not isinstance(listed, Iterable):
            raise InputError(f"actions must return a list of actions, got {listed!r:.80}")
        labels, numbers = list(map(state_label, listed)), self._action_numbers
        if len(set(labels)) < len(labels):
            raise InputError(f"actions must list each action once, got {labels!r:.80}")
        return [(numbers.setdefault(label, len(numbers)), label) for label in labels]

    def _iterator(self, outcomes: Any) -> Iterator[Any]:
        try:
            return iter(outcomes)
        except TypeError:
            raise self._malformed(outcomes) from None

    def _record(self, outcomes: Iterator[Any], visits: _Visits) -> None:
        known, weights, rewards = self._known, visits.weights, visits.rewards
        for outcome in outcomes:
            try:
                if len(outcome) > 3 and isinstance(outcome[-1], dict):
                    if not self.measures.issuperset(outcome[-1]):
                        self.measures.update(names_in(outcome[-1]))
                    outcome = outcome[:-1]
                if len(outcome) == 3:
                    (weight, following, reward), ended = outcome, False
                else:
                    weight, following, reward, ended = outcome
                if weight == 0:
                    continue  # Its next state may be one that cannot occur.
                weights.append(weight)
                rewards.append(reward)
            except (TypeError, ValueError):
                raise self._malformed(outcome) from None
            if not weight > 0:
                raise InputError(
                    f"an outcome has the {self._weight_name} {weight}; it must be 0 or more"
                )
            try:
                visits.next_states.append(ENDED if ended else known[type(following)][following])
            except (KeyError, TypeError):
                visits.next_states.append(self._number(following))

    def _number(self, state: State) -> int:
        """Find or add a state by its key."""
        label = self.definition.codec.key(state)
        if not isinstance(label, Label):
            raise InputError(
                f"states must be hashable, such as numbers or tuples; got {state!r:.80}"
            )
        number = self._numbers[label] if label in self._numbers else self._add(state, label)
        if _is_hashable(state) and not _holds_named_tuple(state):
            self._known[type(state)][state] = number
        return number

    def _add(self, state: State, label: Label) -> int:
        if (number := len(self.states)) == self._most_states:
            raise TooManyStatesError
        if _holds_nan(state_label(state)):
            raise InputError(f"the state {label!r:.200} holds NaN")
        if self._named and type(label) is tuple and len(label) == len(self._named):
            label = self._named._make(label)
        self._numbers[label] = number
        self._labels.append(label)
        is_own_label = _is_hashable(state) and label == state
        self.states.append(label if is_own_label else self.definition.codec.copy(state))
        self._waiting.append(number)
        return number

    @property
    def _weight_name(self) -> str:
        return "rate" if self.definition.rates else "probability"

    def _malformed(self, given: Any) -> InputError:
        return InputError(
            f"outcomes must list or yield ({self._weight_name}, next_state, reward), with "
            f"terminated as a fourth item if wanted; got {given!r:.80}"
        )


def _in_order(outcomes: Iterator[Any]) -> Iterator[Any]:
    """Refuse outcomes that are written ``(next_state, probability, reward)``."""
    first = list(islice(outcomes, _FEW_OUTCOMES))
    if all(isinstance(one, tuple | list) and len(one) > 2 for one in first):
        are_states = all(isinstance(one[0], int | np.integer) for one in first)
        seconds = [one[1] for one in first if isinstance(one[1], float) and 0 < one[1] < 1]
        if are_states and abs(sum(seconds) - 1) < 1e-9:
            raise InputError(
                f"the outcomes {first!r:.120} look like (next_state, probability, reward), since "
                "their second items sum to 1; write (probability, next_state, reward), or else "
                "write the first items as floats"
            )
    return chain(first, outcomes)


def _holds_named_tuple(state: State) -> bool:
    inner = (part for part in state if isinstance(part, tuple)) if isinstance(state, tuple) else ()
    return any(hasattr(part, "_fields") or _holds_named_tuple(part) for part in inner)


def _sums(groups: Ints, terms: Floats, count: int) -> Floats:
    """Add in the order given, as compiled code does, so that both round alike."""
    return np.bincount(groups, terms, count).astype(float, copy=False)


def _accrual(rate: Any) -> float:
    try:
        return float(rate)
    except (TypeError, ValueError):
        raise InputError(f"reward_rate must return a number, got {rate!r:.80}") from None


def _are_booleans(flags: np.ndarray) -> bool:
    return flags.dtype == bool or bool(np.isin(flags, (0, 1)).all())


def _holds_nan(label: Label) -> bool:
    return any(map(_holds_nan, label)) if isinstance(label, tuple) else label != label


def _is_hashable(state: State) -> bool:
    try:
        hash(state)
    except TypeError:
        return False
    return True
