"""show, diff and extract."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest

import nom
from nom import ops
from nom.runtimes import run_file
from support.command_line import needs_onert, write_network
from support.onnx_models import noise


def save(name, make, ports="xz", type="f32[4]"):
    graph = nom.Graph()
    graph.output(make(**{port: graph.input(port, type) for port in ports}), "y")
    nom.save(graph, name)


def test_show_summarises(cli, tmp_path):
    rows = cli("show model.onnx").rows()
    assert ["input", "x", "f32[1,3,8,8]"] in rows
    assert ["Conv", "1", "108", f"{8 * 8 * 108:,}"] in rows
    write_network(tmp_path, "batch")
    assert ["Conv", "1", "108", "?"] in cli("show model.onnx").rows()
    assert ["Conv", "1", "108", "13.8", "k"] in cli("show model.onnx --shape x=2,3,8,8").rows()


def test_show_prints_text_that_parses(cli):
    assert len(nom.parse(cli("show model.onnx --text").out).operators) == 5
    part = nom.parse(cli("show model.onnx --around relu --depth 1").out)
    assert [op.kind.name for op in part.operators] == ["BatchNorm", "Relu", "Tanh"]


def test_show_draws(cli):
    assert cli("show model.onnx -o g.svg --around soft --depth 0").status == cli("show model.onnx -o g.DOT").status == 0
    texts = [text.text for text in ElementTree.parse("g.svg").iterfind(".//{*}text")]
    assert {"Tanh", "from Relu", "to Sub"} <= set(texts)
    assert len(pygraphviz.AGraph(string=Path("g.DOT").read_text())) == 7


def test_diff_of_equal_models(cli):
    nom.save(nom.load("model.onnx"), "same.nom")
    done = cli("diff model.onnx same.nom")
    assert done.status == 0
    assert "structure: the same 5 operators" in done.out
    assert "values: agree" in done.out


def test_diff_of_an_optimised_model(cli):
    cli("optimize model.onnx -o o.circle")
    done = cli("diff model.onnx o.circle")
    assert done.status == 1
    assert ["BatchNorm", "1", "0"] in done.rows()
    assert "values: agree" in done.out
    assert cli("diff model.onnx o.circle --only values").status == 0
    assert "values" not in cli("diff model.onnx o.circle --only structure").out


def test_diff_of_a_weight(cli):
    for name, last in (("a.nom", 4), ("b.nom", 4.01)):
        save(name, lambda x, last=last: x * [1.0, 2, 3, last], "x")
    done = cli("diff a.nom b.nom")
    assert done.status == 1
    assert "b differs in 1 of 4 elements, by up to 0.01" in done.out
    assert "values: differ" in done.out
    assert cli("diff a.nom b.nom --only values --tolerance 0.1").status == 0
    np.savez("in.npz", x=[1.0, 1, 1, 0])
    assert cli("diff a.nom b.nom --only values --inputs in.npz").status == 0


def test_diff_pairs_inputs_by_name_or_else_by_place(cli):
    save("a.nom", lambda x, z: x - z)
    save("reordered.nom", lambda x, z: x - z, "zx")
    save("renamed.nom", lambda p, q: p - q, "pq")
    save("open.nom", lambda x, z: x - z, type="f32[n]")
    save("fewer.nom", lambda x: -x, "x")
    save("wider.nom", lambda x, z: x - z, type="f32[5]")
    for other, status in {"reordered": 0, "renamed": 0, "open": 0, "fewer": 1, "wider": 1}.items():
        assert cli(f"diff a.nom {other}.nom --only values").status == status
        assert cli(f"diff {other}.nom a.nom --only values").status == status
        assert cli(f"diff a.nom {other}.nom --only structure").status == 1


def test_diff_says_when_it_cannot_compute(cli):
    save("a.nom", lambda x: nom.GenericOperator([x], name="Frobnicate", type="f32[4]"), "x")
    done = cli("diff a.nom a.nom")
    assert done.status == 0
    assert "values: not compared" in done.out
    assert cli("diff a.nom a.nom --only values").status == 2


def test_diff_shortens_a_long_list(cli):
    save("a.nom", lambda x: sum([x] * 60), "x")
    save("b.nom", lambda x: x * 60, "x")
    assert cli("diff a.nom b.nom").out.count("- Add") < 60 == cli("diff a.nom b.nom --full").out.count("- Add")


def test_extracted_halves_compose_to_the_whole(cli):
    assert cli("extract model.onnx -o head.nom --to relu,conv").status == 0
    assert cli("extract model.onnx -o tail.nom --from relu --from conv").status == 0
    head, tail, whole = map(nom.load, ("head.nom", "tail.nom", "model.onnx"))
    assert head.main.output_names == ("relu", "conv") == tuple(tensor.name for tensor in tail.main.inputs)
    inputs = {"x": noise(1, 3, 8, 8)}
    np.testing.assert_array_equal(nom.evaluate(tail, nom.evaluate(head, inputs))["y"], nom.evaluate(whole, inputs)["y"])


def test_extract_keeps_inputs_that_go_round_the_cut(cli):
    assert "also needs the model's inputs 'x'" in cli("extract model.onnx -o o.nom --from relu").err
    assert [tensor.name for tensor in nom.load("o.nom").main.inputs] == ["relu", "x"]


def test_extract_at_one_of_several_results(cli):
    def halves(x):
        first, second = ops.Split(x, axis=0, sizes=(2, 2)).results
        first.name = "a,b"
        return first - second

    save("a.nom", halves, "x")
    cli("extract a.nom -o o.nom --from a,b")
    assert nom.evaluate(nom.load("o.nom"), {"a,b": [10, 10], "x": [1, 2, 3, 4]})["y"].tolist() == [7, 6]


@pytest.mark.parametrize("name", [pytest.param("o.circle", marks=needs_onert), "o.tflite"])
def test_an_extracted_file_runs(cli, name):
    for output in (name, "o.nom"):
        assert cli("extract model.onnx --from conv --to soft -o", output).status == 0
    x = noise(1, 4, 8, 8)
    expected = nom.evaluate(nom.load("o.nom"), {"conv": x})["soft"]
    np.testing.assert_allclose(run_file(name, [x]).outputs[0], expected, atol=1e-5)
