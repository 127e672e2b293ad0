"""The wait for the README's example as a whole process, beside version 1.1 from this clone.

Each side runs from a fresh copy of its source with an empty cache, and then again. With `--plain`,
the same shop draws its demand from SciPy, so that it cannot be compiled, and has a minute.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
VERSIONS = {"1.1": "fc8d84e", "now": "HEAD"}


def example(*, plain):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    if not plain:
        return code
    code = code.replace("rng.poisson(5)", "stats.poisson.rvs(5, random_state=rng)")
    return "from scipy import stats\n" + code.replace("rng=0", "rng=0, max_seconds=60")


def runs(commit, code, count):
    """Yield the seconds that each run takes, and what it prints."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        Path(folder, "example.py").write_text(code)
        settings = os.environ | {"PYTHONPATH": f"{folder}/src", "XDG_CACHE_HOME": folder}
        for _ in range(count):
            began = time.perf_counter()
            printed = subprocess.check_output(
                [sys.executable, "example.py"], cwd=folder, env=settings, text=True
            )
            yield time.perf_counter() - began, printed.strip()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("versions", nargs="*", default=list(VERSIONS))
    given = parser.parse_args()
    print("| Version | Run | Seconds | Result |\n|---|--:|--:|---|")
    for name in given.versions:
        timings = runs(VERSIONS[name], example(plain=given.plain), 1 if given.plain else 3)
        for number, (seconds, printed) in enumerate(timings, 1):
            print(f"| {name} | {number} | {seconds:.1f} | {printed} |", flush=True)
