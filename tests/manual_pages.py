"""Finds the manual's blocks of code, and follows a page as a reader would."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from enkal.cli.main import main

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = sorted(path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md"))
FENCED = re.compile(r'^```(\w*)(?: title="(.+)")?\n((?s:.*?))^```\n', re.MULTILINE)

STUDY = """
[parameters]
shallow = { prior = "normal", mean = 2, sd = 1 }
deep = { prior = "normal", mean = 1, sd = 1 }
[data]
head = { file = "wells.csv", keys = ["well", "date"], noise_sd = 1 }
flow = { file = "wells.csv", noise_sd = 1 }
[model]
command = ["./aquifer"]
outputs = { head = "heads.csv", flow = "flows.csv" }
"""
"""The rest of the study, for a block that shows only a part of a study file."""
FILES = {
    "wells.csv": "well,date,day,head,flow\nW1,2021-03-02,1,2.5,7\n",
    "aquifer": "",
}
ARRAYS = {"fields.npy": (30, 8), "cells.npy": (8, 2), "wells.npy": (2, 2)}


class Block(NamedTuple):
    language: str
    file: str
    text: str


def blocks(page):
    """All but those marked as `text`, which hold formulas and printed output."""
    found = map(Block._make, FENCED.findall((DOCS / page).read_text("utf-8")))
    return [block for block in found if block.language != "text"]


def follow(page):
    """Takes the blocks in order, from the current folder, and returns the names that the Python ones defined."""
    names = {}
    for block in blocks(page):
        if block.file:
            Path(block.file).write_text(block.text)
        elif block.language == "python":
            exec(compile(block.text, page, "exec"), names)
        else:
            {"sh": run_commands, "toml": check_study}[block.language](block.text)
    return names


def run_commands(text):
    """`enkal` runs in this process, which saves importing it for each command."""
    for line in text.splitlines():
        match shlex.split(line, comments=True):
            case ["cd", folder]:
                os.chdir(folder)
            case ["enkal", *arguments]:
                assert main(arguments) == 0, line
            case _:
                subprocess.run(["sh", "-ec", line], check=True)


def check_study(text):
    """Validates a part of a study file, in a folder of its own that has the files which the manual names."""
    part = tomllib.loads(text)
    rest = {} if "pest" in part else tomllib.loads(STUDY)
    if "parameters" in part:
        rest.pop("parameters", None)
    Path("toml").mkdir(exist_ok=True)
    with contextlib.chdir("toml"):
        for name, content in (FILES | {p.name: p.read_text() for p in (ROOT / "examples/pest").iterdir()}).items():
            Path(name).write_text(content)
        Path("aquifer").chmod(0o755)
        for name, shape in ARRAYS.items():
            np.save(name, np.random.default_rng(0).normal(size=shape))
        Path("problem.toml").write_text("\n".join(entries(merged(rest, part))))
        assert main(["check", "--no-run"]) == 0, text


def merged(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return new


def entries(table):
    return [f"{json.dumps(key)} = {as_toml(value)}" for key, value in table.items()]


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(entries(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value) if isinstance(value, str | bool) else str(value)
