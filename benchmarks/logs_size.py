"""Time and peak memory of tuning from a large log of labelled states, reading included.

Run `python benchmarks/logs_size.py [ROWS]`; it writes about 500 MB of temporary files.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

import nearsight as ns

EPISODE_STEPS = 50
# Skewed, so that some pairs are rare and `min_count` has to be searched too.
ACTION_CHANCES = (0.6, 0.3, 0.09, 0.01)


def write_log(path, n_rows, n_states, n_successors):
    rng = np.random.default_rng(0)
    pairs = (n_states, len(ACTION_CHANCES))
    successors, rewards = rng.integers(n_states, size=(*pairs, n_successors)), rng.random(pairs)
    shape = (n_rows // EPISODE_STEPS, EPISODE_STEPS)
    actions = rng.choice(len(ACTION_CHANCES), shape, p=ACTION_CHANCES)
    states = rng.integers(n_states, size=(shape[0], EPISODE_STEPS + 1))
    for step in range(EPISODE_STEPS):
        outcomes = rng.integers(n_successors, size=shape[0])
        states[:, step + 1] = successors[states[:, step], actions[:, step], outcomes]
    origins, actions = states[:, :-1].ravel(), actions.ravel()
    labels = pl.Series([f"ward-{number}" for number in range(n_states)])
    table = {
        "episode": np.arange(actions.size) // EPISODE_STEPS,
        "state": labels.gather(origins),
        "action": pl.Series(["wait", "test", "treat", "operate"]).gather(actions),
        "reward": rng.normal(rewards[origins, actions]).round(3),
        "next_state": labels.gather(states[:, 1:].ravel()),
    }
    pl.DataFrame(table).write_csv(path)


def tune_file(path):
    started = time.perf_counter()
    found = ns.tune(ns.read_log(path), discount=0.99, rng=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / (2**30 if sys.platform == "darwin" else 2**20)
    seconds = time.perf_counter() - started
    return f"{len(found.trials)} | {seconds:.0f} | {time.process_time():.0f} | {gigabytes:.2f}"


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(n_rows):
    print("| Rows | States | Successors of a pair | Candidates | Seconds | CPU seconds | Peak GB |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.csv"
        for n_states, n_successors in ((10_000, 20), (100_000, 20)):
            in_own_process(write_log, path, n_rows, n_states, n_successors)
            measured = in_own_process(tune_file, path)
            print(f"| {n_rows:,} | {n_states:,} | {n_successors} | {measured} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10**7)
