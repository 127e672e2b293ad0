"""An environment's table, start and masks, held against how it really plays."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.model import Model
from nearsight.core.notes import keeps_notes, note
from nearsight.core.states import observed
from nearsight.environments.adapter import Adapter, layers
from nearsight.environments.spaces import is_discrete, values_of
from nearsight.environments.tables import table_moves
from nearsight.learners.counted_model import NoveltySeeker
from nearsight.models.assembly import Transitions

_STEPS_A_PAIR, _FEWEST_STEPS, _MOST_STEPS = 8, 5000, 50_000
_LONGEST_EPISODE = 1000
_HUNTS, _HUNTING_DISCOUNT, _SWEEPS, _MOST_BACKUPS = 5, 0.99, 200, 20_000_000
_FEW_RESETS, _MANY_RESETS = 300, 20_000
# A true table is doubted less often than once in this many checks.
_ODDS = 1e6
# The strengths of the priors under which other probabilities are tried.
_CONCENTRATIONS = (2, 20, 200)


def published_model(env: Adapter, *, is_trusted: bool) -> Model | str:
    """Return the model in the environment's table, or the reason not to believe it."""
    core = layers(env.env)[-1]
    spaces = (core.observation_space, core.action_space)
    shown = (env.attribute("observation_space"), env.attribute("action_space"))
    if not all(map(is_discrete, shown)) or [*map(values_of, shown)] != [*map(values_of, spaces)]:
        if not is_trusted:
            return "its wrappers change the observations or the actions"
        env = Adapter(core)
    states, actions = (np.array(values_of(space)) for space in spaces)
    try:
        moves = table_moves(core.P, states, actions, is_whole=not env.is_masked)
    except InputError as error:
        if is_trusted:
            raise
        return str(error)
    check = _TableCheck(env, moves)
    if (difference := check.difference()) and not is_trusted:
        return difference

    @keeps_notes
    def model() -> Model:
        if difference:
            note(f"results hold for the table P, and not for the environment: {difference}")
        return _without_masked(moves, check.masks).model(start=_start_of(env, states))

    return model()


class _Outcome(NamedTuple):
    """`next_state` is None after an ending."""

    next_state: int | None
    reward: float

    def __str__(self) -> str:
        place = "ends" if self.next_state is None else f"leads to {self.next_state}"
        return f"{place} and pays {self.reward:g}"


class _TableCheck:
    """A short play of an environment, to compare each outcome with those that its table lists."""

    def __init__(self, env: Adapter, moves: Transitions) -> None:
        self.masks: dict[int, np.ndarray] = {}
        self._env, self._moves = env, moves
        sides = (moves.states[moves.origins].tolist(), moves.actions[moves.choices].tolist())
        self._pairs = list(zip(*sides, strict=True))
        self._rewards = np.asarray(moves.rewards)
        reached = moves.states[moves.destinations]
        self._outcomes = list(map(_outcome, reached, self._rewards, moves.ends))
        self._listed: dict[tuple[int, int], dict[_Outcome, float]] = {}
        for pair, outcome, chance in zip(
            self._pairs, self._outcomes, moves.probabilities, strict=True
        ):
            if chance > 0:
                self._listed.setdefault(pair, defaultdict(float))[outcome] += chance
        self._seen: dict[tuple[int, int], Counter[_Outcome]] = defaultdict(Counter)
        self._seeker = NoveltySeeker()

    def difference(self) -> str | None:
        """Try every pair within reach, then hunt for the rare rewards. Say what differs."""
        self._env.restart(0)
        steps = min(max(_STEPS_A_PAIR * len(self._listed), _FEWEST_STEPS), _MOST_STEPS)
        found = self._play(steps, {})
        for _ in range(_HUNTS):
            if found or not (plan := self._plan_for_unseen_rewards()):
                break
            found = self._play(_LONGEST_EPISODE, plan)
        tallies = (
            ([seen[outcome] for outcome in listed], list(listed.values()))
            for pair, seen in self._seen.items()
            if len(listed := self._listed[pair]) > 1
        )
        if not found and _are_unlikely(tallies):
            return "its outcomes come with other frequencies than P gives them"
        return found

    def _play(self, steps: int, plan: dict[int, int]) -> str | None:
        env, actions, age = self._env, self._moves.actions.tolist(), _LONGEST_EPISODE
        for _ in range(steps):
            if age >= _LONGEST_EPISODE:
                shown, age = env.restart(None), 0
            state: Any = observed(shown)
            options = actions
            if env.is_masked:
                mask = shown[1]
                if self.masks.setdefault(state, mask).tobytes() != mask.tobytes():
                    return f"the mask of actions in state {state} changes from time to time"
                options = list(compress(actions, mask))
            if not (options := [action for action in options if (state, action) in self._listed]):
                age = _LONGEST_EPISODE
                continue
            action = self._seeker.choose(state, options)
            action = plan[state] if plan.get(state) in options else action
            shown, reward, terminated, truncated, _ = env.step(shown, action, None)
            reached = observed(shown)
            played, listed = _outcome(reached, reward, terminated), self._listed[state, action]
            if (outcome := played if played in listed else _near(played, listed)) is None:
                told = min(listed, key=lambda one: one.next_state != played.next_state)
                return f"in state {state}, action {action} {played}, where by P it {told}"
            self._seen[state, action][outcome] += 1
            self._seeker.learn(state, action, reached, ended=terminated)
            age = _LONGEST_EPISODE if terminated or truncated else age + 1
        return None

    def _plan_for_unseen_rewards(self) -> dict[int, int]:
        """Head for the outcomes that pay something unusual and were not met, such as a far goal."""
        moves, (kinds, counts) = self._moves, np.unique(self._rewards, return_counts=True)
        met = {(pair, outcome) for pair, seen in self._seen.items() for outcome in seen}
        unseen = np.array([key not in met for key in zip(self._pairs, self._outcomes, strict=True)])
        wanted = unseen & (self._rewards != kinds[counts.argmax()])
        shape = len(moves.states), len(moves.actions)
        rows, values = moves.origins * shape[1] + moves.choices, np.zeros(shape[0])
        for _ in range(min(_SWEEPS, 1 + _MOST_BACKUPS // len(rows))):
            ahead = np.where(
                wanted, 1, _HUNTING_DISCOUNT * values[moves.destinations] * ~moves.ends
            )
            table = np.bincount(rows, moves.probabilities * ahead, shape[0] * shape[1]).reshape(
                shape
            )
            values = table.max(axis=1)
        best = zip(moves.states.tolist(), moves.actions[table.argmax(axis=1)].tolist(), strict=True)
        plan = dict(compress(best, values > 0))
        return plan if any(state in plan for state, _ in self._seen) else {}


def _without_masked(moves: Transitions, masks: dict[int, np.ndarray]) -> Transitions:
    """Drop the pairs that masks rule out, wherever a best policy could be tempted by them."""
    allowed = np.ones((len(moves.states), len(moves.actions)), bool)
    for state, mask in masks.items():
        allowed[state - moves.states[0]] = mask
    rewards, is_possible = np.asarray(moves.rewards), moves.probabilities > 0
    masked = ~allowed[moves.origins, moves.choices] & is_possible
    is_seen = np.isin(moves.states[moves.origins], list(masks))
    # Staying put, at a cost as high as any allowed action's, gains nothing.
    worst = rewards[~masked & is_seen].min(initial=0)
    is_futile = (
        (moves.destinations == moves.origins) & ~moves.ends & (rewards <= worst) & (worst < 0)
    )
    if is_futile[masked].all():
        return moves
    note("the actions that the environment masks were left out of its table")
    reached = np.unique(moves.destinations[is_seen & ~masked & ~moves.ends & is_possible])
    if unseen := [state for state in moves.states[reached].tolist() if state not in masks]:
        note(f"play never reached these states, so their masks are not known: {show(unseen)}")
    return replace(moves, rewards=np.where(masked, -np.inf, rewards))


def _start_of(env: Adapter, states: np.ndarray) -> Floats:
    """Return the distribution that the environment names, if `reset` bears it out."""
    env.restart(0)

    def tally(resets: int) -> np.ndarray:
        starts = [observed(env.restart(None)) - states[0] for _ in range(resets)]
        return np.bincount(starts, minlength=len(states))

    counts = tally(_FEW_RESETS)
    named = np.asarray(getattr(layers(env.env)[-1], "initial_state_distrib", ()), np.float64)
    if named.shape == counts.shape and _could_give(named, counts):
        return named
    if named.size:
        note("reset does not follow the environment's initial_state_distrib, which is not used")
    counts += tally(_MANY_RESETS if np.count_nonzero(counts) > 1 else 5 * _FEW_RESETS)
    even = (counts > 0) / np.count_nonzero(counts)
    is_even = _could_give(even, counts)
    if np.count_nonzero(counts) > 1:
        shape = (
            "even over the states seen" if is_even else "their frequencies, so it is an estimate"
        )
        note(f"the start is taken from {counts.sum():,} resets, as {shape}")
    return even if is_even else counts / counts.sum()


def _could_give(chances: Floats, counts: np.ndarray) -> bool:
    possible = chances > 0
    return not (counts[~possible].any() or _are_unlikely([(counts[possible], chances[possible])]))


def _are_unlikely(tallies: Iterable[tuple[Any, Any]]) -> bool:
    """Tell whether Dirichlet mixtures explain some counts far better than their probabilities do.

    Such a ratio of likelihoods is a martingale, so it holds however the pairs were chosen.
    """
    from scipy.special import gammaln

    strengths, ratios = np.array(_CONCENTRATIONS)[:, None], []
    for counts, chances in tallies:
        counts, chances = np.array(counts), np.array(chances) / np.sum(chances)
        priors = strengths * chances
        mixed = (gammaln(priors + counts) - gammaln(priors)).sum(axis=1)
        mixed -= (gammaln(strengths + counts.sum()) - gammaln(strengths))[:, 0]
        ratios.append(mixed - counts @ np.log(chances))
    if not ratios:
        return False
    together, alone = np.sum(ratios, axis=0).max(), np.max(ratios) - np.log(len(ratios))
    return bool(max(together, alone) > np.log(_ODDS * 2 * len(_CONCENTRATIONS)))


def _outcome(reached: Any, reward: Any, terminated: Any) -> _Outcome:
    return _Outcome(None if terminated else int(reached), float(reward))


def _near(outcome: _Outcome, listed: Iterable[_Outcome]) -> _Outcome | None:
    """Return the listed outcome that differs only by rounding to single precision, if any."""
    alike = (one for one in listed if one.next_state == outcome.next_state)
    return next((one for one in alike if np.isclose(one.reward, outcome.reward, 1e-6, 0)), None)
