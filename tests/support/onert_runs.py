"""Running one file on onert several times in one session, with inputs of different sizes."""

import numpy as np

from nom.runtimes import call_isolated


def run_on_onert(path, feeds):
    """For each list of inputs, the list of outputs."""
    return call_isolated(
        "onert", _run, str(path), [[np.array(x, order="C") for x in feed] for feed in feeds], timeout=60
    )


def _run(path, feeds):
    from onert.native import libnnfw_api_pybind as native

    session, results = native.infer.nnfw_session(path, "cpu"), []
    open_inputs = [index for index in range(session.input_size()) if -1 in session.input_tensorinfo(index).dims]
    for feed in feeds:
        for index in open_inputs:
            info = session.input_tensorinfo(index)
            info.dims = list(feed[index].shape)
            session.set_input_tensorinfo(index, info)
        if not results:
            session.set_prepare_config(native.prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
            session.prepare()
        for index, array in enumerate(feed):
            session.set_input(index, array)
        session.run()
        results.append([np.array(session.get_output(index)) for index in range(session.output_size())])
    return results
