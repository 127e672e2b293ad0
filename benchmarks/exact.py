"""Time `nearsight.solve` beside its peers' fastest methods.

Run `python benchmarks/exact.py`, or add `--objective total`, `average` or `horizon`. Every method
of each peer is tried once, and stopped when it is clearly slower than that peer's best so far.
Then nearsight and the remaining methods are run equally often, by turns, and the least time of each
counts. Times leave out compiling, and building each tool's model. Each answer is checked against
values that satisfy Bellman's equation, and a peer's method that is too far off does not count.
"""

import argparse
import math
import multiprocessing
import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from itertools import product
from statistics import geometric_mean

import numpy as np
from ending_families import ENDING, FURTHER, draining, thin_ice
from exact_peers import PEERS, TOLERANCE, nearsight, quantecon
from model_families import FAMILIES, SMALL, absorbing, dense, ordering, sailing
from threadpoolctl import threadpool_limits

import nearsight as ns

# On a busy machine, set this variable to compare CPU time on one thread.
CLOCK = time.thread_time if "CPU_TIME" in os.environ else time.perf_counter
TIMER = signal.ITIMER_PROF if "CPU_TIME" in os.environ else signal.ITIMER_REAL
# A method is stopped at this multiple of the best time, plus what a new process's memory costs.
_PATIENCE, _START_UP = 1.25, 0.05
# Quick models are solved more often, by every tool alike.
_REPEAT_SECONDS, _LEAST_RUNS, _MOST_RUNS = 0.3, 3, 40
_TURNS = 5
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


def _run(methods, threads, runs, limit, results):
    with threadpool_limits(threads):
        # Taking turns lets every method meet the machine's quiet and busy moments alike.
        for _ in range(0, runs, turn := math.ceil(runs / _TURNS)):
            for name, _ in product(methods, range(turn)):
                solve = methods[name](threads)
                signal.setitimer(TIMER, limit)
                start = CLOCK()
                values = solve()
                seconds = CLOCK() - start
                signal.setitimer(TIMER, 0)
                results.send((name, seconds, np.asarray(values() if callable(values) else values)))


def measure(methods, threads, runs, limit):
    """Return each method's least time and its values, from a process that can be stopped."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(methods, threads, runs, limit, sender))
    process.start()
    sender.close()
    best = dict.fromkeys(methods, (math.inf, None))
    with suppress(EOFError):
        while True:
            name, *run = receiver.recv()
            best[name] = min(best[name], run, key=lambda one: one[0])
    process.join()
    return best


def survey(methods, is_right, threads, limit):
    """Try each method once. Return the times of those that are right, and may be the fastest."""
    times = {}
    for name, method in methods.items():
        patience = _PATIENCE * min(times.values(), default=limit) + _START_UP
        seconds, values = measure({name: method}, threads, 1, min(patience, limit))[name]
        if values is not None and is_right(name, values):
            times[name] = seconds
    patience = _PATIENCE * min(times.values(), default=limit) + _START_UP
    return {name: seconds for name, seconds in times.items() if seconds <= patience}


def compare(model, objective, threads, limit):
    """Return nearsight's time, the best peer's, and that peer's method, if one was in time."""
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
    tried = survey(methods, lambda *found: error_of(*found) <= allowed, threads, limit)
    runs = int(_REPEAT_SECONDS / min(tried.values(), default=limit))
    runs = min(max(runs, _LEAST_RUNS), _MOST_RUNS)
    finalists = {"": nearsight(model, objective)} | {name: methods[name] for name in tried}
    best = measure(finalists, threads, runs, 10 * limit)
    own, values = best.pop("")
    if values is None or not error_of("", values) <= TOLERANCE:
        raise RuntimeError("nearsight's values are wrong, or it did not finish")
    times = {name: min(tried[name], seconds) for name, (seconds, _) in best.items()}
    return own, min(times.values(), default=limit), min(times, key=times.get, default=None)


def warm_up(objective):
    """Load every compiled kernel, so that the processes which are forked have them."""
    models = ordering(levels=900), ns.domains.queue(n_states=2000), sailing(40)
    models += (ns.domains.garnet(n_states=1000),)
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
    parser.add_argument("--small", action="store_true", help="use models of up to 800 states")
    parser.add_argument("--further", action="store_true", help="use eight further families")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    warm_up(options.objective)
    print("| Model | Seconds | Peer, seconds | Its method | Gain |\n|---|--:|--:|---|--:|")
    all_gains = []
    known = FAMILIES | SMALL | ENDING | FURTHER
    usual = SMALL if options.small else ENDING if options.objective == "total" else FAMILIES
    for family in options.families or (FURTHER if options.further else usual):
        model = known[family]() if family in known else ns.read_model(family)
        if options.objective != "total" and model.terminal.any():
            model = absorbing(model)  # The peers have no terminal states.
        if options.objective == "discounted" and model.discount == 1:
            model = replace(model, discount=0.999)
        own, peer, name = compare(model, options.objective, options.jobs, options.limit)
        all_gains.append(gain := peer / own)
        rest = f"{name} | {gain:.2f}×" if name else f"none in the limit | >{gain:.2f}×"
        print(f"| {family} | {own:.3g} | {peer:.3g} | {rest} |", flush=True)
    print(f"\nGeometric mean: {geometric_mean(all_gains):.2f}×")


if __name__ == "__main__":
    main()
