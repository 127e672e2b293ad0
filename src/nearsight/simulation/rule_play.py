"""Playing a user's plain rule: in Python at first, and compiled once it has played for long."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from nearsight.core.aliases import Label, State
from nearsight.core.simulator import Simulator
from nearsight.jit.refusals import refuse
from nearsight.simulation.dynamics import labeller, option_lister
from nearsight.simulation.episodes import obeying
from nearsight.simulation.play_loop import Loop, LoopStream, Player, play_loop, replayed
from nearsight.simulation.rehearsal import compiled_loop

# A rule that has played this many steps is likely to play enough more to repay compiling.
PLAIN_STEPS = 100_000
_STRIDE = 512


def rule_streams(simulator: Simulator, rule: Callable[[State], Label]) -> partial[LoopStream]:
    """Return a function from a seed and `max_steps` to a stream. Compiling changes no result."""
    choose = obeying(simulator, rule)
    player = Player(lambda state, *_: choose(state), lambda: (None, None), looks=1)
    plain, steps = play_loop(simulator, player.decide), 0

    @cache
    def fast() -> Loop | None:
        return compiled_loop(simulator, _decider(simulator, rule), lambda: player)[0]

    def loop(*arguments: Any) -> Any:
        nonlocal steps
        result = replayed(fast() if steps > PLAIN_STEPS else None, plain, arguments)
        steps += result[-1]
        return result

    return partial(
        LoopStream, simulator=simulator, player=player, plain=loop, fast=None, stride=_STRIDE
    )


def _decider(simulator: Simulator, rule: Callable[[State], Label]) -> Callable[..., int]:
    """Return a form of `obeying` that compiles. A plain replay words its refusals."""
    label, list_options = labeller(simulator), option_lister(simulator)

    def decide(state: State, out: Any, index: int, rng: Any, spare: Any, memory: Any) -> int:
        action = rule(state)
        for choice in list_options(state):
            if label(choice) == action:
                return choice
        refuse("the policy chose {!r} in state {!r}, which is not legal there", action, state)
        return 0

    return decide
