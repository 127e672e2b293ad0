"""Choosing among candidates by their scores on folds, and what such choosing earns."""

import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError, SolverError
from nearsight.core.policy import Policy
from nearsight.core.solver import Run, Solver, no_progress
from nearsight.logs.cross_validation import CrossValidation, fold_stderr
from nearsight.logs.folds import FOLDS
from nearsight.search.space import Point, Space
from nearsight.search.verdict import tied
from nearsight.tasks.job import Job
from nearsight.tasks.log_learning import fit_on_folds

# A candidate is charged this many standard errors of its lead over the cautious one.
STANDARD_ERRORS = 2.0
SHORTLIST = 12

# Each is of shape (repeats, folds). The candidate that wins a tie comes first.
FoldScores: TypeAlias = Mapping[Point, Floats]


@dataclass(frozen=True)
class Preference:
    """The best mean wins; or if a `cautious` candidate is given, the surest lead over it."""

    space: Space
    cautious: Point | None = None

    def best(self, scores: FoldScores) -> Point:
        merits = {point: float(folds.mean()) for point, folds in scores.items()}
        if self.cautious is not None:
            usual = scores[self.nearest(scores, self.cautious)]
            for point, folds in scores.items():
                merits[point] -= STANDARD_ERRORS * fold_stderr(folds - usual)
        top = max(merits.values())
        return next(point for point in scores if tied(merits[point], top))

    def nearest(self, points: Iterable[Point], target: Point) -> Point:
        """Match the settings first, and then the planning discount."""
        aim = self.space.place(target)

        def distance(point: Point) -> tuple[float, float]:
            place = self.space.place(point)
            return math.dist(place[1:], aim[1:]), abs(place[0] - aim[0])

        return min(points, key=distance)


@dataclass(frozen=True, kw_only=True, eq=False)
class NestedChoice:
    """The choice made again for each fold, without any of its rows.

    Each of the other two folds trains a shortlist of candidates, and judges the other's. The
    shortlist is spread over the space, wherever the search went, since that saw every row.
    """

    job: Job
    validation: CrossValidation
    preference: Preference
    scores: FoldScores

    def picks(self, among: Collection[Point]) -> list[Point]:
        """Return the candidate that is chosen for each fold in turn."""
        allowed = [point for point in self._shortlist if point in among] or [next(iter(among))]
        picks = []
        for index in range(len(self.validation.folds)):
            inner = {
                point: self._inner_scores[point][index][None]
                for point in self.scores
                if point in allowed and point in self._inner_scores
            }
            usable = {point: pair for point, pair in inner.items() if np.isfinite(pair).all()}
            picks.append(self.preference.best(usable) if usable else allowed[0])
        return picks

    def earned(self, among: Collection[Point]) -> Floats:
        """Return each fold's score of the candidate chosen for it."""
        earned = [self.scores[pick].flat[index] for index, pick in enumerate(self.picks(among))]
        return np.reshape(earned, (-1, FOLDS))

    def policies(self, among: Collection[Point]) -> list[Policy | None]:
        """Train each fold's choice on all the rows outside it."""
        policies = []
        for fold, pick in zip(self.validation.folds, self.picks(among), strict=True):
            self.job.run.progress("estimating", 0.0)
            solver, run = self._planned(pick)
            policies.append(fit_on_folds(solver, fold.training, run).policy)
        return policies

    @cached_property
    def _shortlist(self) -> list[Point]:
        space, cautious = self.preference.space, self.preference.cautious
        size = min(SHORTLIST, len(self.scores))
        variants = len(space.first_variants(space.discount / 2))
        discounts = space.grid(max(size // variants, 3))
        if cautious is not None:
            discounts.insert(1, cautious.planning_discount)
        spread = [point for one in discounts for point in space.first_variants(one)]
        wanted = [cautious or space.baseline, *spread]
        return list(dict.fromkeys(self.preference.nearest(self.scores, one) for one in wanted))

    @cached_property
    def _inner_scores(self) -> dict[Point, Floats]:
        """Of shape (all folds, 2): for each fold, the scores on the other two of its repeat."""
        run, shortlist, found = self.job.run, self._shortlist, {}
        for done, point in enumerate(shortlist if len(shortlist) > 1 else []):
            if not run.seconds_left:
                break
            run.progress("checking the choice", done / len(shortlist))
            with suppress(InputError, SolverError):  # One fold may be too little to learn from.
                found[point] = self._across_folds(*self._planned(point))
        return found

    def _across_folds(self, solver: Solver, run: Run) -> Floats:
        folds = self.validation.folds
        scores = np.full((len(folds), 2), np.nan)
        for index, fold in enumerate(folds):
            policy = fit_on_folds(solver, fold.held_out.counts, run, folds=1).policy
            for step in (1, 2) if policy is not None else ():
                judge, outside = (
                    index - index % FOLDS + (index + one) % FOLDS for one in (step, -step)
                )
                scores[outside, step - 1] = folds[judge].score(policy)
        return scores

    def _planned(self, point: Point) -> tuple[Solver, Run]:
        trial = replace(self.job.run, progress=no_progress, deadline=math.inf, role="trial")
        job = replace(self.job, run=trial)
        return job.planned(point.planning_discount, dict(point.settings), trial.seed)
