"""The flags that several commands share, in groups that a command takes whole.

The first line of a group's docstring is its heading in --help.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from nearsight.core.errors import InputError


def flag(text: str, metavar: str | None = None, *names: str) -> Any:
    """Describe a flag. The metavar X stands for a number that need not be whole."""
    parser = _number if metavar == "X" else None
    return typer.Option(*names, help=text, metavar=metavar, show_default=False, parser=parser)


def switch(name: str, text: str) -> Any:
    return flag(text, None, name)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise typer.BadParameter(f"write a number such as 0.95, not {text!r}") from None


PROBLEM = typer.Argument(
    metavar="PROBLEM",
    help="A file that holds a model or a log, file.py:name, gym:ENV-ID, or a built-in problem: "
    "tetris, blackjack, chain-walk, garnet, grid, inventory or queue.",
)
POLICY_FORMS = "Give a saved policy, a folder of results, a table, or file.py:function."
ProblemName = Annotated[str, PROBLEM]
Discount = Annotated[float | None, flag("Judge by the return at this discount, as in 0.95.", "X")]
Minimize = Annotated[bool, switch("--minimize", "The numbers in the model or log are costs.")]
PlanningDiscount = Annotated[
    float | None, flag("The discount to plan with. By default it is the true discount.", "X")
]
LookaheadWeight = Annotated[
    float | None,
    flag("Choose actions by reward + X * next value. By default X is the planning discount.", "X"),
]
FeatureSpec = Annotated[
    str | None,
    flag(
        "The features to fit values with: poly:DEGREE, bins:COUNT, radial:COUNT, tiles:COUNT, "
        "onehot, a table file, or one of the problem's own sets, such as bertsekas.",
        "SPEC",
    ),
]
Current = Annotated[
    str | None, flag(f"The policy in use today, to compare with. {POLICY_FORMS}", "POLICY")
]
Scheduler = Annotated[str | None, flag("Run the trials on this Dask cluster.", "ADDRESS")]


@dataclass(frozen=True)
class ObjectiveFlags:
    """Objective."""

    discount: Discount = None
    average: Annotated[bool, switch("--average", "Judge by the long-run reward per step.")] = False
    horizon: Annotated[int | None, flag("Judge by the total of the first N steps.", "N")] = None
    final_rewards: Annotated[
        str | None,
        flag(
            "What each state pays at the end of the horizon: a table or file.py:function.", "FILE"
        ),
    ] = None
    minimize: Minimize = False


@dataclass(frozen=True)
class LimitFlags:
    """Limits."""

    at_least: Annotated[
        list[str] | None,
        flag(
            "Keep a measure at or above X, as in sold/demand=0.95. Several values of X draw the "
            "trade-off. Repeatable.",
            "NAME=X,Y,...",
        ),
    ] = None
    at_most: Annotated[
        list[str] | None, flag("Keep a measure at or below X. Repeatable.", "NAME=X,Y,...")
    ] = None


@dataclass(frozen=True)
class PlanningFlags:
    """Planning.

    These go to `solve` and `tune` by name.
    """

    current: Current = None
    lookahead_weight: LookaheadWeight = None
    iterate: Annotated[
        str | None, flag("Which iteration's policy to return. The default is best.", "best|last")
    ] = None
    tolerance: Annotated[
        float | None,
        flag(
            "The most that an exact solver may lose in any state. The default is 1e-6, adjusted "
            "for very small or large values.",
            "X",
        ),
    ] = None
    min_count: Annotated[
        int | None, flag("In a log, avoid actions tried fewer than N times in a state.", "N")
    ] = None
    count_penalty: Annotated[
        float | None,
        flag(
            "In a log, how much to distrust rarely tried actions. One tried once is valued X "
            "standard deviations lower. By default solve uses 0, and tune searches for it.",
            "X",
        ),
    ] = None
    polish: Annotated[
        bool, switch("--polish", "After learning, search directly for better weights.")
    ] = False
    max_seconds: Annotated[float | None, flag("The time allowed for the whole job.", "X")] = None
    eval_episodes: Annotated[int | None, flag("How many episodes to score on.", "N")] = None
    eval_steps: Annotated[int | None, flag("How many steps to score on.", "N")] = None


@dataclass(frozen=True)
class SolverFlags:
    """Solver."""

    method: Annotated[
        str,
        flag(
            "The solver: auto (the default), value-iteration, gauss-seidel, policy-iteration, "
            "modified-policy-iteration, fitted-value-iteration, lambda-policy-iteration, lspi, "
            "fitted-q-iteration, neural-policy-iteration, actor-critic, counted-model or "
            "approximate-lp.",
            "NAME",
        ),
    ] = "auto"
    features: FeatureSpec = None
    trace_decay: Annotated[
        float | None, flag("Use λ-policy iteration with this λ, from 0 to 1.", "X", "--lambda")
    ] = None
    iterations: Annotated[int | None, flag("How many iterations a learner runs.", "N")] = None
    episodes: Annotated[int | None, flag("How many episodes it plays in each.", "N")] = None
    steps: Annotated[int | None, flag("How many steps it plays in each.", "N")] = None


@dataclass(frozen=True)
class ScoringFlags:
    """Scoring.

    These go to `evaluate` and `compare` by name.
    """

    episodes: Annotated[int | None, flag("How many episodes to play in all.", "N")] = None
    steps: Annotated[int | None, flag("How many steps to play in all.", "N")] = None


@dataclass(frozen=True)
class PlayedFlags:
    """The policy to score."""

    policy: Annotated[str | None, flag(f"The policy. {POLICY_FORMS}", "POLICY")] = None
    weights: Annotated[
        Path | None, flag("Or the weights of features, one number to a line.", "FILE")
    ] = None
    features: FeatureSpec = None
    lookahead_weight: LookaheadWeight = None


@dataclass(frozen=True)
class ProblemFlags:
    """Reading the problem.

    Those after `column` go to its reader by name.
    """

    parameters: Annotated[
        list[str] | None, flag("Set a parameter of the problem. Repeatable.", "KEY=VALUE", "--set")
    ] = None
    exact: Annotated[
        bool, switch("--exact", "List a simulator's states, and treat it as a model.")
    ] = False
    max_states: Annotated[
        int | None, flag("The most states that --exact lists. The default is 2,000,000.", "N")
    ] = None
    measures: Annotated[
        list[str] | None,
        flag(
            "Score this column of a model too, or a ratio such as sold/demand. Repeatable.",
            "NAME",
            "--measure",
        ),
    ] = None
    column: Annotated[
        list[str] | None, flag("Name a table's column, as in state=from. Repeatable.", "ROLE=NAME")
    ] = None
    kind: Annotated[
        str | None, flag("What to read a table or an environment as.", "model|log|simulator")
    ] = None
    actions: Annotated[
        str | None,
        flag("For an environment with no action_space: how many actions, or a list.", "N|A,B,..."),
    ] = None
    sheet: Annotated[str | None, flag("The sheet that holds the table.", "NAME")] = None
    rewards: Annotated[Path | None, flag("A second table, with a model's rewards.", "FILE")] = None
    missing_rewards: Annotated[
        str | None, flag("What it means when an action has no reward.", "zero|unavailable")
    ] = None
    terminal: Annotated[list[str] | None, flag("A terminal state. Repeatable.", "LABEL")] = None
    start: Annotated[
        str | None, flag("The starting state, or a table of probabilities.", "LABEL|FILE")
    ] = None
    state_kind: Annotated[str | None, flag("What a log's states are.", "labels|vectors")] = None
    early_exit: Annotated[
        str | None,
        flag(
            "Whether a log's episodes that stop early ended, or were lost.", "terminated|truncated"
        ),
    ] = None
    time_limit: Annotated[
        str | None,
        flag("Whether a log's longest episodes were cut off, or ended.", "truncated|terminated"),
    ] = None
    reward_row: Annotated[
        str | None,
        flag("Whether a log has each reward on its action's row, or the next.", "action|arrival"),
    ] = None
    action_row: Annotated[
        str | None,
        flag(
            "Whether a panel has each action on the row it left, or reached.", "departure|arrival"
        ),
    ] = None
    reset_rows: Annotated[
        str | None, flag("Drop a log's row after each ending, if it is only a reset.", "drop|keep")
    ] = None
    add_to_state: Annotated[
        str | None, flag("Make this a part of a log's state.", "step|previous-action")
    ] = None
    last_periods: Annotated[int | None, flag("Use only a log's last N periods.", "N")] = None
    assume_markov: Annotated[
        bool | None,
        switch("--assume-markov", "Use a log although more than the state affects its outcomes."),
    ] = None


@dataclass(frozen=True)
class UnitFlag:
    """Report."""

    unit: Annotated[str, flag("The unit of the rewards or costs, such as EUR.", "TEXT")] = ""


@dataclass(frozen=True)
class ReportFlags(UnitFlag):
    """Report."""

    title: Annotated[
        str | None, flag("The report's title. By default, the problem's name.", "TEXT")
    ] = None


@dataclass(frozen=True)
class RunFlags:
    """Running and saving."""

    seed: Annotated[int, flag("The same seed gives the same result. The default is 0.", "N")] = 0
    jobs: Annotated[int | None, flag("The most cores to use. By default, all.", "N")] = None
    out: Annotated[
        Path | None,
        flag("Save the results in this folder. NAME.xlsx saves a policy as a workbook too.", "DIR"),
    ] = None
    json: Annotated[bool, switch("--json", "Print one JSON object and nothing else.")] = False


@dataclass(frozen=True)
class Request:
    """All the flags of a command that plans."""

    name: ProblemName
    objective: ObjectiveFlags
    planning: PlanningFlags
    solver: SolverFlags
    problem: ProblemFlags
    report: ReportFlags
    run: RunFlags


@dataclass(frozen=True)
class ScoringRequest:
    """The flags that `evaluate` and `compare` share."""

    name: ProblemName
    objective: ObjectiveFlags
    scoring: ScoringFlags
    problem: ProblemFlags
    report: UnitFlag
    run: RunFlags


def given(flags: Any) -> dict[str, Any]:
    """Return the flags of a group that have a value."""
    return {name: value for name, value in vars(flags).items() if value not in (None, [])}


def discount_list(text: str | None) -> list[float] | None:
    if text is None:
        return None
    with suppress(ValueError):
        # A decimal comma, as in 0,8, makes a number above 1.
        if max(numbers := [float(part) for part in text.split(",")]) <= 1 or "." in text:
            return numbers
    raise InputError(f"--planning-discount takes numbers such as 0.7,0.8,0.9, got {text!r}")


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each group of flags, and hand the command the group."""

    @functools.wraps(command)
    def run(**flags: Any) -> None:
        _called(command, flags)

    flat = list(_flags_of(command))
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


def _flags_of(taker: Any, heading: str = "Options") -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(taker).parameters.values():
        if is_dataclass(group := parameter.annotation):
            yield from _flags_of(group, str(group.__doc__).partition(".")[0])
        else:
            kind, described = map(copy, get_args(parameter.annotation))
            described.rich_help_panel = heading
            yield parameter.replace(
                kind=parameter.KEYWORD_ONLY, annotation=Annotated[kind, described]
            )


def _called(taker: Any, flags: dict[str, Any]) -> Any:
    arguments = {
        name: _called(one.annotation, flags) if is_dataclass(one.annotation) else flags[name]
        for name, one in inspect.signature(taker).parameters.items()
    }
    return taker(**arguments)
