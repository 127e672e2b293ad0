"""Every name, flag and JSON key that a released manual shows keeps working.

The record lists them. Add a line to it when a release documents something new.
"""

import inspect
import json
from dataclasses import fields, is_dataclass
from pathlib import Path

from typer.main import get_command
from typer.testing import CliRunner

import nearsight as ns
from nearsight.cli import app
from nearsight.core.results import Candidate, Coverage, Trial

RECORD = Path(__file__).parent / "fixtures" / "public_surface.txt"
EXAMPLES = Path(__file__).parents[1] / "examples"
JSON_COMMANDS = {
    "solve model": ["solve", "queue"],
    "solve log": ["solve", str(EXAMPLES / "machine_log.csv"), "--discount", "0.9"],
    "tune": ["tune", "queue", "--planning-discount", "0.5"],
    "explain": ["explain", "chain-walk"],
    "compare": [
        "compare",
        str(EXAMPLES / "maintenance.xlsx"),
        *("--average", "--minimize"),
        *("--policy", str(EXAMPLES / "maintenance_today.csv")),
        *("--current", str(EXAMPLES / "maintenance_today.csv")),
    ],
    "evaluate": [
        "evaluate",
        str(EXAMPLES / "maintenance.xlsx"),
        *("--average", "--minimize"),
        *("--policy", str(EXAMPLES / "maintenance_today.csv")),
    ],
    "bounds": ["bounds", "--discount", "0.9", "--epsilon", "0.01", "--max-reward", "10"],
    "bounds model": ["bounds", "chain-walk", "--features", "poly:1", "--planning-discount", "0.5"],
    "bounds errors": ["bounds", "chain-walk", "--features", "poly:1", "--errors"],
}
KEYED_BY_STATE = {"policy", "values", "estimated_values"}
# Users get these from nearsight, and do not construct them.
RETURNED = (
    *(ns.Model, ns.Log, ns.Score, ns.Solution, ns.Tuning, Candidate, Trial, Coverage),
    *(ns.Comparison, ns.Explanation, ns.Polishing),
)


def parameters(name, function):
    yield name
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if one.kind is one.KEYWORD_ONLY else f"position {position}"
        if not one.name.startswith("_"):
            need = "required" if one.default is one.empty else "optional"
            yield f"{name}({one.name}): {place}, {need}"


def python_surface():
    for module in (ns, ns.domains, ns.theory):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_called = inspect.isfunction(value) or (is_dataclass(value) and value not in RETURNED)
            yield from parameters(path, value) if is_called else [path]
    makers = ns.Model.from_arrays, ns.Model.from_function, ns.Model.from_simulator
    for method in (*makers, ns.Policy.action, ns.Policy.actions, ns.Explanation.to_frame):
        yield from parameters(f"nearsight.{method.__qualname__}", method)
    for kind in RETURNED[2:]:
        names = [*(field.name for field in fields(kind)), *dir(kind)]
        yield from (f"{kind.__name__}.{name}" for name in names)


def keys(path, value):
    if isinstance(value, list):
        for item in value:
            yield from keys(path, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from () if key in KEYED_BY_STATE else keys(f"{path}.{key}", item)


def command_surface():
    for name, command in get_command(app).commands.items():
        flags = (flag for option in command.params for flag in option.opts)
        yield from (f"nearsight {name} {flag}" for flag in flags if flag.startswith("--"))
    for name, words in JSON_COMMANDS.items():
        printed = CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False).stdout
        yield from keys(f"JSON of {name}", json.loads(printed))


def test_what_was_released_is_still_there():
    found = {*python_surface(), *command_surface()}
    # An argument that was required may become optional.
    found |= {line.replace(", optional", ", required") for line in found}
    assert set(RECORD.read_text().splitlines()) - found == set()
