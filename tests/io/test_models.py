import io
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from small_models import dense_optimal_values

from nearsight import InputError, read_model
from nearsight.io import npz

HEADER = "state,action,next_state,probability,reward\n"
TWO_STATES = HEADER + "0,0,0,.5,2\n0,0,1,.5,4\n1,0,1,1,7\n"
MOVES = "stateFrom,action,stateTo,probability\n0,0,0,.5\n0,0,1,.5\n1,0,1,1\n"


def values(source, **settings):
    return dense_optimal_values(read_model(source, **settings), 0.9)


@pytest.mark.parametrize("terminal", [[1], ["1"], "1.0"])
def test_rewards_belong_to_transitions_and_a_terminal_state_earns_none(write, terminal):
    assert values(write(TWO_STATES), terminal=terminal) == pytest.approx([60 / 11, 0])


@pytest.mark.parametrize("row", ["0,1,0,0,5", "0,1,0,1,-inf"])
def test_a_table_can_mark_an_action_unavailable(write, row):
    assert values(write(f"{HEADER}0,0,0,1,-1\n{row}")) == pytest.approx([-10])


def test_rescaling_keeps_the_expected_reward(write):
    rows = "".join(f"{here},0,{there},0.333,1\n" for here in range(3) for there in range(3))
    assert values(write(HEADER + rows)) == pytest.approx([10] * 3, abs=1e-12)


@pytest.mark.parametrize("following", ["0", ""])
def test_nothing_follows_a_terminated_row(write, following):
    path = write(f"s,a,sp,p,r,done\n0,0,0,.5,2,False\n0,0,{following},.5,4,True\n")
    assert read_model(path).endings.tolist() == [0.5]
    assert values(path) == pytest.approx([60 / 11])


def test_alternative_models_are_checked_and_averaged(write, caplog):
    text = "s,a,sp,idoutcome,p,r\n0,0,0,1,1,2\n0,0,1,2,1,4\n1,0,1,1,1,0\n"
    assert values(write(text)) == pytest.approx([60 / 11, 0])
    assert "2 alternative models" in caplog.text
    with pytest.raises(InputError, match=r"line 2, column 'idoutcome'.* sum to 0.9"):
        read_model(write(text.replace("1,2\n", "0.9,2\n").replace("1,4\n", "1.1,4\n")))


@pytest.mark.parametrize(
    "rewards",
    ["s,r\n0,3\n1,0", "s;a;r\n1;0;0\n0;0;3,0", "s,a,sp,r\n0,0,1.0,4\n0,0,0.0,2\n1,0,1.0,0"],
)
def test_rewards_can_be_in_a_second_table(write, rewards, caplog):
    assert values(write(MOVES), rewards=write(rewards, "r.csv")) == pytest.approx([60 / 11, 0])
    assert not caplog.text


def test_column_names_reach_the_second_table_and_missing_rewards_are_noted(write, caplog):
    moves, rewards = write(MOVES.replace("stateFrom", "x")), write("x,gain\n0,3", "r.csv")
    found = values(moves, rewards=rewards, columns={"state": "x", "reward": "gain"})
    assert found == pytest.approx([60 / 11, 0])
    assert "no reward for 1 " in caplog.text


@pytest.mark.parametrize(
    ("moves", "rewards", "message"),
    [
        (MOVES, None, "no reward column.*--rewards"),
        (MOVES, "s,r\n0,1\n5,1", "line 3, column 's'"),
        (MOVES, "s,r\n0,1\n0,2", "line 3 repeats"),
        (TWO_STATES, "s,r\n0,1", "drop one"),
    ],
)
def test_rewards_that_do_not_fit_are_refused(write, moves, rewards, message):
    with pytest.raises(InputError, match=message):
        read_model(write(moves), rewards=rewards and write(rewards, "r.csv"))


def test_the_start_can_be_a_label_a_mapping_an_array_or_a_table(write):
    path, file = write(TWO_STATES), write("idstate,probability\n1,1\n", "start.csv")
    for start in [
        1,
        "1",
        {1: 1},
        [0, 1],
        pd.Series([1, 0], [1, 0]),
        file,
        str(file),
        pd.read_csv(file),
    ]:
        assert read_model(path, start=start).start.tolist() == [0, 1]
    with pytest.raises(InputError, match=r"start names 'absent\.csv'"):
        read_model(path, start="absent.csv")


@pytest.mark.parametrize(
    ("name", "first", "mean"),
    [
        ("craam2/riverswim_mdp.csv", 6137.931464219, 10577.767793679),
        ("craam2/machine_replacement_mdp.csv", -12.455329890, -16.813622590),
        ("draqla/inventory1.csv", 449.703131129, 479.201182046),
        ("draqla/population.csv", 5305.106407223, -4001.561682542),
        ("draqla/ruin.csv", 0, 13.168150587),
        ("mdpsjl/riverswim.csv", 185.439400525, 562.403015848),
    ],
)
def test_public_models_have_their_known_values(public_data, name, first, mean):
    found = dense_optimal_values(read_model(public_data / name), 0.95)
    assert (found[0], found.mean()) == pytest.approx((first, mean), abs=1e-8)


def test_mdpsolvers_two_files_have_their_known_values(public_data):
    folder = public_data / "mdpsolver"
    model = read_model(folder / "transitions.csv", rewards=folder / "rewards_example2.csv")
    found = dense_optimal_values(model, 0.95)
    assert (found[0], found.mean()) == pytest.approx((3183.49998, 3675.54444), abs=1e-4)


def save(folder, **arrays):
    np.savez_compressed(folder / "model.npz", **arrays)
    return folder / "model.npz"


def test_an_npz_holds_dense_or_sparse_arrays(tmp_path):
    moves = np.array([[0.5, 0.5], [0, 1]])
    matrix = sparse.csr_array(moves)
    parts = {part: getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}
    for arrays in [{"P": moves[None]}, {"tx_mat": moves[:, None]}, parts]:
        path = save(tmp_path, **arrays, R=[3, 0], states=["a", "b"], terminal=["b"], d_0=[1, 0])
        assert values(path, terminal=[]) == pytest.approx([60 / 11, 0])
        assert read_model(path).start.tolist() == [1, 0]
        assert read_model(path, start="b").start.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"P": np.eye(1), "R": [1], "notes": np.array([{}])}, "pickled"),
        ({"P": np.eye(1)}, "no rewards"),
        ({"P": np.eye(1), "Q": np.eye(1), "R": [1]}, "keep one"),
        ({"P": np.full((2, 2, 2), 0.5), "R": [1, 1]}, "ambiguous"),
        ({"data": [1], "indices": [9], "indptr": [0, 1], "shape": [1, 1], "R": [1]}, "outside"),
    ],
)
def test_a_bad_npz_is_refused(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        read_model(save(tmp_path, **arrays))


@pytest.mark.parametrize(
    ("length", "message"), [(npz.MAX_ARRAY_BYTES, "the limit is"), (10**8, "shorter than")]
)
def test_an_npz_is_measured_before_it_is_loaded(tmp_path, length, message):
    path, header = save(tmp_path, R=[1]), io.BytesIO()
    declared = {"descr": "<f8", "fortran_order": False, "shape": (length,)}
    np.lib.format.write_array_header_1_0(header, declared)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("P.npy", header.getvalue())
    with pytest.raises(InputError, match=message):
        read_model(path)


def test_a_file_that_is_no_npz_is_refused(write):
    with pytest.raises(InputError, match="not a sound NPZ"):
        read_model(write(TWO_STATES, "model.npz"))


@pytest.mark.skipif(not find_spec("icu_sepsis"), reason="icu-sepsis is not installed")
def test_icu_sepsis_has_its_known_survival_rate():
    package = Path(find_spec("icu_sepsis").origin).parent
    model = read_model(package / "envs/assets/dynamics.npz")
    found = np.zeros(model.n_states)
    for _ in range(400):
        backups = model.rewards + model.transitions @ found
        found = np.maximum.reduceat(backups, model.first_row[:-1])
    assert found @ model.start == pytest.approx(0.8751417, abs=1e-7)
