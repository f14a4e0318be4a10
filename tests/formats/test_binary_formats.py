"""NetCDF files and Excel workbooks, as data and as outputs."""

import io
from datetime import datetime

import numpy as np
import openpyxl
import pytest
import xarray

import enkal as ek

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
        ("y", {"well": ["A"], "time": ["2021-03-02"]}, "value 3: a value is missing"),
        ("y", {"well": ["B"]}, "a second row with well = B"),
    ]:
        with pytest.raises(ek.InputError, match=message):
            read(content, column, keys=keys, name="out.nc")
    with pytest.raises(ek.InputError, match="Give those as keys"):
        data(content, "data.nc")
    with pytest.raises(ek.InputError, match="cannot be read as NetCDF"):
        read(content[:200], "y", name="out.nc")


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
