"""Learning with prices, by a solver that knows nothing of measures or durations.

A simulator is restated so that its reward includes the measures at their prices, or a charge for
the time that a step takes. A policy that looks ahead keeps those prices, and is saved with them.
The closures here run as they are, and also compile.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from nearsight.core.actions import Action
from nearsight.core.aliases import Label, State
from nearsight.core.checks import check_fraction
from nearsight.core.errors import InputError
from nearsight.core.iterates import Iterate, Iterations, SimulatorSolver
from nearsight.core.listed_outcomes import Name, checked_outcome, measure, with_measures_of
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy
from nearsight.core.problems import Binder, Outline, outline
from nearsight.core.records import Record, weights_from_json
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Fit, Run, child_seed, no_progress
from nearsight.core.streams import Player
from nearsight.jit.parameters import Parameters
from nearsight.learners.divergence import GrowthWatch
from nearsight.simulation.checker import with_measures_found
from nearsight.simulation.play import checked_result
from nearsight.simulation.scoring import rough_rates

# The price of time is measured on at least so many steps, each time that the iterations have grown
# by this factor.
_FEWEST_STEPS, _GROWTH = 4000, 1.2
# A solver that settled starts again if that price has since moved by this share, a few times over.
_MOVED, _MOST_STARTS = 0.03, 5


class Pricing:
    """A way to restate a simulator, whose `prices` may be changed while it is in use.

    With a `discount`, the one name is that of the duration. A step then ends the episode with the
    chance that discounting it would lose, and the price is paid on that chance. Every value moves
    by the price, which leaves the best policy as it was and can make endings matter far less.
    """

    def __init__(self, names: Sequence[str], discount: float | None = None) -> None:
        self.names, self.discount, self._parameters = tuple(names), discount, Parameters(len(names))
        self.prices = self._parameters.values

    def of(self, simulator: Simulator) -> Simulator:
        names, price = tuple(map(Name.of, self.names)), self._parameters.read
        if self.discount is None:
            step, outcomes = _with_prices(simulator, names, price)
        else:
            step, outcomes = _with_fading(simulator, names[0], price, self.discount)
        outcomes = simulator.outcomes and outcomes
        return replace(simulator, step=step, outcomes=outcomes, lookahead=None)

    def kept_by(self, policy: Policy) -> Policy:
        """Wrap a policy that was learned on the restated simulator, if it looks ahead in it."""
        learned = policy
        while hasattr(learned, "learned"):
            learned = learned.learned
        looks_ahead = hasattr(learned, "lookahead_weight")
        return PricedPolicy(learned=policy, pricing=self) if looks_ahead else policy


def _with_prices(simulator: Simulator, names: tuple[Name, ...], price: Any) -> tuple[Any, Any]:
    move = simulator.step
    listed: Any = simulator.outcomes

    def worth(result: Any) -> float:
        total = 0.0
        for position in range(len(names)):
            total += price(position) * measure(result, names[position])
        return total

    def step(state: State, action: Action, rng: np.random.Generator) -> Any:
        result = move(state, action, rng)
        reached, reward, terminated, truncated = checked_result(result, state)
        return with_measures_of(result, (reached, reward + worth(result), terminated, truncated))

    def outcomes(state: State, action: Action) -> Any:
        priced = []
        for item in listed(state, action):
            chance, reached, reward, ended = checked_outcome(item, state)
            priced.append(with_measures_of(item, (chance, reached, reward + worth(item), ended)))
        return priced

    return step, outcomes


def _with_fading(simulator: Simulator, duration: Name, price: Any, discount: float) -> Any:
    move = simulator.step
    listed: Any = simulator.outcomes

    def step(state: State, action: Action, rng: np.random.Generator) -> Any:
        luck, result = rng.random(), move(state, action, rng)
        reached, reward, terminated, truncated = checked_result(result, state)
        kept = 0.0 if terminated else discount ** measure(result, duration)
        return reached, reward + price(0) * (1 - kept), luck >= kept, truncated

    def outcomes(state: State, action: Action) -> Any:
        faded = []
        for item in listed(state, action):
            chance, reached, reward, ended = checked_outcome(item, state)
            kept = 0.0 if ended else discount ** measure(item, duration)
            faded.append((chance * kept, reached, reward, False))
            faded.append((chance * (1 - kept), reached, reward + price(0), True))
        return faded

    return step, outcomes


@dataclass(frozen=True, kw_only=True, eq=False)
class PricedPolicy(Policy):
    """A policy that looks ahead at rewards with prices in them."""

    learned: Policy
    pricing: Pricing = field(repr=False)

    def action(self, state: State, step: int | None = None) -> Label:
        return self.learned.action(state, step)

    @property
    def uses_step(self) -> bool:
        return self.learned.uses_step

    def _player(self, simulator: Simulator) -> Player | None:
        return self.learned._player(simulator)

    def _record(self) -> Record:
        learned, pricing = self.learned._record(), self.pricing
        return {
            "kind": "priced",
            "actions": learned.get("actions"),
            "prices": dict(zip(pricing.names, pricing.prices.tolist(), strict=True)),
            "discount": pricing.discount,
            "policy": learned,
        }


def read_priced(record: Record, read_record: Callable[[Record], Binder]) -> Binder:
    bind_learned, named, discount = (
        read_record(record["policy"]),
        record["prices"],
        record["discount"],
    )
    if not (isinstance(named, Mapping) and named):
        raise InputError("its prices must map the names of measures to numbers")
    prices = weights_from_json(list(named.values()))
    discount = None if discount is None else check_fraction("discount", discount)

    def bind(problem: Outline) -> Policy:
        pricing, simulator = Pricing(list(named), discount), problem.simulator_for("looks ahead")
        with_measures_found(simulator, pricing.names)
        pricing.prices[:] = prices
        return PricedPolicy(learned=bind_learned(outline(pricing.of(simulator))), pricing=pricing)

    return bind


def time_pricing(simulator: Simulator, run: Run) -> Pricing | None:
    """Return how to charge for time, unless durations make no difference to the objective."""
    if simulator.duration is None or (run.planning_discount == 1 and not run.objective.is_average):
        return None
    if run.objective.is_average:
        return Pricing([simulator.duration])
    if run.lookahead_weight != run.planning_discount or run.objective.steps is not None:
        raise InputError(
            "with durations there is no lookahead weight to set, and a horizon has no planning "
            "discount; leave it out"
        )
    return Pricing([simulator.duration], run.planning_discount)


def learned_in_time(
    solver: SimulatorSolver, simulator: Simulator, pricing: Pricing, run: Run
) -> Iterations:
    """Set a solver to work on a simulator whose steps have durations.

    Time is charged at what the latest policy earns in it. For an average that is Dinkelbach's
    method, whose fixed point has the best reward per unit of time.
    """
    inner, restated = run, replace(pricing.of(simulator), duration=None, _measures=())
    if pricing.discount is not None:
        whole = Objective(discount=1.0)
        inner = replace(run, objective=whole, planning_discount=1.0, lookahead_weight=1.0)
    method = solver._on_simulator(restated, inner)

    def earned_by(policy: Policy | None, steps: int, number: int) -> float:
        measuring = replace(run, seed=child_seed(run.seed, 0, 9, number), progress=no_progress)
        return rough_rates(simulator, policy, max(steps, _FEWEST_STEPS), measuring).mean

    def fit(iterate: Iterate) -> Fit:
        found = iterate.fit()
        return replace(found, policy=found.policy and pricing.kept_by(found.policy))

    def iterates() -> Iterator[Iterate]:
        rate, steps, due, starts = earned_by(run.current, 0, 0), 0, 1.0, 1
        own, watch = method.iterates, GrowthWatch(inner.planning_discount, method.trace_decay)
        for number in count(1):
            pricing.prices[0], charged = -rate, rate
            if (one := next(own, None)) is None:
                return
            if one.growth is not None:
                watch.record(*one.growth)
            status, steps = "diverged" if watch.hopeless() else one.status, steps + one.steps
            if (number >= due or status == "converged") and (policy := one.fit().policy):
                rate, steps, due = earned_by(policy, steps // 4, number), 0, _GROWTH * number
            has_moved = abs(rate - charged) > _MOVED * abs(rate)
            if status == "converged" and has_moved and starts < _MOST_STARTS:
                own, status, starts = (
                    solver._on_simulator(restated, inner).iterates,
                    None,
                    starts + 1,
                )
            yield Iterate(partial(fit, one), status, None, one.steps, rate)

    cap = _MOST_STARTS if method.is_direct else method.cap
    return replace(method, iterates=iterates(), cap=cap)
