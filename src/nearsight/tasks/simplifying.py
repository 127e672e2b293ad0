"""From any policy to a small decision tree that earns about as much.

A tree is fitted to the states that the policy visits, each weighed by what a wrong action costs
there, and again with the states that the tree itself visits, as in VIPER (Bastani and others,
2018). Last, its numbers are tuned by its true score.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from nearsight.analysis.changes import rows_by_step
from nearsight.analysis.explanations import valued_policy
from nearsight.core.aliases import Floats, Ints, Label, State
from nearsight.core.errors import InputError, SolverError
from nearsight.core.measures import Limit
from nearsight.core.notes import note
from nearsight.core.policy import (
    NO_ACTION,
    FunctionPolicy,
    Layout,
    Policy,
    TabularPolicy,
    rows_of_policy,
)
from nearsight.core.results import Score
from nearsight.core.schedule import ScheduledPolicy, schedule_of
from nearsight.core.simulator import Simulator, action_labels, has_listed_actions
from nearsight.core.solver import Run, child_seed, no_progress
from nearsight.core.states import StateCodec, state_label, state_like
from nearsight.core.statistics import slack
from nearsight.core.streams import GOING_ON
from nearsight.jit.generators import new_generator
from nearsight.learners.actor_critic.actor import observer
from nearsight.learners.actor_critic.controls import controls_of
from nearsight.learners.actor_critic.policy import has_limits
from nearsight.learners.trees.growing import Grower, Sample, thinned
from nearsight.learners.trees.policy import TreePolicy, action_points, offered_by
from nearsight.learners.trees.tree import Inputs, Node, cell_names, cells_of, count_leaves, variants
from nearsight.simulation import scoring
from nearsight.simulation.estimators import Effort, episode_limit, estimator
from nearsight.simulation.greedy import GreedyPolicy
from nearsight.simulation.horizon import cut_at_horizon
from nearsight.simulation.lookahead import EVERY_ACTION, Learning, Visitor
from nearsight.simulation.lookahead_kernels import CHANCE, GOES_ON, HEAD, REWARD, SLOT
from nearsight.simulation.play import SAMPLED_EPISODE_STEPS, policy_streams, transitions
from nearsight.tasks.registry import new_task
from nearsight.tasks.small_simulators import listed_model
from nearsight.tasks.task import Task

_ROUNDS, _PAIRINGS, _MOST_ROWS, _MOST_CELLS = 3, 10, 2500, 256
# A round's play ends after so many steps, or once it has met so many different states.
_PLAYED_STEPS, _PLAYED_STATES = 15_000, 1500
# Trees are compared on the second number of steps each, and the first number of them are.
_COMPILED_TRIALS, _PLAIN_TRIALS = (150, 200_000), (20, 10_000)
# However short the time is, a tree is tried on so many steps.
_FEWEST_STEPS = 2000
_MODEL_TRIALS, _MODEL_WORK, _MOST_LISTED = 300, 3e7, 5000
# The share of the weight that a model's states have whether or not they are visited.
_UNVISITED = 0.002
# Shares of the score: what a leaf must earn, and what a tree that cannot be exported must.
_LEAF_PRICE, _OVERRULING_PRICE = 1e-4, 0.02
# A limit must be met by so many standard errors.
_MARGIN = 2.5
_SAMPLING, _TRYING = (0, 8, 0), (0, 8, 1)


class Original(ABC):
    """A policy on its problem: where it goes, what other actions lose, and what a tree earns.

    Attributes
    ----------
    offer
        Says what the actions are, and which of them a state allows.
    trials
        How many trees it is worth scoring.
    """

    inputs: Inputs
    trials: int

    def __init__(self, task: Task, policy: Policy, run: Run, offer: Simulator) -> None:
        self.task, self.policy, self.run, self.offer = task, policy, run, offer
        self.points = action_points(offer)
        self.rng = np.random.default_rng(child_seed(run.seed, *_SAMPLING))

    def tree(self, root: Node) -> TreePolicy:
        return TreePolicy(root, self.inputs, self.offer)

    def played(self, tree: TreePolicy) -> Policy:
        """Return a tree in the form that is quickest to score."""
        return tree

    @abstractmethod
    def sample(self, policy: Policy) -> Sample:
        """Return states that a policy visits, with the original's view of them."""

    @abstractmethod
    def score(self, policy: Policy) -> Score:
        """Score a policy, always on the same random numbers."""

    @abstractmethod
    def is_overruled(self, tree: TreePolicy) -> bool:
        """Whether a tree chooses a forbidden action in a state that it visits."""


def original_of(task: Task, policy: Policy, run: Run) -> Original:
    """Work on a model where there is one, or where a simulator is quick to list."""
    if not isinstance(simulator := task.problem, Simulator):
        return _OnModel(task, policy, run)
    is_table = isinstance(policy, TabularPolicy)
    is_quick = is_table or not (task.objective.steps or isinstance(policy, GreedyPolicy))
    is_listable = is_quick and has_listed_actions(simulator) and simulator.explicit_states
    if is_listable and (model := listed_model(simulator, run, _MOST_LISTED)):
        example = simulator.reset(new_generator(0))
        by_label = FunctionPolicy(lambda label: policy.action(state_like(example, label)))
        with suppress(InputError):  # A rule may have no action for states that it never visits.
            exact = new_task(model, task.objective).opened()
            own = replace(run, objective=replace(exact.objective, limits=run.objective.limits))
            found = _OnModel(exact, policy if is_table else by_label, own, simulator)
            note(f"the simulator has only {model.n_states:,} states, so the scores are exact")
            return found
    return _OnSimulator(task, policy, run)


def simplest_tree(original: Original, max_leaves: int) -> TreePolicy:
    """Return the tree whose score is nearest the original's, or the best within any limits."""
    run, rng, offer = original.run, original.rng, original.offer
    limits, target = run.objective.limits, original.score(original.policy).mean
    if not math.isfinite(target):
        raise InputError("the policy has no finite score, so there is none for a tree to match")

    size, sample, rounds = abs(target) or 1.0, original.sample(original.policy), []
    for number in range(_ROUNDS):
        run.progress("growing the tree", number / _ROUNDS)
        grower = Grower(sample, len(original.inputs.names), offer)
        rounds.append(grower.trees(max_leaves, rng))
        if number + 1 < _ROUNDS:
            with suppress(InputError, SolverError):
                visited = original.sample(original.played(original.tree(rounds[-1][0])))
                sample = sample.joined(visited, _MOST_ROWS, rng)

    @cache
    def forbidden(root: Node) -> float:
        return float(sample.weights @ original.tree(root).vectors(sample.numbers, sample.limits)[1])

    @cache
    def merit(root: Node) -> tuple[float, float]:
        try:
            score = original.score(original.played(original.tree(root)))
        except (InputError, SolverError):  # Its total may not be defined.
            return -math.inf, -math.inf
        # To earn more than the original, a tree might give up something that the reward omits.
        gain = score.mean - target if limits else -abs(score.mean - target)
        gain -= size * (
            _LEAF_PRICE * count_leaves(root) + _OVERRULING_PRICE * bool(forbidden(root))
        )
        is_known = score.abandoned_after is None and gain < math.inf
        return -shortfall(score, limits, _MARGIN), gain if is_known else -math.inf

    # A limit cuts across the trees, so that the best start need not lead to the best end.
    starts = [max(same_size, key=merit) for same_size in zip(*rounds, strict=True)]
    starts = list(dict.fromkeys(starts)) if limits else [max(starts, key=merit)]
    tuned = [_tuned(one, grower.moves, merit, forbidden, original) for one in starts]
    tree = original.tree(max(tuned, key=merit))
    return replace(tree, is_overruled=original.is_overruled(tree))


def shortfall(score: Score, limits: Sequence[Limit], margin: float) -> float:
    """Total the shares by which a score is not so many standard errors within the limits."""
    wanted = ((one, margin * (score.measures[one.name].stderr or 0.0)) for one in limits)
    return sum(max(least - slack(limit, score), 0.0) / limit.size for limit, least in wanted)


def _tuned(
    root: Node, moves: Any, merit: Any, forbidden: Callable[[Node], float], original: Original
) -> Node:
    """Take any change of one number that helps, and failing that any change of two."""
    tried, rng = {root}, original.rng

    def neighbours(node: Node) -> list[Node]:
        near = list(variants(node, moves))
        return [near[at] for at in rng.permutation(len(near))]

    while True:
        singles, most = neighbours(root), forbidden(root)
        pairs = (pair for _ in range(_PAIRINGS) for one in singles for pair in neighbours(one)[:2])
        for rival in chain(singles, pairs):
            if len(tried) > original.trials or not original.run.seconds_left:
                return root
            if rival not in tried and forbidden(rival) <= most:
                tried.add(rival)
                original.run.progress("tuning the tree", len(tried) / (original.trials + 1))
                if merit(rival) > merit(root):
                    root = rival
                    break
        else:
            return root


def _checked_names(names: Sequence[str]) -> Sequence[str]:
    if len(names) > _MOST_CELLS:
        raise InputError(
            f"a state holds {len(names):,} numbers, and a tree takes up to {_MOST_CELLS}; give the "
            "simulator an observe that returns the few that matter"
        )
    return names


class _OnModel(Original):
    """Regrets and scores are exact. Arrays over states leave out those with no action."""

    def __init__(
        self, task: Task, policy: Policy, run: Run, simulator: Simulator | None = None
    ) -> None:
        self._model = model = task.problem
        labels = list(action_labels(simulator)) if simulator else model.actions.tolist()
        offer, masks = offered_by(model, labels)
        super().__init__(task, policy, run, simulator or offer)
        self._labels, self._acting = np.fromiter(labels, object), np.flatnonzero(masks.any(axis=1))
        places = {label: at for at, label in enumerate(labels)}
        choices = np.array([*(places[one] for one in model.actions.tolist()), NO_ACTION])
        self._row_choices, self._masks = choices[model.row_actions], masks[self._acting]
        self._objective = replace(task.objective, minimize=False)
        self._steps = task.objective.steps or 1
        self._rows = self._rows_of(policy)

        states = model.states[self._acting].tolist()
        cells = list(map(cells_of, states))
        names = cell_names(states, model.components)
        actions = self._row_choices[self._rows[0][self._acting]].tolist()
        self.inputs = Inputs.of(_checked_names(names), cells, actions)
        self._numbers = self.inputs.numbers(cells)
        work = (
            (model.transitions.nnz + model.n_rows)
            * (1 + len(model.measures))
            * max(self._steps / 20, 1)
        )
        self.trials = int(min(_MODEL_WORK / work, _MODEL_TRIALS))

    def played(self, tree: TreePolicy) -> Policy:
        model = self._model

        def choices_at(step: int) -> Ints:
            choices = np.full(model.n_states, NO_ACTION, np.int32)
            choices[self._acting] = tree.vectors(self._inputs_at(step), self._masks)[0][:, 0]
            return choices

        if tree.uses_step and self._steps > 1:
            schedule = schedule_of(choices_at, self._steps, len(self._labels))
            return ScheduledPolicy(model.states, self._labels, schedule)
        is_same = self._labels.tolist() == model.actions.tolist()
        labels = model.actions if is_same else self._labels
        return TabularPolicy(model.states, labels, choices_at(0), Layout.of(model))

    def score(self, policy: Policy) -> Score:
        """A trial leaves out the measures, which only limits need."""
        run = self.run if self.run.objective.limits else replace(self.run, role="trial")
        return self.task.score(policy, run)

    def is_overruled(self, tree: TreePolicy) -> bool:
        return any(
            tree.vectors(self._inputs_at(step), self._masks)[1][time > 0].any()
            for step, time in enumerate(self._times(self.played(tree)))
        )

    def sample(self, policy: Policy) -> Sample:
        times, first_row = np.array(self._times(policy)), self._model.first_row
        shares = times / (times.sum() or 1.0) + _UNVISITED / times.size
        kept, weights = thinned(shares.ravel(), _MOST_ROWS, self.rng)
        steps, places = np.divmod(kept, len(self._acting))
        states, numbers = self._acting[places], self._numbers[places]
        numbers[:, len(self.inputs.names)] = steps
        own = np.array([self._rows[step][state] for step, state in zip(steps, states, strict=True)])
        regrets = np.zeros((len(kept), 0 if self.run.objective.limits else len(self._labels)))
        for step, values in self._row_values() if regrets.size else ():
            for at in np.flatnonzero(steps == step):
                rows = slice(first_row[states[at]], first_row[states[at] + 1])
                regrets[at, self._row_choices[rows]] = _regrets(values[rows], values[own[at]])
        limits = self._masks[places].astype(float)
        return Sample(numbers, weights, limits, self.points[self._row_choices[own]], regrets)

    def _inputs_at(self, step: int) -> Floats:
        self._numbers[:, len(self.inputs.names)] = step
        return self._numbers

    def _rows_of(self, policy: Policy) -> Sequence[Any]:
        if self._objective.steps:
            return rows_by_step(self._model, policy, self._steps)
        return [rows_of_policy(self._model, policy)]

    def _times(self, policy: Policy) -> list[Floats]:
        """Return the time spent in each state, at each step of a horizon or else in all."""
        model, objective = self._model, self._objective
        if not objective.steps:
            return [
                valued_policy(model, policy, objective, 0, self.run.jobs).time_spent()[self._acting]
            ]
        times, weights = [], model.start
        for rows in self._rows_of(policy):
            times.append(weights[self._acting])
            weights = objective.discount * (times[-1] @ model.transitions[rows[self._acting]])
        return times

    def _row_values(self) -> Iterator[tuple[int, Floats]]:
        """Yield each step with the value of playing each row, and then the original."""
        model, objective = self._model, self._objective
        if not objective.steps:
            yield 0, valued_policy(model, self.policy, objective, 0, self.run.jobs).row_values
            return
        final = objective.final_rewards
        values = np.where(model.terminal, 0.0, 0.0 if final is None else final)
        for step, rows in reversed(list(enumerate(self._rows))):
            row_values: Any = model.rewards + objective.discount * (model.transitions @ values)
            yield step, row_values
            values = np.where(rows == NO_ACTION, 0.0, row_values[rows])


def _regrets(values: Any, own: float) -> Floats:
    """An action that would do better counts too, since the tree is to be like the original."""
    with np.errstate(invalid="ignore"):
        return np.where(values == own, 0.0, np.abs(values - own))


class Visit(NamedTuple):
    """What a policy was shown, the cells that a tree sees, the limits, and what it did."""

    seen: State
    cells: tuple[Label, ...]
    limits: Floats
    step: int
    action: Any


def visits(simulator: Simulator, policy: Policy, run: Run, seed: int) -> list[tuple[Visit, float]]:
    """Play for a while. Return the different states, each with its share of the discounted time."""
    controls, observe, objective = controls_of(simulator), observer(simulator), run.objective

    def record(state: State) -> tuple[State, tuple[Label, ...], Floats]:
        controls.write_limits(state, limits := controls.limits[None].copy(), 0)
        seen = StateCodec.copy(simulator.observe(state) if simulator.observe else state)
        return seen, cells_of(observe(state)), limits[0]

    length = episode_limit(simulator, objective, 0.05) or SAMPLED_EPISODE_STEPS
    played = transitions(
        cut_at_horizon(simulator, objective),
        policy,
        seed=seed,
        max_steps=length,
        record=record,
        records_destinations=False,
    )
    found, time, step = {}, defaultdict[Any, float](float), 0
    for transition in islice(played, _PLAYED_STEPS):
        visit = Visit(*transition.origin, step, transition.action)  # type: ignore[call-arg]
        found[key := (visit.cells, visit.limits.tobytes(), objective.steps and step)] = visit
        time[key] += 1 if simulator.duration else objective.discount**step
        step = step + 1 if transition.ending == GOING_ON else 0
        run.progress("playing", len(found) / _PLAYED_STATES / 3)
        if len(found) >= _PLAYED_STATES * (1 if step == 0 else 3):
            break
    total = sum(time.values())
    return [(found[key], time[key] / total) for key in sorted(time, key=lambda key: -time[key])]


class _OnSimulator(Original):
    """Regrets are known if the policy looks ahead by values. Scores come from play."""

    def __init__(self, task: Task, policy: Policy, run: Run) -> None:
        super().__init__(task, policy, run, simulator := task.problem)
        self._controls = controls_of(simulator)
        names = _checked_names(cell_names([observer(simulator)(simulator.reset(new_generator(0)))]))
        stream = policy_streams(simulator, policy, max_steps=simulator.max_steps)(0)
        is_compiled = getattr(stream, "is_compiled", False)
        self.trials, steps = _COMPILED_TRIALS if is_compiled else _PLAIN_TRIALS
        affordable = scoring.affordable_steps(simulator, [policy], run) / (2 * self.trials)
        brief = int(min(max(affordable, _FEWEST_STEPS), steps))
        self._effort = Effort(steps=brief, patience=steps, faded=scoring.FADED)
        self._own = self._visits(policy)
        cells, actions = zip(
            *((one.cells, state_label(one.action)) for one, _ in self._own), strict=True
        )
        self.inputs = Inputs.of(names, cells, actions)

    def _visits(self, policy: Policy) -> list[tuple[Visit, float]]:
        return visits(self.offer, policy, self.run, int(self.rng.integers(2**62)))

    def score(self, policy: Policy) -> Score:
        run = replace(self.run, seed=child_seed(self.run.seed, *_TRYING), progress=no_progress)
        played = estimator(self.offer, policy, self._effort, run, paired=True)
        played.extend(played.first_size(), no_progress)
        return played.score()

    def is_overruled(self, tree: TreePolicy) -> bool:
        if not has_limits(self.offer) and not len(self.points):
            return False
        seen = [visit for visit, _ in self._visits(tree)]
        vectors, changed = tree.vectors(self._numbers(seen), np.array([one.limits for one in seen]))
        taken = np.array([self._controls.encode(one.action) for one in seen])
        return bool(changed.any() or not np.allclose(vectors, taken, atol=1e-6))

    def sample(self, policy: Policy) -> Sample:
        rule, rows = self.policy._rule(), []
        for visit, share in self._own if policy is self.policy else self._visits(policy):
            with suppress(InputError):  # A table may lack a state that only the tree visits.
                amounts = self._controls.encode(rule(visit.seen, visit.step))
                regrets = self._regrets(visit.seen, int(amounts[0])) if self._visitor else ()
                amounts = self.points[int(amounts[0])] if len(self.points) else amounts
                rows.append((visit, share, visit.limits, amounts, regrets))
        seen, *columns = zip(*rows, strict=True)
        return Sample(self._numbers(seen), *map(np.array, columns))

    def _numbers(self, seen: Sequence[Visit]) -> Floats:
        steps = [one.step for one in seen] if self.run.objective.steps else 0
        return self.inputs.numbers([one.cells for one in seen], steps)

    @cached_property
    def _visitor(self) -> Visitor | None:
        policy = self.policy
        if (
            isinstance(policy, GreedyPolicy)
            and policy._player(self.offer)
            and not self.run.objective.limits
        ):
            return Visitor(policy.play(Learning(logged=1.0), self.offer))
        return None

    def _regrets(self, state: State, choice: int) -> Floats:
        policy: Any = self.policy
        rows, count = self._visitor.log(state, EVERY_ACTION)[1:], len(self.points)  # type: ignore[union-attr]
        later = np.where(rows[:, GOES_ON], policy.values(rows[:, HEAD:]), 0.0)
        worth = rows[:, CHANCE] * (rows[:, REWARD] + policy.lookahead_weight * later)
        values = np.bincount(rows[:, SLOT].astype(int), worth, count)
        return _regrets(values, values[choice])
