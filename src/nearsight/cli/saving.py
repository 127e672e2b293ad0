"""The files that `--out` receives."""

import tempfile
from pathlib import Path

from nearsight.cli.workbook_output import WORKBOOK, wanted_workbook
from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError
from nearsight.core.notes import note
from nearsight.core.policy import Policy, TabularPolicy
from nearsight.core.problems import Problem
from nearsight.core.solver import Solver
from nearsight.io.policies.files import check_savable, save_policy
from nearsight.io.spreadsheet import write_policy_csv, write_policy_workbook

JOURNAL = "journal.jsonl"


def prepare_folder(folder: Path, problem: Problem, solver: Solver | str) -> None:
    """Find out before any training whether its results could be saved."""
    check_savable(problem, solver)
    check_writable(folder)


def check_writable(folder: Path) -> None:
    """Make the folder, and try a file in it and beside any workbook."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    for place in {folder, (wanted_workbook.get() or folder / WORKBOOK).parent}:
        try:
            with tempfile.TemporaryFile(dir=place, buffering=0) as file:
                file.write(b"0")
        except OSError as error:
            raise InputError(f"cannot write to the folder {place}: {error.strerror}") from None


def check_no_search(folder: Path) -> None:
    """A search's report must not be left beside another job's policy or result."""
    if (folder / JOURNAL).exists():
        raise InputError(f"{folder} holds the results of nearsight tune; give --out another folder")


def write_policy(folder: Path, policy: Policy, values: Floats | None, value_column: str) -> None:
    """Save the policy in each form that it has, and leave no table of an earlier one."""
    save_policy(policy, folder / "policy.json")
    workbook, stale = wanted_workbook.get(), {folder / "policy.csv", folder / WORKBOOK}
    if isinstance(policy, TabularPolicy):
        write_policy_csv(folder / "policy.csv", policy, values, value_column=value_column)
        if workbook is not None:
            write_policy_workbook(workbook, policy, values, value_column=value_column)
        stale -= {folder / "policy.csv", workbook}
    elif workbook is not None:
        note(f"the policy is no table, so {workbook} was not written")
    for path in stale:
        path.unlink(missing_ok=True)
