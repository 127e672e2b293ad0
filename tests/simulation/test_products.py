import numpy as np
import pytest

from nearsight.simulation.rollouts import normal_equations


@pytest.mark.parametrize("n_features", [1, 2, 3, 22, 48, 49])
@pytest.mark.parametrize("steps", [1, 7, 1000])
def test_normal_equations_of_small_integers_are_exact_in_any_layout(n_features, steps):
    rng = np.random.default_rng(steps)
    padded = rng.integers(-9, 9, (n_features, steps + 16)).astype(np.float32)
    errors = rng.integers(-9, 9, steps).astype(float)
    exact = padded[:, :steps].T.astype(float)
    for features in padded[:, :steps].T, np.ascontiguousarray(exact, np.float32), exact:
        gram, moments = normal_equations(features, errors)
        assert np.array_equal(gram, exact.T @ exact)
        assert np.array_equal(moments, errors @ exact)
