"""The names that this layer gives to `enkal`."""

from enkal.problem.constraints import LinearConstraint
from enkal.problem.fields.derived import LevelSet, LogNormal
from enkal.problem.fields.gaussian import LaplacianField, Matern
from enkal.problem.fields.grid import Grid
from enkal.problem.fields.uniform import UniformSeries
from enkal.problem.likelihoods.noise import Noise
from enkal.problem.priors.draws import Draws
from enkal.problem.problem import Problem

__all__ = [
    "Draws",
    "Grid",
    "LaplacianField",
    "LevelSet",
    "LinearConstraint",
    "LogNormal",
    "Matern",
    "Noise",
    "Problem",
    "UniformSeries",
]
