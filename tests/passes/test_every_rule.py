"""Every built-in rule goes through check_rule. For a longer hunt: NOM_EXAMPLES=1000 NOM_SEED=1 pytest THIS_FILE"""

import contextlib
import os

import pytest

import nom
from nom.rewrite.index import root_classes
from nom.testing import check_rule
from nom.testing.check import widened
from support.builtin_rules import builtin_rules

DTYPES = ("f32", "i32", "i64", "bool", "i8", "u8", "f16", "f64")
EXAMPLES, SEED = int(os.environ.get("NOM_EXAMPLES", 25)), int(os.environ.get("NOM_SEED", 0))
RULES = sorted(builtin_rules(), key=lambda rule: rule.name)


def test_the_rules_are_found():
    assert len(RULES) > 100


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_rule(rule):
    # What these give a meaning to is compared with LiteRT in targets/.
    is_opaque = root_classes(rule.patterns[0]) == [nom.GenericOperator]
    with pytest.warns(UserWarning, match="no values to compare") if is_opaque else contextlib.nullcontext():
        check_rule(widened(rule), max_examples=EXAMPLES, seed=SEED, dtypes=DTYPES)
