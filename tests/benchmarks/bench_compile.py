"""CPU time and peak memory of a whole `nom optimize` process, beside loading, optimising and saving with onnxscript.

    python tests/benchmarks/bench_compile.py ZOO [NAME ...] [--peer-python PYTHON] [--rounds 3]

ZOO holds NAME.onnx. PYTHON is an interpreter that has onnxscript. Also times `nom --help`, `import nom`, and the onert
target on transformers of 3 to 30 layers.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NAMES = ["resnet50", "mobilenetv2", "minilm", "vit_base", "smollm2_135m"]
ONNXSCRIPT = """
import sys, onnx, onnxscript.optimizer
onnx.save(onnxscript.optimizer.optimize(onnx.load(sys.argv[1])), sys.argv[2])
"""


def cost(*command):
    """CPU seconds, peak megabytes and wall seconds of a process."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, time.perf_counter() - start


def transformer(layers, width=64, heads=4, length=32):
    import numpy as np

    import nom
    from nom import ops

    rng, graph = np.random.default_rng(0), nom.Graph()

    def linear(x, inputs=width, outputs=width):
        return x @ rng.standard_normal((inputs, outputs)) + rng.standard_normal(outputs)

    def norm(x):
        centred = x - ops.ReduceMean(x, (-1,), True)
        return centred / ops.Sqrt(ops.ReduceMean(centred**2, (-1,), True) + 1e-5) * rng.standard_normal(width)

    def by_head(x, perm):
        return ops.Transpose(ops.Reshape(linear(x), (1, length, heads, -1)), perm)

    x, mask = graph.input("x", f"f32[1,{length},{width}]"), graph.input("mask", f"f32[1,1,1,{length}]")
    for _ in range(layers):
        y = norm(x)
        mixed = ops.Softmax(by_head(y, (0, 2, 1, 3)) @ by_head(y, (0, 2, 3, 1)) / 4 + mask) @ by_head(y, (0, 2, 1, 3))
        x = x + linear(ops.Reshape(ops.Transpose(mixed, (0, 2, 1, 3)), (1, length, width)))
        x = x + linear(ops.Gelu(linear(norm(x), width, 4 * width)), 4 * width, width)
    graph.output(x)
    return graph


def print_scaling(rounds):
    import nom

    graphs = {layers: transformer(layers) for layers in (3, 10, 30)}
    times = {layers: [] for layers in graphs}
    for _ in range(rounds + 1):
        for layers, graph in graphs.items():
            start = time.process_time()
            nom.optimize(graph)
            times[layers].append((time.process_time() - start) / len(graph.operators))
    for layers, seconds in times.items():
        print(f"{layers:2} layers: {1e6 * statistics.median(seconds[1:]):.0f} us per operator")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ratios = []
    print(f"{'':14} {'peer s':>7} {'nom s':>7} {'ratio':>6} {'model MB':>9} {'peak MB':>8} {'limit MB':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            model, ours, theirs = options.zoo / f"{name}.onnx", [], []
            for _ in range(options.rounds):
                ours.append(cost(sys.executable, "-m", "nom", "optimize", model, "-o", f"{scratch}/out.circle"))
                theirs.append(cost(options.peer_python, "-c", ONNXSCRIPT, model, f"{scratch}/out.onnx"))
            our_cpu, their_cpu = (statistics.median(cpu for cpu, _, _ in runs) for runs in (ours, theirs))
            ratios.append(our_cpu / their_cpu)
            size, peak = model.stat().st_size / 1e6, max(memory for _, memory, _ in ours)
            memory = f"{size:9.0f} {peak:8.0f} {2.5 * size + 200:9.0f}"
            print(f"{name:14} {their_cpu:7.2f} {our_cpu:7.2f} {ratios[-1]:6.2f} {memory}", flush=True)
    print(f"geometric mean of nom's CPU time over onnxscript's: {statistics.geometric_mean(ratios):.2f}")
    for label, arguments in {
        "nom --help": ["-m", "nom", "--help"],
        "import nom": ["-c", "import nom"],
        "import nom and the IR": ["-c", "import nom; nom.Graph"],
    }.items():
        print(f"{label}: {statistics.median(cost(sys.executable, *arguments)[2] for _ in range(5)):.2f} s")
    print_scaling(options.rounds)


if __name__ == "__main__":
    main()
