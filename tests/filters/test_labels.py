"""Labelled parts and observations, in any order, give the track of plain ones."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from state_spaces import MEAN, MODEL_COV, NOISE_COV, OBSERVE, STEP, linear, with_gaps

import enkal as ek

STATE, GAUGES = ["level", "speed", "bias"], ["north", "south"]
DAYS = pd.date_range("2024-01-01", periods=12, name="date")
DATA = pd.DataFrame(with_gaps(ek.twin(linear(), 12, seed=0).observations), DAYS, GAUGES)
PLAIN = ek.assimilate(linear(initial=MEAN), DATA.to_numpy())
PARTS = {
    "initial": pd.Series(MEAN, STATE),
    "step": pd.DataFrame(STEP, STATE, STATE).iloc[::-1, [1, 0, 2]],
    "observe": pd.DataFrame(OBSERVE, GAUGES, STATE).iloc[:, ::-1],
    "model_cov": pd.DataFrame(MODEL_COV, STATE, STATE).iloc[::-1],
    "noise_cov": pd.DataFrame(NOISE_COV, GAUGES, GAUGES).iloc[::-1, ::-1],
}


@pytest.mark.parametrize(
    "observations",
    [
        DATA,
        DATA[GAUGES[::-1]].astype("Float64"),
        xr.DataArray(DATA[GAUGES[::-1]]).T,
        [row.dropna()[::-1] for _, row in DATA.iterrows()],
        DATA[GAUGES[::-1]].to_dict("records"),
        DATA.to_numpy(),
    ],
    ids=["frame", "nullable", "transposed", "rows", "dicts", "plain"],
)
def test_a_labelled_model_is_matched_to_any_observations(observations):
    track = ek.assimilate(linear(**PARTS), observations)
    assert_allclose(np.hstack([track.mean, track.innovations]), np.hstack([PLAIN.mean, PLAIN.innovations]), atol=1e-9)


def test_noise_and_a_function_s_result_take_the_order_of_the_observations():
    def observe(states):
        return pd.DataFrame(states @ OBSERVE.T, columns=GAUGES)[GAUGES[::-1]]

    model = linear(observe=observe, noise_cov={"south": 4, "north": 1})
    track, plain = (ek.assimilate(each, DATA, ek.ETKF(), seed=0) for each in (model, linear(noise_cov=[1, 4])))
    assert_allclose(track.mean, plain.mean)


def test_a_stream_remembers_the_order_of_its_first_observation(tmp_path):
    model = linear(initial=MEAN, noise_cov=PARTS["noise_cov"])
    running = ek.Filter(model)
    for time, (_, row) in enumerate(DATA.iterrows()):
        running.predict()
        running.update(row[::-1] if time else row)
        running.save(tmp_path / "filter")
        running = ek.Filter.load(tmp_path / "filter", model)
    assert_allclose(running.mean, PLAIN.mean[-1])


def test_what_changes_with_time_is_matched_by_its_times():
    days = pd.date_range("2023-12-30", periods=15)
    sds, inputs = pd.Series(np.arange(1.0, 16), days), pd.DataFrame({"b": np.arange(15.0), "a": 1.0}, days)
    control = pd.DataFrame(np.eye(3, 2), STATE, ["a", "b"])
    model = linear(**PARTS | {"noise_cov": ek.Varying(sds[::-1]), "control": control[::-1]})
    plain = linear(initial=MEAN, noise_cov=ek.Varying(np.arange(3.0, 16)), control=np.eye(3, 2))
    track = ek.assimilate(model, DATA, inputs=inputs, forecast=1)
    expected = ek.assimilate(plain, DATA.to_numpy(), inputs=inputs[["a", "b"]].to_numpy()[2:], forecast=1)
    assert_allclose(track.forecast.mean, expected.forecast.mean)


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        (DATA[::-1], "date=2024-01-11 follows date=2024-01-12"),
        (DATA.assign(west=1.0), r"lacks the labels \(west\)"),
        (DATA.reset_index(), "the column 'date'"),
    ],
)
def test_observations_that_cannot_be_matched_are_refused(observations, message):
    with pytest.raises(ek.InputError, match=message):
        ek.assimilate(linear(**PARTS), observations)


def test_a_missing_day_is_not_passed_over_in_silence():
    model = ek.StateSpace(0.9, 1, initial=stats.norm(), noise_sd=1, model_sd=0.5)
    series = pd.Series(ek.twin(model, 60, seed=0).observations[:, 0], pd.date_range("2024-01-01", periods=60))
    assert (
        ek.assimilate(model, series.set_axis(pd.date_range("2024", periods=60, freq="MS"))).verdict.level == "verified"
    )
    verdict = ek.assimilate(model, series.drop("2024-01-09")).verdict
    assert (verdict.level, "uneven, as before 2024-01-10" in verdict.reasons[0]) == ("approximate", True)


def test_labels_reach_the_summary_the_plots_and_the_table(tmp_path):
    ek.assimilate(linear(**PARTS), DATA.tz_localize("Asia/Tokyo"), forecast=4).save(tmp_path / "track")
    track = ek.load(tmp_path / "track")
    assert "state[speed]" in track.summary()
    table = track.to_dataframe()
    assert (table.index == DAYS.tz_localize("Asia/Tokyo")).all()
    assert_allclose(table["state[bias]", "mean"], PLAIN.mean[:, 2], atol=1e-9)
    ax = track.plot_states("speed")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("date (UTC)", "state[speed]")
    assert ax.lines[1].get_xdata()[-1] == np.datetime64("2024-01-15T15")
    track.plot(pd.DataFrame(PLAIN.mean, columns=STATE)[STATE[::-1]]).canvas.draw()
    plt.close("all")
