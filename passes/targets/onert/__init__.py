"""Inference on onert: what is legal there, and what is fast."""
