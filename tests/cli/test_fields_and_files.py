"""Fields, covariances, realisations and tapers in a study file."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import enkal as ek
from enkal import InputError
from enkal.cli.places import Places
from enkal.cli.study_file.study import StudyFile

STUDY = '[data.level]\nfile = "data.csv"\nnoise_sd = 1\n[parameters.k]\n'
GRID = 'prior = "field"\ncolumns = 5\nrows = 4\nspacing = [10, 20]\nsmoothness = 0.5\n'


def study(text, method=""):
    Path("problem.toml").write_text(f"{STUDY}{text}\n[method]\n{method}")
    return StudyFile(Places(Path("problem.toml").absolute()))


def covariance(entry, transform=lambda values: values):
    """Exactly, for an entry that is linear in its scores once it is transformed."""
    values = transform(entry.values(np.vstack([np.zeros(entry.size), np.eye(entry.size)]))).reshape(entry.size + 1, -1)
    return values[0], (values[1:] - values[0]).T @ (values[1:] - values[0])


def exponential(points, lengths, angle=0):
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    dx, dy = (points[:, None] - points).T
    return np.exp(-np.hypot((cos * dx + sin * dy) / lengths[0], (cos * dy - sin * dx) / lengths[1]))


CELLS = np.array([(5 + 10 * column, 70 - 20 * row) for row in range(4) for column in range(5)], float)


@pytest.mark.parametrize("angle", [0, 30])
def test_a_field_on_a_grid_has_its_covariance_with_row_one_in_the_north(enkal, angle):
    field = study(f"{GRID}median = 3\nlog_sd = 2\nlength = [50, 15]\nangle = {angle}").prior["k"]
    mean, found = covariance(field, np.log)
    assert field.shape == (4, 5)
    assert np.array_equal(field.where, CELLS)
    assert mean == pytest.approx(np.log(3))
    assert found == pytest.approx(4 * exponential(CELLS, [50, 15], angle), abs=1e-6)


def test_a_large_grid_has_each_length_along_its_own_axis(enkal):
    text = GRID.replace("5\nrows = 4", "40\nrows = 30\nlayers = 3").replace("[10, 20]", "[10, 20, 1]")
    draws = study(f"{text}mean = 0\nsd = 1\nlength = [40, 20, 2]").prior["k"].draw(30, seed=0)
    assert draws.shape == (30, 3, 30, 40)
    lagged = [np.mean(np.diff(draws, axis=axis) ** 2, axis=(1, 2, 3)) / 2 for axis in (3, 2, 1)]
    error = 4 * np.std(lagged, axis=1) / np.sqrt(30) + 0.02  # and the little that a grid's shortest waves are off by
    assert (np.abs(np.mean(lagged, axis=1) - 1 + np.exp([-0.25, -1, -0.5])) < error).all()


def test_a_field_at_points_from_a_table(enkal):
    Path("cells.csv").write_text("name;North;East\n" + "".join(f"p;{y:g};{x:g}\n" for x, y in CELLS))
    text = 'prior = "field"\npoints = "cells.csv"\naxes = ["east", "north"]\nsmoothness = 0.5\nmean = 1\nsd = 1\n'
    assert covariance(study(f"{text}length = [50, 15]").prior["k"])[1] == pytest.approx(
        exponential(CELLS, [50, 15]), abs=1e-6
    )


def test_a_field_can_have_phases_and_an_unknown_length(enkal):
    unknown = '{ prior = "uniform", lower = 10, upper = 40 }'
    field = study(f"{GRID}mean = 0\nsd = 1\nlength = {unknown}\nthresholds = [0]\nvalues = [2, 7]").prior["k"]
    assert set(field.draw(5, seed=0).ravel()) == {2, 7}
    assert list(field.inferred(np.zeros((1, field.size)))) == ["length"]


@pytest.mark.parametrize(
    "text",
    [
        "4,1.2\n1.2,1\n",
        ",a,b\na,4,1.2\nb,1.2,1\n",
        "My prior\na;b\n4;1,2\n1,2;1\n",
        ",0,1\n0,4,1.2\n1,1.2,1\n",
        "4 1.2\n1.2 1",
    ],
)
def test_a_covariance_file_as_people_save_it(enkal, text):
    Path("prior.csv").write_text(text)
    mean, found = covariance(study('prior = "normal"\nmean = [1, 2]\ncovariance = "prior.csv"').prior["k"])
    assert mean == pytest.approx([1, 2])
    assert found == pytest.approx(np.array([[4, 1.2], [1.2, 1]]))


@pytest.mark.parametrize(
    "text", ["1,2,3\n4,5,7\n", "k1,k2,k3\n1,2,3\n4,5,7\n", "real_name,a,b,c\n0,1,2,3\nbase,4,5,7\n"]
)
def test_draws_from_a_table(enkal, text):
    Path("draws.csv").write_text(text)
    assert study('prior = "draws"\nfile = "draws.csv"').prior["k"].array.tolist() == [[1, 2, 3], [4, 5, 7]]


def test_localisation_off_or_from_a_file(enkal):
    few = 'prior = "normal"\nmean = 0\nsd = 1\nsize = 2'
    assert type(study(few, 'localization = "off"').unstarted.method).__name__ == "Emulated"
    assert study(few, 'name = "ESMDA"\nlocalization = "off"').unstarted.method.localization is None
    Path("taper.csv").write_text("1,1,1,1,1\n0,0,0,0,0.5\n")
    assert study(few, 'localization = "taper.csv"').unstarted.method.localization.sum(axis=1).tolist() == [5, 0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{GRID}mean = 0\nlog_sd = 1\nlength = 5", "parameters.k.mean: a field has a mean and an sd or"),
        (
            f"{GRID}mean = 0\nsd = 1\nlength = [1, 2, 3]",
            "parameters.k.length: must be one number, or one for each of x, y",
        ),
        (f"{GRID}mean = 0\nsd = 1\nlength = 5\nangle = 20", "parameters.k.angle: turns the longer length"),
        (f"{GRID}mean = 0\nsd = -1\nlength = 5", "parameters.k.sd: it must be a positive number"),
        ('prior = "field"\nmean = 0\nsd = 1\nlength = 5', "on a grid of columns, rows and perhaps layers, or at"),
        (
            'prior = "normal"\nmean = 0\ncovariance = "bad.csv"',
            "parameters.k.covariance: bad.csv is no covariance matrix",
        ),
        ('prior = "draws"\nfile = "ragged.csv"', "ragged.csv, line 2"),
    ],
)
def test_mistakes_name_their_key(enkal, text, message):
    Path("bad.csv").write_text("1,3\n3,1\n")
    Path("ragged.csv").write_text("1,3\n3\n")
    with pytest.raises(InputError, match=message):
        study(text)


def test_a_message_speaks_of_the_files_keys(enkal):
    length = '{ prior = "normal", mean = 5, sd = 1 }'
    Path("problem.toml").write_text(f"{STUDY}{GRID}mean = 0\nsd = 1\nlength = {length}")
    assert enkal("check").err.endswith(
        "parameters.k: the prior of length allows values under 0. Try lognormal or uniform\n"
    )


@pytest.mark.parametrize("placed", [True, False])
def test_a_map_has_the_first_row_at_the_top_and_the_first_column_at_the_left(placed):
    draws = np.random.default_rng(0).normal(size=(8, 2, 4, 5))
    draws[:, :, 0, 0] += 100
    coords = np.c_[np.tile(CELLS, (2, 1)), np.repeat([1, 0], 20)] if placed else None
    problem = ek.Problem(lambda k: k[0, 1], prior=ek.Draws(draws, coords), data=np.zeros(5), noise_sd=1)
    ax = ek.sample(problem, ek.ESMDA(steps=1), seed=0).plot_field()[0]
    mesh = ax.collections[0]
    corner = np.array(mesh.get_coordinates()[np.unravel_index(mesh.get_array().argmax(), mesh.get_array().shape)])
    assert mesh.get_array().size == 20
    assert (ax.transData + ax.transAxes.inverted()).transform(corner).tolist() == pytest.approx([0, 1])
    assert abs(ax.dataLim.width / ax.dataLim.height) == pytest.approx(50 / 80 if placed else 5 / 4)
    plt.close(ax.figure)


def test_a_model_is_its_folder_and_a_chain_of_commands(enkal):
    chain = '[["cp", "input.txt", "copy.txt"], ["awk", "-f", "model.awk", "copy.txt"]]\nfolder = "."\nfiles = ["*.awk"]'
    enkal.edit('["awk", "-f", "model.awk", "input.txt"]', chain)
    enkal("run", "--max-runs", 6)
    Path("notes.txt").write_text("later")
    enkal.edit("[model]", "[model]\ntimeout = 60")
    assert enkal.json("run")["runs"] == 18
    enkal.edit("import numpy", "import  numpy", "model.py")
    assert "file model.py" in enkal.json("status")["store"]
