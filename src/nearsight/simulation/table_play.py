"""Playing a table of actions on a simulator, in compiled code."""

from typing import Any

import numpy as np

from nearsight.core.aliases import State
from nearsight.core.errors import InputError, refuse
from nearsight.core.policy import TabularPolicy
from nearsight.core.simulator import Simulator, action_labels
from nearsight.core.states import state_like, state_vector, write_numbers
from nearsight.core.streams import Player
from nearsight.jit.generators import new_generator
from nearsight.simulation.action_spaces import action_space, labeller
from nearsight.simulation.lookahead_kernels import KnownChoices, known_choice


class PlayedTable(TabularPolicy):
    """A table that is looked up by a state's numbers, where those tell its states apart."""

    def _player(self, simulator: Simulator) -> Player | None:
        if simulator.observe is not None or not simulator.explicit_states:
            return None
        try:
            example = simulator.reset(new_generator(0))
            points = np.array([state_vector(state_like(example, state)) for state in self])
            positions = {label: at for at, label in enumerate(action_labels(simulator))}
            choices = np.array([positions[action] for action in self.values()], np.int64)
        except (InputError, KeyError, ValueError):
            return None
        if len(np.unique(points, axis=0)) < len(points):
            return None
        known = KnownChoices.of(np.ones(points.shape[1]), points, choices)
        label, checked = labeller(simulator), action_space(simulator).checker()

        def decide(state: State, step: int, index: int, rng: Any, spare: Any, memory: Any) -> Any:
            table, row = memory
            first: Any = np.int64(0)
            fits = write_numbers(state, row, first, first) == row.shape[1]
            choice = known_choice(table, row, first, np.int64(-1))
            if choice < 0 or not fits:
                refuse("the policy has no action for state {!r}{}", state, "")
            return checked(state, label(choice)), True

        return Player(decide, lambda: (None, (known, np.zeros((1, points.shape[1])))))
