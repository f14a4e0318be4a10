"""Earlier runs, as a method is given them. What the default methods make of them is tested with those."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest
from problems import DECAYED, TIMES, assert_same_result, decay, decay_problem
from scipy import stats

import enkal as ek
from enkal.core.method import State

PRIOR = {"size": stats.norm(2, 0.5), "rate": stats.lognorm(0.5)}


@dataclass(frozen=True)
class Listening(ek.ESMDA):
    """It notes the runs that it is given, and then asks for other points than `ESMDA` would."""

    given: list = field(default_factory=list, init=False, compare=False)

    def start_from(self, study, points, outputs, rng):
        self.given.append((study.problem.prior.values(points), outputs))
        state = self.start(study, rng)
        return replace(state, points=state.points / 2)


def counting(forward=decay):
    calls = []
    return calls, lambda p: calls.append(p) or forward(p)


def sample(forward=decay, method=None, *, problem=(), **options):
    stated = decay_problem(forward, **{"prior": PRIOR} | dict(problem))
    return ek.sample(stated, method or ek.ESMDA(1), **{"members": 8, "seed": 0} | options)


def crashing(p):
    return decay(p) if p["size"] < 2.3 else None


@pytest.mark.parametrize("kind", ["result", "saved result", "store", "table", "list"])
def test_every_kind_of_earlier_work_reaches_the_method_under_other_data_noise_and_priors(tmp_path, kind):
    made, forward = counting(crashing)
    first = sample(forward, store=tmp_path / "store")
    first.save(tmp_path / "saved")
    table = first.run_table
    reuse = {
        "result": first,
        "saved result": ek.load(tmp_path / "saved"),
        "store": str(tmp_path / "store"),
        "table": ek.RunTable.of(table.parameters, table.outputs),
        "list": [first, tmp_path / "store"],
    }[kind]
    prior = {"rate": stats.uniform(0, 1), "size": stats.lognorm(0.3, scale=2)}
    data = {"level": np.where(TIMES > 1, np.nan, DECAYED), "half_life": 1.0}
    calls, forward = counting(crashing)
    method = Listening(1)
    result = sample(forward, method, problem={"prior": prior, "data": data, "noise_sd": 0.2}, reuse=reuse)
    ((values, outputs),) = method.given
    inside = [p for p in made if p["rate"] < 1]
    assert 0 < len(inside) < len(made)
    for name in prior:
        np.testing.assert_allclose(values[name], [p[name] for p in inside])
    np.testing.assert_equal(outputs.ok, values["size"] < 2.3)
    np.testing.assert_allclose(outputs.residuals[:, -1], (np.log(2) / values["rate"][outputs.ok] - 1) / 0.2)
    assert len(calls) == result.runs + 2 + (kind == "list")  # one of each source that worked, and one that failed
    assert f"also used {len(inside)} runs of earlier work" in str(result.verdict)


def test_reuse_adds_up_and_a_store_resumes_without_being_told_again(tmp_path):
    first = sample()
    unbroken = sample(decay, Listening(2), reuse=first)
    sample(decay, Listening(2), reuse=first, store=tmp_path, max_runs=8)
    (tmp_path / "state.npz").unlink()
    assert_same_result(sample(decay, Listening(2), store=tmp_path), unbroken)
    assert_same_result(sample(decay, Listening(2), store=tmp_path, reuse=first), unbroken)
    for source in (unbroken, tmp_path):
        sample(decay, method := Listening(1), reuse=source)
        assert len(method.given[0][1].ok) == 16 + 24


def test_another_models_runs_are_refused_even_beside_the_right_ones_and_the_store_stays_free(tmp_path):
    other = sample(lambda p: decay(p) | {"level": decay(p)["level"] + 0.1})
    with pytest.raises(ek.InputError, match="given to reuse are the runs of another model"):
        sample(decay, Listening(1), reuse=[other, sample()], store=tmp_path)
    assert_same_result(sample(decay, Listening(1), store=tmp_path), sample())
    with pytest.raises(ek.InputError, match="began without reuse"):
        sample(decay, Listening(1), reuse=other, store=tmp_path)


def test_versions_that_agree_need_no_check_and_others_are_refused():
    first = sample(problem={"version": "1"})
    calls, forward = counting()
    assert sample(forward, Listening(1), problem={"version": "1"}, reuse=first).runs == len(calls)
    with pytest.raises(ek.InputError, match="version 1 of the model, not of 2"):
        sample(problem={"version": "2"}, reuse=first)


def test_the_failures_of_a_model_that_has_been_mended_are_left_out():
    first, method = sample(crashing), Listening(1)
    sample(decay, method, reuse=first)
    assert method.given[-1][1].ok.tolist() == [True] * (16 - len(first.failures))


def test_a_forecast_that_is_new_is_kept():
    method = Listening(1)
    result = sample(lambda p: decay(p) | {"double": 2 * p["size"]}, method, reuse=sample(), max_runs=24)
    np.testing.assert_equal(result.predictions["double"], 2 * result.samples["size"])
    assert np.isnan(method.given[-1][1].values).sum() == 16


def test_rows_of_labelled_data_are_found_by_their_labels():
    def forward(p):
        return pd.Series(decay(p)["level"], index=TIMES)

    data, method = pd.Series(DECAYED, index=TIMES), Listening(1)
    first = sample(forward, problem={"data": data})
    sample(forward, method, problem={"data": data.iloc[[3, 0, 1]]}, reuse=first)
    np.testing.assert_equal(method.given[0][1].values, first.run_table.outputs[:, [3, 0, 1]])


@pytest.mark.parametrize("kind", ["field", "log-normal field", "correlated", "fractions"])
def test_fields_and_correlated_parameters_are_placed_under_the_new_prior(kind):
    def prior(sd):
        gaussian = ek.Matern(ek.Grid(12), length=0.3, sd=sd, modes=4)
        correlated = stats.multivariate_normal(np.ones(3), sd**2 * (np.eye(3) + 1))
        others = {"correlated": correlated, "fractions": stats.dirichlet(np.ones(3) / sd)}
        return {"field": gaussian, "log-normal field": ek.LogNormal(gaussian), **others}[kind]

    first = sample(lambda u: u[:2], problem={"prior": prior(1.0), "data": [1, 1]})
    sample(lambda u: u[:2], method := Listening(1), problem={"prior": prior(0.5), "data": [1, 1]}, reuse=first)
    np.testing.assert_allclose(method.given[0][0], first.run_table.parameters, atol=1e-9)


def test_a_method_that_cannot_learn_still_takes_the_runs_that_it_asks_for():
    changed = {"data": {"level": DECAYED + 0.1}}
    calls, forward = counting()
    result = sample(forward, problem=changed, reuse=sample())
    np.testing.assert_equal(result.samples, sample(problem=changed).samples)
    assert (result.runs, len(calls)) == (8, 8 + 1)
    assert "None of the earlier runs could be used" in str(sample(seed=1, reuse=result).verdict)


def test_a_store_whose_method_asks_for_other_points_now_starts_from_its_runs(tmp_path, monkeypatch):
    sample(decay, Listening(2), store=tmp_path / "halfway", max_runs=16)
    finished = sample(decay, Listening(2), store=tmp_path / "finished")
    start = Listening.start
    monkeypatch.setattr(Listening, "start", lambda *given: replace(s := start(*given), points=s.points + 0.1))
    monkeypatch.setattr(Listening, "state_type", State)  # which has other fields
    calls, forward = counting()
    assert_same_result(sample(forward, Listening(2), store=tmp_path / "finished"), finished)
    assert len(calls) == 1
    result = sample(forward, method := Listening(2), store=tmp_path / "halfway", max_runs=40)
    assert (len(method.given[0][1].ok), result.runs, result.rounds, len(calls)) == (16, 16 + 24, 2 + 3, 2 + 24)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ({"prior": PRIOR | {"more": stats.norm()}}, r"prior\['more'\] was none"),
        ({"data": {"level": DECAYED[:3]}}, "keep its place and make it NaN"),
        ({"data": {"other": 1.0}}, r"did not give data\['other'\]"),
    ],
)
def test_runs_that_do_not_fit_the_problem_are_refused_by_name(problem, message):
    with pytest.raises(ek.InputError, match=message):
        sample(problem=problem, reuse=sample())


def test_what_is_no_earlier_work_is_refused(tmp_path):
    for reuse, message in [(3, "must be a Result"), (tmp_path / "typo", "there is none")]:
        with pytest.raises(ek.InputError, match=message):
            sample(reuse=reuse)
    with pytest.raises(ek.InputError, match=r"have \[2, 3\] rows"):
        ek.RunTable.of({"a": [1, 2]}, np.ones((3, 4)))
