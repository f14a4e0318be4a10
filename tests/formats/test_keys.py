"""Matching a program's rows to the data: identifiers, dates, model time, interpolation and wide tables."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import enkal as ek


@pytest.mark.parametrize(
    "ids",
    [
        ["1.1", "1.10"],
        ["007", "7"],
        ["1E2", "100"],
        ["a", "A"],
        ["512345.12", "512345.14"],
        ["12345678901234567890", "12345678901234567891"],
    ],
)
def test_different_identifiers_never_merge(read, ids):
    one, other = ids
    assert read(f"id,y\n{other},2\n{one},1\n", "y", keys={"id": ids}).tolist() == [1, 2]
    with pytest.raises(ek.InputError, match=f"no row with id = {other}"):
        read(f"id,y\n{one},1\n", "y", keys={"id": ids})
    with pytest.raises(ek.InputError, match=f"no row with id = {other}, t = 2"):
        read(f"id,t,y\n{one},1,1\n{one},2,1\n{other},1,2\n", "y", keys={"id": [other], "t": [2]})


def test_spellings_of_one_key_match(read):
    keys = {"well": ["01", "2", "2", "2"], "t": ["2.5", "2.50", "3", "3.0"]}
    assert read("well,t,y\n1,2.5E+00,1\n2,2.5,2\n2,3,3\n", "y", keys=keys).tolist() == [1, 2, 3, 3]


def test_round_off_never_reaches_a_good_way_to_the_next_row(read):
    with pytest.raises(ek.InputError, match="no row"):
        read("t,y\n45000.0417,1\n45000.0833,2\n", "y", keys={"t": [45000.0451]})


@pytest.mark.parametrize(
    "spelled",
    [
        *("2021-03-14 18:30:00", "2021-03-14T18:30", "2021/3/14 18:30:00.000", "14.03.2021 18:30", "20210314T1830"),
        *("3/14/2021 6:30 PM", "14-Mar-2021 18:30", '"March 14th, 2021 6:30pm"', "Sun 14 MAR 2021 18:30"),
        "2021-03-14_18:30:00",
    ],
)
def test_an_instant_matches_however_it_is_spelled(read, spelled):
    for key in ("2021-03-14 18:30", datetime(2021, 3, 14, 18, 30), np.datetime64("2021-03-14T18:30", "ns")):
        assert read(f"t,y\n2021-03-14,1\n{spelled},2\n", "y", keys={"t": [key]}) == 2


def test_midnight_times_of_day_and_blanks(read):
    keys = {"t": [date(2021, 3, 2), "2021-03-01"]}
    assert read("t y\n2021-03-01 00:00:00 1\n2021-03-01 24:00 2\n", "y", keys=keys).tolist() == [2, 1]
    assert read("t,y\n08:00:00,1\n20:00:00,2\n", "y", keys={"t": ["8:00 pm", timedelta(hours=8)]}).tolist() == [2, 1]


def test_a_date_and_its_time_may_stand_in_two_columns(read, data):
    text = "day,hour,y\n14.03.2021,6:00,1\n14.03.2021,18:30,2\n"
    assert read(text, "y", keys={"day": ["2021-03-14T18:30"]}, time_of_day="hour") == 2
    assert data(text, keys=["day"], time_of_day="hour").labels()[0] == "y[day=2021-03-14T06:00:00]"


@given(st.datetimes(datetime(1000, 1, 2), datetime(9000, 1, 1)), st.integers(-720, 840))
def test_an_instant_matches_in_any_time_zone_and_its_neighbour_does_not(read, moment, minutes):
    moment = moment.replace(microsecond=0, tzinfo=UTC)
    local = moment.astimezone(timezone(timedelta(minutes=minutes)))
    assert read(f"t,y\n{local + timedelta(seconds=1)},1\n{local},2\n", "y", keys={"t": [moment]}) == 2


@pytest.mark.parametrize(
    ("cells", "key", "message", "setting", "expected"),
    [
        (["01/02/2021", "02/01/2021"], "2021-02-01", "which number is the day", {"dates": "day first"}, 1),
        (["01/02/2021", "02/01/2021"], "2021-02-01", "set dates", {"dates": "month first"}, 2),
        (["01/02/2021", "01/13/2021"], "01/02/2021", "set dates", {"dates": "month first"}, 1),
        (["13/02/21", "14/02/21"], "2021-02-14", "set dates", {"dates": "day first"}, 2),
        (["20210201", "20210202"], "2021-02-02", "holds numbers, but dates", {"dates": "%Y%m%d"}, 2),
        (["2021-07-01 10:00", "2021-07-01 12:00"], "2021-07-01T10:00Z", "time_zone", {"time_zone": "+02:00"}, 2),
        (["0", "1.5"], "2021-03-02 12:00", "start and time_unit", {"start": "2021-03-01", "time_unit": "days"}, 2),
        (["1", "0.04166667"], "2021-03-01 01:00", "start", {"start": date(2021, 3, 1), "time_unit": "d"}, 2),
        (["2021-03-01", "2021-03-02"], 24, "start", {"start": "2021-03-01", "time_unit": "hours"}, 2),
        (["0", "90"], "1:30:00", "time_unit", {"time_unit": "minutes"}, 2),
    ],
)
def test_a_key_that_could_mean_two_instants_names_the_setting(read, cells, key, message, setting, expected):
    text = f"t,y\n{cells[0]},1\n{cells[1]},2\n"
    with pytest.raises(ek.InputError, match=message):
        read(text, "y", keys={"t": [key]})
    assert read(text, "y", keys={"t": [key]}, **setting) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "2021-03-01", "time_unit": "years"}, "365.25 days"),
        ({"start": "2021-03-01"}, "time_unit must be"),
        ({"start": "01/03/2021", "time_unit": "days"}, "start must be a date"),
        ({"time_unit": "days"}, "dates need start"),
        ({"start": "2021-03-01T00:00Z", "time_unit": "days"}, "only one has a time zone"),
        ({"time_zone": "Mars"}, "time_zone must be"),
        ({"interpolate": "day"}, "interpolate must name one of the keys"),
    ],
)
def test_faulty_settings_of_time_are_refused(read, options, message):
    with pytest.raises(ek.InputError, match=message):
        read("t,y\n0,1\n", "y", keys={"t": ["2021-03-01"]}, **options)


CURVES = "well t y\nA 0 0\nB 4 40\nA 2 4\nB 1 10\nA 3 10\nB 0.30000001 3\n"


def test_interpolation_is_linear_within_each_series_and_only_on_request(read):
    keys = {"well": ["A", "B", "A", "A", "B"], "t": [0.5, 2, 2.5, 3, 0.3]}
    assert read(CURVES, "y", keys=keys, interpolate="t") == pytest.approx([1, 20, 7, 10, 3])
    with pytest.raises(ek.InputError, match="set interpolate = 't'"):
        read(CURVES, "y", keys=keys)
    dated = {"keys": {"t": ["2021-03-01 12:00"]}, "where": {"well": "A"}, "interpolate": "t"}
    assert read(CURVES, "y", **dated, start="2021-03-01", time_unit="days") == 1
    assert read("well,t,y\nA,2021-03-01,0\nA,2021-03-03,8\n", "y", **dated) == 2


@pytest.mark.parametrize(
    ("text", "well", "time", "message"),
    [
        (CURVES, "A", 3.5, "nothing is extrapolated"),
        (CURVES, "B", 0.1, "nothing is extrapolated"),
        (CURVES, "C", 1, "well is one of"),
        (CURVES.replace("A 2 4", "A 2 ***"), "A", 1, "line 4.*too wide"),
        (CURVES.replace("A 2 4", "A *** 4"), "A", 1, "line 4.*no value of t"),
        (CURVES.replace("A 2 4", "A 2"), "A", 1, "line 4: there are 2 cells"),
        (CURVES + "A 2 5\n", "A", 1, "a second row with well = A, t = 2"),
    ],
)
def test_interpolation_never_extrapolates_or_bridges_a_damaged_row(read, text, well, time, message):
    with pytest.raises(ek.InputError, match=message):
        read(text, "y", keys={"well": [well], "t": [time]}, interpolate="t")
    assert np.isnan(read(text, "y", keys={"well": [well], "t": [time]}, interpolate="t", optional=[0]))


@given(st.lists(st.integers(-99, 99), min_size=2, max_size=8, unique=True), st.floats(0, 1))
def test_interpolation_agrees_with_numpy(read, times, share):
    wanted = round(min(times) + share * (max(times) - min(times)), 3)
    found = read("t,y\n" + "".join(f"{t},{t**2}\n" for t in times), "y", keys={"t": [wanted]}, interpolate="t")
    assert found == pytest.approx(np.interp(wanted, sorted(times), np.square(sorted(times))))


def test_a_wide_table_gives_long_data(read):
    keys = {"well": ["W2", "w1", "W2", "W9"], "t": [1, 2, 1.5, 1]}
    text = "t,H_W1,H_W2,Q_W1\nd,m,m,m3/d\n1,10,20,0\n2,11,22,0\n"
    np.testing.assert_equal(read(text, "h_{well}", keys=keys, interpolate="t", optional=[3]), [20, 11, 21, np.nan])
    with pytest.raises(ek.InputError, match="no column 'h_W9', only t, H_W1"):
        read(text, "h_{well}", keys=keys, interpolate="t")
    with pytest.raises(ek.InputError, match=r'set column = "\{well\}"'):
        read(text, "head", keys=keys)
    assert read("t 0.50 1.00\n1 7 8\n", "{depth}", keys={"depth": [1, 0.5], "t": [1, 1]}).tolist() == [8, 7]
    assert read("W1,W2\n7,8\n", "{well}", keys={"well": ["W2", "W1"]}).tolist() == [8, 7]
    assert read(text, "H_{well}", where={"well": "W2"}).tolist() == [20, 22]


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("  t          a          q\n  1 1.0000E+00-2.0000E+00\n  2 1.0000E+00-4.0000E+00\n", "q", [-2, -4]),
        ("t a q\n(d) (m) (m)\n1-1.50-2.25\n2 1.50 4.00\n", "q", [-2.25, 4]),
        ("   t       a       q\n   1  10.500  20.250\n   2 100.5001200.250\n", "q", [20.25, 1200.25]),
        ("   t       a       q\n   1********  20.250\n   2  10.500-100.250\n", "q", [20.25, -100.25]),
        ("1 1.0E+00-2.0E+00\n2 1.0E+00-4.0E+00\n", 3, [-2, -4]),
        ("1 1.00-2.00\n2 1.00 4.00\n", 3, [-2, 4]),
        ("1.00-2.00-3.00\n1.0-100 5.00-6.00\n", None, [[1, -2, -3], [1e-100, 5, -6]]),
        ("depth q\n0.5-1.5 2\n", "q", 2),
    ],
)
def test_numbers_that_touch_are_parted(read, text, column, expected):
    assert read(text, column).tolist() == expected


def test_numbers_that_may_touch_need_widths(read):
    for text, column, expected in [("0.5-1.5 2.0\n", 2, -1.5), ("1.51.5 2.0\n", 1, 1.5)]:
        with pytest.raises(ek.InputError, match=r"line 1.*widths"):
            read(text, column)
        assert read(text, column, widths=[3, 4, 4] if column == 2 else [3, 3, 4]) == expected


def test_an_output_keeps_the_fingerprint_that_stores_hold():
    output = ek.Output("out.csv", "y", keys={"t": [1, "2.50"], "day": ["2021-03-01", "x"]}, where={"well": "07"})
    assert output.identity() == (
        "('out.csv', 'y', ['well', 't', 'day'], [(7.0, 1.0, '2021-03-01'), (7.0, 2.5, 'x')], None, None, "
        "TableFormat(separator=None, decimal=None, skip=0, no_data=(), encoding='utf-8-sig'))"
    )
    settings = [{}, {"interpolate": "t"}, {"time_unit": "h"}, {"time_unit": "d"}, {"dates": "day first"}]
    assert len({ek.Output("out.csv", "y", keys={"t": [1]}, **each).identity() for each in settings}) == len(settings)
