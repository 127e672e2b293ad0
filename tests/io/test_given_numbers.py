"""Every number and column of a table is used, or named in a note, or stops it with a question."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from small_models import dense_optimal_values

import nearsight as ns
from nearsight.io.problem_files import read_problem
from nearsight.io.tables.keyed import read_state_values

MOVES = "s,a,sp,p\nok,keep,ok,.9\nok,keep,down,.1\nok,fix,ok,1\ndown,fix,ok,1\ndown,keep,down,1\n"
LONG = "s,a,sp,p,reward\nok,keep,ok,.9,10\nok,keep,down,.1,10\ndown,fix,ok,1,-5"
COUNTS = "s,a,sp,count,r\nok,run,ok,95,10\nok,run,down,5,10\nok,service,ok,20,6\ndown,fix,ok,8,-40"
BEST = pytest.approx([73.853211, 87.614679])


def values(model):
    return dense_optimal_values(model, 0.9)


def frame(text):
    return pd.read_csv(io.StringIO(text))


@pytest.mark.parametrize(
    "solver", [None, ns.LSPI(), ns.FittedQIteration(), ns.ApproximateLP(ns.OneHot())]
)
@pytest.mark.parametrize("terminal", [None, ["pit", "goal"]])
def test_a_terminal_states_own_reward_is_collected_on_arrival(write, terminal, solver):
    moves = write("s,a,sp,p\nhall,left,pit,1\nhall,right,goal,1")
    rewards = write("s,r\nhall,-0.04\npit,-1\ngoal,1", "r.csv")
    model = ns.read_model(moves, rewards=rewards, terminal=terminal, start="hall")
    best = ns.solve(model, discount=0.9, solver=solver)
    assert (dict(best.policy), best.score.mean) == ({"hall": "right"}, pytest.approx(0.86))
    assert "on arrival: 'goal', 'pit'" in best.notes[-1]
    assert ns.evaluate(model, {"hall": "left"}, discount=0.9).mean == pytest.approx(-0.94)


def test_an_infinite_cost_forbids(write):
    costs = write("s,a,r\nok,keep,1\ndown,fix,5\nok,fix,inf\ndown,keep,+inf", "c.csv")
    model = ns.read_model(write(MOVES), rewards=costs)
    best = ns.solve(model, discount=0.9, minimize=True)
    assert dict(best.policy) == {"ok": "keep", "down": "fix"}
    with pytest.raises(ns.InputError, match="only as a cost; give --minimize"):
        ns.solve(model, discount=0.9)


@pytest.mark.parametrize(
    "rewards",
    [
        frame("state,decision,reward\nok,keep,10\ndown,fix,-5"),
        frame("state,keep,fix\nok,10,0\ndown,,-5"),
        frame("fix,keep,state\n0,10,ok\n-5,,down"),
        pd.DataFrame({"keep": [10, None], "fix": [0, -5]}, ["ok", "down"]),
        frame("s,a,gain\nok,keep,10\ndown,fix,-5").set_index(["a", "s"])["gain"],
        {("ok", "keep"): 10, ("down", "fix"): -5},
        frame("action,reward,state\nkeep,10,ok\nfix,-5,down").set_index("state").to_dict("tight"),
        {"ok": {"keep": 10, "fix": 0}, "down": {"keep": 0, "fix": -5}},
    ],
)
def test_rewards_are_matched_to_their_actions(write, rewards):
    assert values(ns.read_model(write(MOVES), rewards=rewards)) == BEST


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ("action,reward\nkeep,1\nfix,-5", [10, 10]),
        ("next_state,r\nok,-1\ndown,2", [20, 1.1 / 0.19]),
    ],
)
def test_rewards_need_not_depend_on_the_state(write, rewards, expected):
    assert values(ns.read_model(write(MOVES), rewards=frame(rewards))) == pytest.approx(expected)


def test_an_unknown_column_of_actions_gets_a_question_that_can_be_answered(write):
    moves, rewards = write(MOVES), write("state,Maßnahme,reward\nok,keep,10\ndown,fix,-5", "r.csv")
    with pytest.raises(ns.InputError, match=r"'Maßnahme' .*labels of actions.*ignore"):
        ns.read_model(moves, rewards=rewards)
    assert values(ns.read_model(moves, rewards=rewards, columns={"action": "Maßnahme"})) == BEST
    ignoring = ns.read_model(moves, rewards=rewards, columns={"ignore": "Maßnahme"})
    assert (values(ignoring), ignoring.notes) == (pytest.approx([85, 100]), ())


def test_what_is_not_used_is_named(write):
    model = ns.read_model(write("s,a,sp,p,r,,truncated\n0,0,0,1,1,x,0"))
    assert ["'truncated'" in model.notes[0], "column 6" in model.notes[1]] == [True, True]
    model = ns.read_model(write(MOVES[:-17]), rewards={("down", "keep"): 3})
    assert "no transition, which are not used: state 'down', action 'keep'" in model.notes[-1]


@pytest.mark.parametrize("scale", [1, 10**9])
def test_counts_weigh_their_rows(write, scale):
    table = frame(COUNTS).eval(f"count = count * {scale}")
    problem = read_problem(write(table.to_csv(index=False)))
    assert isinstance(problem, ns.Log if scale == 1 else ns.Model)
    best = ns.solve(problem, discount=0.9)
    assert (best.policy["ok"], best.fitted_values[1]) == ("run", pytest.approx(78.47, abs=0.005))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("count", "cases", "'cases' .*it is the count column"),
        (",95,", ",-1,", "line 2, column 'count'.* negative"),
        (",95,", ",9.5,", "line 2, column 'count' is no whole count.*read_model"),
        (",95,", ",10000000,", "the limit for a log.*read_model"),
    ],
)
def test_doubtful_counts_are_refused(write, old, new, message):
    with pytest.raises(ns.InputError, match=message):
        ns.read_log(write(COUNTS.replace(old, new)))


@pytest.mark.parametrize(
    ("name", "counts"),
    [("seen", [5, 8, 20, 95]), ("seen", ["1,950.0", "5", "9", "8"]), ("weight", [0.5, 1, 2, 1])],
)
def test_any_column_that_could_weigh_the_rows_gets_a_question(name, counts):
    with pytest.raises(ns.InputError, match=f"'{name}' .*it is the count column"):
        ns.read_log(frame(COUNTS).drop(columns="count").assign(**{name: counts}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s,a,r,sp,not_done\na,go,0,b,1\nb,go,1,a,0", "false where an episode ends"),
        ("s,a,r,sp,weiter\n" + "a,go,0,b,1\nb,go,1,b,0\n" * 3, "false where an episode ends"),
        ("s,a,sp,p,r,absorbing\na,go,b,1,0,no\nb,go,a,1,1,yes", "it is the terminated column"),
        ("s,a,sp,p,r,allowed\na,x,a,1,5,no\na,y,a,1,1,yes", "which actions are available"),
    ],
)
def test_a_flag_that_would_change_the_answer_gets_a_question(write, text, message):
    with pytest.raises(ns.InputError, match=message):
        read_problem(write(text))
    name = text.partition("\n")[0].rpartition(",")[2]
    assert read_problem(write(text), columns={"ignore": name}).notes == ()


def test_a_part_of_the_state_that_is_left_out_is_pointed_to(write):
    path = write("s,age,a,sp,next_age,p,r\nok,0,go,ok,1,1,1\nok,1,fix,ok,0,1,-5")
    assert "--column state=s,age --column next_state=sp,next_age" in read_problem(path).notes[1]
    assert read_problem(path, columns={"state": "s,age", "next_state": "sp,next_age"}).n_states == 2


def test_an_accent_matches_across_tables_in_either_unicode_form(write):
    model = ns.read_model(write("s,a,sp,p\nus\u00e9,go,us\u00e9,1"), rewards={"use\u0301": 1})
    assert values(model) == pytest.approx([10])


def test_a_panel_may_have_a_line_of_spaces_and_a_row_of_totals(write):
    log = ns.read_log(write("id,t,s,a,r\n1,1,x,go,2\n   \n1,2,x,go,3\nTotal,,,,5"))
    assert (log.rewards.tolist(), "line 5 holds totals" in log.notes[0]) == ([2], True)


def test_numbers_above_the_header_are_named(write):
    assert (
        "above its header, and are not used: 2"
        in read_problem(write(f"Plant 3\nrate,0.9\n{LONG}")).notes[0]
    )


def test_an_ending_flag_is_used_or_asked_about(write):
    text = "s,a,r,sp,absorbing\na,go,0,b,False\nb,go,1,a,True\n"
    assert ns.solve(ns.read_log(write(text)), discount=0.9).fitted_values == pytest.approx([0.9, 1])
    with pytest.raises(ns.InputError, match="named like a mark of endings"):
        ns.read_log(write(text.replace("absorbing", "has_ended")))
    with pytest.raises(ns.InputError, match="only where an episode stops"):
        ns.read_log(write("s,a,r,sp,fertig\n" + "a,go,0,b,0\nb,go,1,b,1\n" * 3))
    assert len(ns.read_log(write("s,a,r,sp,weekend\n" + "a,go,0,b,0\nb,go,1,a,1\n" * 3))) == 6


@pytest.mark.parametrize(
    "row", ["*,new,ok", "Any,new,ok", "ok|down,new,ok", "ok-down,new,ok", "ok,*,ok", "ok,new,same"]
)
def test_a_label_that_may_stand_for_others_gets_a_question(write, row):
    with pytest.raises(ns.InputError, match=r"line 5: the label .* is ambiguous"):
        ns.read_model(write(f"{LONG}\n{row},1,-5"))


@pytest.mark.parametrize(
    "form", ["[{}, {}]", "[{} {}]", "array([{}, {}], dtype=float32)", "({}, {})"]
)
def test_a_cell_of_text_may_hold_a_vector(write, form):
    cells = [f'"{form.format(x, 0.5)}"' for x in ("0.10", "2e-1", "-3")]
    log = ns.read_log(write("s,a,r,sp\n{0},0,0,{1}\n{1},0,0,{2}".format(*cells)))
    assert log.destinations.tolist() == [[0.2, 0.5], [-3, 0.5]]


@pytest.mark.parametrize("cell", ["[1 2 3]", "[1]"])
def test_vectors_must_have_one_length(write, cell):
    with pytest.raises(ns.InputError, match="line 2, column 'sp_1'"):
        ns.read_log(write(f"s,a,r,sp\n[1 2],0,0,{cell}"))


def test_states_that_hardly_repeat_are_noted():
    names = [f"visit {number}" for number in range(21)]
    log = ns.read_log({"s": names[:-1], "sp": names[1:], "a": [0] * 20, "r": [0] * 20})
    assert "hardly any state repeats" in log.notes[0]


@pytest.mark.parametrize(
    "reshape",
    [
        *(
            lambda table, way=way: table.to_dict(way)
            for way in ["dict", "records", "index", "split", "series"]
        ),
        lambda table: table.set_index(["s", "a"]),
        lambda table: table.set_index("s", drop=False),
        lambda table: dict(table) | {"reward": table["reward"][::-1]},
        lambda table: {name: cells.to_numpy()[:, None] for name, cells in table.items()},
        lambda table: list(table.itertuples(index=False)),
        lambda table: table.to_records(index=False),
    ],
)
def test_a_frame_keeps_its_own_meaning(reshape):
    model = ns.read_model(reshape(frame(LONG)[::-1]))
    assert (values(model), model.notes) == (BEST, ())


def test_series_with_different_indexes_are_refused_with_both_readings():
    states = pd.Series([0, 1, 0])
    with pytest.raises(ns.InputError, match=r"by position.*by index"):
        ns.read_log({"s": states[:-1], "sp": states[1:], "a": [0, 0], "r": [0, 0]})


def test_a_masked_cell_is_empty():
    with pytest.raises(ns.InputError, match=r"row 1 .*'r'.* empty"):
        ns.read_log({"s": [0, 0], "sp": [0, 0], "a": [0, 0], "r": np.ma.array([1, 2], mask=[0, 1])})


@pytest.mark.parametrize(
    "text",
    [
        "state,action,reward,ok,down\nok,keep,10,.9,.1\ndown,fix,-5,1,\ndown,keep,,,",
        "action;state;to_down;P(ok);reward;weight\nkeep;ok;10%;90%;10;0,5\nfix;down;0;1;-5;1",
        "state,action,reward,ok,down,total\nok,keep,10,9/10,1/10,1\ndown,fix,-5,1,0,1",
        "STATE,ACTION,REWARD,OK,DOWN\nok,keep,10,.9,.1\ndown,fix,-5,1,\nTotal,,5,1.9,.1",
        LONG.replace(".9", "9/10").replace(".1", "1 / 10"),
    ],
)
def test_a_wide_table_and_fractions_give_the_same_model(write, text):
    model = read_problem(write(text))
    assert (values(model), model.states[model.state_order].tolist()) == (BEST, ["ok", "down"])


def test_a_wide_table_may_name_states_like_roles_or_without_rows(write):
    model = read_problem(write("state,action,reward,a,p,done\na,go,1,0,1,0\np,go,2,0,.5,.5"))
    assert values(model) == pytest.approx([1 + 0.9 * 2 / 0.55, 0, 2 / 0.55])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG.partition("\n")[2], "no header"),
        ("state,action,reward,ok,down\nok,go,1,95,5\ndown,go,1,8,0", "line 2 seems to hold counts"),
        (LONG.replace("-5", "(5)"), "line 4.* minus sign in front"),
        (",ok,down\nok,.9,.1\ndown,0,1", "looks like one matrix"),
        ("state,action,reward,ok,down\nok,go,1,.9,1\ndown,go,1,.1,0", "transposed"),
        ("state,action,reward,ok\nok,go,1,.5\nok,go,1,.5", "line 3.* repeats an earlier pair"),
    ],
)
def test_a_refusal_names_the_cause(write, text, message):
    with pytest.raises(ns.InputError, match=message):
        read_problem(write(text))


def test_a_component_may_be_neither_a_wildcard_nor_lost_by_its_name(write):
    text = "from_x,from_y,a,to_x,to_y,p,r\n0,0,go,1,0,1,1\n1,0,go,0,0,1,1"
    assert read_problem(write(text)).states.tolist() == [(0, 0), (1, 0)]
    with pytest.raises(ns.InputError, match=r"line 4: the label '\*' is ambiguous"):
        read_problem(write(text + "\n*,0,fix,0,0,1,5"))


def test_states_of_several_columns_are_tuples(write):
    text = "age,grade,action,next_age,next_grade,p,r\n10,b,go,2,a,1,1\n2,a,go,2,a,1,2"
    start = write("grade,age,probability\nb,10,1", "start.csv")
    for given in [start, "10, b", "(10, 'b')", (10, "b")]:
        model = read_problem(write(text), start=given)
        assert (model.states.tolist(), model.start.tolist()) == ([(2, "a"), (10, "b")], [0, 1])
    assert read_state_values(
        {"age": [10], "grade": ["b"], "v": [3]}, model.states, model.components
    ).tolist() == [0, 3]
    log = ns.read_log(write(text))
    assert (log.states.tolist(), log.components) == (model.states.tolist(), ("age", "grade"))


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_ordered_categories_give_the_order_of_states(kind):
    table = {"s": ["b", "c", "a"], "a": [0] * 3, "r": [0] * 3, "sp": ["a"] * 3}
    if kind == "pandas":
        table = pd.DataFrame(table).astype({"s": pd.CategoricalDtype(list("cab"), ordered=True)})
    else:
        table = pl.DataFrame(table, schema_overrides={"s": pl.Enum(list("cab"))})
    assert ns.read_log(table).state_order.tolist() == [2, 0, 1]


def test_rates_make_a_model_in_continuous_time(write):
    model = read_problem(
        write("s,a,sp,rate,reward,reward_rate\nup,run,down,1,-2,6\ndown,fix,up,3,0,0")
    )
    assert ns.solve(model, average=True).score.mean == pytest.approx(0.75 * (6 - 2))
    with pytest.raises(ns.InputError, match=r"reward_rate.*each jump"):
        read_problem(write("s,a,sp,rate\nup,run,up,1"), rewards={"up": 1})
    assert isinstance(read_problem(write("s,a,sp,r,rate\n0,0,0,1,70\n0,0,0,1,82")), ns.Log)


def test_a_list_of_states_may_have_a_total_and_remarks(write):
    start = write("state,probability\nok,0.75\ndown,0.25\nTotal,1", "start.csv")
    model = ns.read_model(write(LONG), start=start)
    assert model.start.tolist() == [0.25, 0.75]
    final = write("state,value,remark\nok,10,sold\ndown,20,scrapped\nTotal,30,", "final.csv")
    found = ns.solve(model, horizon=1, final_rewards=final)
    assert found.values.tolist() == pytest.approx([-5 + 10, 10 + 0.9 * 10 + 0.1 * 20])
    assert any("Total" in remark for remark in found.notes)
    with pytest.raises(ns.InputError, match="no row"):
        ns.read_model(write(LONG), start=write("state,probability\nTotal,1", "start.csv"))


def test_vectors_in_cells_leave_the_order_of_periods_known():
    seasons = ["spring", "summer", "autumn"]
    table = {
        "customer": ["a"] * 3,
        "period": pl.Series(seasons[::-1], dtype=pl.Enum(seasons)),
        "state": ["[0.3, 1]", "[0.2, 1]", "[0.1, 1]"],
        "action": ["go"] * 3,
        "reward": [3, 2, 1],
    }
    assert len(ns.read_log(pl.DataFrame(table))) == 2
