"""For each family of operators, how to choose operands and attributes that are valid together."""

from nom.testing.recipes import arithmetic, images, rearranging, selecting  # noqa: F401  (they register themselves)
from nom.testing.recipes.base import follow_recipe

__all__ = ["follow_recipe"]
