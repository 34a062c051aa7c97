"""onert's IR."""
