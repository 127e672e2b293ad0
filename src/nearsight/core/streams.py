"""The contract between whatever plays episodes and whatever learns from them or scores them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from nearsight.core.aliases import Floats, Ints
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError

GOING_ON, TERMINATED, TRUNCATED = 0, 1, 2


@dataclass(frozen=True, kw_only=True)
class Budget:
    """How much to play: a number of whole episodes, or a number of steps."""

    episodes: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        if (self.episodes is None) == (self.steps is None):
            raise InputError("give a budget either in episodes or in steps, not both")
        check_count("episodes" if self.steps is None else "steps", self.size, most=10**15)

    @property
    def size(self) -> int:
        return (self.episodes if self.steps is None else self.steps) or 0


class Stretch(NamedTuple):
    """Consecutive steps of a stream. The arrays may be overwritten when it next advances.

    Attributes
    ----------
    rewards
        Shape (n,).
    endings
        Shape (n,), int8: `GOING_ON`, `TERMINATED` or `TRUNCATED`.
    features
        Shape (n, n_features), float32 or float64: those of the state that each step left.
        None unless the stream is for learning.
    errors
        Shape (n,), float64: that state's backup at the planning discount, less its value.
        None unless the stream is for learning.
    measures
        Shape (n, n_measures), in the order of the simulator's.
    """

    rewards: Floats
    endings: Ints
    features: Floats | None = None
    errors: Floats | None = None
    measures: Floats | None = None


class Stream(Protocol):
    """Episodes played one after another, by one policy, from one seed."""

    def advance(self, steps: int, episodes: int) -> Stretch:
        """Play on, for at most `steps` steps and no further than the `episodes`-th ending.

        It plays at least one step, and returns within a fraction of a second so that the
        caller can be interrupted. Where it stops must not depend on the clock.
        """


class Player(NamedTuple):
    """A way to choose actions in the play loop.

    Attributes
    ----------
    decide
        ``decide(state, step, index, rng, spare, memory)`` returns an action, and False if the
        stretch must end after this step. `step` counts within the episode, and `index` within the
        stretch. It runs plain or compiled.
    workspace
        Returns `spare`, a generator for looking ahead, and `memory`, for one stream. Their types
        never vary, so one compilation of `decide` serves any weights that `memory` holds.
    looks
        About how many next states a decision looks at.
    compiles, is_eager
        Whether to try compiling, and whether to do so at once and tell the user if it fails.
    on_truncation
        ``on_truncation(state, step, index, memory)`` is shown the state where an episode is cut.
    rollouts
        In place of all that, ``rollouts(max_steps, seed)`` opens a domain's own stream.
    """

    decide: Any = None
    workspace: Callable[[], tuple[Any, Any]] = lambda: (None, None)
    looks: int = 1
    compiles: bool = True
    is_eager: bool = False
    on_truncation: Any = lambda state, step, index, memory: None
    rollouts: Callable[[int | None, int], Stream] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class GreedyPlay:
    """How to play greedily for linear state values.

    Attributes
    ----------
    max_steps
        Episodes are truncated at this length; None lets them run to their end.
    planning_discount
        Given when learning, and then stretches carry features and errors.
    exploration
        The chance of playing a random legal action. The error is still the greedy action's.
    """

    weights: Floats
    lookahead_weight: float
    max_steps: int | None
    planning_discount: float | None = None
    exploration: float = 0.0
