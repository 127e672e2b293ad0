"""Small simulators, and ways to play them."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

from nearsight.core.simulator import Simulator, feature_sets
from nearsight.core.streams import GreedyPlay, Player, Stretch
from nearsight.simulation.greedy import greedy_streams


def _walk_step(position, action, rng):
    reached = position + (1.0 if action == "right" else -1.0) + rng.normal()
    return reached, 0.1 * reached, reached > 4


def walk(**changes):
    """A noisy walk that pays a tenth of its position, ends above 4, and has a wall at -2."""
    simulator = Simulator(
        reset=lambda rng: rng.random(),
        step=_walk_step,
        actions=["left", "right"],
        legal=lambda position: (position > -2, True),
        features=lambda position: (1.0, position, position * position),
    )
    return replace(simulator, **changes)


def in_plain_python():
    """Keep the lookaheads that are made within this block from compiling, which takes seconds."""
    return patch("nearsight.simulation.lookahead.Player", partial(Player, compiles=False))


def open_greedy(simulator, weights, *, compiled=False, **settings):
    settings = {"lookahead_weight": 0.9, "max_steps": simulator.max_steps or 1000} | settings
    play = GreedyPlay(weights=np.array(weights, float), **settings)
    with nullcontext() if compiled else in_plain_python():
        return greedy_streams(simulator, feature_sets(simulator)["own"], play)


def take(stream, steps):
    """Play exactly this many steps, as one stretch."""
    stretches = []
    while steps:
        stretches.append(stream.advance(steps, steps))
        steps -= len(stretches[-1].rewards)
    columns = zip(*stretches, strict=True)
    return Stretch(*(np.concatenate(parts) for parts in columns if parts[0] is not None))
