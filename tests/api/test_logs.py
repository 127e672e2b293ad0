from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from small_logs import log_of, sampled_log
from small_models import dense_optimal_values, dense_policy_values, model_of
from solver_runs import fit_by, run_at

from nearsight import LSPI, FittedQIteration, InputError, solve, tune
from nearsight.core.policy import rows_of_policy
from nearsight.domains.tabular import chain_walk, garnet
from nearsight.exact.solver import ExactSolver
from nearsight.logs.counts import Tally

every_solver = pytest.mark.parametrize("solver", [None, LSPI(), FittedQIteration()])


def tuned(log, discount, candidates=None, *, seed=0, **options):
    return tune(log, discount=discount, planning_discounts=candidates, rng=seed, **options)


@every_solver
@pytest.mark.parametrize(
    ("terminated", "truncated", "value"), [(False, True, 10), (True, False, 1), (True, True, 1)]
)
def test_a_time_limit_is_no_ending(solver, terminated, truncated, value):
    log = log_of([("s", "a", 1, "s", terminated, truncated)] * 6, "terminated", "truncated")
    fit = solve(log, solver=solver, discount=0.9)
    assert [*fit.fitted_values, fit.score.mean] == pytest.approx([value, value])


@every_solver
def test_no_transition_crosses_the_border_of_an_episode(solver):
    rows = [("A", 0, 5, "end", 1, True), ("B", 0, 0, "A", 2, False), ("A", 0, 5, "end", 2, True)]
    log = log_of(rows, "episode", "terminated")
    fit = solve(log, solver=solver, discount=0.9)
    assert (fit.coverage.transitions, fit.score) == (3, None)
    assert fit.fitted_values[:2] == pytest.approx([5, 4.5])
    with pytest.raises(InputError, match="too few to hold any out"):
        tuned(log, 0.9, solver=solver)


@every_solver
def test_a_pair_seen_too_rarely_is_not_chosen(solver):
    log = log_of([("s", "usual", 1, "s")] * 8 + [("s", "lucky", 9, "s")])
    fits = [solve(log, solver=solver, discount=0.5, min_count=count) for count in (1, 2, 99)]
    assert [fit.policy["s"] for fit in fits] == ["lucky", "usual", "usual"]


def test_a_state_that_is_never_left_is_terminal_and_is_named(caplog):
    fit = solve(log_of([("a", 0, 2, "gone")]), discount=0.9)
    assert fit.fitted_values.tolist() == [2, 0]
    assert "'gone'" in caplog.text


def test_a_loop_closed_by_holding_rows_out_does_not_fail_the_baseline():
    rows = [(0, 0, 1, 0, 0, False), *((0, 0, 1, 0, name, False) for name in (1, 2, 3, 4))]
    found = tuned(log_of([*rows, (0, 0, 1, 0, 4, True)], "episode", "terminated"), 1.0, [0.5])
    assert found.verdict == "keep"
    assert found.baseline is not None


def test_a_paying_loop_at_discount_one_leaves_only_lower_discounts():
    found = tuned(log_of([("s", "a", 1, "s")] * 9), 1.0, [0.5])
    assert (found.verdict, found.planning_discount, found.baseline) == ("lower", 0.5, None)


def test_with_plenty_of_data_the_true_discount_is_kept():
    model = model_of([(0, 0, 0, 1, 1), (0, 1, 1, 1, 0), (1, 0, 1, 1, 2), (1, 1, 0, 1, 0)])
    found = tuned(sampled_log(model, 60), 0.9)
    assert (found.verdict, found.planning_discount, found.settings) == ("keep", 0.9, {})
    assert dict(found.policy) == {0: 1, 1: 0}
    assert found.score == found.baseline
    assert found.score.mean == pytest.approx(19, rel=0.01)
    assert not any(trial.learning_curve for trial in found.trials)


def test_with_scarce_data_the_best_held_out_candidate_is_played_and_earns_more():
    gains = []
    for seed in range(6):
        model = garnet(n_states=60, n_successors=30, rng=seed)
        log = sampled_log(model, 3, seed)
        found = tuned(log, 0.99, [0.3])
        best = max(found.candidates, key=lambda candidate: candidate.mean)
        assert found.planning_discount == best.planning_discount
        refit = solve(log, discount=0.99, planning_discount=best.planning_discount)
        assert found.policy == refit.policy
        policies = (
            found.policy,
            fit_by(ExactSolver(), Tally(log).count().model(), run_at(0.99)).policy,
        )
        ours, usual = (
            dense_policy_values(model, rows_of_policy(model, one), 0.99) for one in policies
        )
        gains.append((ours - usual).mean() / dense_optimal_values(model, 0.99).mean())
    assert np.mean(gains) > 0.005


def test_a_gain_from_min_count_alone_is_no_credit_to_a_lower_discount():
    rng = np.random.default_rng(0)
    rows = [(state, 0, 1.0, 0, True) for state in range(100) for _ in range(40)]
    rows += [(index % 100, 1 + index % 7, 5 * rng.normal(), 0, True) for index in range(2100)]
    log = log_of([(*row[:2], row[2] - 2 * (row[1] > 0), *row[3:]) for row in rows], "terminated")
    found = tuned(log, 0.9, [0.5], count_penalty=0)
    assert (found.verdict, found.settings) == ("keep", {"min_count": 5})
    assert found.gain.interval[0] > 0
    assert (found.coverage.min_count, set(found.policy.values())) == (5, {0})
    assert tuned(log, 0.9, [0.5], min_count=2, count_penalty=0).coverage.min_count == 2


def test_the_result_is_the_same_on_threads_and_from_the_journal(tmp_path):
    log = sampled_log(garnet(n_states=8), 3)
    first = tuned(log, 0.99, [0.5, 0.8], journal=tmp_path / "journal.jsonl")
    resumed = tuned(log, 0.99, [0.5, 0.8], journal=tmp_path / "journal.jsonl", seed=None)
    with ThreadPoolExecutor(2) as executor:
        threaded = tuned(log, 0.99, [0.5, 0.8], executor=executor)
    for found in (resumed, threaded):
        assert (found.candidates, found.gain) == (first.candidates, first.gain)
        assert found.policy == first.policy


def test_a_log_of_vectors_is_tuned_by_lspi():
    log = sampled_log(chain_walk(n_states=4), 60, vectors=True)
    found = tuned(log, 0.9, [0.0])
    assert [found.policy.action([state]) for state in range(4)] == ["right"] * 2 + ["left"] * 2
    assert (found.verdict, found.coverage) == ("keep", None)
    with pytest.raises(InputError, match="min_count counts labelled states"):
        tuned(log, 0.9, min_count=3)
    with pytest.raises(InputError, match="lspi"):
        tuned(log, 0.9, solver=ExactSolver())
