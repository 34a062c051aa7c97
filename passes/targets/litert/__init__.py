"""Inference on LiteRT."""
