"""The names that this layer gives to `enkal`."""

from enkal.learning.kappa.learn import learn_regularization
from enkal.learning.kappa.offline import Offline
from enkal.learning.kappa.online import Online
from enkal.learning.kappa.result import LearnedRegularization
from enkal.learning.kappa.tikhonov import morozov_kappa, tikhonov_solution
from enkal.optimizers.regularization.penalty import Penalty

__all__ = [
    "LearnedRegularization",
    "Offline",
    "Online",
    "Penalty",
    "learn_regularization",
    "morozov_kappa",
    "tikhonov_solution",
]
