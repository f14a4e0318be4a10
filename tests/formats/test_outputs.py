import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import enkal as ek

KEYS = {"well": ["B", "A", "A"], "time": [0.1, 0.3, 0.1]}
LEVELS = [-0.25, 1500.0, 1.125]
CLEAN = "well,time,level\nA,0.1,1.125\nA,0.3,1500\nB,0.1,-0.25\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.swapcase(),
        "Run 7, of 12 May\n\n" + CLEAN,
        "Results by well and time level\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Starting\n" + CLEAN.replace(",", " ") + "Normal end of run 7\n",
        "# " + CLEAN.replace(",", "  "),
        '"well","time","level"\n"A","0,1","1,125"\n"A","0,3","1500"\n"B","0,1","-0,25"\n',
        " WELL  TIME  LEVEL\n A 1.00000001E-01 0.1125D+01\n A 0.300000012 1.5d3\n B .1 -2.5-001\n C 0.1 *****\n",
        'level,note,time,well\n-0.25,"a, b",0.1,B\n# checked\n1500,,0.30000000000000004,A\n1.125,x,0.1,A\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert read(text, "level", keys=KEYS).tolist() == LEVELS


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("1500", "*****"), {}, r"out.csv, line 3: '\*+' is not a number: the value was too wide"),
        (CLEAN.replace("1500", "-999.0"), {"no_data": -999}, "out.csv, line 3: -999.0 is the no-data value"),
        (CLEAN.replace("1500", ""), {}, "out.csv, line 3: a value is missing"),
        (CLEAN.replace("1500", "#DIV/0!"), {}, "line 3: '#DIV/0!' is not a number"),
        (CLEAN[:-12], {}, "out.csv, which ends at line 3, has no row with well = B, time = 0.1"),
        (CLEAN[:-7], {}, "out.csv, line 4: a value is missing"),
        (CLEAN + "A,0.1,2\n", {}, "line 5: a second row with well = A, time = 0.1, after line 2"),
        (CLEAN.replace(".", ","), {}, "line 2: there are 5 cells.*Decimal commas"),
        (CLEAN.replace("1500", '"1,500"'), {}, "line 3: '1,500' is not a number with the decimal mark '.'"),
        (CLEAN.replace("level", "head"), {}, "no column 'level', only well, time, head"),
        (CLEAN.replace("level", "level,Level ,level"), {}, "2 columns named 'level'"),
        (CLEAN.replace("1500", '"1500'), {}, "quotes"),
        ("well time (d) level flow\nB 0.1 1 2\n", {}, "line 2: there are 4 cells, but the table has 5 columns"),
        ("1 ** MODEL 2.3 **\n\nWELL TIME HEAD\n(-) (D) (M)\nA 0.1 1\n", {}, "no column 'level', only WELL, TIME, HEAD"),
        ("A test;;\nWell;Time (d);Level (m)\nA;0,1;1\n", {}, r"Did you mean 'Level \(m\)' and 'Time \(d\)'"),
        (
            "1 ** MODEL 2.3 **\n ERROR: NO FLOW\n",
            {},
            "no table with a column 'level'. Its last line is 'ERROR: NO FLOW'",
        ),
        ("well time level\nB 0.2 1\nB 9 1\nNormal end after 0.1 s\n", {}, r"time = 0.1. The nearest time is 0.2$"),
        (b"PK\x03\x04\x00\x00", {"encoding": "cp1252"}, "Save it as UTF-8 CSV"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8 text"),
        (CLEAN[:16], {}, "no rows of values"),
        ("", {}, "out.csv is empty"),
    ],
)
def test_a_faulty_or_ambiguous_table_names_the_cause(read, text, options, message):
    with pytest.raises(ek.InputError, match=message):
        read(text, "level", keys=KEYS, **options)


@pytest.mark.parametrize("text", ["1.2345E+03\n2.3456E+03\n3.4567E+0", "0.123456 0.234567 0.34", "1.23456\n2.34567\n3"])
def test_a_file_that_ends_within_a_number_is_cut_short(read, text):
    with pytest.raises(ek.InputError, match=r"line \d: the file is cut short"):
        read(text)
    assert len(read(text + "\n")) == 3


def test_the_format_can_be_declared(read):
    text = "Süd|1\n1|1,125\n2|1,500\n".encode("cp1252")
    assert read(text, 2, separator="|", decimal=",", skip=1, encoding="cp1252").tolist() == [1.125, 1.5]


@pytest.mark.parametrize("text", ["1.5 2\n3 4\n", "1.5,2\n3,4\n", "1,5;2\n3;4\n", "1,5 2\n3 4\n", "1.5, 2,\n3, 4,\n"])
def test_a_table_needs_no_header(read, text):
    assert read(text).tolist() == [[1.5, 2], [3, 4]]
    assert read(text, 1, keys={2: [4]}) == 3
    with pytest.raises(ek.InputError, match=r"line 1.*set skip"):
        read("Title\n" + text)


def test_a_cell_that_starts_with_a_hash_is_no_comment(read):
    assert read("well,y\n#A1,1\n# A2,2\n#checked\n", "y") == 1
    with pytest.raises(ek.InputError, match="line 1"):
        read("#DIV/0!,1\n2,3\n")


def test_a_gap_between_blanks_never_shifts_the_columns(read):
    with pytest.raises(ek.InputError, match="line 2: there are 2 cells"):
        read("1 2 3\n  5 6\n7 8 9\n", 2)


def test_an_accent_is_the_same_however_it_is_composed(read):
    assert read("puits,de\u0301bit\nRe\u0301,2\n", "débit", keys={"puits": ["Ré"]}) == 2


def test_large_whole_keys_never_match_their_neighbours(read):
    with pytest.raises(ek.InputError, match="no row with t = 1700000001"):
        read("t,y\n1700000000,1\n", "y", keys={"t": [1700000001]})


LISTING = """ BIOMASS = 7
 Mass  recovery (m3/s) =   84.328 PERCENT, CPU 0.01 S
 MASS RECOVERY FOLLOWS
 PEAK:-1.5D+02, AT 3
 STEP 1 ERROR=2%
 STEP 2 ERROR=1%
 WIDE = ***** AFTER 3
 RATE = 1,5 PER 24 H
"""


def test_a_number_is_found_by_its_label(read):
    for label, expected in {"mass recovery": 84.328, "MASS": 84.328, "PEAK:": -150, "error": [2, 1]}.items():
        assert read(LISTING, after=label).tolist() == expected
    assert read(LISTING, after="rate", decimal=",") == 1.5
    for label, message in {"WIDE": "line 7.*too wide", "RATE": "line 8.*Set decimal", "FOLLOWS": "no line"}.items():
        with pytest.raises(ek.InputError, match=message):
            read(LISTING, after=label)


def test_all_rows_with_one_value_and_rows_that_may_be_missing(read):
    assert read(CLEAN, "level", where={"well": "a"}).tolist() == [1.125, 1500]
    found = read(CLEAN, "level", where={"well": "A"}, keys={"time": [9, 0.3, 0.1, 8]}, optional=[0, 2, 3])
    np.testing.assert_equal(found, [np.nan, 1500, 1.125, np.nan])


@given(st.text("y1.,=: *-+eDn\n", max_size=20), st.sampled_from(["y", "y =", "*"]))
def test_any_listing_gives_numbers_or_a_message(read, text, label):
    with suppress(ek.InputError):
        assert read(text, after=label).dtype == float


def test_json_and_npy(read, tmp_path):
    text = json.dumps({"a": {"b": [1, 2.5]}, "rows": [{"y": 3}, {"y": 4}], "name": "x"})
    assert read("\ufeff" + text, "a.b", name="out.json").tolist() == [1, 2.5]
    assert read(text, "rows.y", name="out.json").tolist() == [3, 4]
    for content, key, message in [(text[:20], "a", "line 1"), (text, "c", "no key 'c'"), (text, "name", "'x'")]:
        with pytest.raises(ek.InputError, match=message):
            read(content, key, name="out.json")
    np.save(tmp_path / "good.npy", np.eye(2, 3, dtype=np.float32))
    np.save(tmp_path / "code.npy", np.array([print]))
    good = (tmp_path / "good.npy").read_bytes()
    assert read(good, 2, name="out.npy").tolist() == [0, 1]
    for content, options in [(good[:-4], {}), (good, {"shape": (3, 2)}), ((tmp_path / "code.npy").read_bytes(), {})]:
        with pytest.raises(ek.InputError, match=r"out\.npy"):
            read(content, name="out.npy", **options)


@given(
    st.lists(st.floats(allow_nan=False), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), (" ", ".")]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_numbers_are_read_exactly(read, values, marks, end):
    rows = [("row", "y"), *((str(row), repr(value).replace(".", marks[1])) for row, value in enumerate(values))]
    found = read("".join(marks[0].join(row) + end for row in rows), "y", decimal=marks[1])
    assert np.ravel(found).tolist() == values


@given(st.text('y1.,;\t "#-+eD*\n\r\0é', max_size=30), st.sampled_from([None, "y", 2]))
def test_any_text_gives_numbers_or_a_message(read, text, column):
    with suppress(ek.InputError):
        assert read(text, column).dtype == float
