import enum
from typing import NamedTuple

import numpy as np
import pytest
from coded_models import rows_of
from hypothesis import given, settings
from hypothesis import strategies as st

import nearsight as ns
from nearsight.core.model import ENDED
from nearsight.learners.features import labelled_matrix


class Shelf(NamedTuple):
    stock: int
    season: str


def shelf(state, order):
    for sold, chance in ((0, 0.25), (1, 0.75)):
        sold = min(sold, state.stock)
        other = "low" if state.season == "high" else "high"
        yield chance, Shelf(min(state.stock - sold + order, 11), other), 3.0 * sold - order


def build(outcomes, **given):
    return ns.Model.from_function(outcomes, **{"start": 0, "actions": 1} | given)


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_a_function_gives_the_reachable_part_of_its_arrays(seed):
    rng = np.random.default_rng(seed)
    targets, rewards = rng.integers(8, size=(8, 2, 3)), rng.normal(size=(8, 2, 3))
    chances = rng.dirichlet(np.ones(3), size=(8, 2))
    dense = np.zeros((8, 2, 8))
    np.add.at(dense, (*np.indices(targets.shape)[:2], targets), chances)
    whole = rows_of(ns.Model.from_arrays(dense, (chances * rewards).sum(2), action_axis=1))
    reached = np.linalg.matrix_power(dense.sum(1) + np.eye(8), 8)[3] > 0

    model = build(
        lambda s, a: zip(chances[s, a], targets[s, a], rewards[s, a], strict=True),
        start=3,
        actions=2,
    )
    assert model.states.tolist() == np.flatnonzero(reached).tolist()
    assert model.states[model.start == 1].tolist() == [3]
    for pair, (following, reward, _) in rows_of(model).items():
        assert following == pytest.approx(whole[pair][0])
        assert reward == pytest.approx(whole[pair][1])


def test_named_tuples_are_sorted_labels_with_components():
    model = build(shelf, start=Shelf(0, "low"), actions=3)
    assert model.components == ("stock", "season")
    assert model.states.tolist() == [(n, name) for n in range(12) for name in ("high", "low")]
    assert model.states[-1].stock == 11
    policy = ns.solve(model, discount=0.9).policy
    assert policy.action((0, "low")) == policy.action(Shelf(0, "low")) == 1
    assert ns.evaluate(model, lambda state: int(state.stock < 0), discount=0.9).mean < 1e-9


def test_features_see_each_component():
    model = build(shelf, start=Shelf(0, "low"), actions=3)
    matrix = labelled_matrix(ns.Polynomial(1), model.states, model.terminal, model.components)
    wanted = np.array([(1, stock, season == "low") for stock, season in model.states], float)
    assert np.linalg.matrix_rank(np.c_[matrix, wanted]) == matrix.shape[1] == 3


def test_plain_tuples_take_the_names_of_the_start():
    model = build(lambda s, a: [(1.0, (1 - s.stock, s.season), 0)], start=Shelf(0, "low"))
    assert [type(label) for label in model.states] == [Shelf, Shelf]


def test_labels_of_several_kinds_are_sorted_by_kind():
    light = enum.Enum("Light", "RED GREEN")
    cycle = [(2, 1), "done", light.GREEN, 7, light.RED, (1,)]
    model = build(lambda s, a: [(1, cycle[cycle.index(s) - 1], 0)], start=7)
    assert model.states.tolist() == [7, "done", (1,), (2, 1), light.RED, light.GREEN]
    assert model.components is None


def test_the_gambler_lists_his_own_stakes_and_ends():
    def bet(capital, stake):
        return [(0.4, capital + stake, float(capital + stake == 8)), (0.6, capital - stake, 0.0)]

    model = build(bet, start=4, actions=lambda capital: range(min(capital, 8 - capital), 0, -1))
    assert model.actions.tolist() == [1, 2, 3, 4]
    assert model.notes == ("these states have no actions, so they are terminal: 0, 8",)
    assert ns.solve(model, discount=1).values[[2, 4, 6]] == pytest.approx([0.16, 0.4, 0.64])


def test_endings_and_impossible_outcomes_lead_to_no_state():
    def toss(state, action):
        yield 0.5, None, 4.0, True
        yield 0.0, "unreachable", np.inf
        yield 0.25, 0, 0.0
        yield 0.25, 0, 8.0

    model = build(toss, actions=["fold", "toss"], legal=lambda state: [False, True])
    assert rows_of(model) == {(0, "toss"): ({0: 0.5}, 4.0, 0.5)}
    assert model.outcomes.next_states.tolist() == [ENDED, 0, 0]
    assert model.outcomes.rewards.tolist() == [4, 0, 8]


def test_a_start_may_be_a_distribution():
    model = build(lambda s, a: [(1, s, 0)], start={(2, 0): 0.75, (1, 5): 0.25, (9, 9): 0})
    assert dict(zip(model.states, model.start, strict=True)) == {(1, 5): 0.25, (2, 0): 0.75}
    assert model.components == ("state_0", "state_1")


def test_what_is_mended_is_noted():
    model = build(lambda s, a: [(0.333, n, 3.0) for n in range(3) if a], actions=2)
    assert rows_of(model)[1, 1] == (
        pytest.approx(dict.fromkeys(range(3), 1 / 3)),
        pytest.approx(3),
        0,
    )
    assert model.n_rows == 3
    assert "3 rows; the furthest summed to 0.999" in model.notes[0]
    assert "unavailable: state 0, action 0, and 2 more" in model.notes[1]


def bump(state, action):
    state[0] = 1 - state[0]
    return [(1.0, state, 0.0)]


@pytest.mark.parametrize(
    ("outcomes", "given", "words"),
    [
        (
            lambda s, a: [(1 - 0.1 * (s == 3), s + 1, 0)],
            {},
            "state 3, action 0 has prob.* sum to 0.9;",
        ),
        (lambda s, a: [(1.5, 0, 0), (-0.5, 1, 0)], {}, "state 0, action 0: .*probability -0.5"),
        (lambda s, a: [(np.nan, 0, 0)], {}, "probability nan"),
        (lambda s, a: [(np.inf, 0, 0)], {"rates": True}, "the rate inf"),
        (lambda s, a: [(1, 0, -np.inf)], {}, "the reward -inf.*legal"),
        (lambda s, a: [(1, (0, np.nan), 0)], {}, "holds NaN"),
        (lambda s, a: (1.0, 0, 0), {}, r"list or yield \(probability, next_state, reward\).* 1.0"),
        (lambda s, a: [((0, 1), 1.0, 0)], {}, "list or yield"),
        (lambda s, a: None, {}, "got None"),
        (lambda s, a: [], {}, "no action is available at the start"),
        (lambda s, a: [(1, 0, np.random.default_rng().random())], {}, "same outcomes each time"),
        (bump, {"start": np.zeros(2)}, "changed in place"),
        (shelf, {"start": [0, 0]}, "start must be one state"),
        (shelf, {"start": {0: 0.5}}, "start sum to 0.5"),
        (shelf, {"actions": 0}, "actions must be a whole number"),
        (shelf, {"actions": ["a", "a"]}, "repeat"),
        (shelf, {"actions": lambda s: 3}, "must return a list"),
        (shelf, {"actions": lambda s: [1, 1]}, "each action once"),
        (shelf, {"actions": 3, "legal": lambda s: [0, 1, 2]}, "one boolean for each of the 3"),
        (shelf, {"actions": lambda s: [1], "legal": lambda s: [True]}, "not both"),
        (shelf, {"reward_rate": lambda s, a: 1}, "rates=True"),
        (shelf, {"max_states": 0}, "max_states"),
    ],
)
def test_mistakes_are_named(outcomes, given, words):
    with pytest.raises(ns.InputError, match=words):
        build(outcomes, **given)


def test_the_users_own_error_is_told_where_it_happened():
    with pytest.raises(ZeroDivisionError) as caught:
        build(lambda s, a: [(1, s + 1, 1 / (2 - s))])
    assert caught.value.__notes__ == ["This was in state 2, action 0."]


def test_too_many_states_names_only_what_grows():
    def wait(state, action):
        yield 1.0, Shelf(state.stock + 1, "low" if state.season == "high" else "high"), 0

    with pytest.raises(ns.InputError, match=r"more than 50 states.* stock \(0 to 49\)\..* tune "):
        build(wait, start=Shelf(0, "low"), max_states=50)
    with pytest.raises(ns.InputError, match="count in whole units"):
        build(lambda s, a: [(0.5, s / 3, 0), (0.5, (s + 1) / 3, 0)], max_states=50)
    assert build(lambda s, a: [(1, (s + 1) % 50, 0)], max_states=50).n_states == 50


def test_progress_is_shown_and_can_cancel():
    def cancel(stage, share):
        raise KeyboardInterrupt(stage, share)

    with pytest.raises(KeyboardInterrupt, match="finding states"):
        build(lambda s, a: [(1, s + 1, 0)], progress=cancel)


def test_outcomes_with_the_next_state_first_are_refused():
    with pytest.raises(ns.InputError, match=r"look like \(next_state, probability"):
        ns.Model.from_function(lambda s, a: [(0, 0.1, 0), (1, 0.9, 5)], start=1, actions=1)
