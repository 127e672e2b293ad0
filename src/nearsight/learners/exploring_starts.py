"""States from all over a problem whose episodes end, so that a distant goal is found.

Greedy play stays where its values are known. So short random walks set out from states that lie
far apart, and the states that they reach take part in the next choice, which spreads them further.
"""

import numpy as np

from nearsight.core.aliases import Floats, State
from nearsight.core.simulator import state_vector
from nearsight.simulation.hinges import Hinges
from nearsight.simulation.network_kernels import REWARD, SLOT
from nearsight.simulation.network_play import ORIGIN, NetworkPlay

STARTS, _LEGS, _LEG_STEPS = 96, 3, 3


def rewards_are_equal(logs: list[Floats]) -> bool:
    rewards = np.concatenate([log[log[:, SLOT] != ORIGIN, REWARD] for log in logs])
    return bool((rewards == rewards[:1]).all())


def walks(play: NetworkPlay, starts: list[State], seed: int) -> tuple[list[Floats], list[State]]:
    """Return the log of a walk from each start, and states that they passed."""
    stream, logs, passed = play.open(seed, max_steps=None), [], []
    for start in starts:
        stream.state = start
        for _ in range(_LEGS):
            stream.advance(_LEG_STEPS, 1)
            passed.append(stream.state)
        logs.append(play.drain())
    return logs, passed


def far_apart(states: list[State], hinges: Hinges, wanted: int) -> list[State]:
    """Pick states, each as far as can be from those before it. They repeat if there are too few."""
    points = hinges.standardised(np.array([state_vector(state) for state in states]))
    picks, distances = [0], np.full(len(points), np.inf)
    while (
        len(picks) < wanted
        and (distances := np.minimum(distances, abs(points - points[picks[-1]]).sum(axis=1))).any()
    ):
        picks.append(int(distances.argmax()))
    return [states[pick] for pick in np.resize(picks, wanted)]
