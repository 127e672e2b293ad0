"""What every command does with its flags: open what they name, and deliver the result."""

from __future__ import annotations

import json
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nearsight.cli import records, terminal
from nearsight.cli.options import (
    ObjectiveFlags,
    ProblemFlags,
    ReportFlags,
    Request,
    RunFlags,
    SolverFlags,
    given,
)
from nearsight.core.aliases import Progress
from nearsight.core.errors import InputError
from nearsight.core.notes import collected_notes, merged_notes, note
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy
from nearsight.core.problems import Problem
from nearsight.core.solver import Solver
from nearsight.report.sections import Section

if TYPE_CHECKING:
    from nearsight.cli.outputs import OutputFolder, Writer

# Stands among a command's files for the JSON object that --json prints.
RECORD: Any = object()
JOURNAL = "journal.jsonl"


@dataclass
class Session:
    """A running command. What it emits is printed when it ends, once stdout is its own again."""

    run: RunFlags
    progress: Progress
    notes: list[str]
    folder: OutputFolder | None
    shown: str | list[Section] = ""

    def call(self, verb: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
        """Call a verb with the seed and the progress bar, and add the notes from opening files."""
        usual = {"rng": self.run.seed, "jobs": self.run.jobs, "progress": self.progress}
        found = verb(*arguments, **usual | settings)
        if not hasattr(found, "notes"):
            return found
        return replace(found, notes=merged_notes(self.notes, found.notes))

    def emit(
        self,
        record: Callable[[], Mapping[str, Any]],
        sections: Callable[[], Iterable[Section]],
        files: Mapping[Any, Writer | None],
    ) -> None:
        """Save the files in order, and show the record or the sections. Each is made only if used.

        A file whose writer is None has no place in this result, so an earlier one is removed.
        """
        text = cache(lambda: records.json_text(record()))

        def write_record(path: Path) -> None:
            path.write_text(text() + "\n", encoding="utf-8")

        if self.folder:
            for name, writer in files.items():
                self.folder.save(name, write_record if writer is RECORD else writer)
        if self.run.json:
            self.shown = text()
        else:
            saved = [f"Saved in {self.folder.path}"] if self.folder and files else []
            self.shown = [*sections(), Section("saved", "", saved)]


@contextmanager
def started(
    run: RunFlags, *, reads: Iterable[Any], writes: Iterable[Any], removes: Iterable[str] = ()
) -> Iterator[Session]:
    """Check that `--out` can take the files that the command `writes`, and then show progress.

    `reads` holds the command's other flags and groups of flags. No file that they name is changed.
    """
    folder = None
    if run.out:
        from nearsight.cli.outputs import OutputFolder

        folder = OutputFolder(run.out, writes, removes, named_files(reads))
    with terminal.working() as progress, collected_notes() as notes:
        yield (session := Session(run, progress, notes, folder))
    print(session.shown if isinstance(session.shown, str) else terminal.text_of(session.shown))


def check_no_search(folder: Path | None) -> None:
    """A search's report must not be left beside another job's result."""
    if folder and (folder / JOURNAL).exists():
        raise InputError(f"{folder} holds the results of nearsight tune; give --out another folder")


def page(name: str, flags: ReportFlags, sections: Callable[[], Iterable[Section]]) -> Writer:
    """Return the writer of a page about the problem `name`."""

    def write(path: Path) -> None:
        from nearsight.report.html import write_page

        command = shlex.join(["nearsight", *sys.argv[1:]])
        write_page(sections(), path, title=flags.title or Path(name).name, command=command)

    return write


def named_files(flags: Iterable[Any]) -> Iterator[Path]:
    for value in flags:
        if isinstance(value, RunFlags):
            continue
        if is_dataclass(value):
            yield from named_files(vars(value).values())
        elif isinstance(value, str | Path):
            path = Path(re.sub(r"(?<=\.py):\w+$", "", str(value)))
            yield from (path, path / "policy.json")


def open_problem(name: str, flags: ProblemFlags) -> Problem:
    """Read a file, run a user's code, or make a Gymnasium or built-in problem."""
    problem = _named_problem(name, flags)
    if not flags.exact and flags.max_states is None:
        return problem
    from nearsight.io.python_files import enumerated

    return enumerated(problem, exact=flags.exact, max_states=flags.max_states)


def _named_problem(name: str, flags: ProblemFlags) -> Problem:
    parameters = {key: parsed(text) for key, text in pairs("--set", flags.parameters).items()}
    reading = given(replace(flags, parameters=None, max_states=None))
    del reading["exact"]
    is_code = name.startswith("gym:") or name.endswith(".py") or ".py:" in name
    if not is_code and (Path(name).suffix or Path(name).is_file()):
        if parameters:
            raise InputError(f"--set is for built-in problems and code, and {name} is a file")
        from nearsight.io.problem_files import read_problem

        return read_problem(
            name, columns=pairs("--column", reading.pop("column", None)) or None, **reading
        )
    kind = reading.pop("kind", None) if name.startswith("gym:") else None
    for key in reading:
        raise InputError(f"--{key.replace('_', '-')} is for table files, and {name} is not one")
    if name.startswith("gym:"):
        from nearsight.environments.reading import make_env, read_environment

        return read_environment(make_env(name.removeprefix("gym:"), parameters), kind=kind)
    from nearsight.io.python_files import load_problem, made_with

    if is_code:
        return load_problem(name, parameters)
    from nearsight import domains

    if (function := name.lower().replace("-", "_")) not in domains.__all__:
        advice = f"the built-in ones are {', '.join(domains.__all__).replace('_', '-')}"
        if re.search(r"-v\d+$", name):
            advice = f"for a Gymnasium environment, give gym:{name}"
        raise InputError(f"there is no file or built-in problem {name!r}; {advice}")
    return made_with(name, getattr(domains, function), parameters)


def open_policy(name: str | None, problem: Problem, flags: ProblemFlags) -> Any:
    """Read a saved policy, a folder of results or a table, or run ``file.py:function``."""
    if name is None:
        return None
    from nearsight.api.given_policies import read_listed_policy, read_policy
    from nearsight.io.python_files import LISTED_FROM, load_name

    if name.endswith(".py"):
        raise InputError(f"name the policy's function in the file, as in {name}:rule")
    if ".py:" in name:
        return load_name(name)
    if flags.exact and problem in LISTED_FROM:
        return read_listed_policy(Path(name), problem, LISTED_FROM[problem])
    return read_policy(Path(name), problem, pairs("--column", flags.column))


def objective_arguments(flags: ObjectiveFlags) -> dict[str, Any]:
    if ".py:" not in (flags.final_rewards or ""):
        return vars(flags)
    from nearsight.io.python_files import load_name

    return vars(flags) | {"final_rewards": load_name(str(flags.final_rewards))}


def open_request(request: Request) -> tuple[Problem, dict[str, Any]]:
    """Return the problem, and the arguments that `solve` and `tune` share."""
    problem = open_problem(request.name, request.problem)
    opened = {
        "solver": choose_solver(problem, request.solver),
        "current": open_policy(request.planning.current, problem, request.problem),
    }
    return problem, objective_arguments(request.objective) | given(request.planning) | opened


def open_weights(
    path: Path, problem: Problem, features: str | None, weight: float | None, objective: Objective
) -> Policy:
    """Return the policy that looks ahead on the features with the weights in a file."""
    from nearsight.api.settings import checked_lookahead_weight, opened_task
    from nearsight.io.vector_files import read_weights

    task = opened_task(problem, objective)
    weight = checked_lookahead_weight(task, weight)
    return task.greedy_policy(
        read_features(features),
        read_weights(path) * (-1 if objective.minimize else 1),
        objective.discount if weight is None else weight,
    )


def cluster(scheduler: str | None) -> AbstractContextManager[Any]:
    """Give the executor of a Dask cluster, or None."""
    from nearsight.search.cluster import dask_executor

    return nullcontext() if scheduler is None else dask_executor(scheduler)


def choose_solver(problem: Problem, flags: SolverFlags) -> Solver | None:
    """Build the solver that the flags describe. None leaves the choice to the problem."""
    from nearsight.api.settings import named_solver

    if flags == SolverFlags():
        return None
    settings = given(flags)
    method = settings.pop("method")
    if method.lower() == "auto" and "trace_decay" in settings:
        method = "lambda-policy-iteration"
    solver: Any = named_solver(problem, method, has_features="features" in settings)
    known, budgets = {field.name for field in fields(solver)}, {"episodes", "steps"}
    for name in sorted(settings.keys() - known):
        if name in budgets and "iterations" in known:
            note(f"--{name} is not used, because {solver._name} decides how much to play")
            del settings[name]
            continue
        raise InputError(
            f"--{name.replace('trace_decay', 'lambda')} is not a setting of the {solver._name} "
            "solver; leave it out, or choose another solver with --method or --features"
        )
    if "features" in settings:
        settings["features"] = read_features(settings["features"])
    # A budget in either unit replaces the problem's own.
    return replace(
        solver, **dict.fromkeys(budgets & known if budgets & settings.keys() else ()) | settings
    )


def read_features(spec: str | None) -> Any:
    """Read a table of features if `spec` names a file. Solvers understand the other specs."""
    if spec is None or not (Path(spec).is_file() or Path(spec).suffix[1:].isalpha()):
        return spec
    from nearsight.io.vector_files import read_feature_table

    return read_feature_table(spec)


def pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"{flag} takes two parts joined by =, got {text!r}")
    return dict(text.split("=", 1) for text in texts or ())


def parsed(text: str) -> Any:
    """Read numbers, lists and truth values as such, and anything else as text."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
