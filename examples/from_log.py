"""Choose a planning discount and a policy from recorded transitions alone.

`machine_log.csv` holds a year of each of 24 machines, month by month. It was drawn from
`machine.csv`, so for once the held-out estimate can be set beside the truth.
"""

from pathlib import Path

import nearsight as ns

FOLDER = Path(__file__).parent
DISCOUNT = 0.95


def main():
    found = ns.tune(ns.read_log(FOLDER / "machine_log.csv"), discount=DISCOUNT, rng=0)
    print(f"Verdict: {found.verdict}. Plan at {found.planning_discount}: {dict(found.policy)}")
    print(f"Pairs seen: {found.coverage.pairs} of {found.coverage.possible_pairs}")
    print(f"Held-out estimate: {found.score.mean:.0f} ± {found.score.stderr:.0f}")

    truth = ns.read_model(FOLDER / "machine.csv", start="new")
    earned = ns.evaluate(truth, found.policy, discount=DISCOUNT).mean
    best = ns.solve(truth, discount=DISCOUNT).score.mean
    print(f"True return: {earned:.0f}, of a possible {best:.0f}")
    return earned / best


if __name__ == "__main__":
    main()
