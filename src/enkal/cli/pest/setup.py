"""The problem that a control file poses, with whatever a study file changes in it."""

import math
from typing import Any

import numpy as np

from enkal.cli.pest import tikhonov
from enkal.cli.pest.data import PestData, forecast_places
from enkal.cli.pest.grouping import element_labels
from enkal.cli.pest.localizer import Localizer
from enkal.cli.pest.overrides import Overrides, stated_noise
from enkal.cli.pest.priors import PestPrior
from enkal.cli.study_file.methods import run_options
from enkal.cli.study_file.sections import Section
from enkal.errors import counted, listing
from enkal.formats.pest.control import Control
from enkal.optimizers.regularization.rules import Morozov

_REALISATIONS = 100
"""How many are drawn, or run for the ensemble files, unless the control file says. PEST++ takes 50."""
_LEAST_BUDGET = 400  # a few rounds to learn from, and one to run the draws


class PestSetup:
    """`options` are the arguments of `Run`, and `places` has the observations' indices for each key of the outputs.

    `labels` has PEST's name for each value of the problem's arrays. `files` are all that state the study.
    """

    def __init__(self, root: Section) -> None:
        root.allow("pest", "parameters", "data", "model", "method", "workers", "explain", "sensitivity")
        self.root, self.control = root, control_of(root)
        self.notes: list[str] = []
        self.localization: dict[str, Any] = {}
        """The setting that a localiser gives the method."""
        self.options = run_options(root.section("method"))
        self.best_fit = self.options["regularization"] is not None
        localizer = None if self.best_fit else self._localizer()
        self.data = self._data(localizer)
        self._overrides = Overrides(root.section("parameters"), self.control)
        self.prior = PestPrior(self.control, self._overrides.free)
        self.bounds: Any = None
        self._overrides.apply(self.prior)
        if self.best_fit:
            self._for_best_fit()
        else:
            self._for_posterior(localizer)
        if not self.prior.entries:
            root.refuse("all are fixed. Leave at least one adjustable", "parameters")
        self.places = self.data.places | forecast_places(
            self.control, self.data.fitted, {*self.data.places, *self.prior.entries}
        )
        self.labels = element_labels(self.places, self.control.observations.names) | self.prior.labels()
        self.files = [
            root.file.with_suffix(".toml"),
            *self.prior.files,
            *self.data.files,
            *([localizer.path] if localizer else []),
        ]
        self.notes += self.prior.notes + self.data.notes
        options = self.control.options
        self.realisations = 1 if self.best_fit else self._members() or options.count("glm_num_reals") or _REALISATIONS
        if self.options["seed"] is None:
            self.options["seed"] = options.count("random_seed")

    def noise(self) -> dict[str, Any]:
        """The arguments of `Problem` that state it."""
        return stated_noise(self.root.section("data"), self.data)

    def budget(self, most: int) -> int | None:
        """For a method that takes as many runs as it is given: what the iterations asked of PESTPP-IES would cost."""
        if (iterations := self.control.iterations()) < 1:
            return None
        runs = min(max((iterations + 1) * self.realisations, _LEAST_BUDGET), most)
        self.notes.append(f"Unless --max-runs gives another, the budget is {runs:,} runs, from NOPTMAX.")
        return runs

    def remarks(self) -> list[str]:
        """What a user of PEST would not expect. It is complete once the model has been read too."""
        unused = self.control.options.unused() + self.control.sections.unused()
        if not unused:
            return self.notes
        return [*self.notes, f"Not used, as enkal steers its own methods: {', '.join(unused)}."]

    def _members(self) -> int | None:
        return self.options["members"] or self.control.options.count("ies_num_reals")

    def _localizer(self) -> Localizer | None:
        method = self.options["method"]
        takes_one = method is None or hasattr(method, "localization")
        if not takes_one or "localization" in self.root.section("method").content:
            return None
        path = self.control.options.file("ies_localizer")
        return Localizer(path, self.control) if path else None

    def _data(self, localizer: Localizer | None) -> PestData:
        observations = self.control.observations
        allowed, weighted = np.ones(len(observations.names), bool), observations.weights > 0
        if self.control.regularized:
            allowed &= ~observations.regularizing
            if not self.best_fit and (weighted & ~allowed).any():
                self.notes.append("The regularization groups are not used: in a posterior, the prior does their work.")
        if localizer and len(absent := np.flatnonzero(weighted & allowed & ~localizer.names_observation)):
            names = listing((observations.names[at] for at in absent), len(absent))
            self.notes.append(f"{localizer.path.name} does not name {names}. As in PEST++, they have no weight.")
            allowed[absent] = False
        return PestData(self.control, allowed, best_fit=self.best_fit)

    def _for_posterior(self, localizer: Localizer | None) -> None:
        prior, options = self.prior, self.control.options
        bounded = options.flag("ies_enforce_bounds", default=True)
        if (path := options.file("ies_parameter_ensemble")) and len(prior.free):
            prior.ensemble(path, self._members(), clipped=bounded)
        else:
            prior.read_means()
            prior.read_covariance()
            if localizer and prior.blocks:  # a taper can place only values that move one by one
                prior.drawn(self._members() or _REALISATIONS, truncated=bounded)
            else:
                prior.normal(truncated=bounded)
        if localizer:
            self._localize(localizer)

    def _localize(self, localizer: Localizer) -> None:
        parameters = np.concatenate([at.ravel() for at in self.prior.places.values()])
        weights = localizer.weights(parameters, np.concatenate(list(self.data.places.values())))
        self.localization = {"localization": weights}
        if len(absent := parameters[~localizer.names_parameter[parameters]]):
            names = listing((self.control.parameters.names[at] for at in absent), len(absent))
            self.notes.append(f"{localizer.path.name} does not name {names}. As in PEST++, the data do not move them.")

    def _for_best_fit(self) -> None:
        """As PEST would: least squares within the bounds, unless the control file asks for regularization."""
        prior, control, stated = self.prior, self.control, self.root.section("method").content
        rows = tikhonov.regularizing_equations(control) if control.regularized else np.empty(0, int)
        weight: Any = 0.0
        if len(rows) and len(prior.free):
            tikhonov.regularize(prior, control, rows)
            data = int(self.data.fitted.sum())
            target = control.target() or data
            weight = Morozov(tau=math.sqrt(target / data))
            self.notes.append(
                f"The {counted(len(rows), 'regularization equation')} are weighed to give phi {target:g}."
            )
        elif stated.get("regularization", control.options.text("glm_normal_form").lower() == "prior"):
            prior.read_covariance()
            weight = 1.0
        else:
            prior.as_scale_only()
        if "regularization" not in stated:
            self.options["regularization"] = weight
        prior.normal(truncated=False)
        self.bounds = self._overrides.bounds(prior)


def control_of(root: Section) -> Control:
    section = root.section("pest").allow("file", "ignore")
    path = section.existing("file", section.get("file", "text"))
    return Control(path, section.get("ignore", "a list of texts", default=[]))
