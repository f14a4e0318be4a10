"""The names that this layer gives to `enkal`."""

from enkal.core.inflation import AdditiveInflation
from enkal.filters.assimilate import assimilate
from enkal.filters.fitting import StateSpaceFit, fit_state_space
from enkal.filters.methods.ensemble_kalman import ETKF, EnKF
from enkal.filters.methods.extended import ExtendedKalmanFilter
from enkal.filters.methods.inflation import AdaptiveInflation, RelaxationToPrior
from enkal.filters.methods.kalman import KalmanFilter
from enkal.filters.methods.letkf import LETKF
from enkal.filters.methods.method import Innovation
from enkal.filters.methods.particle import ParticleFilter
from enkal.filters.methods.three_d_var import ThreeDVar
from enkal.filters.methods.transport import ETPF
from enkal.filters.model.operators import BlowUpError
from enkal.filters.model.state_space import StateSpace
from enkal.filters.model.varying import Varying
from enkal.filters.stream import Filter
from enkal.filters.tracks.estimates import Estimates
from enkal.filters.tracks.track import Track
from enkal.filters.twin import Twin, twin

__all__ = [
    "ETKF",
    "ETPF",
    "LETKF",
    "AdaptiveInflation",
    "AdditiveInflation",
    "BlowUpError",
    "EnKF",
    "Estimates",
    "ExtendedKalmanFilter",
    "Filter",
    "Innovation",
    "KalmanFilter",
    "ParticleFilter",
    "RelaxationToPrior",
    "StateSpace",
    "StateSpaceFit",
    "ThreeDVar",
    "Track",
    "Twin",
    "Varying",
    "assimilate",
    "fit_state_space",
    "twin",
]
