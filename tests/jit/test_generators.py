"""Every method of a generator, in real play and in a lookahead's scenarios, plain and compiled."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import stats

from nearsight.jit.compiler import compiled_once
from nearsight.jit.generators import ScenarioGenerator, new_generator, reseed

LEVELS = np.array([1e-6, 0.013, 0.31, 0.52, 0.871, 1 - 1e-6])
COUNT = 1024
# For each method: its arguments and its true distribution, given a > 1, 0 < p < 1 and a whole n.
UNIVARIATE = {
    "beta": ("a, p", "beta(a, p)"),
    "binomial": ("n, p", "binom(n, p)"),
    "chisquare": ("a", "chi2(a)"),
    "choice": ("2, p=[p, 1 - p]", "bernoulli(1 - p)"),
    "exponential": ("scale=a", "expon(scale=a)"),
    "f": ("a, n", "f(a, n)"),
    "gamma": ("a, p", "gamma(a, scale=p)"),
    "geometric": ("p", "geom(p)"),
    "gumbel": ("p, a", "gumbel_r(p, a)"),
    "hypergeometric": ("n, 9, 5", "hypergeom(n + 9, n, 5)"),
    "integers": ("-2, n, endpoint=True", "randint(-2, n + 1)"),
    "laplace": ("p, a", "laplace(p, a)"),
    "logistic": ("p, a", "logistic(p, a)"),
    "lognormal": ("0, p", "lognorm(p)"),
    "logseries": ("p", "logser(p)"),
    "negative_binomial": ("a, p", "nbinom(a, p)"),
    "noncentral_chisquare": ("a, p", "ncx2(a, p)"),
    "noncentral_f": ("a, n, p", "ncf(a, n, p)"),
    "normal": ("p, a", "norm(p, a)"),
    "pareto": ("a", "lomax(a)"),
    "poisson": ("a * n", "poisson(a * n)"),
    "power": ("a", "powerlaw(a)"),
    "random": ("", "uniform()"),
    "rayleigh": ("a", "rayleigh(scale=a)"),
    "standard_cauchy": ("", "cauchy()"),
    "standard_exponential": ("", "expon()"),
    "standard_gamma": ("p", "gamma(p)"),
    "standard_normal": ("", "norm()"),
    "standard_t": ("a", "t(a)"),
    "triangular": ("0, p, 1", "triang(p)"),
    "uniform": ("p, a", "uniform(p, a - p)"),
    "vonmises": ("0, a", "vonmises(a)"),
    "wald": ("p, a", "invgauss(p / a, scale=a)"),
    "weibull": ("a", "weibull_min(a)"),
    "zipf": ("a + 1", "zipf(a + 1)"),
}
COMPILED = {
    name: (f"rng.{name}({arguments})", law) for name, (arguments, law) in UNIVARIATE.items()
} | {
    "multinomial": ("rng.multinomial(n, [(1 - p) / 2, p, (1 - p) / 2])[1]", "binom(n, p)"),
    "permutation": ("rng.permutation(n)[0]", "randint(0, n)"),
    "shuffle": ("shuffled(rng, n)[0]", "randint(0, n)"),
    "integers of lists": ("rng.integers([0, 1], [3, n + 1])[1]", "randint(1, n + 1)"),
    "poisson of arrays": ("rng.poisson(np.array([a, p])).sum()", "poisson(a + p)"),
    "normal with size": ("rng.normal(size=2).sum()", "norm(0, 2**0.5)"),
}
PLAIN = {
    "bytes": ("rng.bytes(3)[0]", "randint(0, 256)"),
    "dirichlet": ("rng.dirichlet([a, p])[0]", "beta(a, p)"),
    "multivariate_hypergeometric": (
        "rng.multivariate_hypergeometric([n, 9], 5)[0]",
        "hypergeom(n + 9, n, 5)",
    ),
    "multivariate_normal": ("rng.multivariate_normal([0, p], [[2, 1], [1, 1]])[1]", "norm(p)"),
    "permuted": ("rng.permuted(np.arange(n))[0]", "randint(0, n)"),
    "spawn": ("rng.spawn(1)[0].random()", "uniform()"),
    "choice of two": ("rng.choice(n + 1, 2, replace=False)[0]", "randint(0, n + 1)"),
    "choice unshuffled": ("rng.choice(np.arange(n), axis=0, shuffle=False)", "randint(0, n)"),
    "integers with dtype": ("rng.integers(n, dtype=np.int16)", "randint(0, n)"),
    "random with dtype": ("rng.random(dtype=np.float32)", "uniform()"),
}
PARAMETERS = st.tuples(st.floats(1.2, 9), st.floats(0.1, 0.9), st.integers(2, 40))


def shuffled(rng, count):
    items = list(range(count))
    rng.shuffle(items)
    return items


def drawer(call):
    return eval(f"lambda rng, a, p, n: {call}")


def scenarios():
    """Levels that are multiples of a power of two, whose low bits are all zero."""
    strata = np.random.default_rng(0).permuted(np.tile(np.arange(COUNT), (3, 1)), axis=1)
    return ScenarioGenerator((strata.T + 0.5) / COUNT)


def test_every_method_is_tested():
    assert {name for name in dir(np.random.Generator) if name[0] != "_"} - {*COMPILED, *PLAIN} == {
        "bit_generator"
    }


@pytest.mark.parametrize("name", COMPILED | PLAIN)
@settings(max_examples=2, phases=[Phase.generate])
@given(PARAMETERS)
def test_scenarios_follow_the_true_distribution(name, parameters):
    (call, law), rng = (COMPILED | PLAIN)[name], scenarios()
    draw = drawer(call)
    drawn = np.sort([rng.begin(at) or draw(rng, *parameters) for at in range(COUNT)])
    truth = eval(f"stats.{law}", {"stats": stats}, dict(zip("apn", parameters, strict=True)))
    points = drawn[:: COUNT // 32]
    shares = np.searchsorted(drawn, points, side="right") / COUNT
    assert np.abs(shares - truth.cdf(points)).max() < 2 / COUNT**0.5


@pytest.fixture(scope="module")
def every_draw():
    """One function that makes the draw at any position of `COMPILED`, and its compiled form."""
    lines = [f"if which == {at}: return {call}" for at, (call, _) in enumerate(COMPILED.values())]
    exec("\n ".join(["def draw(which, rng, a, p, n):", *lines, "return 0.0"]), scope := globals())
    return scope["draw"]


@given(PARAMETERS, st.integers(0, COUNT - 1))
def test_compiled_scenarios_draw_what_plain_ones_do(every_draw, parameters, scenario):
    def in_scenario(scenario, which, rng, a, p, n):
        rng.begin(scenario)
        return every_draw(which, rng, a, p, n)

    fast, ours, theirs = compiled_once(in_scenario), scenarios(), scenarios()
    for which, name in enumerate(COMPILED):
        expected = in_scenario(scenario, which, theirs, *parameters)
        assert fast(scenario, which, ours, *parameters) == pytest.approx(expected), name


@given(PARAMETERS, st.integers(0, 2**32))
def test_compiled_play_draws_what_numpy_does(every_draw, parameters, seed):
    fast, ours, theirs = compiled_once(every_draw), new_generator(seed), new_generator(seed)
    for which, name in enumerate(COMPILED):
        assert fast(which, ours, *parameters) == every_draw(which, theirs, *parameters), name


@pytest.mark.parametrize(
    "parameters", [(-1.5, 0.5, 4), (2.0, 1.5, 4), (2.0, -0.5, 4), (2.0, 0.5, -9)]
)
def test_parameters_that_numpy_refuses_are_refused(every_draw, parameters):
    fast = compiled_once(every_draw)
    for which in range(len(UNIVARIATE)):
        try:
            every_draw(which, new_generator(0), *parameters)
        except ValueError:
            for draw, rng in ((fast, new_generator(0)), (every_draw, scenarios())):
                with pytest.raises(ValueError, match=r"."):
                    draw(which, rng, *parameters)


def quantiles(name, *parameters):
    rng = ScenarioGenerator(LEVELS[:, None])
    return [rng.begin(at) or getattr(rng, name)(*parameters) for at in range(len(LEVELS))]


@given(st.sampled_from([1, 7, 100, 2000]), st.sampled_from([0.05, 0.3, 0.9, 0.9993]))
def test_counts_are_exact_quantiles_far_into_both_tails(n, p):
    assert quantiles("binomial", n, p) == stats.binom(n, p).ppf(LEVELS).tolist()
    assert quantiles("negative_binomial", n, p) == stats.nbinom(n, p).ppf(LEVELS).tolist()
    assert quantiles("poisson", n * p) == stats.poisson(n * p).ppf(LEVELS).tolist()


def test_sure_draws_are_sure():
    for call in [("poisson", 0), ("binomial", 0, 0.5), ("binomial", 4, 0), ("gamma", 0, 1)]:
        assert quantiles(*call) == [0] * 6
    assert quantiles("negative_binomial", 3, 1) == [0] * 6
    assert quantiles("geometric", 1) == quantiles("binomial", 1, 1) == [1] * 6


def test_a_scenario_repeats_its_draws_past_its_levels():
    def many(scenario, rng):
        rng.begin(scenario)
        return rng.random(5).sum() + rng.standard_cauchy()

    plain, fast, twin = scenarios(), scenarios(), compiled_once(many)
    expected = [many(at % 4, plain) for at in range(8)]
    assert expected[:4] == expected[4:]
    assert [twin(at % 4, fast) for at in range(8)] == pytest.approx(expected)


def test_reseeding_compiles_to_the_same_numbers():
    def keyed(key, rng):
        reseed(rng, key, 2, 3)
        return rng.random()

    assert compiled_once(keyed)(1, new_generator(5)) == keyed(1, new_generator(0))
