import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import dense_optimal_values, model_of, random_model

import nearsight as ns
from nearsight.tasks.fingerprints import fingerprint

LOOP = model_of([(0, 0, 0, 1, 1)])
# Taking 1 now ends the episode; waiting a step pays 2.
PATIENCE = model_of([(0, 0, None, 1, 1), (0, 1, 1, 1, 0), (1, 0, None, 1, 2)], start=[1, 0])
LINEAR = ns.FittedValueIteration(ns.Polynomial(1))


def test_values_are_the_policys_at_the_true_discount():
    found = ns.solve(PATIENCE, discount=0.9, planning_discount=0.25)
    assert found.policy.action(0) == 0
    assert found.values == pytest.approx([1, 2])
    assert found.loss_bound >= 0.8 - 1e-12


def test_the_lookahead_weight_decides_the_greedy_step():
    found = ns.solve(PATIENCE, discount=0.9, planning_discount=0.25, lookahead_weight=1)
    assert found.score.mean == pytest.approx(1.8)


def test_candidates_share_one_scale():
    found = ns.tune(LOOP, discount=0.95, planning_discounts=[0.5, 0.9])
    assert [one.mean for one in found.candidates] == pytest.approx([20, 20, 20])
    assert (found.verdict, found.planning_discount) == ("keep", 0.95)


@given(st.integers(0, 10**6), st.floats(0, 0.9), st.sampled_from([None, LINEAR]))
def test_the_loss_bound_holds_whatever_the_solver(seed, planning_discount, solver):
    model = random_model(seed)
    found = ns.solve(model, discount=0.9, planning_discount=planning_discount, solver=solver)
    if found.policy is not None:
        assert (dense_optimal_values(model, 0.9) - found.values).max() <= found.loss_bound + 1e-9
        score = ns.evaluate(model, dict(found.policy), discount=0.9)
        assert score.mean == pytest.approx(found.score.mean, abs=1e-6)


def test_minimizing_reports_costs():
    found = ns.solve(PATIENCE, discount=0.9, minimize=True)
    assert (found.policy[0], found.score.mean, found.values[1]) == pytest.approx((0, 1, 2))
    assert ns.evaluate(PATIENCE, {0: 1, 1: 0}, discount=0.9, minimize=True).mean == 1.8


def test_minimizing_costs_mirrors_maximizing_their_negation():
    model = replace(ns.domains.queue(n_states=30), discount=0.9)
    costs = ns.tune(replace(model, rewards=-model.rewards), solver=LINEAR, minimize=True, rng=0)
    rewards = ns.tune(model, solver=LINEAR, rng=0)
    assert (costs.planning_discount, costs.gain) == (rewards.planning_discount, rewards.gain)
    assert (costs.score.mean, costs.baseline.mean) == (-rewards.score.mean, -rewards.baseline.mean)
    assert [one.mean for one in costs.candidates] == [-one.mean for one in rewards.candidates]
    assert np.array_equal(costs.values, -rewards.values)


@pytest.mark.slow
def test_tuning_tetris_gives_one_true_score_whatever_the_threads():
    game, solver = (
        ns.domains.tetris(height=10),
        ns.FittedValueIteration(iterations=25, steps=20_000),
    )
    options = {"planning_discounts": [0.88], "max_trials": 16, "eval_steps": 200_000, "rng": 0}
    one, two = (ns.tune(game, solver=solver, jobs=jobs, **options) for jobs in (1, 2))
    assert (one.trials, one.score) == (two.trials, two.score)
    fresh = ns.evaluate(game, one.policy, episodes=300, rng=9)
    assert one.score.mean == pytest.approx(fresh.mean, rel=0.35)


def test_lambda_is_searched_from_fitted_value_iteration():
    queue = ns.domains.queue(n_states=12)
    found = ns.tune(queue, discount=0.9, solver=LINEAR, tune_lambda=True, max_trials=30)
    assert any("trace_decay" in one.settings for one in found.candidates)


def test_a_journal_resumes_its_own_search_and_refuses_another(tmp_path):
    class Refusing(ThreadPoolExecutor):
        def submit(self, *_):
            raise AssertionError("a finished trial was run again")

    options = {"discount": 0.9, "solver": LINEAR, "journal": tmp_path / "journal.jsonl"}
    first = ns.tune(random_model(1), **options)
    assert ns.tune(random_model(1), executor=Refusing(), **options).trials == first.trials
    with pytest.raises(ns.InputError, match="a different problem"):
        ns.tune(random_model(2), **options)
    with pytest.raises(ns.InputError, match="a different solver"):
        ns.tune(random_model(1), **options | {"solver": ns.FittedValueIteration(ns.Polynomial(2))})


def test_a_fingerprint_sees_a_rare_branch_and_a_helpers_constant():
    def simulator(penalty):
        def cost():
            return penalty

        def step(state, action, rng):
            return state, cost() if rng.random() < 1e-9 else 0.0, False

        return ns.Simulator(reset=lambda rng: 0, step=step, actions=1)

    assert fingerprint(simulator(1)) == fingerprint(simulator(1)) != fingerprint(simulator(2))


def test_a_fingerprint_is_the_same_in_another_process():
    code = (
        "import nearsight.domains as d; from nearsight.tasks.fingerprints import fingerprint; "
        "print(*map(fingerprint, [d.tetris(height=5), d.inventory(), d.blackjack()]))"
    )
    here = map(
        fingerprint, [ns.domains.tetris(height=5), ns.domains.inventory(), ns.domains.blackjack()]
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == list(here)


@pytest.mark.parametrize(
    ("problem", "settings", "cause"),
    [
        (LOOP, {}, "no discount"),
        (LOOP, {"discount": float("nan")}, "between 0 and 1"),
        (LOOP, {"discount": 0.5, "lookahead_weight": -1}, "lookahead_weight"),
        (LOOP, {"discount": 0.5, "solver": "newton"}, "policy-iteration"),
        (LOOP, {"discount": 0.5, "solver": ns.LSPI}, "solver must be"),
        (LOOP, {"discount": 0.5, "min_count": 2}, "only to a log"),
        (LOOP, {"discount": 0.5, "jobs": 0}, "jobs"),
        (LOOP, {"discount": 0.5, "eval_episodes": 1, "eval_steps": 1}, "not both"),
        ("model.csv", {"discount": 0.5}, "read_model"),
        (ns.domains.inventory(), {"minimize": True}, "-cost"),
        (ns.domains.inventory(), {"solver": "policy-iteration"}, "needs a model"),
    ],
)
@pytest.mark.parametrize("verb", ["solve", "tune"])
def test_bad_settings_are_refused_with_their_cause(verb, problem, settings, cause):
    with pytest.raises(ns.InputError, match=cause):
        getattr(ns, verb)(problem, **settings)


def test_a_policy_that_does_not_fit_the_model_is_refused():
    with pytest.raises(ns.InputError, match="state 1"):
        ns.evaluate(PATIENCE, {0: 0, 1: 1}, discount=0.9)


def test_an_exact_solver_never_gains_from_a_lower_discount_within_its_tolerance():
    assert ns.tune(ns.domains.grid(size=60), discount=0.9, max_trials=12).verdict == "keep"


def test_a_candidate_with_no_defined_return_is_a_failed_trial():
    rows = [
        ("a", "go", "b", 1),
        ("b", "go", "a", -1),
        ("a", "quit", "z", 0.8),
        ("b", "quit", "z", -5),
    ]
    table = pl.DataFrame(rows, ["state", "action", "next_state", "reward"], orient="row")
    model = ns.read_model(table.with_columns(probability=1.0))
    found = ns.tune(model, discount=1, planning_discounts=[0.0])
    assert (found.verdict, found.trials[1].status) == ("keep", "failed")
    assert "gains and loses by turns" in found.trials[1].message


@pytest.mark.parametrize("explicit_states", [True, False])
def test_a_dictionary_in_the_place_of_truncated_holds_measures(explicit_states):
    old_gym = ns.Simulator(
        reset=lambda rng: 0.0,
        step=lambda state, action, rng: (state, 1.0, False, {"lives": 3}),
        actions=2,
        explicit_states=explicit_states,
    )
    score = ns.evaluate(old_gym, lambda state: 0, discount=0.5, episodes=2)
    assert (score.mean, score.measures["lives"].mean) == pytest.approx((2, 6), rel=1e-4)


def test_settings_that_have_no_effect_are_named(caplog):
    solver = ns.FittedValueIteration("poly:1", episodes=3)
    ns.solve(ns.domains.chain_walk(), solver=solver, tolerance=5, eval_steps=4)
    for name in ("tolerance", "number of episodes", "number of steps to score on"):
        assert f"{name} is not used" in caplog.text


@pytest.mark.parametrize(("discount", "is_noted"), [(0.99, True), (0.5, False), (1, False)])
def test_a_step_limit_that_cuts_off_much_of_the_return_is_noted(caplog, discount, is_noted):
    endless = ns.Simulator(
        reset=lambda rng: 0, step=lambda state, action, rng: (0, 1, False), actions=1, max_steps=9
    )
    ns.evaluate(endless, {0: 0}, discount=discount, episodes=2)
    assert ("cut off at max_steps = 9" in caplog.text) == is_noted


def test_mistaken_kinds_of_argument_are_named():
    chain = ns.domains.chain_walk()
    with pytest.raises(ns.InputError, match="executor must be"):
        ns.tune(chain, executor=2)
    with pytest.raises(ns.InputError, match="must be one label"):
        ns.evaluate(chain, {0: [0]})
