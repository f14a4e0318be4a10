import csv
import gc
import json
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from enkal.cli.main import main

CONTROL = """pcf
* control data
restart estimation
4 6 1 0 2
1 1 single point
10.0 -3.0 0.3 0.03 10
10.0 10.0 0.001
0.1
50 0.005 4 4 0.005 4
1 1 1
* parameter groups
line relative 0.01 0.0 switch 2.0 parabolic
* parameter data
base  none  relative 2.0  -18.0 22.0  line 1.0  0.0  1
slope none  relative 1.0  -9.0  11.0  line 1.0  0.0  1
gain  fixed factor   3.0  0.1   10.0  held 0.5  -0.5 1
twin  tied  relative 2.0  -18.0 22.0  line 1.0  0.0  1
twin slope
* observation groups
early
late
* observation data
h1 4.1  2.0 early
h2 5.2  2.0 early
h3 7.4  2.0 early
h4 8.6  1.0 late
h5 10.1 1.0 late
h9 0.0  0.0 late
* model command line
awk -f model.awk model.in > model.out
* model input/output
model.tpl model.in
model.ins model.out
++par_sigma_range(20)
++ies_num_reals(40) ies_lambda_mults(0.1, 1)
++random_seed(1)
"""
FILES = {
    "case.pst": CONTROL,
    "model.tpl": "ptf ~\n~ base                   ~ ~ slope                  ~ ~gain~ ~ twin                   ~\n",
    "model.ins": "pif @\n@time head@\n" + "".join(f"l1 !dum! !h{t}!\n" for t in range(1, 6)) + "l4 !dum! !h9!\n",
    "model.awk": '{ print "time head"; for (t = 1; t < 10; t++) printf "%d %.17g\\n", t, $3 * $1 + ($2 + $4) / 3 * t }',
}
"""The heads are base + slope * time: the gain is 1 after scale and offset, and the twin is twice the slope."""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Case:
    """A small PEST set-up in the current folder, and the command line."""

    design = np.c_[np.ones(5), np.arange(1.0, 6)]
    data = np.array([4.1, 5.2, 7.4, 8.6, 10.1])
    weights = np.array([2.0, 2, 2, 1, 1])
    mean, sd = np.array([2.0, 1]), np.array([2.0, 1])

    def __init__(self, capture):
        self._capture = capture
        self.write(**FILES)

    def __call__(self, *arguments):
        return Outcome(main(list(map(str, arguments))), *self._capture.readouterr())

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").out)

    def write(self, **files):
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)

    def edit(self, old, new, name="case.pst"):
        text = Path(name).read_text()
        assert old in text
        Path(name).write_text(text.replace(old, new))

    def add(self, text):
        Path("case.pst").write_text(Path("case.pst").read_text() + text + "\n")

    def cut(self, title, instead=""):
        """Replaces a whole section."""
        self.edit(re.search(rf"\* {title}\n[^*]*", Path("case.pst").read_text())[0], instead)

    def table(self, kind):
        with open(f"case.results/case.{kind}.csv", newline="") as file:
            header, *rows = csv.reader(file)
        assert header[0] == "real_name"
        return dict(zip(header[1:], np.array([row[1:] for row in rows], float).T, strict=True))


@pytest.fixture
def case(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    return Case(capfd)


@pytest.fixture
def pyemu():
    """A cross-check only. It warns of its own use of pandas, and leaves files open."""
    with warnings.catch_warnings(action="ignore"):
        yield pytest.importorskip("pyemu")
        gc.collect()
