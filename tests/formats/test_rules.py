import pytest

import enkal as ek
from enkal.programs.rules import FailIf

LISTING = b""" STEP 1 PERCENT DISCREPANCY = 0.01 \xb0
 STEP 2 PERCENT DISCREPANCY = -2.50
 Solution   1 FAILED to converge
 NO ERRORS
 Normal termination of simulation.
"""


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"lacks": "normal termination", "contains": "error"}, None),
        ({"contains": "failed to  converge"}, "run.lst, line 3, says: Solution 1 FAILED to converge"),
        ({"lacks": "End of run"}, "run.lst does not say 'End of run'"),
        ({"after": "percent discrepancy", "above": 1, "encoding": "cp1252"}, None),
        ({"after": "percent discrepancy", "above": 0, "encoding": "cp1252"}, "is 0.01, above the limit of 0"),
        ({"after": "percent discrepancy", "above": 1, "below": -1, "encoding": "cp1252"}, "is -2.5, below the limit"),
        ({"after": "mass error", "above": 1, "encoding": "cp1252"}, "no line with a number after 'mass error'"),
        ({"file": "steps.csv", "column": "residual", "above": 1}, "residual is NaN"),
        ({"file": "other.lst", "contains": "error"}, "the program wrote no other.lst"),
    ],
)
def test_a_rule_fails_a_run_by_what_it_wrote(tmp_path, rule, reason):
    (tmp_path / "run.lst").write_bytes(LISTING)
    (tmp_path / "steps.csv").write_text("step,residual\n1,0.1\n2,NaN\n")
    check = FailIf(**{"file": "run.lst"} | rule).check
    if reason is None:
        assert check(tmp_path) is None
    else:
        with pytest.raises(ek.InputError, match=reason):
            check(tmp_path)


@pytest.mark.parametrize(
    "rule", [{}, {"contains": " "}, {"above": "1"}, {"above": -1, "below": 1}, {"after": "error", "lacks": "end"}]
)
def test_a_rule_that_cannot_work_is_refused(rule):
    with pytest.raises(ek.InputError):
        FailIf("run.lst", **rule)
