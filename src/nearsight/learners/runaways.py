"""Keeping values honest where play might run away.

Where states are unbounded, Bellman's equations have false solutions. Values that rise without end
can pay for ever worse rewards, so that a policy which lets a queue grow confirms itself.
"""

import numpy as np

from nearsight.core.aliases import Bools
from nearsight.learners.backups import FAR, Backups
from nearsight.learners.hinge_layout import Values

# Rewards are unusually bad below this quantile of those near the centre.
_BAD = 0.05
# Points along a ray from the centre, as multiples of a state: one before it, and three beyond.
_RAY = 1.4 ** np.arange(-1, 4)
# Each point is taken to be so many steps from the one before.
_STEPS = 10


def anchored(backups: Backups, values: Values, *, has_run_away: bool) -> Backups:
    """Add equations that make values fall along the ray of each far state that pays badly.

    They are added where values turn upwards beyond all the states met. If a path has run away,
    a state whose values rise already, and which drifts further out, loses its own equation too.
    """
    (hinges, weights), origins = values, backups.origins
    is_far = abs(hinges.standardised(origins)).max(axis=1) > FAR
    if is_far.all():
        return backups
    usual, shares = backups.rewards[~is_far], backups.shares[~is_far]
    bad = np.quantile(usual, _BAD, weights=shares, method="inverted_cdf")
    suspects = np.flatnonzero(is_far & (backups.rewards < bad))
    rays = hinges.centre + _RAY[:, None] * (origins[suspects, None] - hinges.centre)
    along = hinges.values(weights, rays.reshape(-1, origins.shape[1])).reshape(-1, len(_RAY))
    rises = np.diff(along) > 0
    is_trap = rises[:, 0] & has_run_away & _drifts_out(backups, values)[suspects]
    is_unmet = ((rays < origins.min(axis=0)) | (rays > origins.max(axis=0))).any(axis=2)
    # Otherwise values that rise already may be right, as when a long repair nears its end.
    rises &= is_trap[:, None] | (is_unmet[:, 1:] & ~rises[:, :1])
    ray, inner = np.nonzero(rises)
    tied, shares = suspects[ray], backups.shares.copy()
    shares[suspects[is_trap]] = 0
    ends = np.stack([rays[ray, inner + 1], rays[ray, inner]], axis=1)
    factors = np.column_stack([-1 / _STEPS - backups.leaks[tied], np.full(len(tied), 1 / _STEPS)])
    return Backups(
        points=np.vstack([backups.points, *ends]),
        factors=np.append(backups.factors, factors),
        starts=np.append(backups.starts, backups.starts[-1] + 2 * np.arange(1, len(tied) + 1)),
        rewards=np.append(backups.rewards, backups.rewards[tied]),
        leaks=np.append(backups.leaks, backups.leaks[tied]),
        shares=np.append(shares, backups.shares[tied]),
    )


def _drifts_out(backups: Backups, values: Values) -> Bools:
    """Whether each equation's next states are on average further from the centre than its own."""
    distances = np.linalg.norm(values.hinges.standardised(backups.points)[:, 1:], axis=1)
    firsts = backups.starts[:-1]
    moves = np.add.reduceat(backups.factors * distances, firsts)
    return moves + backups.leaks * distances[firsts] > 0
