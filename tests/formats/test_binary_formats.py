"""NetCDF files and Excel workbooks, as data and as outputs."""

import io
import json
import sys
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
import xarray

import enkal as ek
from enkal.formats import registry, source
from enkal.formats.tables.rows import table_of_rows

HEADS = np.array([[1.5, 2.5], [np.nan, 4.5], [5.5, 6.5]])
KEYS = {"well": ["B", "A"], "time": ["2021-03-02", "3 March 2021"]}


def netcdf(tmp_path, engine, transposed=False):
    days = ("time", [0.0, 1, 2], {"units": "days since 2021-03-01"})
    dataset = xarray.Dataset(
        {"y": (("time", "station"), HEADS), "sd": ("station", [0.5, 0.25])},
        {"time": days, "well": ("station", ["A", "B"])},
    )
    dataset = dataset.transpose() if transposed else dataset
    dataset.to_netcdf(tmp_path / "made.nc", engine=engine, encoding={"y": {"_FillValue": -999.0}})
    return (tmp_path / "made.nc").read_bytes()


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_netcdf_is_matched_by_its_coordinates(read, data, tmp_path, engine):
    for transposed, name in [(False, "out.nc"), (True, "out.dat")]:
        assert read(netcdf(tmp_path, engine, transposed), "y", keys=KEYS, name=name).tolist() == [4.5, 5.5]
    content = netcdf(tmp_path, engine)
    np.testing.assert_equal(read(content, "y", name="out.nc"), HEADS)
    found = data(content, "data.nc", keys=["well", "time"], noise_sd="sd")
    np.testing.assert_equal(found.values, HEADS.ravel())
    assert found.labels()[3] == "y[well=B time=2021-03-02]"
    for column, keys, message in [
        ("h", KEYS, "no variable 'h', only y, sd"),
        ("y", {"well": ["A"], "time": ["2021-03-02"]}, "a value is missing"),
        ("y", {"well": ["B"]}, "a second row with well = B"),
    ]:
        with pytest.raises(ek.InputError, match=message):
            read(content, column, keys=keys, name="out.nc")
    with pytest.raises(ek.InputError, match="Give those as keys"):
        data(content, "data.nc")
    with pytest.raises(ek.InputError, match="cannot be read as NetCDF"):
        read(content[:200], "y", name="out.nc")


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_only_the_wanted_part_of_a_grid_counts_against_the_limit(read, tmp_path, monkeypatch, engine):
    monkeypatch.setattr(source, "MOST_BYTES", 10_000)
    axes = {"time": np.arange(20.0), "x": np.arange(30, dtype=np.float32) / 10, "y": np.arange(40)}
    heads = xarray.DataArray(np.arange(24_000.0).reshape(20, 30, 40), axes, name="h")
    heads.to_netcdf(tmp_path / "made.nc", engine=engine)
    content, keys = (tmp_path / "made.nc").read_bytes(), {"y": [3, 39], "x": [0.1, 2.7], "time": [1.5, 19]}
    assert read(content, "h", keys=keys, interpolate="time", name="out.nc").tolist() == [1843, 23_919]
    with pytest.raises(ek.InputError, match="the limit for a table"):
        read(content, "h", keys={"time": [1]}, name="out.nc")


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(memory := io.BytesIO())
    return memory.getvalue()


ROWS = [
    ["Heads, by well"],
    [],
    [None, "Well", "Time", "y"],
    [None, None, "date", "m"],
    [None, "B", datetime(2021, 3, 2), 1.125],
    [None, "A", datetime(2021, 3, 3), 1200],
    [None, "A", datetime(2021, 3, 4), "#N/A"],
]


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(read, data):
    content = workbook(notes=[["By well and time"]], heads=ROWS)
    assert read(content, "y", keys=KEYS, name="out.xlsx").tolist() == [1.125, 1200]
    found = data(content, "data.XLSX", keys=["well", "time"], decimal=",")
    np.testing.assert_equal(found.values, [1.125, 1200, np.nan])
    assert found.labels()[0] == "y[well=B time=2021-03-02]"
    assert data(workbook(old=ROWS, new=[["y"], [7]]), "data.xlsx", sheet="New").values == [7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook(old=ROWS, new=ROWS), "on the sheets 'old', 'new'. Set sheet"),
        (workbook(one=[["y"], [1], ["=A2*2"]]), "row 3: '=A2.2' is not a number, but a formula"),
        (workbook(notes=[["x"]], one=[["y"], [1], [True]]), "sheet 'one', row 3: 'True' is not a number"),
        (workbook(one=[["t", "h"], [1, 2]]), "no column 'y', only t, h"),
        (workbook(one=[]), "is empty"),
        (b"y\n1\n", "cannot be read as an Excel workbook"),
    ],
    ids=range(6),
)
def test_a_faulty_workbook_names_the_cause(data, content, message):
    with pytest.raises(ek.InputError, match=message):
        data(content, "data.xlsx")


def test_a_new_format_is_one_function_and_one_line(read, data, monkeypatch):
    def table(source):
        records = [json.loads(line) for line in source.path.read_text().splitlines()]
        return table_of_rows(source, (list(map(str, each.values())) for each in records), titles=list(records[0]))

    monkeypatch.setitem(sys.modules, "enkal.formats.readers.jsonl", SimpleNamespace(table=table))
    monkeypatch.setattr(registry, "FORMATS", (*registry.FORMATS, registry.Format("jsonl", (".jsonl",))))
    text = '{"day": "2021-03-01", "y": 1}\n{"day": "2021-03-03", "y": 2}\n'
    assert data(text, "data.jsonl", keys=["day"]).values.tolist() == [1, 2]
    assert read(text, "y", keys={"day": ["2 Mar 2021"]}, interpolate="day", name="out.jsonl") == 1.5
