"""Features: the vectors of numbers by which approximate solvers see states."""

from nearsight.learners.features.base import Features, Matrix
from nearsight.learners.features.grids import Bins, Polynomial, RadialBasis, TileCoding
from nearsight.learners.features.labelled import labelled_matrix
from nearsight.learners.features.lookup import FeatureFunction, FeatureTable, OneHot
from nearsight.learners.features.specs import FeaturesLike, as_features, parse_features

__all__ = [
    "Bins",
    "FeatureFunction",
    "FeatureTable",
    "Features",
    "FeaturesLike",
    "Matrix",
    "OneHot",
    "Polynomial",
    "RadialBasis",
    "TileCoding",
    "as_features",
    "labelled_matrix",
    "parse_features",
]
