"""A table is never bent to fit: it is read as it stands, or a question is asked that has an answer.

The settings that a question offers are taken from its text and tried, as a user would try them.
"""

import re
import shlex

import pandas as pd
import pytest

import nearsight as ns
from nearsight.io.problem_files import read_problem

JOBS = "s,a,sp,p,r,{}\nidle,quick,idle,1,12,{}\nidle,slow,idle,1,30,{}"
SALES = """week,state,action,next_state,{},reward
1,stock,offer,gone,{},40
1,stock,offer,stock,{},0
2,stock,offer,gone,{},20
2,stock,offer,stock,{},0"""
WIDE_SALES = (
    "stage,state,action,reward,stock,gone\n1,stock,offer,10,.75,.25\n2,stock,offer,10,.5,.5"
)
MOVES = "s,a,sp,p\nok,run,worn,1\nworn,run,worn,1\nworn,fix,ok,1"


def offered(question, **settings):
    """Return the settings that follow each piece of advice, by the flag's text."""
    answers = {}
    for text in re.findall(r"give --(?:column|missing-rewards) ('[^']*'|\S+)", str(question)):
        (value,) = shlex.split(text)
        role, _, name = value.partition("=")
        columns = settings.get("columns", {}) | {role: name}
        answers[value] = settings | ({"columns": columns} if name else {"missing_rewards": value})
    return answers


def score(path, *, discount=0.5, minimize=False, **settings):
    return ns.solve(read_problem(path, **settings), discount=discount, minimize=minimize).score.mean


def answers(path, message, **settings):
    """Require a question, and return the score that each of its settings leads to."""
    with pytest.raises(ns.InputError, match=message) as question:
        score(path, **settings)
    return {text: score(path, **own) for text, own in offered(question.value, **settings).items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SALES.format("p", 0.25, 0.75, 0.5, 0.5), {"time=week": 17.5, "outcome=week": 80 / 3}),
        (
            SALES.format("count", 1, 3, 6, 6),
            {"time=week": 17.5, "outcome=week": 80 / 3, "ignore=week": 160 / 7},
        ),
        (WIDE_SALES, {"time=stage": 17.5, "outcome=stage": 80 / 3}),
    ],
)
def test_a_column_that_tells_repeated_rows_apart_gets_a_question(write, text, expected):
    found = answers(write(text), "tells apart rows", kind="model", start="stock", discount=1)
    assert found == pytest.approx(expected)


def test_a_period_that_limits_the_actions_gets_a_question(write):
    path = write("period,s,a,sp,p,r\n0,x,early,x,1,8\n1,x,late,x,1,2")
    assert answers(path, "same state,") == pytest.approx(
        {"time=period": 9, "outcome=period": 16, "ignore=period": 16}
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Labour cost", "holds costs beside the reward"),
        ("discount", "discounts what follows"),
        ("Salvage value", "final payoffs"),
    ],
)
def test_an_amount_that_would_change_the_answer_gets_a_question(write, name, message):
    assert answers(write(JOBS.format(name, 0.5, 3)), message) == {
        f"ignore={name}": pytest.approx(60)
    }


@pytest.mark.parametrize("name", ["Sojourn time (h)", "repairHours"])
def test_a_column_that_may_hold_durations_gets_a_question(write, name):
    found = answers(write(JOBS.format(name, 1, 3)), "how long each step takes")
    assert found.keys() == {f"duration={name}", f"ignore={name}"}
    assert found[f"duration={name}"] < found[f"ignore={name}"] == pytest.approx(60)


@pytest.mark.parametrize(
    "extra",
    [
        ("remark", "usual", "rare"),
        ("id", 1, 2),
        ("total", 1, 1),
        ("hours", 2, 2),
        ("cost", -12, -30),
        ("revenue,cost", "20,8", "31,1"),
        ("std error", 0.01, 0.02),
        ("source year", 2019, 2021),
        ("age in years", 3, 3),
    ],
)
def test_ordinary_extras_pass_with_a_note(write, extra):
    path = write(JOBS.format(*extra))
    assert (score(path), len(read_problem(path).notes)) == (pytest.approx(60), 1)


def test_a_discount_of_0_ends_the_episode(write):
    assert score(write(JOBS.format("discount", 1, 0))) == pytest.approx(30)


def test_a_flag_that_is_false_at_endings_can_be_named(write):
    path = write("s,a,sp,p,r,alive\na,go,b,1,2,yes\nb,go,a,1,8,no")
    found = answers(path, "false where", start="a")
    assert found == pytest.approx({"continues=alive": 6, "ignore=alive": 8})


@pytest.mark.parametrize("rare", [0.25, 0.004, 1e-5, 1e-9])
def test_a_next_state_without_a_row_is_used_however_rare(write, rare):
    path = write(f"state,action,reward,ok,share,ruin\nok,bet,1,{1 - rare!r},0.3,{rare}")
    assert score(path, start="ok", discount=0.99) == pytest.approx(1 / (0.01 + 0.99 * rare), 1e-9)
    assert not any("rescaled" in text for text in read_problem(path).notes)


def test_a_column_that_may_only_happen_to_fill_a_gap_gets_a_question(write):
    text = "state,action,reward,ok,ruin\nok,bet,1,0.996,0.003"
    assert answers(write(text), "head it to_ruin", start="ok") == {"ignore=ruin": pytest.approx(2)}
    assert score(write(text.replace("ruin", "to_ruin")), start="ok") == pytest.approx(1.994, 1e-4)


def test_probabilities_are_not_rescaled_where_another_column_explains_them(write):
    path = write("s,a,sp,p,r,exit\nx,go,x,0.997,1,0.003")
    assert answers(path, "just what the probabilities lack") == {"ignore=exit": pytest.approx(2)}
    path = write("s,a,sp,p,r,exact\nx,go,x,0.5,0,0.5004\nx,go,x,0.499,1,0.4996")
    expected = {"probability=exact": 0.9992, "ignore=exact": 0.998 / 0.999}
    assert answers(path, "sums to 1 where") == pytest.approx(expected)


@pytest.mark.parametrize("states", [(0, 1), ("up", "down")])
def test_numbered_next_states_are_not_taken_for_a_wide_table(write, states):
    text = "state,action,reward,to0,p0,to1,p1\n{0},go,1,{1},.7,{0},.3\n{1},go,0,{1},.6,{0},.4"
    with pytest.raises(ns.InputError, match=r"'to0', 'to1' hold states.* its own row"):
        read_problem(write(text.format(*states)))


@pytest.mark.parametrize(("sign", "minimize"), [(1, True), (-1, False)])
def test_a_pair_left_out_of_costs_is_not_free_by_default(write, sign, minimize):
    costs = {("ok", "run"): sign * 3, ("worn", "run"): sign * 6}
    settings = {"rewards": costs, "minimize": minimize, "start": "ok"}
    found = answers(write(MOVES), "no number for state 'worn', action 'fix'", **settings)
    assert found == pytest.approx({"zero": sign * 4, "unavailable": sign * 9})


def test_a_pair_left_out_of_rewards_pays_nothing(write):
    assert score(write(MOVES), rewards={("ok", "run"): 3}, start="ok") == pytest.approx(4)


def test_blanks_do_not_turn_a_state_into_a_free_ending(write):
    costs = write("state,run,fix\nok,3,NA\nworn,,", "grid.csv")
    found = answers(write(MOVES), "no number for state 'worn'", rewards=costs, start="ok")
    assert found == pytest.approx({"zero": 4, "unavailable": 3})


def test_a_reward_for_stopping_is_not_dropped(write):
    text = "state,action,reward,own\nown,keep,1,1\nown,sell,50,"
    with pytest.raises(ns.InputError, match=r"action 'sell'.* probability 1 of a new state"):
        read_problem(write(text))
    ending = text.replace("own\n", "own,end\n") + ",1"
    assert score(write(ending), start="own") == pytest.approx(50)
    assert score(write(text.replace("50", ""))) == pytest.approx(2)


def test_costs_are_not_maximised_by_default(write):
    path = write("s,a,sp,p,cost\nx,cheap,x,1,1\nx,dear,x,1,5")
    moves = write("s,a,sp,p\nx,cheap,x,1\nx,dear,x,1", "moves.csv")
    for source, settings in [
        (path, {"columns": {"reward": "cost"}}),
        (moves, {"rewards": write("state,cheap,dear\nx,1,5", "costs.csv")}),
        (moves, {"rewards": pd.Series({("x", "cheap"): 1, ("x", "dear"): 5}, name="cost")}),
    ]:
        with pytest.raises(ns.InputError, match=r"holds costs.* give --minimize"):
            score(source, **settings)
        assert score(source, minimize=True, **settings) == pytest.approx(2)


@pytest.mark.parametrize("column", ["cost\nx,go,x,1,-1", "net of cost\nx,go,x,1,1"])
def test_costs_that_are_already_rewards_may_be_maximised(write, column):
    path = write(f"s,a,sp,p,{column}")
    assert abs(score(path, columns={"reward": column.partition("\n")[0]})) == pytest.approx(2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1;2\n0.5;0.5\n0;1", "one matrix of probabilities, but"),
        ("ok,down\n0.5,0.5\n,1", "one matrix of probabilities, but"),
        ("0.5,0.5\n0,1", "one matrix of probabilities, but"),
        ("state action next_state p r\nas new go worn 1 1", "separated by spaces, but line 2"),
    ],
)
def test_a_file_that_is_no_table_is_named_for_what_it_is(write, text, message):
    with pytest.raises(ns.InputError, match=message):
        read_problem(write(text))


def test_a_missing_next_state_is_no_state(write):
    path = write("s,a,sp,p,r\nok,run,ok,0.5,3\nok,run,NA,0.5,3")
    with pytest.raises(ns.InputError, match=r"line 3: .* give --terminal NA"):
        read_problem(path)
    assert score(path, terminal=["NA"], start="ok") == pytest.approx(4)


@pytest.mark.parametrize(
    ("text", "mended"),
    [
        ("s,a,sp,p,r\nlead,call,won,1,-5\nwon,{},100", "stop,end,1"),
        ("state,reward,lead,won,end,action\nlead,-5,0,1,0,call\nwon,100,{}", "0,0,1,stop"),
    ],
)
def test_a_payoff_without_an_action_can_be_restated_as_advised(write, text, mended):
    with pytest.raises(ns.InputError, match=r"line 3.* write the action stop"):
        read_problem(write(text.format("," * mended.count(","))))
    assert score(write(text.format(mended)), start="lead", discount=1) == pytest.approx(95)
