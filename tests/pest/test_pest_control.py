import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from enkal import InputError
from enkal.formats.pest.control import Control

VERSION_2 = {
    "case.pst": """# made by hand
pcf version=2
* control data keyword
pestmode estimation
Par_Sigma_Range 20   # a comment
lambdas 0.1, 1.0
* parameter data external
tables\\PAR.csv
more.txt sep=w missing_values=-
* observation data external
obs.csv
* model command line
awk -f model.awk model.in > model.out
* model input external
in.csv
* model output
model.ins model.out
""",
    "tables/par.csv": "\ufeffName,transform,value,lower_bound,upper_bound,group,note\r\n"
    'base,none,2,-18,22,line,"a, b"\r\n\r\nslope,none,1,-9,11,line,\r\n,,,,,,\r\n',
    "more.txt": "parnme partrans parval1 parlbnd parubnd pargp scale offset partied\n"
    "gain\tfixed  3 0.1 10 held 0.5 -0.5 -\ntwin tied 2 -18 22 line 1 0 SLOPE\n",
    "obs.csv": "obsnme;obsval;weight;obgnme\nh1;4.1;2;early\nh2;5.2;2;early\nh3;7.4;2;early\n"
    "h4;8.6;1;late\nh5;10.1;1;late\nh9;0;0;late\n",
    "in.csv": "pest_file,model_file,\n.\\model.tpl,./model.in,\n",
}


def control():
    return Control(Path("case.pst").absolute())


def stated(read):
    """All that a control file says, as plain data."""
    tables = [vars(read.parameters), vars(read.observations) | {"equations": read.observations.equations.toarray()}]
    parts = [{key: repr(value) for key, value in table.items() if key != "lines"} for table in tables]
    return parts, list(read.templates), [name for name, _ in read.instructions], read.options.text("par_sigma_range")


def test_a_classic_file(case):
    read = control()
    assert read.parameters.adjustable.tolist() == [0, 1]
    assert read.parameters.parents.tolist() == [0, 1, 2, 1]
    assert read.parameters.ratios.tolist() == [1, 1, 1, 2]
    assert read.observations.weights.tolist() == [2, 2, 2, 1, 1, 0]
    assert "ies_lambda_mults" in read.options.unused()


def test_version_2_says_the_same(case):
    classic = stated(control())
    case.write(**VERSION_2)
    assert stated(control()) == classic


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_case_blanks_comments_and_line_ends_change_nothing(case, data):
    text, expected = Path("case.pst").read_text(), stated(control())
    lines = []
    for line in text.splitlines():
        if not line.startswith(("awk", "model.")):
            line = data.draw(st.sampled_from([str.upper, str.title, str]))(line)
        line = line.replace(" ", data.draw(st.sampled_from([" ", "\t", "   "])))
        lines += [
            data.draw(st.sampled_from(["", " "]))
            + line
            + data.draw(st.sampled_from(["", " ", " # it's so", " ~remark"]))
        ]
        lines += data.draw(st.sampled_from([[], [""], ["# * parameter data"], ["++# a remark"]]))
    Path("other.pst").write_bytes(data.draw(st.sampled_from(["\n", "\r\n", "\r"])).join(lines).encode("utf-8-sig"))
    assert stated(Control(Path("other.pst").absolute())) == expected


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(data=st.data())
def test_a_damaged_file_never_crashes(case, data):
    text = Path("case.pst").read_text() + "* prior information\npi 1.0 * base - 2 * slope = 0 1 early\n"
    at = data.draw(st.integers(0, len(text)))
    damage = data.draw(st.text("*+&=#()\"' \n0a", max_size=3))
    Path("other.pst").write_text(text[:at] + damage + text[at + data.draw(st.integers(0, 30)) :])
    with suppress(InputError):
        Control(Path("other.pst").absolute())


def test_prior_information(case):
    case.edit("slope none  relative 1.0  -9.0", "slope log factor 1.0  0.1")
    case.add("* prior information\npi1 -1.0 * Base\n& - 2.5e-1 * LOG(slope) = 1.5\n& 3.0 pr\npi2 2*base = 1 0 pr")
    observations = control().observations
    assert observations.equations.toarray().tolist() == [[-1, -0.25, 0, 0], [2, 0, 0, 0]]
    assert observations.names[-2:] == ["pi1", "pi2"]
    assert observations.outputs == 6
    assert (observations.values[-2], observations.weights[-2]) == (1.5, 3)


def test_inequalities_cost_nothing_where_they_hold(case):
    case.edit("4.1  2.0 early", "4.1  2.0 less_than")
    case.edit("5.2  2.0 early", "5.2  2.0 G_early")
    residuals = control().observations.residuals
    assert residuals(np.full(6, 4.0))[:3] == pytest.approx([0, 1.2, 3.4])
    assert residuals(np.full(6, 6.0))[:3] == pytest.approx([-1.9, 0, 1.4])


def test_tying_by_group_leaves_other_ties_alone(case):
    case.add("++tie_by_group(true)")
    assert control().parameters.parents.tolist() == [0, 1, 2, 1]
    case.edit("twin slope\n", "")
    case.edit("twin  tied", "twin  none")
    assert control().parameters.parents.tolist() == [0, 0, 2, 0]


def test_tied_bounds_narrow_the_parents(case):
    case.edit("2.0  -18.0 22.0  line 1.0  0.0  1\ntwin slope", "-2.0  -4.0 30.0  line 1.0  0.0  1\ntwin slope")
    assert [edge[1] for edge in control().parameters.limits(with_tied=True)] == [-9, 2]


def test_commands_for_derivatives_are_not_run(case):
    case.edit("> model.out\n", "> model.out\ntrue\n")
    assert len(control().commands) == 2
    case.edit("11.0  line 1.0  0.0  1", "11.0  line 1.0  0.0  2")
    assert len(control().commands) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pcf", "pfc", "line 1: a control file must begin with pcf"),
        ("estimation", "prediction", "line 3: PESTMODE prediction is not supported"),
        ("* parameter groups", "* file parameters", "line 11: the section '* file parameters' is not supported"),
        ("base  none", "base  sqrt", "line 14: PARTRANS must be log, none, fixed, tied"),
        ("base  none", "base  log", "line 14: base is log-transformed, so its lower bound must be above zero"),
        ("1.0  -9.0", "1,0  -9.0", "line 15: PARVAL1 must be a number, not '1,0'"),
        ("1.0  -9.0", "1.0  9.0", "line 15: slope starts outside its bounds"),
        ("gain  fixed", "BASE  fixed", "line 16: base is also on line 14"),
        ("twin slope", "twin gain", "line 18: twin is tied to gain, which is not an adjustable parameter"),
        ("twin slope\n", "", "line 17: twin is tied, but nothing says to which"),
        ("twin slope", "twin slope\nsum = base + slope", "line 19: the secondary parameters of PEST_HP"),
        ("twin slope", "twin slope\nidle none relative 1 0 2 line 1 0", "line 19: idle is in no template"),
        ("gain  fixed", "loss  fixed", "model.tpl, line 2: gain is not a parameter of case.pst"),
        ("h2 5.2  2.0 early", "h2 5.2", "line 24: it has 2 items, but needs OBSNME OBSVAL WEIGHT OBGNME"),
        ("h2 5.2  2.0", "h2 5.2  -2.0", "line 24: a weight cannot be negative"),
        ("h2 5.2  2.0 early\n", "", "model.ins, line 4: h2 is not in case.pst"),
        ("h9 0.0", "h8 0 0 late\nh9 0.0", "line 28: no instruction file reads h8"),
        ("model.tpl", "other.tpl", "line 32: there is no file 'other.tpl'"),
        ("model.tpl model.in", "model.tpl C:\\model.in", "line 32: each run has its own copy"),
        ("++random_seed(1)", "++ies_obs_en(noise.csv)", "line 36: ies_obs_en is not supported"),
        ("++random_seed(1)", "++ies_drop_conflicts(True)", "line 36: ies_drop_conflicts is not supported"),
        ("++random_seed(1)", "++ies_localiser(a.mat)", "Did you mean ies_localizer?"),
        ("++random_seed(1)", "++colour(red)", "line 36: the option colour is unknown"),
        ("++random_seed(1)", "++par_sigma_range(6)", "line 36: par_sigma_range has another value on line 34"),
        ("++random_seed(1)", "* prior information\np 1 * gain = 1 1 g", "line 37: gain is fixed or tied"),
        ("++random_seed(1)", "* prior information\np 1 * log(base) = 1 1 g", "base is not log-transformed"),
        ("++random_seed(1)", "* prior information\np base = 1 1 g", "line 37: a term such as"),
    ],
)
def test_mistakes_name_their_file_and_line(case, old, new, message):
    case.edit(old, new)
    with pytest.raises(InputError, match=re.escape(message)):
        control()


def test_options_that_change_nothing_are_only_listed(case):
    case.add("++ies_drop_conflicts(false) ies_restart_observation_ensemble(a.csv) ies_some_later_option(3)")
    assert {"ies_drop_conflicts", "ies_some_later_option"} <= set(control().options.unused())


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.filterwarnings("ignore")
def test_what_pyemu_writes(case, pyemu, version):
    case.add("* prior information\npi1 1.0 * base - 2.0 * slope = 1.5 3.0 pr")
    case.edit("4 6 1 0 2", "4 6 1 1 2")
    case.edit(" ies_lambda_mults(0.1, 1)", "")
    expected = stated(control())
    pyemu.Pst("case.pst").write("theirs.pst", version=version)
    assert stated(Control(Path("theirs.pst").absolute())) == expected
