import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from small_models import dense_optimal_values

from nearsight.core.errors import InputError
from nearsight.core.model import Model

FOREST_MOVES = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])
FOREST_REWARDS = np.array([[0, 0], [0, 1], [4, 2]])


def forest(**settings):
    return Model.from_arrays(FOREST_MOVES, FOREST_REWARDS, **settings)


def layouts(moves, paid, rng):
    """Spell one model, given as (S, A, S) probabilities and rewards, in every layout."""
    n_states, n_actions, _ = moves.shape
    means = (moves * paid).sum(axis=2)
    by_action, paid_by_action = moves.swapaxes(0, 1), paid.swapaxes(0, 1)
    flat, order = moves.reshape(-1, n_states), rng.permutation(n_states * n_actions)
    listed = {"state_indices": order // n_actions, "action_indices": order % n_actions}
    boxed = np.fromiter(map(sparse.csr_matrix, by_action), object)
    yield moves, means, {"action_axis": 1}
    yield moves.tolist(), paid.tolist(), {"action_axis": 1}
    yield list(moves), list(paid), {"action_axis": 1}
    yield by_action, paid_by_action, {"action_axis": 0}
    yield list(by_action), sparse.csr_array(means), {}
    yield boxed, [sparse.coo_array(matrix) for matrix in paid_by_action], {}
    yield sparse.csr_array(flat), means.ravel(), {"action_axis": 1}
    yield sparse.csc_array(flat), paid.reshape(flat.shape), {"action_axis": 1}
    yield sparse.coo_array(by_action.reshape(flat.shape)), means, {"action_axis": 0}
    yield sparse.lil_matrix(flat[order]), means.ravel()[order], listed


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 1000))
def test_every_layout_gives_the_same_model(n_states, n_actions, seed):
    rng = np.random.default_rng(seed)
    moves = rng.random((n_states, n_actions, n_states)).round() + np.eye(n_states)[:, None]
    moves /= moves.sum(axis=2, keepdims=True)
    paid = rng.normal(size=moves.shape)
    for transitions, rewards, settings in layouts(moves, paid, rng):
        model = Model.from_arrays(transitions, rewards, **settings)
        assert model.transitions.toarray() == pytest.approx(moves.reshape(-1, n_states))
        assert model.rewards == pytest.approx((moves * paid).sum(axis=2).ravel())
        assert model.row_actions.tolist() == list(range(n_actions)) * n_states


def test_the_forest_has_its_textbook_values():
    assert dense_optimal_values(forest(), 0.9) == pytest.approx([26.244, 29.484, 33.484])


def test_a_reward_for_each_state_goes_to_all_its_actions():
    assert Model.from_arrays(FOREST_MOVES, [1, 2, 3]).rewards.tolist() == [1, 1, 2, 2, 3, 3]


def test_a_large_sparse_matrix_is_shared():
    identity = sparse.eye_array(200_000, format="csr")
    model = Model.from_arrays(identity, np.ones(200_000))
    assert np.shares_memory(model.transitions.data, identity.data)
    assert np.shares_memory(model.transitions.indices, identity.indices)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("chances", [[0.25, 0.75, 1], [0.25, 0.749, 1], [0, 1, 1]])
def test_the_callers_matrix_keeps_its_meaning(chances, dtype):
    matrix = sparse.csr_array((np.array(chances, dtype), [1, 0, 0], [0, 2, 3]))
    before = matrix.toarray()
    model = Model.from_arrays(matrix, [1, 2])
    model.transitions.sum_duplicates()
    assert (matrix.toarray() == before).all()
    assert model.transitions.data.all()
    assert model.transitions.sum(axis=1) == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize(
    ("moves", "rewards"),
    [([[[1], [0]]], [[-1, 0]]), ([[[1], [np.nan]]], [[-1, -np.inf]])],
    ids=["a zero row", "a reward of -inf"],
)
def test_an_action_can_be_unavailable(moves, rewards):
    model = Model.from_arrays(moves, rewards)
    assert dense_optimal_values(model, 0.9) == pytest.approx([-10])
    assert dense_optimal_values(model, 0) == pytest.approx([-1])


def test_the_reward_of_an_impossible_transition_is_never_read():
    model = Model.from_arrays([np.eye(2)], [np.array([[1, np.nan], [-np.inf, 2]])])
    assert model.rewards.tolist() == [1, 2]


@pytest.mark.parametrize("terminal", [1, [1], ["1"], {1}, np.array([False, True])])
def test_a_terminal_state_earns_nothing(terminal, caplog):
    model = Model.from_arrays([[0, 1], [0, 1]], [1, 7], terminal=terminal)
    assert dense_optimal_values(model, 0.9) == pytest.approx([1, 0])
    assert "rewards are not used: state 1, action 0" in caplog.text


def test_a_state_without_actions_is_named_in_a_note(caplog):
    model = Model.from_arrays([[0, 1], [0, 0]], [1, 7], states=["here", "gone"])
    assert model.terminal.tolist() == [False, True]
    assert "terminal: 'gone'" in caplog.text


def test_rounded_probabilities_are_rescaled_with_a_note(caplog):
    Model.from_arrays(np.full((3, 3), 1 / 3, np.float32), np.ones(3))
    assert not caplog.text
    model = Model.from_arrays(np.full((3, 3), 0.333), np.ones(3))
    assert dense_optimal_values(model, 0.99) == pytest.approx([100] * 3)
    assert "rescaled" in caplog.text


@pytest.mark.parametrize(
    "row", [[0.5, 0.4], [0.5, 0.6], [np.nan, 1], [-0.5, 1.5], [-1, 1], [np.inf, 0]]
)
def test_wrong_probabilities_are_refused_by_state_and_action(row):
    with pytest.raises(InputError, match="state 'b', action 'go'"):
        Model.from_arrays([[1, 0], row], [0, 0], states="ab", actions=["go"])


def test_the_order_of_stacked_rows_is_not_assumed_in_silence(caplog):
    Model.from_arrays(FOREST_MOVES.reshape(6, 3), FOREST_REWARDS)
    assert "action_axis" in caplog.text


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (None, [1 / 3] * 3),
        ("old", [0, 0, 1]),
        ((0, 1), [0, 1, 0]),
        ({"old": 0.25, 7: 0.75}, [0.75, 0, 0.25]),
        ((0.5, 0.5, 0), [0.5, 0.5, 0]),
    ],
)
def test_the_start_is_a_label_a_mapping_or_an_array(start, expected):
    model = forest(states=[7, (0, 1), "old"], start=start)
    assert model.states.tolist() == [7, (0, 1), "old"]
    assert model.start == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transitions": np.full((2, 2, 2), 0.5)}, "ambiguous"),
        ({"transitions": np.ones((2, 3, 4))}, "must be .actions, states, states"),
        ({"transitions": np.ones((4, 3))}, "no multiple"),
        ({"transitions": [[1], [0, 1]]}, "rectangular"),
        ({"transitions": [np.eye(2), np.eye(3)]}, "one shape"),
        ({"transitions": []}, "2 or 3 axes"),
        ({"transitions": FOREST_MOVES * 1j}, "real numbers"),
        ({"transitions": FOREST_MOVES * 0}, "no available action"),
        ({"transitions": sparse.coo_array((10**12, 10**12))}, "the limit is"),
        ({"transitions": sparse.csr_array(([1.0], [5], [0, 1]), shape=(1, 1))}, "outside"),
        ({"rewards": FOREST_REWARDS.T}, "transpose"),
        ({"rewards": [0, np.nan, 0]}, "state 1, action 0 has the reward nan"),
        ({"rewards": [0, np.inf, 0]}, "reward inf"),
        ({"action_axis": 1}, "action_axis=0"),
        ({"action_axis": 3}, "0, 1 or 2"),
        ({"state_indices": [0]}, "go together"),
        ({"states": "aab"}, "distinct"),
        ({"actions": ["one"]}, "2 labels"),
        ({"terminal": [9]}, "terminal names 9"),
        ({"terminal": [0, 0, 1]}, "mask"),
        ({"start": [0.5, 0.5]}, "each of 3 states"),
        ({"start": [0.5, 0.2, 0]}, "sum to 0.7"),
        ({"start": {0: -1, 1: 2}}, "probability -1"),
    ],
)
def test_bad_arrays_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Model.from_arrays(**{"transitions": FOREST_MOVES, "rewards": FOREST_REWARDS} | settings)


@pytest.mark.parametrize(
    ("states", "message"), [([0, 0], "two rows"), ([0, 2], "from 0 to 1"), ([0, 0.5], "whole")]
)
def test_bad_pairs_are_refused(states, message):
    with pytest.raises(InputError, match=message):
        Model.from_arrays(np.eye(2), [1, 1], state_indices=states, action_indices=[0, 0])
