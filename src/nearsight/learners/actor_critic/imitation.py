"""Starting an actor from the rule that the user has now."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run
from nearsight.core.states import StateCodec, state_vector
from nearsight.core.streams import GOING_ON
from nearsight.learners.actor_critic.actor import Actor, observer
from nearsight.learners.actor_critic.controls import controls_of
from nearsight.learners.actor_critic.network import Adam, ascend, backward, forward, single
from nearsight.learners.actor_critic.scaling import scaled
from nearsight.simulation.play import training_limit, transitions

_SHOWN_STEPS, _UPDATES, _MINIBATCH, _RATE = 3000, 1500, 128, 3e-3
# The actor keeps this chance of another option than the rule's, so that it can find a better one.
_DOUBT = 0.1


class Demonstration(NamedTuple):
    """Rows of observations' numbers with their steps, and of the vectors of the actions taken."""

    seen: Floats
    actions: Floats


def demonstration(simulator: Simulator, run: Run) -> Demonstration:
    """Play the run's current policy."""
    limit, observe = training_limit(simulator, run.objective), observer(simulator)
    played = transitions(
        simulator, run.current, seed=run.seed, max_steps=limit, record=StateCodec.copy
    )
    encode, seen, actions, step = controls_of(simulator).encode, [], [], 0
    for transition in islice(played, _SHOWN_STEPS):
        seen.append(np.append(state_vector(observe(transition.origin)), step))
        actions.append(encode(transition.action))
        step = step + 1 if transition.ending == GOING_ON else 0
        run.progress("imitating", 0.0)
    return Demonstration(np.array(seen), np.array(actions))


def imitate(actor: Actor, shown: Demonstration, rng: np.random.Generator) -> None:
    """Fit the weights, in place: choices by cross-entropy, and quantities by least squares."""
    scaling, network, head, _ = actor
    all_inputs, optimiser = scaled(scaling, shown.seen, scaling.width), Adam.of(network.weights)
    choices, quantities = np.split(shown.actions, [len(head.options)], axis=1)
    chances = [
        (1 - _DOUBT) * (taken[:, None] == np.arange(count)) + _DOUBT / count
        for taken, count in zip(choices.T, head.options, strict=True)
    ]
    targets = np.hstack([*chances, (quantities - head.centre) / head.spread]).astype(single)
    for update in range(_UPDATES):
        rows = rng.integers(len(targets), size=_MINIBATCH)
        outputs, hidden = forward(network, inputs := all_inputs[rows])
        for logits in np.split(outputs, head.options.cumsum(), axis=1)[:-1]:
            np.exp(logits - logits.max(axis=1, keepdims=True), out=logits)
            logits /= logits.sum(axis=1, keepdims=True)
        gradient = backward(network, inputs, hidden, targets[rows] - outputs)
        ascend(network.weights, gradient, optimiser, _RATE * (1 - update / _UPDATES))
    head.log_deviations[:] -= 1  # Wide exploration would soon undo the imitation.
