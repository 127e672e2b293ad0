"""Playing a problem of few states, counting what happens, and solving the model of the counts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any, ClassVar, cast

import numpy as np

from nearsight.core.aliases import Bools, Label, State
from nearsight.core.checks import check_count
from nearsight.core.iterates import Iterate, Iterations, SimulatorSolver
from nearsight.core.labels import label_array
from nearsight.core.log import Log
from nearsight.core.model import Model
from nearsight.core.policy import Policy, TabularPolicy
from nearsight.core.records import Record
from nearsight.core.simulator import Simulator, action_labels
from nearsight.core.solver import Fit, Run
from nearsight.core.states import (
    MaskReader,
    component_names,
    has_mask,
    label_order,
    observed,
    without_dataclasses,
)
from nearsight.core.streams import TERMINATED, TRUNCATED
from nearsight.exact.solver import ExactSolver
from nearsight.learners.driver import trained
from nearsight.logs.counts import Tally
from nearsight.simulation.action_spaces import mask_function, option_lister
from nearsight.simulation.play import Transition, training_limit, transitions

ROUNDS, STEPS_PER_ROUND = 10, 10_000
# The share of a round's steps that seek novelty, when it otherwise follows the latest policy.
_STRAYING = 0.1
# Counts can show a loop that never ends, or pays for ever, where there is none.
_HIGHEST_DISCOUNT = 1 - 1e-5
# The share of a state's novelty that is seen from one step before it.
_REACH = 0.95


@dataclass(frozen=True, kw_only=True)
class CountedModel(SimulatorSolver):
    """Solve the model of the frequencies and mean rewards seen in play.

    Parameters
    ----------
    iterations, steps
        The rounds of play, and the steps in each. Rounds take turns to seek out what has been
        tried least, and to follow the best policy so far.
    """

    iterations: int | None = None
    steps: int | None = None

    _name: ClassVar[str] = "counted-model"

    def __post_init__(self) -> None:
        for name in ("iterations", "steps"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))

    def _on_simulator(self, simulator: Simulator, run: Run) -> Iterations:
        return Iterations(
            iterates=self._rounds(simulator, run),
            cap=self.iterations or ROUNDS,
            stage="counting",
            is_open_ended=self.iterations is None,
        )

    def _rounds(self, simulator: Simulator, run: Run) -> Iterator[Iterate]:
        counter, steps = _Counter(simulator, run.seed), self.steps or STEPS_PER_ROUND
        limit = training_limit(simulator, run.objective)
        play = transitions(simulator, counter, seed=run.seed, max_steps=limit)
        for round_ in count():
            for step, transition in enumerate(islice(play, steps)):
                counter.record(transition)
                if step % 256 == 0:
                    run.progress("playing", step / steps)
            policy = ObservedPolicy.of(
                _optimal(counter.model(run.objective.ends_at_limit), run), simulator
            )
            counter.followed = None if round_ % 2 else policy
            yield Iterate(partial(Fit, policy=policy), steps=steps)


class ObservedPolicy(TabularPolicy):
    """A table by observation. Where it has no legal action, it takes the first that is legal."""

    offered: Sequence[Label]
    legal: Callable[[State], Bools] | None

    @classmethod
    def of(cls, table: TabularPolicy, simulator: Simulator) -> "ObservedPolicy":
        policy = cls(table.states, table.action_labels, table.choices, table.layout)
        policy.offered, policy.legal = action_labels(simulator), mask_function(simulator)
        return policy

    def get(self, state: Label, default: Any = None) -> Any:
        """Have an action for any state, as scoring on a model asks."""
        return self._table.get(state, self.offered[0] if default is None else default)

    def action(self, state: State, step: int | None = None) -> Label:
        label = observed(state)  # A saved table holds a dataclass as the tuple of its values.
        action = self._table.get(label if label in self._table else without_dataclasses(label))
        # A bare observation, without the mask that its environment adds, is only looked up.
        if self.legal is None or (isinstance(self.legal, MaskReader) and not has_mask(state)):
            return self.offered[0] if action is None else action
        legal = state[1] if has_mask(state) else np.asarray(self.legal(state))
        is_legal = action is not None and legal[self.offered.index(action)]
        return action if is_legal else self.offered[int(legal.argmax())]

    def _record(self) -> Record:
        return {**super()._record(), "complete": False}


class _Counter(Policy):
    """Chooses the actions of play, and counts their outcomes."""

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self.followed: Policy | None = None
        self._components: tuple[str, ...] | None = None
        self._options, self._actions = option_lister(simulator), action_labels(simulator)
        self._seeker, self._rng = NoveltySeeker(), np.random.default_rng(seed)
        # For each step: the state, the choice, the reward, the next state, and the ending.
        self._rows: list[tuple[Label, int, float, Label, int]] = []

    def action(self, state: State, step: int | None = None) -> Label:
        choice = self._seeker.choose(observed(state), self._options(state).tolist())
        if self.followed is None or self._rng.random() < _STRAYING:
            return self._actions[choice]
        return self.followed.action(state)

    def record(self, step: Transition) -> None:
        seen = step.origin[0] if has_mask(step.origin) else step.origin
        if not self._rows and isinstance(seen, dict):  # Its label will have lost its keys.
            self._components = component_names(seen)
        state, reached = observed(step.origin), observed(step.destination)
        self._seeker.learn(state, step.choice, reached, ended=step.ending == TERMINATED)
        self._rows.append((state, step.choice, step.reward, reached, step.ending))

    def model(self, ends_at_limit: bool) -> Model:
        """Return the model of the counts.

        A step into a state that was never left stays put, unless the episode's time was then up.
        """
        left, choices, rewards, reached, endings = zip(*self._rows, strict=True)
        met = list(dict.fromkeys(left))
        states = [met[at] for at in label_order(met)]
        positions = {state: position for position, state in enumerate(states)}
        origins = [positions[state] for state in left]
        is_last = np.array([ends_at_limit and state not in positions for state in reached])
        log = Log(
            states=label_array(states),
            components=self._components,
            actions=label_array(list(self._actions)),
            origins=np.array(origins),
            choices=np.array(choices),
            rewards=np.array(rewards),
            destinations=np.array(list(map(positions.get, reached, origins))),
            terminated=np.equal(endings, TERMINATED) | (is_last & np.equal(endings, TRUNCATED)),
        )
        return Tally(log).count().model()


def _optimal(model: Model, run: Run) -> TabularPolicy:
    discount = min(run.planning_discount, _HIGHEST_DISCOUNT)
    weight = min(run.lookahead_weight, _HIGHEST_DISCOUNT)
    plan = Run.planned(discount=discount, planning_discount=discount, lookahead_weight=weight)
    policy = trained(partial(ExactSolver()._on_model, model), plan).policy
    return cast(TabularPolicy, policy)


class NoveltySeeker:
    """Q-learning that seeks the most novel pair within reach. One never tried has novelty 1."""

    def __init__(self) -> None:
        self._novelty: dict[Label, dict[int, float]] = {}
        self._tries: dict[tuple[Label, int], int] = {}

    def choose(self, state: Label, options: Sequence[int]) -> int:
        own = self._novelty.setdefault(state, {})
        return max(options, key=lambda option: own.setdefault(option, 1.0))

    def learn(self, state: Label, choice: int, next_state: Label, *, ended: bool) -> None:
        """Take in the outcome of a step from a state that `choose` was asked about."""
        tries = self._tries[state, choice] = self._tries.get((state, choice), 0) + 1
        own, ahead = self._novelty[state], self._novelty.get(next_state)
        onward = max(ahead.values()) if ahead else 1.0
        seen = max(0.25 / tries, 0.0 if ended or next_state == state else _REACH * onward)
        own[choice] += (seen - own[choice]) * (1.0 if tries == 1 else 0.5)
