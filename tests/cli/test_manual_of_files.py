"""The manual's examples of outputs, fields and rules, used as they are written."""

from pathlib import Path

import pytest
from manual_pages import blocks

STUDY = """
[parameters]
k = { prior = "normal", mean = 2, sd = 1 }
[data.head]
file = "wells.csv"
keys = ["well", "date"]
noise_sd = 1
"""
MODEL = """
command = ["sh", "model.sh", "{{ k }}"]
"""
SCRIPT = """printf "time,H_W1,H_W2\\n0,0,0\\n4,1,$1\\n" > heads.csv
printf "PERCENT DISCREPANCY = 0.2\\nNormal termination\\n" > run.lst
"""


def toml_of(page):
    return next(block.text for block in blocks(page) if block.language == "toml")


def test_a_wide_output_in_model_time_with_rules(enkal):
    Path("problem.toml").write_text(STUDY + toml_of("programs.md") + MODEL + toml_of("tables.md"))
    Path("wells.csv").write_text("well,date,head\nW2,2 March 2021,1\n")
    Path("model.sh").write_text(SCRIPT)
    assert enkal.json("check")["outputs"]["head[well=W2 date=2021-03-02]"]["model"] == pytest.approx(0.5)
    enkal.edit("= 0.2", "= -7", "model.sh")
    assert "PERCENT DISCREPANCY is -7, below the limit of -1" in enkal("check").err


def test_the_field(enkal):
    Path("problem.toml").write_text(toml_of("study-file.md") + STUDY[STUDY.index("[data") :])
    Path("wells.csv").write_text("well,date,head\nW2,2021-03-02,1\n")
    assert len(enkal.json("check")["parameters"]) == 800
