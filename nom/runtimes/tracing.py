"""Where onert spends its time, by its own tracer."""

from __future__ import annotations

import json
import os
import re
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from nom.ir.types import Array
from nom.runtimes.isolation import call_isolated
from nom.runtimes.onert_session import main_graph, model_file, open_onert
from nom.runtimes.run import existing, plain_arrays
from nom.runtimes.sessions import Inputs

_BUFFERED_OPERATIONS = 64


def profile_file(
    path: Path | str,
    inputs: Sequence[Array] | Mapping[str, Array],
    repeats: int = 5,
    threads: int | None = None,
    *,
    timeout: float | None = 600,
) -> list[float]:
    """The seconds that onert takes for each operation of the main graph, in the order of the file.

    Each is the median of `repeats` runs after a first one, to a microsecond. An If or While includes its subgraphs.
    """
    arguments = existing(path), plain_arrays(inputs), max(repeats, 1), threads
    return call_isolated("onert", _profile, *arguments, timeout=timeout)


def _profile(path: Path, inputs: Inputs, repeats: int, threads: int | None) -> list[float]:
    count = main_graph(model_file(path)).OperatorsLength()
    # onert flushes the end of its trace only at exit, so further runs push the ones that count out of its buffer.
    further = _BUFFERED_OPERATIONS // max(count, 1) + 1
    with tempfile.TemporaryDirectory() as workspace:
        os.environ.update(TRACING_MODE="1", WORKSPACE_DIR=workspace)
        with open_onert(path, inputs, threads) as session:
            for _ in range(1 + repeats + further):
                session.run()
        del session  # onert writes the trace as the session ends
        times = _microseconds(Path(workspace, "trace.chrome.json"))
    return [statistics.median(times.get(index, [])[1 : 1 + repeats] or [0]) / 1e6 for index in range(count)]


def _microseconds(trace: Path) -> dict[int, list[int]]:
    """The file has an event a line. Those of an operation are named like "@3 Conv2D" and come as begin, then end."""
    times: dict[int, list[int]] = {}
    with trace.open() as lines:
        for line in lines:
            if line.endswith("\n") and (found := re.search(r'"name" : "@(\d+) ', line)):
                event = json.loads(line.rstrip().rstrip(","))
                if event["args"]["subgraph"] == "0":
                    spans, now = times.setdefault(int(found[1]), []), int(event["ts"])
                    spans.append(now if event["ph"] == "B" else now - spans.pop())
    return times
