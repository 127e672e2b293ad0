"""Time `nearsight.solve` beside its peers' fastest methods, on one thread and on two.

Run `python benchmarks/exact.py`, or add `--objective total`, `average` or `horizon`. Every method
of each peer is tried once, and stopped when it is clearly slower than that peer's best so far.
Then nearsight and the remaining methods are run equally often, and the least time of each counts.
Times leave out compiling, and building each tool's model. Each answer is checked against values
that satisfy Bellman's equation, and a peer's method that is too far from them does not count.
"""

import argparse
import math
import multiprocessing
import os
import signal
import time
from statistics import geometric_mean

import numpy as np
from ending_families import ENDING, draining, thin_ice
from exact_peers import PEERS, TOLERANCE, nearsight, quantecon
from model_families import FAMILIES, SMALL, dense, ordering, sailing
from threadpoolctl import threadpool_limits

import nearsight as ns

THREADS = (1, 2)
# On a busy machine, set this variable. Only the figures for one thread then mean anything.
CLOCK = time.process_time if "CPU_TIME" in os.environ else time.perf_counter
TIMER, ALARM = (
    (signal.ITIMER_PROF, signal.SIGPROF)
    if "CPU_TIME" in os.environ
    else (signal.ITIMER_REAL, signal.SIGALRM)
)
# A method is stopped at this multiple of the best time, plus what a new process's memory costs.
_PATIENCE, _START_UP = 1.25, 0.05
# Quick models are solved more often, by every tool alike.
_REPEAT_SECONDS, _LEAST_RUNS, _MOST_RUNS = 0.6, 2, 8
# Peers whose tolerance is no proven bound are allowed this much error, or this share.
_PEER_ERROR = 10 * TOLERANCE


def backup(model, values, discount):
    backups = model.rewards + discount * (model.transitions @ values)
    best = np.zeros(model.n_states)
    best[~model.terminal] = np.maximum.reduceat(backups, model.first_row[:-1][~model.terminal])
    return best


def reference(model, objective):
    """Return values that are checked here, without nearsight's own proof."""
    if objective == "horizon":
        return next(iter(quantecon(model, objective).values()))(1)()
    if objective == "average":
        found = ns.solve(model, average=True)
        residual = backup(model, found.relative_values, 1) - found.relative_values - found.values
        allowed = TOLERANCE
    elif objective == "total":
        found = ns.solve(model, discount=1)
        residual, allowed = backup(model, found.values, 1) - found.values, TOLERANCE
    else:
        found = ns.solve(model, tolerance=TOLERANCE / 100)
        residual = backup(model, found.values, model.discount) - found.values
        allowed = (1 - model.discount) * TOLERANCE / 5 + 1e-15 * np.abs(found.values).max()
    if np.abs(residual).max() > allowed:
        raise RuntimeError("the reference values do not satisfy Bellman's equation")
    return found.values


def _run(method, threads, runs, limit, results):
    with threadpool_limits(threads):
        for _ in range(runs):
            solve = method(threads)
            signal.setitimer(TIMER, limit)
            start = CLOCK()
            values = solve()
            seconds = CLOCK() - start
            signal.setitimer(TIMER, 0)
            results.send((seconds, np.asarray(values() if callable(values) else values)))


def measure(method, threads, runs, limit):
    """Return the least time and its values, from a process that can be stopped in any library."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(method, threads, runs, limit, sender))
    process.start()
    sender.close()
    done = [(math.inf, None)]
    try:
        while True:
            done.append(receiver.recv())
    except EOFError:
        process.join()
    if process.exitcode not in (0, -ALARM):
        raise RuntimeError(f"a run failed with exit code {process.exitcode}")
    return min(done, key=lambda run: run[0])


def survey(methods, is_right, limit):
    """Try each method once. Return the times of those that are right, and may be the fastest."""
    times = {}
    for name, method in methods.items():
        patience = _PATIENCE * min(times.values(), default=limit) + _START_UP
        seconds, values = measure(method, 1, 1, min(patience, limit))
        if values is not None and is_right(name, values):
            times[name] = seconds
    patience = _PATIENCE * min(times.values(), default=limit) + _START_UP
    return {name: seconds for name, seconds in times.items() if seconds <= patience}


def compare(model, objective, limit):
    """Return nearsight's times, the best peer's, and that peer's method. None passed the limit."""
    expected = reference(model, objective)

    def error_of(name, values):
        if name.startswith("mdpsolver"):
            # It returns relative values, from which one backup gives the gain.
            values = backup(model, values, 1) - values
        return np.abs(values - expected).max()

    methods = {
        name: run for peer in PEERS[objective] for name, run in peer(model, objective).items()
    }
    allowed = _PEER_ERROR * max(1, np.abs(expected).max())
    tried = survey(methods, lambda *found: error_of(*found) <= allowed, limit)
    runs = int(_REPEAT_SECONDS / min(tried.values(), default=limit))
    runs = min(max(runs, _LEAST_RUNS), _MOST_RUNS)
    own = [measure(nearsight(model, objective), threads, runs, 10 * limit) for threads in THREADS]
    if not all(values is not None and error_of("", values) <= TOLERANCE for _, values in own):
        raise RuntimeError("nearsight's values are wrong, or it did not finish")
    times = {
        name: min(first, measure(methods[name], 1, runs - 1, limit)[0])
        for name, first in tried.items()
    }
    # The other methods use one thread.
    parallel = [name for name in tried if name.startswith(("dense", "mdpsolver"))]
    on_two = [measure(methods[name], 2, runs, limit)[0] for name in parallel]
    peer = [min([limit, *times.values(), *more]) for more in ([], on_two)]
    return [seconds for seconds, _ in own], peer, min(times, key=times.get, default=None)


def warm_up(objective):
    """Load every compiled kernel, so that the processes which are forked have them."""
    models = ordering(levels=900), ns.domains.queue(n_states=2000), sailing(40)
    for model in (thin_ice(40), draining(40)) if objective == "total" else models:
        nearsight(model, objective)(1)()
    if quantecon in PEERS[objective]:
        for method in quantecon(dense(30), objective).values():
            method(1)()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objective", choices=PEERS, default="discounted")
    parser.add_argument("--families", nargs="+", help="their names, or files of models")
    parser.add_argument("--limit", type=float, default=6, help="seconds allowed for a peer's run")
    options = parser.parse_args()
    warm_up(options.objective)
    print("| Model | Seconds | On two threads | Peer, seconds | Its method | Gain | On two |")
    print("|---|--:|--:|--:|---|--:|--:|")
    all_gains = []
    known = FAMILIES | SMALL | ENDING
    for family in options.families or (ENDING if options.objective == "total" else FAMILIES):
        model = known[family]() if family in known else ns.read_model(family)
        own, peer, name = compare(model, options.objective, options.limit)
        all_gains.append(gains := np.divide(peer, own))
        cells = [f"{seconds:.3g}" for seconds in (*own, peer[0])] + [name or "none in the limit"]
        cells += [f"{'' if name else '>'}{gain:.1f}×" for gain in gains]
        print(f"| {family} | {' | '.join(cells)} |", flush=True)
    means = map(geometric_mean, zip(*all_gains, strict=True))
    print("\nGeometric mean: {:.1f}× on one thread, {:.1f}× on two".format(*means))


if __name__ == "__main__":
    main()
