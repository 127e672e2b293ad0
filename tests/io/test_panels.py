import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearsight as ns

MONTHS = [
    datetime.date(2023, 11, 30),
    *(datetime.date(*day) for day in [(2023, 12, 31), (2024, 1, 31), (2024, 2, 29), (2024, 3, 31)]),
]
PERIODS = {
    "numbers": [9, 10, 11, 12, 13],
    "every fifth year": [1995, 2000, 2005, 2010, 2015],
    "fractions": [0.1, 0.2, 0.3, 0.4, 0.5],
    "dates": MONTHS,
    "timestamps": list(pd.date_range("2024-03-09 22:00", periods=5, freq="h")),
    "across summer time": list(pd.date_range("2024-03-29", periods=5, tz="Europe/Oslo")),
    "weekly": list(pd.date_range("2024-12-16", periods=5, freq="7D")),
    "pandas periods": list(pd.period_range("2023-11", periods=5, freq="M")),
    "pandas weeks": list(pd.period_range("2023-12-12", periods=5, freq="W")),
    "durations": list(pd.to_timedelta(range(0, 500, 100), "ms")),
    "quarters": ["Q3 2023", "Q4 2023", "Q1 2024", "Q2 2024", "Q3 2024"],
    "weeks": ["2020-W51", "2020-W52", "2020-W53", "2021-W01", "2021-W02"],
    "counted": [f"week {number}" for number in range(8, 13)],
    **{
        form: [day.strftime(form) for day in MONTHS]
        for form in [
            "%Y%m",
            "%Y%m%d",
            "%d.%m.%Y",
            "%m/%d/%y",
            "%b %Y",
            "%b-%y",
            "%d %B %Y",
            "%m/%Y",
        ]
    },
}
# One stays, one misses a period, and one leaves. A row's reward says which it is.
SEEN = {"stays": [0, 1, 2, 3, 4], "skips": [0, 1, 3, 4], "leaves": [1, 2]}


def panel(periods=PERIODS["numbers"], seen=SEEN):
    rows = [
        {"customer": name, "time": periods[t], "state": t % 4, "action": 0, "reward": 10 * n + t}
        for n, (name, times) in enumerate(seen.items())
        for t in times
    ]
    return pd.DataFrame(rows).sample(frac=1, random_state=0)


def steps(log):
    reached = np.where(log.terminated, -1, log.states[log.destinations])
    return sorted(zip(log.rewards.tolist(), reached.tolist(), strict=True))


STEPS = [(0, 1), (1, 2), (2, 3), (3, 0), (10, 1), (13, 0), (21, 2)]


@pytest.mark.parametrize("form", PERIODS)
def test_periods_of_any_form_order_a_panel_and_show_its_gaps(form):
    log = ns.read_log(panel(PERIODS[form]), early_exit="terminated")
    assert steps(log) == [*STEPS, (22, -1)]
    assert log.episodes.tolist() == [0, 0, 1, 1, 2, 2, 2, 2]
    assert "1 row followed by a gap" in log.notes[0]


def test_an_early_exit_is_never_guessed():
    assert steps(ns.read_log(panel(), early_exit="truncated")) == STEPS
    with pytest.raises(ns.InputError, match=r"1 of 3 .*--early-exit terminated.*truncated"):
        ns.read_log(panel())
    assert len(ns.read_log(panel(seen={"a": range(5), "late": [3, 4]}))) == 5


@given(st.lists(st.sets(st.integers(0, 4), min_size=1), max_size=6))
def test_a_panel_gives_the_transitions_of_a_plain_loop(others):
    seen = dict(enumerate([{0, 1, 2, 3, 4}, *others]))
    expected = [
        (10 * n + t, (t + 1) % 4 if t + 1 in times else -1)
        for n, times in seen.items()
        for t in times
        if t + 1 in times or t == max(times) < 4
    ]
    found = steps(ns.read_log(panel(seen=seen), early_exit="terminated"))
    assert set(found) <= set(expected)
    has_gaps = any(len(times) <= max(times) - min(times) for times in seen.values())
    assert all(has_gaps and reached == -1 for _, reached in set(expected) - set(found))


def churning(months, customers=20_000):
    """Each month a tenth of those given action 0 leave, and three tenths of the others."""
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(customers, months))
    leaves = rng.random(actions.shape) < 0.1 + 0.2 * actions
    who, when = np.nonzero(leaves.cumsum(axis=1) - leaves == 0)
    table = {"id": who, "t": when, "s": 0, "a": actions[who, when], "r": 1}
    return pd.DataFrame(table | {"terminated": leaves[who, when]}), rng


@pytest.mark.parametrize("kind", ["labels", "vectors"])
@pytest.mark.parametrize("loss", ["none", "gaps", "lost sight of", "last flags unknown"])
def test_the_chance_of_leaving_is_not_overstated(loss, kind):
    table, rng = churning(3 if loss == "none" else 5)
    if loss == "gaps":
        table = table[rng.random(len(table)) > 0.3]
    elif loss == "lost sight of":
        is_lost = pd.Series(rng.random(len(table)) < 0.4 * table.a)
        table = table[is_lost.groupby(table.id).cumsum() - is_lost == 0]
        table = table.assign(r=table.r.where((table.t < 4) | table.terminated))
    elif loss == "last flags unknown":
        table.loc[table.t == 4, "terminated"] = False
    log = ns.read_log(table, early_exit="truncated", state_kind=kind)
    chances = [log.terminated[log.choices == action].mean() for action in (0, 1)]
    assert chances == pytest.approx([0.1, 0.3], abs=0.01)
    assert any("overstate leaving" in note for note in log.notes) == (loss != "last flags unknown")


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("lengths", [[3] * 4, [1, 2, 3, 3, 5]])
def test_complete_episodes_keep_their_final_rewards(lengths, timed):
    rows = [(n, t, 0, 0, t, t == last - 1) for n, last in enumerate(lengths) for t in range(last)]
    table = pd.DataFrame(rows, columns=["id", "t", "s", "a", "r", "done"])
    log = ns.read_log(table if timed else table.drop(columns="t"))
    assert log.rewards.tolist() == table.r.tolist()


def test_a_state_that_always_ends_keeps_its_reward_in_the_last_period():
    rows = [(n, 0, "open", 0, 0, False) for n in range(6)]
    rows += [(n, 1, "won", 0, 9, True) if n % 2 else (n, 1, "open", 0, 0, False) for n in range(6)]
    log = ns.read_log(pd.DataFrame(rows, columns=["id", "t", "s", "a", "r", "done"]))
    assert log.rewards[log.terminated].tolist() == [9] * 3


def test_a_stream_that_stops_midway_keeps_the_endings_before():
    done = [False, False, True] * 4 + [False]
    assert ns.read_log(pd.DataFrame({"s": 0, "a": 0, "r": 1, "done": done})).terminated.sum() == 4


def test_leaving_counts_against_the_value_of_a_customer():
    rows = [(n, t, "in", "keep", 10) for n, life in enumerate([1, 1, 2, 3]) for t in range(life)]
    table = pd.DataFrame(rows, columns=["id", "t", "state", "action", "reward"])
    log = ns.read_log(table, early_exit="terminated")
    assert ns.solve(log, discount=0.9).fitted_values == pytest.approx([10 / (1 - 0.9 / 2)])


def test_customers_billed_on_different_days_are_all_there_at_the_end():
    days = [datetime.date(2024, month, day) for day in (1, 31) for month in (12,)]
    days += [datetime.date(2025, 1, day) for day in (1, 31)]
    table = {"id": [1, 2, 1, 2], "date": days, "s": [0] * 4, "a": [0] * 4, "r": [1] * 4}
    assert not ns.read_log(table).terminated.any()


def test_monday_follows_friday_if_there_are_no_weekends():
    days = pd.bdate_range("2024-01-01", periods=15)
    assert len(ns.read_log(pd.DataFrame({"s": 0, "a": 0, "r": 1}, days.rename("date")))) == 14


def test_several_columns_may_name_an_episode():
    table = {"shop": [1, 1, 2] * 2, "item": ["a", "b", "a"] * 2, "week": [1] * 3 + [2] * 3}
    table |= {"s": range(6), "a": [0] * 6, "r": [0] * 6}
    log = ns.read_log(table, columns={"episode": "shop,item"})
    assert (log.origins.tolist(), log.destinations.tolist()) == ([0, 1, 2], [3, 4, 5])


@pytest.mark.parametrize(
    ("unit", "years", "parts", "left"),
    [
        ("month", [2023, 2023, 2024, 2024], [11, 12, 2, 3], [0, 2]),
        ("month", [2023, 2023, 2024, 2024], ["Nov", "Dec", "Jan", "Mar"], [0, 1]),
        ("quarter", [2023, 2023, 2024, 2024], ["Q3", "Q4", "Q2", "Q3"], [0, 2]),
        ("month", [2023, 2023, 2024, 2024], ["2023-11", "2023-12", "2024-01", "2024-03"], [0, 1]),
        ("week", [2020, 2021, 2021, 2022], [53, 1, 52, 1], [0, 2]),
    ],
)
def test_a_year_has_all_its_parts_whether_or_not_they_are_seen(unit, years, parts, left):
    table = {"year": years, unit: parts, "s": range(4), "a": [0] * 4, "r": [0] * 4}
    assert ns.read_log(table).origins.tolist() == left


def test_months_that_may_run_into_another_year_are_refused():
    with pytest.raises(ns.InputError, match="follows December"):
        ns.read_log(panel(["Nov", "Dec", "Jan", "Feb", "Mar"]), early_exit="truncated")


def test_ordered_categories_are_periods():
    seasons = ["winter", "spring", "summer", "autumn", "advent"]
    table = panel(seasons).astype({"time": pd.CategoricalDtype(seasons, ordered=True)})
    named, numbered = (ns.read_log(own, early_exit="truncated") for own in (table, panel()))
    assert named.rewards.tolist() == numbered.rewards.tolist()


def test_a_year_and_a_month_make_one_period(write):
    path = write("id,year,month,s,a,r\n1,2024,1,1,0,2\n1,2023,12,0,0,1\n1,2024,2,2,0,3")
    assert steps(ns.read_log(path)) == [(1, 1), (2, 2)]


def test_flags_explain_an_exit_and_a_last_row_needs_only_its_state(write):
    rows = "1,0,0,go,1,0\n1,1,1,go,2,1\n2,0,0,go,3,0\n2,1,1,go,4,0\n2,2,2,,,0"
    assert steps(ns.read_log(write("id,t,s,a,r,done\n" + rows))) == [
        (1, 1),
        (2, -1),
        (3, 1),
        (4, 2),
    ]


def test_states_of_several_columns_are_labels_unless_they_are_measured():
    table, columns = panel(seen={"a": range(5)}), {"state": ["state", "size"]}
    log = ns.read_log(table.assign(size=2), columns=columns)
    assert (log.components, log.states[0]) == (("state", "size"), (0, 2))
    assert ns.read_log(table.assign(size=2.5), columns=columns).destinations[0].tolist() == [1, 2.5]
    assert ns.read_log(table.assign(size=2), columns=columns, state_kind="vectors").states is None


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2, 2], "line 4, column 't' repeats the episode and period of .*line 3"),
        (["2024-01", "soon", "2024-03"], "line 3, column 't'.* must be a period"),
        (["01/02/2024", "02/01/2024", "03/01/2024"], "day first; or month first"),
        ([0, 1, 100, 200, 300, 400, 500, 600], "line 3.* much sooner"),
        ([1], "no transition"),
    ],
)
def test_periods_that_give_no_one_order_are_refused(write, times, message):
    with pytest.raises(ns.InputError, match=message):
        ns.read_log(write("id,t,s,a,r\n" + "".join(f"1,{time},0,0,0\n" for time in times)))


def test_time_orders_a_log_that_has_next_states_too(write):
    log = ns.read_log(write("episode,t,s,a,r,sp\nz,2,1,0,2,0\na,1,0,0,3,0\nz,1,0,0,1,1"))
    assert (log.rewards.tolist(), log.episodes.tolist()) == ([1, 2, 3], [0, 0, 1])


def test_arrays_without_next_states_are_a_stream_of_episodes(tmp_path):
    arrays = {"observations": np.arange(10).reshape(5, 2) / 2, "actions": np.zeros((5, 1), int)}
    flags = np.array([[0], [1], [0], [0], [0]], bool)
    np.savez(tmp_path / "log.npz", **arrays, rewards=np.arange(5.0), terminals=flags, seed=3)
    log = ns.read_log(tmp_path / "log.npz")
    assert log.terminated.tolist() == [False, True, False, False]
    assert log.destinations[-1].tolist() == [4, 4.5]


@pytest.mark.parametrize("name", ["member_id", "Subscriber No", "policyId", "id_kunde", "loan key"])
def test_an_identifier_names_the_episode(name):
    table = panel().rename(columns={"customer": name}).assign(store_id=1)
    assert steps(ns.read_log(table, early_exit="truncated")) == STEPS


def test_any_other_column_that_could_name_the_episode_is_offered():
    with pytest.raises(ns.InputError, match="--column episode=email"):
        ns.read_log(panel().rename(columns={"customer": "email"}))
