import json
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import nearsight as ns
from nearsight.learners.action_values.policies import LinearActionPolicy
from nearsight.learners.features import FeatureFunction
from nearsight.learners.policy_search.weights import MOST_DIRECTIONS, search_directions
from nearsight.tasks import polishing

WAIT, INVEST = 0, 1
# Waiting pays 1. Investing pays nothing, and then 4 on the next step, so it earns 2 a step.
BANK = ns.Simulator(
    reset=lambda rng: 0,
    step=lambda state, action, rng: (0, 4.0, False) if state else (action, 1.0 - action, False),
    actions=2,
    max_steps=20,
)
MYOPIC = {"solver": ns.LSPI(ns.OneHot(), iterations=2, steps=200), "eval_steps": 1200, "rng": 0}


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(polishing, "SHORTEST_RUN", 20)


@pytest.mark.parametrize(
    ("objective", "before", "after"),
    [
        ({"average": True}, 1, 2),
        ({"horizon": 10}, 10, 20),
        ({"discount": 0.5}, 2, 2 / 0.75),
    ],
)
def test_polish_turns_a_myopic_policy_into_the_best(objective, before, after):
    found = ns.solve(BANK, planning_discount=0, polish=True, **objective, **MYOPIC)
    assert found.polishing.kept
    assert found.polishing.before.mean == pytest.approx(before, rel=1e-4)
    assert found.score.mean == found.polishing.after.mean == pytest.approx(after, rel=1e-4)
    assert found.policy.action(0) == INVEST
    assert np.array_equal(found.weights, found.policy.weights.ravel())


def test_a_policy_that_cannot_be_beaten_stays_as_it_was_learned():
    plain, found = (ns.solve(BANK, discount=0.1, polish=on, **MYOPIC) for on in (False, True))
    assert not found.polishing.kept
    assert np.array_equal(found.weights, plain.weights)


def test_a_saved_policy_is_carried_on_unless_learning_beats_it(tmp_path):
    def stage(planning_discount, current):
        settings = {"planning_discount": planning_discount, "current": current, "polish": True}
        return ns.solve(BANK, discount=0.5, **settings, **MYOPIC)

    ns.save_policy(stage(0, None).policy, tmp_path / "policy.json")
    saved = ns.load_policy(tmp_path / "policy.json", BANK)
    second = stage(0, saved)
    assert np.array_equal(second.policy.weights, saved.weights)
    assert second.advice == "stay"
    poor = ns.solve(BANK, discount=0.5, planning_discount=0, **MYOPIC).policy
    assert stage(0.5, poor).polishing.before.mean == pytest.approx(2 / 0.75, rel=1e-4)


@pytest.mark.slow
def test_a_search_keeps_its_verdict_and_resumes_its_polish_in_other_processes(tmp_path):
    journal, game = tmp_path / "journal.jsonl", ns.domains.tetris(height=6)
    solver = ns.FittedValueIteration("dellacherie-thiery", iterations=3, steps=2000)
    settings = {"solver": solver, "planning_discounts": [0.9], "eval_steps": 100_000, "rng": 0}
    plain = ns.tune(game, journal=journal, **settings)
    whole = ns.tune(game, journal=journal, polish=True, **settings)
    assert (whole.verdict, whole.gain, whole.baseline) == (
        plain.verdict,
        plain.gain,
        plain.baseline,
    )
    assert whole.polishing.by_splitting
    assert whole.score.mean > 1.3 * plain.score.mean

    lines = journal.read_text().splitlines(keepends=True)
    assert sum("generation" in json.loads(line) for line in lines) == whole.polishing.generations
    journal.write_text("".join(lines[:-2]))
    with ProcessPoolExecutor(1) as executor:
        resumed = ns.tune(game, journal=journal, polish=True, executor=executor, **settings)
    assert np.array_equal(resumed.policy.weights, whole.policy.weights)
    assert len(journal.read_text().splitlines()) == len(lines)


def test_only_a_simulator_can_be_polished():
    with pytest.raises(ns.InputError, match="needs a simulator"):
        ns.solve(ns.domains.chain_walk(), discount=0.9, polish=True)


def test_directions_are_few_and_ignore_the_units_of_the_features():
    def directions(unit):
        simulator = ns.Simulator(
            reset=lambda rng: 0.0,
            step=lambda state, action, rng: (rng.random(), state * action, False),
            actions=3,
        )
        policy = LinearActionPolicy(
            features=FeatureFunction(lambda state: unit * np.cos(np.arange(40) * 3 * state)),
            action_labels=range(3),
            weights=np.arange(120).reshape(3, 40) / unit,
        )
        return search_directions(simulator, policy, 0).reshape(-1, 3, 40) * unit

    plain = directions(np.ones(40))
    assert len(plain) == MOST_DIRECTIONS
    assert np.abs(directions(2.0 ** np.arange(40))) == pytest.approx(np.abs(plain))
    assert plain.sum(axis=1) == pytest.approx(0, abs=1e-6)  # which would change no choice
