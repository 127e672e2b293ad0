"""Bounds and certificates for planning with a lower discount, after Petrik and Scherrer (2008).

Every bound here holds under its stated conditions, for rewards of any sign. Several therefore
differ from the paper; docs/theory.md says where and why.
"""

import importlib
from typing import TYPE_CHECKING

from nearsight.theory.bounds import (
    approximation_error_bound,
    discount_error_bound,
    epsilon_threshold,
    global_bound,
    global_bound_discount,
    residual_bound,
    trivial_bound,
)
from nearsight.theory.spans import reward_range
from nearsight.theory.sparse import break_even_epsilon, sparse_reward_bound

if TYPE_CHECKING:
    from nearsight.theory.certificates import certify
    from nearsight.theory.error_analysis import analyze_errors
    from nearsight.theory.losses import blackwell_discount, split_loss
    from nearsight.theory.rates import reward_rate
    from nearsight.theory.residuals import residual_bound_discount

__all__ = [
    "analyze_errors",
    "approximation_error_bound",
    "blackwell_discount",
    "break_even_epsilon",
    "certify",
    "discount_error_bound",
    "epsilon_threshold",
    "global_bound",
    "global_bound_discount",
    "residual_bound",
    "residual_bound_discount",
    "reward_range",
    "reward_rate",
    "sparse_reward_bound",
    "split_loss",
    "trivial_bound",
]

# These bring in the solvers, which a bound from numbers alone should not wait for.
_LAZY_MODULES = {
    "analyze_errors": "error_analysis",
    "blackwell_discount": "losses",
    "certify": "certificates",
    "residual_bound_discount": "residuals",
    "reward_rate": "rates",
    "split_loss": "losses",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
