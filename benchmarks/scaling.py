"""Time and peak memory of `nearsight.solve` as a model grows tenfold.

Run `python benchmarks/scaling.py`; it needs about 2.5 GB. Each size runs in a process of its own.
Peak memory covers building and solving the model, less what the process held once its libraries
and kernels had loaded.
"""

import argparse
import math
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

from exact import CLOCK

import nearsight as ns
from nearsight.domains import garnet, grid, queue

FAMILIES = {
    "Garnet": lambda states: garnet(n_states=states, n_actions=10, n_successors=10),
    "grid": lambda states: grid(size=round(states**0.5)),
    "queue": lambda states: queue(n_states=states),
}


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(family, states, settings):
    ns.solve(FAMILIES[family](2000), **settings)
    idle = peak_megabytes()
    model = FAMILIES[family](states)
    seconds = math.inf
    for _ in range({10**4: 20, 10**5: 5}.get(states, 2)):
        start = CLOCK()
        status = ns.solve(model, **settings).status
        seconds = min(seconds, CLOCK() - start)
    moves = model.transitions
    matrix = (moves.data.nbytes + moves.indices.nbytes + moves.indptr.nbytes) / 1e6
    return moves.nnz, matrix, peak_megabytes() - idle, seconds, status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--average", action="store_true")
    options = parser.parse_args()
    settings = {"jobs": options.jobs, "average": options.average}
    print(
        "| Model | States | Transitions | Matrix MB | Peak MB | Peak / matrix | Seconds | Status |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for family in options.families:
        for states in (10**4, 10**5, 10**6):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                job = pool.submit(measure, family, states, settings)
                transitions, matrix, peak, seconds, status = job.result()
            print(
                f"| {family} | {states:,} | {transitions:,} | {matrix:,.0f} | {peak:,.0f} "
                f"| {peak / matrix:.2f} | {seconds:.3g} | {status} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
