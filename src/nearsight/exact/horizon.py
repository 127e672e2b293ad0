"""A fixed number of steps: backward induction."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.core.schedule import ScheduleRecorder
from nearsight.exact.backups import is_small
from nearsight.exact.bellman import (
    Bellman,
    Optimum,
    RemainingSteps,
    longest_row,
    magnitude,
    relative_rounding,
)
from nearsight.exact.chains import Chain
from nearsight.exact.current_policy import CurrentPolicy, skipping_pays

# Whether the remaining steps can be summed at once is asked this often.
_STEPS_PER_LOOK = 16


def solve_horizon(bellman: Bellman, steps: int, final_rewards: Floats | None = None) -> Optimum:
    """Maximise the return over `steps` steps. The values and rows are those of step 0."""
    model, discount, counter = bellman.model, bellman.discount, bellman.counter
    counter.use("backward-induction")
    greedy = _greedy_step(bellman)
    recorder = ScheduleRecorder(steps, len(model.actions))
    tail = _Tail(model, discount)
    values, error = _final_values(model, final_rewards), 0.0
    size = magnitude(values)
    rows: Ints = np.full(model.n_states, NO_ACTION, np.int64)
    choices = rows.astype(np.int32)
    for done, step in enumerate(reversed(range(steps)), 1):
        counter.count(done=(done - 1) / steps)
        later_values, later_rows = values, rows
        values, rows = greedy(later_values)
        changed = np.flatnonzero(rows != later_rows)
        if done > 1:
            recorder.record(step + 1, choices, changed)
        choices[changed] = model.row_actions[rows[changed]]
        later_size, size = size, magnitude(values)
        error = discount * error + tail.rounding * max(size, later_size)
        if done % _STEPS_PER_LOOK == 0 and (rest := tail.sum(later_values, values, step)):
            values, error = rest[0], error + rest[1]
            break
    return Optimum(rows, values, 2 * error, schedule=recorder.finish(choices))


def horizon_values(
    model: Model,
    rows_backwards: Iterable[Ints],
    discount: float,
    final_rewards: Floats | None = None,
) -> Floats:
    """Return a policy's value at step 0, given its rows at each step from the last to the first."""
    values, tail = _final_values(model, final_rewards), _Tail(model, discount)
    for rows, length in _runs(rows_backwards):
        chain = Chain.of(model, rows, float(discount))
        for done in range(1, length + 1):
            later_values, values = values, chain.rewards + discount * (chain.moves @ values)
            left = length - done
            if done % _STEPS_PER_LOOK == 0 and (rest := tail.sum(later_values, values, left)):
                values = rest[0]
                break
    return values


class _Tail:
    """Sums many steps at once, when each would add the same to every state but for rounding."""

    def __init__(self, model: Model, discount: float) -> None:
        self._terminal, self._horizon = model.terminal, RemainingSteps.of_model(model, discount)
        self.rounding = relative_rounding(longest_row(model.transitions))

    def sum(self, before: Floats, after: Floats, steps: int) -> tuple[Floats, float] | None:
        """Return the values `steps` more backups on, and their error, if that is as small."""
        horizon, change = self._horizon.within(steps), after - before
        low, high = horizon.remainder(float(change.min()), float(change.max()))
        error = self.rounding * max(magnitude(before), magnitude(after)) * horizon.longest
        if high - low > error:
            return None
        return np.where(self._terminal, 0.0, after + (low + high) / 2), 3 * error


class _Skipping:
    """Greedy steps that rule rows out unread, and try that ever more seldom while it is slower."""

    def __init__(self, bellman: Bellman) -> None:
        self._bellman, self._policy = bellman, CurrentPolicy(bellman)
        self._policy.begin(np.zeros(bellman.model.n_states))
        self._losses = self._plain_steps = 0

    def greedy(self, values: Floats) -> tuple[Floats, Ints]:
        bellman = self._bellman
        if self._plain_steps:
            self._plain_steps -= 1
            return bellman.greedy(values, bellman.discount)
        began, found = bellman.counter.work, self._policy.greedy(values)
        self._losses = self._losses + 1 if bellman.counter.work - began > bellman.pass_work else 0
        # The step after a pause reads most rows to renew their ceilings, so it gets a second.
        if self._losses > 2 and self._losses % 2 == 0:
            self._plain_steps = 2 ** (self._losses // 2)
        return found


def _greedy_step(bellman: Bellman) -> Callable[[Floats], tuple[Floats, Ints]]:
    model = bellman.model
    if skipping_pays(model) and not is_small(model) and model.n_rows:
        return _Skipping(bellman).greedy
    return partial(bellman.greedy, weight=bellman.discount)


def _final_values(model: Model, final_rewards: Floats | None) -> Floats:
    return np.where(model.terminal, 0.0, 0.0 if final_rewards is None else final_rewards)


def _runs(rows_by_step: Iterable[Ints]) -> Iterator[tuple[Ints, int]]:
    """Yield each run of equal rows, with its length."""
    held: Ints = np.empty(0, np.int64)
    length = 0
    for rows in rows_by_step:
        if length and rows is not held and not np.array_equal(rows, held):
            yield held, length
            length = 0
        held, length = rows, length + 1
    if length:
        yield held, length
