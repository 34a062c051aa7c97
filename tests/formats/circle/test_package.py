import json

import numpy as np
import pytest

from nom.errors import ModelError, UnsupportedError
from nom.formats.circle import read, write
from nom.runtimes import run_file
from support.circle_files import adder

ONES = np.ones(2, np.float32)


def package(directory, manifest):
    (directory / "metadata").mkdir(parents=True)
    (directory / "metadata" / "MANIFEST").write_text(manifest, "utf-8-sig")
    return directory


def test_a_new_package_runs_on_onert(tmp_path):
    write(adder(ONES), path := tmp_path / "m.NNPackage")
    manifest = json.loads((path / "metadata" / "MANIFEST").read_text())
    assert (manifest["models"], manifest["model-types"], manifest["major-version"]) == (
        ["model.circle"],
        ["circle"],
        "1",
    )
    assert run_file(path, [ONES]).outputs[0].tolist() == [2, 2]
    assert read(path).main.operands[1].value.tolist() == [1, 1]


def test_an_existing_package_keeps_its_other_files_and_hands_on_its_configuration(tmp_path):
    manifest = {"models": ["net.tflite"], "model-types": ["tflite"], "configs": ["run.cfg"], "patch-version": "7"}
    path = package(tmp_path / "net", json.dumps(manifest))
    (path / "metadata" / "run.cfg").write_text("BACKENDS=cpu")
    write(adder(ONES * 3), path)
    assert (path / "net.tflite").read_bytes()[4:8] == b"TFL3"
    assert run_file(path, [ONES]).outputs[0].tolist() == [4, 4]
    write(read(path), copy := tmp_path / "copy.nnpackage")
    assert (copy / "metadata" / "run.cfg").read_text() == "BACKENDS=cpu"
    assert json.loads((copy / "metadata" / "MANIFEST").read_text())["patch-version"] == "7"


@pytest.mark.parametrize(
    ("manifest", "error", "cause"),
    [
        ("{", ModelError, "not valid JSON"),
        ("[]", ModelError, "lists no models"),
        ('{"models": "a.circle"}', ModelError, "list of names"),
        ('{"models": ["a.circle"]}', ModelError, "a.circle does not exist"),
        ('{"models": ["../a.circle"]}', ModelError, "not the name of a file within"),
        ('{"models": ["a.circle", "b.circle"]}', UnsupportedError, "2 models"),
        ('{"models": ["a.tvn"], "model-types": ["tvn"]}', UnsupportedError, "'tvn'"),
    ],
)
def test_bad_manifests(manifest, error, cause, tmp_path):
    with pytest.raises(error, match=cause):
        read(package(tmp_path, manifest))


def test_a_directory_that_is_no_package_is_left_alone(tmp_path):
    (path := tmp_path / "m.nnpackage").mkdir()
    (path / "notes").write_text("mine")
    with pytest.raises(ModelError, match="no metadata/MANIFEST"):
        read(path)
    with pytest.raises(ModelError, match="cannot write"):
        write(adder(ONES), path)
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["m.nnpackage", "notes"]
