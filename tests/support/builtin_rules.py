"""The rules that ship with nom."""

import sys

import nom
from nom.rewrite.registry import registered_passes


def builtin_rules():
    """Those that can be named, and those that a module of passes defines but only uses under some options."""
    parts = [*registered_passes().values(), *_defined()]
    rules = [part for part in parts if isinstance(part, nom.Rule) and part.function.__module__.startswith("nom_passes")]
    return {rule.function: rule for rule in reversed(rules)}.values()


def _defined():
    modules = [module for name, module in sorted(sys.modules.items()) if name.startswith("nom_passes.")]
    return [value for module in modules for value in vars(module).values() if isinstance(value, nom.Rule)]
