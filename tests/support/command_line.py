"""The `nom` command, called in this process, and small models to give it."""

import sys
from typing import NamedTuple

import numpy as np
import pytest

import nom
from nom import ops, plugins
from nom.cli import main
from nom.runtimes import is_installed
from support.onnx_models import build, noise, saved

needs_onert = pytest.mark.skipif(not is_installed("onert"), reason="needs onert")

HOSTILE = [
    '</text></svg><script>document.title="pwned"</script>',
    '"><img src=x onerror=alert(1)>',
    '"]; evil [label="\\N\\l',
    "&amp;&#60; $x$ [bold]b[/]",
    "\x1b]0;title\x07\x1b[2J\x00\u202e\r\nforged",
]


class Done(NamedTuple):
    status: int
    out: str
    err: str

    def rows(self):
        return [line.split() for line in self.out.splitlines()]


def in_process(monkeypatch, capsys, folder):
    """A function of a command line, which runs in the folder. Plug-ins that it loads are forgotten afterwards."""
    monkeypatch.chdir(folder)

    def call(line, *more):
        monkeypatch.setattr(plugins, "_registered", [])
        monkeypatch.setattr(sys, "argv", ["nom", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as exit:
            main()
        return Done(exit.value.code, *capsys.readouterr())

    return call


def write_network(folder, batch=1):
    """model.onnx: Conv, BatchNorm, Relu, Tanh and Sub, from the image x to the image y."""
    text = f"""(float[{batch},3,8,8] x) => (y) {{
        conv = Conv<pads=[1,1,1,1]>(x, w)
        norm = BatchNormalization(conv, scale, shift, shift, scale)
        relu = Relu(norm)
        soft = Tanh(relu)
        y = Sub(soft, conv)
    }}"""
    return saved(folder, build(text, w=noise(4, 3, 3, 3), scale=1 + abs(noise(4)), shift=noise(4, seed=1)))


def hostile_graph(name):
    """The name is that of the graph, its ports, a symbol, a constant, and an operator and its source."""
    graph = nom.Graph(name)
    x = graph.input(name, nom.TensorType("f32", (name, 2)))
    inner = ops.Neg(ops.Neg(x, name=name), name=name)
    inner.result.name, inner.origin = f"{name} inner", nom.Origin((name,))
    gated = ops.Tanh(inner * nom.Const(np.float32([1, 2]), f"{name} weight"), name=name)
    gated.origin = nom.Origin((name,))
    graph.output(gated, f"{name} out")
    return graph
