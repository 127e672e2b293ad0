"""The default learner, given only `step`, against known costs and tuned textbook rules.

Plain averages would need tens of millions of steps to resolve these gaps. So a policy is scored on
fresh play by the exact Bellman residuals of its own values, whose mean is unbiased whatever those
values are. The score that `solve` reported stands beside it, as a check.
"""

import argparse
import time
from functools import partial

import numpy as np
import operations_problems as problems

import nearsight as ns
from nearsight.simulation.lookahead import Learning, Scenarios, latest_log
from nearsight.simulation.lookahead_kernels import CHANCE, HEAD, ORIGIN, REWARD, SLOT

# The cases, the seconds for each, and the runs and their steps on which a policy is scored.
GROUPS = {
    "lost-sales-4": (partial(problems.lost_sales, 4), 120, (10, 3000)),
    "lost-sales-10": (partial(problems.lost_sales, 10), 300, (10, 3000)),
    "criss-cross": (problems.criss_cross, 120, (10, 1_000_000)),
    "dual-sourcing": (problems.dual_sourcing, 120, (30, 1000)),
}
FRESH_SEED = 10**6


def residual_costs(case, policy, runs, steps):
    """Yield one estimate of the cost from each run."""
    chances, discount = case.chances / case.chances.sum(), case.simulator.discount or 1
    exact = Scenarios((chances.cumsum() - chances / 2)[:, None], chances)
    play = policy.play(Learning(logged=1.0, scenarios=exact))
    for run in range(runs):
        stream, residuals, first = play.open(FRESH_SEED + run, max_steps=None), [], None
        while len(residuals) < steps:
            stream.advance(500, 1)
            log = latest_log(stream)
            values = policy.features.values(policy.weights, log[:, HEAD:])
            starts, first = np.flatnonzero(log[:, SLOT] == ORIGIN), first or values[0]
            backups = np.add.reduceat(log[:, CHANCE] * (log[:, REWARD] + discount * values), starts)
            residuals += (backups - values[starts]).tolist()
        if discount < 1:
            yield -first - np.average(residuals, weights=discount ** np.arange(len(residuals))) / (
                1 - discount
            )
        else:
            yield -np.mean(residuals[steps // 10 :])


def row(case, scoring, rules, **settings):
    began = time.process_time()
    found = ns.solve(case.simulator, average=not case.simulator.discount, rng=case.seed, **settings)
    seconds = time.process_time() - began
    costs = np.fromiter(residual_costs(case, found.policy, *scoring), float)
    error = costs.std(ddof=1) / np.sqrt(len(costs))
    rule = f"{case.rule_cost() / case.reference - 1:.1%}" if rules else ""
    reported = f"{-found.score.mean:.4g} ± {found.score.stderr or np.nan:.1g}"
    return (
        f"| {case.name} | {case.reference:g} | {costs.mean():.5g} ± {error:.1g} "
        f"| {costs.mean() / case.reference - 1:.2%} | {rule} "
        f"| {reported} | {found.iterations} | {seconds:.0f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--cases", type=int, nargs="+", help="positions within each group")
    parser.add_argument("--seconds", type=float, help="for each case; 0 for no time budget")
    parser.add_argument("--planning-discount", type=float)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--no-rules", action="store_true")
    given = parser.parse_args()
    for group in given.groups:
        cases, seconds, scoring = GROUPS[group]
        settings = {
            "max_seconds": seconds if given.seconds is None else given.seconds or None,
            "planning_discount": given.planning_discount,
            "jobs": given.jobs,
        }
        print(
            f"\n| {group} | Reference | Cost | Gap | Rule's gap | Reported | Iterations | CPU s |"
        )
        print("|---|--:|--:|--:|--:|--:|--:|--:|")
        for position, case in enumerate(cases()):
            if position in (given.cases or [position]):
                print(row(case, scoring, not given.no_rules, **settings), flush=True)
