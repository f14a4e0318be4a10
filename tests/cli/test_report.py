from pathlib import Path

import numpy as np
import pytest

from enkal.cli.places import Places
from enkal.cli.study_file.study import StudyFile

MODEL = """import numpy as np
def simulate(p):
    if p["base"] > 8.5:
        raise ValueError("<script>document.title = 1</script>")
    return {"level": p["base"] + p["slope"] * np.array([1, 2, 2.5, 6, 8])}
"""


def test_the_report_is_one_page_in_which_messages_stay_text(enkal):
    enkal.use_model('[model]\nfunction = "model.py:simulate"')
    enkal.edit("members = 6", "members = 30")
    Path("model.py").write_text(MODEL)
    assert "First: enkal run" in enkal("report").err
    verdict = enkal.json("run")["verdict"]
    page = Path(enkal.json("report")["report"]).read_text()
    assert f">{verdict}</strong>" in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert page.count('src="') == page.count('src="data:image/png') == 6
    enkal.edit("4.1", "4.2", "data.csv")
    assert all("with `enkal run`" in "".join(enkal(command)[1:]) for command in ("report", "status"))


def test_status_and_report_follow_each_group_of_an_unfinished_study(enkal):
    enkal.use_model('[model]\nfunction = "model.py:simulate"')
    enkal.edit("noise_sd = 0.5", 'noise_sd = 0.5\ngroup = "well"')
    times, data = np.array([1, 2, 2.5, 6, 8]), np.array([4.1, 5.2, 5.4, np.nan, 10.9])
    file, expected = StudyFile(Places(Path("problem.toml").absolute())), []
    for told in (4, 2, 3):
        batch = (run := file.open()).ask()
        outputs = (batch.points["base"][:, None] + batch.points["slope"][:, None] * times)[:told]
        run.tell(batch.ids[:told], {"level_A": outputs[:, [0, 2]], "level_B": outputs[:, [1, 3, 4]]})
        expected.append(np.square((outputs - data) / 0.5)[:, [1, 4]].sum(axis=1))
        assert enkal.json("report")["verdict"] == "unfinished"
        page = Path("problem.results/report.html").read_text()
        assert "level_B" in page
        assert ("<h2>Summary" in page) == (len(expected) > 1)
    group = enkal.json("status")["groups"][1]
    assert (group["group"], group["data"]) == ("level_B", 2)
    assert group["chi_square"] == pytest.approx({"1": np.median(np.r_[*expected[:2]]), "2": np.median(expected[2])})
    assert "round 2" in enkal("status").out


def test_the_report_names_what_it_does_not_draw(enkal, monkeypatch):
    monkeypatch.setattr("enkal.cli.figures._MOST_OF_A_KIND", 1)
    enkal.use_model('[model]\nfunction = "model.py:simulate"')
    field = '{ prior = "field", columns = 3, rows = 2, spacing = 1, mean = 0, sd = 1, length = 1 }'
    enkal.edit("[data.level]", f"first = {field}\nsecond = {field}\n[data.level]")
    enkal("run")
    assert "1 further field: second" in enkal.json("report")["not_drawn"]
    page = Path("problem.results/report.html").read_text()
    assert "The values of first" in page
    assert "1 further field: second" in page


def test_limits_and_dates_reach_the_fit_and_the_report(enkal):
    enkal.use_model('[model]\nfunction = "model.py:simulate"')
    enkal.edit('["well", "time"]', '["day"]')
    levels = ("4.1", "<6", "5.4", "", "10.9")
    Path("data.csv").write_text(
        "day,level\n" + "".join(f"2024-03-0{at},{level}\n" for at, level in enumerate(levels, 1))
    )
    enkal("run")
    row = enkal.rows("problem.results/fit.csv")[1]
    assert (row["day"], row["limit"], row["data"]) == ("2024-03-02", "<", "6.0")
    assert "report" in enkal.json("report")
