import dataclasses
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import enkal as ek
from enkal.cli.places import Places
from enkal.cli.study_file import methods, priors
from enkal.cli.study_file.sections import Section
from enkal.cli.study_file.study import StudyFile


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[method]", "[methods]", "methods: unknown key. Did you mean 'method'?"),
        ("sd = 2", "sigma = 2", "parameters.slope.sigma: unknown key"),
        ('"normal", mean = 1, sd', '"lognormal", mean = 1, log_sd', "stated by median, log_sd, and not by its mean"),
        ("base = {", "base = [0, 1] #", "parameters.base: must be a prior, such as"),
        ("= 0.5", '= "0%"', "line 2: '0%' of this value is not above zero. Add a floor"),
        ("sd = 2", "sd = -2", "parameters.slope.sd: must be above zero"),
        ("sd = 2", 'sd = "2"', 'parameters.slope.sd: must be a number or a list of numbers, not "2"'),
        (", sd = 2", "", "parameters.slope.sd: missing"),
        ('"normal"', '"nromal"', "parameters.slope.prior: 'nromal' is unknown. Did you mean 'normal'?"),
        ("upper = 10", "upper = 0", "parameters.base.upper: must be above lower"),
        ("base =", "other = { prior = 'exponential', mean = 1 }\nbase =", "input.template uses the parameter 'other'"),
        ("base =", "bass =", "model: input.template, line 1: the placeholder 'base' is not a parameter"),
        ('"data.csv"', '"date.csv"', "data.level.file: there is no file 'date.csv'"),
        ('"data.csv"', '"C:\\Users"', "single quotes"),
        ("[data.level]", "[data]", "data.file: each set of data needs a table"),
        ('"time"]', '"day"]', "data.level: data.csv has no column 'day'"),
        ("noise_sd = 0.5", "", "data.level.noise_sd: missing"),
        ("noise_sd = 0.5", "noise_sd = 0", "data.level.noise_sd: it must be a positive number"),
        ("= 0.5", "= { prior = 'normal', mean = 1, sd = 1 }", "data.level.noise_sd: needs the prior of one positive"),
        ("= 0.5", "= 1\ngroup = 'well'\nnoise_sd_by_group.C = 1", "noise_sd_by_group.C: data.csv has no such group"),
        ('"awk",', '"no-such-program",', "model: the program 'no-such-program' is neither in"),
        ('["awk", "-f", "model.awk", "input.txt"]', '"awk -f model.awk"', "model.command: must be a list of words"),
        ('"input.template"', '"input.tpl"', "model.templates.\"input.txt\": there is no file 'input.tpl'"),
        ('"input.txt" =', "input.txt =", "model.templates.input: put a name with a dot in quotes"),
        ('level = "stdout.txt"', 'levels = "stdout.txt"', "model.outputs.levels: unknown key"),
        ("[forecasts]", "timeout = -1\n[forecasts]", "model: timeout must be a positive number"),
        ("steps = 2", "step = 2", "method.step: unknown key. Did you mean 'steps'?"),
        ("steps = 2", "steps = 0", "method: steps must be a whole number"),
        ("steps = 2", "goal = 'optimize'", "method.goal: ESMDA finds a posterior"),
        ("seed = 0", "[workers]\ncount = 0", "workers: count must be"),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_key_before_any_run(enkal, old, new, message):
    enkal.edit(old, new)
    status, out, error = enkal("run")
    assert (status, out) == (2, "")
    assert error.startswith("enkal: problem.toml")
    assert message in error
    assert not Path("problem.store").exists()


@pytest.mark.parametrize(
    ("function", "source", "message"),
    [
        ("model.py:simulat", None, "Did you mean 'simulate'?"),
        ("model.simulate", None, "model.py:simulate"),
        ("model.py:simulate", "def simulate(:", "SyntaxError"),
        ("model.py:simulate", "def simulate(p): return [1, 2]", "returned shape (2,), but (5,) is expected"),
    ],
)
def test_a_faulty_function_is_bad_input(enkal, function, source, message):
    enkal.use_model(f'[model]\nfunction = "{function}"')
    if source:
        Path("model.py").write_text(source)
    for command in ("check", "run"):
        assert message in enkal.json(command)["error"]
    enkal.use_model('[model]\nfunction = "mended.py:f"')
    Path("mended.py").write_text("def f(p): return [p['slope']] * 5")
    assert enkal.json("run")["runs"] == 18


def test_a_module_that_the_function_imports_is_part_of_the_model(enkal):
    enkal.use_model('[model]\nfunction = "model.py:simulate"')
    enkal.edit("import numpy", "import physics_of_wells, numpy", "model.py")
    Path("physics_of_wells.py").touch()
    enkal("run", "--max-runs", 6)
    Path("physics_of_wells.py").write_text("g = 9.81")
    assert "other file physics_of_wells.py" in enkal("run").err
    del sys.modules["physics_of_wells"]


@pytest.mark.parametrize(
    ("settings", "mean", "sd"),
    [
        ("prior='normal', mean=1, sd=2", 1, 2),
        ("prior='normal', mean=3, sd=2, lower=3", 3 + 2 * (2 / np.pi) ** 0.5, 2 * (1 - 2 / np.pi) ** 0.5),
        ("prior='Log-Normal', median=2, log_sd=1", 2 * np.exp(0.5), 2 * (np.e**2 - np.e) ** 0.5),
        ("prior='uniform', lower=2, upper=8", 5, 3**0.5),
        (f"prior='loguniform', lower=1, upper={np.e}", np.e - 1, ((np.e**2 - 1) / 2 - (np.e - 1) ** 2) ** 0.5),
        ("prior='triangular', lower=1, mode=1, upper=4", 2, 0.5**0.5),
        ("prior='halfnormal', scale=2", 2 * (2 / np.pi) ** 0.5, 2 * (1 - 2 / np.pi) ** 0.5),
        ("prior='exponential', mean=3", 3, 3),
        ("prior='gamma', shape=4, scale=3", 12, 6),
        ("prior='beta', a=1, b=1, lower=2, upper=8", 5, 3**0.5),
        ("prior='student', df=4, location=1, scale=3", 1, 18**0.5),
        ("prior='normal', mean=[1, 2], sd=3", [1, 2], [3, 3]),
        ("prior='normal', mean=1, sd=3, size=2", [1, 1], [3, 3]),
    ],
)
def test_the_words_of_a_prior_mean_what_they_say(settings, mean, sd):
    prior, _ = priors.parameters(Section(Path("problem.toml"), (), tomllib.loads(f"x = {{ {settings} }}")))
    np.testing.assert_allclose([prior["x"].mean(), prior["x"].std()], [mean, sd], strict=False)


def test_realisations_come_from_a_file(enkal):
    np.save("slopes.npy", np.arange(6.0))
    enkal.edit('"normal", mean = 1, sd = 2', '"draws", file = "slopes.npy"')
    assert [row["slope"] for row in enkal.rows(enkal.json("ask")["file"])] == [f"{n}.0" for n in range(6)]


def test_every_method_is_reached_by_its_name():
    kinds = [kind for kind in (getattr(ek, name) for name in ek.__all__) if hasattr(kind, "state_type")]
    assert len(kinds) >= 2
    for kind in kinds:
        section = Section(Path("problem.toml"), (), {"name": kind.__name__.lower()})
        assert type(methods.run_options(section)["method"]) is kind
        assert not {field.name for field in dataclasses.fields(kind)} & set(methods._OF_THE_RUN)


def test_all_mistakes_are_reported_at_once(enkal):
    for old, new in [("sd = 2", "sdd = 2"), ("upper = 10", "upper = 0"), ('"time"]', '"tme"]'), ("steps", "step")]:
        enkal.edit(old, new)
    enkal.edit("input.template", "input.tpl")
    enkal.edit("at =", "att =")
    keys = [line.split(": ")[1] for line in enkal.json("check")["error"].splitlines()]
    expected = "parameters.slope.sdd parameters.base.upper data.level forecasts.late.att"
    assert keys == [*expected.split(), 'model.templates."input.txt"', "method.step"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Total,,25.6,", "line 7: the row 'Total' sums up others"),
        ("Mean:,all,6.4,", "line 7: the row 'Mean:' sums up others"),
        ("B,sum,16.1,", "line 7: the row 'sum' sums up others"),
        (",,25.6,", "line 7: there is a value, but its column 'well' is empty. If it is a total"),
        ("B,5,<LOD,", "list it under no_data"),
        ("total,5,3.0,", None),
    ],
)
def test_a_row_that_is_no_measurement_is_named(enkal, row, message):
    enkal.edit("10.9,0.5\n", f"10.9,0.5\n{row}\n", "data.csv")
    report = enkal.json("check", "--no-run")
    assert message in report["error"] if message else report["data"] == 5


def test_relative_noise_and_several_marks_for_no_data(enkal):
    enkal.edit("noise_sd = 0.5", 'noise_sd = "10% + 0.1"\nno_data = ["n.d.", "<0.5", -999]')
    enkal.edit("B,3,,", "B,3,n.d.,\nB,5,<0.5,\nB,6,-999.0,", "data.csv")
    likelihood = StudyFile(Places(Path("problem.toml").absolute())).problem.likelihood
    observations = likelihood.observations
    sds = 1 / likelihood.residuals(observations.flat[None] + 1)[0]
    np.testing.assert_allclose(sds, [0.51, 0.62, 0.64, 1.19])


def test_dated_data_are_fitted_to_a_wide_table_in_model_time(enkal):
    Path("data.csv").write_text("well,time,level\n,,m\nA,13/03/2021 06:00,8.25\nB,14/03/2021,13\n")
    Path("model.awk").write_text(
        '{ print "hours A B"; for (t = 0; t < 5; t++) print 24 * t, $2 + $1 * (t + 2), $2 + 2 * $1 * (t + 2) }'
    )
    enkal.use_model("""
        [model]
        command = ["awk", "-f", "model.awk", "input.txt"]
        templates = { "input.txt" = "input.template" }
        start = 2021-03-12
        time_unit = "hours"
        outputs.level = { file = "stdout.txt", column = "{well}", keys = ["well", "hours"], interpolate = "hours" }
        [forecasts]
        late = { file = "stdout.txt", column = "A", at = { hours = [2021-03-15, 2021-03-16] } }""")
    report = enkal.json("check")
    assert {label: each["model"] for label, each in report["outputs"].items()} == pytest.approx(
        {"level[well=A time=2021-03-13T06:00:00]": 8.25, "level[well=B time=2021-03-14]": 13}
    )
    assert report["forecasts"] == pytest.approx({"late[hours=2021-03-15]": 10, "late[hours=2021-03-16]": 11})
    assert "late[hours=2021-03-16]" in enkal.json("run")["summary"]
    assert enkal.rows("problem.results/fit.csv")[0]["time"].startswith("2021-03-13")
    assert enkal("report").status in (0, 3)


def tables(content):
    yield content
    for value in content.values():
        if isinstance(value, dict):
            yield from tables(value)


KEYS = (
    "size bounds lower group column skip separator decimal no_data encoding files links json_input whole_file at after "
    "thousands widths comment unit_rows dates time_zone sheet interpolate start time_unit summary_rows "
    "noise noise_cov weights scale offset fail_if"
)
SCALARS = st.sampled_from([-1, 0, 2, 0.5, 1e300, np.inf, np.nan, True, "", "well", "data.csv", ".", "\0", "{{"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"name": inner}))


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_any_value_anywhere_is_taken_or_refused_with_a_message(enkal, monkeypatch, data):
    file = Path("problem.toml").absolute()
    content = tomllib.loads(file.read_text())
    table = data.draw(st.sampled_from(list(tables(content))))
    table[data.draw(st.sampled_from(list(table)) | st.sampled_from(KEYS.split()))] = data.draw(VALUES)
    monkeypatch.setattr(Section, "load", lambda _: Section(file, (), content))
    with suppress(ek.InputError):
        assert StudyFile(Places(file)).unstarted.waiting
