"""What only TFLite and Circle files bring: untyped builtins, custom operators, state and requantisation."""
