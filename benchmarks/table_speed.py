"""Seconds and peak memory for reading tables of 12 MB, as a study's data and as a program's output.

Each is read in a process of its own. Memory is the whole process's for an output. A study also loads SciPy for its
priors, so the table gives both the total and what reading added.

Usage: python benchmarks/table_speed.py
"""

import json
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

BYTES = 12_000_000
START = datetime(2020, 1, 1)
TABLES = {
    "a million short rows": ("well,time,y", lambda row, y: f"w{row % 10},{row // 10},{y:.0f}"),
    "one row repeated": ("well,time,y", lambda row, y: "open,2,84.0"),
    "wells and dates": ("well,time,y", lambda row, y: f"W{row % 100},{START.date() + timedelta(row // 100)},{y:.6f}"),
    "a logger's instants": ("well,time,y", lambda row, y: f"W1,{START + timedelta(minutes=row)},{y:.4f}"),
    "decimal commas": ("well;time;y", lambda row, y: f"W{row % 100};{row // 100 / 8};{y:.6f}".replace(".", ",")),
    "quoted names": ('"well","time","y"', lambda row, y: f'"W{row % 100}",{row // 100},{y:.12f}'),
    "Fortran's columns": ("well time y", lambda row, y: f"  W{row % 10}{row // 10 / 8:14.6E}{y:14.6E}"),
}


def write(path, header, line):
    """Returns the number of rows."""
    random, size, rows = np.random.default_rng(0), 0, 0
    with path.open("w") as file:
        print(header, file=file)
        while size < BYTES:
            size += file.write("".join(line(rows + at, y) + "\n" for at, y in enumerate(9 * random.random(1000))))
            rows += 1000
    return rows


def megabytes(field):
    """From Linux's own account, since `getrusage` inherits the parent's peak."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def measure(role, path, time_key):
    if role == "data":
        from enkal.cli.study_file.data.datasets import datasets
        from enkal.cli.study_file.sections import Section

        table = {"y": {"file": path.name, "keys": ["well", "time"], "noise_sd": 1}}

        def read():
            return datasets(Section(path.with_name("problem.toml"), ("data",), table))
    else:
        from enkal.programs.outputs import Output

        well = path.open().read(200).split("\n")[1].replace(";", " ").replace(",", " ").split()[0].strip('"')

        def read():
            return Output(path.name, "y", keys={"well": [well], "time": [time_key]}).read(path.parent)

    before, began = megabytes("VmRSS"), time.process_time()
    read()
    print(json.dumps([time.process_time() - began, megabytes("VmHWM"), megabytes("VmHWM") - before]))


def main():
    from timing import machine

    print("| Table | Rows | As an output | As data |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (header, line) in TABLES.items():
            rows = write(path := Path(folder, "table.csv"), header, line)
            key = {"one row repeated": "2", "wells and dates": str(START), "a logger's instants": str(START)}.get(
                name, "0"
            )
            output, data = (
                json.loads(subprocess.check_output([sys.executable, __file__, role, path, key]))
                for role in ("output", "data")
            )
            print(
                f"| {name} | {rows:,} | {output[0]:.2f} s, {output[1]:.0f} MB "
                f"| {data[0]:.2f} s, {data[1]:.0f} MB ({data[2]:.0f} MB added) |",
                flush=True,
            )
    print(f"\n{machine()}")


if __name__ == "__main__":
    measure(sys.argv[1], Path(sys.argv[2]), sys.argv[3]) if sys.argv[1:] else main()
