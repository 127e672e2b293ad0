"""The part that each candidate played in a search."""

import math
from typing import TypeAlias

from nearsight.core.search_results import Candidate, Trial, Tuning

Scored: TypeAlias = list[tuple[Candidate, float]]


def same_choice(one: Candidate | Trial, other: Candidate | Trial | Tuning) -> bool:
    """Tell whether two records are of one planning discount with the same settings."""
    return (one.planning_discount, one.settings) == (other.planning_discount, other.settings)


def is_baseline(candidate: Candidate | Trial, tuning: Tuning) -> bool:
    """Tell whether a candidate plans at the true discount with default settings."""
    return candidate.planning_discount == tuning.discount and not candidate.settings


def finite_means(tuning: Tuning) -> Scored:
    """Pair each candidate that can be drawn with its mean, best first."""
    scored = [
        (candidate, candidate.mean)
        for candidate in tuning.candidates
        if candidate.mean is not None and math.isfinite(candidate.mean)
    ]
    return sorted(scored, key=lambda pair: pair[1], reverse=not tuning.minimize)


def varied_settings(tuning: Tuning) -> list[str]:
    """Name the settings that some candidate changed from their defaults."""
    return sorted({name for candidate in tuning.candidates for name in candidate.settings})
