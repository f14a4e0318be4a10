"""A study file that refers to a control file, with what can be changed in it as comments."""

import json

from enkal.cli.pest.setup import PestSetup
from enkal.cli.places import Places
from enkal.cli.study_file.study import load_study

_TEXT = """# The parameters, the data and the model are those of the control file, which is read anew each time.
[pest]
file = {file}
# ignore = ["ies_localizer"]   # options of PEST++ to pass over

[method]
goal = {goal}   # "sample" for a posterior, "optimize" for a best fit
# max_runs = 500

[workers]
count = 1   # runs at a time on this machine. For a cluster, replace it with:
# cluster = "slurm"
# jobs = 20
# memory = "4GB"

[model]
# timeout = 3600   # seconds after which a run counts as failed
# fail_if = [{{ file = "mfsim.lst", lacks = "Normal termination" }}]   # what a failed run writes
# links = ["rainfall"]   # large files and folders that the model only reads, which are then not copied for each run

# Another prior for a parameter or a group, before scale and offset; or a number, at which it is held fixed.
[parameters]
# {parameter} = {{ prior = "uniform", lower = {lower!r}, upper = {upper!r} }}

# The noise of a group of observations, in place of its weights: a number, or a prior if it is to be inferred.
# [data.{group}]
# noise_sd = {{ prior = "halfnormal", scale = {scale:.3g} }}
"""
_ROOM_FOR_NOISE = 3  # the example's prior reaches this far beyond the noise that the weights state


def study_text(control: Places) -> str:
    setup = PestSetup(load_study(control))
    given, first = setup.control.parameters, setup.control.parameters.adjustable[0]
    group, members = next(iter(setup.data.places.items()))
    return _TEXT.format(
        file=_quoted(control.file.name),
        goal=_quoted(setup.root.content["method"]["goal"]),
        parameter=_quoted(given.names[first]),
        lower=float(given.lower[first]),
        upper=float(given.upper[first]),
        group=_quoted(group),
        scale=_ROOM_FOR_NOISE * setup.data.sd[members].mean(),
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
