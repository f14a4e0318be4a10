"""The manual's code blocks, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.M | re.S)
    assert found
    return found


PRINTED = {
    "exact-samplers.md": "Bayes factor",
    "filter-methods.md": "has diverged",
    "filtering.md": "Verdict: approximate",
    "getting-started.md": "Verdict: verified",
    "particle-samplers.md": "unreliable",
}


@pytest.mark.parametrize("page", sorted(p.name for p in DOCS.glob("*.md") if "```python" in p.read_text("utf-8")))
def test_the_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if "zarr" in (code := "\n".join(blocks(page, "python"))):
        pytest.importorskip("zarr")
    exec(code, {})
    assert PRINTED.get(page, "") in capsys.readouterr().out


def test_the_tutorial_ends_verified(tmp_path):
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    commands = "\n".join(blocks("command-line.md", "sh"))
    done = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for expected in ("Verdict: verified", "finished; the result is verified", "after_20_minutes"):
        assert expected in done.stdout


def test_the_study_file_examples_are_valid(enkal):
    whole, outputs, method, workers = blocks("study-file.md", "toml")
    Path("wells.csv").write_text("well,day,head\nW1,1,2.5\n")
    Path("input.template").write_text("{{ k }} {{ recharge }} {{ porosity }}")
    Path("aquifer").touch(0o755)
    known_noise = re.sub(r"noise_sd = .*", "noise_sd = 1", whole.partition("[model.outputs]")[0])
    flow = '[data.flow]\nfile = "wells.csv"\ncolumn = "head"\nnoise_sd = 1\n'
    for text in (whole + workers, known_noise + flow + outputs + method):
        Path("problem.toml").write_text(text)
        assert "error" not in enkal.json("check", "--no-run")
