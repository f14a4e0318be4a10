"""Labelled and complex data: every way of stating them gives the rows that plain arrays in the data's order give."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import enkal as ek
from enkal.problem.jacobian import flat_jacobian
from enkal.problem.labels import Axis, Labelled
from enkal.problem.outputs import split_outputs

SERIES = pd.Series([1.0, 2, 3], index=list("ABC"))
DAYS = pd.date_range("2020-03-01", periods=3, name="date")
FRAME = pd.DataFrame({"a": [1.0, 2, 3], "b": [4.0, 5, 6]}, index=DAYS)
GRID = xr.DataArray([[1.0, 2], [3, 4]], coords={"x": [10, 20], "t": [0.1, 0.3]})
COVARIANCE = pd.DataFrame([[1, 0.5, 0], [0.5, 4, 1], [0, 1, 9]], index=SERIES.index, columns=SERIES.index)


def problem(data, forward=None, **noise):
    return ek.Problem(forward, prior={"k": stats.norm(0, 10)}, data=data, **noise or {"noise_sd": 1})


def row(data, outputs, members=None):
    return split_outputs(outputs, members, problem(data).observations.layout)[0]


@pytest.mark.parametrize(
    ("data", "outputs"),
    [
        (SERIES, SERIES[::-1]),
        (SERIES[["C", "A"]], SERIES),
        (SERIES[["B", "B", "A"]], SERIES),
        (SERIES, SERIES[::-1].to_frame()),
        (SERIES, SERIES[::-1].to_xarray()),
        (SERIES, SERIES[::-1].to_dict()),
        (SERIES.to_dict(), SERIES[::-1]),
        (SERIES, SERIES.to_numpy()),
        (SERIES, SERIES.reset_index(drop=True)),
        (SERIES.astype("Int64"), SERIES[::-1].astype("Float64")),
        (pd.Series([1.0, np.nan, 3]).dropna(), pd.Series([1.0, 2, 3])),
        (FRAME, FRAME[["b", "a"]][::-1]),
        (FRAME, {"b": FRAME.b[::-1], "a": FRAME.a.to_numpy()}),
        (FRAME, FRAME.to_numpy()),
        (FRAME, FRAME[::-1].to_xarray()),
        (FRAME, xr.DataArray(FRAME[["b", "a"]]).T),
        (FRAME[["a"]], FRAME.a[::-1]),
        (FRAME.stack(), FRAME.stack()[::-1]),
        (FRAME.a.tz_localize("UTC"), FRAME.a.tz_localize("UTC").tz_convert("Asia/Tokyo")[::-1]),
        (FRAME.a.set_axis(DAYS.strftime("%Y-%m-%d")), FRAME.a[::-1]),
        (FRAME.a.set_axis(DAYS.date), FRAME.a[::-1]),
        (GRID, GRID.T),
        (GRID, GRID[::-1, ::-1].assign_coords(t=[3 * 0.1, 0.1])),
        (GRID, GRID.T.assign_coords(t=np.float32([0.1, 0.3]))),
        (GRID.drop_vars(["x", "t"]), GRID.T),
        (GRID.to_series(), GRID.T.to_series()),
        (Labelled([1.0, 3.0], (Axis.of({"well": ["A", "C"]}),)), SERIES),
    ],
)
def test_outputs_that_equal_the_data_are_paired_with_them(data, outputs):
    np.testing.assert_array_equal(row(data, outputs)[0], problem(data).observations.flat)


@given(st.permutations(range(3)), st.permutations(range(4)), st.permutations(["x", "t", "member"]))
def test_a_batch_may_have_any_order_of_axes_and_labels(xs, ts, dimensions):
    values = np.arange(24.0).reshape(2, 3, 4)
    batch = xr.DataArray(values, {"x": list("pqr"), "t": np.arange(4) / 10}, ("member", "x", "t"))
    found = row(batch[0], batch.isel(x=xs, t=ts).transpose(*dimensions), members=2)
    np.testing.assert_array_equal(found, values.reshape(2, -1))


@pytest.mark.parametrize(
    ("data", "outputs", "message"),
    [
        (SERIES, SERIES.set_axis(list("ABD")), r"lacks the labels \(C\)"),
        (SERIES, SERIES[["A", "A", "B", "C"]], r"repeats the labels \(A\)"),
        (SERIES, SERIES.set_axis([1.0, 2, 3]), "of the type float64"),
        (FRAME.a, FRAME.a.tz_localize("Asia/Tokyo"), "time zone"),
        (GRID, GRID.rename(x="u", t="v"), "has the dimensions"),
        (GRID, GRID.assign_coords(t=[0.1, 0.3001]), r"lacks the labels \(t=0.3\)"),
        (pd.Series([3.0, 1, 2]).sort_values(), pd.Series([1.0, 2, 3]), "by label or by position"),
        (SERIES, SERIES * 1j, "must be real"),
        (FRAME.assign(well=list("xyz")), FRAME, r"set_index\('well'\)"),
    ],
)
def test_what_cannot_be_matched_is_refused_with_the_cause(data, outputs, message):
    with pytest.raises(ek.InputError, match=message):
        row(data, outputs)


@pytest.mark.parametrize(
    ("data", "name", "noise", "plain"),
    [
        (SERIES, "noise_sd", SERIES[::-1], [1, 2, 3]),
        (SERIES.to_dict(), "noise_sd", SERIES[::-1], [1, 2, 3]),
        (FRAME, "noise_sd", FRAME[["b", "a"]][::-1], np.arange(1, 7)),
        (FRAME, "noise_sd", FRAME.to_numpy(), np.arange(1, 7)),
        (FRAME, "noise_sd", pd.Series({"b": 2, "a": 1}), [1, 1, 1, 2, 2, 2]),
        (FRAME, "noise_sd", FRAME.a[::-1], [1, 2, 3, 1, 2, 3]),
        (GRID, "noise_sd", GRID.T, [1, 2, 3, 4]),
        (GRID, "noise_sd", GRID.x[::-1], [10, 10, 20, 20]),
        (SERIES, "noise_cov", COVARIANCE.loc[list("CAB"), list("BCA")], COVARIANCE.to_numpy()),
        (SERIES.to_dict(), "noise_cov", COVARIANCE.iloc[::-1, ::-1], COVARIANCE.to_numpy()),
        (SERIES[:2], "noise_cov", COVARIANCE.iloc[::-1, ::-1], COVARIANCE.to_numpy()[:2, :2]),
        (SERIES, "noise_cov", ek.LowRank(SERIES[::-1], SERIES[::-1]), ek.LowRank([1, 2, 3], [1, 2, 3])),
        (SERIES, "noise_cov", ek.BlockDiagonal([SERIES[["B", "A"]], [3]]), [1, 2, 3]),
        ([1j, 2], "noise_sd", [1, 2], [1, 1, 2, 2]),
        ([1j, 2], "noise_sd", 1 + 2j, [1, 2, 1, 2]),
        ([1j, 2], "noise_cov", [[2, 1], [1, 2]], np.kron([[2, 1], [1, 2]], np.eye(2))),
    ],
)
def test_noise_is_matched_by_label(data, name, noise, plain):
    ours = problem(data, **{name: noise}).likelihood
    identity = np.eye(ours.observations.size)
    expected = problem(ours.observations.flat, **{name: plain}).likelihood.covariance.whiten(identity.copy())
    np.testing.assert_allclose(ours.covariance.whiten(identity), expected)


def test_a_covariance_across_the_columns_of_a_frame_is_ambiguous():
    with pytest.raises(ek.InputError, match="which of the columns"):
        problem(FRAME, noise_cov=np.eye(6))


def test_missing_values_of_nullable_types_are_not_observed():
    frame = pd.DataFrame({"n": pd.array([1, None], "Int64"), "flag": pd.array([None, True], "boolean")})
    np.testing.assert_array_equal(problem(frame).observations.flat, [1, np.nan, np.nan, 1])
    np.testing.assert_array_equal(problem([1, pd.NA]).observations.flat, [1, np.nan])


def test_labels_name_a_datum():
    assert problem(FRAME).observations.label(4) == "b[date=2020-03-02]"
    assert problem(GRID * 1j).observations.label(3) == "output[x=10, t=0.3, part=imag]"


def test_labels_leave_the_fingerprints_of_data_and_noise_as_they_were():
    labelled, plain = problem(SERIES, noise_sd=SERIES), problem([1, 2, 3], noise_sd=[1, 2, 3])
    assert plain.fingerprints().items() <= labelled.fingerprints().items()


def test_a_store_is_refused_for_the_same_values_under_other_labels(tmp_path):
    def fit(data):
        return ek.optimize(problem(data, lambda p: p["k"] * SERIES), seed=0, store=tmp_path / "store")

    fit(SERIES[:2])
    with pytest.raises(ek.InputError, match="labels"):
        fit(SERIES[:2].set_axis(["B", "C"]))


def test_other_data_take_the_order_of_the_first():
    first = problem(SERIES, noise_sd=[1, 2, 3])
    for other in (2 * SERIES[::-1], [2, 4, 6]):
        observations = first.with_data(other).observations
        assert (observations.flat.tolist(), observations.label(0)) == ([2, 4, 6], "output[A]")


def test_a_jacobian_is_matched_by_label():
    frame = pd.DataFrame({"p": [1.0, 2, 3], "q": [4.0, 5, 6]}, index=SERIES.index)
    stated = ek.Problem(None, prior={"p": stats.norm(), "q": stats.norm()}, data=SERIES, noise_sd=1)
    shuffled = frame[["q", "p"]][::-1]
    for returned in (shuffled, dict(shuffled), xr.DataArray(shuffled)):
        found = flat_jacobian(returned, stated.observations.layout, stated.prior.layout)
        np.testing.assert_array_equal(found, frame)


@pytest.mark.parametrize("jacobian", [None, lambda p: {"k": np.array([1 + 2j, 3j, 1])}])
def test_complex_data_are_fitted_and_come_back_complex(jacobian):
    unit = np.array([1 + 2j, 3j, 1])
    data = 2 * unit * [1, 1, np.nan]
    stated = problem(data, lambda p: p["k"] * unit, noise_sd=0.1, jacobian=jacobian)
    result = ek.optimize(stated, regularization=0, seed=0)
    assert (result.estimate["k"], result.fit.data) == (pytest.approx(2), 4)
    assert result.standard_errors["k"] == pytest.approx(0.1 / np.sqrt(14), rel=1e-3)
    np.testing.assert_array_equal(result.data, data)
    assert (result.predictions.dtype, result.predictions.shape[1:]) == (complex, (3,))


def test_plain_data_load_neither_pandas_nor_xarray():
    code = (
        "import sys, enkal as ek, scipy.stats as s; ek.Problem(None, prior=s.norm(), data=[1j], noise_sd=1); "
        "sys.exit(bool({'pandas', 'xarray'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
