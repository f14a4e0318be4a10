"""What a template writes, and what it refuses to."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import enkal as ek
from enkal.formats.templates import Template, placeholders

VALUES = {"k": [1.0, 2.0], "m": [[1.0, 2.0], [3.0, 0.5]], "s": 3.0, "n": 2, "well": "W1"}


def filled(text, values=VALUES):
    template = Template("in.tpl", text)
    template.check(values := placeholders(values, None))
    return template.filled(values)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("k * 2", "2.0 4.0"),
        ("k + k", "2.0 4.0"),
        ("-1 * k", "-1.0 -2.0"),
        ("-k", "-1.0 -2.0"),
        ("10 ** k", "10.0 100.0"),
        ("-s ** 2", "-9.0"),
        ("(-s) ** 2", "9.0"),
        ("-2 ** 2", "-4"),
        ("2 ** 3 ** 2", "512"),
        ("2 ** -n ** 2", "0.0625"),
        ("m * k", "1.0 4.0\n3.0 1.0"),
        ("k * [10, 100]", "10.0 200.0"),
        ("k[1:] * 2", "4.0"),
        ("m[1, 0]", "3.0"),
        ("m[:, 0] / 2", "0.5 1.5"),
        ("sqrt(k ** 2)", "1.0 2.0"),
        ("log10(10 ** k) | int", "1 2"),
        ("k | log | exp | round(6)", "1.0 2.0"),
        ("k | reverse", "2.0 1.0"),
        ("(k | reverse) * 2", "4.0 2.0"),
        ("m | transpose | flatten", "1.0 3.0 2.0 0.5"),
        ("m | sum", "6.5"),
        ("m | min", "0.5"),
        ("k | length", "2"),
        ("m | join(',', attribute=1)", "2.0,0.5"),
        ("range(3) * s", "0.0 3.0 6.0"),
        ("m | width(4)", "  1.  2.\n  3. 0.5"),
        ("m | flatten | batch(3) | width(3)", " 1. 2. 3.\n0.5"),
        ("k | map('width', 4) | join", "  1.  2."),
        ("-s | width(4)", " -3."),
        ("'%.2f' % k", "1.00 2.00"),
        ("'%s=%.1E' | format(well, s)", "W1=3.0E+00"),
        ("'{:5.1f}'.format(s)", "  3.0"),
        ("'K ' ~ k", "K 1.0 2.0"),
        ("k | join(', ')", "1.0, 2.0"),
        ("k | replace('.', ',')", "1,0 2,0"),
        ("k | tojson", "[1.0, 2.0]"),
        ("' 0' * n", " 0 0"),
        ("'wet' if s > 5", ""),
    ],
)
def test_an_expression(expression, text):
    assert filled("{{ " + expression + " }}") == text


EXPRESSIONS = st.recursive(
    st.sampled_from(["k", "m", "s", "2.0", "0.5"]),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from(["+", "-", "*", "/", "**"]), inner)
        | st.builds("(-{})".format, inner)
        | st.builds("{}({})".format, st.sampled_from(["", "exp", "sqrt", "log"]), inner)
    ),
    max_leaves=5,
)


@given(EXPRESSIONS)
def test_arithmetic_is_that_of_numpy_or_is_refused(expression):
    names = {name: np.array(value) for name, value in VALUES.items()} | vars(np).copy()
    try:
        with np.errstate(all="raise", under="ignore"):
            expected = np.ravel(eval(expression, names))
    except ArithmeticError:
        expected = np.array([np.nan])
    try:
        found = np.array(filled("{{ " + expression + " }}").split(), float)
    except ek.InputError:
        assert np.iscomplexobj(expected) or not np.isfinite(expected).all()
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def test_statements_work_as_in_jinja():
    text = (
        "{% macro card(v) %}[{{ v }}]{% endmacro %}{% set total = namespace(v=0) %}{% set seen = [] %}"
        "{% for row in m %}{% for v in row if v >= 1 %}{% set total.v = total.v + v %}{% set _ = seen.append(v) %}"
        "{{ loop.index }}/{{ loop.length }}{{ card(v) }}{% endfor %}{% endfor %} {{ total.v }} {{ seen }}"
        "{% for key, v in dict(a=1).items() %} {{ key }}{{ v }}{% endfor %}{% raw %} {{ x }}{% endraw %}"
    )
    assert filled(text) == "1/2[1.0]2/2[2.0]1/1[3.0] 6.0 1.0 2.0 3.0 a1 {{ x }}"


def test_the_number_that_a_macro_writes_is_not_repeated_by_a_product():
    with pytest.raises(ek.InputError, match="is text"):
        filled("{% macro half(v) %}{{ v / 2 }}{% endmacro %}{{ 2 * half(s) }}")


def test_a_parameter_may_have_the_name_of_a_function():
    text = "{% for i in range(2) %}{{ range }} {{ log(log) }} {% endfor %}"
    assert filled(text, {"range": 7.0, "log": math.e}) == "7.0 1.0 7.0 1.0 "
    assert Template("", "{{ range(2) }}").mentioned == set()


def test_a_template_can_be_sent_to_a_worker():
    assert pickle.loads(pickle.dumps(Template("", "{{ -s ** 2 }}"))).filled(VALUES) == "-9.0"


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        *[(name, f"{name!r} is not a parameter") for name in ("range", "self", "exp", "dict", "lipsum")],
        ("k.append", "a function would be written"),
        ("'' ~ k.append", "a function would be written"),
        ("[k.append] | join", "a function would be written"),
        ("'%s' % k.append", "a function would be written"),
        ("k.append | string", "a function would be written"),
        ("none", "nothing would be written"),
        ("{'a': 1}", "a dict would be written"),
        ("1,5 * s", "decimals with a point"),
        ("k.T", "no attribute 'T'"),
        ("2 * k[5]", "no element 5"),
        ("k | random", "No filter named 'random'"),
        ("s ^ 2", r"Write a power as \*\*"),
        ("2 * s | width(8)", "put brackets"),
        ("2 * k | width(8)", "put brackets"),
        ("'%.1f' % s * 2", "put brackets"),
        ("2 * k | join(' ')", "put brackets"),
        ("[s] * 3", "or a longer list"),
        ("k + [0]", "or a longer list"),
        ("k + range(3)", r"shapes \(2,\) and \(3,\)"),
        ("(-s) ** 0.5", "not a finite real number"),
        ("k / 0", "not a finite real number"),
        ("1e308 * s", "not a finite real number"),
        ("log(k - 1)", r"log\(0\) is not a finite real number"),
        ("'nan' | float", "nan is not a number"),
    ],
)
def test_only_numbers_and_intended_text_are_written(expression, message):
    with pytest.raises(ek.InputError, match=f"in.tpl.* line 2: .*{message}"):
        filled("title\n{{ " + expression + " }}")


@pytest.mark.parametrize(
    "text",
    [
        "{{ 10 ** (10 ** 10) }}",
        "{{ 9 ** 9 ** 9 ** 9 }}",
        "{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}",
        "{% for i in range(10 ** 12) %}{% endfor %}",
        "{% set x = namespace(v=3) %}{% for i in range(99) %}{% set x.v = x.v * x.v %}{% endfor %}",
        "{% macro f(d) %}{% if d %}{{ f(d - 1) }}{{ f(d - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{{ 'x' * 10 ** 10 }}",
        "{{ 'x'.ljust(10 ** 10) }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ '{:>9999999999}'.format(1) }}",
        "{{ s | width(10 ** 10) }}",
        "{{ s | round(10 ** 10, 'ceil') }}",
        "{{ range(10 ** 5) * (range(10 ** 5) | batch(1)) }}",
        "{{ " + "(" * 5000 + "s" + ")" * 5000 + " }}",
    ],
    ids=lambda text: text[:40],
)
def test_work_without_end_is_refused(text):
    with pytest.raises(ek.InputError, match=r"the limit is|not a finite|recursion|too long"):
        filled(text)


def test_a_loop_may_be_as_long_as_a_large_field():
    assert filled("{% for i in range(200000) %}{{ i % n }}{% endfor %}") == "01" * 100_000
