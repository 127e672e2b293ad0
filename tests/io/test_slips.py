"""Common slips in tables, and what is said about them."""

import numpy as np
import pandas as pd
import pytest

import nearsight as ns
from nearsight import InputError, Log, Model, read_log
from nearsight.io.problem_files import read_problem


def three_pairs(name, *chances):
    moves = ["a,go,a", "a,go,b", "b,go,a", "c,go,a"]
    rows = [f"{move},0,{chance}" for move, chance in zip(moves, chances, strict=True)]
    return "\n".join([f"s,a,sp,r,{name}", *rows])


@pytest.mark.parametrize(
    ("chances", "message"),
    [
        ((0.5, 0.4, 1, 1), "'odds' sums to 1 for most"),
        ((0.5, 0.5, "n/a", 1), "'odds' sums to 1 for most"),
        ((50, 40, 100, 99), "'odds' sums to 100 for most.*percentages"),
    ],
)
def test_a_flawed_model_is_not_taken_for_a_log(write, chances, message):
    with pytest.raises(InputError, match=message):
        read_problem(write(three_pairs("odds", *chances)))


def test_a_column_that_seldom_sums_to_one_leaves_a_table_a_log(write):
    assert isinstance(read_problem(write(three_pairs("week", 0, 1, 2, 3))), Log)


def test_percentages_are_named_as_such(write):
    with pytest.raises(InputError, match="look like percentages") as refusal:
        read_problem(write(three_pairs("p", 80, 20, 100, 100)))
    assert "--kind" not in str(refusal.value)


@pytest.mark.parametrize("more", ["p", "episode"])
def test_a_column_of_costs_is_pointed_to_with_both_flags(write, more):
    with pytest.raises(InputError, match="--column 'reward=Total cost' --minimize"):
        read_problem(write(f"s,a,sp,costume,Total cost,{more}\n0,0,0,x,5,1"))


def test_an_infinite_cost_is_told_how_to_mark_an_unavailable_action():
    with pytest.raises(InputError, match=r"costs must be finite.*-inf in both"):
        Model.from_arrays([np.eye(1)], [np.inf], action_axis=0)


@pytest.mark.parametrize("kind", ["model", "log"])
@pytest.mark.parametrize(
    ("label", "stray", "is_slip"),
    [("Defekt", "Defect", True), ("age_10", "age_11", False), ("worn", "sold", False)],
)
def test_a_state_never_left_may_be_a_misspelling(write, caplog, kind, label, stray, is_slip):
    read_problem(write(f"s,a,sp,p,r\n{label},go,{stray},1,0"), kind=kind)
    assert (f"did you mean {label!r} for {stray!r}?" in caplog.text) == is_slip


@pytest.mark.parametrize(
    ("pair", "hint"),
    [("new,RUN", "'run' for 'RUN'"), ("new,runn", "'run' for 'runn'"), ("New,run", "'new' for")],
)
def test_a_pair_that_is_split_by_a_spelling_is_pointed_out(write, pair, hint):
    rows = f"new,run,new,0.7,0\n{pair},old,0.3,0\nnew,sell,old,1,0\nold,run,old,1,0"
    with pytest.raises(InputError, match=f"did you mean {hint}"):
        read_problem(write("s,a,sp,p,r\n" + rows))


@pytest.mark.parametrize("name", ["s", "x"])
@pytest.mark.parametrize(
    ("states", "order", "message"),
    [
        ([0, 0, 0, 0, 0, 1], [0, 1, 2, 3, 4], None),
        ([0, 0, 0, 0, 0, 1], [4, 3, 2, 1, 0], "newest to oldest"),
        ([0, 1, 2, 3, 4, 5], [0, 2, 4, 1, 3], "do not start where"),
    ],
)
def test_episodes_out_of_order_are_noted(caplog, name, states, order, message):
    states, order, zeros = np.array(states), np.array(order), [0] * 5
    moves = {name: states[order], f"next_{name}": states[order + 1]}
    read_log({**moves, "a": zeros, "r": zeros, "episode": zeros})
    assert message in caplog.text if message else not caplog.text


@pytest.mark.parametrize("cell", ["0,00 €", "$5", "1.250,00 EUR"])
def test_a_currency_sign_is_named_as_the_fault(write, cell):
    with pytest.raises(InputError, match="without a unit or a currency sign"):
        read_problem(write(f"s;a;sp;p;r\n0;0;0;0,5;{cell}\n0;0;1;0,5;1"))


@pytest.mark.parametrize("columns", [None, {"state": ["age", "grade"]}])
@pytest.mark.parametrize("tops", [[(0, "a"), (1, "a")], ["0,a", "1,a"]])
def test_a_wide_table_with_states_of_several_parts_is_named_as_that(tops, columns):
    rows = [(0, "a", "run", 1, 0, 1), (1, "a", "run", 1, 1, 0)]
    table = pd.DataFrame(rows, columns=["age", "grade", "action", "reward", *tops])
    with pytest.raises(ns.InputError, match="wide table whose states have several parts"):
        ns.read_model(table, columns=columns)


@pytest.mark.parametrize("read", [ns.read_model, ns.read_log])
def test_two_levels_of_columns_are_named_as_that(read):
    table = pd.DataFrame({"state": ["u"], "action": "x", "to": "u", "p": 1.0, "reward": 2.0})
    table = table.pivot_table(index=["state", "action"], columns="to", values=["p", "reward"])
    for own in (table, table.reset_index()):
        with pytest.raises(ns.InputError, match="two levels of column names"):
            read(own)
