"""The outcome of a study, with the ways to show, export and save it."""

from functools import partial
from typing import Any, ClassVar, Self

from enkal import archive
from enkal.results import export
from enkal.results.data import ResultData
from enkal.results.display import as_html, as_text
from enkal.results.plots import canvas, fields, fit, marginals, overview, pairs
from enkal.results.summary import blocks


class Result(ResultData):
    """What `sample` and `optimize` return.

    Attributes:
        estimate: The posterior mean or the best fit, shaped like the prior.
        standard_errors: Those of a best fit, shaped like the prior, from the model's slopes there and the noise.
            None unless the search converged. NaN for a parameter on a bound, and infinite for
            one that has no effect of its own. If the prior is a dict, they include the unknowns of a `Noise`.
        prediction_errors: The standard errors of a best fit's outputs and forecasts, without the noise. None with
            `standard_errors`, and for a `jacobian` without forecasts.
        intervals: With `profile`, the ends of profile-likelihood intervals, shaped like the prior with a leading axis.
        minima: The distinct minima that were found, best first, each with `estimate`, `objective` and `descents`.
        regularization: The weight of the prior in a best fit, which a rule may have chosen. None for a posterior.
        ensemble: The final members, shaped like the prior with a leading axis.
        noise_sd: The draws, or the best fit, of each unknown of the noise, by name. If the prior is a dict, they are
            also among `samples` and `estimate`.
        field_settings: The same for each setting that was inferred with a random field, such as its length.
        predictions: Outputs and forecasts for each member, shaped like the data with a leading axis.
        emulated: Whether `predictions` are estimates and not the model's own outputs.
        data: The data, as given.
        fit: Chi-square and root mean square error against the data, and a best fit's log-likelihood, AIC and BIC.
        diagnostics: The method's own figures about the whole answer, such as "r_hat".
        verdict: How far to trust the answer, and why.
        runs: Model evaluations, failed ones included.
        rounds: Batches that had to run one after another.
        history: For each round a dict of "round", "runs" so far, "failed" runs, the members' median "chi_square",
            and the method's own figures. There an unknown noise level is at its prior's median. With
            `keep_ensembles`, it also has the round's "parameters" and "outputs".
        failures: Every failed run.
        goal: "posterior" or "best fit".
        method: The method and its settings, as text.
        seed: Repeats the study. It was drawn if none was given.
        context: What plots and exports need from the problem, such as draws of the prior and the data's labels.
        run_table: The study's runs, for `reuse`: the first 10,000, as far as they fit in 32 MB. None if there are none.

    Each `plot_` method returns its Matplotlib Axes, or an array of them, and draws on yours if you give them as `ax`.
    """

    _kind: ClassVar[str] = "result"

    def summary(self) -> str:
        """The estimate with its spread, the fit to the data, the cost and the verdict."""
        return as_text(blocks(self))

    def plot(self, *, x: Any = None) -> Any:
        """One Matplotlib figure of the parameters, the fit and the convergence. `x` is as in `plot_predictions`."""
        return overview.overview(self, x)

    def plot_marginals(self, names: Any = None, *, truth: Any = None, ax: Any = None) -> Any:
        """Each parameter against its prior. Over 24 share one panel. A name may be an element's, such as "k[3]".

        `truth` is shaped like the prior, and may leave names out.
        """
        return canvas.drawn(marginals.marginal_panels(marginals.quantities(self, names, truth)), ax)

    def plot_pairs(self, names: Any = None, *, ax: Any = None) -> Any:
        """The draws two parameters at a time, with the prior's in grey. Of over 8 parameters, their correlations."""
        return pairs.pairs(self, names, ax)

    def plot_predictions(
        self,
        names: Any = None,
        *,
        x: Any = None,
        level: float = canvas.LEVEL,
        color: Any = canvas.ANSWER,
        label: str | None = None,
        ax: Any = None,
    ) -> Any:
        """Outputs against the data, and forecasts, with intervals that hold the share `level` of the draws.

        `x` says where the values lie: a dict of arrays by name, or one array for `names` or else for the data.
        By default they lie at the data's labels.
        `color` and `label` tell apart several plots on one `ax`.
        """
        return canvas.drawn(fit.prediction_panels(self, names, x, fit.Style(level, color, label)), ax)

    def plot_residuals(self, *, ax: Any = None) -> Any:
        """Each datum minus the model, in units of its noise. The band should hold nine in ten."""
        return canvas.drawn([partial(fit.residuals, self)], ax)

    def plot_convergence(self, *, ax: Any = None) -> Any:
        """The median chi-square of each round's runs."""
        return canvas.drawn([partial(fit.convergence, self)], ax)

    def plot_field(
        self, name: str | None = None, *, log: bool | None = None, limits: Any = (None, None), ax: Any = None
    ) -> Any:
        """The mean and sd of an array of parameters, by default the largest. Of three axes, the middle slice.

        With `log`, the default for a `LogNormal` field, they are those of its decimal logarithm. `limits` are the
        ends of the mean's scale.
        """
        return canvas.drawn(fields.field_panels(self, name, log, limits), ax)

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a column for each parameter and forecast, and a row for each draw or the best fit."""
        return export.dataframe(self)

    def to_datatree(self) -> Any:
        """An xarray DataTree in the layout that ArviZ reads."""
        return export.datatree(self)

    def to_netcdf(self, path: archive.PathLike) -> None:
        """Writes that tree as a NetCDF-4 file."""
        export.write_netcdf(self, path)

    def save(self, path: archive.PathLike) -> None:
        """Writes one file of plain data, which `ek.load` reads."""
        archive.write(path, self._kind, vars(self))

    @classmethod
    def load(cls, path: archive.PathLike) -> Self:
        saved = archive.read(path, cls._kind)
        if "backdrop" in saved:  # its name in enkal 0.1
            saved["context"] = saved.pop("backdrop")
        with archive.restoring(path):
            return archive.restored(cls, saved)

    def __str__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return as_html(blocks(self))

    def __repr__(self) -> str:
        return f"<Result: {self.verdict.level} {self.goal} from {self.runs:,} runs; print it for a summary>"
