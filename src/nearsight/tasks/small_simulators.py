"""Models of simulators with few states, on which limits are met better than prices can meet them.

Prices only give policies that are best at some price. With few states those lie far apart, and the
best policy within a limit is often between two of them.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from nearsight.core.aliases import Label, State
from nearsight.core.errors import InputError, refuse
from nearsight.core.listed_outcomes import Name, measure
from nearsight.core.measures import Limit
from nearsight.core.model import Model
from nearsight.core.policy import TabularPolicy
from nearsight.core.results import Solution
from nearsight.core.simulator import Simulator, action_labels
from nearsight.core.solver import Run
from nearsight.core.states import state_label, state_like, state_vector, write_numbers
from nearsight.core.streams import Player
from nearsight.jit.generators import ScenarioGenerator, new_generator
from nearsight.simulation.action_spaces import action_space, labeller
from nearsight.simulation.lookahead_kernels import KnownChoices, known_choice
from nearsight.simulation.play import checked_result
from nearsight.tasks.registry import new_task

# Listing gives up after so many states, or so many reports of progress.
_MOST_STATES, _MOST_REPORTS = 20_000, 400
# Sampling tries each action so many times, and gives up after so many states or steps.
_SAMPLES, _MOST_SAMPLED_STATES, _MOST_SAMPLED_STEPS = 256, 300, 600_000
_STRATIFIED_DRAWS = 8
# So many more samples go far into the tails. They weigh next to nothing, and only find rare states.
_TAIL_SAMPLES, _TAIL_WEIGHT, _FURTHEST_LOGIT = 48, 1e-12, 20


def listed_model(simulator: Simulator, run: Run, most_states: int = _MOST_STATES) -> Model | None:
    """Return a simulator's model, if it is quick to list and is the same problem."""
    objective, reports = run.objective, count()
    is_cut = simulator.max_steps and not (objective.is_average or objective.steps)
    is_planned = not run.discount == run.planning_discount == run.lookahead_weight
    if is_cut or is_planned or simulator.observe or simulator.solver:
        return None

    def watch(stage: str, done: float) -> None:
        run.progress(stage, done)
        if next(reports) > _MOST_REPORTS:
            raise InputError("it takes too long to list")

    try:
        model = Model.from_simulator(simulator, max_states=most_states, progress=watch)
    except Exception:  # If it is a fault of the simulator's own, learning will meet it too.
        return None
    return None if any("truncates" in remark for remark in model.notes) else model


def sampled_model(simulator: Simulator, run: Run) -> Model | None:
    """Estimate the model, by trying every action in every state on one Latin hypercube of draws."""
    rng, names = np.random.default_rng(run.seed), list(map(Name.of, simulator._measures))
    usual = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    tails = 1 / (1 + np.exp(np.linspace(-_FURTHEST_LOGIT, _FURTHEST_LOGIT, _TAIL_SAMPLES)))
    levels = [
        rng.permuted(np.tile(one, (_STRATIFIED_DRAWS, 1)), axis=1).T for one in (usual, tails)
    ]
    draws = ScenarioGenerator(np.vstack(levels))
    weights = [1 / _SAMPLES] * _SAMPLES + [_TAIL_WEIGHT] * _TAIL_SAMPLES
    known: dict[tuple[Label, Label], list[Any]] = {}

    def sampled(state: State, action: Label) -> list[Any]:
        tally, states = defaultdict[Any, float](float), {}
        for sample, weight in enumerate(weights):
            draws.begin(sample)
            result = simulator.step(state, action, draws)
            reached, reward, terminated, truncated = checked_result(result, state)
            if truncated or len(known) * _SAMPLES > _MOST_SAMPLED_STEPS:
                raise InputError("it cannot be sampled")
            states[label := state_label(reached)] = reached
            tally[label, reward, terminated, *(measure(result, name) for name in names)] += weight
        return [
            (
                chance,
                states[label],
                reward,
                ended,
                dict(zip(simulator._measures, amounts, strict=True)),
            )
            for (label, reward, ended, *amounts), chance in tally.items()
        ]

    def outcomes(state: State, action: Label) -> list[Any]:
        if (pair := (state_label(state), action)) not in known:
            known[pair] = sampled(state, action)
        return known[pair]

    return listed_model(replace(simulator, outcomes=outcomes), run, _MOST_SAMPLED_STATES)


def solved_within(model: Model, limits: tuple[Limit, ...], run: Run) -> Solution:
    """Solve a simulator's model under limits. Values by state are left out, as for a simulator."""
    task = new_task(model, replace(run.objective, limits=limits)).opened()
    found: Solution = task.within_limits(None, replace(run, objective=task.objective))
    policy = found.policy
    if type(policy) is TabularPolicy:
        policy = PlayedTable(policy.states, policy.action_labels, policy.choices, policy.layout)
    return replace(found, policy=policy, values=None, relative_values=None)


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
