from pathlib import Path

import pytest

import nearsight as ns
from nearsight.io.python_files import load_problem

EXAMPLE = Path(__file__).parents[2] / "examples" / "fishery.py"


@pytest.mark.slow
def test_the_example_compiles_and_needs_a_lower_discount_or_an_early_iterate(caplog):
    problem = load_problem(f"{EXAMPLE}:problem")
    ns.check_simulator(problem)
    settings = {"solver": ns.FittedValueIteration(iterations=20), "eval_episodes": 20, "rng": 0}
    near, far = (ns.solve(problem, planning_discount=d, **settings) for d in (0.75, 0.99))
    assert sum(near.learning_curve[-5:]) > 1.05 * sum(far.learning_curve[-5:])
    assert far.score.mean > 0.97 * near.score.mean
    assert far.earlier_iterate < 10
    assert "plain Python" not in caplog.text
