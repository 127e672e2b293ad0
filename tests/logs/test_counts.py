from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_logs import log_of, sampled_log
from small_models import random_model

from nearsight.core.results import Coverage
from nearsight.logs.counts import EVERY_ROW, Tally
from nearsight.logs.held_out import FOLDS, Blocks

UNEVEN = [("a", "x", 0, "b")] * 5 + [("a", "y", 9, "b")] + [("b", "x", 0, "a")] * 2
UNEVEN += [("b", "y", 9, "c")]


def folds_of(log, seed=0):
    split = Blocks.of(Tally(log), EVERY_ROW, FOLDS).split(np.random.default_rng(seed))
    return [np.flatnonzero(split == fold) for fold in range(FOLDS)]


@given(st.integers(0, 999))
def test_the_model_holds_each_pairs_frequencies_and_mean_reward(seed):
    log = sampled_log(random_model(seed), 7, seed, noise=1.0)
    model = Tally(log).count().model()
    for row, (state, action) in enumerate(zip(model.row_states, model.row_actions, strict=True)):
        own = (log.origins == state) & (log.choices == action)
        reached = np.bincount(log.destinations[own & ~log.terminated], minlength=model.n_states)
        assert model.transitions[[row]].toarray()[0] == pytest.approx(reached / 7)
        assert model.rewards[row] == pytest.approx(log.rewards[own].mean())
        assert model.endings[row] == pytest.approx(log.terminated[own].mean())


def test_a_log_with_far_more_possible_pairs_than_rows_is_counted_alike():
    model = (
        Tally(log_of([(index, 9 - index, index, index + 1) for index in range(10)])).count().model()
    )
    assert model.actions[model.row_actions].tolist() == list(range(9, -1, -1))
    assert model.rewards.tolist() == list(range(10))


@pytest.mark.parametrize(
    ("min_count", "actions"), [(1, "xyxy"), (2, "xx"), (3, "xx"), (10**30, "xx")]
)
def test_rare_pairs_are_left_out_but_a_state_keeps_its_most_seen(min_count, actions):
    model = Tally(log_of(UNEVEN)).count().model(min_count)
    assert "".join(model.actions[model.row_actions]) == actions
    assert model.terminal.tolist() == [False, False, True]


def test_coverage_counts_the_states_that_fall_back():
    assert Tally(log_of(UNEVEN)).count().coverage(3) == Coverage(
        transitions=9,
        states=2,
        pairs=4,
        possible_pairs=4,
        usable_pairs=1,
        fallback_states=1,
        min_count=3,
    )


def test_equal_vectors_are_one_state():
    log = sampled_log(random_model(3, can_end=False), 5, vectors=True)
    tally = Tally(replace(log, destinations=np.where(log.destinations, log.destinations, -0.0)))
    assert len(tally.points) == len(np.unique(log.origins))
    assert (tally.points[tally.log.origins] == log.origins).all()
    assert (tally.points[tally.log.destinations] == log.destinations).all()


@given(st.lists(st.integers(1, 6), min_size=FOLDS, max_size=20))
def test_folds_share_out_whole_episodes(lengths):
    rows = [(age, 0, 1, age + 1, name) for name, size in enumerate(lengths) for age in range(size)]
    log = log_of(rows, "episode")
    folds = folds_of(log)
    assert sorted(np.concatenate(folds)) == list(range(len(log)))
    owned = [set(log.episodes[fold]) for fold in folds]
    assert sum(map(len, owned)) == len(lengths)
    assert np.ptp([len(episodes) for episodes in owned]) <= 1


def test_one_long_run_is_cut_into_contiguous_blocks():
    log = log_of([(step % 7, 0, 1, (step + 1) % 7) for step in range(400)])
    for fold in folds_of(log):
        assert set(Counter(fold // 20).values()) == {20}


def test_episodes_that_open_differently_are_split_by_the_seed():
    log = log_of([(name, 0, 1, -1, name) for name in range(12)], "episode")
    first, second = ({frozenset(fold) for fold in folds_of(log, seed)} for seed in range(2))
    assert first != second


def test_separate_samples_of_a_pair_go_to_different_folds():
    tally = Tally(
        log_of([(state, action, 1, 9) for state in range(5) for action in [0, 1] * FOLDS])
    )
    for fold in folds_of(tally.log):
        assert (tally.count(fold).visits == 1).all()
