"""Tuning the parameters of the user's own rule, on common random numbers.

A race among points spread over the ranges finds where to start. CMA-ES moves on from there. It
cannot see small differences between whole values, so last the neighbouring ones race each other.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from nearsight.core.aliases import Floats, Label, Progress, State
from nearsight.core.checks import call_text
from nearsight.core.errors import InputError
from nearsight.core.iterates import Iterations, SimulatorSolver
from nearsight.core.notes import note
from nearsight.core.policy import Policy
from nearsight.core.problems import Binder, Outline
from nearsight.core.records import Record
from nearsight.core.simulator import Simulator
from nearsight.core.solver import (
    MAIN_SHARE,
    Fit,
    Run,
    child_seed,
    no_progress,
)
from nearsight.core.streams import Player
from nearsight.learners.features.specs import function_name
from nearsight.learners.policy_search.evolution import GenerationRunner, race, search_parameters
from nearsight.learners.policy_search.weights import SHORTEST_RUN, PolicyScores
from nearsight.simulation import scoring
from nearsight.simulation.action_spaces import action_space
from nearsight.simulation.play import policy_streams

# The budget, in multiples of the steps that a policy is scored on. `max_seconds` may buy more.
_COMPILED_BUDGET, _PLAIN_BUDGET, _MOST_BUDGETS = 200, 8, 10
# The budget is cut into few runs, since each costs as much to begin as thousands of compiled steps.
_RUNS_A_PARAMETER = 500
_SPREAD_SHARE, _EVOLUTION_SHARE = 0.25, 0.4
_FEWEST_POINTS, _MOST_POINTS, _MOST_NEIGHBOURS, _MOST_MOVES = 8, 256, 32, 3
_SPREADING, _EVOLVING, _MOVING = range(3)


@dataclass(frozen=True, init=False)
class RuleSearch(SimulatorSolver):
    """Finds the best parameters for a rule of your own, by playing it on a simulator.

    Parameters
    ----------
    rule
        ``rule(state, level, cap)`` returns an action. It may also take `step`.
    **ranges
        The lowest and highest value of each parameter to tune, as in ``level=(10, 40)``. If both
        ends are whole numbers, only whole values are tried; write ``(0.0, 1.0)`` for a real one.
    """

    rule: Callable[..., Label]
    ranges: Mapping[str, tuple[Any, Any]]

    _name: ClassVar[str] = "rule-search"
    _ranks_by_play: ClassVar[bool] = True
    _takes_box: ClassVar[bool] = True

    def __init__(self, rule: Callable[..., Label], /, **ranges: tuple[float, float]) -> None:
        checked = {name: _checked_range(name, ends) for name, ends in ranges.items()}
        _check_rule(rule, checked)
        vars(self).update(rule=rule, ranges=checked)

    def _on_simulator(self, simulator: Simulator, run: Run) -> Iterations:
        return Iterations.direct(_Search(self, simulator, run).fit)


@dataclass(frozen=True)
class TunedRule(Policy):
    """A user's rule, with values for its `parameters`."""

    rule: Callable[..., Label] = field(repr=False)
    parameters: Mapping[str, float]

    def action(self, state: State, step: int | None = None) -> Label:
        return self._call(state, step or 0, tuple(self.parameters.values()))

    @property
    def uses_step(self) -> bool:
        return bool(_clock(self.rule, self.parameters))

    @cached_property
    def _call(self) -> Callable[[State, int, Any], Label]:
        """The rule on a tuple of values. The call is written out, since `**` never compiles."""
        named = [f"{name}=values[{at}]" for at, name in enumerate(self.parameters)]
        named += [f"{name}=step" for name in _clock(self.rule, self.parameters)]
        source = f"lambda state, step, values: rule(state, {', '.join(named)})"
        return eval(source, {"rule": self.rule})

    def _player(self, simulator: Simulator) -> Player:
        """Hold the values in the player's memory, so that one compilation serves them all."""
        call, checked = self._call, action_space(simulator).checker()
        observe = simulator.observe or (lambda state: state)

        def obey(state: State, step: int, index: int, rng: Any, spare: Any, values: Any) -> Any:
            return checked(state, call(observe(state), step, values)), True

        return Player(obey, workspace=lambda: (None, tuple(self.parameters.values())))

    def _record(self) -> Record:
        return {"kind": "rule", "name": function_name(self.rule), "parameters": {**self.parameters}}


def read_rule(record: Record) -> Binder:
    """A file holds no code, so the rule itself comes from the simulator's own `RuleSearch`."""
    name, values = str(record["name"]), dict(record["parameters"])
    if not all(type(one) in (int, float) and math.isfinite(one) for one in values.values()):
        raise InputError("its parameters must be finite numbers")

    def bind(problem: Outline) -> Policy:
        own = problem.simulator_for("is a rule of your own").solver
        is_same = isinstance(own, RuleSearch) and function_name(own.rule) == name
        if not (isinstance(own, RuleSearch) and is_same and own.ranges.keys() == values.keys()):
            raise InputError(
                f"it holds the parameters {values} of a rule named {name!r}; "
                "give the Simulator a RuleSearch of that rule as its solver"
            )
        return TunedRule(own.rule, {name: values[name] for name in own.ranges})

    return bind


class _Search:
    """One run of a `RuleSearch`. A point has a coordinate from 0 to 1 for each parameter."""

    def __init__(self, solver: RuleSearch, simulator: Simulator, run: Run) -> None:
        self._solver, self._simulator, self._run = solver, simulator, run
        self._low, self._high = np.array(list(solver.ranges.values()), float).T
        self._is_whole = np.array([isinstance(low, int) for low, _ in solver.ranges.values()])
        # Each whole value has a cell of the same width, the two ends included.
        self._widths = self._high - self._low + self._is_whole
        self._refusals: list[InputError] = []
        self._steps = self._generations = 0

    def fit(self) -> Fit:
        from scipy.stats import qmc

        seed, size = self._run.seed, len(self._low)
        spread = qmc.Halton(size, seed=child_seed(seed, _SPREADING)).random(_MOST_POINTS)
        spread = self._distinct(np.vstack([np.full(size, 0.5), spread]))
        steps, least = self._budget(spread)
        count = max(int(_SPREAD_SHARE * steps / (8 * least)), _FEWEST_POINTS)
        # Like a learner's first iteration, this race runs to its end however late it is.
        start = self._raced(spread[:count], _SPREAD_SHARE * steps, _SPREADING, is_timed=False)
        with self._runner(_EVOLUTION_SHARE * steps) as runner:
            directions = np.eye(size) * min(count ** (-1 / size), 0.25)
            best = search_parameters(
                runner, start, directions, effort=least, seed=child_seed(seed, _EVOLVING)
            )
        self._count(runner)
        rivals, share = [start], (1 - _SPREAD_SHARE - _EVOLUTION_SHARE) * steps
        for move in range(_MOST_MOVES):
            points = self._distinct(np.vstack([best, *rivals, *self._neighbours(best, move)]))
            best, rivals = self._raced(points, share / min(move + 1, 2), _MOVING, move), []
            if self._policy(best) == self._policy(points[0]):
                break
        policy = self._policy(best)
        self._note_limits(policy)
        return Fit(policy=policy, iterations=self._generations, steps=self._steps)

    def _policy(self, point: Floats) -> TunedRule:
        """A point outside the ranges is mirrored back in, so that the search never leaves them."""
        values = self._low + self._widths * (1 - np.abs(1 - point % 2))
        whole = np.minimum(np.floor(values), self._high)
        chosen = zip(self._solver.ranges, values.tolist(), whole, self._is_whole, strict=True)
        return TunedRule(
            self._solver.rule,
            {name: int(floor) if is_whole else value for name, value, floor, is_whole in chosen},
        )

    def _distinct(self, points: Floats) -> Floats:
        by_values: dict[Any, Floats] = {}
        for point in points:
            by_values.setdefault(tuple(self._policy(point).parameters.values()), point)
        return np.array(list(by_values.values()))

    def _neighbours(self, point: Floats, move: int) -> Floats:
        """Change each whole value by one, and then several of them together."""
        rng, size = np.random.default_rng(child_seed(self._run.seed, _MOVING, move)), len(point)
        changes = np.vstack([np.eye(size), -np.eye(size), rng.integers(-1, 2, (200, size))])
        cells = self._is_whole / np.maximum(self._widths, 1)
        return self._distinct(point + changes * cells)[: max(_MOST_NEIGHBOURS, 2 * size)]

    def _budget(self, points: Floats) -> tuple[float, int]:
        """Return the steps in all, and the fewest for a candidate, by a rule that can be played."""
        simulator, run = self._simulator, self._run
        limit = min(simulator.max_steps or SHORTEST_RUN, SHORTEST_RUN)
        for policy in map(self._policy, points):
            try:
                stream = policy_streams(simulator, policy, max_steps=limit)(run.seed)
                stream.advance(SHORTEST_RUN, 1)
                is_compiled = getattr(stream, "is_compiled", False)
                playing = replace(run, jobs=1, progress=no_progress)
                self._scores = PolicyScores(simulator, policy, playing, self._policy)
                length = 0 if run.objective.is_average else self._scores.episode_length
                affordable = scoring.affordable_steps(simulator, [policy], run)
            except InputError as error:
                self._refusals.append(error)
                continue
            self._jobs = run.jobs if is_compiled else 1  # Threads only slow plain Python down.
            steps = scoring.usual_steps(simulator, policy)
            steps *= _COMPILED_BUDGET if is_compiled else _PLAIN_BUDGET
            if affordable < math.inf:
                steps = int(min(MAIN_SHARE * affordable, _MOST_BUDGETS * steps))
            runs = _RUNS_A_PARAMETER * (2 + len(self._low))
            return steps, max(steps // runs, length, 1)
        raise self._refusals[0]

    def _score(self, point: Floats, seed: int, steps: int, progress: Progress) -> tuple[float, int]:
        try:
            return self._scores(point, seed, steps, progress)
        except InputError as error:  # These values make the rule choose a forbidden action.
            self._refusals.append(error)
            return -math.inf, steps

    def _runner(self, steps: float, *, is_timed: bool = True) -> GenerationRunner:
        run = self._run
        return GenerationRunner(
            self._score,
            steps=steps,
            seconds=MAIN_SHARE * run.seconds_left if is_timed else math.inf,
            jobs=self._jobs,
            progress=lambda _, done: run.progress("tuning the rule", done),
        )

    def _raced(self, points: Floats, steps: float, *path: int, is_timed: bool = True) -> Floats:
        with self._runner(steps, is_timed=is_timed) as runner:
            best = race(runner, points, child_seed(self._run.seed, *path))
        self._count(runner)
        return best

    def _count(self, runner: GenerationRunner) -> None:
        self._steps += runner.steps
        self._generations += runner.generations

    def _note_limits(self, policy: TunedRule) -> None:
        if self._refusals:
            note(f"some values were passed over, because {min(map(str, self._refusals))}")
        for name, value in policy.parameters.items():
            low, high = self._solver.ranges[name]
            end = min(low, high, key=lambda end: abs(value - end))
            if end and abs(value - end) < 0.01 * (high - low):
                note(f"{name} = {value:g} is at the end of its range; a wider one may do better")


def _checked_range(name: str, ends: Any) -> tuple[Any, Any]:
    pair: Any = tuple(ends) if isinstance(ends, tuple | list | np.ndarray) else ()
    are_numbers = all(isinstance(end, Real) and math.isfinite(end) for end in pair)
    if not (len(pair) == 2 and are_numbers and pair[0] <= pair[1]):
        raise InputError(
            f"{name} must be two finite numbers, the lowest first, as in {name}=(10, 40); "
            f"got {ends!r}"
        )
    kind = int if all(isinstance(end, Integral) for end in pair) else float
    return kind(pair[0]), kind(pair[1])


def _check_rule(rule: Any, ranges: Mapping[str, Any]) -> None:
    if not callable(rule):
        raise InputError(f"rule must be a function of the state and its parameters, got {rule!r}")
    if not (ranges and all(name.isidentifier() for name in ranges)):
        raise InputError("name each parameter to tune with its range, as in level=(10, 40)")
    try:
        inspect.signature(rule).bind(None, **ranges, **dict.fromkeys(_clock(rule, ranges)))
    except TypeError as error:
        raise InputError(
            f"{call_text(rule)} cannot be called with a state and {', '.join(ranges)} ({error}); "
            "give a range for each parameter that has no default"
        ) from None


def _clock(rule: Callable[..., Any], tuned: Mapping[str, Any]) -> list[str]:
    """Return the name under which the rule takes the step, if it does."""
    others = list(inspect.signature(rule).parameters.values())[1:]
    return [
        one.name
        for one in others
        if one.name in {"step", "t"} - tuned.keys() and one.default in (one.empty, None, 0)
    ][:1]
