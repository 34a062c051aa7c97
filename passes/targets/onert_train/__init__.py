"""Training on onert."""
