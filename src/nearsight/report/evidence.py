"""What a report can find out about a policy when it has the problem too."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np

from nearsight.analysis.explanations import explain_policy
from nearsight.analysis.spread import WINDOW, Spread, model_spread
from nearsight.core.errors import SolverError
from nearsight.core.explanation import Explanation
from nearsight.core.labels import label_array, split_states
from nearsight.core.log import Log
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.policy import Policy, TabularPolicy
from nearsight.core.results import Solution
from nearsight.core.search_results import Tuning
from nearsight.core.simulator import Simulator, action_labels
from nearsight.core.solver import Run
from nearsight.core.states import component_names, state_label
from nearsight.report.explanation_tables import explained_grid
from nearsight.report.state_grids import Component, StateGrid, components_of

_SAMPLED_STATES, _SAMPLED_EPISODE, _MOST_COMPONENTS = 4000, 200, 16
_FEWEST_RETURNS, _MOST_RETURNS, _WARM_UP_WINDOWS = 20, 500, 20
# A slow simulator must not hold up its report for longer than these seconds.
_SAMPLING_SECONDS, _PLAYING_SECONDS = 1.5, 3.0
_PATIENCE = 4  # times as long for the first returns, which may wait for a compiler


@dataclass(frozen=True, eq=False)
class Evidence:
    grid: StateGrid | None = None
    why: Explanation | None = None
    spread: Spread | None = None


def gather(result: Solution | Tuning, problem: Any) -> Evidence:
    """Explain a policy on a model, play it on a simulator, or apply it to a log's states."""
    if (policy := result.policy) is None or result.score is None:
        return Evidence()
    if isinstance(problem, Model):
        try:
            return of_explanation(explain_policy(problem, policy, result._objective))
        except SolverError as error:
            note(f"the report leaves out the margins and the spread of returns: {error}")
    if isinstance(problem, Simulator):
        spread = _played_spread(problem, policy, result)
        return Evidence(_played_grid(problem, policy), spread=spread)
    if isinstance(policy, TabularPolicy):
        return Evidence(StateGrid.of(policy))
    return Evidence(_logged_grid(problem, policy) if isinstance(problem, Log) else None)


def of_explanation(why: Explanation) -> Evidence:
    return Evidence(explained_grid(why), why, model_spread(why))


def _played_grid(simulator: Simulator, policy: Policy) -> StateGrid | None:
    from nearsight.simulation.play import transitions

    length = min(simulator.max_steps or _SAMPLED_EPISODE, _SAMPLED_EPISODE)
    play = transitions(simulator, policy, seed=0, max_steps=length, record=_labelled)
    first = next(play)
    if not _is_drawable(first.origin[0]):
        return None
    played, deadline = [first], time.monotonic() + _SAMPLING_SECONDS
    for transition in islice(play, _SAMPLED_STATES):
        played.append(transition)
        if time.monotonic() > deadline:
            break
    states = label_array([one.origin[0] for one in played])
    actions = label_array(list(action_labels(simulator)))[[one.choice for one in played]]
    parts = components_of(split_states(states, first.origin[1]))
    return StateGrid(parts, Component.of("action", actions), is_sample=True)


def _labelled(state: Any) -> tuple[Any, tuple[str, ...] | None]:
    return state_label(state), component_names(state)


def _is_drawable(label: Any) -> bool:
    parts = label if isinstance(label, tuple) else (label,)
    return 0 < len(parts) <= _MOST_COMPONENTS and all(
        isinstance(x, int | float | str) for x in parts
    )


def _logged_grid(log: Log, policy: Policy) -> StateGrid | None:
    if log.states is not None or log.origins.shape[1] > _MOST_COMPONENTS:
        return None
    vectors = log.origins[:: max(1, len(log) // _SAMPLED_STATES)]
    names = log.components or [f"state_{index}" for index in range(vectors.shape[1])]
    action = Component.of("action", label_array(policy.actions(vectors)))
    return StateGrid(
        components_of(dict(zip(names, vectors.T, strict=True))), action, is_sample=True
    )


def _played_spread(
    simulator: Simulator, policy: Policy, result: Solution | Tuning
) -> Spread | None:
    if simulator.steady_endings:  # One such episode can last for days.
        return None
    started = time.monotonic()
    returns: list[float] = []

    def stop_when_late(*_: object) -> None:
        if time.monotonic() - started > _PLAYING_SECONDS * (1 if returns else _PATIENCE):
            raise TimeoutError

    run = Run.planned(
        discount=result._objective, planning_discount=result.discount, progress=stop_when_late
    )
    play = _windows if result.average else _returns
    with suppress(TimeoutError):
        # What was added before the time ran out stays in the list.
        returns += islice(play(simulator, policy, run), _MOST_RETURNS)
    if len(returns) < _FEWEST_RETURNS:
        return None
    return Spread(np.array(returns), WINDOW if result.average else None)


def _returns(simulator: Simulator, policy: Policy, run: Run) -> Iterator[float]:
    from nearsight.simulation.returns import separate_episodes

    for seed in count():
        yield from separate_episodes(
            simulator, policy, _FEWEST_RETURNS, replace(run, seed=seed)
        ).returns


def _windows(simulator: Simulator, policy: Policy, run: Run) -> Iterator[float]:
    """Cut one long run into windows, after a warm-up, until it ends."""
    from nearsight.simulation.play import policy_streams

    longest = WINDOW * (_WARM_UP_WINDOWS + _MOST_RETURNS) + 1
    stream = policy_streams(simulator, policy, max_steps=longest)(run.seed)
    for window in count():
        total, left = 0.0, WINDOW
        while left:
            run.progress("playing", 0.0)
            rewards, endings, *_ = stream.advance(left, 1)
            if endings.any():
                return
            total, left = total + rewards.sum(), left - len(rewards)
        if window >= _WARM_UP_WINDOWS:
            yield total / WINDOW
