"""A log is read as it was meant, or gets a question whose advice works."""

import re

import numpy as np
import pandas as pd
import pytest
from small_logs import log_of

import nearsight as ns
from nearsight.io.spreadsheet import write_policy_workbook

# Working a sharp blade pays 6 and blunts it. Grinding costs 1 and sharpens it.
RULES = {
    ("sharp", "work"): (6, "blunt"),
    ("sharp", "grind"): (-1, "sharp"),
    ("blunt", "work"): (1, "blunt"),
    ("blunt", "grind"): (-1, "sharp"),
}
BEST = {"sharp": "work", "blunt": "grind"}
VALUES = {"sharp": (6 - 0.9) / (1 - 0.81), "blunt": (0.9 * 6 - 1) / (1 - 0.81)}


def blades(episodes=40, steps=6):
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        state = ("sharp", "blunt")[episode % 2]
        for step in range(steps):
            action = ("work", "grind")[rng.integers(2)]
            reward, reached = RULES[state, action]
            rows.append((episode, step, state, action, float(reward), reached))
            state = reached
    return pd.DataFrame(rows, columns=["episode", "t", "state", "action", "reward", "next_state"])


def solved(table, discount=0.9, **settings):
    log = ns.read_log(table, **settings)
    found = ns.solve(log, discount=discount, rng=0)
    return dict(found.policy), dict(zip(log.states.tolist(), found.fitted_values, strict=True))


def advice(table, **settings):
    """Return the settings of each reading that a question offers."""
    with pytest.raises(ns.InputError) as question:
        solved(table, **settings)
    readings = []
    for flags in re.findall(r"give ((?:--[\w-]+(?: [\w=,-]+)? ?)+)", str(question.value)):
        readings.append({})
        for name, value in re.findall(r"--([\w-]+)(?: (\w[\w=,-]*))?", flags):
            given = int(value) if value.isdigit() else value or True
            if name == "column":
                readings[-1].setdefault("columns", {}).update([value.split("=")])
            else:
                readings[-1][name.replace("-", "_")] = given
    return readings


def assert_right(table, **settings):
    policy, values = solved(table, **settings)
    assert (policy, values) == (BEST, pytest.approx(VALUES))


@pytest.mark.parametrize("mark", ["NA", "", "null", "#N/A", "?", "-", "missing"])
@pytest.mark.parametrize("is_panel", [True, False])
def test_a_missing_state_costs_only_the_steps_that_touch_it(write, mark, is_panel):
    table = blades()
    gone = table.index % 11 == 3
    table.loc[gone, "state"] = mark
    table.loc[np.roll(gone, -1) & (table.t < 5), "next_state"] = mark
    assert_right(write(table.drop(columns=["next_state"] * is_panel).to_csv(index=False)))


def test_numbered_states_stay_numbers_beside_a_missing_one_and_a_region_is_not_missing(write):
    rows = "id,t,s,a,r\n1,1,{0},0,0\n1,2,{0},0,0\n1,3,NA,0,0\n1,4,{0},0,0"
    assert ns.read_log(write(rows.format(7))).states.tolist() == [7]
    assert ns.read_log(write(rows.format("EU"))).states.tolist() == ["EU", "NA"]


@pytest.mark.parametrize("mark", [None, "NA", "None", "-"])
def test_a_missing_next_state_is_an_ending_only_if_the_user_says_so(mark):
    table = blades()
    table.loc[table.t == 5, "next_state"] = mark
    ended, stopped = advice(table)
    assert_right(table, **stopped)
    assert ns.read_log(table, **ended).terminated.sum() == 40


@pytest.mark.parametrize("first", [0, np.nan])
@pytest.mark.parametrize("last_acts", [True, False])
def test_rewards_on_the_row_of_arrival(first, last_acts):
    table = blades().drop(columns="next_state")
    table["reward"] = table.groupby("episode").reward.shift().fillna(first)
    table["action"] = table.action.where((table.t < 5) | last_acts)
    assert_right(table, **({} if np.isnan(first) else advice(table)[0]))


def test_late_rewards_beside_next_states():
    table = blades()
    table["reward"] = table.groupby("episode").reward.shift().fillna(0)
    assert_right(table, **advice(table)[0])


def test_late_rewards_in_one_long_run():
    table = blades(1, 300).drop(columns=["episode", "next_state"])
    table["reward"] = table.reward.shift().fillna(0)
    assert_right(table, **advice(table)[0])


def test_actions_on_the_row_of_the_state_that_they_led_to():
    table = blades().drop(columns="state").rename(columns={"next_state": "state"})
    assert_right(table, **advice(table)[0])
    firsts = blades()[::6].assign(t=-1)[["episode", "t", "state"]]
    assert_right(pd.concat([firsts, table]))


def test_a_column_of_previous_states_is_not_set_aside():
    table = blades().rename(columns={"state": "prev_state", "next_state": "state"})
    assert_right(table, **advice(table)[0])


@pytest.mark.parametrize("column", ["action", "reward"])
@pytest.mark.parametrize("is_panel", [True, False])
def test_a_step_with_a_missing_cell_can_be_left_out_as_advised(write, column, is_panel):
    table = blades().drop(columns=["next_state"] * is_panel).astype(object)
    gone = table.index % 12 == 3
    table.loc[gone, column] = "NA"
    with pytest.raises(ns.InputError, match=r"line 5.* clear the state too"):
        ns.read_log(write(table.to_csv(index=False)))
    table.loc[gone, "state"] = ""
    assert_right(write(table.to_csv(index=False)))


def test_a_closing_row_among_transitions_pays_and_ends():
    bid = [("open", "bid", -10, "won", False), ("won", None, 60, None, True)]
    table = pd.DataFrame(bid * 9, columns=["s", "a", "r", "sp", "done"])
    assert solved(table, 1) == ({"open": "bid"}, {"open": pytest.approx(50)})
    assert solved(table, 1, reward_row="action")[1]["open"] == pytest.approx(-10)


def test_episodes_that_stop_after_one_action_are_asked_about():
    rows = [
        (house, "own", *(("rent", 1) if step < house % 7 else ("sell", 5)), "own")
        for house in range(30)
        for step in range(house % 7 + 1)
    ]
    table = pd.DataFrame(rows, columns=["episode", "s", "a", "r", "sp"])
    ended, stopped = advice(table)
    assert solved(table, **ended)[0] == {"own": "rent"}
    assert solved(table, **stopped)[0] == {"own": "sell"}


def test_runs_of_vectors_that_stop_beyond_a_boundary_are_asked_about():
    rng, rows, x = np.random.default_rng(0), [], 0.0
    for reached in rng.normal(size=400):
        rows.append((x, 0, 1.0, x + reached))
        x = x + reached if abs(x + reached) < 2 else rng.random()
    table = pd.DataFrame(rows, columns=["x", "a", "r", "next_x"])
    log = ns.read_log(table, **advice(table)[0])
    assert (np.abs(log.destinations[log.terminated]) >= 2).all()
    assert log.terminated.sum() >= (table.next_x.abs() >= 2).sum() - 2


def test_a_time_limit_that_leads_to_a_state_of_its_own():
    table = blades()
    table.loc[table.t == 5, "next_state"] = "over"
    assert solved(table, **advice(table)[0])[1] == pytest.approx(VALUES | {"over": 0})


@pytest.mark.parametrize("name", ["duration", "holding_time", "gamma"])
def test_steps_of_different_lengths_are_asked_about_but_a_clock_is_not(name):
    table = blades().assign(elapsed=np.arange(240) / 3)
    assert_right(table)
    table[name] = np.where(table.action == "work", 0.5, 0.9)
    assert_right(table, **advice(table)[-1])


def test_counts_by_period_are_not_added_up():
    rows = [(1, "seat", "offer", 40, "seat", 9), (2, "seat", "offer", 20, "seat", 9)]
    table = pd.DataFrame(rows, columns=["period", "s", "a", "r", "sp", "count"])
    by_period, pooled = advice(table)
    assert len(ns.read_log(table, **pooled)) == 18
    model = ns.read_model(table, start="seat", columns=by_period["columns"])
    assert ns.solve(model, discount=1).score.mean == pytest.approx(60)


def test_costs_in_a_log_are_not_maximised_by_default():
    log = ns.read_log(blades().rename(columns={"reward": "cost"}), columns={"reward": "cost"})
    with pytest.raises(ns.InputError, match="give --minimize"):
        ns.solve(log, discount=0.9)
    assert ns.solve(log, discount=0.9, minimize=True).policy["sharp"] == "grind"


@pytest.mark.parametrize("form", ["flagged", "no action", "idle action"])
def test_a_last_row_pays_its_reward(form):
    rows = []
    for case in range(40):
        bid, wins = ("low", case % 8 == 0) if case % 2 == 0 else ("high", case % 8 != 1)
        idle = "rest" if form == "idle action" else None
        rows.append((case, 1, "open", bid, -10 * (bid == "high"), False))
        rows.append((case, 2, "won" if wins else "lost", idle, 60 * wins, True))
    table = pd.DataFrame(rows, columns=["id", "t", "state", "action", "reward", "done"])
    policy, values = solved(table if form == "flagged" else table.drop(columns="done"), 1)
    assert (policy["open"], values["open"]) == ("high", pytest.approx(35))


def test_a_payoff_in_the_last_period_of_ordinary_states_is_asked_about():
    table = blades().drop(columns="next_state")
    table["reward"] = 50 * ((table.t == 5) & (table.state == "sharp"))
    _, ending, left_out = advice(table)
    assert not ns.read_log(table, **left_out).rewards.any()
    policy, values = solved(table, 1, **ending)
    assert (policy["blunt", 4], values["sharp", 0]) == ("grind", pytest.approx(50))


@pytest.mark.parametrize("is_panel", [True, False])
def test_a_time_limit_that_is_flagged_as_an_ending(is_panel):
    table = blades().drop(columns=["next_state"] * is_panel)
    table["done"] = table.t == 5
    stopped, deadline, as_read = advice(table)
    assert_right(table, **stopped)
    assert solved(table, **deadline)[0]["blunt", 5] == "work"
    assert solved(table, **as_read)[1]["sharp"] < VALUES["sharp"] / 2


def test_a_time_limit_among_vectors_unless_they_hold_the_time():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(30, 9)), np.tile(np.arange(8), 30)
    table = {"x": x[:, :-1].ravel(), "next_x": x[:, 1:].ravel(), "done": t == 7}
    table |= {"a": rng.integers(2, size=240), "r": np.ones(240)}
    with pytest.raises(ns.InputError, match="lasts 8 steps"):
        ns.evaluate(ns.read_log(table), lambda _: 0, discount=0.5)
    log = ns.read_log(table, time_limit="truncated")
    assert ns.evaluate(log, lambda _: 0, discount=0.5).mean == pytest.approx(2)
    timed = ns.read_log(table, add_to_state="step")
    assert ns.evaluate(timed, lambda _: 0, discount=0.5).mean < 2


def test_a_cost_of_changing_action_makes_the_previous_action_part_of_the_state():
    table = blades(100).assign(state="on", next_state="on")
    changed = table.action != table.groupby("episode").action.shift().fillna(table.action)
    table["reward"] = 1 + (table.action == "work") - 20.0 * changed
    policy = solved(table, **advice(table)[1])[0]
    assert policy == {("on", "(start)"): "work", ("on", "work"): "work", ("on", "grind"): "grind"}


@pytest.mark.parametrize("shape", [(30, 20), (1, 600)])
def test_after_a_change_only_the_later_periods_count(shape):
    table = blades(*shape).drop(columns=["episode", "t"] if shape[0] == 1 else "next_state")
    table.loc[(table.index % shape[1] < shape[1] * 0.4) & (table.action == "grind"), "reward"] = -30
    recent = next(one for one in advice(table) if "last_periods" in one)
    assert_right(table, **recent)


def test_a_drift_that_leaves_the_policy_alone_is_only_noted(caplog):
    table = blades(30, 20)
    table["reward"] += table.t / 100
    assert solved(table)[0] == BEST
    assert "does not seem to change the best policy" in caplog.text


def test_rows_that_only_record_a_reset_are_left_out():
    lap = [("in", 0, 2, "mid", False), ("mid", 0, 8, "out", True), ("out", 0, 0, "in", False)]
    table = pd.DataFrame(lap * 9, columns=["s", "a", "r", "sp", "terminated"])
    assert ns.solve(ns.read_log(table), discount=0.5).score.mean == pytest.approx(6)
    assert len(ns.read_log(table, reset_rows="keep")) == 27
    side_by_side = table.loc[table.index.repeat(2)].assign(env=[0, 1] * 27)
    assert ns.solve(ns.read_log(side_by_side), discount=0.5).score.mean == pytest.approx(6)
    table.loc[table.s == "out", ["a", "r"]] = None
    assert len(ns.read_log(table)) == 18
    restarted = [("in", 0, 0, "mid", False), ("mid", 0, 8, "in", True)]
    assert len(log_of(restarted * 9, "terminated")) == 18


@pytest.mark.parametrize("going_on", [1, 0.99])
def test_a_discount_of_zero_is_an_ending_but_a_rebate_is_not(going_on):
    rows = [("s", "sell", 5, "s", 0), ("s", "rent", 1, "s", going_on)] * 5
    table = pd.DataFrame(rows, columns=["s", "a", "r", "sp", "discount"])
    assert solved(table) == ({"s": "rent"}, {"s": pytest.approx(10)})
    assert not ns.read_log(table, columns={"ignore": "discount"}).terminated.any()
    assert_right(blades().assign(discount=np.arange(240) % 3 / 10))


@pytest.mark.parametrize("slots", [[1, 2, 3], ["08:00", "12:30", "17:00"]])
def test_several_rows_a_day_are_ordered_by_the_column_that_tells_them_apart(slots):
    table = blades().drop(columns="next_state")
    days = np.where(table.t < 3, "2024-03-05", "2024-03-06")
    table = table.assign(t=days, shift=slots * 80).sample(frac=1, random_state=0)
    ordered = advice(table)[0]
    assert_right(table, **ordered)
    assert len(ns.read_log(table, **ordered)) == 200


def test_a_state_that_is_seen_last_of_all_does_not_attract_a_plan_of_costs():
    rows = [("up", "mend", 4, "down"), ("down", "mend", 6, "up")] * 20
    found = ns.solve(log_of([*rows, ("up", "gamble", 5, "new")]), discount=0.9, minimize=True)
    assert found.policy["up"] == "mend"
    assert "does not show what follows" in found.notes[0]


def test_a_state_in_which_many_episodes_stop_is_a_free_ending():
    rows = [("far", "walk", 4, "far"), ("far", "ride", 9, "home")] * 9
    found = ns.solve(log_of(rows), discount=0.9, minimize=True)
    assert found.fitted_values[0] == pytest.approx(9)


def test_long_episodes_are_summed_to_their_end():
    rows = [("s", "fast", 2, "s", 0, 9990), ("s", "fast", 2, "s", 1, 10)]
    rows += [("s", "slow", 1, "s", 0, 49990), ("s", "slow", 1, "s", 1, 10)]
    log = log_of(rows, "terminated", "count")
    scores = [ns.evaluate(log, {"s": one}, discount=1).mean for one in ("fast", "slow")]
    assert scores == pytest.approx([2000, 5000], rel=0.01)


def test_no_average_is_taken_where_every_episode_ends():
    log = ns.read_log("examples/customers.csv", early_exit="terminated")
    with pytest.raises(ns.InputError, match="--discount 1"):
        ns.solve(log, average=True)
    assert ns.solve(log, discount=1).score.mean > 0


def noise(seed, rewards):
    rng = np.random.default_rng(seed)
    states, draws = rng.integers(30, size=3001), rng.normal(size=3000)
    table = {"s": states[:-1], "a": rng.integers(3, size=3000), "sp": states[1:]}
    return pd.DataFrame(table | {"r": draws if rewards == "real" else (draws > 0) * 1})


@pytest.mark.parametrize("rewards", ["real", "whole"])
def test_a_policy_is_recognised_on_any_log_that_shares_its_rows(rewards):
    table, other = noise(0, rewards), noise(1, rewards)
    policy = ns.solve(ns.read_log(table), discount=0.5, rng=0).policy

    def kind(rows, judged=policy):
        return ns.evaluate(ns.read_log(rows), judged, discount=0.5, rng=0).kind

    overlapping = [pd.concat([table, other[:1]]), table[500:1500], pd.concat([other, table[2000:]])]
    assert set(map(kind, overlapping)) == {"in_sample"}
    assert kind(other) == kind(other, dict(policy)) == "held_out"


def test_a_policy_is_recognised_in_its_own_workbook(tmp_path):
    table = noise(0, "real")
    policy = ns.solve(ns.read_log(table), discount=0.5, rng=0).policy
    write_policy_workbook(tmp_path / "plan.xlsx", policy, None)
    found = ns.compare(ns.read_log(table[1:]), tmp_path / "plan.xlsx", discount=0.5, rng=0)
    assert (found.new.kind, found.advice) == ("in_sample", "unclear")


def test_a_bare_copy_of_a_policy_mostly_gives_itself_away_by_fitting_the_noise():
    logs = [ns.read_log(noise(seed, "real")) for seed in range(6)]
    copies = [dict(ns.solve(log, discount=0.5, rng=0).policy) for log in logs]
    scores = [ns.evaluate(*own, discount=0.5, rng=0) for own in zip(logs, copies, strict=True)]
    assert sum(score.kind == "in_sample" for score in scores) >= 4
