"""A back end for an imaginary vector unit, added to nom from outside."""

from .compiler import MultiplyAdd, fuse_multiply_add, toy
from .program import toy_format

__all__ = ["MultiplyAdd", "fuse_multiply_add", "toy", "toy_format"]
