import math
import pickle

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import legendre
from scipy.sparse import csr_array, issparse

from nearsight.core.errors import InputError
from nearsight.learners.features import (
    Bins,
    OneHot,
    Polynomial,
    RadialBasis,
    TileCoding,
    as_features,
    labelled_matrix,
    parse_features,
)
from nearsight.learners.least_squares import least_norm_solution, projection_onto

BUILT_IN = [Polynomial(3), RadialBasis(3), Bins(3), TileCoding(2, tilings=3), OneHot()]
seeds = st.integers(0, 10**6)


def dense(matrix):
    return matrix.toarray() if issparse(matrix) else matrix


def matrix_of(features, states):
    return dense(as_features(features)._fit(states)._matrix(states))


def labels(*items):
    return np.fromiter(items, object)


def test_polynomials_are_legendre_over_the_range_and_beyond_it():
    points = np.linspace(-5, 20, 11)
    found = matrix_of(Polynomial(6, ranges=[(0, 10)]), points)
    np.testing.assert_allclose(found, legendre.legvander(points / 5 - 1, 6), atol=1e-12)


@given(seeds, st.integers(0, 4), st.integers(1, 3))
def test_polynomials_span_every_monomial_of_their_degree_and_no_more(seed, degree, dimensions):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(80, dimensions))
    matrix = matrix_of(Polynomial(degree), points)
    assert matrix.shape[1] == math.comb(degree + dimensions, degree)
    monomial = (points ** rng.multinomial(degree, np.ones(dimensions) / dimensions)).prod(axis=1)
    np.testing.assert_allclose(projection_onto(matrix).values(monomial), monomial, atol=1e-8)


def test_high_degrees_on_large_numbers_stay_well_conditioned():
    assert np.linalg.cond(matrix_of(Polynomial(20), np.linspace(1e9, 2e9, 2000))) < 10


def test_bumps_are_gaussian_in_the_distance_to_a_grid_of_centres():
    points = np.random.default_rng(0).random((20, 2)) * [2, 20]
    found = matrix_of(RadialBasis(3, width=0.5, ranges=[(0, 2), (0, 20)]), points)
    centres = np.array([(x, y) for x in range(3) for y in range(3)])
    squares = (((points / [1, 10])[:, None] - centres) ** 2).sum(axis=2)
    np.testing.assert_allclose(found, np.c_[np.ones(20), np.exp(-squares / (2 * 0.5**2))])


@given(st.integers(1, 60), st.integers(1, 60))
def test_bins_share_out_ranks_evenly(n_states, count):
    matrix = labelled_matrix(Bins(count), np.arange(n_states) ** 2)
    np.testing.assert_array_equal(matrix.indices, np.arange(n_states) * count // n_states)


def test_a_state_outside_the_ranges_falls_in_the_nearest_bin():
    bins = Bins(2, ranges=[(0, 1), (0, 1)])
    assert bins._matrix([[-1e300, 0.7], [1e300, 0.2], [1, 1]]).indices.tolist() == [1, 2, 3]


def test_the_tiles_that_two_points_share_fall_in_step_with_their_distance():
    points = 0.01 + np.arange(6) / 4
    matrix = matrix_of(TileCoding(4, tilings=4, ranges=[(0, 4)]), points)
    assert (matrix @ matrix[0]).tolist() == [4, 3, 2, 1, 0, 0]


@pytest.mark.parametrize("features", BUILT_IN)
def test_one_state_gets_its_row_of_the_matrix_even_after_pickling(features):
    states = [(0, 1.5), (2, -3.0), (7, 0.25)]
    fitted = pickle.loads(pickle.dumps(features._fit(states)))
    rows = [fitted._function()(np.array(state)) for state in states]
    np.testing.assert_array_equal(rows, matrix_of(features, states))


@pytest.mark.parametrize(
    ("features", "states"),
    [(Polynomial(2), [3, 5, 9]), (TileCoding(2), [(0, 1.5), (2, 3.0)]), (OneHot(), [4, 2, 4])],
)
def test_features_of_numbers_compile(features, states):
    compiled = numba.njit(features._fit(states)._function())
    np.testing.assert_array_equal(list(map(compiled, states)), matrix_of(features, states))


@pytest.mark.parametrize("features", BUILT_IN[:4])
def test_a_state_of_the_wrong_length_is_refused_one_at_a_time_too(features):
    with pytest.raises(InputError, match="one number for each"):
        features._fit([(0, 1), (1, 0)])._function()((1, 2, 3))


def test_a_dimension_that_never_varies_does_no_harm():
    assert np.isfinite(matrix_of(Polynomial(2), [(1e20, 0), (1e20, 1)])).all()


def test_states_may_be_dictionaries():
    states = [{"b": 1, "a": (0, 2)}, {"a": (1, 5), "b": 3}]
    expected = matrix_of(Polynomial(1), [(0, 2, 1), (1, 5, 3)])
    np.testing.assert_array_equal(matrix_of(Polynomial(1), states), expected)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (np.array([10, 9, 1000]), [0, -1, 1]),
        (labels("x", "y", "z"), [-1, 0, 1]),
        (labels((0,), (3,), (4,)), [-1, 0.5, 1]),
    ],
)
def test_labels_are_seen_by_rank_unless_they_are_vectors(states, expected):
    assert labelled_matrix(Polynomial(1), states)[:, 1].tolist() == expected


@pytest.mark.parametrize(
    "features",
    [
        {"a": [1, 2], "c": [3, 4], "unused": [0, 0]},
        lambda state: {"a": (1, 2), "c": (3, 4)}[state],
        [[1, 2], [9, 9], [3, 4]],
        csr_array([[1, 2], [9, 9], [3, 4]]),
    ],
)
def test_a_terminal_state_needs_no_features_and_gets_zeros(features):
    terminal = np.array([False, True, False])
    matrix = labelled_matrix(as_features(features), labels("a", "b", "c"), terminal)
    assert dense(matrix).tolist() == [[1, 2], [0, 0], [3, 4]]


def test_a_function_may_reuse_its_buffer():
    buffer = np.zeros(1)
    assert matrix_of(lambda state: np.add(state, 0, out=buffer), [1, 2]).tolist() == [[1], [2]]


@pytest.mark.parametrize("group", [lambda state: state % 2, {0: "even", 1: "odd", 2: "even"}])
def test_aggregation_gives_a_group_one_feature(group):
    assert matrix_of(OneHot(group=group), [0, 1, 2]).tolist() == [[1, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize("states", [[2**60, 2**60 + 1], ["1", "1.0"], [(1,), (1, 1)]])
def test_one_hot_tells_apart_states_that_floats_would_not(states):
    function = OneHot()._fit(states)._function()
    assert [function(state).tolist() for state in states] == [[1, 0], [0, 1]]


def test_one_hot_gives_an_unseen_state_zeros():
    fitted = OneHot()._fit([3, 4])
    assert dense(fitted._matrix(np.array([[4.0], [5.0]]))).tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize("features", [OneHot(), Bins(200_000)])
def test_indicators_of_a_large_model_stay_sparse_through_the_projection(features):
    matrix = labelled_matrix(features, np.arange(200_000))
    targets = np.sin(np.arange(200_000))
    assert matrix.nnz == 200_000
    np.testing.assert_array_equal(projection_onto(matrix).values(targets), targets)


@given(seeds, st.booleans())
def test_scaled_duplicated_and_empty_features_leave_the_projection_unchanged(seed, sparse):
    rng = np.random.default_rng(seed)
    clean, targets = rng.normal(size=(12, 3)), rng.normal(size=12)
    messy = np.c_[clean * [1e-9, 1, 1e9], clean[:, 0], np.zeros(12)]
    projection = projection_onto(csr_array(messy) if sparse else messy)
    expected = clean @ np.linalg.lstsq(clean, targets)[0]
    np.testing.assert_allclose(projection.values(targets), expected, atol=1e-9)
    np.testing.assert_allclose(messy @ projection.weights(targets), expected, atol=1e-9)


def test_normal_equations_of_short_rank_get_the_least_solution():
    features = np.array([[1.0, 1.0, 0.0]])
    assert least_norm_solution(features.T @ features, 4 * features[0]) == pytest.approx([2, 2, 0])


def test_normal_equations_that_overflowed_give_nan():
    assert np.isnan(least_norm_solution(np.full((2, 2), np.inf), np.ones(2))).all()


def test_specs_name_the_built_in_features():
    specs = ["poly:3", "radial:3", "bins:3", "tiles:2:3", "onehot"]
    assert list(map(parse_features, specs)) == BUILT_IN


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: parse_features("poly"), "unknown features 'poly'; use poly:DEGREE"),
        (lambda: parse_features("poly:-1", own=["mine"]), "use mine, poly"),
        (lambda: parse_features("poly:101"), "degree must be .* from 0 to 100"),
        (lambda: parse_features("bins:0"), "count must be"),
        (lambda: as_features(Polynomial), "features must be an object"),
        (lambda: Bins(2, ranges=(0, 1)), "pair"),
        (lambda: Bins(2, ranges=[(1, 1)]), "low < high"),
        (lambda: matrix_of(Bins(2, ranges=[(0, 1)]), [(0, 1)]), "1 dimensions.* have 2"),
        (lambda: matrix_of(Bins(2), [0, math.nan]), "finite states"),
        (lambda: matrix_of(Bins(2), [(0,), (0, 1)]), "equally long"),
        (lambda: matrix_of(Bins(2), ["left"]), "'left', which is no number"),
        (lambda: matrix_of({1: [1]}, [1, 2]), "no row for state 2"),
        (lambda: matrix_of(OneHot(group={1: 0}), [1, 2]), "no entry for state 2"),
        (lambda: as_features({1: [1], 2: [1, 2]}), "equally long"),
        (lambda: matrix_of(lambda state: [math.inf], ["a"]), "state 'a' a number that is not"),
        (lambda: labelled_matrix(as_features(np.eye(2)), np.arange(3)), "each of the 3 states"),
        (lambda: matrix_of(Polynomial(50), np.eye(50)), "over 10,000,000 features"),
        (lambda: matrix_of(RadialBasis(10), np.eye(30)), "over 10,000,000 features"),
        (lambda: matrix_of(TileCoding(10), np.eye(30)), "over 10,000,000 features"),
        (lambda: matrix_of(RadialBasis(4000), np.arange(10**5)), "the limit is 100,000,000"),
        (lambda: projection_onto(labelled_matrix(TileCoding(999), np.arange(9))), "4,096"),
    ],
)
def test_bad_features_are_refused_with_the_cause(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
