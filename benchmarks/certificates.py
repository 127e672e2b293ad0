"""How far above the true loss each certificate lies, on sparse Garnets.

Each of 100 Garnets has 50 states, 4 actions, 3 successors and a reward of 1 on 5% of its pairs;
the discount is 0.95. "Fitted" is fitted value iteration on 10 aggregated states. Each entry is the
median of bound / loss, leaving out the policies that lose nothing.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np

from nearsight import theory
from nearsight.core.solver import Run
from nearsight.domains.tabular import garnet
from nearsight.exact.solver import ExactSolver
from nearsight.learners.driver import trained
from nearsight.learners.features import Bins
from nearsight.learners.linear.solver import FittedValueIteration
from nearsight.theory.losses import bound_profile

MODELS, DISCOUNT, PAYING_SHARE = 100, 0.95, 0.05
EXACT, FITTED = ExactSolver(tolerance=1e-9), FittedValueIteration(Bins(10))
CASES = {
    "exact at 0.5": (EXACT, 0.5),
    "exact at 0.8": (EXACT, 0.8),
    "fitted at 0.8": (FITTED, 0.8),
    "fitted at 0.95": (FITTED, 0.95),
}
NAMES = ["trivial", "global", "residual", "sparse", "variation", "advantage"]
BACKUPS = [1, 5, 20]


def sparse_garnet(seed):
    model = garnet(n_states=50, n_actions=4, n_successors=3, rng=seed)
    # The uniform rewards rank the pairs at random.
    paying = model.rewards > np.quantile(model.rewards, 1 - PAYING_SHARE)
    return replace(model, rewards=paying.astype(float))


def ratios(model, solver, planning):
    (row,) = bound_profile(model, solver, [planning], discount=DISCOUNT)
    if row.loss < 1e-7:
        return {}
    run = Run.planned(discount=DISCOUNT, planning_discount=planning, lookahead_weight=planning)
    fit = trained(partial(solver._on_model, model), run)
    bounds = {name: row.bounds[name] for name in NAMES}
    for backups in BACKUPS:
        found = theory.certify(
            model, fit.policy, discount=DISCOUNT, fitted_values=fit.fitted_values, backups=backups
        )
        bounds[f"sandwich, backups={backups}"] = found.sandwich
    return {name: bound / row.loss for name, bound in bounds.items()}


def main():
    found = defaultdict(lambda: defaultdict(list))
    for model in map(sparse_garnet, range(MODELS)):
        for case, (solver, planning) in CASES.items():
            for name, ratio in ratios(model, solver, planning).items():
                found[name][case].append(ratio)
    print(f"| Bound | {' | '.join(CASES)} |\n|---|{'---:|' * len(CASES)}")
    for name, by_case in found.items():
        print(f"| {name} | {' | '.join(f'{np.median(by_case[case]):.2f}' for case in CASES)} |")
    print(f"| policies with a loss | {' | '.join(str(len(by_case[case])) for case in CASES)} |")
    least = min(min(each) for by_case in found.values() for each in by_case.values())
    print(f"\nThe least ratio of any bound to its loss is {least:.6f}.")


if __name__ == "__main__":
    main()
