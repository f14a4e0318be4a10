import re
from pathlib import Path

import enkal as ek
from enkal.core.method import Method
from enkal.filters.methods.method import FilterMethod
from enkal.optimizers.regularization.rules import Rule
from enkal.problem.fields.field import Field

ROOT = Path(__file__).parent.parent


def test_every_public_method_rule_and_field_is_in_the_reference():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "methods.md").read_text("utf-8")))
    classes = [value for name in ek.__all__ if isinstance(value := getattr(ek, name), type)]
    names = {each.__name__ for each in classes if issubclass(each, (Method, FilterMethod, Rule, Field))}
    assert {"EKI", "ETKF", "Morozov", "Matern"} <= names <= words


def test_every_test_that_the_claims_name_exists():
    cited = set(re.findall(r"`-k (\w+)`", (ROOT / "docs" / "claims.md").read_text("utf-8")))
    tests = " ".join(re.findall(r"def test_\w+", "".join(p.read_text("utf-8") for p in ROOT.glob("tests/**/*.py"))))
    assert cited
    assert not {name for name in cited if name not in tests}
