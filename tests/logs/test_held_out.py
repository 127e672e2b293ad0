from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from small_logs import log_of, sampled_log
from small_models import dense_policy_values, random_model

from nearsight import InputError, Log, compare, evaluate, solve
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy, policy_from_rows
from nearsight.logs.counts import Tally
from nearsight.logs.cross_validation import fold_score
from nearsight.logs.held_out_models import LabelledModel, RewardProcess, Smoothing


class Rule(Policy):
    def __init__(self, rule):
        self.rule = rule

    def action(self, state):
        return self.rule(state)


@settings(max_examples=10)
@given(seed=st.integers(0, 999), vectors=st.booleans())
def test_a_large_log_gives_a_policys_true_return(seed, vectors):
    model = random_model(seed)
    rows = model.first_row[:-1]
    table, log = policy_from_rows(model, rows), sampled_log(model, 3000, vectors=vectors)
    policy = Rule(lambda state: table[int(state[0])]) if vectors else table
    truth = np.average(dense_policy_values(model, rows, 0.7), weights=np.diff(model.first_row))
    score = evaluate(log, policy, discount=0.7, rng=0)
    assert (score.kind, score.mean) == ("held_out", pytest.approx(truth, abs=0.1))


@given(seed=st.integers(0, 999), novelty=st.floats(0, 1), likeness=st.floats(0, 4))
def test_no_probability_leaks_where_the_held_out_part_saw_nothing(seed, novelty, likeness):
    rng, tally = (
        np.random.default_rng(seed),
        Tally(sampled_log(random_model(seed, can_end=False), 2)),
    )
    counts, size = tally.count(rng.choice(len(tally.log), 3, replace=False)), len(tally.states)
    start, smoothing = counts.model().start, Smoothing(novelty=novelty, likeness=likeness)
    model = LabelledModel(counts, start, smoothing, Objective(discount=0.9))
    chain = model.chain(rng.integers(-1, len(tally.actions), size))
    assert chain.timing(np.ones(size + 1, bool)).value(model.start, 0.9) == pytest.approx(10)


@given(
    seed=st.integers(0, 999), discount=st.sampled_from([0, 0.9, 0.999, 1]), width=st.integers(1, 4)
)
def test_summing_steps_agrees_with_dense_algebra(seed, discount, width):
    rng, moves = np.random.default_rng(seed), np.zeros((120, 120))
    for row in moves:
        row[rng.choice(120, width, replace=False)] = rng.dirichlet(np.ones(width))
    moves *= 1 - (seed % 2) * rng.random((120, 1)) / 10
    chain, start = RewardProcess(csr_array(moves), rng.normal(size=120)), rng.dirichlet([1] * 120)
    if discount < 1:
        values = np.linalg.solve(np.eye(120) - discount * moves, chain.rewards)
    else:
        values = reduce(lambda later, _: chain.rewards + moves @ later, range(200), np.zeros(120))
    found = chain.value(start, discount) if discount < 1 else chain.total(start, 200, 0)
    assert found == pytest.approx(start @ values, rel=1e-5, abs=1e-5)


def test_the_recorded_behaviour_stands_in_for_an_action_never_seen(caplog):
    rows = [("a", "x", 1, "b"), ("a", "y", 3, "b"), ("b", "z", 10, "a")] * 4
    score = evaluate(log_of(rows), {"a": "z", "b": "z"}, discount=0.0, rng=0)
    assert score.mean == pytest.approx((2 * 2 + 10) / 3)
    assert "1 of the log's 2 states" in caplog.text


def test_a_policy_for_other_states_is_refused():
    with pytest.raises(InputError, match="none of the log's"):
        evaluate(log_of([("a", "x", 1, "a")] * 9), {0: "x"}, discount=0.5, rng=0)


def test_a_policy_that_never_ends_at_discount_one_is_cut_off():
    log = log_of([("a", "wait", -1, "a", False), ("a", "go", -5, "a", True)] * 9, "terminated")
    scores = [evaluate(log, {"a": one}, discount=1, rng=0).mean for one in ("go", "wait")]
    assert scores == pytest.approx([-5, -1000])


def test_luck_in_the_rewards_does_not_reach_the_held_out_score():
    rng = np.random.default_rng(0)
    rows = [(*rng.integers([300, 10]).tolist(), rng.normal(), 0, True) for _ in range(4000)]
    fit = solve(log_of(rows, "terminated"), discount=1.0, rng=0)
    score = fit.score
    assert fit.fitted_values.mean() > 1
    assert abs(score.mean) < 0.1


def test_neighbours_carry_a_policy_through_states_that_never_repeat():
    rng = np.random.default_rng(0)
    places, moves = rng.uniform(-1, 1, 6000), rng.integers(2, size=6000)
    log = Log(
        states=None,
        actions=np.array(["halve", "stay"]),
        origins=np.c_[places, np.full(6000, 0.1)],
        choices=moves,
        rewards=-(places**2),
        destinations=np.c_[np.where(moves, places, places / 2), np.full(6000, 0.1)],
        terminated=np.zeros(6000, bool),
    )
    truth = -np.mean(places**2) / (1 - 0.9 / 4)
    score = evaluate(log, Rule(lambda state: "halve"), discount=0.9, rng=0)
    assert score.mean == pytest.approx(truth, rel=0.01)
    assert solve(log, discount=0.9, rng=0).score.mean == pytest.approx(truth, rel=0.05)
    with pytest.raises(InputError, match="plays 'jump'"):
        evaluate(log, Rule(lambda state: "jump"), discount=0.9, rng=0)
    with pytest.raises(InputError, match="states are vectors"):
        evaluate(log, {0: "stay"}, discount=0.9, rng=0)


def test_splitting_the_same_rows_again_does_not_shrink_the_standard_error():
    once, often = (fold_score(np.array([[1.0, 2.0, 6.0]] * repeats)) for repeats in (1, 8))
    assert once.stderr == pytest.approx(np.sqrt(7 / 3)) == often.stderr


@pytest.mark.parametrize(("lucky", "advice"), [(10, "unclear"), (200, "switch")])
def test_a_short_run_without_an_ending_is_no_reason_to_switch(lucky, advice):
    usual = [("s", "usual", 1, "s", row % 10 == 0) for row in range(500)]
    rows = usual + [("s", "rare", 1, "s", False)] * lucky
    log = log_of([(*row, episode) for episode, row in enumerate(rows)], "terminated", "episode")
    assert compare(log, {"s": "rare"}, {"s": "usual"}, discount=0.99, rng=0).advice == advice


@pytest.mark.parametrize("weight", [0.5, 2])
def test_likeness_is_the_weight_of_the_prior_that_drew_the_pairs(weight):
    rng = np.random.default_rng(0)
    rows = [
        (pair // 4, pair % 4, 0, reached)
        for pair, chances in enumerate(rng.dirichlet([weight / 5] * 5, 4000))
        for reached in rng.choice(5, 6, p=chances).tolist()
    ]
    found = Smoothing.of(Tally(log_of(rows)).count())
    overlap = (1 / 5) / ((1 + weight / 5) / (1 + weight))
    assert found.likeness == pytest.approx(weight * overlap, rel=0.15)


def test_a_log_of_one_action_a_state_says_how_much_it_cannot_judge():
    log = log_of([("a", "stay", 1, "b"), ("b", "go", 1, "a")] * 20)
    found = compare(log, lambda state: "stay", discount=0.9, rng=0)
    assert (found.advice, found.new.unjudged_states) == ("unclear", ("b",))
    assert found.new.unjudged_share == pytest.approx(0.5)
