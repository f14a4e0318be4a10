"""The states of methods as format version 1 saved them.

The two default methods have since been rebuilt, so their states cannot go on. But a finished one holds its answer,
which is read from it here, and an unfinished one holds runs. The states of other methods only have new names.
"""

from typing import Any

import numpy as np

from enkal.core.method import Answer, Study
from enkal.core.verdict import Level, Verdict
from enkal.emulator.predictions import emulate_outputs
from enkal.linalg.backend import Floats

Fields = dict[str, Any]

_RENAMED = {
    "hoped": "first_misfits",
    "climbers": "search",
    "search.places": "centres",
    "search.heights": "log_posteriors",
    "search.left": "steps_left",
    "search.out": "active",
    "search.home": "known_mass",
    "modes.height": "log_posterior",
    "modes.climbs": "descents",
    "modes.strays": "singletons",
    "jumps": "independent",
    "jumped": "weight_sums",
    "stride": "step_size",
    "jump_share": "independent_share",
    "summit": "best",
    "chains": "members",
    "kicks": "increments",
    "strides": "step_sizes",
    "jump_ratio": "independence_ratio",
    "paces": "mobility_scales",
    "owed": "late_noise",
    "landmark": "last_reviewed",
}
"""By the field's old name, after the new name of any field that it lies within."""

_KALMAN_FIELDS = ("points", "done", "outputs", "steps", "time", "applied")
_SETTLED_DRIFT = 0.4
_EARLIER = "This study was finished by an earlier version of enkal, whose verdict stands."


def is_by_esmda(state: Fields) -> bool:
    """Whether the default sampler ran as ES-MDA, as it did for every large problem. Such a study stays with it."""
    return "applied" in state and state.get("kalman", True)


def todays_fields(state: Fields, study: Study) -> Fields | None:
    """None for the state of a default method, unless that had fallen back on ES-MDA."""
    if state.get("kalman"):
        return {name: state[name] for name in _KALMAN_FIELDS}
    if "cloud" in state or "survey" in state:
        return None
    state = _renamed(state, "")
    state.pop("passed", None)  # the chains' figures, which their draws give again
    if "best" in state and "particles" in state:  # SMC's, and not those of a particle system
        state["members"] = state.pop("particles")
    if "first_misfits" in state and "at_mean" in state:  # a localised EKI had a state of its own
        last = state["members"] is not None
        moved = {"previous": state["members"], "checking": last, "mean_outputs": state.pop("at_mean")}
        return state | moved | {"members": 0 if last else len(state["points"]), "weight": study.regularization}
    return state


def _renamed(value: Any, within: str) -> Any:
    if isinstance(value, list):
        return [_renamed(item, within) for item in value]
    if not isinstance(value, dict):
        return value
    names = {name: _RENAMED.get(within + name, name) for name in value}
    return {new: _renamed(value[old], f"{new}.") for old, new in names.items()}


def runs_in(state: Fields, study: Study, width: int) -> tuple[Floats, Floats] | None:
    """The points and the `width` outputs of the runs that a default method remembers. A failed run's are NaN."""
    if state.get("values") is not None and "tried" in state:
        outputs = np.full((len(state["tried"]), width), np.nan)
        outputs[state["ok"]] = state["values"]
        return state["tried"], outputs
    descent = state.get("descent") or {}
    if best := [each for each in (state.get("minimum"), descent.get("here"), descent.get("best")) if each]:
        scores, outputs = (np.array([each[name] for each in best]) for name in ("scores", "outputs"))
        return study.problem.prior.points(scores), _without_penalty(outputs, study, width)
    return None


def finished_answer(state: Fields, study: Study, width: int, rng: np.random.Generator) -> Answer | None:
    """The answer of a finished default method, whose runs had `width` outputs. None for any other."""
    if not state["done"]:
        return None
    if "survey" in state:
        return _best_fit(state["minimum"], study, width)
    return _posterior(state, study, rng) if "cloud" in state else None


def _posterior(state: Fields, study: Study, rng: np.random.Generator) -> Answer:
    draws, outputs, observed = state["cloud"], state["outputs"], study.problem.observations.positions
    if outputs is None:
        groups = [observed, np.setdiff1d(np.arange(state["values"].shape[1]), observed)]
        outputs, _ = emulate_outputs(state["tried"][state["ok"]], state["values"], draws, groups, rng)
    level: Level = "unreliable"
    if state["suspicion"] == "flat":
        reason = "The fit did not respond to the parameters in any run near these draws."
    elif state["outcome"] in ("checked", "weighted"):
        level, reason = "verified", f"Checked against {state['checked_runs']:,} fresh runs."
    elif not state["blur"] and state["drift"] < _SETTLED_DRIFT:
        level, reason = "approximate", "The draws settled, but fresh runs did not confirm them."
    else:
        reason = "The emulated posterior still moved from one round to the next."
    return Answer(
        points=draws,
        outputs=outputs,
        emulated=state["outputs"] is None,
        verdict=Verdict(level, (reason, _EARLIER)),
        noise_unknowns=_by_name(state["cloud_sds"], study),
        scatter=_scatter(state, study) if study.problem.stochastic else None,
        failures_modelled=True,
    )


def _scatter(state: Fields, study: Study) -> Floats:
    """From the later half of the pairs of runs, which lie near the posterior."""
    residuals = np.full((len(state["ok"]), study.problem.observations.size), np.nan)
    residuals[state["ok"]] = study.likelihood.residuals(state["values"])
    differences = residuals[1::2] - residuals[:-1:2]
    differences = differences[np.isfinite(differences).all(axis=1)]
    return np.mean(differences[len(differences) // 2 :] ** 2, axis=0) / 2


def _best_fit(minimum: Fields, study: Study, width: int) -> Answer:
    outcome, hits, starts = minimum["outcome"], minimum["hits"], minimum["starts"]
    agreed = f"{hits} of {starts} starts ended at this misfit."
    if outcome == "converged" and not (minimum["poor"] and hits == 1 < starts):
        verdict = Verdict("verified", (f"Converged to a local minimum. {agreed}", _EARLIER))
    elif outcome == "flat" and hits > 1 and (minimum["repeated"] or not minimum["poor"]):
        verdict = Verdict("verified", (f"Converged, but other parameters may fit as well. {agreed}", _EARLIER))
    else:
        verdict = Verdict("unreliable", (f"The search ended without a sure minimum ({outcome}). {agreed}", _EARLIER))
    best = study.problem.prior.points(minimum["scores"][None])
    outputs = _without_penalty(minimum["outputs"][None], study, width)
    return Answer(
        points=best,
        outputs=outputs,
        emulated=False,
        verdict=verdict,
        best=best[0],
        best_outputs=outputs[0],
        noise_unknowns=_by_name(minimum["noise_sds"][None], study),
        scatter=np.full(study.problem.observations.size, minimum["roughness"] ** 2),
        error_root=minimum["error_root"],
        regularization=minimum["regularization"] if len(minimum["outputs"]) == width else None,
        failures_modelled=outcome in ("converged", "flat"),
    )


def _by_name(noise_sds: Floats, study: Study) -> dict[str, Floats]:
    return {unknown.name: noise_sds[:, column] for column, unknown in enumerate(study.likelihood.unknown_sds)}


def _without_penalty(outputs: Floats, study: Study, width: int) -> Floats:
    """A `Penalty` put its terms between the outputs that have data and the forecasts."""
    start = study.problem.observations.layout.size
    return np.delete(outputs, slice(start, start + outputs.shape[1] - width), axis=1)
