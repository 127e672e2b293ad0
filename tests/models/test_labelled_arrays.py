"""Whatever carries labels or masks among the arguments of `from_arrays` is read by them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from small_models import dense_optimal_values

from nearsight.core.errors import InputError
from nearsight.core.model import Model

STATES, ACTIONS = ["ok", "down"], ["keep", "fix"]
P, R = np.array([[[0.9, 0.1], [0, 1]], [[1, 0], [1, 0]]]), np.array([[10.0, 0], [-1, -5]])
KEEP, FIX = (pd.DataFrame(matrix, STATES, STATES) for matrix in P)
REWARDS = pd.DataFrame(R, STATES, ACTIONS)
BY_ACTION = {"keep": KEEP[["down", "ok"]], "fix": FIX[::-1]}
STACKED = pd.concat(BY_ACTION)
BEST = pytest.approx([87.614679, 73.853211])


def values(*arrays, **settings):
    return dense_optimal_values(Model.from_arrays(*arrays, **settings), 0.9)


@pytest.mark.parametrize(
    "rewards",
    [
        REWARDS.iloc[::-1, ::-1],
        REWARDS.T,
        [REWARDS["fix"], REWARDS["keep"]],
        REWARDS[::-1].reset_index(),
        REWARDS.stack()[::-1].to_frame("gain"),
        REWARDS.stack()[::-1],
        REWARDS.to_dict(),
        REWARDS.to_dict("index"),
        dict(REWARDS[::-1]),
        {action: KEEP * 0 + R[:, [n]] for n, action in reversed(list(enumerate(ACTIONS)))},
    ],
)
@pytest.mark.parametrize(
    "moves",
    [BY_ACTION, BY_ACTION | {"fix": FIX[["ok"]]}, STACKED[STATES], STACKED[STATES].swaplevel()],
)
def test_frames_are_matched_by_label_and_supply_the_labels(moves, rewards):
    if isinstance(moves, pd.DataFrame) and isinstance(rewards, dict) and "fix" in rewards:
        rewards = {key: own["ok"] if np.ndim(own) == 2 else own for key, own in rewards.items()}
    model = Model.from_arrays(moves, rewards)
    assert (model.states.tolist(), model.actions.tolist()) == (STATES, ACTIONS)
    assert dense_optimal_values(model, 0.9) == BEST


def test_rewards_of_transitions_are_matched_by_pair_and_next_state():
    paid = pd.concat({"fix": FIX * R[:, [1]], "keep": KEEP * 0 + R[:, [0]]})
    assert values(STACKED[STATES], paid.iloc[::-1, ::-1]) == BEST


def test_a_first_column_of_text_labels_the_rows():
    frames = {action: own.reset_index() for action, own in BY_ACTION.items()}
    assert values(frames, REWARDS) == BEST
    assert (
        values({a: pl.DataFrame(own.to_dict("list")) for a, own in frames.items()}, REWARDS) == BEST
    )


def test_states_numbered_from_zero_keep_their_numbers_in_any_order():
    model = Model.from_arrays([pd.DataFrame(P[0])[::-1], pd.DataFrame(P[1])], R)
    assert dense_optimal_values(model, 0.9) == BEST
    assert model.notes == ("rewards has no labels, so its states are taken to be 0, 1",)


def test_given_labels_set_the_order_or_rename():
    frames, rewards = list(BY_ACTION.values()), REWARDS.iloc[::-1, ::-1]
    assert values(frames, rewards, states=STATES[::-1], actions=ACTIONS)[::-1] == BEST
    assert values(frames, rewards, states=["a", "b"], actions=ACTIONS) == BEST
    assert values(P, rewards, action_axis=0, states=STATES, actions=ACTIONS) == BEST
    assert values(P, pd.DataFrame(R)[::-1], action_axis=0) == BEST
    assert values([pl.DataFrame(matrix, STATES, orient="row") for matrix in P], R) == BEST


def test_an_order_that_labels_cannot_confirm_is_noted():
    model = Model.from_arrays([KEEP, FIX], REWARDS)
    assert "actions are taken to be the columns of rewards" in model.notes[0]


def test_a_series_of_rewards_or_of_flags_is_matched_by_label():
    flags = pd.Series({"down": True, "ok": False})
    found = values({"keep": KEEP}, pd.Series({"down": 3, "ok": 1}), terminal=flags)
    assert found == pytest.approx([1.27 / 0.19, 3])


@pytest.mark.parametrize(
    ("moves", "rewards", "message"),
    [
        (BY_ACTION, REWARDS.rename(index={"down": "Down"}), "did you mean 'down' for 'Down'"),
        (BY_ACTION, REWARDS[:1], "state 'down', action 'keep' has the reward nan, or none"),
        (BY_ACTION, REWARDS.astype("Float64").mask(R < -1), "'fix' has the reward nan"),
        (BY_ACTION, REWARDS.loc[["ok", "ok"]], "'ok' a second time"),
        ([frame.reset_index(drop=True) for frame in BY_ACTION.values()] + [KEEP], R, "ambiguous"),
        ({"keep": KEEP.to_dict()}, R[:, 0], "nested mappings"),
        (P.swapaxes(1, 2)[:1], R[:, 0], "transposed"),
        (P[0], sparse.coo_array(([1.0, 1.0], ([0, 0], [1, 1])), (2, 2)), r"\(0, 1\) of rewards"),
        (P[0], sparse.csr_array(([1.0, 1.0], [1, 1], [0, 2, 2]), (2, 2)), "more than once"),
    ],
)
def test_what_does_not_match_is_refused(moves, rewards, message):
    with pytest.raises(InputError, match=message):
        Model.from_arrays(moves, rewards)


def test_what_is_masked_is_unavailable():
    lure, hidden = np.array([[10, 99], [-1, -5]]), np.array([[0, 1], [0, 0]], bool)
    assert values(list(P), np.ma.array(lure, mask=hidden)) == BEST
    assert values(list(P), list(np.ma.array(lure, mask=hidden).T)) == BEST
    mask = np.broadcast_to(hidden.T[:, :, None], P.shape)
    assert values(np.ma.array(P, mask=mask), lure, action_axis=0) == BEST


def test_rewards_listed_by_action_are_read_like_the_transitions():
    assert values(list(P), list(R.T)) == BEST
    assert values(list(P), R.T.tolist()) == BEST
    assert values([*P, P[1]], [*R.T, R[:, 1]]) == BEST
    assert values(list(P), R) == BEST


def test_actions_may_come_last_and_vectors_may_be_columns():
    moves = np.stack([*P, P[1]], axis=2)
    assert values(moves, R[:, [0, 1, 1]]) == BEST
    indices = {"state_indices": [[0], [1], [0], [1]], "action_indices": [[0], [0], [1], [1]]}
    assert values(P.reshape(4, 2), R.T.reshape(4, 1), **indices, start=np.array([[1], [0]])) == BEST


@pytest.mark.parametrize("loop", [0, 1])
def test_a_terminal_state_pays_a_reward_that_is_given_by_state(loop):
    moves = [np.array([[0, 1 - way, way], [0, loop, 0], [0, 0, loop]]) for way in (0, 1)]
    found = values(moves, [-0.04, -1, 1], terminal=[1, 2] if loop else None)
    assert found == pytest.approx([0.86, -1, 1])


def test_each_outcome_keeps_its_reward():
    paid = np.arange(8.0).reshape(P.shape)
    outcomes = Model.from_arrays(P, paid, action_axis=0).outcomes
    assert (paid[outcomes.actions, outcomes.states, outcomes.next_states] == outcomes.rewards).all()
    assert outcomes.probabilities.sum() == 4


def test_none_marks_an_unavailable_action():
    moves = [[[0.9, 0.1], None], [None, [1, 0]]]
    assert values(moves, R, action_axis=1) == BEST


def test_the_rows_of_an_array_label_states_as_tuples():
    model = Model.from_arrays(P, R, action_axis=0, states=np.array([[0, 1], [1, 1]]), start=(1, 1))
    assert (model.states.tolist(), model.start.tolist()) == ([(0, 1), (1, 1)], [0, 1])
