"""The operators, a file per family. Every operator class of those files is public without being listed here."""

from typing import TYPE_CHECKING

from nom.ir.control_flow import If as If, NNPhi as NNPhi, While as While
from nom.ir.generic import GenericOperator as GenericOperator
from nom.ir.kinds import NNKind
from nom.ops.activation import *
from nom.ops.attention import *
from nom.ops.base import ACTIVATION_BOUNDS as ACTIVATION_BOUNDS, rounded_input as rounded_input
from nom.ops.broadcasting import *
from nom.ops.dynamic import *
from nom.ops.elementwise import *
from nom.ops.fourier import fourier_transform as fourier_transform
from nom.ops.image import *
from nom.ops.indexing import *
from nom.ops.linear import *
from nom.ops.linear_quantization import *
from nom.ops.loops import do_while as do_while
from nom.ops.normalization import *
from nom.ops.quantization import *
from nom.ops.random import *
from nom.ops.reduction import *
from nom.ops.selection import *
from nom.ops.shape import *
from nom.ops.shape_arithmetic import *
from nom.ops.sizes import *
from nom.ops.window import *

if not TYPE_CHECKING:
    __all__ = [
        *(name for name, kind in NNKind.registered.items() if globals().get(name) is kind.operator_class),
        *("ACTIVATION_BOUNDS", "TO_NCHW", "TO_NHWC", "Extent", "inverse_permutation", "known_values"),
        *("look_up", "rounded_input"),
        *("broadcast_to", "pad_axis", "reshape", "reshape_to", "size_product", "sizes_of", "slice_axis"),
        *("counted", "do_while", "fourier_transform"),
    ]
    __all__.remove("NeuralNetOperator")
