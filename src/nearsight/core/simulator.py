"""A problem given as code that plays episodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearsight.core.actions import MOST_ACTIONS, USE_A_BOX, Action, ActionSpace, Box
from nearsight.core.aliases import Bools, Floats, Label, State
from nearsight.core.checks import check_count, check_fraction
from nearsight.core.errors import InputError
from nearsight.core.listed_outcomes import drawing_step
from nearsight.core.solver import Solver
from nearsight.core.states import MaskReader
from nearsight.core.streams import GreedyPlay, Stream

OWN_FEATURES = "own"
_FUNCTIONS = "reset", "step", "outcomes", "legal", "allowed", "observe", "features", "lookahead"


@dataclass(frozen=True, kw_only=True, eq=False)
class FeatureSet:
    """Features of a simulator's states, with whatever speeds up learning with them.

    Attributes
    ----------
    function, lookahead
        As `features` and `lookahead` of `Simulator`.
    start_weights
        Where learning begins; zero by default.
    rollouts
        ``rollouts(play, seed)`` opens a stream that needs no Python call per step.
    """

    function: Callable[[State], Floats]
    lookahead: Callable[[State, Any], tuple[float, Floats]] | None = None
    start_weights: Floats | None = None
    rollouts: Callable[[GreedyPlay, int], Stream] | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Simulator:
    """A problem that can be played but whose probabilities are not written down.

    Its functions are compiled if Numba can compile them. Test them with `check_simulator`.

    Parameters
    ----------
    reset
        ``reset(rng)`` returns a starting state. `rng` is a `numpy.random.Generator`.
    step
        ``step(state, action, rng)`` returns ``(next_state, reward, terminated)`` and leaves
        `state` unchanged. A fourth item, `truncated`, stops the episode without ending value.
        A last item that is a dictionary holds measures, such as ``{"sold": 3}``.
    outcomes
        In the place of `step`, ``outcomes(state, action)`` lists or yields items
        ``(probability, next_state, reward)``, with `terminated` as a fourth if wanted,
        and a dictionary of measures as the last.
    actions
        How many there are, for actions 0, 1, 2 and so on, or their labels, or a `Box` of numbers.
    legal
        ``legal(state)`` returns one boolean for each action. By default all are legal.
    allowed
        In place of `legal`, ``allowed(state, action)`` tells whether one action may be taken.
    observe
        ``observe(state)`` returns the part of the state that is known when deciding. A policy is
        then a function of that alone.
    duration
        The name of the measure that is the time a step takes. Averages and discounts are then per
        unit of that time.
    features
        ``features(state)`` returns a vector of numbers.
    lookahead
        ``lookahead(state, action)`` returns the expected reward and the expected features of
        the next state, counting those after an ending as zero. Without it, both are sampled.
    explicit_states
        False if `step` can only continue from the state it last returned, as in Gymnasium.
    max_steps
        Episodes are cut off at this length. By default they run to their end.
    discount, lookahead_weight, solver, eval_steps
        Defaults for `solve`, `evaluate` and `tune`.
    steady_endings
        True if an episode is as likely to end at any step as at any other. Episodes
        too long to finish can then be scored by counting endings.
    discrete_states
        True if states are few and recur, as Gymnasium's discrete observations do. The default
        solver then counts a model from play.
    notes
        Remarks about the problem, to go with every result.
    """

    reset: Callable[[np.random.Generator], State]
    step: Callable[[State, Any, np.random.Generator], tuple[Any, ...]] = None  # type: ignore[assignment]
    outcomes: Callable[[State, Any], Iterable[tuple[Any, ...]]] | None = None
    actions: int | Sequence[Label] | Box | ActionSpace
    legal: Callable[[State], Bools] | None = None
    allowed: Callable[[State, Action], bool] | None = None
    observe: Callable[[State], Any] | None = None
    duration: str | None = None
    features: Callable[[State], Floats] | None = None
    lookahead: Callable[[State, Any], tuple[float, Floats]] | None = None
    explicit_states: bool = True
    max_steps: int | None = None
    discount: float | None = None
    lookahead_weight: float | None = None
    solver: Solver | None = None
    eval_steps: int | None = None
    steady_endings: bool = False
    discrete_states: bool = False
    notes: tuple[str, ...] = ()
    # A built-in domain may offer several sets by name; the first is its default.
    _named_features: Mapping[str, FeatureSet] = field(default_factory=dict)
    # A built-in domain may turn the transitions of an episode into pictures, for a replay.
    _frames: Callable[[Iterable[Any]], Iterator[Any]] | None = None
    # The measures that play records, with the duration first. A task finds their names.
    _measures: tuple[str, ...] = ()
    # Paid on truncation, given the state reached and the episode's length. A horizon sets it.
    _final_reward: Callable[[State, int], float] | None = None

    def __post_init__(self) -> None:
        if self.outcomes is not None and (self.step is None or hasattr(self.step, "drawn_from")):
            object.__setattr__(self, "step", drawing_step(self.outcomes))
        if self.step is None:
            raise InputError("step must be a function, unless outcomes is given")
        for name in _FUNCTIONS:
            function = getattr(self, name)
            if not callable(function) and (function is not None or name in ("reset", "step")):
                raise InputError(f"{name} must be a function, got {function!r}")
        if not isinstance(self.duration, str | None):
            raise InputError(f"duration must be the name of a measure, got {self.duration!r:.80}")
        if self.lookahead is not None and self.features is None:
            raise InputError("lookahead gives expected features, so give features as well")
        if self.legal is not None and (self.allowed is not None or isinstance(self.actions, Box)):
            raise InputError("give legal only for a list of actions, and not together with allowed")
        if has_listed_actions(self):
            object.__setattr__(self, "actions", _checked_actions(self.actions))
        for name in ("max_steps", "eval_steps"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.discount is not None:
            check_fraction("discount", self.discount)


def _checked_actions(actions: Any) -> int | Sequence[Label]:
    is_listed = isinstance(actions, Collection)
    name, count = ("the number of actions", len(actions)) if is_listed else ("actions", actions)
    if (count := check_count(name, count)) > MOST_ACTIONS:
        raise InputError(f"{name} must be at most {MOST_ACTIONS:,}, got {count:,}; {USE_A_BOX}")
    if not is_listed:
        return count
    labels = actions.tolist() if isinstance(actions, np.ndarray) else actions
    with suppress(TypeError):  # a label that cannot be hashed
        if not isinstance(labels, str | Set) and len(set(labels)) == len(labels):
            return labels if isinstance(labels, Sequence) else list(labels)
    raise InputError(
        f"actions must be a list of distinct numbers, strings or tuples, got {actions!r:.80}"
    )


def has_listed_actions(simulator: Simulator) -> bool:
    return not isinstance(simulator.actions, Box | ActionSpace)


def action_labels(simulator: Simulator) -> Sequence[Label]:
    """Return what `step` takes as actions, in the order of `legal`."""
    actions = simulator.actions
    if isinstance(actions, Box | ActionSpace):
        raise InputError(
            "this method tries every action, so it needs a list of them; leave out the solver, "
            "or list the actions"
        )
    return range(actions) if isinstance(actions, int | np.integer) else actions


def feature_sets(simulator: Simulator) -> Mapping[str, FeatureSet]:
    """Return the simulator's own features by name, the default first."""
    if simulator.features is None:
        return simulator._named_features
    own = FeatureSet(function=simulator.features, lookahead=simulator.lookahead)
    return {OWN_FEATURES: own, **simulator._named_features}


def is_masked(simulator: Simulator) -> bool:
    """Tell whether a simulator's states are pairs of an observation and a mask."""
    return isinstance(simulator.legal, MaskReader) or getattr(simulator.actions, "is_masked", False)
