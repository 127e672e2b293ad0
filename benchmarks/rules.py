"""What a tree of eight leaves gives up: against a learned policy, or a listed model's optimum."""

import argparse
from itertools import chain

from further_problems import DEVELOPMENT, HELD_ASIDE
from operations_problems import EXAMPLES, criss_cross, lost_sales

import nearsight as ns
from nearsight.io.python_files import load_problem


def cases():
    """Yield each name, and a function that returns the problem and its objective."""
    for case in chain(lost_sales(4), criss_cross()):
        yield case.name, lambda case=case: (case.simulator, {"average": True})
    yield "dual_sourcing", lambda: (load_problem(f"{EXAMPLES / 'dual_sourcing.py'}:problem"), {})
    for problem in (*DEVELOPMENT, *HELD_ASIDE):
        yield problem.__name__, lambda problem=problem: listed(*problem())


def listed(simulator, objective):
    return ns.Model.from_simulator(simulator), objective


def row(name, problem, objective):
    small = ns.simplify(problem, ns.solve(problem, **objective, rng=0), rng=0)
    loss, doubt = 0.0 - small.improvement.mean, 2 * (small.improvement.stderr or 0)
    size = abs(small.current.mean)
    return (
        f"| {name} | {small.policy.leaves} | {loss / size:.2%} ± {doubt / size:.2%} "
        f"| {'yes' if small.warning else 'no'} |"
    )


if __name__ == "__main__":
    problems = dict(cases())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(problems))
    print("| Problem | Leaves | Gives up | Warns |\n|---|--:|--:|---|")
    for name in parser.parse_args().names:
        print(row(name, *problems[name]()), flush=True)
