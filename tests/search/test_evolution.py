import json
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from nearsight.learners.policy_search.evolution import GenerationRunner, search_parameters

BEST = np.array([1.0, -2.0, 0.5])


def bowl(noise=0.0, shared=0.0):
    def score(weights, seed, effort, checkpoint):
        own = np.random.default_rng([seed, *weights.view(np.uint32)]).normal()
        luck = noise * own / np.sqrt(effort) + shared * np.random.default_rng(seed).normal()
        return luck - ((weights - BEST) ** 2).sum(), effort

    return score


def search(score, directions=None, effort=1, seed=0, **resources):
    runner = GenerationRunner(score, **resources)
    directions = np.eye(3) if directions is None else directions
    return search_parameters(runner, np.zeros(3), directions, effort=effort, seed=seed), runner


def journal_of(records):
    def add(record):
        records.append(json.loads(json.dumps(record, allow_nan=False)))

    return SimpleNamespace(generations=list(records), add_generation=add)


def test_it_finds_the_bottom_of_a_bowl_whatever_luck_the_candidates_share():
    weights, runner = search(bowl(shared=1000.0), steps=2000)
    assert weights == pytest.approx(BEST, abs=0.01)
    assert runner.steps <= 2000


def test_it_keeps_to_the_directions_that_it_is_given():
    weights, _ = search(bowl(), np.array([[0.0, 1.0, 0.0]]), steps=1000)
    assert weights == pytest.approx([0, -2, 0], abs=0.01)


@pytest.mark.parametrize(("noise", "most"), [(0.0, 1), (3.0, 28)])
def test_effort_grows_only_as_noise_demands(noise, most):
    efforts, score = [], bowl(noise)
    weights, _ = search(lambda *asked: efforts.append(asked[2]) or score(*asked), steps=40_000)
    assert max(efforts) == most  # 28 is the cap, a thirtieth of the budget for a generation
    assert weights == pytest.approx(BEST, abs=0.4)


def test_candidates_without_a_score_lose():
    def cliff(weights, seed, effort, checkpoint):
        return (np.nan, 1) if weights[0] > 0.5 else bowl()(weights, seed, effort, checkpoint)

    weights, _ = search(cliff, steps=3000, journal=journal_of([]))
    assert weights == pytest.approx([0.5, -2, 0.5], abs=0.1)


def test_it_gives_up_where_weights_change_nothing():
    weights, runner = search(lambda *_: (1.0, 1), steps=10**9)
    assert not weights.any()
    assert runner.generations < 10


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_the_executor_does_not_change_the_result(pool):
    with pool(2) as executor:
        there, _ = search(bowl(1.0), steps=300, executor=executor)
    assert np.array_equal(there, search(bowl(1.0), steps=300)[0])


def test_a_search_resumes_to_the_same_end_and_scores_nothing_twice():
    records, calls, score = [], [], bowl(1.0)
    whole, _ = search(score, steps=600, journal=journal_of(records))
    half = records[:5]
    left = sum(2 * len(record["scores"]) for record in records[5:])
    resumed, _ = search(
        lambda *asked: calls.append(1) or score(*asked), steps=600, journal=journal_of(half)
    )
    assert np.array_equal(resumed, whole)
    assert len(calls) == left > 0


def test_the_records_of_another_search_are_not_used():
    records = []
    search(bowl(1.0), steps=300, seed=1, journal=journal_of(records))
    after, _ = search(bowl(1.0), steps=300, journal=journal_of(records))
    assert np.array_equal(after, search(bowl(1.0), steps=300)[0])


def test_a_generation_that_outlasts_the_time_is_dropped():
    calls = []
    weights, runner = search(lambda *_: (calls.append(time.sleep(0.02)) or 0.0, 1), seconds=0.01)
    assert (runner.generations, weights.any()) == (0, False)
    assert len(calls) <= 2


def test_an_error_in_the_score_reaches_the_caller():
    with ThreadPoolExecutor(2) as executor, pytest.raises(ZeroDivisionError):
        search(lambda *_: 1 / 0, steps=100, executor=executor)


@pytest.mark.filterwarnings("error")
def test_it_prints_nothing_writes_nothing_and_leaves_numpy_alone(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    before = np.random.get_state()  # noqa: NPY002
    search(bowl(1.0), steps=1000)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
