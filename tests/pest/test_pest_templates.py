import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from enkal import InputError
from enkal.formats.pest.templates import Speller, TemplateFile, narrowest, spelled

NUMBERS = st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300, allow_subnormal=False)


def template(folder, text):
    (folder / "a.tpl").write_bytes(text if isinstance(text, bytes) else text.encode())
    return TemplateFile(folder / "a.tpl")


def filled(file, values, exponent=True, zeros=False):
    speller = Speller(list(values), narrowest([file]), exponent=exponent, zeros=zeros)
    return file.filled(speller.numbers(np.array(list(values.values()), float)))


@given(NUMBERS, st.integers(9, 40))
def test_a_number_fits_with_a_point_and_all_the_digits_that_there_is_room_for(value, width):
    text = spelled(value, width)
    assert len(text) <= width
    assert "." in text
    overhead = len(f"-.e{math.floor(math.log10(abs(value))) if value else 0}")
    assert float(text) == pytest.approx(value, rel=10.0 ** (1 - min(width - overhead, 15)), abs=0)


@given(st.floats(-1e6, 1e6), st.integers(3, 30))
def test_a_number_without_an_exponent_has_none_and_never_becomes_zero(value, width):
    text = spelled(value, width, exponent=False)
    assert "e" not in text
    assert len(text) <= width
    assert not text or (float(text) == 0) == (value == 0)


@pytest.mark.parametrize(
    ("value", "width", "text"),
    [
        (12345.67, 8, "12345.67"),
        (12345.67, 6, "12346."),
        (12345.67, 5, "1.2e4"),
        (12345.67, 3, ""),
        (9.9999, 4, "10.0"),
        (-0.25, 4, "-.25"),
        (0.99999, 3, "1.0"),
        (1e-6, 12, "0.0000010000"),
        (1.23456789e-20, 10, "1.2346e-20"),
        (0.0, 3, "0.0"),
        (math.inf, 20, ""),
    ],
)
def test_spellings(value, width, text):
    assert spelled(value, width) == text


def test_spaces_abut_and_keep_their_columns(tmp_path):
    file = template(tmp_path, "PTF $\r\n$ A  $$ b      $ 100% ~\r\n$a       $\r\n")
    assert filled(file, {"a": 1 / 3, "b": -2}).splitlines() == [".33333      -2.0 100% ~", "    .33333"]
    assert filled(file, {"a": 0.5, "b": -2}, zeros=True).splitlines()[0] == "0000.5-0000002.0 100% ~"


def test_bytes_that_are_not_utf8_reach_the_model(tmp_path):
    file = template(tmp_path, b"ptf #\n\xb0C #t  #")
    assert filled(file, {"t": 2}).encode(errors="surrogateescape") == b"\xb0C   2.0"


def test_a_number_that_does_not_fit_names_its_place(tmp_path):
    with pytest.raises(ValueError, match=r"k = 1e-20 does not fit its space in a.tpl, line 3"):
        filled(template(tmp_path, "ptf ~\n\n~k~\n"), {"k": 1e-20})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("~k~\n", "line 1: the file must begin with ptf"),
        ("ptf a\n", "line 1: the file must begin with ptf"),
        ("ptf ~\n1\n~k~ ~j\n", "line 3: a ~ has no partner"),
        ("ptf ~\n~  ~\n", "line 2: ~  ~ must hold the name"),
    ],
)
def test_mistakes(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        template(tmp_path, text)
