from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from small_models import dense_policy_values, model_of, random_model

import nearsight as ns
from nearsight import solve
from nearsight.analysis import reward_ranges
from nearsight.core.policy import policy_from_rows

SEEDS = range(25)
NEARLY_ONE = 1 - 1e-6


def all_policies(model):
    spans = zip(model.first_row[:-1], model.first_row[1:], strict=True)
    return [np.array(rows) for rows in product(*(range(a, b) or [-1] for a, b in spans))]


def best_rows(model, discount):
    return max(
        all_policies(model), key=lambda rows: dense_policy_values(model, rows, discount).sum()
    )


def explained(model, rows, **objective):
    return ns.explain(model, policy_from_rows(model, np.array(rows)), **objective)


def paid_more(model, action, amount):
    return replace(model, rewards=model.rewards + amount * (model.row_actions == action))


def is_optimal(model, rows, discount):
    values = dense_policy_values(model, rows, discount)
    backups = model.rewards + discount * (model.transitions @ values)
    return (backups <= backups[rows][model.row_states] + 1e-8).all()


def check_ranges(model, why, holds, nudge=1e-3):
    for action, (low, high) in why.reward_ranges.items():
        ends = [end + way * nudge for end in (low, high) if np.isfinite(end) for way in (-1, 1)]
        for amount in [*ends, -40.1, -1.1, 0.3, 40.1]:
            assert holds(paid_more(model, action, amount)) == (low <= amount <= high)


def dense_shares(model, rows, discount):
    moves = model.transitions.toarray()[rows]
    time = np.linalg.solve(np.eye(model.n_states) - discount * moves.T, model.start)
    return time / time.sum()


def with_several_classes(seed):
    rng = np.random.default_rng(seed)
    rows = [(state, action, state, 1, rng.normal()) for state in (3, 4) for action in (0, 1)]
    for state, action in product(range(3), range(2)):
        reward, reached = rng.normal(), rng.choice(5, 2, replace=False)
        rows += [(state, action, following, 0.5, reward) for following in reached]
    return model_of(rows)


@pytest.mark.parametrize("optimal", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_discounted_explanation_matches_dense_arithmetic(seed, optimal):
    model = random_model(seed)
    rows = best_rows(model, 0.9) if optimal else all_policies(model)[-1]
    why = explained(model, rows, discount=0.9)
    expected = np.full(why.action_values.shape, -np.inf)
    values = dense_policy_values(model, rows, 0.9)
    expected[model.row_states, model.row_actions] = model.rewards + 0.9 * model.transitions @ values
    assert why.action_values == pytest.approx(expected)
    assert why.occupancy == pytest.approx(dense_shares(model, rows, 0.9))
    expected[np.arange(model.n_states), why.choices] = -np.inf
    alone = np.diff(model.first_row) == 1
    assert (why.runners_up == np.where(alone, -1, expected.argmax(axis=1))).all()
    margins = np.where(alone, np.nan, values - expected.max(axis=1))
    assert why.margins == pytest.approx(margins, nan_ok=True)
    check_ranges(model, why, lambda changed: is_optimal(changed, rows, 0.9))


@pytest.mark.parametrize("make", [random_model, with_several_classes])
@pytest.mark.parametrize("seed", SEEDS)
def test_an_average_is_explained_as_the_limit_of_discounts(seed, make):
    model = make(seed)
    rows = best_rows(model, NEARLY_ONE)
    why = explained(model, rows, average=True)
    near = explained(model, rows, discount=NEARLY_ONE)
    assert why.occupancy == pytest.approx(near.occupancy, abs=1e-3)
    margins = np.where(near.margins > 300, np.inf, near.margins)
    assert why.margins == pytest.approx(margins, rel=1e-2, abs=1e-3, nan_ok=True)
    assert (why.runners_up == near.runners_up).all()
    check_ranges(model, why, lambda changed: is_optimal(changed, rows, NEARLY_ONE), nudge=0.02)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_total_is_explained_as_the_limit_of_discounts(seed):
    model = random_model(seed)
    model = replace(model, transitions=0.8 * model.transitions, endings=0.2 + 0.8 * model.endings)
    rows = best_rows(model, 1)
    why = explained(model, rows, discount=1)
    assert why.occupancy == pytest.approx(dense_shares(model, rows, 1))
    check_ranges(model, why, lambda changed: is_optimal(changed, rows, 1))


@pytest.mark.parametrize(("steps", "discount"), [(1, 1), (5, 0.9), (5, 1), (90, 0.5)])
@pytest.mark.parametrize("seed", range(6))
def test_a_horizon_is_explained_as_backward_induction_finds_it(seed, steps, discount):
    model = random_model(seed)
    final = np.arange(model.n_states) / 3

    def solved(model, steps=steps):
        return solve(model, horizon=steps, discount=discount, final_rewards=final)

    found = solved(model)
    why = ns.explain(model, found, step=steps // 2)
    assert why.action_values.max(axis=1) == pytest.approx(solved(model, steps - steps // 2).values)
    time, shares = 0, model.start
    for step in range(steps):
        time = time + discount**step * shares
        shares = (
            shares
            @ model.transitions[model.first_row[:-1] + found.policy.schedule.choices_at(step)]
        )
    assert why.occupancy == pytest.approx(time / time.sum())
    plan = found.policy.schedule.as_lists()
    check_ranges(model, why, lambda new: solved(new).policy.schedule.as_lists() == plan)


def test_a_million_steps_are_summed_once_they_settle():
    model = model_of([(0, 0, 0, 0.5, 1), (0, 0, 1, 0.5, 1), (0, 1, 0, 1, -1), (1, 0, 0, 1, 1)])
    why = explained(model, [0, 2], horizon=1_000_000)
    assert why.occupancy == pytest.approx([2 / 3, 1 / 3], abs=1e-6)
    assert why.reward_ranges == {0: (pytest.approx(-2), np.inf), 1: (-np.inf, pytest.approx(2))}


@pytest.mark.parametrize("objective", [{"discount": 0.9}, {"average": True}, {"horizon": 4}])
def test_costs_mirror_rewards(objective):
    model = random_model(3, can_end=False)
    rows = best_rows(model, 0.9)
    why = explained(model, rows, **objective)
    mirrored = explained(model._negated(), rows, minimize=True, **objective)
    assert mirrored.action_values == pytest.approx(-why.action_values)
    assert mirrored.margins == pytest.approx(why.margins, nan_ok=True)
    ranges = -np.array(list(why.reward_ranges.values()))[:, ::-1]
    assert np.array(list(mirrored.reward_ranges.values())) == pytest.approx(ranges, nan_ok=True)


def test_leaving_must_stay_better_than_waiting_for_ever():
    model = model_of([(0, 0, 0, 1, 0), (0, 1, None, 1, 3)])
    why = explained(model, [1], discount=1)
    assert why.reward_ranges == {0: (-np.inf, 0), 1: (-3, np.inf)}


def test_a_trap_is_infinitely_bad_for_as_long_as_it_loses():
    model = model_of([(0, 0, None, 1, -4), (0, 1, 1, 1, -1), (1, 2, 1, 1, -2)], start=[1, 0])
    why = explained(model, [0, 2], discount=1)
    assert why.margins[0] == np.inf
    assert why.occupancy.tolist() == [1, 0]
    assert why.reward_ranges == {0: (-np.inf, np.inf), 1: (-np.inf, np.inf), 2: (-np.inf, 2)}


def test_no_time_is_counted_after_the_end():
    stays, stops = [(1, 0, 1, 1, 0)], []
    for ending in (stays, stops):
        model = model_of([(0, 0, 0, 0.5, 1), (0, 0, 1, 0.5, 1), *ending], start=[1, 0])
        why = explained(model, [0, 1 if ending else -1], discount=1)
        assert why.occupancy.tolist() == [1, 0]


@pytest.mark.parametrize("objective", [{"discount": 0.95}, {"average": True}])
def test_passing_over_distant_rivals_changes_no_range(objective, monkeypatch):
    model = ns.domains.garnet(n_states=300, n_actions=12, rng=1)
    policy = ns.solve(model, **objective).policy
    quick = ns.explain(model, policy, **objective).reward_ranges
    monkeypatch.setattr(reward_ranges, "_TIERS", ())
    assert quick == ns.explain(model, policy, **objective).reward_ranges
    assert all(low < 0 < high for low, high in quick.values())
