from dataclasses import replace
from fractions import Fraction
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import diags_array
from small_models import model_of

from nearsight import read_model, solve
from nearsight.core.errors import InputError
from nearsight.core.policy import rows_of_policy
from nearsight.domains.tabular import chain_walk, grid
from nearsight.exact import backups
from nearsight.exact.bellman import Bellman
from nearsight.exact.discounted import METHODS
from nearsight.exact.evaluation import policy_values
from nearsight.exact.undiscounted import evaluated, prove_loss

every_method = pytest.mark.parametrize("method", METHODS)


def solved(model, method="auto"):
    """Solve at discount 1, and check that the policy really earns the values."""
    found = solve(model, discount=1, solver=method)
    assert found.status == "converged"
    assert policy_values(model, rows_of_policy(model, found.policy), 1) == pytest.approx(
        found.values, abs=1e-9
    )
    return found


@every_method
@pytest.mark.parametrize(
    ("rows", "values", "first_action"),
    [
        ([(0, 0, 0, 1, -1), (0, 1, 1, 1, -5)], [-5, 0], 1),
        ([(0, 0, 0, 1, 0), (0, 1, 1, 1, 1)], [1, 0], 1),
        ([(0, 0, 1, 1, -1), (0, 1, 0, 1, 0)], [0, 0], 1),
        ([(0, 0, 1, 1, 3), (1, 0, 1, 1, 0)], [3, 0], 0),
        ([(0, 0, 0, 1, 0), (0, 1, 1, 1, 0), (1, 0, 0, 1, 0), (1, 1, None, 1, 2)], [2, 2], 1),
        ([(0, 0, 0, 1, 0), (0, 1, 1, 1, 1), (1, 0, None, 1, -2)], [0, -2], 0),
    ],
    ids=["endless start", "tie with waiting", "waiting wins", "absorbing", "far exit", "bait"],
)
def test_loops_are_left_exactly_when_that_pays(method, rows, values, first_action):
    found = solved(model_of(rows), method)
    assert found.values == pytest.approx(values)
    assert found.policy[0] == first_action
    assert found.loss_bound < 1e-12


@every_method
def test_a_loop_whose_rewards_cancel_is_left_and_no_bound_is_claimed(method):
    found = solved(model_of([(0, 0, 1, 1, 1), (1, 0, 0, 1, -1), (1, 1, None, 1, 5)]), method)
    assert found.values == pytest.approx([6, 5])
    assert found.loss_bound is None


@every_method
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(0, 0, 0, 1, 1)], "unbounded.*state 0"),
        ([(0, 0, 1, 1, 0), (1, 0, None, 1, 9), (1, 1, 1, 1, 1e-9)], "unbounded.*state 1"),
        ([(0, 0, 1, 1, 3), (1, 0, 0, 1, -2), (1, 1, None, 1, 0)], "unbounded.*state 0"),
        ([(0, 0, 1, 0.5, 0), (0, 0, None, 0.5, 0), (1, 0, 1, 1, -1)], "state 0 .*endless cost"),
        ([(0, 0, None, 1, 0), (1, 0, 2, 1, 1), (2, 0, 1, 1, -1)], "state 1 has no finite"),
        ([(0, 0, 1, 1, 1), (1, 0, 0, 1, -2)], "state 0 .*endless cost"),
    ],
)
def test_a_return_that_is_not_finite_is_refused(method, rows, message):
    with pytest.raises(InputError, match=message):
        solve(model_of(rows), discount=1, solver=method)


@every_method
def test_a_trap_is_avoided_and_is_itself_worth_minus_infinity(method):
    rows = [(0, 0, 2, 0.5, -1), (0, 0, 1, 0.5, -1), (0, 1, 2, 1, -4), (1, 0, 1, 1, -1)]
    found = solved(model_of(rows), method)
    assert (found.values.tolist(), found.policy[0]) == ([-4, -np.inf, 0], 1)
    assert found.loss_bound < 1e-12


def test_a_long_slope_into_a_trap_is_lost_from_its_top():
    size = 900
    rows = [(s, 0, to, 0.5, 0) for s in range(1, size) for to in (s - 1, None)]
    found = solved(model_of([(0, 0, 0, 1, -1), *rows, (size, 0, size + 1, 1, 3)]))
    assert found.values.tolist() == [-np.inf] * size + [3, 0]


@every_method
def test_the_gambler_plays_boldly(method):
    rows = [
        (capital, stake, capital + sign * stake, chance, capital + sign * stake == 100)
        for capital in range(1, 100)
        for stake in range(min(capital, 100 - capital) + 1)
        for sign, chance in ((1, 0.4), (-1, 0.6))
    ]
    found = solved(model_of(rows), method)
    assert found.values[[25, 50, 75]] == pytest.approx([0.16, 0.4, 0.64], abs=1e-12)
    assert found.loss_bound < 1e-9


@pytest.mark.parametrize(
    ("name", "expected"), [("FrozenLake8x8-v1", 1), ("CliffWalking-v1", -13), ("Taxi-v4", 7.93)]
)
def test_gymnasium_tables_have_their_known_values(name, expected):
    env = pytest.importorskip("gymnasium").make(name).unwrapped
    rows = [
        (state, action, None if ended else following, chance, reward)
        for state, actions in env.P.items()
        for action, outcomes in actions.items()
        for chance, following, reward, ended in outcomes
    ]
    found = solved(model_of(rows))
    assert env.initial_state_distrib @ found.values == pytest.approx(expected, abs=1e-9)
    assert found.loss_bound < 1e-9


def test_a_long_fair_walk_is_won_in_proportion_to_the_start():
    size = 3000
    walk = chain_walk(n_states=size, success=0.5)
    inner = np.repeat(np.isin(np.arange(size), [0, size - 1], invert=True), 2).astype(float)
    model = replace(
        walk,
        transitions=diags_array(inner, format="csr") @ walk.transitions,
        endings=1 - inner,
        rewards=(walk.row_states == size - 1).astype(float),
    )
    assert solved(model).values == pytest.approx(np.linspace(0, 1, size), abs=1e-12)


def test_a_large_shortest_path_is_the_limit_of_discounted_ones():
    model = grid(size=70)
    found = solved(model)
    assert found.values == pytest.approx(solve(model, discount=1 - 1e-10).values, abs=1e-5)
    assert found.loss_bound < 1e-6
    assert "policy-iteration" not in found.method


def test_sweeps_are_not_given_up_while_values_settle_outwards_from_a_far_goal():
    found = solve(grid(size=500), discount=1)
    assert (found.status, found.method) == ("converged", "topological-value-iteration")


def loopy_model(seed):
    """Draw a model in which free loops, ties and endless policies are all common."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 5))
    rows = []
    for state in range(size):
        for action in range(rng.integers(1, 3)):
            reward = rng.choice([0, 0, 0, -1, -0.3, 0.7071])
            reached = rng.choice(size + 1, rng.integers(1, 3))
            rows += [
                (state, action, None if to == size else to, 1 / len(reached), reward)
                for to in reached
            ]
    return model_of(rows)


def nearly_undiscounted_values(model):
    """Try every policy at a discount so near 1 that only endless totals are large."""
    moves, identity = model.transitions.toarray(), np.eye(model.n_states)
    policies = map(list, product(*map(range, model.first_row[:-1], model.first_row[1:])))
    values = [
        np.linalg.solve(identity - (1 - 1e-9) * moves[rows], model.rewards[rows])
        for rows in policies
    ]
    return np.max(values, axis=0)


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32 - 1), method=st.sampled_from(list(METHODS)))
def test_the_answer_is_the_best_of_all_policies(seed, method):
    check_against_all_policies(loopy_model(seed), method)


@settings(max_examples=300)
@given(seed=st.integers(0, 2**32 - 1))
def test_solving_by_components_finds_the_best_of_all_policies(seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backups, "SMALL_STATES", 0)
        check_against_all_policies(loopy_model(seed), "auto")


def tangled_model(seed):
    """Draw larger cycles than `loopy_model`, as a probability, a cost or a mixture of the two."""
    rng = np.random.default_rng(seed)
    size, kind = int(rng.integers(5, 60)), rng.choice(["most", "least", "cost", "mixed"])
    rows = []
    for state in range(size):
        for action in range(rng.integers(1, 4)):
            cost = rng.choice([0, 0, 1, rng.random()]) * (kind in ("cost", "mixed"))
            reached = (state + rng.integers(-3, 4, rng.integers(1, 4))).clip(0, size)
            for to in reached:
                prize = (to == size) * {"least": -1, "cost": 0}.get(kind, 1)
                is_over = to == size or rng.random() < 0.02
                rows.append(
                    (state, action, None if is_over else to, 1 / len(reached), prize - cost)
                )
    return model_of([*rows, (size, 0, None, 1, 0)])


@settings(max_examples=150)
@given(seed=st.integers(0, 2**32 - 1))
def test_solving_by_components_agrees_with_policy_iteration(seed):
    model = tangled_model(seed)
    try:
        expected = solve(model, discount=1, solver="policy-iteration")
    except InputError:
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backups, "SMALL_STATES", 0)
        found = solved(model)
    slack = found.loss_bound + expected.loss_bound
    assert found.values == pytest.approx(expected.values, rel=0, abs=slack)


@pytest.mark.parametrize("forward", [0.9, 0.5], ids=["swept", "too slow to sweep"])
def test_walks_in_series_take_the_sum_of_their_times(forward):
    """Each walk leaves by its far end, which is the next one's near end."""
    length, walks = 60, 20
    rows = [
        (state, action, following, chance, -1 - action)
        for state, action in product(range(length * walks), range(2))
        for following, chance in ((state + 1, forward), (state - bool(state % length), 1 - forward))
    ]
    crossing = [1 / forward]
    for _ in range(length - 1):
        crossing.append((1 + (1 - forward) * crossing[-1]) / forward)
    found = solved(model_of(rows))
    assert found.values[0] == pytest.approx(-walks * sum(crossing), rel=1e-13)
    assert ("policy-iteration" in found.method) == (forward == 0.5)
    assert set(found.policy.values()) == {0}


@pytest.mark.parametrize("scale", [1, 1e5])
def test_the_bound_covers_rounding_that_adds_up_along_a_long_episode(scale):
    rewards = scale * np.random.default_rng(0).random(2000)
    model = model_of([(state, 0, state + 1, 1, reward) for state, reward in enumerate(rewards)])
    found = solve(model, discount=1)
    assert abs(Fraction(found.values[0]) - sum(map(Fraction, rewards))) <= found.loss_bound <= 1e-6


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("consensus", 1083),
        ("csma", 105.21135384),
        ("wlan", 227297.02645),
        ("zeroconf", 3.6937735268e-5),
    ],
)
def test_verification_benchmarks_have_their_published_values(public_data, name, value):
    found = solve(read_model(public_data / "qvbs" / f"{name}.npz"), discount=1)
    assert found.score.mean == pytest.approx(value, rel=1e-10)
    assert found.loss_bound <= 1e-6


def check_against_all_policies(model, method):
    best = nearly_undiscounted_values(model)
    if best.max() > 1e4 or best.max() < -1e4:
        with pytest.raises(InputError, match="unbounded" if best.max() > 1e4 else "at discount 1"):
            solve(model, discount=1, solver=method)
    else:
        found = solved(model, method)
        assert found.values == pytest.approx(np.where(best < -1e4, -np.inf, best), abs=1e-5)
        assert found.loss_bound < 1e-9


@given(seed=st.integers(0, 2**32 - 1))
def test_the_proof_covers_the_loss_of_a_policy_that_is_not_optimal(seed):
    rng = np.random.default_rng(seed)
    rows = [
        (state, action, following, chance, reward)
        for state, action in product(range(4), range(2))
        for reward in [rng.normal()]
        for following, chance in zip(
            [*rng.choice(4, 2), None], rng.dirichlet([1, 1, 0.5]), strict=True
        )
    ]
    model = model_of(rows)
    bellman = Bellman(model, 1.0)
    policy = evaluated(bellman, model.first_row[:-1], None)
    bound = prove_loss(bellman, policy)
    assert bound is not None
    assert (solved(model).values - policy.values).max() <= bound + 1e-12


@pytest.mark.skipif(not find_spec("icu_sepsis"), reason="icu-sepsis is not installed")
def test_icu_sepsis_has_its_known_best_survival_rate():
    model = read_model(Path(find_spec("icu_sepsis").origin).parent / "envs/assets/dynamics.npz")
    found = solved(model)
    assert model.start @ found.values == pytest.approx(0.8751417, abs=1e-7)
    assert found.loss_bound < 1e-9


def test_a_huge_reward_elsewhere_hides_neither_a_paying_loop_nor_a_better_action():
    rows = [(0, 0, None, 1, 0), (1, 0, None, 1, -1e15)]
    with pytest.raises(InputError, match="unbounded"):
        solve(model_of([*rows, (0, 1, 0, 1, 0.01)]), discount=1)
    loop = [(0, 0, None, 1, -1e30), (0, 1, 1, 1, 0.02), (1, 0, None, 1, -1e30), (1, 1, 0, 1, -0.01)]
    with pytest.raises(InputError, match="unbounded"):
        solve(model_of(loop), discount=1)
    assert solve(model_of([*rows, (0, 1, None, 1, 0.01)]), discount=1).values[0] == 0.01
