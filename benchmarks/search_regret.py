"""The search against grids and Optuna's TPE: python benchmarks/search_regret.py [SEARCHES].

Regret is the true mean of the best planning discount less that of the one returned, in standard
deviations of a trial. The peers spend every trial on choosing; nearsight also pays for its verdict.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import optuna
from search_curves import cliff, noisy, one_peak, two_peaks
from search_problems import sampled_garnet, small_tetris, tabulated
from threadpoolctl import threadpool_limits

import nearsight as ns

TRIALS, GRID_SIZE, GARNETS = 80, 10, 8
CURVES = {"One peak": one_peak, "Two peaks": two_peaks, "Cliff": cliff}


def by_nearsight(task, rng, trials):
    found = ns.search_discount(task.run, discount=task.discount, max_trials=trials, rng=rng)
    return found.planning_discount


def from_horizon(task, share):
    """Go from 0 to the discount evenly in log(1 - planning discount), as is customary."""
    shortfall = max(1 - task.discount, 0.002)
    return task.discount * (1 - shortfall**share) / (1 - shortfall)


def by_grid(task, rng, trials, *, by_horizon=False):
    shares = np.linspace(0, 1, GRID_SIZE)
    grid = from_horizon(task, shares) if by_horizon else task.discount * shares
    seeds = rng.integers(2**32, size=trials // GRID_SIZE).tolist()
    return max(grid, key=lambda at: sum(task.run(at, seed) for seed in seeds))


def by_tpe(task, rng, trials):
    def objective(trial):
        at = from_horizon(task, trial.suggest_float("share", 0, 1))
        return task.run(at, int(rng.integers(2**32)))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=int(rng.integers(2**32)))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, n_trials=trials)
    return from_horizon(task, study.best_params["share"])


METHODS = {
    f"nearsight, {TRIALS} trials": partial(by_nearsight, trials=TRIALS),
    f"nearsight, {TRIALS // 2} trials": partial(by_nearsight, trials=TRIALS // 2),
    f"Uniform grid, {TRIALS}": partial(by_grid, trials=TRIALS),
    f"Grid by horizon, {TRIALS}": partial(by_grid, trials=TRIALS, by_horizon=True),
    f"TPE by horizon, {TRIALS}": partial(by_tpe, trials=TRIALS),
}


def regrets(sources, seed):
    """Run every method once, on a curve of one family or on one of several tables."""
    rng = np.random.default_rng(seed)
    task = noisy(sources(rng)) if callable(sources) else tabulated(*sources[seed % len(sources)])
    with threadpool_limits(1):
        return [task.regret(method(task, rng)) for method in METHODS.values()]


def main(searches=200):
    with threadpool_limits(1):
        garnets = [sampled_garnet(np.random.default_rng(seed)) for seed in range(GARNETS)]
    print(f"Mean regret ± standard error, over {searches} searches.\n")
    print(f"| Problem | {' | '.join(METHODS)} |\n|---{'|---' * len(METHODS)}|")
    with ProcessPoolExecutor() as pool:
        problems = CURVES | {"Sampled Garnets": garnets, "Tetris, 10 high": [small_tetris(pool)]}
        for name, sources in problems.items():
            found = np.array(list(pool.map(partial(regrets, sources), range(searches))))
            cells = [f"{one.mean():.3f} ± {one.std(ddof=1) / searches**0.5:.3f}" for one in found.T]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
