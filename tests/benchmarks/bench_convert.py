"""Time and peak memory of `nom convert`, beside unpacking and packing the same file with the schema's own bindings.

    python tests/benchmarks/bench_convert.py [--megabytes 500] [--operators 10000]

Fails unless the large model peaks under 1.3 times its size plus 150 MB. Mapped pages count.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NOM = "import sys; from nom.cli import main; sys.argv[1:] = ['convert', sys.argv[1], '-o', sys.argv[2]]; main()"
BINDINGS = """
import sys, flatbuffers
from circle_schema import circle
model = circle.Model.ModelT.InitFromPackedBuf(open(sys.argv[1], "rb").read())
builder = flatbuffers.Builder()
builder.Finish(model.Pack(builder), b"CIR0")
open(sys.argv[2], "wb").write(builder.Output())
"""


def write_chain(path, layers, width):
    """A chain of fully connected layers, each with its own weights."""
    import numpy as np

    from nom.formats.circle import write
    from nom.onert.graph import Graph, Model
    from nom.onert.index import OperandIndex
    from nom.onert.operand import Operand
    from nom.onert.operations import Operation

    graph, rng = Graph(), np.random.default_rng(0)
    graph.add_input(last := graph.add_operand(Operand((1, width), name="x")))
    for layer in range(layers):
        data = np.broadcast_to(rng.standard_normal(width, np.float32), (width, width))
        inputs = [last, graph.add_operand(Operand(data.shape, name=f"weights{layer}", data=data)), OperandIndex(-1)]
        last = graph.add_operand(Operand((1, width), name=f"layer{layer}"))
        graph.add_operation(Operation.create("FULLY_CONNECTED", inputs, [last], options_table="FullyConnectedOptions"))
    graph.add_output(last)
    write(Model([graph]), path)


def measure(program, source, target):
    """Seconds, seconds of CPU and peak resident megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", program, source, target], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"converting {source.name} failed")
    target.unlink()
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return seconds, usage.ru_utime + usage.ru_stime, peak


def compare(title, directory, layers, width):
    source = directory / "model.circle"
    write_chain(source, layers, width)
    size = source.stat().st_size / 1e6
    ours, theirs = measure(NOM, source, directory / "out.tflite"), measure(BINDINGS, source, directory / "out.circle")
    print(f"{title}: {layers:,} operators, {size:.0f} MB")
    for name, (seconds, cpu, peak) in (("nom convert", ours), ("bindings", theirs)):
        print(f"  {name:<12} {seconds:6.2f} s {cpu:6.2f} s CPU {peak:6.0f} MB")
    print("  {:<12} {:6.2f} x {:6.2f} x     {:6.2f} x".format("ratio", *(a / b for a, b in zip(ours, theirs))))
    return size, ours[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--operators", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        size, peak = compare("large weights", Path(directory), max(options.megabytes // 4, 1), 1000)
        compare("many operators", Path(directory), options.operators, 4)
    limit = 1.3 * size + 150
    print(f"peak {peak:.0f} MB for {size:.0f} MB; the limit is {limit:.0f} MB")
    return int(peak >= limit)


if __name__ == "__main__":
    sys.exit(main())
