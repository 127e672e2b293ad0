"""Steps of learning per CPU second, compiled and plain, on the same simulator definitions."""

import time
from pathlib import Path

import numpy as np

from nearsight.core.streams import Budget, GreedyPlay
from nearsight.domains import inventory
from nearsight.io.python_files import load_problem
from nearsight.learners.features.binding import bind_features, count_features
from nearsight.simulation.greedy import greedy_streams
from nearsight.simulation.rollouts import play

FISHERY = load_problem(f"{Path(__file__).parents[1] / 'examples' / 'fishery.py'}:problem")
CASES = {
    "fishery, sampled lookahead": (FISHERY, None),
    "fishery, `poly:2`": (FISHERY, "poly:2"),
    "inventory, exact lookahead": (inventory(), None),
}
PLAIN_STEPS, COMPILED_STEPS, REPEATS = 1000, 30_000, 3


def learn(streams, steps):
    return play(streams, Budget(steps=steps), discount=0.99, seed=0, error_decay=0.0)


def timed(task):
    start = time.process_time()
    result = task()
    return time.process_time() - start, result


def rate(streams, steps):
    return steps / min(timed(lambda: learn(streams, steps))[0] for _ in range(REPEATS))


def row(name, simulator, features):
    _, feature_set = bind_features(simulator, features)
    how = GreedyPlay(
        weights=np.sin(np.arange(count_features(simulator, feature_set))),
        lookahead_weight=0.9,
        max_steps=simulator.max_steps,
        planning_discount=0.9,
        exploration=0.1,
    )
    plain = greedy_streams(simulator, feature_set, how, compiled=False)
    compiling, fast = timed(lambda: greedy_streams(simulator, feature_set, how))
    same = np.allclose(*(learn(streams, PLAIN_STEPS).moments for streams in (plain, fast)))
    slow, quick = rate(plain, PLAIN_STEPS), rate(fast, COMPILED_STEPS)
    return (
        f"| {name} | {slow:,.0f} | {quick:,.0f} | {quick / slow:.0f}× | {compiling:.1f} "
        f"| {'yes' if same else 'no'} |"
    )


if __name__ == "__main__":
    print("| Simulator | Plain steps/s | Compiled steps/s | Gain | Compiling, s | Same result |")
    print("|---|--:|--:|--:|--:|---|")
    for name, case in CASES.items():
        print(row(name, *case), flush=True)
