"""The names that this layer gives to `enkal`."""

from enkal.optimizers.cbo import CBO
from enkal.optimizers.default import GaussNewton
from enkal.optimizers.eki.boundary import Barrier
from enkal.optimizers.eki.inflation import CovarianceInflation
from enkal.optimizers.eki.method import EKI
from enkal.optimizers.regularization.rules import Bilevel, Hierarchical, Morozov, SmallestUpdate
from enkal.optimizers.uki import UKI

__all__ = [
    "CBO",
    "EKI",
    "UKI",
    "Barrier",
    "Bilevel",
    "CovarianceInflation",
    "GaussNewton",
    "Hierarchical",
    "Morozov",
    "SmallestUpdate",
]
