"""Steps of play per CPU second, compiled and plain, for one shop with four kinds of state."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np

import nearsight as ns

PLAIN_STEPS, COMPILED_STEPS = 20_000, 5_000_000


@dataclass(frozen=True)
class Shelf:
    stock: int
    due: int


# For each kind of state: how to make one, and how to read it.
KINDS = {
    "Tuple": (lambda stock, due: (stock, due), lambda state: state),
    "Dataclass": (lambda stock, due: Shelf(stock, due), lambda state: (state.stock, state.due)),
    "Dictionary": (
        lambda stock, due: {"stock": stock, "due": due},
        lambda state: (state["stock"], state["due"]),
    ),
    "Array": (lambda stock, due: np.array([stock, due]), lambda state: (state[0], state[1])),
}


def rate(kind, steps):
    make, read = KINDS[kind]

    def step(state, order, rng):
        stock, due = read(state)
        left = stock - rng.poisson(5)
        return make(max(left, 0) + due, order), -max(left, -9 * left), False

    def top_up(state):
        return min(max(16 - sum(read(state)), 0), 10)

    shop = ns.Simulator(reset=lambda rng: make(0, 0), step=step, actions=11)
    ns.evaluate(shop, top_up, average=True, steps=steps // 5, rng=0)
    start = time.process_time()
    ns.evaluate(shop, top_up, average=True, steps=steps, rng=0)
    return steps / (time.process_time() - start)


if __name__ == "__main__" and "plain" in sys.argv:
    print(*(rate(kind, PLAIN_STEPS) for kind in KINDS))
elif __name__ == "__main__":
    plain = subprocess.check_output(
        [sys.executable, __file__, "plain"], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}
    )
    print("| State | Plain steps/s | Compiled steps/s | Gain |\n|---|--:|--:|--:|")
    for kind, slow in zip(KINDS, map(float, plain.split()), strict=True):
        fast = rate(kind, COMPILED_STEPS)
        print(f"| {kind} | {slow:,.0f} | {fast:,.0f} | {fast / slow:.0f}× |", flush=True)
