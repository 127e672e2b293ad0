"""Integer seeds, which can be shared, journalled and sent to a worker without changing."""

import numpy as np

from nearsight.core.aliases import Rng
from nearsight.core.checks import check_count


def root_seed(rng: Rng) -> int:
    """Turn a caller's `rng` into the one seed from which a job derives all others."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(2**32))
    return check_count("the seed", rng, least=0)


def child_seed(seed: int, *path: int) -> int:
    """Derive a seed that is independent of those at every other path.

    It fits in 32 bits, which is all that some libraries accept.
    """
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0])
