"""The commands and their own flags. Each imports its work when it runs, so that --help is quick.

To add a command, write a function here and list it in `COMMANDS`. A parameter whose type is a
group from `options` stands for all the flags of that group.
"""

from pathlib import Path
from typing import Annotated

import typer

from nearsight.cli import options
from nearsight.cli.options import (
    POLICY_FORMS,
    ProblemFlags,
    Request,
    RunFlags,
    SolverFlags,
    discount_list,
    flag,
    switch,
)
from nearsight.core.errors import InputError


def solve(
    *,
    planning_discount: options.PlanningDiscount = None,
    vary: Annotated[
        list[str] | None,
        flag("Solve for each value of a parameter, and show what changes.", "KEY=X,Y,..."),
    ] = None,
    request: Request,
    limits: options.LimitFlags,
) -> None:
    """Find a policy, and say what it earns."""
    from nearsight.cli import runs
    from nearsight.cli.opening import with_limits

    request, settings = with_limits(request, limits)
    if vary:
        runs.solve_variants(request, vary, planning_discount=planning_discount, **settings)
    else:
        runs.solve(request, planning_discount=planning_discount, **settings)


def tune(
    *,
    planning_discount: Annotated[
        str | None, flag("Try only these planning discounts, and the true one.", "X,Y,...")
    ] = None,
    tune_lookahead: Annotated[
        bool | None,
        switch(
            "--tune-lookahead/--no-tune-lookahead",
            "Search for the lookahead weight too. That is the default with features.",
        ),
    ] = None,
    tune_lambda: Annotated[bool, switch("--tune-lambda", "Search for λ too.")] = False,
    max_trials: Annotated[int | None, flag("The most training runs to make.", "N")] = None,
    scheduler: options.Scheduler = None,
    verbose: Annotated[bool, switch("--verbose", "List the candidates and the policy.")] = False,
    request: Request,
) -> None:
    """Find the planning discount that earns the best real return.

    With --out, an interrupted search goes on from where it stopped when you run it again.
    """
    from nearsight.cli import runs

    runs.tune(
        request,
        scheduler,
        verbose,
        planning_discounts=discount_list(planning_discount),
        tune_lookahead=tune_lookahead,
        tune_lambda=tune_lambda,
        max_trials=max_trials,
    )


def explain(
    *,
    policy: Annotated[
        str | None, flag(f"Explain this policy instead of solving. {POLICY_FORMS}", "POLICY")
    ] = None,
    step: Annotated[int, flag("With a horizon, the step to explain. The default is 0.", "N")] = 0,
    planning_discount: options.PlanningDiscount = None,
    request: Request,
) -> None:
    """Say why each action is chosen, and when the policy would change."""
    from nearsight.cli import runs

    unset = None, SolverFlags(), options.PlanningFlags(current=request.planning.current)
    if policy and (planning_discount, request.solver, request.planning) != unset:
        raise InputError("with --policy nothing is solved; leave out the flags of a solver")
    runs.explain(request, policy, step, planning_discount)


def compare(
    *,
    new: Annotated[
        str | None, flag(f"The new policy. {POLICY_FORMS}", "POLICY", "--new", "--policy")
    ] = None,
    current: options.Current = None,
    request: options.ScoringRequest,
) -> None:
    """Say whether a new policy beats current practice, and by how much."""
    from nearsight.cli import runs

    if new is None:
        raise InputError("give --new POLICY; or find one and compare it, with solve --current")
    runs.compare(request, new, current)


def evaluate(
    *,
    played: options.PlayedFlags,
    replay: Annotated[Path | None, flag("Draw part of a game of Tetris.", "FILE.gif")] = None,
    request: options.ScoringRequest,
) -> None:
    """Say what a policy earns."""
    from nearsight.cli import runs

    if (played.policy is None) == (played.weights is None):
        raise InputError("give either --policy FILE or --weights FILE")
    if played.policy and (played.features, played.lookahead_weight) != (None, None):
        raise InputError("a saved policy has its own features and lookahead weight; leave them out")
    runs.evaluate(request, played, replay)


def simplify(
    *,
    policy: Annotated[
        str | None, flag(f"The policy. By default the problem is solved. {POLICY_FORMS}", "POLICY")
    ] = None,
    max_leaves: Annotated[int, flag("The most rules in the tree. The default is 8.", "N")] = 8,
    max_seconds: Annotated[float | None, flag("The time allowed for the whole job.", "X")] = None,
    request: options.ScoringRequest,
    limits: options.LimitFlags,
) -> None:
    """Turn a policy into a small decision tree, and say what that gives up."""
    from nearsight.cli import runs

    runs.simplify(request, limits, policy, max_leaves, max_seconds)


def export(
    policy: Annotated[
        Path, typer.Argument(metavar="POLICY", help="A saved policy, or a folder of results.")
    ],
    *,
    out: Annotated[Path, flag("The file to write: NAME.py or NAME.sql.", "FILE")],
) -> None:
    """Write a policy as Python or SQL that runs without nearsight."""
    from nearsight.cli import runs

    runs.export(policy, out)


def bounds(
    name: Annotated[str | None, options.PROBLEM] = None,
    *,
    discount: options.Discount = None,
    planning_discount: Annotated[
        str | None, flag("The planning discounts to list.", "X,Y,...")
    ] = None,
    epsilon: Annotated[
        float | None,
        flag("With no PROBLEM, the one-step error as a share of the range of values.", "X"),
    ] = None,
    max_reward: Annotated[float | None, flag("With no PROBLEM, the largest reward.", "X")] = None,
    min_reward: Annotated[
        float | None,
        flag(
            "With no PROBLEM, the least reward: 0 by default, and at most 0 if episodes end.", "X"
        ),
    ] = None,
    errors: Annotated[
        bool, switch("--errors", "Measure the solver's one-step errors. This takes simulators too.")
    ] = False,
    lookahead_weight: options.LookaheadWeight = None,
    minimize: options.Minimize = False,
    solver: SolverFlags,
    problem: ProblemFlags,
    run: RunFlags,
) -> None:
    """Show what theory guarantees.

    Given only --discount, --epsilon and --max-reward, find the planning discount with the least
    bound on the loss. Given a model, show the true loss beside every bound; --out adds a plot.
    """
    from nearsight.cli import findings
    from nearsight.cli.opening import Opened, choose_solver
    from nearsight.cli.session import check_no_search, started

    chosen = discount_list(planning_discount)
    check_no_search(run.out)
    writes = "result.json", *findings.PICTURES
    with started(run, reads=[name, solver, problem], writes=writes) as session:
        if name is None:
            unset = SolverFlags(), ProblemFlags(), False, False, None
            if (solver, problem, errors, minimize, lookahead_weight) != unset:
                raise InputError("flags about a problem or a solver need a PROBLEM; name one")
            if discount is None or epsilon is None or max_reward is None:
                raise InputError("give a PROBLEM, or all of --discount, --epsilon and --max-reward")
            found = findings.from_numbers(discount, epsilon, min_reward or 0.0, max_reward, chosen)
        elif (epsilon, min_reward, max_reward) != (None, None, None):
            raise InputError("a PROBLEM's epsilon and rewards are measured; leave their flags out")
        else:
            opened = Opened(name, problem, minimize=minimize).problem
            found = findings.of_problem(
                opened,
                choose_solver(opened, solver),
                discount,
                chosen,
                session,
                errors=errors,
                minimize=minimize,
                lookahead_weight=lookahead_weight,
            )
        found.emit(session)


def paper(
    *,
    figure: Annotated[
        list[int] | None, flag("A figure from 1 to 6. Repeatable. The default is 2 to 6.", "N")
    ] = None,
    quick: Annotated[
        bool, switch("--quick", "Draw Figure 1 for a lower board, in about a minute.")
    ] = False,
    scheduler: options.Scheduler = None,
    run: RunFlags,
) -> None:
    """Redraw the figures of Petrik and Scherrer (2008), each with its data as CSV.

    They go to the folder figures, unless --out names another. Figure 1 takes about an hour of
    one core. If it is interrupted, it goes on from where it stopped when you run it again.
    """
    from nearsight.cli import runs

    numbers = sorted(set(figure or range(2, 7)))
    if unknown := set(numbers) - set(range(1, 7)):
        raise InputError(f"there is no figure {min(unknown)} to draw; choose from 1 to 6")
    if 1 not in numbers and (quick or scheduler):
        raise InputError("--quick and --scheduler are for --figure 1")
    runs.paper(numbers, quick, scheduler, run)


COMMANDS = solve, tune, explain, compare, evaluate, simplify, export, bounds, paper
