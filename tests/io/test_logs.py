import numpy as np
import pandas as pd
import polars as pl
import pytest

from nearsight import InputError, Log, Model, read_log
from nearsight.io.problem_files import read_problem


def test_no_transition_crosses_an_episode_border(write):
    log = read_log(write("s,a,r,sp,done\nA,go,5,end,1\nB,go,0,A,0\nA,go,5,,1\n"))
    assert log.states.tolist() == ["A", "B"]
    assert log.origins.tolist() == [0, 1, 0]
    assert log.destinations[~log.terminated].tolist() == [0]
    assert log.rewards.tolist() == [5, 0, 5]
    assert log.episodes.tolist() == [0, 1, 1]


def test_truncation_ends_an_episode_but_not_its_value(write):
    rows = "0,0,1,0,no,yes\n0,0,1,0,TRUE,0\n0,0,1,0,1.0,1\n0,0,1,0,F,F"
    log = read_log(write("s,a,r,sp,terminated,truncated\n" + rows))
    assert log.terminated.tolist() == [False, True, True, False]
    assert log.episodes.tolist() == [0, 1, 2, 3]


def test_done_at_every_truncation_is_no_ending(write):
    log = read_log(write("s,a,r,sp,done,truncated\n0,0,1,0,1,1\n0,0,1,0,1,0"))
    assert log.terminated.tolist() == [False, True]


def test_a_log_without_marks_has_no_episodes_and_names_unused_columns(write, caplog):
    assert read_log(write("s,a,r,sp,over\n0,0,1,1,0\n1,0,1,0,1")).episodes is None
    assert "not used: 'over'" in caplog.text


def test_interleaved_episodes_are_gathered_and_reused_numbers_are_split():
    columns = {"episode": list("zazaz"), "r": range(5), "done": [0, 0, 1, 0, 0]}
    log = read_log(pd.DataFrame(columns | {"s": 0, "a": 0, "sp": 0}))
    assert log.rewards.tolist() == [0, 2, 4, 1, 3]
    assert log.episodes.tolist() == [0, 0, 1, 2, 2]


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        ("x,v,next_x,next_v", None),
        ("state_0,state_1,next_state_0,next_state_1", None),
        ("s0,s1,sp0,sp1", None),
        ("x,v,x_next,v_next", {"state": ["x", "v"]}),
        ("x,v,x2,v2", {"state": "x,v", "next_state": "x2,v2"}),
    ],
)
def test_several_numeric_columns_are_a_vector_state(write, names, columns):
    log = read_log(write(f"{names},a,r,done\n1,2,3,4.5,0,0,0\n3,4.5,,,0,0,1"), columns=columns)
    assert log.states is None
    assert log.origins.tolist() == [[1, 2], [3, 4.5]]
    assert log.destinations[0].tolist() == [3, 4.5]
    assert np.isfinite(log.destinations).all()


@pytest.mark.parametrize("kind", [pl.DataFrame, pd.DataFrame, dict])
def test_a_cell_may_hold_a_whole_vector(kind):
    states = list(np.arange(6.0).reshape(3, 2))
    log = read_log(kind({"obs": states[:2], "next_obs": states[1:], "a": [0, 1], "r": [0, 0]}))
    assert log.destinations.tolist() == [[2, 3], [4, 5]]


def test_one_column_of_measurements_is_a_vector_only_on_request(caplog):
    frame = pd.DataFrame({"s": np.arange(200) / 7, "sp": 0.0, "a": 0, "r": 0})
    assert read_log(frame, columns={"state": ["s"]}).origins.shape == (200, 1)
    assert read_log(frame).states == pytest.approx(frame["s"].to_numpy(), abs=0)
    assert "measurements" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s,a,sp\n0,0,0", "no reward column"),
        ("s,a,r\n0,0,0", "no next_state column.*is a panel"),
        ("s,a,r,sp\n0,0,-inf,0", "line 2, column 'r'"),
        ("s,a,r,sp,done\n0,0,0,0,maybe", "line 2, column 'done'.* true or false"),
        ("s,a,r,sp,done\n0,0,0,,0", "line 2, column 'sp'"),
        ("x,a,r,next_x\nleft,0,0,1\n1,0,0,2\n2,0,0,3", "line 2, column 'x'"),
    ],
)
def test_a_bad_log_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_log(write(text))


def test_the_bus_log_is_refused_for_having_no_rewards(public_data):
    with pytest.raises(InputError, match="a log without rewards"):
        read_problem(public_data / "rust1987/derived_transitions.csv")


def test_a_probability_column_makes_a_table_a_model(write):
    path = write("s,a,sp,r,prob\n0,0,0,1,1")
    assert isinstance(read_problem(path), Model)
    assert isinstance(read_problem(path, kind="log"), Log)
    assert isinstance(read_problem(write("s,a,sp,r,age,who\n0,0,0,1,0.5,me")), Log)
    with pytest.raises(InputError, match="--kind log"):
        read_problem(write("s,a,sp,r,prob\n0,0,0,1,0.7\n0,0,0,1,0.7"))


def test_an_unknown_column_that_sums_to_one_is_asked_about(write):
    path = write("s;a;sp;r;odds\n0;0;0;1;0,5\n0;0;1;1;0,5\n\n1;0;1;0;1")
    with pytest.raises(InputError, match=r"'odds' sums to 1.*--column probability.*--kind log"):
        read_problem(path)
    assert isinstance(read_problem(path, columns={"probability": "odds"}), Model)
    assert isinstance(read_problem(path, kind="log"), Log)


@pytest.mark.parametrize("settings", [{"terminal": ["0"]}, {"start": "0"}, {"kind": "table"}])
def test_settings_that_a_log_cannot_use_are_refused(write, settings):
    with pytest.raises(InputError, match="model"):
        read_problem(write("s,a,sp,r\n0,0,0,1"), **settings)


@pytest.mark.parametrize("extra", [{"a": 1}, ["tag"], [[1.0, 0.0]], [0.0] * 20_000])
@pytest.mark.parametrize("kind", [pl.DataFrame, pd.DataFrame])
def test_an_unused_column_may_hold_anything(kind, extra):
    assert len(read_log(kind({"s": [0], "a": [0], "r": [0], "sp": [0], "info": [extra]}))) == 1
