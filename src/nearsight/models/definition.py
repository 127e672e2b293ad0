"""A model as the user's functions define it, before any state has been visited."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from nearsight.core.actions import MOST_ACTIONS, Box
from nearsight.core.aliases import Label, Progress, State
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError
from nearsight.core.labels import check_labels
from nearsight.core.states import StateCodec
from nearsight.jit.digest import randomness_of

Actions: TypeAlias = int | Sequence[Label] | Box | Callable[[State], Iterable[Label]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Definition:
    """The arguments of `Model.from_function`, checked.

    Attributes
    ----------
    starts
        Pairs of a state and its probability.
    compilable
        ``compilable(state, action, *workspace)`` is compiled in the place of `outcomes`, if given.
    effort
        The time that Python takes for an outcome, as a multiple of a simple function's.
    """

    outcomes: Callable[[State, Any], Iterable[Any]]
    starts: Sequence[tuple[State, Any]]
    actions: Actions
    legal: Callable[[State], Any] | None = None
    allowed: Callable[[State, Any], Any] | None = None
    rates: bool = False
    reward_rate: Callable[[State, Any], float] | None = None
    duration: str | None = None
    compilable: Callable[..., Iterable[Any]] | None = None
    workspace: tuple[Any, ...] = ()
    effort: int = 1

    def __post_init__(self) -> None:
        for name in ("outcomes", "legal", "allowed", "reward_rate"):
            function = getattr(self, name)
            if not callable(function) and (function is not None or name == "outcomes"):
                raise InputError(f"{name} must be a function, got {function!r:.80}")
        if self.reward_rate is not None and not self.rates:
            raise InputError("reward_rate accrues in continuous time, so give rates=True as well")
        if self.duration is not None and (self.rates or not isinstance(self.duration, str)):
            raise InputError("duration must be the name of a measure, and cannot go with rates")
        if self.allowed is not None or isinstance(self.actions, Box):
            object.__setattr__(self, "actions", self._allowed_actions())
        if not callable(self.actions):
            object.__setattr__(self, "actions", _listed(self.actions))
        elif self.legal is not None:
            raise InputError("give actions as a function or give legal, not both")

    def _allowed_actions(self) -> Callable[[State], Iterable[Label]]:
        actions, allowed = self.actions, self.allowed
        if self.legal is not None:
            raise InputError("give legal only for a list of actions, and not together with allowed")
        if isinstance(actions, Box):
            from nearsight.models.box_points import BoxPoints  # It loads Numba.

            return BoxPoints(actions, allowed, self.starts[0][0]).lister()
        labels = None if callable(actions) else list(_listed(actions))
        offered: Any = actions if labels is None else lambda state: labels
        return lambda state: [one for one in offered(state) if allowed(state, one)]  # type: ignore[misc]

    @cached_property
    def codec(self) -> StateCodec:
        return StateCodec(self.starts[0][0])

    @cached_property
    def read_randomness(self) -> Callable[[], Any]:
        """Reads every generator that the functions could draw from, though they must not."""
        return randomness_of(
            [self.outcomes, self.compilable, self.actions, self.legal, self.reward_rate]
        )

    @property
    def fixed_actions(self) -> Sequence[Label] | None:
        """The actions, unless each state lists its own."""
        return self.actions if isinstance(self.actions, Sequence) else None


def _listed(actions: Any) -> Sequence[Label]:
    if not isinstance(actions, Iterable):
        return range(check_count("actions", actions, most=MOST_ACTIONS))
    if isinstance(actions, str | Set):
        raise InputError(f"actions must be a count, a list or a function, got {actions!r:.80}")
    labels = list(actions)
    check_count("the number of actions", len(labels), most=MOST_ACTIONS)
    return check_labels("actions", labels, len(labels)).tolist()


def starts_of(start: Any) -> list[tuple[State, Any]]:
    """Read one state, or a mapping from states to probabilities."""
    if isinstance(start, Mapping) and start:
        return list(start.items())
    if start is None or not (isinstance(start, Label | np.ndarray) or is_dataclass(start)):
        raise InputError(
            "start must be one state, such as 0 or (0, 0), or a mapping from states to "
            f"probabilities; got {start!r:.80}"
        )
    return [(start, 1.0)]


# A command lends its progress bar to the searches that a user's own file starts.

shown_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def showing_searches(progress: Progress) -> Iterator[Progress]:
    """Report to `progress` every search in the block that was given none."""
    token = shown_progress.set(progress)
    try:
        yield progress
    finally:
        shown_progress.reset(token)
