"""The names that this layer gives to `enkal`."""

from enkal.explaining.explain import explain
from enkal.explaining.explanation import Explanation
from enkal.explaining.sobol.job import sensitivity
from enkal.explaining.sobol.result import Sensitivity

__all__ = ["Explanation", "Sensitivity", "explain", "sensitivity"]
