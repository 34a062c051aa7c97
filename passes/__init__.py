"""nom's built-in passes and targets. They join through the same entry point as any plug-in."""

from .cleanup import cse, dce
from .layouts import nhwc_interface
from .standard import fuse, layout, simplify
from .targets.onert import onert
from .targets.requantize import remove_fake_quant, remove_quant_dequant, remove_redundant_quantize

__all__ = [
    "cse",
    "dce",
    "fuse",
    "layout",
    "nhwc_interface",
    "onert",
    "remove_fake_quant",
    "remove_quant_dequant",
    "remove_redundant_quantize",
    "simplify",
]
