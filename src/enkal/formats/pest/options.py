"""The options of PEST++: those that enkal honours, those that it has no use for, and those that it must refuse."""

import difflib
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from enkal.formats.pest.lines import Line
from enkal.formats.pest.sections import Sections

_HONOURED = {
    *("additional_ins_delimiters", "check_tplins", "enforce_tied_bounds", "fill_tpl_zeros", "forecasts"),
    *("forgive_unknown_args", "glm_normal_form", "glm_num_reals", "ies_csv_by_reals", "ies_enforce_bounds"),
    *("ies_localizer", "ies_localizer_forgive_missing", "ies_num_reals", "ies_parameter_ensemble", "obscov"),
    *("overdue_giveup_minutes", "par_sigma_range", "parcov", "pestmode", "phimlim", "random_seed", "tie_by_group"),
    "tpl_force_decimal",
}
_ALIASES = {
    "predictions": "forecasts",
    "parameter_covariance": "parcov",
    "parcov_filename": "parcov",
    "observation_covariance": "obscov",
    "obscov_filename": "obscov",
    "tie_by_groups": "tie_by_group",
    "rand_seed": "random_seed",
    "ies_par_en": "ies_parameter_ensemble",
    "ies_par_csv": "ies_parameter_ensemble",
    "ies_parameter_csv": "ies_parameter_ensemble",
    "ies_localizer_forgive_extra": "ies_localizer_forgive_missing",
    "ies_obs_en": "ies_observation_ensemble",
    "ies_obs_csv": "ies_observation_ensemble",
    "ies_observation_csv": "ies_observation_ensemble",
    "ies_weight_en": "ies_weight_ensemble",
    "ies_weights_en": "ies_weight_ensemble",
    "ies_weights_ensemble": "ies_weight_ensemble",
    "ies_phi_factors_file": "ies_phi_factor_file",
    "opt_decision_variable_groups": "opt_dec_var_groups",
    "opt_obj_func": "opt_objective_function",
}
_ANOTHER_PROBLEM = "it poses a problem of management, and enkal calibrates"
_CYCLES = "it takes the data in cycles, and enkal fits them all at once"
_REFUSED = {
    "ies_observation_ensemble": "enkal draws its own noise. State it by the weights, standard_deviation or obscov",
    "ies_weight_ensemble": "enkal needs one weight for each observation",
    "ies_phi_factor_file": "it changes the weights, which enkal takes to state the noise",
    "ies_drop_conflicts": "it leaves out data. Give those that you distrust a weight of zero",
    "opt_dec_var_groups": _ANOTHER_PROBLEM,
    "opt_objective_function": _ANOTHER_PROBLEM,
    "opt_constraint_groups": _ANOTHER_PROBLEM,
    "mou_objectives": _ANOTHER_PROBLEM,
    "da_observation_cycle_table": _CYCLES,
    "da_parameter_cycle_table": _CYCLES,
    "da_weight_cycle_table": _CYCLES,
}
_TUNING_PREFIXES = (
    *("ies_", "glm_", "gsa_", "opt_", "mou_", "da_", "de_", "sqp_", "sweep_", "panther_", "overdue_", "debug_"),
    *("svd", "super_", "lambda", "n_iter_", "max_", "save_", "yamr_", "condor_", "hotstart_", "base_jacobian"),
)
_TUNING = {
    *("rstfle", "npar", "nobs", "npargp", "nprior", "nobsgp", "maxcompdim", "ntplfle", "ninsfle", "precis", "dpoint"),
    *("numcom", "jacfile", "messfile", "obsreref", "rlambda1", "rlamfac", "phiratsuf", "phiredlam", "numlam"),
    *("jacupdate", "lamforgive", "derforgive", "relparmax", "facparmax", "facorig", "iboundstick", "upvecbend"),
    *("absparmax", "phiredswh", "noptswitch", "splitswh", "doaui", "dosenreuse", "boundscale", "noptmax"),
    *("phiredstp", "nphistp", "nphinored", "relparstp", "nrelpar", "phistopthresh", "lastrun", "phiabandon", "icov"),
    *("icor", "ieig", "ires", "jcosave", "verboserec", "jcosaveitn", "reisaveitn", "parsaveitn", "parsaverun"),
    *("maxsing", "eigthresh", "eigwrite", "phimaccept", "fracphim", "memsave", "wfinit", "wfmin", "wfmax", "wffac"),
    *("wftol", "linreg", "regcontinue", "iregadj", "noptregadj", "regweightrat", "regsingthresh", "uncertainty"),
    *("iteration_summary", "der_forgive", "jac_scale", "upgrade_augment", "upgrade_bounds", "mat_inv", "auto_norm"),
    *("reg_frac", "global_opt", "num_tpl_ins_threads", "ensemble_output_precision", "use_parcov_scaling"),
}
_MISSPELT = 0.9
"""A name this like one that matters is taken for a slip of the pen. ies_observation_ensemble and its restart
option, which really differ, are 0.86 alike."""
_OPTION = re.compile(r"\s*([\w-]+)\s*\(((?:[^()]|\([^()]*\))*)\)\s*")
_FLAGS = {"true": True, "t": True, "1": True, "yes": True, "false": False, "f": False, "0": False, "no": False}


class Options:
    """Those on ++ lines and in the keyword section. The ones named in `ignored` are as good as absent."""

    def __init__(self, sections: Sections, ignored: Collection[str] = ()) -> None:
        self._folder, self._used = sections.path.parent, set[str]()
        self._given: dict[str, tuple[Line, str]] = {}
        self._ignored = {_canonical(name) for name in ignored}
        self._spelling: dict[str, str] = {}
        for line, name, value in _stated(sections):
            key, value = _canonical(name), value.strip().strip("\"'")
            if key in self._given and self._given[key][1].lower() != value.lower():
                line.refuse(f"{name} has another value on line {self._given[key][0].number}")
            self._spelling[key] = name.lower()
            if key not in self._ignored and value:
                self._given[key] = line, value
        forgiving = self.flag("forgive_unknown_args")
        for key, (line, value) in self._given.items():
            _check(line, self._spelling[key], value, forgiving)

    def unused(self) -> list[str]:
        """Those that nothing has asked for."""
        return [name for key, name in self._spelling.items() if key not in self._used or key in self._ignored]

    def line(self, key: str) -> Line:
        return self._given[key][0]

    def text(self, key: str) -> str:
        self._used.add(key)
        return self._given[key][1] if key in self._given else ""

    def flag(self, key: str, default: bool = False) -> bool:
        if (text := self.text(key)) and text.lower() not in _FLAGS:
            self.line(key).refuse(f"{key} must be true or false, not {text!r}")
        return _FLAGS.get(text.lower(), default)

    def positive(self, key: str) -> float | None:
        if not (text := self.text(key)):
            return None
        if (value := self.line(key).real(key, text)) <= 0:
            self.line(key).refuse(f"{key} must be above zero")
        return value

    def count(self, key: str) -> int | None:
        """None also for zero, with which PEST++ turns such an option off."""
        if not (text := self.text(key)):
            return None
        if (value := self.line(key).real(key, text)) < 0 or not value.is_integer():
            self.line(key).refuse(f"{key} must be a whole number, not {text!r}")
        return int(value) or None

    def file(self, key: str) -> Path | None:
        return self.line(key).existing(self._folder, name) if (name := self.text(key)) else None


def _canonical(name: str) -> str:
    return _ALIASES.get(name.lower(), name.lower())


def _stated(sections: Sections) -> Iterator[tuple[Line, str, str]]:
    for line in sections.lines("control data keyword"):
        name, *value = line.text.split(None, 1)
        yield line, name, "".join(value)
    for line in sections.options:
        text = line.text.removeprefix("++").strip()
        while text and not text.startswith("#"):
            if not (found := _OPTION.match(text)):
                line.refuse(f"an option is written ++name(value), not {text[:40]!r}")
            yield line, found[1], found[2]
            text = text[found.end() :]


def _check(line: Line, name: str, value: str, forgiving: bool) -> None:
    key = _canonical(name)
    if key in _REFUSED and _FLAGS.get(value.lower(), True):
        how = "delete it, or list it under ignore in the study file that `enkal init NAME.pst` writes"
        line.refuse(f"{name} is not supported: {_REFUSED[key]}. To go on without it, {how}")
    if key in _HONOURED or key in _REFUSED or key in _TUNING or forgiving:
        return
    if close := difflib.get_close_matches(key, [*_HONOURED, *_REFUSED], 1, _MISSPELT):
        line.refuse(f"the option {name} is unknown. Did you mean {close[0]}?")
    if not key.startswith(_TUNING_PREFIXES):
        line.refuse(f"the option {name} is unknown. If it does not change the problem, add forgive_unknown_args(true)")
