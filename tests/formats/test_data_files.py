"""A file as people save it gives the right data, or else a message that names the setting which gives them."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import enkal as ek
from enkal.formats import source
from enkal.formats.readers import text as text_reader

NAN = np.nan


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('t,y,note\n1,950,"1,2"\n2,1.5,"3,4"\n', [950, 1.5]),
        ("t;y;note\n1;1.5;2,5\n2;1.200;\n", [1.5, 1.2]),
        ("t;y\n0,5;950\n1,5;1,200\n", [950, 1.2]),
        ("t;y\n0.5;2.125\n1.5;1.200\n", [2.125, 1.2]),
        ("t;y\n1;1500\n2;1.200\n", [1500, 1.2]),
        ("t\ty\n1\t2\n2\t1.125\n", [2, 1.125]),
        ("t;y\n1;950,5\n2;1.234,5\n3;1\u00a0234\n", [950.5, 1234.5, 1234]),
        ('t,y\n1,"1,234.5"\n2,1\'200\n', [1234.5, 1200]),
        ("t,y,site\n1,2,5\n2,3,7\n", [2, 3]),
        ("t,y,note\n1,2.5,5\n2,3,ok\n", [2.5, 3]),
        ("t,y\n1,2.0\n#2,999\n// 3,999\n%4,999\n5,3\n", [2, 3]),
        ("id,t,y\n1,1,2.0\n#2,2,999\n", [2]),
        ("well,t,y\nA,1,2\n#A,2,999\n# B,3,999\n# see log, 12\n", [2]),
        ("well,t,y\n# 1,1,2\n# 2,2,3\n", [2, 3]),
        ("t,y\n2021-03-01,2\n#2021-03-02,999\n", [2]),
        ('t,y\n1,2\n# the 5" pipe, "old\n2,3\n', [2, 3]),
        ('t,y,note\n1,2.0,ok\n2,2.1,"\n3,2.2,"\n4,2.3,x\n', [2, 2.1, 2.2, 2.3]),
        ('t,a,b,y\n1,"x, z",ok,2\n2,",",3\n3, " , " ,4\n', [2, 3, 4]),
        ('t,note,y\n1,",",2\n2,"big" well,3\n', [2, 3]),
        ('t,note,y\n1,"first\n\n# second, line",2\n2,,3\n', [2, 3]),
        ("t,y\nd,m3/s\n1,2\n", [2]),
        ("well,t,y\n,[d],(mg/L)\n-,1/s,kg m-3\nA,1,2\n", [2]),
        ("t,y\nTS,°C\n,Avg\n2021-03-01,2\n", [2]),
        ("well  t  y\n(d) (m)\n---- -- --\nA 1 2\n", [2]),
        ("well,t,y\nwell id,d,#/100 mL\nA,1,2\n", [2]),
        ("| t | y |\n|---|---|\n| 1 | 2 |\n", [2]),
        ("id,t,y\n1,1,2\n;2,2,999\n", [2]),
        ("what,t,y\n% cover,1,2\n%,2,3\n", [2, 3]),
        ("t,y\npeak flow,30\nlow flow,2\nmean flow,12\n", [30, 2, 12]),
        ("t,y\nA,NA\nB,2\n", [NAN, 2]),
        ("t,y\n1,2\n2,3\n\nSource: the survey of 2021\n", [2, 3]),
        ("t,y\nN,2\nS,4\nSE,9\nMax,5\nTotal P,1\n", [2, 4, 9, 5, 1]),
        ("t,y\nA,2\nB,4\nC,9\nD,15\n", [2, 4, 9, 15]),
        ("t,kind,y\n1,min,1\n1,mean,2\n1,max,3\n", [1, 2, 3]),
        ("t,y\n1,-950\n2,-999\n3,-1020\n", [-950, -999, -1020]),
        ("% t y\n1 2\n2 3\x1a", [2, 3]),
    ],
)
def test_an_ordinary_file_needs_no_setting(data, text, expected):
    np.testing.assert_equal(data(text, keys=["t"]).values, expected)


@pytest.mark.parametrize(
    ("text", "message", "setting", "expected"),
    [
        ('t,y,note\n1,950,"1,2"\n2,"1,200",\n', "line 3.*thousands", {"thousands": ","}, [950, 1200]),
        ("t;y;note\n1;950;1,5\n2;1,200;\n", "line 3.*decimal", {"decimal": ","}, [950, 1.2]),
        ("t;y\n1;950\n2;1.200\n", "line 3: 1.200 could be 1.2 or 1200", {"thousands": "."}, [950, 1200]),
        ("t;y;z\n1;1.125;0.5\n2;2.250;1\n", "line 2.*decimal", {"decimal": "."}, [1.125, 2.25]),
        ("t;y\n1.1;950\n1.2;1.200\n", "line 3.*decimal", {"decimal": "."}, [950, 1.2]),
        ("t\ty\n1\t950\n2\t1.200\n", "line 3.*thousands", {"thousands": "."}, [950, 1200]),
        ("t;y\n1;9,5\n2;1.200\n", "line 3.*thousands", {"thousands": "."}, [9.5, 1200]),
        ("t;y\n1.000;9,5\n2.000;1\n", "key '1.000'.*thousands", {"thousands": "."}, [9.5, 1]),
        ("t,y\n1,1 200\n", "line 2.*thousands", {"thousands": " "}, [1200]),
        ("t,y,note\n1,2,5\n2,3,7\n", "line 2: 2,5 could be one number", {"decimal": "."}, [2, 3]),
        ("t,y,Bemerkung\n1,2.5,\n2,3,7\n", "line 3: 3,7 could be", {"decimal": "."}, [2.5, 3]),
        ("t,y,\n1,2,5\n", "line 2: 2,5 could be", {"decimal": "."}, [2]),
        ("t,y,flag\n1,950\n2,1,200\n", "line 3: 1,200 could be", {"decimal": "."}, [950, 1]),
        ("well,t,y\n# 1,1,2\n# 2,2,3\nW3,3,4\n", "line 2: '# 1' could be a name", {"comment": ""}, [2, 3, 4]),
        ("well,t,y\nW1,1,2\n#W2,2,999\n", "line 3.*comment", {"comment": "#"}, [2]),
        ("t,y\n1,2\nREM 2,x\n", "line 3", {"comment": "REM"}, [2]),
        ("t,y\n5s,14n\n1,2\n", "line 2.*unit_rows", {"unit_rows": 1}, [2]),
        ("t,y\nA,dry\nB,2\n", "line 2.*no_data", {"no_data": "DRY"}, [NAN, 2]),
        ("y,t\nabout 3,\n2,1\n", "line 2", {"no_data": "about 3"}, [NAN, 2]),
        ("t,y\n1,-999.0\n2,1\n3,2\n", "line 2.*no_data = -999", {"no_data": "-999"}, [NAN, 1, 2]),
        ("t;y\n1;-9999,00\n2;1\n3;2\n", "line 2.*no_data = \\[\\]", {"no_data": []}, [-9999, 1, 2]),
        ("t,y\n1,9999\n2,1\n3,2\n", "line 2.*no_data = 9999", {"no_data": 9999}, [NAN, 1, 2]),
        ("what,t,y\n% cover,1,2\nheight,2,3\n", "line 2.*comment", {"comment": ""}, [2, 3]),
        ("t,y\nA,2\nB,4\nMean,3\n", "line 4.*summary_rows", {"summary_rows": False}, [2, 4, 3]),
        (" t       y\n 1-100.500\n 21200.250\n", "line 3.*widths", {"widths": [2, 8]}, [-100.5, 1200.25]),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_decides(data, text, message, setting, expected):
    with pytest.raises(ek.InputError, match=message):
        data(text, keys=["t"])
    np.testing.assert_equal(data(text, keys=["t"], **setting).values, expected)


@pytest.mark.parametrize("keys", [["t"], []])
@pytest.mark.parametrize(
    "row",
    [
        *("Median,4", "Std Dev,3.6", "STDEV,2.94", "Summe,15", "Mittelwert,5", "Minimum,2", "max.,9", "n,3"),
        *("Variance,13", "Total (all wells),15", "Average of wells,5.0", "合计,15", "Ogółem,15"),
        *("Keskiarvo,5", "Geometric mean,4.16", "95th percentile,8.5"),
    ],
)
def test_a_summary_is_no_measurement(data, row, keys):
    with pytest.raises(ek.InputError, match=r"line 5: the row .* sums up others"):
        data(f"t,y\nA,2\nB,4\nC,9\n{row}\n", keys=keys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,y\nTotal,6\nA,2\nB,4\n", "line 2: the row 'Total'"),
        ("t,y\nA,2\nB,4\nSubtotal,6\nC,1\nD,9\nSubtotal,10\n", "line 4: the row 'Subtotal'"),
        ("t,y\n1,2\n2,4\nMedian,77\n", "line 4: the row 'Median'"),
        ("t,y\n1,2\n2;2.5\n3,4\n", "line 3: this row does not have ','"),
        ("t;y\nA;2\nB 2,5\n", "line 3: this row does not have ';'"),
        ("t,y\n1,2\nn/a,3\n", "line 3: there is a value, but its column 't' is empty"),
        ('t,y\nA,2\n",3\n",4\n', 'line 3: " is a ditto mark'),
        ('t,y\nA,2\n"""",3\n', "line 3.*ditto"),
        ('t,y,note\n1,2,"approx\n2,3,\n3,4,the 5"\n', "line 2: a quote is not closed"),
        ("t,y\n2021-03-01T00:00Z,1\n2021-03-02,2\n", "Set time_zone"),
        (b"\x00\x01\x02\xff" * 9, "is a binary file"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is a binary file"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0", "binary file: a workbook in Excel's old format"),
        (b"\x1f\x8b\x08\0", "binary file: compressed"),
        ("t,y\nSüd,1\n".encode("cp1252"), "set encoding"),
        ("t,y\n1,1\n".encode("utf-16-le"), "set encoding"),
    ],
)
def test_what_is_no_table_of_measurements_is_refused(data, text, message):
    with pytest.raises(ek.InputError, match=message) as caught:
        data(text, keys=["t"])
    assert "binary" not in message or "encoding" not in str(caught.value)


@pytest.mark.parametrize("mark", [-9.99e33, "-9.99e33", "-9,99E+33"])
def test_a_mark_for_no_data_counts_in_any_spelling_and_precision(data, mark):
    text = f"y\n{np.float32(-9.99e33):.9e}\n-0.999D+34\n-9.9901e33\n"
    np.testing.assert_equal(data(text, no_data=mark).values, [NAN, NAN, -9.9901e33])


def test_identifiers_that_look_like_numbers_stay_apart_in_labels_and_groups(data):
    ids = ["007", "7", "1.1", "1.10", "1E2", "100", "12345678901234567890", "12345678901234567891"]
    text = "id,t,y\n" + "".join(f"{each},1,{at}\n" for at, each in enumerate(ids))
    assert data(text, keys=["id"]).labels() == [f"y[id={each}]" for each in ids]
    assert list(data(text, keys=["t"], group="id").parts) == [f"y_{each}" for each in ids]
    assert data("id,y\n007,1\n012,2\n", keys=["id"]).labels() == ["y[id=007]", "y[id=012]"]
    assert data("w,t,y\nA,2.5,1\nB,2.50,2\n", keys=["w", "t"]).keys["t"] == [2.5, 2.5]


def test_keys_reach_the_problem_as_labels(data):
    (axis,) = data("well,day,y\nA,1 Mar 2021,1\nB,2021-03-02 06:00,2\n", keys=["well", "day"]).data()["y"].axes
    assert [axis.text(0), axis.text(1)] == ["well=A, day=2021-03-01", "well=B, day=2021-03-02T06:00"]


def test_a_table_past_the_limit_is_refused_unread(data, tmp_path):
    with (tmp_path / "data.csv").open("wb") as file:
        file.truncate(source.MOST_BYTES + 10**6)
    with pytest.raises(ek.InputError, match="201 MB, and the limit for a table is 200 MB"):
        data(None)


LINES = st.sampled_from(["1,ok,2.5", "", "# x", '2,"a\nb",3', '3,",4', ",,", '"4","é, ü",5', "t,note,y", " 5 , x , 6 "])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(LINES, max_size=12), st.integers(1, 40))
def test_rows_and_line_numbers_do_not_depend_on_how_much_is_read_at_once(data, monkeypatch, lines, size):
    monkeypatch.setattr(text_reader, "_CHARACTERS_AT_ONCE", size)
    text = "\n".join(["t,note,y", "0,,0", *lines, ""])
    expected = [0, *(float(line.rpartition(",")[2]) for line in lines if line.strip()[-1:].isdigit())]
    assert data(text).values.tolist() == expected
    with pytest.raises(ek.InputError, match=f"line {text.count(chr(10)) + 1}: 'x1'"):
        data(text + "9,,x1\n")


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*'1.,;\t "#-:/\n\n', "1.200", "Total", "2021-03-01", "nan", "y", "t"]), max_size=25))
def test_any_data_file_gives_numbers_or_a_message(data, pieces):
    for separator in ",; ":
        with suppress(ek.InputError):
            found = data(f"t{separator}y\n{''.join(pieces)}", keys=["t"], group="t")
            assert len(found.labels()) == len(found.values) == sum(len(each.values) for each in found.data().values())
