"""`nom check`."""

import sys

import pytest

import nom
from nom import ops
from nom.cli import main
from support.tflite_models import Fed, noise, one_operator, result, written


@pytest.fixture
def check(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["nom", "check", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return stop.value.code, [" ".join(line.split()) for line in out.splitlines()], err

    return run


def section(lines, title):
    start = next(at for at, line in enumerate(lines) if line.startswith(title))
    return lines[start + 2 : lines.index("", start)]


@pytest.fixture
def model(tmp_path):
    graph = nom.Graph()
    graph.output(ops.Tanh(ops.Ceil(ops.Tanh(graph.input("x", "f32[n,3]")))))
    nom.save(graph, tmp_path / "model.tflite")
    return tmp_path / "model.tflite"


def test_it_tells_what_runs_and_what_is_rewritten_and_writes_nothing(check, model):
    status, lines, _ = check(model)
    assert status == 0
    assert section(lines, "Runs as it is") == ["Tanh 2"]
    assert section(lines, "Will be rewritten") == ["Ceil 1 onert has no working CEIL expand_operator"]
    assert lines[-1] == "model.tflite can run on onert"
    assert list(model.parent.iterdir()) == [model]


def test_each_target_has_its_own_answer(check, model):
    status, lines, _ = check(model, "--target", "litert", "--shape", "x=2,3")
    assert (status, section(lines, "Runs as it is")) == (0, ["Tanh 2", "Ceil 1"])
    assert check(model, "--target", "nothing")[0] == 2


def test_what_cannot_run_is_named_with_the_reason(check, tmp_path):
    custom, _ = one_operator("CUSTOM", [Fed(noise(3))], result(1), custom_code="Mine\x1b[2J")
    status, lines, err = check(path := written(custom, tmp_path / "model.tflite"))
    assert status == 2
    assert section(lines, "Cannot run") == [
        r"Mine\x1b[2J 1 nom does not know it; --allow-custom writes it as a custom operator"
    ]
    assert "cannot run" in err
    assert "\x1b" not in err
    assert check(path, "--allow-custom")[0] == 0


def test_a_plug_in_target_needs_no_judge_and_may_add_remarks(check, model, tmp_path, monkeypatch):
    plain = nom.target("plain", remarks=lambda module: [f"{len(module.main.operators)} operators"])
    chosen = plain(lambda options: nom.Pipeline(nom.rule(ops.Ceil, name="floor_it")(lambda op: op.expand())))
    monkeypatch.setattr("nom.rewrite.registry.find_target", lambda name: chosen)
    status, lines, _ = check(model, "--target", "plain")
    assert section(lines, "Will be rewritten") == ["Ceil 1 the target has another form floor_it"]
    assert (status, lines[-2]) == (0, "5 operators")
