from pathlib import Path

import pytest

QUESTIONS = """
[explain]
by = "well"
groups = { "=<b>" = ["level[well=A time=1]"] }
planned = { level = 0.1 }

[sensitivity]
outputs = "late"
"""


@pytest.fixture
def study(enkal):
    enkal.use_model('[model]\nfunction = "model.py:simulate"' + QUESTIONS)
    enkal.edit('name = "ESMDA"\nsteps = 2\nmembers = 6\n', "")
    return enkal


def test_both_answers_reach_files_and_the_report(study):
    assert "First: enkal run" in study("explain").err
    study("run")
    found = study.json("explain")
    ratios = {row["group"]: row["sd ratio"] for row in found["without"] if row["name"] == "late"}
    assert list(ratios) == ["well=A", "well=B", "=<b>"]
    assert ratios["well=B"] > 2 * ratios["=<b>"]
    assert {row["measurement"] for row in found["planned"]} == {"level[well=B time=3]"}
    assert study.rows("problem.results/explanation/without.csv")[-1]["group"] == "'=<b>"

    indices = study.json("sensitivity")
    assert indices["verdict"] == "verified"
    share = 36**2 / (36**2 + 100 / 12)  # late is base + 18 slope
    assert [row["total"] for row in indices["indices"]] == pytest.approx([share, 1 - share], abs=0.02)
    page = Path(study.json("report")["report"]).read_text()
    assert "Which parameters matter" in page
    assert "=&lt;b&gt;" in page
    assert "<b>" not in page

    study.edit("noise_sd = 0.5", "noise_sd = 0.6")
    assert "enkal run" in study("explain").err
    assert study.json("sensitivity") == indices
    study.edit("sd = 2", "sd = 3")
    assert "other prior" in (refusal := study("sensitivity").err)
    assert "enkal sensitivity --restart" in refusal


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('by = "well"', 'by = "wells"', "explain.by: 'wells' is not among the keys"),
        ("level = 0.1", 'level = "small"', "explain.planned.level: must be a number"),
        ("outputs =", "output =", "Did you mean 'outputs'"),
    ],
)
def test_a_faulty_question_is_found_before_any_run(study, old, new, cause):
    study.edit(old, new)
    assert cause in study("check", "--no-run").err
