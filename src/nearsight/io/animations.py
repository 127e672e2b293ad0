"""An animation of a policy's play, on a domain that can draw itself."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from nearsight.core.aliases import Progress
from nearsight.core.errors import InputError
from nearsight.core.files import written_atomically
from nearsight.core.policy import Policy
from nearsight.core.problems import Problem
from nearsight.core.simulator import Simulator
from nearsight.simulation.play import Transition, transitions

STEPS_SHOWN = 150
_MILLISECONDS = 140


def write_replay(
    problem: Problem, policy: Policy, path: Path, *, seed: int, progress: Progress
) -> None:
    """Draw the opening of one episode as a GIF."""
    if not isinstance(problem, Simulator) or problem._frames is None:
        raise InputError("this problem has no pictures to replay; leave out --replay")
    if path.suffix.lower() != ".gif":
        raise InputError(f"a replay is a GIF, so its name must end in .gif, got {path}")
    played = transitions(problem, policy, seed=seed, max_steps=problem.max_steps)
    first, *others = problem._frames(_opening(played, progress))
    with written_atomically(path) as draft:
        first.save(draft, save_all=True, append_images=others, duration=_MILLISECONDS, loop=0)


def _opening(played: Iterator[Transition], progress: Progress) -> Iterator[Transition]:
    for count, step in enumerate(islice(played, STEPS_SHOWN), 1):
        progress("drawing", count / STEPS_SHOWN)
        yield step
        if step.ending:
            return
