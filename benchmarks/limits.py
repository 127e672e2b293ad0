"""Solving under limits, against exact optima.

Usage: python benchmarks/limits.py small [first seed] [cases]
       python benchmarks/limits.py large
       python benchmarks/limits.py simulators [first seed] [seeds] [name]
"""

import logging
import sys
import time

import numpy as np
from scipy import optimize, sparse, stats

import nearsight as ns

FILL = "sold/demand"


def shop_model(chances, *, room, fee, holding=1.0):
    """Orders arrive at once, and unmet demand is lost. `chances` are those of each demand."""

    def outcomes(stock, order):
        for demand, chance in enumerate(chances):
            sold = min(stock + order, demand)
            left, measures = (
                stock + order - sold,
                {"sold": sold, "demand": demand, "orders": order > 0},
            )
            yield chance, left, -holding * left - fee * (order > 0), measures

    return ns.Model.from_function(outcomes, start=0, actions=lambda stock: range(room + 1 - stock))


def random_model(rng, n_states):
    def outcomes(state, action):
        own = np.random.default_rng([seed, state, action])
        reward, use, wear = own.random(3)
        reached = [0, *own.integers(n_states, size=3).tolist()]
        chances = own.dirichlet(np.ones(4))
        return [
            (p, to, reward, {"use": use, "wear": wear})
            for p, to in zip(chances, reached, strict=True)
        ]

    seed = int(rng.integers(10**9))
    return ns.Model.from_function(outcomes, start=0, actions=3)


def small_case(seed):
    """Return a model, an objective, and limits from above and from below."""
    rng = np.random.default_rng(seed)
    objective = {"average": True} if seed % 4 < 2 else {"discount": 0.9}
    if seed % 2:
        scale, names = 1 if "average" in objective else 10, ["use", "wear"][: rng.integers(1, 3)]
        most = {name: scale * rng.uniform(0.35, 0.45) for name in names}
        return random_model(rng, int(rng.integers(5, 30))), objective, {}, most
    chances = stats.poisson.pmf(range(13), rng.uniform(2, 5))
    model = shop_model(chances / chances.sum(), room=18, fee=rng.uniform(5, 40))
    most = {"orders/demand": rng.uniform(0.08, 0.12)} if seed % 3 == 0 else {}
    return model, objective, {FILL: rng.uniform(0.85, 0.98)}, most


def best_deterministic(model, objective, at_least, at_most):
    """Solve the mixed-integer program over occupancies. Return a bound on it, or None."""
    discount, n = objective.get("discount", 1.0), model.n_rows
    owns = sparse.csr_array((np.ones(n), (model.row_states, np.arange(n))))
    flows, inflow = owns - discount * model.transitions.T, model.start * (discount < 1)
    total = 1 / (1 - discount) if discount < 1 else 1.0
    blank = sparse.csr_array(owns.shape)
    rules = [
        (sparse.hstack([flows, blank]), inflow, inflow),
        (np.append(np.ones(n), np.zeros(n)), total, total),
        (sparse.hstack([blank, owns]), 1, 1),
        (sparse.hstack([sparse.eye(n), -total * sparse.eye(n)]), -np.inf, 0),
    ]
    for sign, limits in ((1, at_least), (-1, at_most)):
        for name, value in limits.items():
            above, _, below = name.partition("/")
            amounts = model.measures[above] - value * (
                model.measures[below] if below else 1 / total
            )
            rules.append((np.append(sign * amounts, np.zeros(n)), 0, np.inf))
    found = optimize.milp(
        -np.append(model.rewards, np.zeros(n)),
        constraints=rules,
        integrality=np.repeat([0, 1], n),
        bounds=(0, np.repeat([np.inf, 1], n)),
        options={"time_limit": 20, "mip_rel_gap": 1e-4},
    )
    return None if found.x is None else -found.mip_dual_bound


def small(first=0, cases=40):
    print(
        "| Seed | States | Score | Short of the best deterministic | Of the bound | CPU seconds |"
    )
    for seed in range(int(first), int(first) + int(cases)):
        model, objective, at_least, at_most = small_case(seed)
        best, started = best_deterministic(model, objective, at_least, at_most), time.process_time()
        try:
            found = ns.solve(model, **objective, at_least=at_least, at_most=at_most)
        except ns.InputError:
            print(f"| {seed} | {model.n_states} | refused | the best is {best} |")
            continue
        score, seconds = found.score.mean, time.process_time() - started
        gaps = " | ".join(f"{(one - score) / abs(one):.2%}" for one in (best, found.bound))
        print(f"| {seed} | {model.n_states} | {score:.4f} | {gaps} | {seconds:.1f} |", flush=True)


DEMANDS = stats.poisson.pmf(range(16), 5) / stats.poisson.cdf(15, 5)


def lost_sales(state, order):
    """Stock, and three orders on their way: about 100,000 states."""
    stock, first, second, third = state
    for demand in range(16):
        sold = min(stock, demand)
        after = min(stock - sold + first, 57), second, third, order
        yield DEMANDS[demand], after, float(sold - stock), {"sold": sold, "demand": demand}


def tandem(state, action):
    """Two queues in a row, each with a server that can be sped up: 316 by 316 states."""
    first, second = state
    fast_first, fast_second = action % 2, action // 2
    rates = 0.22 + 0.12 * fast_first, 0.22 + 0.12 * fast_second
    cost, measures = -1.0 * fast_first - 1.5 * fast_second, {"waiting": first + second}
    yield 0.25, (min(first + 1, 315), second), cost, measures
    yield rates[0], (first - 1, min(second + 1, 315)) if first else state, cost, measures
    yield rates[1], (first, max(second - 1, 0)), cost, measures
    yield 0.75 - rates[0] - rates[1], state, cost, measures


def large():
    print("| Model | States | Objective | Seconds to build | To solve | Short of the bound |")
    cases = (
        (lost_sales, (0, 0, 0, 0), 12, {"at_least": {FILL: 0.95}}, {"at_least": {FILL: 0.9}}),
        (tandem, (0, 0), 4, {"at_most": {"waiting": 12}}, {"at_most": {"waiting": 700}}),
    )
    for outcomes, start, actions, on_average, discounted in cases:
        started = time.perf_counter()
        model = ns.Model.from_function(outcomes, start=start, actions=actions)
        built = time.perf_counter() - started
        for objective, limits in (
            ({"average": True}, on_average),
            ({"discount": 0.99}, discounted),
        ):
            found = ns.solve(model, **objective, **limits)
            print(
                f"| {outcomes.__name__} | {model.n_states:,} | {objective} | {built:.1f} | "
                f"{found.seconds:.1f} | {found.loss_bound / abs(found.bound):.3%} |",
                flush=True,
            )


def shop_simulator(draw, *, room, fee):
    def step(stock, order, rng):
        demand = draw(rng)
        sold = min(stock + order, demand)
        left = stock + order - sold
        return left, -left - fee * (order > 0), False, {"sold": sold, "demand": demand}

    return ns.Simulator(
        reset=lambda rng: 0,
        step=step,
        actions=room + 1,
        allowed=lambda stock, order: stock + order <= room,
    )


def pipeline_step(state, order, rng):
    stock, coming = state
    demand = int(rng.gamma(4.0, 1.25) + 0.5)
    sold = min(stock, demand)
    after = min(stock - sold + coming, 40), order
    return after, float(sold - stock), False, {"sold": sold, "demand": demand}


def pipeline_outcomes(state, order):
    stock, coming = state
    for demand, chance in enumerate(ROUNDED_GAMMA):
        sold = min(stock, demand)
        after = min(stock - sold + coming, 40), order
        yield chance, after, float(sold - stock), {"sold": sold, "demand": demand}


ROUNDED_GAMMA = np.diff(stats.gamma.cdf(np.arange(46) - 0.5, 4.0, scale=1.25))


def simulator_cases():
    """Yield a name, a simulator, its model, and the solver."""
    poisson = shop_simulator(lambda rng: rng.poisson(4), room=24, fee=30.0)
    model = shop_model(stats.poisson.pmf(range(30), 4), room=24, fee=30.0)
    yield "listed", poisson, model, None
    yield "learned", poisson, model, "neural-policy-iteration"
    gamma = shop_simulator(lambda rng: int(rng.gamma(4.0, 1.25) + 0.5), room=28, fee=30.0)
    yield "unlisted", gamma, shop_model(ROUNDED_GAMMA, room=28, fee=30.0), None
    pipeline = ns.Simulator(reset=lambda rng: (0, 0), step=pipeline_step, actions=13)
    model = ns.Model.from_function(pipeline_outcomes, start=(0, 0), actions=13)
    yield "pipeline", pipeline, model, None


def simulators(first=0, seeds=3, only=None):
    print("| Problem | Seed | True fill rate | Over the best deterministic | Seconds |")
    goal = {"average": True, "at_least": {FILL: 0.95}}
    for name, simulator, model, solver in simulator_cases():
        if only not in (None, name):
            continue
        best = ns.solve(model, **goal).score.mean
        for seed in range(int(first), int(first) + int(seeds)):
            found = ns.solve(simulator, **goal, solver=solver, rng=seed)
            truth = ns.evaluate(model, found.policy, average=True)
            fill, excess = truth.measures[FILL].mean, truth.mean / best - 1
            print(
                f"| {name} | {seed} | {fill:.4f} | {excess:.2%} | {found.seconds:.0f} |", flush=True
            )


if __name__ == "__main__":
    logging.disable()
    {"small": small, "large": large, "simulators": simulators}[sys.argv[1]](*sys.argv[2:])
