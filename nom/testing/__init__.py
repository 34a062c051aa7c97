"""Testing rules. Needs hypothesis."""

from nom.testing.check import check_rule

__all__ = ["check_rule"]
