"""The parts of a table row. Each ties operands or attributes to Circle inputs or options, in both directions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from nom.ir.fields import plain
from nom.ir.graph import Graph
from nom.ir.types import Array, TensorType
from nom.ir.value import Const, Tensor

SAME, VALID = 0, 1
ACTIVATIONS = {None: 0, "relu": 1, "relu_n1_to_1": 2, "relu6": 3}


class NoFit(Exception):
    """This row cannot express the operator. Another may."""


def fit(condition: object) -> None:
    if not condition:
        raise NoFit


@attrs.define
class Call:
    """A Circle operator over nom's tensors: what lowering fills in and lifting reads."""

    inputs: list[Tensor | Array | None] = attrs.Factory(list)
    options: dict[str, Any] = attrs.Factory(dict)
    results: Sequence[TensorType] = ()
    bodies: dict[str, Graph] = attrs.Factory(dict)  # by the option that holds the subgraph's index

    def tensor(self, slot: int) -> Tensor:
        found = self.inputs[slot] if slot < len(self.inputs) else None
        if not isinstance(found, Tensor):
            raise NoFit
        return found

    def constant(self, slot: int) -> Array:
        found = self.tensor(slot)
        if not isinstance(found, Const):
            raise NoFit
        return found.value


def int32(values: Any) -> Array:
    return np.clip(np.array(values, np.int64), -(2**31), 2**31 - 1).astype(np.int32)


@attrs.frozen
class Part:
    """`lower(op, call)` appends to the call; `lift(call, slot)` gives constructor arguments."""

    covers: tuple[str, ...]
    lower: Callable[[Any, Call], object]
    lift: Callable[[Call, int], Mapping[str, Any]]
    slots: int = 0


def operand(name: str) -> Part:
    return Part(
        (),
        lambda op, call: call.inputs.append(getattr(op, name)),
        lambda call, slot: {name: call.inputs[slot] if slot < len(call.inputs) else None},
        slots=1,
    )


def operand_list(name: str) -> Part:
    return Part(
        (), lambda op, call: call.inputs.extend(getattr(op, name)), lambda call, slot: {name: call.inputs[slot:]}
    )


def constant(
    name: str, read: Callable[[Array], Any] = plain, write: Callable[[Any], Any] = lambda value: value
) -> Part:
    """An attribute that Circle holds as a constant int32 input."""
    return Part(
        (name,),
        lambda op, call: call.inputs.append(int32(write(getattr(op, name)))),
        lambda call, slot: {name: read(call.constant(slot))},
        slots=1,
    )


def vector(name: str) -> Part:
    return constant(name, lambda array: plain(array.reshape(-1)))


def scalar(name: str) -> Part:
    return constant(name, lambda array: array.item() if array.size == 1 else fit(False))


def option(name: str, field: str | None = None, codes: Mapping[Any, Any] | None = None, default: Any = 0) -> Part:
    """An attribute that is a field of the options, through a table of codes if they spell it differently."""
    key = field or name
    meanings = {code: value for value, code in (codes or {}).items()}

    def lower(op: Any, call: Call) -> None:
        value = getattr(op, name)
        fit(codes is None or value in codes)
        call.options[key] = value if codes is None else codes[value]

    def lift(call: Call, slot: int) -> dict[str, Any]:
        stored = call.options.get(key, default)
        fit(codes is None or stored in meanings)
        return {name: stored if codes is None else meanings[stored]}

    return Part((name,), lower, lift)


def pair(name: str, height: str, width: str) -> Part:
    return Part(
        (name,),
        lambda op, call: call.options.update(zip((height, width), getattr(op, name))),
        lambda call, slot: {name: (call.options.get(height, 1), call.options.get(width, 1))},
    )


def derived(field: str, value: Callable[[Any], Any]) -> Part:
    """An option that follows from the operator."""
    return Part((), lambda op, call: call.options.update({field: value(op)}), lambda call, slot: {})


def unset(field: str) -> Part:
    """An option that must be zero."""
    return Part((), lambda op, call: None, lambda call, slot: fit(not call.options.get(field)) or {})  # type: ignore[func-returns-value]


def only(**attributes: Any) -> Part:
    """Attribute values that the Circle operator implies."""
    return Part(
        tuple(attributes),
        lambda op, call: fit(all(getattr(op, name) == value for name, value in attributes.items())),
        lambda call, slot: attributes,
    )


def when(condition: Callable[[Any], object], *covers: str) -> Part:
    """A condition for lowering."""
    return Part(covers, lambda op, call: fit(condition(op)), lambda call, slot: {})


def body(name: str, field: str) -> Part:
    return Part(
        (name,),
        lambda op, call: call.bodies.update({field: getattr(op, name)}),
        lambda call, slot: {name: call.bodies[field]},
    )


def _lower_padding(op: Any, call: Call) -> None:
    is_valid = op.pads == ((0, 0), (0, 0))
    fit(is_valid or op.pads in ("same", op.same_pads()))
    call.options["padding"] = VALID if is_valid else SAME


PADDING = Part(
    ("pads",), _lower_padding, lambda call, slot: {} if call.options.get("padding", SAME) == VALID else {"pads": "same"}
)
ACTIVATION = option("activation", "fused_activation_function", ACTIVATIONS)
STRIDES = pair("strides", "stride_h", "stride_w")
DILATIONS = pair("dilations", "dilation_h_factor", "dilation_w_factor")
