"""Features: the vectors of numbers by which approximate solvers see states."""

from nearsight.approximate.features.base import Features, Matrix
from nearsight.approximate.features.labelled import labelled_matrix
from nearsight.approximate.features.lookup import FeatureFunction, FeatureTable, OneHot
from nearsight.approximate.features.smooth import Polynomial, RadialBasis
from nearsight.approximate.features.specs import FeaturesLike, as_features, parse_features
from nearsight.approximate.features.tiles import Bins, TileCoding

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
