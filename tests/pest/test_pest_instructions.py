import re
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enkal import InputError
from enkal.formats.pest.instructions import InstructionFile


def values_of(instructions, output, separators=""):
    file = InstructionFile(instructions, separators)
    return dict(zip((each.text for each in file.observations), file.read(output, output.name), strict=True))


def read(instructions, output, separators="", first="pif ~\n"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.ins").write_bytes((first + instructions).encode())
        Path(folder, "a.out").write_bytes(output.encode())
        return values_of(Path(folder, "a.ins"), Path(folder, "a.out"), separators)


@pytest.mark.parametrize(
    ("instructions", "output", "expected"),
    [
        ("~B~\nl1 !a!", "B\n1\nB\n2", {"a": 1}),
        ("~B~\n~B~ !a!", "B 1 B 3\nB 2", {"a": 2}),
        ("~STEP 2~ ~STRAIN~\nl1 ~=~ ~=~ !a!", "STEP 2 STRESS\nx=1 s=4\nSTEP 2 STRAIN\nx=1 s=5\n", {"a": 5}),
        ("l2 w w !a!", "\n1 2 3", {"a": 3}),
        ("l1 w w !a!", "  1 2 3", {"a": 2}),
        ("l1 !dum! w w !a!", "text 2\t3", {"a": 3}),
        ("l1 w !a! !b!", "1, 2,3", {"a": 2, "b": 3}),
        ("l1 t6 ~=~ !a!", "A = 1 A = 2", {"a": 2}),
        ("l1 [a]1:5 [b]6:10\n& [c]11:20", "12.5612.57-3", {"a": 12.56, "b": 12.57, "c": -3}),
        ("l1 (a)3:4 (b)8:12 !c!", "1.2345    -67.5 8", {"a": 1.2345, "b": -67.5, "c": 8}),
        ("l1 ~=~ !a! ~%~", "content=21.5%", {"a": 21.5}),
        ("l1 !a! ~-~ !b!", "-1-2", {"a": -1, "b": 2}),
        ("l1 ~,~~,~!a!~,~!b!", "x,y,1,2", {"a": 1, "b": 2}),
        ("L1 W !A!\r\n\r\nl1 [B]1:9\r\n", "0 1.5D+02\r\n1.0-100\r\n", {"a": 150, "b": 1e-100}),
        ("~°C~ [a]5:6", "°C 12", {"a": 12}),
    ],
)
def test_each_kind_of_instruction(instructions, output, expected):
    assert read(instructions, output) == expected


def test_further_separators():
    assert read("l1 !dum! !a! w !b!", "x;1|2", ";|") == {"a": 1, "b": 2}


@given(st.data(), st.lists(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=5), min_size=1, max_size=5))
def test_any_mix_of_instructions_reads_a_table(data, table):
    width, lines, instructions, expected = 26, [], [], {}
    for row, values in enumerate(table):
        skipped = data.draw(st.integers(0, 2))
        lines += ["other text"] * skipped + [f"row{row}:" + "".join(f"{value!r:>{width}}" for value in values)]
        words = [data.draw(st.sampled_from([f"l{skipped + 1} t5", f"~row{row}:~", f"~row~ ~{row}:~"]))]
        for column, value in enumerate(values):
            name, last = f"o{row}_{column}", 5 + width * (column + 1)
            forms = [f"!{name}!", f"w !{name}!", f"[{name}]{last - width + 1}:{last}", f"({name}){last - 1}:{last}"]
            words += [data.draw(st.sampled_from(["", "\n&"])), data.draw(st.sampled_from(forms))]
            expected[name] = value
        instructions.append(" ".join(words))
    assert read("\n".join(instructions), "\n".join(lines)) == expected


@given(st.text("lwt129~![]():&a \n", max_size=25), st.text("12.a, \n", max_size=20))
def test_anything_else_is_refused_and_never_crashes(instructions, output):
    with suppress(InputError):
        read(instructions, output)


@pytest.mark.parametrize(
    ("instructions", "output", "message"),
    [
        (
            "l1\n~Head~",
            "x\nhead",
            "a.out, line 1: no later line has 'Head', except in another letter case (a.ins, line 3)",
        ),
        ("l3 !a!", "1\n2\n", "a.out, line 2: the file ends too soon (a.ins, line 2)"),
        ("l1 ~=~ !a!", "1\n= 2", "a.out, line 1: the rest of the line has no '='"),
        ("l2 !a!", "\n*****", "a.out, line 2: a is '*****', which is not a number"),
        ("l1 !a! !b!", "1", "the line ends before b"),
        ("l1 [a]1:5", "1 234", "a is '1 234', which is not a number"),
        ("l1 (a)2:3", "1   2", "the columns 2 to 3 are blank"),
        ("!a!", "1", "a.ins, line 2: a line of instructions must begin with"),
        ("l1 [a]5:1", "1", "the lower column comes first"),
        ("l1 ~a", "1", "a ~ has no partner"),
        ("11 !a!", "1", "'11' is no instruction"),
    ],
)
def test_mistakes_name_their_file_and_line(instructions, output, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(instructions, output)


def test_the_files_of_pest_plus_plus(data_folder):
    folder = data_folder / "pest/instructions"
    values = values_of(folder / "out1.dat.ins", folder / "out1.dat")
    right = dict(line.split() for line in (folder / "out1.dat.obf").read_text().splitlines())
    assert {name: values[name] for name in right} == pytest.approx({k: float(v) for k, v in right.items()}, rel=1e-6)
    assert values_of(folder / "freyberg.mpenpt.ins", folder / "freyberg.mpenpt") == {
        "part_status": 2,
        "part_time": 907.7018,
    }
