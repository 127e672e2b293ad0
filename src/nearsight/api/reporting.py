"""Writing a result's report, and gathering the evidence that it shows."""

import os
import time
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from dataclasses import is_dataclass, replace
from enum import Enum
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nearsight.analysis.changes import Changes, model_changes
from nearsight.analysis.explanations import explain_policy
from nearsight.analysis.spread import WINDOW, Spread, model_spread
from nearsight.core.aliases import Label
from nearsight.core.errors import InputError, SolverError
from nearsight.core.files import written_atomically
from nearsight.core.labels import label_array, split_states
from nearsight.core.log import Log
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.policy import Policy, TabularPolicy
from nearsight.core.results import Comparison, Solution, Tuning
from nearsight.core.simulator import Simulator, has_listed_actions
from nearsight.core.solver import Run
from nearsight.core.states import (
    StateCodec,
    has_mask,
    observed,
    parts_of,
    state_label,
)
from nearsight.environments.reading import checked_problem
from nearsight.report.results import Report
from nearsight.report.rules import Component, StateGrid, components_of
from nearsight.report.sections import Medium

_SAMPLED_STATES, _SAMPLED_EPISODE, _MOST_COMPONENTS = 4000, 200, 16
_FEWEST_RETURNS, _MOST_RETURNS = 20, 500
# A slow simulator must not hold up its report for longer than these seconds. The first returns
# may have to wait for the compiler.
_SAMPLING_SECONDS, _PLAYING_SECONDS, _STARTING_SECONDS = 1.5, 3.0, 12.0


def write_report(
    tuning: Solution,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    unit: str = "",
    command: str | None = None,
    problem: Any = None,
) -> None:
    """Write a page that opens with the decision, and goes on to the evidence.

    Parameters
    ----------
    tuning
        The result of `solve`, `tune` or `search_discount`.
    title
        The heading of the page, such as "Pump maintenance".
    unit
        The unit of the rewards or costs, such as "EUR", "$" or "hours".
    command
        The command that repeats the job, to be shown at the foot of the page.
    problem
        The problem that was solved. With it the page also shows where the policy differs from
        current practice, the spread of returns, and on a model why each action is chosen.
    """
    from nearsight.report.html import write_page

    if not isinstance(result := tuning, Solution):
        raise InputError(
            "write_report takes the result of solve, tune or search_discount, "
            f"not a {type(result).__name__}"
        )
    if title is None:
        title = "Search results" if isinstance(result, Tuning) else "The policy found"
    problem = None if problem is None else checked_problem(problem)
    changes = changes_of(result, result.policy, result.current_policy, problem)
    report = with_evidence(Report(result, Medium.PAGE, unit, problem, changes=changes))
    with written_atomically(path) as draft:
        write_page(report.sections(), draft, title=title, command=command)


def with_evidence(report: Report) -> Report:
    """Explain the policy on a model, play it on a simulator, or apply it to a log's states."""
    found: Any = report.result
    problem, policy = report.problem, found.policy
    if policy is None or found.score is None:
        return report
    # Margins count steps, so they do not hold where steps take different times.
    if isinstance(problem, Model) and (found.horizon or not problem.duration):
        try:
            why = report.why or explain_policy(problem, policy, found._objective)
        except SolverError as error:
            note(f"the report leaves out the margins and the spread of returns: {error}")
            return report
        # From expected rewards alone, the spread would leave out most of the luck.
        spread = model_spread(why) if problem.outcomes else None
        return replace(report, why=why, spread=None if spread and spread.mean_rewards else spread)
    if isinstance(problem, Simulator):
        problem = replace(problem, max_steps=found.horizon or problem.max_steps)
        spread = _played_spread(problem, policy, found)
        return replace(report, visited=_played_grids(problem, policy), spread=spread)
    if isinstance(problem, Log) and not isinstance(policy, TabularPolicy):
        return replace(report, visited=_logged_grids(problem, policy))
    return report


def changes_of(
    result: Solution | Comparison, new: Policy | None, current: Policy | None, problem: Any
) -> Changes | None:
    """Find where the new policy differs from current practice, if both can be asked."""
    if new is None or result.improvement is None:
        return None
    # A policy may lack a state that only the other one meets, or have no defined return.
    with suppress(InputError, SolverError):
        if isinstance(problem, Model) and current is not None:
            return model_changes(problem, new, current, result._objective, result.improvement.mean)
        if isinstance(problem, Simulator) and current is not None and not result.horizon:
            return _played_changes(problem, new, current)
        if isinstance(problem, Log) and not result.horizon:
            return _logged_changes(problem, new, current)
    return None


class _Choice(NamedTuple):
    """What a policy saw, the action that it took, and the action that another would have taken."""

    seen: Label
    action: Label
    alternative: Label = None


def _played_choices(
    simulator: Simulator, played: Policy, asked: Policy | None = None
) -> tuple[list[_Choice], tuple[str, ...]]:
    """Play briefly. Return the choices and the states' components, if those can be shown."""
    from nearsight.simulation.play import transitions

    def record(state: Any) -> Any:
        return deepcopy(simulator.observe(state) if simulator.observe else state)

    play = transitions(
        simulator, played, max_steps=_SAMPLED_EPISODE, record=record, records_destinations=False
    )
    choices, deadline = [], np.inf
    for transition in islice(play, _SAMPLED_STATES):
        seen = transition.origin
        parts = _flattened(observed(seen))
        is_plain = all(isinstance(part, int | float | str | Enum) for part in parts)
        if not (is_plain and 0 < len(parts) <= _MOST_COMPONENTS):
            return [], ()
        alternative = None if asked is None else state_label(asked.action(seen))
        label = parts if len(parts) > 1 else parts[0]
        choices.append(_Choice(label, state_label(transition.action), alternative))
        if time.monotonic() > (deadline := min(deadline, time.monotonic() + _SAMPLING_SECONDS)):
            break
    return choices, StateCodec(seen[0] if has_mask(seen) else seen).names


def _flattened(label: Label) -> tuple[Label, ...]:
    if isinstance(label, tuple) or is_dataclass(label):
        return tuple(leaf for part in parts_of(label) for leaf in _flattened(part))
    return (label,)


def _played_grids(simulator: Simulator, policy: Policy) -> list[StateGrid]:
    """Return one grid, or one for each number of an action that has several."""
    choices, components = _played_choices(simulator, policy)
    if not choices:
        return []
    parts = components_of(split_states(label_array([one.seen for one in choices]), components))
    actions = {"action": label_array([one.action for one in choices])}
    if not has_listed_actions(simulator) and isinstance(choices[0].action, tuple):
        numbers = zip(*(_flattened(one.action) for one in choices), strict=True)
        actions = {f"action_{at}": label_array(list(one)) for at, one in enumerate(numbers)}
    return [StateGrid(parts, action, is_sample=True) for action in components_of(actions)]


def _played_changes(simulator: Simulator, new: Policy, current: Policy) -> Changes | None:
    choices, components = _played_choices(simulator, current, new)
    counts = Counter(one for one in choices if one.action != one.alternative)
    if not counts:
        return None
    return Changes(
        states=label_array([one.seen for one in counts]),
        components=components,
        today=label_array([one.action for one in counts]),
        new=label_array([one.alternative for one in counts]),
        shares=np.array(list(counts.values())) / len(choices),
    )


def _logged_grids(log: Log, policy: Policy) -> list[StateGrid]:
    if log.states is not None or log.origins.shape[1] > _MOST_COMPONENTS:
        return []
    vectors = log.origins[:: max(1, len(log) // _SAMPLED_STATES)]
    names = log.components or [f"state_{index}" for index in range(vectors.shape[1])]
    parts = components_of(dict(zip(names, vectors.T, strict=True)))
    action = Component.of("action", label_array(policy.actions(vectors)))
    return [StateGrid(parts, action, is_sample=True)]


def _logged_changes(log: Log, new: Policy, current: Policy | None) -> Changes | None:
    """Without a rule for current practice, list each recorded action that would be replaced."""
    if log.states is None:
        return None
    n_actions = len(log.actions)
    pairs, counts = np.unique(
        log.origins.astype(np.int64) * n_actions + log.choices, return_counts=True
    )
    origins, today = pairs // n_actions, log.actions[pairs % n_actions]
    if current is not None:
        origins, counts = np.unique(log.origins, return_counts=True)
        today = label_array(current.actions(log.states[origins].tolist()))
    chosen = label_array(new.actions(log.states[origins].tolist()))
    differs = today.astype(object) != chosen.astype(object)
    return Changes(
        states=log.states[origins[differs]],
        components=log.components,
        today=today[differs],
        new=chosen[differs],
        shares=counts[differs] / counts.sum(),
    )


def _played_spread(simulator: Simulator, policy: Policy, found: Solution) -> Spread | None:
    from nearsight.simulation.checker import with_measures_found
    from nearsight.simulation.scoring import sampled_returns

    if simulator.steady_endings:  # One such episode can last for days.
        return None
    if simulator.duration is not None:
        simulator = with_measures_found(simulator, ())
    started = time.monotonic()
    returns: list[float] = []

    def stop_when_late(*_: object) -> None:
        if time.monotonic() - started > (_PLAYING_SECONDS if returns else _STARTING_SECONDS):
            raise TimeoutError

    run = Run.planned(
        discount=found._objective, planning_discount=found.discount, progress=stop_when_late
    )
    with suppress(TimeoutError):
        # What was added before the time ran out stays in the list.
        returns += islice(sampled_returns(simulator, policy, run, window=WINDOW), _MOST_RETURNS)
    if len(returns) < _FEWEST_RETURNS:
        return None
    return Spread(np.array(returns), WINDOW if found.average else None)
