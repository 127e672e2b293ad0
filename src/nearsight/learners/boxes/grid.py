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

from nearsight.core.actions import MOST_ACTIONS, Action, Box
from nearsight.core.aliases import Bools, Floats, Ints, State
from nearsight.core.errors import InputError
from nearsight.core.iterates import Iterate, Iterations, SimulatorSolver
from nearsight.core.policy import Policy
from nearsight.core.problems import Binder, Outline, outline
from nearsight.core.records import Record
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Fit, Run, child_seed
from nearsight.core.states import state_vector
from nearsight.core.streams import Player
from nearsight.learners.policy_search.weights import search_directions, with_weights
from nearsight.simulation.action_spaces import BoxActions
from nearsight.simulation.play import transitions

# The most points that a usual state may allow, that are listed, and that are sifted for those.
MOST_POINTS, _MOST_LISTED, _MOST_SIFTED = 500, 1000, 20_000
# The levels of each number, by how many numbers an action has, if not every point can be listed.
_LEVELS = {1: 49, 2: 13}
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
        counts = space.counts(np.array(list(map(space.end_finder(), states))))
        if space.box.integer and math.prod(counts.tolist()) <= _MOST_SIFTED:
            grid = cls(_all_levels(counts), space.is_fixed)
            legal = grid._functions(simulator)[1] or (lambda state: [True] * len(grid.levels))
            masks = np.array(list(map(legal, states[:: _SAMPLED_STEPS // _SIFTING_STATES])))
            if space.is_fixed and (masks == masks[0]).all():  # The state seems not to matter.
                grid = replace(grid, levels=grid.levels[masks[0]])
            if masks.sum(axis=1).mean() <= MOST_POINTS and len(grid.levels) <= _MOST_LISTED:
                return grid
        if (most := _LEVELS.get(space.size)) is None:
            return None
        return cls(
            _all_levels(np.minimum(counts, most) if space.box.integer else [most] * space.size)
        )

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
        counts, size, count = self.levels.max(axis=0) + 1, space.size, len(levels)
        place = space.level_placer()
        if self.is_complete:
            points, decode = find_ends(None)[0] + levels, space.decoder()

            def is_allowed(state: State) -> Bools:
                flags = np.empty(count, np.bool_)
                for choice in range(count):
                    flags[choice] = allowed(state, decode(points[choice]))
                return flags

            return lambda state, choice: decode(points[choice]), simulator.allowed and is_allowed

        def action_at(state: State, choice: int) -> Action:
            ends, numbers = find_ends(state), levels[choice].copy()
            place(ends, counts, numbers)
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
        if not has_same_box(simulator, self.simulator):
            return None
        if (inner := self.learned._player(self.grid.listed(simulator))) is None:
            return None
        choose, action_at = inner.decide, self.grid.action_finder(simulator)

        def decide(state: State, step: int, index: int, rng: Any, spare: Any, memory: Any) -> Any:
            choice, has_room = choose(state, step, index, rng, spare, memory)
            return action_at(state, choice), has_room

        return inner._replace(decide=decide)

    @property
    def weights(self) -> Floats:
        """Those of the learned policy, if it has any."""
        return self.learned.weights  # type: ignore[attr-defined]

    def _with_weights(self, weights: Floats) -> "GridPolicy":
        return replace(self, learned=with_weights(self.learned, weights))

    def _search_directions(self, simulator: Simulator, seed: int) -> Floats:
        return search_directions(self.grid.listed(simulator), self.learned, seed)

    def _without_step(self) -> Policy | None:
        simpler = self.learned._without_step()
        return simpler and replace(self, learned=simpler)

    def _record(self) -> Record:
        return {
            "kind": "grid",
            "levels": self.grid.levels.tolist(),
            "complete": self.grid.is_complete,
            "actions": box_record(self.simulator),
            "policy": self.learned._record(),
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_action_at"}


def read_grid(record: Record, read_record: Callable[[Record], Binder]) -> Binder:
    bind_learned, levels = read_record(record["policy"]), np.array(record["levels"], np.int64)
    if levels.ndim != 2 or not 0 < len(levels) <= MOST_ACTIONS or levels.min() < 0:
        raise InputError("its levels must be lists of one length, of whole numbers from 0")
    grid, ends = Grid(levels, bool(record["complete"])), record["actions"]

    def bind(problem: Outline) -> Policy:
        simulator = problem.simulator_for("looks ahead")
        check_saved_box(ends, simulator)
        learned = bind_learned(outline(grid.listed(simulator)))
        return GridPolicy(learned=learned, grid=grid, simulator=simulator)

    return bind


def box_record(simulator: Simulator) -> Record | None:
    """Describe a simulator's `Box`, if it has one. An end that is a function is null."""
    if not isinstance(box := simulator.actions, Box):
        return None
    low, high = (None if callable(end) else np.asarray(end).tolist() for end in (box.low, box.high))
    return {
        "low": low,
        "high": high,
        "integer": bool(box.integer),
        "size": BoxActions(simulator).size,
    }


def has_same_box(one: Simulator, other: Simulator) -> bool:
    return one.actions is other.actions or box_record(one) == box_record(other)


def check_saved_box(saved: Any, simulator: Simulator) -> None:
    if (offered := box_record(simulator)) != saved:
        raise InputError(
            f"its actions are the Box {saved!s:.200}, but the problem's are "
            f"{offered or 'listed'!s:.200}"
        )


@dataclass(frozen=True)
class OnGrid(SimulatorSolver):
    """A solver that tries every action, for a simulator with a `Box`."""

    solver: SimulatorSolver

    def _on_simulator(self, simulator: Simulator, run: Run) -> Iterations:
        if (grid := Grid.of(simulator, run)) is None:
            raise InputError(
                f"{self.solver._name} tries every action, and this Box holds too many; leave out "
                "the solver"
            )
        return learned_on_grid(self.solver, simulator, run, grid)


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
