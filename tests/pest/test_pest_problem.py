"""The prior, the noise and the localiser that a control file leads to."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from enkal import InputError
from enkal.cli.places import Places
from enkal.cli.study_file.study import StudyFile
from enkal.problem.layout import member

COVARIANCE = "2 2 1\n1 1.2\n1.2 4\n* row and column names\nslope\nbase\n"
ENSEMBLE = "real_name,SLOPE,base,gain,twin\n0,1,2,5,0\n1,10,30,5,0\n2,0.1,-1,5,0\n"


def study(name="case.pst", goal=None):
    return StudyFile(Places(Path(name).absolute()), goal)


def parameters(file, points):
    """All four of them, as a row for each point."""
    values, assignment = file.problem.prior.values(np.asarray(points, float)), file.pest.prior.assignment()
    return np.array([assignment.values(member(values, row)) for row in range(len(points))])


def test_the_bounds_span_the_stated_number_of_sds_and_cut_the_prior_off(case):
    case.edit("++par_sigma_range(20)\n", "")
    case.edit("slope none  relative 1.0  -9.0  11.0", "slope log factor 1.0 0.1 1000")
    scores = np.array([-5.0, -1, 0, 2, 30])
    base, slope, _, twin = parameters(study(), np.c_[scores, scores]).T
    assert base == pytest.approx(stats.truncnorm(-2, 2, 2, 10).ppf(stats.norm.cdf(scores)))
    assert np.log10(slope) == pytest.approx(stats.truncnorm(-1, 3).ppf(stats.norm.cdf(scores)))
    assert twin == pytest.approx(2 * slope)


def test_parcov_correlates_the_parameters(case):
    case.write(**{"prior.cov": COVARIANCE})
    case.add("++parcov(PRIOR.COV)")
    steps = parameters(study(), np.eye(2))[:, :2] - case.mean
    assert steps.T @ steps == pytest.approx(np.array([[4, 1.2], [1.2, 1]]))


def test_a_matrix_that_is_no_covariance_is_refused(case):
    case.write(**{"prior.cov": COVARIANCE.replace("1.2", "3")})
    case.add("++parcov(prior.cov)")
    assert "is no covariance matrix" in case("check", "case.pst").err


def test_an_ensemble_is_clipped_and_moves_by_logarithms(case):
    case.write(**{"prior.csv": ENSEMBLE})
    case.edit("slope none  relative 1.0  -9.0", "slope log factor 1.0 0.01")
    case.add("++ies_par_en(prior.csv)")
    file = study()
    assert file.prior["log10(slope)"].array.tolist() == [0, 1, -1]
    first = parameters(file, file.problem.prior.initial(3, np.random.default_rng(0)))
    assert first == pytest.approx(np.array([[2, 1, 5, 2], [22, 10, 5, 20], [-1, 0.1, 5, 0.2]]))
    case.edit("ies_num_reals(40)", "ies_num_reals(2)")
    assert study().problem.prior.members == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("SLOPE", "slop", "has no realisations of slope"), ("2,5", "2,6", "fixed parameter gain a different value")],
)
def test_mistakes_in_an_ensemble(case, old, new, message):
    case.write(**{"prior.csv": ENSEMBLE.replace(old, new)})
    case.add("++ies_parameter_ensemble(prior.csv)")
    with pytest.raises(InputError, match=message):
        study()


def chi_square(file, residuals):
    return np.square(file.problem.likelihood.residuals(file.problem.observations.values[None] + residuals)).sum()


def test_obscov_joins_groups_and_drops_what_it_does_not_name(case):
    case.write(**{"noise.cov": COVARIANCE.replace("slope\nbase", "h1\nh4")})
    case.add("++obscov(noise.cov)")
    file = study()
    assert chi_square(file, [1, 2]) == pytest.approx(np.linalg.solve([[1, 1.2], [1.2, 4]], [1, 2]) @ [1, 2])
    assert "does not name h2, h3, h5" in file.pest.remarks()[0]


def test_a_group_can_have_a_covariance_file(case):
    case.write(**{"late.cov": "1 1.2 0\n1.2 4 0\n0 0 1\n"})
    case.edit("early\nlate\n", "early 5.0\nlate late.cov\n")
    expected = 4 + np.linalg.solve([[1, 1.2], [1.2, 4]], [1, 2]) @ [1, 2]
    assert chi_square(study(), [1, 0, 0, 1, 2]) == pytest.approx(expected)


def test_standard_deviation_columns_come_before_bounds_and_weights(case):
    rows = "".join(f"h{t},1,2,all,{sd}\n" for t, sd in zip((1, 2, 3, 4, 5), ("0.1", "", "", "", ""), strict=True))
    case.write(**{"obs.csv": f"obsnme,obsval,weight,obgnme,standard_deviation\n{rows}h9,0,0,all,1\n"})
    case.cut("observation data", "* observation data external\nobs.csv\n")
    assert chi_square(study(), [1, 1, 0, 0, 0]) == pytest.approx(104)
    assert chi_square(study(goal="optimize"), [1, 1, 0, 0, 0]) == pytest.approx(8)


def test_a_best_fit_keeps_to_the_weights_in_spite_of_obscov(case):
    case.write(**{"noise.cov": COVARIANCE.replace("slope\nbase", "h1\nh4")})
    case.add("++obscov(noise.cov)")
    assert chi_square(study(goal="optimize"), np.ones(5)) == pytest.approx(case.weights @ case.weights)


@pytest.mark.parametrize(("stated", "centre"), [("5", 5), ("", 2), ("23", 2)])
def test_a_mean_column_centres_the_prior_if_it_is_within_the_bounds(case, stated, centre):
    rows = f"base,none,2,-18,22,line,{stated}\nslope,log,1,1e-3,1e5,line,10\ngain,fixed,3,1,9,held,4\n"
    case.write(**{"par.csv": f"parnme,partrans,parval1,parlbnd,parubnd,pargp,mean\n{rows}twin,fixed,2,1,9,held,\n"})
    case.cut("parameter data", "* parameter data external\npar.csv\n")
    file = study()
    assert parameters(file, np.zeros((1, 2)))[0] == pytest.approx([centre, 10, 3, 2])
    assert ("The mean of base is outside" in file.pest.remarks()[0]) == (stated == "23")
    assert parameters(study(goal="optimize"), np.zeros((1, 2)))[0] == pytest.approx([2, 1, 3, 2])


@pytest.mark.parametrize(("group", "costs"), [("lessflow", [0, 1]), ("GreaterFlow", [1, 0]), ("level", [1, 1])])
def test_a_group_is_an_inequality_by_how_its_name_begins(case, group, costs):
    case.edit("h5 10.1 1.0 late", f"h5 10.1 1.0 {group}")
    observations = study().pest.control.observations
    found = [abs(observations.residuals(observations.values + step)[4]) for step in (-1, 1)]
    assert found == pytest.approx(costs)


@pytest.mark.parametrize("parcov", ["", "++parcov(prior.cov)"])
def test_the_localiser_keeps_data_from_a_parameter(case, parcov):
    case.write(**{"loc.csv": ",line,base\nearly,1,0\nh4,1,0\n", "prior.cov": COVARIANCE})
    case.add(f"++ies_localizer(loc.csv)\n{parcov}")
    case.write(**{"case.toml": 'pest.file = "case.pst"\nmethod = { name = "ESMDA", steps = 1, members = 12 }'})
    file = study("case.toml")
    prior = file.unstarted.ask().points
    outcome = case("run", "case.toml")
    assert "loc.csv does not name h5" in outcome.err
    posterior = case.table("par")
    assert np.sort(posterior["base"]) == pytest.approx(np.sort(prior["base"]))
    assert np.std(posterior["slope"]) != pytest.approx(np.std(prior["slope"]), rel=0.1)


def test_many_parameters_go_by_group_and_keep_their_names(case):
    names = [f"k{at}" for at in range(30)]
    rows = "".join(f"{name} log factor 1 0.1 10 {'early' if at % 2 else 'k'} 1 0\n" for at, name in enumerate(names))
    case.edit("twin slope\n", rows + "twin slope\n")
    case.edit("~gain~", "~gain~ " + " ".join(f"~{name}  ~" for name in names), "model.tpl")
    file = study()
    assert {key: entry.shape for key, entry in file.prior.items()} == {"line": (2,), "k": (15,), "early": (15,)}
    assert (file.labels["k[2]"], file.labels["line[1]"]) == ("k4", "slope")
    assert not file.prior.keys() & {key for key in file.pest.places if key not in file.pest.data.places}


def test_noptmax_is_the_budget_of_a_large_posterior(case):
    rows = "".join(f"k{at} log factor 1 0.1 10 k 1 0\n" for at in range(120))
    case.edit("twin slope\n", rows + "twin slope\n")
    case.add("++check_tplins(false)")
    assert study().unstarted.max_runs == 51 * 40
    case.edit("50 0.005", "0 0.005")
    assert study().options["max_runs"] is None


def test_a_study_file_changes_priors_and_noise(case):
    assert case("init", "case.pst").status == 0
    assert study("case.toml").unstarted.identity() == study().unstarted.identity()
    case.edit('# "base" =', '"base" =', "case.toml")
    case.edit("# [data.", "[data.", "case.toml")
    case.edit("# noise_sd", "noise_sd", "case.toml")
    case.edit("[parameters]", "[parameters]\nline = 4", "case.toml")
    file = study("case.toml")
    assert parameters(file, [[stats.norm.ppf(0.25)]])[0] == pytest.approx([-8, 4, 3, 8])
    assert list(file.problem.likelihood.unknowns) == ["early_sd"]
    assert "exists already" in case("init", "case.pst").err


def test_a_study_file_can_pass_over_an_option(case):
    case.add("++ies_obs_en(noise.csv)")
    case.write(**{"case.toml": '[pest]\nfile = "case.pst"\nignore = ["ies_observation_ensemble"]'})
    assert "ies_obs_en" in study("case.toml").pest.remarks()[-1]
