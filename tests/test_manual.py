"""Every block of code in the manual runs, and gives what its page says. ENKAL_REDRAW=1 renews the guide's pictures."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from manual_pages import DOCS, FENCED, PAGES, ROOT, blocks, check_study, follow, run_commands
from PIL import Image


def the_data_teach_about_both(result, **_):
    assert result.verdict.level == "verified"
    assert result.runs < 150
    assert result.sd["room"] < 2


def heavy_tails_pass_the_blunder_by(counted, gaussian, robust, **_):
    assert counted.verdict.level == robust.verdict.level == "verified"
    assert "output[9]" in str(gaussian.verdict)
    assert gaussian.estimate["compliance"] < 0.45
    assert robust.estimate["compliance"] == pytest.approx(0.5, abs=0.01)
    assert robust.sd["compliance"] < gaussian.sd["compliance"] / 5


def the_intervals_hold_the_truth(result, covered, **_):
    assert result.verdict.level == "approximate"
    assert 0.8 < covered < 0.97


def the_forecast_is_known_to_centimetres(parameters, observations, **_):
    assert parameters.corr().iloc[0, 1] < -0.5
    assert observations["far_month"].std() < 0.03


def a_second_phase_mends_the_fit(first, second, gain, **_):
    assert gain > 200
    assert first.verdict.level == "verified"
    assert first.verdict.reasons[0].startswith("Poor fit")
    assert second.fit.chi_square < 20 < 500 < first.fit.chi_square
    assert [first.estimate["elimination"], second.estimate["elimination"]] == pytest.approx([0.25, 0.1], abs=0.01)


def the_second_study_is_cheaper_and_wider(first, second, explanation, **_):
    assert explanation.without["output[4]"].sd_ratio["top_rate"] == pytest.approx(2, rel=0.15)
    assert explanation.without["output[0]"].sd_ratio["top_rate"] < 1.1
    assert explanation.planned["output[5]"]["top_rate"] == pytest.approx(0.6, abs=0.05)
    assert second.verdict.level == "verified"
    assert second.runs < first.runs
    assert all(second.sd[name] > first.sd[name] for name in first.sd)


def larger_rounds_are_fewer(results, **_):
    assert results["8"].rounds > results["16"].rounds > results["64"].rounds
    assert results["64"].runs > results["16"].runs


def the_interval_widens_in_the_gap(track, **_):
    assert track.verdict.level == "approximate"
    assert track.sd[99, 1] > 2 * track.sd[69, 1]


def the_fit_is_sound(result, **_):
    assert not result.failures
    assert np.isfinite(result.fit.chi_square)


FINDINGS = {
    "guide/first-calibration.md": the_data_teach_about_both,
    "guide/counts-and-outliers.md": heavy_tails_pass_the_blunder_by,
    "guide/field.md": the_intervals_hold_the_truth,
    "guide/pest.md": the_forecast_is_known_to_centimetres,
    "guide/bad-fit.md": a_second_phase_mends_the_fit,
    "guide/changing-a-study.md": the_second_study_is_cheaper_and_wider,
    "guide/cluster.md": larger_rounds_are_fewer,
    "guide/tracking.md": the_interval_widens_in_the_gap,
    "fields.md": the_fit_is_sound,
    "models.md": the_fit_is_sound,
    "eit.md": the_fit_is_sound,
}
PRINTED = {
    "guide/program.md": ["Verdict: verified", "finished; the result is verified", "after_20_minutes"],
    "guide/pest.md": ["Verdict: verified"],
    "guide/cluster.md": ["#SBATCH", "Took 4 runs."],
    "exact-samplers.md": ["Bayes factor"],
    "filter-methods.md": ["has diverged"],
    "particle-samplers.md": ["unreliable"],
    "explain.md": ["Without a group of data", "Verdict: verified"],
}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_a_page_runs(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    names = follow(page)
    plt.close("all")
    printed = capfd.readouterr().out
    assert [text for text in PRINTED.get(page, []) if text not in printed] == []
    if page in FINDINGS:
        FINDINGS[page](**names)
    if page.startswith("guide/"):
        shown = (DOCS / page).with_suffix(".png")
        assert f"]({shown.name})" in (DOCS / page).read_text("utf-8")
        (drawn,) = tmp_path.rglob(shown.name)
        assert np.mean(np.ptp(plt.imread(drawn)[..., :3], axis=2) > 0.2) > 0.002  # axes and labels alone are grey
        if os.environ.get("ENKAL_REDRAW"):
            with Image.open(drawn) as picture:
                picture.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(shown, optimize=True)


def test_no_block_is_missed():
    assert {*FINDINGS, *PRINTED} <= {page for page in PAGES if blocks(page)}
    for page in PAGES:
        prose = FENCED.sub("", (DOCS / page).read_text("utf-8"))
        assert not re.search(r"```|~~~|\n\n {4}", prose), f"{page} has code that is not in a plain fenced block"


def test_a_faulty_block_would_be_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_study("[workers]\ncount = 2")
    with pytest.raises(AssertionError, match="cuont"):
        check_study("[workers]\ncuont = 2")
    with pytest.raises(AssertionError, match="enkal check"):
        run_commands("enkal check absent.toml")


def test_the_installed_command_starts():
    """The pages call its `main` directly."""
    if not (command := shutil.which("enkal", path=Path(sys.executable).parent)):
        pytest.skip("enkal is not installed")
    assert "predict" in subprocess.run([command, "--help"], capture_output=True, text=True, check=True).stdout
