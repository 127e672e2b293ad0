"""The default for a `Box`, given only `step`, against optimal policies and tuned rules.

A learned policy and the reference play the same fresh draws, so a gap of a few hundredths of a
percent can be seen. With `--speed`, it times play, training and single decisions instead.
"""

import argparse
import resource
import time
from functools import partial

import further_vector_problems as further
import numpy as np
import vector_problems as problems

import nearsight as ns

# The cases, the seconds for each, and the steps on which a policy is scored.
GROUPS = {
    "chain": (problems.serial_chain, 120, 500_000),
    "ten-items": (partial(problems.items, 10), 120, 500_000),
    "replenishment": (problems.joint_replenishment, 120, 1_000_000),
    "linear": (problems.linear_system, 120, 1_000_000),
    "retailer": (problems.retailer, 300, 500_000),
    "network": (problems.network, 300, 20_000_000),
    "fifty-items": (partial(problems.items, 50), 300, 100_000),
    "further": (further.further, 120, 500_000),
    "held-aside": (further.held_aside, 120, 500_000),
}
FRESH_SEED = 10**6


def learned(case, seconds, seed):
    began = time.perf_counter()
    found = ns.solve(case.simulator, **case.objective, max_seconds=seconds, rng=seed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return found.policy, f"{found.method} | {time.perf_counter() - began:.0f} | {peak:.0f}"


def scored(case, policy, steps):
    """A gap is what the policy loses beside the reference, as a share of the reference's score."""
    beside = ns.compare(
        case.simulator, policy, case.rule(), **case.objective, steps=steps, rng=FRESH_SEED
    )
    size, gain = case.reference or abs(beside.current.mean), beside.improvement
    return (
        f"{case.name} | {abs(beside.current.mean):.5g} | {abs(beside.new.mean):.5g} "
        f"| {-gain.mean / size:.2%} ± {(gain.stderr or np.nan) / size:.2%}"
    )


def numpy_steps(policy, count, paths, steps):
    """Play a learned network on many copies of the items at once, as one would by hand."""
    record, rng = policy._record(), np.random.default_rng(0)
    first, second, output, direct = (
        np.array(record[name], np.float32) for name in ("first", "second", "output", "direct")
    )
    centre, factor = np.array(record["centre"][:-1]), np.array(record["factor"][:-1])
    state = np.zeros((paths, count, 2))
    for _ in range(steps):
        inputs = ((state.reshape(paths, -1) - centre) * factor).astype(np.float32)
        hidden = np.tanh(np.tanh(inputs @ first[:-2] + first[-1]) @ second[:-1] + second[-1])
        outputs = hidden @ output[:-1] + output[-1] + inputs @ direct[:-2] + direct[-1]
        orders = (record["action_centre"] + record["action_spread"] * outputs).round().clip(0, 14)
        left = state[..., 0] - rng.poisson(5.0, (paths, count))
        np.maximum(left, -9 * left).sum()
        state = np.stack([np.maximum(left, 0) + state[..., 1], orders], axis=2)


def rate(count, work):
    began = time.perf_counter()
    work()
    return count / (time.perf_counter() - began)


def speeds(count):
    """Time one core, once everything is compiled."""
    simulator, steps = next(problems.items(count)).simulator, 200_000
    solve = partial(
        ns.solve, simulator, average=True, iterate="last", eval_steps=100, rng=0, jobs=1
    )
    policy = solve(solver=ns.PathwiseGradient(iterations=1)).policy
    short, long = (solve(solver=ns.PathwiseGradient(iterations=one)) for one in (4, 8))
    play = partial(ns.evaluate, simulator, policy, average=True, steps=steps, rng=0, jobs=1)
    played, state = play().steps, simulator.reset(None)
    figures = [
        (long.steps - short.steps) / (long.seconds - short.seconds),
        rate(played, play),
        rate(2000, partial(numpy_steps, policy, count, 1, 2000)),
        rate(32_000, partial(numpy_steps, policy, count, 32, 1000)),
        1e6 / rate(2000, lambda: [policy.action(state) for _ in range(2000)]),
    ]
    return " | ".join([str(count), *(f"{figure:,.0f}" for figure in figures)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--cases", type=int, nargs="+", help="positions within each group")
    parser.add_argument("--seconds", type=float, help="for each case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--speed", action="store_true")
    given = parser.parse_args()
    if given.speed:
        print("| Items | Training steps/s | Play | NumPy, 1 path | NumPy, 32 | µs a decision |")
        for count in (10, 25, 50):
            print(f"| {speeds(count)} |", flush=True)
    for group in [] if given.speed else given.groups:
        cases, seconds, steps = GROUPS[group]
        print(f"\n| {group} | Reference | Learned | Gap | Method | Seconds | Peak MB |")
        for position, case in enumerate(cases()):
            if position in (given.cases or [position]):
                policy, how = learned(case, given.seconds or seconds, given.seed)
                print(f"| {scored(case, policy, steps)} | {how} |", flush=True)
