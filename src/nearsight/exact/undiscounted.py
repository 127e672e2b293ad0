"""The best policy at discount 1, where loops may be free, lose for ever or gain for ever."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.policy import NO_ACTION
from nearsight.exact.backups import EPSILON, LAST_DIGITS, best_rows, is_small, row_advantages
from nearsight.exact.bellman import Bellman, Optimum, magnitude
from nearsight.exact.chains import Chain
from nearsight.exact.discounted import MAX_POLICIES, PLAIN_POLICIES
from nearsight.exact.evaluation import first_label, loop_trends
from nearsight.exact.graphs import (
    closed_classes,
    end_components,
    merge_free_loops,
    only_rows,
    rows_sure_to_end,
    rows_towards,
    steps_to_end,
    with_free_endings,
)

_PROOF_ROUNDS = 50
_POLICY_SWEEPS = 10


def solve_undiscounted(bellman: Bellman, method: str, tolerance: float) -> Optimum:
    """Maximise the total reward from every state."""
    if method == "auto" and not is_small(bellman.model):
        from nearsight.exact.components import solve_by_components

        if found := solve_by_components(bellman, tolerance):
            return found
    merged = merge_free_loops(bellman.model)
    rows, values, bound = _solve_around_traps(bellman.on(merged.model), method, tolerance)
    if bound is not None:
        bound += LAST_DIGITS * magnitude(values[np.isfinite(values)])
    return Optimum(merged.expand(rows), values[merged.groups], bound)


def _solve_around_traps(
    bellman: Bellman, method: str, tolerance: float
) -> tuple[Ints, Floats, float | None]:
    """Solve a model whose free loops are merged. Return rows, values and a bound on the loss.

    A state is trapped if every policy has some chance of never ending from it.
    """
    model = bellman.model
    safe = np.flatnonzero(rows_sure_to_end(model))
    if len(safe) == model.n_rows:
        best, bound = _best_ending_policy(bellman, method, tolerance)
        if bound is None:
            _all_loops_lose(bellman, ~model.terminal)
        return best.rows, best.values, bound
    freed = only_rows(model, safe)
    trapped = freed.terminal & ~model.terminal
    _all_loops_lose(bellman, ~model.terminal)  # A loop that gains has a refusal of its own.
    hopeless = model.start[trapped].any() and not model.start[~freed.terminal].any()
    if hopeless or not _all_loops_lose(bellman, trapped):
        raise InputError(
            f"at discount 1 state {first_label(model, trapped)!r} has no finite return: it can "
            "neither end nor avoid endless cost; use a discount below 1, or mark terminal states"
        )
    note(f"at discount 1 no policy avoids an endless loss from {show(model.states[trapped])}")
    rows, values = best_rows(model, model.rewards)[1], np.where(trapped, -np.inf, 0.0)
    if not len(safe):
        return rows, values, 0.0
    rest = solve_undiscounted(bellman.on(freed), method, tolerance)
    rows = np.where(rest.rows == NO_ACTION, rows, safe[rest.rows])
    return rows, values + rest.values, rest.loss_bound


def _all_loops_lose(bellman: Bellman, states: Bools) -> bool:
    """Say whether every loop among `states` is proven to lose. One that gains is refused.

    Only the rows of loops take part, so that no large reward elsewhere can hide a small gain.
    """
    model = bellman.model
    looping = np.flatnonzero(end_components(model, states[model.row_states])[1])
    if not (model.rewards[looping] > 0).any():
        return True
    loops = only_rows(model, looping)
    stoppable = with_free_endings(loops, ~loops.terminal)
    return _best_ending_policy(bellman.on(stoppable), "auto", 0.0)[1] is not None


@dataclass(frozen=True, eq=False)
class EndingPolicy:
    """A policy that ends, its values, and how much each row would gain on them, give or take."""

    rows: Ints
    chain: Chain
    values: Floats
    gains: Floats
    errors: Floats


def _best_ending_policy(
    bellman: Bellman, method: str, tolerance: float
) -> tuple[EndingPolicy, float | None]:
    """Return the best policy that ends, and a bound on its loss where one can be proven.

    Every state must be able to end.
    """
    bellman.counter.use("policy-iteration" if method == "auto" else method)
    model = bellman.model
    policy = evaluated(bellman, _ending_rows(model), None)
    # A large model can have endless tiny improvements, so chase them only if the proof asks.
    least_gains = [0.0] if is_small(model) else [tolerance / 1e3, tolerance / 1e6, 0.0]
    for least_gain in least_gains:
        policy, at_rest = _iterate(bellman, policy, method, least_gain)
        bound = prove_loss(bellman, policy)
        if not at_rest:
            return policy, math.inf if bound is None else bound
        if bound is not None and bound <= tolerance:
            break
    return policy, bound


def _iterate(
    bellman: Bellman, current: EndingPolicy, method: str, least_gain: float
) -> tuple[EndingPolicy, bool]:
    """Run policy iteration, and say whether it came to rest.

    Sweeps alone prove nothing at discount 1, so `method` only says how to look further ahead
    between one exact evaluation and the next.
    """
    model = bellman.model
    for policies in range(MAX_POLICIES):
        rows = _improved(model, current, least_gain)
        if np.array_equal(rows, current.rows):
            return current, True
        dense = method == "auto" and is_small(model) and policies < PLAIN_POLICIES
        if not (dense or method == "policy-iteration"):
            ahead = _swept(bellman, current.values.copy(), method)
            leap = _kept_ending(model, bellman.greedy(ahead, 1.0)[1], current.rows)
            following = evaluated(bellman, leap, ahead)
            if _is_clearly_better(following.values, current.values):
                current = following
                continue
        rows = _kept_ending(model, rows, current.rows)
        if np.array_equal(rows, current.rows):
            return current, True
        current = evaluated(bellman, rows, current.values)
    return current, False


def prove_loss(bellman: Bellman, policy: EndingPolicy) -> float | None:
    """Bound the loss of a policy, or return None if near-best rows can loop for ever.

    Take any `steps` and a `rate` for which no row gains more than `rate` times the steps that it
    uses up. Then ``values + rate * steps`` is its own upper bound under every row, and so bounds
    the optimum. The longest expected episodes among near-best rows are such steps.
    """
    model, rows, chain = bellman.model, policy.rows, policy.chain
    gains, played = policy.gains + policy.errors, rows[rows != NO_ACTION]
    overstated = None
    for _ in range(_PROOF_ROUNDS):
        bellman.counter.count()
        steps = chain.rough_total((~model.terminal).astype(float), 0.05)
        changes, error = _expected_changes(bellman, steps)
        used = -changes - error
        if overstated is None:
            if (used[played] <= 0).any():
                return None
            shortfalls = (policy.errors - policy.gains)[played] / used[played]
            overstated = shortfalls.max(initial=0.0) * steps.max()
        advancing = used >= 0.25
        rate = (gains[advancing] / used[advancing]).max(initial=0.0)
        delaying = ~advancing & (gains > rate * used)
        if not delaying.any():
            return float((overstated + rate * steps.max()) * (1 + 8 * EPSILON))
        slowest, slower = best_rows(model, np.where(delaying, -used, -np.inf))
        rows = np.where(np.isfinite(slowest), slower, rows)
        chain = Chain.of(model, rows, 1.0, bellman.jobs)
        if (closed_classes(chain.moves, chain.endings) >= 0).any():
            break
    return None


def _ending_rows(model: Model) -> Ints:
    """Return a policy that ends from every state."""
    every_row = np.ones(model.n_rows, bool)
    return rows_towards(model, steps_to_end(model, every_row) + ~model.terminal, every_row)


def _swept(bellman: Bellman, values: Floats, method: str) -> Floats:
    """Raise a policy's values by sweeps that cost about as much as an exact evaluation."""
    for sweep in range(max(16, 2 * math.isqrt(len(values)))):
        if method in ("auto", "gauss-seidel"):
            bellman.counter.use("gauss-seidel")
            change, _ = bellman.sweep(values, backwards=sweep % 2 == 1)
        else:
            bellman.counter.count()
            before, (values, rows) = values, bellman.greedy(values, 1.0)
            change = magnitude(values - before)
            if method == "modified-policy-iteration":
                chain = Chain.of(bellman.model, rows, 1.0)
                for _ in range(_POLICY_SWEEPS):
                    values = chain.rewards + chain.moves @ values
        if change <= 4 * EPSILON * magnitude(values):
            break
    return values


def evaluated(bellman: Bellman, rows: Ints, guess: Floats | None) -> EndingPolicy:
    """Evaluate twice, the second time only what the first left over, for twice the digits."""
    model = bellman.model
    bellman.counter.count()
    chain = Chain.of(model, rows, 1.0, bellman.jobs)
    values = chain.values(guess)
    gains, errors = row_advantages(model, model.rewards, values, 1.0)
    correction = chain.rough_total(np.where(rows == NO_ACTION, 0.0, gains[rows]), 1e-4)
    changes, error = _expected_changes(bellman, correction)
    return EndingPolicy(rows, chain, values + correction, gains + changes, 2 * errors + error)


def _expected_changes(bellman: Bellman, values: Floats) -> tuple[Floats, Floats]:
    """Return how each row changes `values` on average, and a limit on the rounding in that."""
    model = bellman.model
    changes = model.transitions @ values - values[model.row_states]
    sizes = np.maximum(model.transitions @ np.abs(values), np.abs(values)[model.row_states])
    return changes, bellman.rounding * sizes


def _improved(model: Model, policy: EndingPolicy, least_gain: float) -> Ints:
    """Switch rows only for a gain that rounding cannot explain."""
    rows = policy.rows
    uncertainties = np.where(
        rows == NO_ACTION, 0.0, np.abs(policy.gains[rows]) + policy.errors[rows]
    )
    gains, better = best_rows(model, policy.gains - policy.errors)
    uncertainties = 4 * uncertainties + EPSILON * np.abs(policy.chain.rewards)
    switching = gains > max(uncertainties.max(), least_gain)
    if not switching.any() and (gains > np.maximum(uncertainties, least_gain)).any():
        # Only the uncertainties that lie ahead of a state count against it.
        ahead = np.abs(policy.chain.total(uncertainties))
        noise = ahead[model.row_states] + model.transitions @ ahead
        gains, better = best_rows(model, policy.gains - policy.errors - noise)
        switching = gains > least_gain
    return np.where(switching, better, rows)


def _is_clearly_better(values: Floats, before: Floats) -> bool:
    noise = 64 * EPSILON * magnitude(before)
    return bool((values - before).sum() > noise * np.sqrt(len(values)))


def _kept_ending(model: Model, rows: Ints, ending_rows: Ints | None = None) -> Ints:
    """Undo the switches that close a loop, and refuse the model if such a loop gains."""
    for _ in range(model.n_states):
        chain = Chain.of(model, rows, 1.0)
        classes = closed_classes(chain.moves, chain.endings)
        if (classes < 0).all():
            break
        gaining = loop_trends(chain, classes) > 0
        if gaining.any():
            raise InputError(
                f"at discount 1 the return is unbounded: a loop through state "
                f"{first_label(model, gaining)!r} gains for ever; use a discount below 1, "
                "or mark terminal states"
            )
        ending_rows = _ending_rows(model) if ending_rows is None else ending_rows
        rows = np.where(classes >= 0, ending_rows, rows)
    return rows
