"""Running one file on LiteRT several times. The child imports this module, so it must stay light."""

import numpy as np

from nom.runtimes import call_isolated


def run_on_litert(path, feeds, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
    """For each list of inputs, the outputs, all from one interpreter. The kernels "AUTO" add XNNPACK."""
    return call_isolated("litert", _run_on_litert, str(path), feeds, kernels, timeout=20)


def _run_on_litert(path, feeds, kernels):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    lite, results = Interpreter(path, experimental_op_resolver_type=getattr(OpResolverType, kernels)), []
    for feed in feeds:
        for port, array in zip(lite.get_input_details(), feed, strict=True):
            if tuple(port["shape"]) != array.shape:
                lite.resize_tensor_input(port["index"], array.shape)
        lite.allocate_tensors()
        for port, array in zip(lite.get_input_details(), feed):
            if array.size:
                lite.set_tensor(port["index"], np.array(array, order="C"))
        lite.invoke()
        ports = lite.get_output_details()
        results.append(
            [np.zeros(p["shape"], p["dtype"]) if 0 in p["shape"] else lite.get_tensor(p["index"]) for p in ports]
        )
    return results
