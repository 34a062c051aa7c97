"""What only TFLite and Circle files bring: untyped builtins, custom operators, state and requantisation."""

from . import layers, sizes  # noqa: F401  (they fill the table of expansions)
