"""Turn play into a log, for the solvers that learn action values."""

from collections.abc import Callable
from itertools import islice

import numpy as np

from nearsight.core.aliases import Floats, Progress, State
from nearsight.core.errors import InputError
from nearsight.core.log import Log
from nearsight.core.policy import Policy
from nearsight.core.simulator import Simulator, action_labels
from nearsight.core.solver import no_progress
from nearsight.core.states import state_vector
from nearsight.core.streams import GOING_ON, TERMINATED
from nearsight.simulation.play import transitions


def collect_transitions(
    simulator: Simulator,
    policy: Policy | None,
    *,
    steps: int,
    exploration: float = 0.0,
    seed: int,
    max_steps: int | None = None,
    progress: Progress = no_progress,
    record: Callable[[State], Floats] = state_vector,
) -> Log:
    """Record `steps` transitions, with each state as the vector that `record` makes of it.

    An action is a random legal one with the chance `exploration`, and always without a policy.
    """
    played = transitions(
        simulator,
        policy,
        seed=seed,
        max_steps=max_steps or simulator.max_steps,
        exploration=exploration,
        record=record,
    )
    rows = []
    for index, transition in enumerate(islice(played, steps)):
        if index % 128 == 0:
            progress("playing", index / steps)
        rows.append(transition[:6])
    origins, choices, rewards, destinations, endings, _ = zip(*rows, strict=True)
    states, ended = state_matrix(origins + destinations), np.array(endings) != GOING_ON
    labels = action_labels(simulator)
    return Log(
        states=None,
        actions=np.array(labels) if isinstance(labels, range) else np.fromiter(labels, object),
        origins=states[:steps],
        choices=np.array(choices, np.int32),
        rewards=np.array(rewards, np.float64),
        destinations=states[steps:],
        terminated=np.array(endings) == TERMINATED,
        episodes=np.cumsum(ended) - ended,
    )


def state_matrix(vectors: tuple[Floats, ...]) -> Floats:
    if len(sizes := sorted({len(vector) for vector in vectors})) > 1:
        raise InputError(
            f"the simulator's states hold from {sizes[0]} to {sizes[-1]} numbers; "
            "pad them to one length"
        )
    matrix = np.array(vectors)
    if not (finite := np.isfinite(matrix).all(axis=1)).all():
        raise InputError(
            f"the simulator reached the state {matrix[finite.argmin()].tolist()}; "
            "keep the states of reset and step finite"
        )
    return matrix
