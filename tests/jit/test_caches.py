"""Machine code is reused only for the same inputs, and a bad cache costs only time."""

import math
import os
import runpy
import subprocess
import sys

import numba
import numpy as np
import pytest

from nearsight.jit import entries
from nearsight.jit.compiler import code_key, compiled, compiled_once
from nearsight.jit.digest import digest
from nearsight.jit.forms import COMPILED_FORMS
from nearsight.jit.kernel_cache import kernel

RATE = 2


def rate():
    return RATE


def test_a_changed_global_changes_the_answer(monkeypatch):
    def doubled():
        return 2 * rate()

    assert compiled(doubled)() == 4
    monkeypatch.setitem(globals(), "RATE", 5)
    assert compiled(doubled)() == 10


def test_the_key_sees_into_arrays_defaults_and_modules(monkeypatch):
    table = np.zeros(3)

    def read(index=0):
        return table[index] + math.tau

    seen = {code_key(read)}
    table[1] = 1
    seen.add(code_key(read))
    read.__defaults__ = (1,)
    seen.add(code_key(read))
    monkeypatch.setattr(math, "tau", 6)
    assert len(seen | {code_key(read)}) == 4


def test_keys_tell_apart_what_a_flat_list_of_parts_would_not():
    first, second = [1], [2]
    assert code_key([[1, 2], 3]) != code_key([[1, 2, 3]])
    assert code_key([first, second, first]) != code_key([first, second, second])
    assert code_key(lambda a, b: a) != code_key(lambda b, a: b)


def test_the_key_sees_the_code_of_a_kernel_that_is_called(monkeypatch):
    def key(text):
        own = numba.njit(eval(text, {"__name__": "nearsight.jit.forms"}))
        monkeypatch.setitem(COMPILED_FORMS, own, None)
        return code_key(lambda: own(1))

    assert key("lambda x: x + 1") == key("lambda x: x + 1") != key("lambda x: x + 2")


class Shop:
    TAX = 1

    def __init__(self, file):
        self.costs, self.file = {"holding": 2.0, "name": object()}, file

    @property
    def rent(self):
        return float(self.file.read_text())

    def __getattr__(self, name):
        if name != "wage":
            raise AttributeError(name)
        return self.rent / 10

    def cost(self, stock):
        return self.costs["holding"] * stock + self.rent + Shop.TAX


def test_settings_are_read_again_once_they_or_the_files_behind_them_change(write):
    shop = Shop(write("1000"))

    def costs():
        return compiled_once(lambda stock: shop.cost(stock))(5), compiled_once(lambda: shop.wage)()

    assert costs() == (1011, 100)
    shop.costs["holding"] = 4.0
    assert costs() == (1021, 100)
    write("50000")
    assert costs() == (50021, 5000)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_checksum_sees_the_cells_and_labels_of_a_table(library):
    frame = pytest.importorskip(library).DataFrame
    tables = [
        {"cost": [1, 2], "part": ["a", "b"]},
        {"cost": [1, 3], "part": ["a", "b"]},
        {"price": [1, 2], "part": ["a", "b"]},
    ]
    assert len({digest(frame(table)) for table in tables * 2}) == 3


def test_a_later_process_has_the_same_key_for_a_dataclass(write):
    text = """
from dataclasses import dataclass, field, replace
from nearsight.jit.compiler import code_key
@dataclass(frozen=True, order=True)
class State:
    wear: int = field(default=0)
print(code_key(lambda: replace(State(), wear=1)))
"""
    command = [sys.executable, write(text, "problem.py")]
    assert subprocess.check_output(command) == subprocess.check_output(command)


def test_a_loop_is_kept_and_survives_damage_and_a_folder_that_cannot_be_made(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    def tripled(number):
        return 3 * number

    assert compiled_once(tripled)(1) == 3
    (saved,) = entries.cache_folder().iterdir()
    later = compiled_once(tripled)
    assert later(2) == 6
    assert later.versions[int].metadata is None, "it was compiled, not loaded"

    saved.write_bytes(saved.read_bytes()[:-9])
    assert compiled_once(tripled)(3) == 9
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(saved))
    assert compiled_once(tripled)(4) == 12


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_kernel_mends_a_truncated_file(write, tmp_path, monkeypatch, ending):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    numba.config.reload_config()
    source = write("def add(x):\n    return x + 1", "kernels.py")

    def fresh():
        return kernel()(runpy.run_path(str(source), run_name="__main__")["add"])

    assert fresh()(1) == 2
    (saved,) = tmp_path.rglob(f"*.{ending}")
    saved.write_bytes(damaged := saved.read_bytes()[:-9])
    assert fresh()(1) == 2
    assert saved.read_bytes() != damaged


def test_a_kernel_runs_on_a_full_disk_and_without_a_folder(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", full)
    assert kernel()(lambda x: x + 1)(1) == kernel()(eval("lambda x: x + 1"))(1) == 2


SHARES_A_HELPER = """
import numpy as np
from nearsight.jit.compiler import compiled_once
from nearsight.jit.forms import COMPILED_FORMS
from nearsight.learners.actor_critic.network import Network, forward

COMPILED_FORMS[forward] = None
network, inputs = Network.random(3, 8, 2, np.random.default_rng(0)), np.ones((5, 3), np.float32)
found = compiled_once(lambda inputs, network: forward(network, inputs)[1][1])(inputs, network)
assert np.allclose(found, forward(network, inputs)[1][1])
"""


def test_saved_code_does_not_disturb_a_kernel_that_is_loaded_after_it(tmp_path):
    (script := tmp_path / "script.py").write_text(SHARES_A_HELPER)
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    for _ in range(2):
        assert subprocess.run([sys.executable, script], env=settings).returncode == 0
