"""The names that this layer gives to `enkal`."""

from enkal.problem.constraints import LinearConstraint
from enkal.problem.fields.derived import LevelSet, LogNormal
from enkal.problem.fields.gaussian import LaplacianField, Matern
from enkal.problem.fields.grid import Grid
from enkal.problem.fields.uniform import UniformSeries
from enkal.problem.likelihoods.noise import Noise
from enkal.problem.priors.angle import Angle
from enkal.problem.priors.discrete import Categorical
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.joint import Ordered
from enkal.problem.priors.truncated import Truncated
from enkal.problem.problem import Problem

__all__ = [
    "Angle",
    "Categorical",
    "Draws",
    "Grid",
    "LaplacianField",
    "LevelSet",
    "LinearConstraint",
    "LogNormal",
    "Matern",
    "Noise",
    "Ordered",
    "Problem",
    "Truncated",
    "UniformSeries",
]
