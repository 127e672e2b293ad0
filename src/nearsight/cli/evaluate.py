"""`nearsight evaluate`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import nearsight
from nearsight.cli.options import (
    POLICY_FORMS,
    Episodes,
    FeatureSpec,
    LookaheadWeight,
    ObjectiveFlags,
    ProblemName,
    RunFlags,
    Steps,
    flag,
)
from nearsight.cli.problem_flags import ProblemFlags
from nearsight.core.errors import InputError

if TYPE_CHECKING:
    from nearsight.core.objectives import Objective
    from nearsight.core.policy import Policy
    from nearsight.core.problems import Problem


def evaluate(
    name: ProblemName,
    *,
    policy: Annotated[str | None, flag(f"The policy: {POLICY_FORMS}", "POLICY")] = None,
    weights: Annotated[Path | None, flag("Weights of features, a number a line.", "FILE")] = None,
    features: FeatureSpec = None,
    lookahead_weight: LookaheadWeight = None,
    objective: ObjectiveFlags,
    episodes: Episodes = None,
    steps: Steps = None,
    replay: Annotated[Path | None, flag("Draw a stretch of a game of Tetris.", "FILE.gif")] = None,
    problem_flags: ProblemFlags,
    run: RunFlags,
) -> None:
    """Score a policy or a weight vector."""
    from nearsight.api.settings import checked_objective
    from nearsight.cli import output
    from nearsight.cli.opening import open_problem
    from nearsight.cli.policy_files import open_policy
    from nearsight.cli.records import objective_record
    from nearsight.core.notes import collected_notes
    from nearsight.core.results import Result, objective_fields
    from nearsight.report.decisions import unjudged_sentences
    from nearsight.report.facts import score_facts

    if (policy is None) == (weights is None):
        raise InputError("give either --policy FILE or --weights FILE")
    if policy and (features is not None or lookahead_weight is not None):
        raise InputError("a saved policy has its own features and lookahead weight; leave them out")
    started = time.perf_counter()
    with output.working() as progress, collected_notes() as notes:
        problem = open_problem(name, problem_flags, minimize=objective.minimize)
        arguments = objective.arguments()
        goal = checked_objective(problem, **arguments)
        if weights:
            played = _policy_of(weights, problem, features, lookahead_weight, goal)
        else:
            played = open_policy(policy, problem, problem_flags)
        if replay:
            from nearsight.io.animations import write_replay

            write_replay(problem, played, replay, seed=run.seed, progress=progress)
        score = nearsight.evaluate(
            problem,
            played,
            episodes=episodes,
            steps=steps,
            rng=run.seed,
            jobs=run.jobs,
            progress=progress,
            **arguments,
        )
    seconds = time.perf_counter() - started
    said = tuple(dict.fromkeys([*problem.notes, *notes]))
    result = Result(notes=said, **objective_fields(goal, problem))
    record = {"score": score, "steps": score.steps, "seconds": seconds} | objective_record(result)
    if run.out:
        output.write_json(record, run.out / "score.json")
    if run.json:
        print(output.json_text(record))
    else:
        output.print_sentences(unjudged_sentences(score))
        output.print_facts(score_facts(score, result))


def _policy_of(
    path: Path,
    problem: "Problem",
    features: str | None,
    lookahead_weight: float | None,
    objective: "Objective",
) -> "Policy":
    from nearsight.api.settings import checked_lookahead_weight, opened_task
    from nearsight.cli.solvers import read_features
    from nearsight.io.vector_files import read_weights

    task = opened_task(problem, objective)
    weight = checked_lookahead_weight(task, lookahead_weight)
    return task.greedy_policy(
        read_features(features),
        read_weights(path) * (-1 if objective.minimize else 1),
        objective.discount if weight is None else weight,
    )
