import functools
from types import ModuleType, SimpleNamespace

import gymnasium
import pytest

import nearsight as ns
from nearsight.environments.reading import read_environment
from nearsight.tasks.fingerprints import fingerprint


def through_modules(prize):
    package, package.params = ModuleType("mine"), ModuleType("mine.params")
    package.params.PRIZE = prize
    return lambda: package.params.PRIZE


def through_a_namespace(prize):
    settings = SimpleNamespace(prize=prize)
    return lambda: settings.prize


def through_an_object(prize):
    class Shop:
        def __init__(self):
            self.prize = 0

        def pay(self):
            return self.prize

    shop = Shop()
    shop.prize = prize
    return shop.pay


def through_a_class(prize):
    return type("Shop", (), {"PRIZE": prize, "__call__": lambda self: self.PRIZE})()


def through_a_cache(prize):
    return functools.cache(lambda: prize)


def through_pandas(prize):
    costs = pytest.importorskip("pandas").DataFrame({"item": ["a", "b"], "cost": [1, prize]})
    return lambda: costs.cost[1]


def through_polars(prize):
    costs = pytest.importorskip("polars").DataFrame({"cost": [1, prize]})
    return lambda: costs["cost"][1]


@pytest.mark.parametrize(
    "payer", [payer for name, payer in list(globals().items()) if name.startswith("through_")]
)
def test_a_constant_that_play_never_reaches_is_part_of_the_fingerprint(payer):
    def simulator(prize):
        pay = payer(prize)
        return ns.Simulator(
            reset=lambda rng: 0,
            step=lambda state, action, rng: (state + 1, pay() if state > 10**6 else 0.0, False),
            actions=2,
        )

    assert fingerprint(simulator(7)) == fingerprint(simulator(7)) != fingerprint(simulator(100))


def test_an_environment_is_the_same_after_it_has_been_played():
    fresh, played = gymnasium.make("CartPole-v1"), gymnasium.make("CartPole-v1")
    played.reset()
    assert fingerprint(read_environment(fresh)) == fingerprint(read_environment(played))


def test_compiled_code_follows_a_constant_two_modules_away():
    package, package.params = ModuleType("mine"), ModuleType("mine.params")
    simulator = ns.Simulator(
        reset=lambda rng: 0,
        step=lambda state, action, rng: (0, package.params.PRIZE, True),
        actions=1,
        features=lambda state: (1.0,),
    )
    solver = ns.FittedValueIteration(iterations=1, steps=10)
    for package.params.PRIZE in (1.0, 50.0):
        found = ns.solve(simulator, discount=0.5, solver=solver, eval_episodes=2)
        assert found.score.mean == package.params.PRIZE
