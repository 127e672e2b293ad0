import pickle
import subprocess
import sys
import traceback

import cloudpickle
import pytest

from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.io.python_files import load_problem

SOURCE = """
from dataclasses import dataclass

import gymnasium
import shop_prices
from nearsight.core.simulator import Simulator

@dataclass
class Till:
    cash: "float"

def shop(markup=1):
    def step(state, action, rng):
        return state, Till(markup * shop_prices.price()).cash, False
    return Simulator(reset=lambda rng: 0, step=step, actions=1)

def broken():
    return len(3)

def lake():
    return gymnasium.make("FrozenLake-v1")

problem, number, pole = shop(), 3, gymnasium.make("CartPole-v1")

if __name__ == "__main__":
    raise SystemExit
"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(SOURCE)
    (tmp_path / "shop_prices.py").write_text("def price():\n    return 5\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def test_a_name_is_a_problem_or_makes_one_from_parameters():
    assert load_problem("shop.py:problem").step(0, 0, None)[1] == 5
    assert load_problem("shop.py:shop", {"markup": 3}).step(0, 0, None)[1] == 15


def test_environments_become_models_where_they_can():
    assert isinstance(load_problem("shop.py:lake"), Model)
    assert load_problem("shop.py:pole").max_steps == 500


def test_a_problem_unpickles_where_neither_its_file_nor_the_neighbours_exist(tmp_path):
    sent = cloudpickle.dumps(load_problem("shop.py:problem"))
    for file in tmp_path.glob("*.py"):
        file.unlink()
    assert "shop_prices" not in sys.modules
    assert pickle.loads(sent).step(0, 0, None)[1] == 5


def test_a_function_that_numba_cached_can_be_loaded_by_a_later_process(tmp_path):
    (tmp_path / "cached.py").write_text(
        "import numba\nfrom nearsight import Simulator\n"
        "@numba.njit(cache=True)\ndef reset(rng):\n    return 7\n"
        "problem = Simulator(reset=reset, step=reset, actions=1)"
    )
    assert load_problem("cached.py:problem").reset(0) == 7
    later = "import cached; exit(cached.reset(0))"
    assert subprocess.run([sys.executable, "-c", later], check=False).returncode == 7


def test_the_users_exception_keeps_its_own_traceback():
    with pytest.raises(TypeError) as caught:
        load_problem("shop.py:broken")
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (frame.name, frame.line) == ("broken", "return len(3)")


@pytest.mark.parametrize(
    ("spec", "parameters", "message"),
    [
        ("shop.py", {}, "as in shop.py:problem"),
        ("shop.py:", {}, "defines no ''"),
        ("shoe.py:problem", {}, "there is no file shoe.py"),
        ("shop.py:problems", {}, "defines no 'problems'; it has .*shop.*problem, pole"),
        ("shop.py:number", {}, "not int"),
        ("shop.py:problem", {"markup": 2}, "takes no parameters"),
        ("shop.py:shop", {"markdown": 2}, "'markdown'; it takes markup"),
    ],
)
def test_a_wrong_name_or_parameter_is_refused(spec, parameters, message):
    with pytest.raises(InputError, match=message):
        load_problem(spec, parameters)
