"""Scores by play, through the verbs, against closed forms."""

import math

import numpy as np
import pytest

import nearsight as ns

QUICK = ns.LSPI(iterations=3, steps=300)


def clock(reward, ends_at=None, **settings):
    """The state is the age of the episode, and the reward is ``reward(age, action)``."""

    def step(age, action, rng):
        return age + 1, reward(age, action), age + 1 == ends_at

    settings = {"actions": 2, "eval_steps": 4000, **settings}
    return ns.Simulator(reset=lambda rng: 0, step=step, **settings)


def still(reward, **settings):
    """There is one state, and a step returns ``reward(action, rng)`` and whether it ends."""
    settings = {"actions": 2, "eval_steps": 4000, **settings}
    return ns.Simulator(
        reset=lambda rng: 0, step=lambda state, action, rng: (0, *reward(action, rng)), **settings
    )


def first(state):
    return 0


def second(state):
    return 1


@pytest.mark.parametrize("discount", [0.9, 0.997, 0.999])
def test_an_endless_episode_is_played_until_its_discount_has_faded(discount):
    score = ns.evaluate(clock(lambda *_: 1.0), first, discount=discount, episodes=2)
    assert (score.mean, score.truncated) == (pytest.approx(1 / (1 - discount)), 0)


def test_a_penalty_at_the_end_of_a_long_lease_is_paid():
    lease = clock(lambda day, cheap: 10.0 - 5000 * (day == 1824) if cheap else 9.0, ends_at=1825)
    found = ns.compare(lease, second, first, discount=1, rng=0)
    assert (found.new.mean, found.current.mean, found.advice) == (13_250, 16_425, "stay")


def test_an_episode_far_longer_than_the_budget_is_played_whole():
    score = ns.evaluate(clock(lambda *_: 1.0, ends_at=30_000), first, discount=1, steps=100)
    assert score.interval == (30_000, 30_000)


def test_episodes_stop_at_the_users_own_limit():
    score = ns.evaluate(clock(lambda *_: -1.0, max_steps=50), first, discount=1, episodes=3)
    assert (score.mean, score.truncated, score.steps) == (-50, 3, 150)


def test_a_budget_in_steps_does_not_favour_short_episodes():
    game = still(lambda action, rng: (1.0, rng.random() < 0.05))
    means = [ns.evaluate(game, first, discount=1, steps=50, rng=seed).mean for seed in range(300)]
    assert np.mean(means) == pytest.approx(20, abs=3 * np.std(means) / math.sqrt(300))


@pytest.mark.parametrize("objective", [{"discount": 1}, {"discount": 0.9}, {"average": True}])
def test_threads_change_no_score(objective):
    game = still(
        lambda action, rng: (rng.random(), rng.random() < 0.01 * ("average" not in objective))
    )
    one, three = (ns.evaluate(game, first, rng=0, jobs=jobs, **objective) for jobs in (1, 3))
    assert one == three


def test_with_no_steady_ending_seen_only_a_lower_limit_is_claimed(caplog):
    score = ns.evaluate(clock(lambda *_: 1.0, steady_endings=True), first, discount=1, steps=1000)
    assert (score.samples, score.stderr) == (0, None)
    assert score.interval == (pytest.approx(1000 / -math.log(0.025)), math.inf)
    assert "no episode ended" in caplog.text


class TestEpisodesThatNeverEnd:
    @pytest.fixture(autouse=True)
    def impatient(self, monkeypatch):
        monkeypatch.setattr("nearsight.simulation.scoring.PATIENCE", 8000)

    @pytest.mark.parametrize(
        "verb",
        [
            lambda world: ns.evaluate(world, first, discount=1),
            lambda world: ns.evaluate(world, first, discount=1, episodes=1000, steps=None),
            lambda world: ns.compare(world, first, second, discount=1),
            lambda world: ns.solve(world, discount=1, solver=QUICK),
            lambda world: ns.tune(world, discount=1, solver=QUICK),
        ],
    )
    def test_every_verb_asks_for_a_horizon_or_the_average(self, verb):
        with pytest.raises(ns.InputError, match="give a horizon, ask for the average"):
            verb(still(lambda action, rng: (-1.0 - action, False)))

    def test_current_practice_that_never_ends_does_not_stop_the_job(self):
        queue = still(lambda leaves, rng: (-1.0, leaves == 1))
        found = ns.solve(queue, discount=1, solver=QUICK, current=first, rng=0)
        assert (found.score.mean, found.advice) == (-1, "unclear")
        assert math.isnan(found.current.mean)

    def test_a_goal_that_random_play_never_reaches_does_not_stop_the_job(self):
        def step(height, climbs, rng):
            after = height + 1 if climbs else 0
            return after, after / 40 - 1.0, after == 40

        wall = ns.Simulator(reset=lambda rng: 0, step=step, actions=2, eval_steps=2000)
        solver = ns.FittedValueIteration(ns.Polynomial(1), iterations=3, steps=300)
        found = ns.solve(wall, discount=1, solver=solver, rng=0)
        assert (found.score.mean, found.warning) == (pytest.approx(-19.5), None)
        assert found.random_play.abandoned_after

    def test_a_learned_policy_that_never_ends_has_no_score(self):
        game = still(lambda quits, rng: (1.0 - quits, quits == 1))
        found = ns.solve(game, discount=1, planning_discount=0.5, solver=QUICK, rng=0)
        assert math.isnan(found.score.mean)
        assert "give a horizon" in found.warning


class TestAverages:
    def test_a_long_warm_up_is_outwaited_if_the_budget_is_ours(self, caplog):
        warming = clock(lambda age, _: min(age / 250, 1.0), eval_steps=3200)
        assert ns.evaluate(warming, first, average=True).mean == pytest.approx(1, abs=0.001)
        hurried = ns.evaluate(warming, first, average=True, steps=1600)
        assert hurried.interval == (-np.inf, np.inf)
        assert "had not settled" in caplog.text

    def test_after_an_ending_every_step_earns_nothing(self):
        assert ns.evaluate(clock(lambda *_: 5.0, ends_at=30), first, average=True).mean == 0

    def test_a_cycle_that_is_cut_anywhere_stays_within_the_interval(self):
        low, high = ns.evaluate(
            clock(lambda age, _: 7.0 * (age % 7 == 0)), first, average=True
        ).interval
        assert low < 1 < high


class TestRareLosses:
    @pytest.mark.parametrize("objective", [{"discount": 0.5}, {"average": True}, {"horizon": 10}])
    def test_a_rare_loss_prolongs_the_play_and_prevents_a_switch(self, objective):
        bet = still(lambda bets, rng: (bets * (1.0 - 1500 * (rng.random() < 1 / 500)), False))
        for seed in range(2):
            found = ns.compare(bet, second, first, rng=seed, **objective)
            assert found.advice != "switch"
            assert found.new.steps > 1.5 * bet.eval_steps

    def test_light_tails_keep_to_the_budget_and_say_what_could_be_missed(self):
        score = ns.evaluate(still(lambda _, rng: (rng.random(), False)), first, horizon=4, rng=0)
        assert (score.steps, score.missed_chance) == (4000, 3 / 4000)


class TestRandomPlay:
    def test_a_result_carries_its_score(self):
        paid = still(lambda action, rng: (float(action), False))
        found = ns.solve(paid, discount=0.5, solver=QUICK, rng=0)
        assert (found.score.mean, found.warning) == (pytest.approx(2), None)
        assert found.random_play.mean == pytest.approx(1, abs=0.2)
        assert ns.compare(paid, first, second, discount=0.5).warning.startswith(
            "the policy does no"
        )

    def test_a_policy_that_does_no_better_is_said_to_first(self):
        luck = still(lambda action, rng: (rng.random(), False))
        found = ns.solve(luck, discount=0.5, solver=QUICK, rng=0)
        assert "no better than random play" in found.warning
        assert found.notes[0] == found.warning

    def test_a_queue_that_grows_under_random_play_is_not_flattered_by_a_short_run(self):
        def step(queue, serves, rng):
            return max(queue + (rng.random() < 0.51) - serves, 0), -queue - 30 * serves, False

        queue = ns.Simulator(reset=lambda rng: 0, step=step, actions=2, eval_steps=320_000)
        found = ns.compare(queue, second, second, average=True, rng=0)
        assert found.random_play.mean < -150
        assert found.warning is None

    def test_a_learner_that_was_stopped_after_one_iteration_is_said_to_be(self):
        paid = still(lambda action, rng: (float(action), False))
        found = ns.solve(paid, discount=0.5, solver=ns.LSPI(iterations=1, steps=300), rng=0)
        assert "stopped after one iteration" in found.warning

    def test_an_error_that_only_random_play_meets_does_not_stop_the_job(self):
        def step(pile, adds, rng):
            return pile + adds, -1.0 * ([0] * 500)[pile] - adds, False

        heap = ns.Simulator(reset=lambda rng: 0, step=step, actions=2, eval_steps=16_000)
        found = ns.compare(heap, first, first, average=True, rng=0)
        assert (found.new.mean, found.random_play) == (0, None)
        assert "IndexError" in found.notes[-1]
