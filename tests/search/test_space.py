import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearsight.core.errors import InputError
from nearsight.core.results import Point
from nearsight.search.space import Space
from nearsight.tasks.axes import LookaheadWeight, MinCount


@given(st.floats(0, 1), st.integers(2, 140))
def test_a_grid_falls_from_the_discount_and_stays_in_range(discount, size):
    grid = Space(discount=discount).grid(size)
    assert grid[0] == discount
    assert grid[-1] >= 0
    assert (np.diff(grid) < 0).all()
    assert len(grid) <= size


@pytest.mark.parametrize("discount", [0.99, 0.999, 1])
def test_a_grid_covers_both_short_and_long_horizons(discount):
    grid = np.array(Space(discount=discount).grid(13))
    for low, high in [(0.1, 0.5), (0.5, 0.7), (0.7, 0.9), (0.9, 0.97), (0.97, discount)]:
        assert ((low <= grid) & (grid < high)).any()


def test_suggestions_join_the_grid_unless_it_is_fixed():
    assert 0.61 in Space(discount=0.9, suggested=[0.6123, 0.95]).grid(5)
    assert Space(discount=0.9, planning_discounts=[0.5, 0.5], suggested=[0.6]).grid(5) == [0.9, 0.5]


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ([0.95], "must not exceed the discount"),
        (0.5, "must be a list of numbers"),
        (np.linspace(0, 0.9, 1001), "at most 1,000"),
    ],
)
def test_bad_planning_discounts_are_refused(fixed, message):
    with pytest.raises(InputError, match=message):
        Space(discount=0.9, planning_discounts=fixed)


@given(st.sampled_from([0, 0.5, 0.99, 1]), st.sampled_from([None, 0, 1, 2.5]))
def test_settings_name_only_what_differs_from_the_defaults(discount, weight):
    space = Space(
        discount=discount, axes=[MinCount((3, 1, 10), (1, 10)), LookaheadWeight(discount, weight)]
    )
    lattice = space.lattice(5)
    assert lattice[0] == Point(discount)
    assert len(set(lattice)) == len(lattice)
    assert np.isfinite(space.places(lattice)).all()
    for at, settings in lattice:
        assert ("min_count", 3) not in settings
        assert ("lookahead_weight", at if weight is None else weight) not in settings
        assert set(space.first_variants(at)) <= set(lattice)
