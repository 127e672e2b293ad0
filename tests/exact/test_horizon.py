import json

import numpy as np
import pytest
from small_models import model_of, random_model

from nearsight import InputError, domains, evaluate, solve
from nearsight.core.schedule import Schedule, ScheduleRecorder
from nearsight.exact import backups


def unrolled(model, steps, final_rewards):
    """State ``step * n_states + s`` is s at that step."""
    size, moves = model.n_states, model.transitions.toarray()
    rows = [(steps * size + s, 0, None, 1, final_rewards[s]) for s in range(size)]
    for step in range(steps):
        for row, reward in enumerate(model.rewards):
            pair = step * size + model.row_states[row], model.row_actions[row]
            rows += [(*pair, (step + 1) * size + s, moves[row, s], reward) for s in range(size)]
            rows.append((*pair, None, model.endings[row], reward))
    return model_of(rows)


def schedule_of(table, n_actions):
    recorder = ScheduleRecorder(len(table), n_actions)
    for step in range(len(table) - 1, 0, -1):
        recorder.record(step, table[step], np.flatnonzero(table[step] != table[step - 1]))
    return recorder.finish(table[0])


def drifting_table(steps, n_states, share):
    rng = np.random.default_rng(0)
    return np.cumsum(rng.random((steps, n_states)) < share, axis=0) % 5


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("discount", [0.9, 1])
def test_backward_induction_agrees_with_time_unrolled(seed, discount):
    model, steps = random_model(seed), 6
    final = np.random.default_rng(seed).normal(size=model.n_states)
    found = solve(model, horizon=steps, discount=discount, final_rewards=final)
    expected = solve(unrolled(model, steps, final), discount=discount).values[: model.n_states]
    assert found.values == pytest.approx(expected, abs=1e-9)
    assert found.loss_bound < 1e-12
    score = evaluate(model, found.policy, horizon=steps, discount=discount, final_rewards=final)
    assert score.mean == pytest.approx(model.start @ expected)


@pytest.mark.parametrize("discount", [0.9, 0.9999, 1])
def test_steps_that_are_summed_at_once_match_steps_taken_singly(discount):
    model, steps = domains.garnet(n_states=20), 3000
    found, values = solve(model, horizon=steps, discount=discount), np.zeros(20)
    for _ in range(steps):
        values = (model.rewards + discount * (model.transitions @ values)).reshape(20, -1).max(1)
    assert found.iterations < 500
    assert found.values == pytest.approx(values, abs=1e-8, rel=0)
    assert found.loss_bound < 1e-8


@pytest.mark.parametrize("n_successors", [1, 8])
def test_skipping_rows_leaves_every_step_s_choices_as_they_are(n_successors, monkeypatch):
    model = domains.garnet(n_states=800, n_actions=12, n_successors=n_successors)
    plain = solve(model, horizon=40, discount=1)
    monkeypatch.setattr(backups, "SMALL_STATES", 0)
    found = solve(model, horizon=40, discount=1)
    assert found.values == pytest.approx(plain.values, abs=1e-11)
    assert found.policy.schedule.as_lists() == plain.policy.schedule.as_lists()


def test_a_million_steps_of_a_loop_add_up():
    model = model_of([(0, 0, 0, 1, 2)])
    assert solve(model, horizon=10**6, discount=1).values == pytest.approx([2e6])
    assert evaluate(model, {0: 0}, horizon=10**5).mean == pytest.approx(2e5)
    with pytest.raises(InputError, match="from 1 to 1,000,000"):
        solve(model, horizon=10**6 + 1, discount=1)


def test_the_policy_cashes_in_at_the_last_step():
    model = model_of([(0, 0, 0, 1, 1), (0, 1, 1, 1, 5)])
    found = solve(model, horizon=4, discount=1, final_rewards=np.array([0.0, 99.0]))
    policy = found.policy
    assert found.values.tolist() == [8, 0]
    assert [policy.action(0, step) for step in range(4)] == [0, 0, 0, 1]
    assert (dict(policy), policy.actions([0, 0], step=3)) == ({0: 0}, [1, 1])
    for step in (-1, 4, 1.5):
        with pytest.raises(InputError, match="from 0 to 3"):
            policy.action(0, step)
    with pytest.raises(InputError, match="terminal or unknown"):
        policy.action(1)


@pytest.mark.parametrize("share", [0, 0.003, 0.05, 1])
def test_a_schedule_gives_back_every_choice_from_little_memory(share):
    table = drifting_table(60, 200, share)
    made = schedule_of(table, 5)
    saved = json.loads(json.dumps(made.as_lists()))
    schedule = Schedule.from_lists(saved, n_states=200, n_actions=5)
    assert np.array_equal([schedule.choices_at(step) for step in range(60)], table)
    chosen = [[schedule.choice(state, step) for state in range(20)] for step in range(60)]
    assert np.array_equal(chosen, table[:, :20])
    assert schedule.is_stationary == (share == 0)
    size = sum(part.nbytes for part in vars(made).values() if isinstance(part, np.ndarray))
    assert size <= min(1.05 * table.size, 300 + 20 * np.count_nonzero(np.diff(table, axis=0)))


@pytest.mark.parametrize(
    "damage",
    [{"steps": 3}, {"key_steps": []}, {"key_choices": [[9]]}, {"change_states": None}],
)
def test_a_damaged_schedule_is_refused(damage):
    saved = schedule_of(drifting_table(20, 200, 0.01), 5).as_lists()
    with pytest.raises(InputError, match="the schedule's"):
        Schedule.from_lists(saved | damage, n_states=200, n_actions=5)
