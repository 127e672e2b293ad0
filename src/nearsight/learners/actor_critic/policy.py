"""The policy that an actor gives, and its saved form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from nearsight.core.actions import Action, ArrayActions, Box
from nearsight.core.aliases import Floats, State
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError
from nearsight.core.notes import note
from nearsight.core.policy import Policy
from nearsight.core.problems import Binder, Outline
from nearsight.core.records import Record, labels_from_json, labels_to_json, weights_from_json
from nearsight.core.simulator import Simulator, action_labels, has_listed_actions, is_masked
from nearsight.core.states import MASK_KEY, MaskReader, flat_mask, has_mask, state_vector
from nearsight.core.streams import Player
from nearsight.learners.actor_critic.actor import (
    Actor,
    Tape,
    act,
    actor_player,
    observer,
    write_observation,
)
from nearsight.learners.actor_critic.controls import Controls, controls_of
from nearsight.learners.actor_critic.heads import Head
from nearsight.learners.actor_critic.network import Network, layers, single
from nearsight.learners.actor_critic.scaling import Scaling
from nearsight.simulation.hidden_state import state_finder

_MOST_DIRECTIONS = 32
_LAYERS = "first", "second", "output", "direct"
_CLOSURES = "_controls", "_state_behind"


@dataclass(frozen=True, eq=False, repr=False)
class ActorPolicy(Policy):
    """Takes an actor's likeliest action.

    Attributes
    ----------
    simulator
        Says what the actions are, and which of them a state allows.
    """

    actor: Actor
    simulator: Simulator

    @classmethod
    def of(cls, actor: Actor, simulator: Simulator) -> "ActorPolicy":
        """Hold on to the simulator only if the policy needs its code to act."""
        if has_limits(simulator):
            return cls(actor, simulator)
        return cls(actor, offering(simulator.actions, masked=is_masked(simulator)))

    @property
    def uses_step(self) -> bool:
        return bool(self.actor.scaling.factor[-1])

    def action(self, state: State, step: int | None = None) -> Action:
        if step is None and self.uses_step:
            self._warn_once  # noqa: B018
        controls, observation = self._controls, state
        tape = Tape.blank(self.actor, controls)
        if is_masked(self.simulator):
            observation, _ = state = self._with_mask(state)
        write_observation(observation, tape.seen, 0)
        if not np.isfinite(tape.seen[0, :-1]).all():
            raise InputError(f"an observation must hold finite numbers, got {observation!r:.200}")
        if self.simulator.observe and has_limits(self.simulator):
            state = self._state_behind(observation)
        controls.write_limits(state, tape.limits, 0)
        act(self.actor, tape, 0, check_count("step", step or 0, least=0))
        return controls.decode(state, tape.limits, 0, tape.action)

    def _with_mask(self, state: State) -> tuple[Any, Any]:
        """Accept an observation with its mask beside it or within it, or with none."""
        options = self._controls.options
        if isinstance(state, tuple) and len(state) == 2:
            size = len(self.actor.scaling.centre) - 1
            if has_mask(state) or len(state_vector(state)) > size:
                return state[0], flat_mask(state[1], options.tolist())
        if isinstance(state, dict) and MASK_KEY in state:
            return state, flat_mask(state[MASK_KEY], options.tolist())
        self._ask_for_mask  # noqa: B018
        return state, np.ones(options.sum(), bool)

    @cached_property
    def _controls(self) -> Controls:
        return controls_of(self.simulator, self.actor.head.options)

    @cached_property
    def _state_behind(self) -> Callable[[Any], State]:
        """The simulator's limits take a state, but the policy is given only an observation."""
        controls, allowed = self._controls, self.simulator.allowed
        # How some actions are brought within the limits shows what `allowed` depends on.
        shares = np.random.default_rng(0).random((4, len(controls.is_whole)))

        def limits(state: State) -> Floats:
            row = controls.limits[None].copy()
            controls.write_limits(state, row, 0)
            low, high = controls.ends(row)
            tried = low + shares * (high - low) if allowed and shares.size else ()
            return state_vector([row, *(controls.decode(state, row, 0, one) for one in tried)])

        return state_finder(self.simulator, limits)

    @cached_property
    def _warn_once(self) -> None:
        note("this policy depends on the step and acts as at step 0; call action(state, step=t)")

    @cached_property
    def _ask_for_mask(self) -> None:
        note("without its mask the policy may choose a masked action; give (observation, mask)")

    def _without_step(self) -> Policy | None:
        if not self.uses_step:
            return None
        scaling = self.actor.scaling
        scaling = scaling._replace(factor=np.append(scaling.factor[:-1], 0.0))
        return replace(self, actor=self.actor._replace(scaling=scaling))

    @property
    def weights(self) -> Floats:
        return self.actor.network.weights.astype(float)

    def _with_weights(self, weights: Floats) -> "ActorPolicy":
        network = self.actor.network.with_weights(weights.astype(single))
        return replace(self, actor=self.actor._replace(network=network))

    def _search_directions(self, simulator: Simulator, seed: int) -> Floats:
        """Shift each output, and stretch it. If those ways are too many, mix them."""
        network, rows = self.actor.network, []
        for output, is_stretch in product(range(network.outputs), (False, True)):
            rows.append(np.zeros_like(network.weights))
            changes = layers(network.with_weights(rows[-1]))[2:]
            for change, layer in zip(changes, layers(network)[2:], strict=True):
                change[:-1, output] = is_stretch * layer[:-1, output]
            changes[0][-1, output] = not is_stretch
        if len(rows) <= _MOST_DIRECTIONS:
            return np.array(rows, float)
        mixes = np.random.default_rng(seed).normal(size=(len(rows), _MOST_DIRECTIONS))
        return np.linalg.qr(mixes)[0].T @ rows

    def _player(self, simulator: Simulator) -> Player | None:
        if not offer_the_same(self.simulator, simulator):
            return None
        actor, controls = self.actor, controls_of(simulator, self.actor.head.options)
        return actor_player(simulator, controls, lambda: (actor, Tape.blank(actor, controls)))

    def _record(self) -> Record:
        scaling, network, head, last_step = self.actor
        matrices = (_shortest(layer) for layer in layers(network))
        return {
            "kind": "actor",
            "actions": actions_to_json(self.simulator),
            "masked": is_masked(self.simulator),
            "limited": has_limits(self.simulator),
            **{name: numbers.tolist() for name, numbers in scaling._asdict().items()},
            "last_step": int(last_step),
            **dict(zip(_LAYERS, matrices, strict=True)),
            "options": head.options.tolist(),
            "action_centre": head.centre.tolist(),
            "action_spread": head.spread.tolist(),
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CLOSURES}

    def __repr__(self) -> str:
        inputs = len(self.actor.scaling.centre) - 1
        return f"ActorPolicy({inputs} numbers{' and the step' * self.uses_step})"


def read_actor(record: Record) -> Binder:
    scaling, network = _read_scaling(record), _read_network(record)
    centre, spread = (weights_from_json(record[f"action_{key}"]) for key in ("centre", "spread"))
    last_step = check_count("last_step", record["last_step"], least=0, most=2**62)
    options = np.array([check_count("an option", one) for one in record.get("options", ())], int)
    saved, is_limited = record["actions"], record["limited"]
    alone = None if is_limited else offering(actions_from_json(record), masked=record["masked"])

    def bind(problem: Outline) -> ActorPolicy:
        simulator = alone or problem.simulator_for("obeys limits that depend on the state")
        if problem.simulator:
            if (offered := actions_to_json(problem.simulator)) != saved:
                raise InputError(
                    f"its actions are {saved!s:.200}, but the problem's are {offered!s:.200}"
                )
            simulator = problem.simulator
            size = len(state_vector(observer(simulator)(problem.some_state())))
            if size != len(scaling.centre) - 1:
                raise InputError(
                    f"it observes {len(scaling.centre) - 1} numbers, and the problem shows {size}"
                )
        controls = controls_of(simulator, options)
        head = Head(controls.options, centre, spread, controls.head_rounds, np.zeros(0, single))
        fits = centre.shape == spread.shape == controls.is_whole.shape
        if not fits or (network.inputs, network.outputs) != (scaling.width, head.outputs):
            raise InputError("its layers do not fit its observations and its actions")
        return ActorPolicy.of(Actor(scaling, network, head, last_step), simulator)

    return bind


def _read_scaling(record: Record) -> Scaling:
    centre, factor = (weights_from_json(record[key]) for key in ("centre", "factor"))
    if not (centre.ndim == 1 and centre.size and centre.shape == factor.shape):
        raise InputError("it must have a centre and a factor for each number, and for the step")
    categories = np.array(record["categories"], np.int64).reshape(-1, 3)
    if not all(
        0 <= position < len(centre) and 0 < count < 2**31 for position, _, count in categories
    ):
        raise InputError("each of its categories must have a position and a number of values")
    knots = weights_from_json(record["knots"])
    if not knots.size:
        return Scaling(centre, factor, categories)
    is_table = knots.ndim == 2 and len(knots) <= len(centre) and knots.shape[1] > 1
    if not (is_table and (np.diff(knots) > 0).all()):
        raise InputError("its knots must be rising rows, and no more of them than it has numbers")
    return Scaling(centre, factor, categories, knots)


def _read_network(record: Record) -> Network:
    matrices = [weights_from_json(record[name]) for name in _LAYERS]
    (rows, units), outputs = matrices[0].shape, matrices[-1].shape[-1]
    shapes = [(rows, units), (units + 1, units), (units + 1, outputs), (rows, outputs)]
    if [matrix.shape for matrix in matrices] != shapes:
        raise InputError("its layers do not fit each other")
    weights = np.concatenate([matrix.ravel() for matrix in matrices]).astype(single)
    return Network(weights, rows - 1, units, outputs)


def _shortest(matrix: np.ndarray) -> Any:
    """Write each weight with the few digits that single precision has."""
    return matrix.astype(str).astype(float).tolist()


def actions_to_json(simulator: Simulator) -> Any:
    """Listed actions are a list. An end of a `Box` that is a function is null."""
    actions = simulator.actions
    if isinstance(actions, ArrayActions):
        return {"arrays": actions.record()}
    if not isinstance(actions, Box):
        return labels_to_json(action_labels(simulator))
    low, high = (
        None if callable(end) else np.asarray(end).tolist() for end in (actions.low, actions.high)
    )
    return {"low": low, "high": high, "integer": bool(actions.integer)}


def actions_from_json(record: Record) -> Any:
    if isinstance(saved := record["actions"], list):
        return labels_from_json(saved)
    if "arrays" in saved:
        return ArrayActions.from_record(saved["arrays"], is_masked=bool(record["masked"]))
    return Box(saved["low"], saved["high"], bool(saved["integer"]))


def offer_the_same(one: Simulator, other: Simulator) -> bool:
    if one.actions is other.actions:
        return True
    if has_listed_actions(one) and has_listed_actions(other):
        return list(action_labels(one)) == list(action_labels(other))
    return type(one.actions) is type(other.actions) and (
        actions_to_json(one) == actions_to_json(other)
    )


def has_limits(simulator: Simulator) -> bool:
    """Whether it takes the simulator's code to tell what a state allows."""
    ends = (getattr(simulator.actions, name, None) for name in ("low", "high"))
    legal = None if is_masked(simulator) else simulator.legal
    return any(map(callable, (legal, simulator.allowed, *ends)))


def offering(actions: Any, *, masked: bool) -> Simulator:
    """Return a simulator that only offers actions."""
    simulator = Simulator(reset=_nothing, step=_nothing, actions=actions)
    if masked and has_listed_actions(simulator):
        return replace(simulator, legal=MaskReader(len(action_labels(simulator))))
    return simulator


def _nothing(*arguments: Any) -> Any:
    return None
