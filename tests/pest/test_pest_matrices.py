import struct
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from enkal import InputError
from enkal.formats.pest.covariances import read_group_covariance, read_uncertainty
from enkal.formats.pest.matrices import read_matrix


def as_text(values, rows, columns):
    numbers = "\n".join("\n ".join(map(repr, row)).replace("e", "D") for row in values.tolist())
    lines = [f" {len(rows)} {len(columns)} 2", numbers, "* row names", *rows, "* column names", *columns]
    return "\r\n".join(lines).encode()


def as_csv(values, rows, columns):
    lines = [
        ["real_name", *columns],
        *([name, *map(repr, row)] for name, row in zip(rows, values.tolist(), strict=True)),
    ]
    return "\n".join(map(",".join, lines)).encode()


def padded(names, width):
    return "".join(name.ljust(width) for name in names).encode()


def as_jcb(values, rows, columns):
    entries = [struct.pack("<2id", i, j, values[i, j]) for i, j in np.argwhere(values)]
    return struct.pack("<3i", len(columns), len(rows), len(entries)) + b"".join(entries) + padded(columns + rows, 200)


def as_jco(values, rows, columns):
    entries = [struct.pack("<id", j * len(rows) + i + 1, values[i, j]) for i, j in np.argwhere(values)]
    header = struct.pack("<3i", -len(columns), -len(rows), len(entries))
    return header + b"".join(entries) + padded(columns, 12) + padded(rows, 20)


def as_dense(values, rows, columns):
    header = struct.pack(f"<{3 + len(columns)}i", 0, -len(columns), -len(columns), *map(len, columns))
    body = (
        struct.pack("<i", len(name)) + name.encode() + row.tobytes() for name, row in zip(rows, values, strict=True)
    )
    return header + "".join(columns).encode() + b"".join(body)


WRITERS = {".mat": as_text, ".csv": as_csv, ".JCB": as_jcb, ".jco": as_jco, ".bin": as_dense}
MATRICES = arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e30, 1e30))


def written(values, suffix):
    return WRITERS[suffix](
        values, *([f"{kind}{at}" for at in range(n)] for kind, n in zip("Rc", values.shape, strict=True))
    )


def read(content, suffix):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"m{suffix}")).write_bytes(content)
        return read_matrix(path)


@given(MATRICES, st.sampled_from(list(WRITERS)))
def test_every_form_gives_the_matrix_back(values, suffix):
    matrix = read(written(values, suffix), suffix)
    assert np.array_equal(matrix.dense(), values)
    assert (matrix.rows[0], matrix.columns[-1]) == ("r0", f"c{values.shape[1] - 1}")


@given(MATRICES, st.sampled_from(list(WRITERS)), st.data())
def test_a_damaged_file_never_crashes(values, suffix, data):
    content = written(values, suffix)
    at = data.draw(st.integers(0, len(content)))
    with suppress(InputError):
        read(content[:at] + data.draw(st.binary(max_size=4)) + content[at + data.draw(st.integers(0, 400)) :], suffix)


@pytest.mark.parametrize("suffix", [".JCB", ".jco", ".bin"])
def test_a_binary_file_that_is_cut_short(suffix):
    with pytest.raises(InputError, match="cut short"):
        read(written(np.ones((2, 3)), suffix)[:-5], suffix)


@pytest.mark.filterwarnings("ignore")
def test_what_pyemu_writes(pyemu, tmp_path):
    values, rows, columns = np.arange(6.0).reshape(2, 3) / 8, ["0", "base"], ["a", "bb", "ccc"]
    theirs = pyemu.Matrix(values, rows, columns)
    for name, write in {"a.jcb": theirs.to_coo, "a.jco": theirs.to_binary, "a.mat": theirs.to_ascii}.items():
        write(str(tmp_path / name))
    pyemu.Matrix.write_dense(str(tmp_path / "a.bin"), rows, columns, values)
    for path in tmp_path.iterdir():
        matrix = read_matrix(path)
        assert np.array_equal(matrix.dense(), values)
        assert matrix[1:] == (rows, columns)


UNCERTAINTY = """# A comment
START STANDARD_DEVIATION
  std_multiplier 3.0
  A 1.0
  stranger 2.0
END STANDARD_DEVIATION

start covariance_matrix
  variance_multiplier 4
  file "Named Ones.MAT"
end covariance_matrix
START COVARIANCE_MATRIX
  file sub\\bare.mat
  first_parameter d
  last_parameter e
END COVARIANCE_MATRIX
START COVARIANCE_MATRIX
  file sub/bare.mat
  parameter_list_file list.txt
END COVARIANCE_MATRIX
"""


@pytest.fixture
def uncertainty(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "named ones.mat").write_text("2 2 1\n4 -1\n-1 1\n* row and column names\nc\nb\n")
    (tmp_path / "sub/bare.mat").write_text("2 2 -1\n25\n36\n")
    (tmp_path / "list.txt").write_text("g\nf\n")

    def read(text):
        (tmp_path / "a.unc").write_text(text)
        return read_uncertainty(tmp_path / "a.unc", tmp_path, list("abcdefgh"), list("abcdefgh"))

    return read


def test_an_uncertainty_file_joins_its_blocks(uncertainty):
    sd, [(indices, correlation)], files = uncertainty(UNCERTAINTY)
    assert np.array_equal(sd, [3, 2, 4, 5, 6, 6, 5, np.nan], equal_nan=True)
    assert sorted(indices) == [1, 2]
    assert correlation[0, 1] == -0.5
    assert len(set(files)) == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("stranger", "b", "uncertainty of b, which was stated before"),
        ("A 1.0", "A one", "a.unc, line 4: the standard deviation of a must be a number"),
        ("A 1.0", "A 0", "variance of a must be above zero"),
        ("last_parameter e", "last_parameter f", "line 12: bare.mat has 2 rows, but 3 names"),
        ("list.txt\nEND COVARIANCE_MATRIX", "list.txt", "line 17: this block has no END"),
        ("START STANDARD_DEVIATION", "START PEST_CONTROL_FILE", "line 2: START STANDARD_DEVIATION or"),
    ],
)
def test_mistakes_in_an_uncertainty_file(uncertainty, old, new, message):
    with pytest.raises(InputError, match=message):
        uncertainty(UNCERTAINTY.replace(old, new))


@pytest.mark.parametrize("text", ["1 2\n2 9", "2 2 1\n1 2\n2 9", "2 2 1\n9 2\n2 1\n* row and column names\nb\na"])
def test_a_groups_covariance_with_or_without_header_and_names(tmp_path, text):
    (tmp_path / "a.cov").write_text(text)
    matrix = read_group_covariance(tmp_path / "a.cov", ["a", "b"])
    assert dict(zip(matrix.rows, np.diagonal(matrix.dense()), strict=True)) == {"a": 1, "b": 9}
