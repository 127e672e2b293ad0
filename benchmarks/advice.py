"""How often `compare` advises a switch to a gamble, with default settings on compiled simulators.

Usage: python benchmarks/advice.py [seeds]
"""

import sys
import time

import nearsight as ns


def gamble(loss):
    """Action 1 gains 1 a step, less ``loss(rng)``. Action 0 gains nothing."""

    def step(state, action, rng):
        return state, 1.0 - loss(rng) if action else 0.0, False

    return ns.Simulator(reset=lambda rng: 0, step=step, actions=2)


# Only the last is worth taking.
LOSSES = {
    "200,000 once in 100,000 steps": lambda rng: 2e5 * (rng.random() < 1e-5),
    "2,000,000 once in a million steps": lambda rng: 2e6 * (rng.random() < 1e-6),
    "Pareto, of mean 1 and index 1.5": lambda rng: (1 + rng.pareto(1.5)) / 3,
    "20,000 once in 100,000 steps": lambda rng: 2e4 * (rng.random() < 1e-5),
}


def row(name, loss, seeds):
    world, started = gamble(loss), time.process_time()
    found = [
        ns.compare(world, lambda state: 1, lambda state: 0, discount=0.95, rng=seed)
        for seed in range(seeds)
    ]
    switches = sum(one.advice == "switch" for one in found)
    steps = sum(one.new.steps for one in found) / seeds
    seconds = (time.process_time() - started) / seeds
    return f"| {name} | {switches} of {seeds} | {steps:,.0f} | {seconds:.1f} |"


if __name__ == "__main__":
    print("| Loss | `switch` | Steps a policy | CPU seconds |\n|---|--:|--:|--:|")
    for name, loss in LOSSES.items():
        print(row(name, loss, int(sys.argv[1]) if sys.argv[1:] else 20), flush=True)
