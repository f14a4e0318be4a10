import csv
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def unbroken(enkal):
    shutil.copy("problem.toml", "unbroken.toml")
    return enkal.json("run", "unbroken.toml")["summary"]


def filled(enkal, count=None):
    """The file from ask, with the outputs of its first rows."""
    rows = enkal.rows(path := enkal.json("ask")["file"])
    for row in rows[:count]:
        slope, base = float(row["slope"]), float(row["base"])
        row |= dict(zip(list(row)[3:], (base + slope * factor for factor in (1, 2, 2.5, 6, 8)), strict=False))
        row["late"] = base + 2 * slope * 9
    return path, rows


def save(path, rows, european=False):
    with open(path, "w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, delimiter=";" if european else ",")
        writer.writerow(rows[0])
        writer.writerows([str(cell).replace(".", "," if european else ".") for cell in row.values()] for row in rows)


def test_csv_files_filled_in_piecemeal_give_the_result_of_run(enkal, unbroken):
    enkal.use_model("")
    for _ in range(3):
        path, rows = filled(enkal, 2)
        save(path, rows)
        assert enkal.json("tell", path)["waiting"] == 4
        path, rows = filled(enkal)
        assert "late" in enkal.rows(path)[0], "ask must not replace a file that is being filled in"
        save(path, rows[::-1], european=True)
        report = enkal.json("tell", "problem.toml", path)
        assert report["taken"] == 4
    assert report["summary"] == unbroken
    assert enkal.json("ask")["done"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"run id": 99}, "line 3: no run 99 has been asked for"),
        ({"run id": 0}, "line 3: run 0 is also on line 2"),
        ({"slope": 77}, "line 3: slope is 77, but run 1 was asked for at"),
        ({"level[well=A time=1]": ""}, "line 3: a value is missing"),
        ({"level[well=A time=1]": "n.d."}, "line 3: 'n.d.' is not a number"),
    ],
)
def test_a_faulty_file_is_refused_whole(enkal, change, message):
    path, rows = filled(enkal)
    rows[1] |= change
    save(path, rows)
    status, _, error = enkal("tell", path)
    assert (status, message in error) == (2, True)
    assert enkal.json("status")["runs"] == 0


def test_a_parameter_whose_title_was_restyled_is_still_checked(enkal):
    path, rows = filled(enkal)
    save(
        path,
        [{"Slope_" if key == "slope" else key: cell for key, cell in (row | {"slope": 77}).items()} for row in rows],
    )
    assert "slope is 77" in enkal("tell", path).err


@pytest.mark.parametrize(
    ("shown", "message"),
    [
        (lambda value: f"{value:.2f}", None),
        (lambda value: f"{value:.4E}", None),
        (lambda value: f"{value:.0f}", "too few digits"),
        (lambda value: value + 0.001, "another study's"),
    ],
)
def test_parameters_must_be_those_asked_for_to_the_digits_that_are_shown(enkal, shown, message):
    enkal.edit("mean = 1, sd = 2", "mean = 300, sd = 0.5")
    path, rows = filled(enkal)
    save(path, [row | {"slope": shown(float(row["slope"]))} for row in rows])
    report = enkal.json("tell", path)
    assert message in report["error"] if message else report["taken"] == 6


def test_another_studys_sheet_does_not_pass_for_one_that_was_told_before(enkal):
    path, rows = filled(enkal)
    save(path, rows)
    assert enkal.json("tell", path)["round"] == 2
    assert "Passed over 6 rows" in enkal("tell", path).out
    save(path, [row | {"base": float(row["base"]) + 1e-3} for row in rows])
    assert "another study's" in enkal("tell", path).err


def test_the_sheet_of_a_study_with_other_parameters_is_refused(enkal):
    path, rows = filled(enkal)
    save(path, [{"rate" if key == "slope" else key: cell for key, cell in row.items()} for row in rows])
    assert "none for the parameter 'slope'" in enkal("tell", path).err
    save(path, [{key: cell for key, cell in row.items() if key.startswith(("run", "level"))} for row in rows])
    assert enkal.json("tell", path)["taken"] == 6


def test_runs_can_be_marked_as_failed(enkal):
    path, rows = filled(enkal, 4)
    rows[4]["level[well=A time=1]"] = "Failed"
    save(path, rows)
    assert "Took 6 runs, of which 2 failed" in enkal("tell", path, "--failed", 5).out
    assert "not waiting" in enkal("tell", "--failed", 5).err


def test_a_job_array_gives_the_result_of_run(enkal, unbroken, tmp_path_factory):
    def work(script, tasks):
        for task in tasks:
            environment = {"SLURM_ARRAY_TASK_ID": str(task), "PATH": "/usr/bin:/bin"}
            subprocess.run([script], env=environment, cwd=tmp_path_factory.getbasetemp(), check=True)

    first = enkal.json("ask", "--folders")
    work(first["script"], [2, 5, 2])
    assert enkal.json("status")["folders_finished"] == 2
    assert enkal.json("tell")["waiting"] == 4
    second = enkal.json("ask", "--folders")
    assert (first["tasks"], second["tasks"]) == (6, 4)
    work(first["script"], range(1, 7))
    assert enkal.json("tell")["round"] == 2
    work(enkal.json("ask", "--folders")["script"], [1])
    assert enkal.json("run")["summary"] == unbroken
    assert not list(Path("problem.store/runs").iterdir())
