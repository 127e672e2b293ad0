"""Second files, which the problem's --column and --sheet do not reach."""

import pytest
from workbook_files import write_workbook

import nearsight as ns
from nearsight.io.policies.tables import read_policy_table

PLANT = {
    "keep": [[None, "ok", "down"], ["ok", 0.9, 0.1], ["down", 0, 1]],
    "fix": [[None, "ok", "down"], ["down", 1, 0]],
    "Rewards": [["State", "keep", "fix"], ["ok", 10, None], ["down", 0, -5]],
}
TODAY = [["Condition", "Treatment"], ["ok", "keep"], ["down", "fix"]]


@pytest.fixture
def book(tmp_path):
    return lambda **more: write_workbook(tmp_path / "plant.xlsx", PLANT | more)


def policy(path, model):
    return dict(read_policy_table(path, model, {}))


@pytest.mark.parametrize(
    "text",
    [
        "Condition,Treatment\nok,keep\ndown,fix",
        "Treatment,Why,Condition\nkeep,cheap,ok\nfix,broken,down",
        "state,Treatment\nok,keep\ndown,fix",
        "Condition,action\nok,keep\ndown,fix",
    ],
)
def test_columns_are_found_by_the_labels_that_they_hold(book, write, text, caplog):
    assert policy(write(text), ns.read_model(book())) == dict(TODAY[1:])
    assert "is read with" in caplog.text


def test_numbered_states_are_told_from_numbered_actions_only_if_actions_repeat(write):
    model = ns.Model.from_function(
        lambda state, action: [(1.0, (state + 1) % 3, 0.0)], start=0, actions=[0, 1, 2]
    )
    assert policy(write("order,stock\n2,0\n0,1\n0,2"), model) == {0: 2, 1: 0, 2: 0}
    with pytest.raises(ns.InputError, match="several ways"):
        policy(write("order,stock\n2,0\n0,1\n1,2"), model)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Condition,Today,Plan\nok,keep,keep\ndown,keep,fix", "several ways"),
        ("Condition,Treatment\nok,wait\ndown,pray", "no way"),
        ("ok,keep\ndown,fix", "no header"),
        ("state,a,act\nok,keep,keep\ndown,keep,fix", "rename the others$"),
    ],
)
def test_a_refusal_advises_no_flag(book, write, text, cause):
    with pytest.raises(ns.InputError, match=cause) as refusal:
        policy(write(text), ns.read_model(book()))
    assert "--column" not in str(refusal.value)


def test_a_table_of_starts_is_advised_no_flag(book, write):
    with pytest.raises(ns.InputError, match=r"give it the heading probability$"):
        ns.read_model(book(), start=write("state,share\nok,1"))


def test_the_policy_may_be_a_sheet_of_the_models_workbook(book):
    model = ns.read_model(book())
    assert policy(book(Today=TODAY), model) == dict(TODAY[1:])
    with pytest.raises(ns.InputError, match="'Today', 'Plan'; save one in a file of its own"):
        policy(book(Today=TODAY, Plan=TODAY), model)
    with pytest.raises(ns.InputError, match="no sheet"):
        policy(book(), model)
