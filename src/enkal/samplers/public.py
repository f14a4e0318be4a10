"""The names that this layer gives to `enkal`."""

from enkal.samplers.emulated.method import Emulated
from enkal.samplers.exact.metropolis import MALA, PCN, RandomWalk
from enkal.samplers.exact.smc import SMC
from enkal.samplers.kalman.enrml.method import EnRML
from enkal.samplers.kalman.esmda import ESMDA
from enkal.samplers.large.method import LargeEmulated
from enkal.samplers.particles.consensus import CBS
from enkal.samplers.particles.fokker_planck import FokkerPlanck
from enkal.samplers.particles.gaussian_approximation import GaussianApproximation
from enkal.samplers.particles.langevin import ALDI, EKS
from enkal.samplers.particles.langevin_smc import LangevinSMC

__all__ = [
    "ALDI",
    "CBS",
    "EKS",
    "ESMDA",
    "MALA",
    "PCN",
    "SMC",
    "Emulated",
    "EnRML",
    "FokkerPlanck",
    "GaussianApproximation",
    "LangevinSMC",
    "LargeEmulated",
    "RandomWalk",
]
