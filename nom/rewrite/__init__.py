"""Patterns, rules, passes and pipelines."""
