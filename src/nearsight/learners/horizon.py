"""Learning over a horizon, with a solver that knows nothing of one.

The step is added to the state, and the solver learns that larger problem. Its policy is then
wrapped, so that users give it a state and a step.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, Label, State
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError, refuse
from nearsight.core.iterates import Iterate, Iterations
from nearsight.core.notes import note
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy
from nearsight.core.problems import Binder, Outline, outline
from nearsight.core.records import Record, weights_from_json
from nearsight.core.simulator import FeatureSet, Simulator, action_labels, feature_sets
from nearsight.core.solver import Fit, Run
from nearsight.core.states import write_numbers
from nearsight.core.streams import Player
from nearsight.learners.features import Features, FeaturesLike
from nearsight.learners.features.binding import (
    bind_features,
    chosen_features,
    count_features,
    read_features_choice,
    record_features_choice,
)
from nearsight.learners.least_squares import MAX_COUPLED_FEATURES
from nearsight.simulation.horizon import with_step_in_state

# Linear values have weights of their own at so many steps, and are interpolated in between.
MOST_KNOTS = 13


@dataclass(frozen=True, eq=False)
class _Restatement:
    """How a simulator was restated, so that a saved policy can restate it again.

    Attributes
    ----------
    features, knots
        For linear values, the features of the original states, and the steps that have weights.
    """

    steps: int
    has_final_rewards: bool
    features: str | Features | None = None
    knots: Floats | None = None

    def of(self, simulator: Simulator, final_rewards: Any = None) -> Simulator:
        final = final_rewards or (_nothing if self.has_final_rewards else None)
        restated = with_step_in_state(simulator, self.steps, final)
        if self.features is None or self.knots is None:
            return restated
        feature_set = bind_features(simulator, self.features)[1]
        size, last = count_features(simulator, feature_set), int(self.knots[-1])
        return replace(restated, **_by_knot(feature_set, size, self.knots, self.steps, last, final))


@dataclass(frozen=True, kw_only=True, eq=False)
class StepPolicy(Policy):
    """Acts on the state and the step, by a policy that was learned on both.

    Attributes
    ----------
    uses_step
        If False, it acts at every step as it does at step 0.
    """

    learned: Policy
    restatement: _Restatement = field(repr=False)
    uses_step: bool = True

    def action(self, state: State, step: int | None = None) -> Label:
        if step is None and self.uses_step:
            self._warn_once  # noqa: B018
        now = check_count("step", step or 0, least=0)
        return self.learned.action((state, min(now, self._last_step)))

    def _without_step(self) -> Policy | None:
        return replace(self, uses_step=False) if self.uses_step else None

    @property
    def _last_step(self) -> int:
        return self.restatement.steps - 1 if self.uses_step else 0

    @cached_property
    def _warn_once(self) -> None:
        note("this policy depends on the step and acts as at step 0; call action(state, step=t)")

    def _player(self, simulator: Simulator) -> Player | None:
        inner = self.learned._player(with_step_in_state(simulator, self.restatement.steps, None))
        if inner is None:
            return None
        decide_timed, last_step = inner.decide, self._last_step

        def decide(state: State, step: int, index: int, rng: Any, spare: Any, memory: Any) -> Any:
            return decide_timed((state, min(step, memory[1])), step, index, rng, spare, memory[0])

        def workspace() -> tuple[Any, Any]:
            spare, memory = inner.workspace()
            return spare, (memory, last_step)

        return inner._replace(decide=decide, workspace=workspace)

    def _record(self) -> Record:
        how, learned = self.restatement, self.learned._record()
        record = {
            "kind": "by-step",
            "actions": learned["actions"],
            "steps": how.steps,
            "final_rewards": how.has_final_rewards,
            "uses_step": self.uses_step,
            "policy": learned,
        }
        if how.features is not None and how.knots is not None:
            record |= {
                "features": record_features_choice(how.features),
                "knots": how.knots.tolist(),
            }
        return record


def read_by_step(record: Record, read_record: Callable[[Record], Binder]) -> Binder:
    bind_learned, features, knots = read_record(record["policy"]), None, None
    if "knots" in record:
        features, knots = (
            read_features_choice(record["features"]),
            weights_from_json(record["knots"]),
        )
        if knots.ndim != 1 or len(knots) < 2 or (np.diff(knots) <= 0).any():
            raise InputError("its knots must be two or more rising steps")
    steps = check_count("steps", record["steps"])
    how = _Restatement(steps, bool(record["final_rewards"]), features, knots)

    def bind(problem: Outline) -> Policy:
        learned = bind_learned(outline(how.of(problem.simulator_for("looks ahead"))))
        return StepPolicy(learned=learned, restatement=how, uses_step=bool(record["uses_step"]))

    return bind


def needs_restating(simulator: Simulator, features: FeaturesLike | None, run: Run) -> bool:
    """A domain's own rollouts cannot see the step, and are kept unless there are final rewards."""
    if run.objective.steps is None or run.objective.final_rewards is not None:
        return run.objective.steps is not None
    chosen = chosen_features(simulator, features)
    return not (isinstance(chosen, str) and feature_sets(simulator)[chosen].rollouts)


def learned_by_step(solver: Any, simulator: Simulator, run: Run) -> Iterations:
    """Set a solver to work on the restated simulator, with any features of its own restated too."""
    steps, final_rewards = run.objective.steps or 1, run.objective.final_rewards
    how = _Restatement(steps, final_rewards is not None)
    if hasattr(solver, "features"):
        how = _with_features(how, simulator, solver._features(simulator))
        solver = replace(solver, features="own")
    current = run.current and _OnTimedStates(
        run.current._rule(), steps, action_labels(simulator)[0]
    )
    restated_run = replace(run, objective=Objective(discount=run.discount), current=current)
    method = solver._on_simulator(how.of(simulator, final_rewards), restated_run)

    def fit(iterate: Iterate) -> Fit:
        found = iterate.fit()
        policy = found.policy and StepPolicy(learned=found.policy, restatement=how)
        return replace(found, policy=policy)

    def iterates() -> Iterator[Iterate]:
        return (one._replace(fit=partial(fit, one)) for one in method.iterates)

    return replace(method, iterates=iterates())


@dataclass(frozen=True)
class _OnTimedStates(Policy):
    """The user's current rule, on states that hold the step. It is not asked past the horizon."""

    rule: Callable[[State, int], Label]
    steps: int
    any_action: Label

    def action(self, state: State, step: int | None = None) -> Label:
        return self.rule(state[0], state[1]) if state[1] < self.steps else self.any_action


def _with_features(
    how: _Restatement, simulator: Simulator, features: FeaturesLike | None
) -> _Restatement:
    """Place knots closest together near the end, where values change fastest."""
    chosen, feature_set = bind_features(simulator, features)
    count = min(MOST_KNOTS, max(MAX_COUPLED_FEATURES // count_features(simulator, feature_set), 2))
    last = max(how.steps - (not how.has_final_rewards), 1)
    left = np.maximum(np.geomspace(1, last + 1, count).round() - 1, np.arange(count)).clip(0, last)
    return replace(how, features=chosen, knots=np.unique([0, *(last - left)]))


def _by_knot(
    feature_set: FeatureSet, size: int, knots: Floats, steps: int, last: int, final: Any
) -> dict[str, Any]:
    """Return `features` and `lookahead` that share a state's features between the nearest knots."""
    describe, final = feature_set.function, final or _nothing
    lookahead: Any = feature_set.lookahead

    def shared(vector: Any, now: int, weight: float) -> Floats:
        row, knot = np.zeros(size * len(knots)), 0
        while knot + 2 < len(knots) and knots[knot + 1] <= now:
            knot += 1
        later = min((now - knots[knot]) / (knots[knot + 1] - knots[knot]), 1.0)
        if write_numbers(vector, row, 0, knot * size) != (knot + 1) * size:
            refuse("every state needs {} features, but one has {}", size, vector)
        for at in range(knot * size, (knot + 1) * size):
            row[at], row[at + size] = weight * (1 - later) * row[at], weight * later * row[at]
        return row

    def timed_lookahead(timed: Any, action: Any) -> tuple[float, Floats]:
        state, now = timed
        if now >= steps:
            return final(state) + 0.0, np.zeros(size * len(knots))
        reward, features = lookahead(state, action)
        return reward + 0.0, shared(features, now + 1, 1.0 if now < last else 0.0)

    return {
        "features": lambda timed: shared(describe(timed[0]), timed[1], 1.0),
        "lookahead": lookahead and timed_lookahead,
    }


def _nothing(state: State) -> float:
    return 0.0
