"""What element-wise operators share: operands that broadcast, and the families that they fall into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import numpy as np

from nom.errors import GraphError
from nom.ir import dims
from nom.ir.fields import Operand, operator
from nom.ir.kinds import NNLayout, Trait
from nom.ir.operator import NeuralNetOperator
from nom.ir.types import Array, DType, TensorType
from nom.ir.value import Tensor
from nom.ops.base import Activation, activate, check_activation, common_dtype, ensure

FLOATS = frozenset(dtype for dtype in DType if dtype.is_float)
INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
NUMBERS = FLOATS | INTEGERS
BOOLS = frozenset({DType.bool})
ANY = frozenset(DType)


@operator
class Elementwise(NeuralNetOperator):
    """Operands of one dtype that broadcast against each other. `function` computes it and `dtypes` says on what."""

    traits = Trait.PURE | Trait.ELEMENTWISE
    function: ClassVar[Callable[..., Any] | None] = None
    dtypes: ClassVar[frozenset[DType]] = FLOATS
    gives_bool: ClassVar[bool] = False

    def infer(self) -> TensorType:
        operands = self.inputs
        dtype = common_dtype(operands)
        if dtype not in self.dtypes:
            ensure(False, f"it is not defined on {dtype}")
        type = broadcast_type(operands[0].type, operands)
        return type.with_dtype(DType.bool) if self.gives_bool else type

    def evaluate(self, *operands: Any) -> Array | Sequence[Array]:
        function = type(self).function
        return NeuralNetOperator.evaluate(self, *operands) if function is None else function(*operands)


def broadcast_type(element: TensorType, operands: Sequence[Tensor]) -> TensorType:
    types = [operand.type for operand in operands]
    if all(type is element or type == element for type in types):
        return element
    shapes = [type.shape for type in types if type.shape is not None]
    if len(shapes) < len(types):
        return element.with_shape(None)
    shape = dims.broadcast(*shapes)
    layouts = {type.layout for type in types} - {NNLayout.Undefined}
    return element.with_shape(shape, layouts.pop() if len(layouts) == 1 and len(shape) == 4 else NNLayout.Undefined)


@operator
class Unary(Elementwise):
    x: Operand


@operator
class Binary(Elementwise):
    dtypes = NUMBERS
    a: Operand
    b: Operand


@operator
class BinaryArithmetic(Binary):
    """Add, Sub, Mul and Div, which can carry a fused activation."""

    activation: Activation = attrs.field(default=None, kw_only=True)

    def infer(self) -> TensorType:
        check_activation(self.activation)
        return Elementwise.infer(self)

    def evaluate(self, *operands: Any) -> Array:
        return activate(np.asarray(Elementwise.evaluate(self, *operands)), self.activation)


@operator
class Comparison(Binary):
    gives_bool = True
    _withheld: tuple[Tensor, ...] = attrs.field(init=False)

    # `if x < 0` would always hold, so it must raise, but `if tensor.producer` must not. What `<` makes therefore has no
    # truth value until its results are first asked for.
    def _withhold(self) -> None:
        self._withheld = self.results
        del self.results

    def __bool__(self) -> bool:
        if hasattr(self, "_withheld"):
            raise GraphError(
                "comparing tensors builds an operator, which has no truth value; "
                "compare a constant's .value, or ask nom.analysis.value_range"
            )
        return True

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name == "results" and hasattr(self, "_withheld"):
                self.results = self._withheld
                del self._withheld
            return object.__getattribute__(self, name)
