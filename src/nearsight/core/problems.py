"""The three kinds of problem, and what they all can show to a file that must fit them."""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import NamedTuple, TypeAlias

import numpy as np

from nearsight.core.aliases import Label, Labels, State
from nearsight.core.errors import NeedsProblemError
from nearsight.core.log import Log
from nearsight.core.model import Model
from nearsight.core.policy import Policy
from nearsight.core.simulator import Simulator, action_labels, has_listed_actions

Problem: TypeAlias = Model | Simulator | Log


class Outline(NamedTuple):
    """A problem's labels, a state as a policy would be given it, and what else it has.

    `states` is None unless they are listed, and a log's `actions` may lack some.
    """

    actions: Sequence[Label] = ()
    states: Labels | None = None
    some_state: Callable[[], State] = lambda: None
    model: Model | None = None
    simulator: Simulator | None = None

    def simulator_for(self, need: str) -> Simulator:
        """Return the simulator that a saved policy needs, or say why it needs one."""
        if self.simulator is None:
            raise NeedsProblemError(
                f"it {need}, so give the simulator that it was made for as the problem"
            )
        return self.simulator


NO_PROBLEM = Outline()
# What reading a saved policy gives. It may run a user's code, whose errors are not the file's.
Binder: TypeAlias = Callable[[Outline], Policy]


@singledispatch
def outline(problem: Problem) -> Outline:
    raise NotImplementedError


@outline.register
def _of_model(model: Model) -> Outline:
    return Outline(
        model.actions.tolist(), model.states, lambda: model.states[model.row_states[0]], model
    )


@outline.register
def _of_simulator(simulator: Simulator) -> Outline:
    def some_state() -> State:
        return simulator.reset(np.random.default_rng(0))

    labels = list(action_labels(simulator)) if has_listed_actions(simulator) else []
    return Outline(labels, None, some_state, simulator=simulator)


@outline.register
def _of_log(log: Log) -> Outline:
    first = log.origins[0] if log.states is None else log.states[log.origins[0]]
    if log.states is None and log.components:
        first = dict(zip(log.components, first, strict=True))
    return Outline(log.actions.tolist(), log.states, lambda: first)
