"""Older entry points, until their last callers have moved to `scoring`."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from nearsight.core.aliases import Floats
from nearsight.core.pool import Pool
from nearsight.simulation.estimators import Effort, estimator
from nearsight.simulation.rollouts import EARNED


class _Played(NamedTuple):
    returns: Floats
    steps: int


def separate_episodes(simulator: Any, policy: Any, episodes: int, run: Any) -> _Played:
    player = estimator(simulator, policy, Effort(steps=1), run, paired=True)
    player.extend(episodes, run.progress)
    return _Played(player.rows[:, EARNED], player.steps)


def in_order(task: Any, count: int, jobs: int, report: Callable[[], None]) -> Iterator[Any]:
    with Pool(jobs, report=report) as pool:
        yield from pool.map(lambda index: task(index, pool.checkpoint), range(count))
