"""Listing the points of a small `Box`, for the solvers that try every action.

Whole numbers are all listed if they are few. Otherwise each number of an action takes some evenly
spaced levels between its ends. The solver learns on a simulator whose actions are positions in that
list, and its policy is then wrapped, so that users get the actions themselves.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from nearsight.core.actions import Action
from nearsight.core.aliases import Bools, Floats, Ints, State
from nearsight.core.errors import InputError
from nearsight.core.iterates import Iterate, Iterations, SimulatorSolver
from nearsight.core.policy import Policy
from nearsight.core.problems import Binder, Outline, outline
from nearsight.core.records import Record
from nearsight.core.seeds import child_seed
from nearsight.core.simulator import MOST_ACTIONS, Simulator, has_listed_actions
from nearsight.core.solver import Fit, Run
from nearsight.core.states import state_vector
from nearsight.core.streams import Player
from nearsight.simulation.action_spaces import BoxActions
from nearsight.simulation.play import transitions

# The most points that are listed, and the most that are sifted for those that `allowed` accepts.
MOST_POINTS, _MOST_SIFTED = 1000, 20_000
# The levels of each number, by how many numbers an action has, if not every point can be listed.
_LEVELS = {1: 49, 2: 15, 3: 7}
# Ends that depend on the state may lie this much further apart than random play shows.
_MARGIN = 1.5
_SAMPLED_STEPS, _SAMPLED_EPISODE, _SIFTING_STATES = 600, 100, 15


@dataclass(frozen=True, eq=False)
class Grid:
    """The listed points of a `Box`.

    Attributes
    ----------
    levels
        A row for each point, which counts up from the low end of each number.
    is_complete
        Whether every action that is allowed in any state is listed.
    """

    levels: Ints
    is_complete: bool = False

    @classmethod
    def of(cls, simulator: Simulator, run: Run) -> "Grid | None":
        """Return None if an action has too many numbers to list."""
        space, seed = BoxActions(simulator), child_seed(run.seed, 0, 2)
        limit = min(run.objective.steps or simulator.max_steps or math.inf, _SAMPLED_EPISODE)
        played = transitions(simulator, None, seed=seed, max_steps=int(limit))
        states = [step.origin for step in islice(played, _SAMPLED_STEPS)]
        ends = np.array(list(map(space.end_finder(), states)))
        counts = 1 + np.ptp(ends, axis=1).max(axis=0) * (1 if space.is_fixed else _MARGIN) // 1
        if space.box.integer and math.prod(counts.tolist()) <= _MOST_SIFTED:
            grid = cls(_all_levels(counts), space.is_fixed)
            if space.is_fixed and simulator.allowed is not None:
                grid = grid._sifted(simulator, states[:: _SAMPLED_STEPS // _SIFTING_STATES])
            if len(grid.levels) <= MOST_POINTS:
                return grid
        if (most := _LEVELS.get(space.size)) is None:
            return None
        return cls(
            _all_levels(np.minimum(counts, most) if space.box.integer else [most] * space.size)
        )

    def _sifted(self, simulator: Simulator, states: list[State]) -> "Grid":
        """Leave out the points that are not allowed, if that does not depend on the state."""
        masks = np.array(list(map(self._functions(simulator)[1], states)))
        return replace(self, levels=self.levels[masks[0]]) if (masks == masks[0]).all() else self

    def listed(self, simulator: Simulator) -> Simulator:
        """Return the same problem, with positions in the list as its actions."""
        action_at, legal = self._functions(simulator)
        step: Any = simulator.step
        outcomes: Any = simulator.outcomes
        lookahead: Any = simulator.lookahead
        return replace(
            simulator,
            actions=len(self.levels),
            step=lambda state, choice, rng: step(state, action_at(state, choice), rng),
            outcomes=outcomes and (lambda state, choice: outcomes(state, action_at(state, choice))),
            lookahead=lookahead
            and (lambda state, choice: lookahead(state, action_at(state, choice))),
            legal=legal,
            allowed=None,
            solver=None,
        )

    def action_finder(self, simulator: Simulator) -> Callable[[State, int], Action]:
        return self._functions(simulator)[0]

    def _functions(self, simulator: Simulator) -> tuple[Callable[[State, int], Action], Any]:
        """Return a function from a state and a position to the action, and `legal` or None."""
        space, levels = BoxActions(simulator), self.levels.astype(float)
        find_ends, project, allowed = space.end_finder(), space.projector(), space.allowed
        tops, size, count = np.maximum(levels.max(axis=0), 1), space.size, len(levels)
        least_stride = 1.0 if space.box.integer else 0.0
        if self.is_complete:
            points, decode = find_ends(None)[0] + levels, space.decoder()

            def is_allowed(state: State) -> Bools:
                flags = np.empty(count, np.bool_)
                for choice in range(count):
                    flags[choice] = allowed(state, decode(points[choice]))
                return flags

            return lambda state, choice: decode(points[choice]), simulator.allowed and is_allowed

        def action_at(state: State, choice: int) -> Action:
            ends, numbers = find_ends(state), np.empty(size)
            for at in range(size):
                stride = max((ends[1, at] - ends[0, at]) / tops[at], least_stride)
                numbers[at] = ends[0, at] + stride * levels[choice, at]
            return project(state, ends, numbers)

        def is_within(state: State) -> Bools:
            ends, flags = find_ends(state), np.ones(count, np.bool_)
            for choice in range(count):
                for at in range(size):
                    flags[choice] &= levels[choice, at] <= ends[1, at] - ends[0, at]
            return flags

        return action_at, is_within if space.box.integer and not space.is_fixed else None


def _all_levels(counts: Floats | list[int]) -> Ints:
    return np.argwhere(np.ones(np.array(counts, int), bool))


@dataclass(frozen=True, kw_only=True, eq=False)
class GridPolicy(Policy):
    """Takes the point of a `Box` that a policy for listed actions chooses."""

    learned: Policy
    grid: Grid = field(repr=False)
    simulator: Simulator = field(repr=False)

    def action(self, state: State, step: int | None = None) -> Action:
        return self._action_at(state, self.learned.action(state, step))

    @cached_property
    def _action_at(self) -> Callable[[State, Any], Action]:
        return self.grid.action_finder(self.simulator)

    def _player(self, simulator: Simulator) -> Player | None:
        if not _has_same_box(simulator, self.simulator):
            return None
        if (inner := self.learned._player(self.grid.listed(simulator))) is None:
            return None
        choose, action_at = inner.decide, self.grid.action_finder(simulator)

        def decide(state: State, step: int, index: int, rng: Any, spare: Any, memory: Any) -> Any:
            choice, has_room = choose(state, step, index, rng, spare, memory)
            return action_at(state, choice), has_room

        return inner._replace(decide=decide)

    def _without_step(self) -> Policy | None:
        simpler = self.learned._without_step()
        return simpler and replace(self, learned=simpler)

    def _record(self) -> Record:
        return {
            "kind": "grid",
            "levels": self.grid.levels.tolist(),
            "complete": self.grid.is_complete,
            "ends": _ends_record(self.simulator),
            "policy": self.learned._record(),
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_action_at"}


def read_grid(record: Record, read_record: Callable[[Record], Binder]) -> Binder:
    bind_learned, levels = read_record(record["policy"]), np.array(record["levels"], np.int64)
    if levels.ndim != 2 or not 0 < len(levels) <= MOST_ACTIONS or levels.min() < 0:
        raise InputError("its levels must be lists of one length, of whole numbers from 0")
    grid, ends = Grid(levels, bool(record["complete"])), record["ends"]

    def bind(problem: Outline) -> Policy:
        simulator = problem.simulator_for("looks ahead")
        offered = "listed" if has_listed_actions(simulator) else _ends_record(simulator)
        if offered != ends or BoxActions(simulator).size != levels.shape[1]:
            raise InputError(f"its actions are the Box {ends}, but the problem's are {offered}")
        learned = bind_learned(outline(grid.listed(simulator)))
        return GridPolicy(learned=learned, grid=grid, simulator=simulator)

    return bind


def _ends_record(simulator: Simulator) -> Record:
    """An end that is a function is null."""
    box: Any = simulator.actions
    low, high = (None if callable(end) else np.asarray(end).tolist() for end in (box.low, box.high))
    return {"low": low, "high": high, "integer": bool(box.integer)}


def _has_same_box(one: Simulator, other: Simulator) -> bool:
    return not has_listed_actions(one) and _ends_record(one) == _ends_record(other)


def learned_on_grid(
    solver: SimulatorSolver, simulator: Simulator, run: Run, grid: Grid
) -> Iterations:
    """Set a solver to work on the listed points of a simulator's `Box`."""
    listed = grid.listed(simulator)
    current = run.current and _NearestChoice(run.current, listed, grid.action_finder(simulator))
    method = solver._on_simulator(listed, replace(run, current=current))

    def fit(iterate: Iterate) -> Fit:
        found = iterate.fit()
        policy = found.policy and GridPolicy(learned=found.policy, grid=grid, simulator=simulator)
        return replace(found, policy=policy)

    def iterates() -> Iterator[Iterate]:
        return (one._replace(fit=partial(fit, one)) for one in method.iterates)

    return replace(method, iterates=iterates())


@dataclass(frozen=True, eq=False)
class _NearestChoice(Policy):
    """The user's current rule, as positions in the list."""

    current: Policy
    listed: Simulator
    action_at: Callable[[State, int], Action]

    def action(self, state: State, step: int | None = None) -> int:
        wanted, legal = state_vector(self.current._rule()(state, step or 0)), self.listed.legal
        count: Any = self.listed.actions
        choices = range(count) if legal is None else np.flatnonzero(legal(state)).tolist()
        points = np.reshape([self.action_at(state, one) for one in choices], (len(choices), -1))
        return choices[abs(points - wanted).sum(axis=1).argmin()]
