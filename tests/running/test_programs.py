import os
import shutil
import signal
import tempfile
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import assert_same_result
from processes import is_gone, lines, script, wait_until
from scipy import stats

import enkal as ek
from enkal.formats.templates import Template


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "in.tpl").write_text("{{ u }}\n")


def program(folder, text="cat in.txt > out.txt", **options):
    script(folder / "model", text)
    return ek.Program(["./model"], **{"templates": {"in.txt": "in.tpl"}, "outputs": "out.txt"} | options)


def study(forward, **options):
    problem = ek.Problem(forward, prior={"u": stats.norm()}, data=options.pop("data", 2), noise_sd=0.5)
    return ek.sample(problem, ek.ESMDA(1), **{"members": 6, "seed": 0} | options)


def test_numbers_make_an_exact_round_trip(tmp_path):
    echo = program(tmp_path)
    for u in (101325.01, 101325.04, [[1 / 3, 1e-300], [-2e17, 5e-324]]):
        np.testing.assert_equal(echo({"u": np.array(u)}), u)


@given(st.floats(-1e308, 1e308), st.integers(8, 26))
def test_a_template_keeps_every_digit_or_all_that_fit(value, width):
    exact, fixed = Template("", f"{{{{ u }}}};{{{{ u | width({width}) }}}}").filled({"u": value}).split(";")
    assert float(exact) == value
    assert len(fixed) == width
    assert "." in fixed
    assert float(fixed) == pytest.approx(value, rel=10.0 ** (8 - width), abs=0)


def test_a_template_keeps_its_own_bytes(tmp_path):
    (tmp_path / "in.tpl").write_bytes(b"{# caf\xe9 ${x}\r\n{% for v in u %}{{ 2 * v }}\r\n{% endfor %}{{ range }}")
    program(tmp_path, f"cp in.txt {tmp_path}/seen; echo 1 > out.txt")({"u": [1.0, 2.0], "range": 7.0})
    assert (tmp_path / "seen").read_bytes() == b"{# caf\xe9 ${x}\r\n2.0\r\n4.0\r\n7.0"


def test_without_templates_the_parameters_and_the_seed_come_as_json():
    outputs = {name: ek.Output("parameters.out.json", name) for name in ("a b", "seed")}
    copy = ek.Program(["cp", "parameters.json", "parameters.out.json"], outputs=outputs)
    np.testing.assert_equal(copy({"a b": np.array([0.1, 0.2])}, 7), {"a b": [0.1, 0.2], "seed": 7})


def test_no_shell_reads_the_command(tmp_path):
    words = ["; touch hit", "$(touch hit)", "`touch hit`", "*", "a  b", "'\"", "", "> hit"]
    script(tmp_path / "my model", f"printf '%s\\n' \"$@\" > {tmp_path}/seen; echo 1")
    ek.Program(["./my model", *words], outputs="stdout.txt", keep_folders=True)({"u": 1})
    assert lines(tmp_path / "seen") == words
    assert not list(tmp_path.rglob("hit"))


def test_a_program_gives_the_result_of_the_function_and_leaves_only_failed_folders(tmp_path):
    fails = program(tmp_path, 'grep -q -- "^-" in.txt && { echo "negative!" >&2; exit 4; }; cat in.txt > out.txt')
    result = study(fails, workers=2, store="store")
    np.testing.assert_equal(result.samples, study(lambda p: p["u"] if p["u"] >= 0 else None).samples)
    assert result.failures[0].reason == "the program exited with status 4"
    assert "negative!" in result.failures[0].traceback
    kept = sorted((tmp_path / "store/runs").iterdir())
    assert [int(folder.name) for folder in kept] == [failure.id for failure in result.failures]
    assert lines(kept[0] / "stderr.txt") == ["negative!"]


def test_without_a_store_only_a_few_failed_folders_are_left_and_each_failure_has_the_programs_own_error(tmp_path):
    failing = program(tmp_path, "echo ERROR: NO FLOW > out.txt; exit 1")
    with pytest.raises(ek.FailedRunsError) as caught:
        study(failing)
    failures = caught.value.run.failures
    assert all("ERROR: NO FLOW" in failure.traceback for failure in failures)
    assert len(list(tmp_path.glob("enkal-run-*"))) == sum("Its folder" in each.traceback for each in failures) == 5
    assert len(failures) > 5
    assert {folder.stat().st_mode & 0o777 for folder in tmp_path.glob("enkal-run-*")} == {0o700}


def test_an_output_left_from_earlier_is_never_read(tmp_path):
    (tmp_path / "case").mkdir()
    for stale in ("out.txt", "case/out.txt"):
        (tmp_path / stale).write_text("1\n")
        silent = ek.Program(["true", stale], outputs=stale, files=["case"])
        with pytest.raises(ek.ModelError, match=f"wrote no {stale}"):
            silent({"u": 1})
    half = program(tmp_path, f"[ -e {tmp_path}/mended ] || {{ echo 1 > out.txt; exit 1; }}")
    with pytest.raises(ek.FailedRunsError, match="status 1"):
        study(half, store="store", retries=1)
    (tmp_path / "mended").touch()
    with pytest.raises(ek.FailedRunsError, match=r"wrote no out\.txt"):
        study(half, store="store")


def test_a_short_output_is_a_failed_run_with_its_file_and_line(tmp_path):
    short = program(tmp_path, "cat in.txt in.txt > out.txt; grep -q -- ^- in.txt || cat in.txt >> out.txt")
    reason = study(short, data=[2, 2, 2]).failures[0].reason
    assert reason == "out.txt, which ends at line 2, has 2 values, but 3 are expected"


def test_a_forecast_that_cannot_be_read_fails_no_run(tmp_path):
    text = "cat in.txt > out.txt; grep -q -- ^- in.txt || echo 5 > peak.txt"
    with pytest.warns(ek.FailedRunsWarning, match="'peak' could not be read.*wrote no peak.txt") as caught:
        result = study(program(tmp_path, text, outputs={"y": "out.txt", "peak": "peak.txt"}), data={"y": 2})
    assert len(caught) == 1
    assert "'peak' could not be read: the program wrote no peak.txt" in str(result.verdict)
    assert not result.failures
    assert any("'peak' is NaN" in reason for reason in result.verdict.reasons)


def test_a_timeout_ends_the_whole_process_tree(tmp_path):
    pids = tmp_path / "pids"
    children = f"(sleep 100 & echo $! >> {pids}); setsid sleep 100 & echo $! $$ >> {pids}; sleep 100"
    hangs = program(tmp_path, f"mkdir {tmp_path}/once && {{ {children}; }}; cat in.txt > out.txt")
    assert [failure.reason for failure in study(hangs, timeout=1, workers=2).failures] == ["timed out after 1 s"]
    assert len(pids.read_text().split()) == 3
    wait_until(lambda: all(map(is_gone, pids.read_text().split())))


def test_a_program_killed_from_outside_is_run_again_but_one_that_crashes_has_failed(tmp_path):
    once = f"mkdir {tmp_path}/once && kill -{{}} $$; cat in.txt > out.txt"
    assert_same_result(study(program(tmp_path, once.format("KILL"))), study(lambda p: p["u"]))
    (tmp_path / "once").rmdir()
    assert study(program(tmp_path, once.format("SEGV"))).failures[0].reason == "the program was ended by SIGSEGV"


def test_a_run_that_fails_on_a_full_disk_is_not_held_against_its_parameters(tmp_path, monkeypatch):
    cramped = program(tmp_path, f"mkdir {tmp_path}/once && exit 1; cat in.txt > out.txt")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: (10**9, 10**9, 0))
        with pytest.raises(OSError, match="No space"):
            study(cramped, store="store")
    assert_same_result(study(cramped, store="store"), study(lambda p: p["u"]))


def test_ctrl_c_ends_the_programs_and_holds_nothing_against_them(tmp_path):
    pids = tmp_path / "pids"
    slow = program(tmp_path, f"[ -e {tmp_path}/go ] || {{ echo $$ >> {pids}; sleep 100; }}; cat in.txt > out.txt")
    main, handler = threading.get_ident(), signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(
        target=lambda: wait_until(lambda: len(lines(pids)) == 2) and signal.pthread_kill(main, signal.SIGINT)
    ).start()
    with pytest.raises(KeyboardInterrupt):
        study(slow, workers=2, store="store")
    signal.signal(signal.SIGINT, handler)
    wait_until(lambda: all(map(is_gone, lines(pids))))
    (tmp_path / "go").touch()
    assert_same_result(study(slow, store="store"), study(lambda p: p["u"]))


@pytest.mark.parametrize(
    ("changed", "name"),
    [("in.tpl", "template for in.txt"), ("model", "executable"), ("mesh/a", "file mesh"), ("big", "file big")],
)
def test_a_changed_program_is_refused_until_its_owner_vouches_for_it(tmp_path, changed, name):
    def made():
        return ek.Program(["./model"], templates={"in.txt": "in.tpl"}, outputs="out.txt", files=["mesh"], links=["big"])

    (tmp_path / "mesh").mkdir()
    for path in ("mesh/a", "big"):
        (tmp_path / path).write_text("\n")
    script(tmp_path / "model", "cat mesh/a big in.txt > out.txt")
    study(made(), store="store", max_runs=6)
    with (tmp_path / changed).open("a") as file:
        file.write("\n")
    with pytest.raises(ek.InputError, match=f"other {name}\\. "):
        study(made(), store="store")
    (tmp_path / "store/model.json").unlink()
    assert_same_result(study(made(), store="store"), study(lambda p: p["u"]))


@pytest.mark.parametrize("absolute", [False, True])
def test_a_script_among_the_arguments_counts_as_the_model_wherever_the_study_moves(tmp_path, absolute):
    def made(base):
        command = ["sh", base / "model.sh" if absolute else "model.sh", "{{ u }}"]
        return ek.Program(command, outputs="stdout.txt", base=base)

    (tmp_path / "a").mkdir()
    (tmp_path / "a/model.sh").write_text('echo "$1"')
    study(made(tmp_path / "a"), store="a/store", max_runs=6)
    shutil.move("a", "b")
    assert study(made(tmp_path / "b"), store="b/store").runs == 12
    (tmp_path / "b/model.sh").write_text('echo  "$1"')
    with pytest.raises(ek.InputError, match=r"other file model\.sh"):
        study(made(tmp_path / "b"), store="b/store")


def test_a_file_that_changes_during_a_study_stops_it(tmp_path):
    (tmp_path / "mesh").touch()
    with pytest.raises(ek.InputError, match="mesh has changed"):
        study(program(tmp_path, f"echo >> {tmp_path}/mesh; cat in.txt > out.txt", files=["mesh"]))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ u }}\n{{ v }}", r"in\.tpl, line 2: the placeholder 'v' is not a parameter"),
        ("{ u }", r"no placeholder in in\.tpl uses the parameter 'u'"),
        ("{{ u }} {{ seed }}", "must be stochastic"),
        ("\n{{ u ", r"in\.tpl, line 2"),
        ("{{ u[3] }}", r"in\.tpl cannot be filled in"),
        ("{{ u.__class__ }}", "unsafe"),
    ],
)
def test_a_faulty_template_is_reported_before_any_run(tmp_path, template, message):
    (tmp_path / "in.tpl").write_text(template)
    with pytest.raises(ek.InputError, match=message):
        study(program(tmp_path, f"touch {tmp_path}/ran"), store="store")
    assert not {"ran", "store"} & set(os.listdir())


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("true", {}, "must be a list"),
        (["./model in.txt"], {}, "item of its own"),
        (["./in.tpl"], {}, "not executable"),
        (["true"], {"files": ["mesh"]}, "mesh does not exist"),
        (["true"], {"templates": {"../in.txt": "in.tpl"}}, "inside the run's folder"),
        (["true"], {"outputs": "/out.txt"}, "inside the run's folder"),
        (["true"], {"outputs": "in.tpl", "links": ["in.tpl"]}, "cannot be in links"),
        (["true"], {"outputs": {"y": "out.txt"}}, "data is one array"),
    ],
)
def test_a_faulty_program_is_refused(command, options, message):
    with pytest.raises(ek.InputError, match=message):
        study(ek.Program(command, **{"outputs": "out.txt"} | options))
