"""nom as users get it: from a wheel or a git URL, in an environment that cannot see the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from nom.runtimes import is_installed
from support.command_line import write_network
from support.onnx_models import build, noise, saved

ROOT = Path(__file__).parents[1]
SOURCES = {"nom": "nom", "passes": "nom_passes"}
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def call(*command, cwd=None, env=None, status=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


class Environment:
    """A virtual environment that borrows the dependencies of this one, but neither its nom nor its .pth files."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "env" / "bin"
        venv.create(folder / "env", symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", vars={"base": folder / "env"}))
        (borrowed := folder / "borrowed").mkdir()
        for entry in (entry for path in site.getsitepackages() for entry in Path(path).glob("*")):
            if not entry.name.startswith(("nom", "__editable__")) and not (borrowed / entry.name).exists():
                (borrowed / entry.name).symlink_to(entry)
        (self.site / "borrowed.pth").write_text(str(borrowed))
        self.variables = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
        self.variables |= {"PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}", "TMPDIR": str(folder)}
        self.variables |= {key: str(folder / key) for key in ("IPYTHONDIR", "JUPYTER_DATA_DIR")}

    def run(self, program, *arguments, status=0):
        return call(self.bin / program, *arguments, cwd=self.folder, env=self.variables, status=status)

    def install(self, requirement):
        self.run("python", *PIP[1:], "install", *OFFLINE, requirement)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy to build from, so that no build leaves anything in the checkout."""
    copy = tmp_path_factory.mktemp("source")
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ROOT.glob("*.*"):
        if file.is_file():
            shutil.copy(file, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, source)
    return next(folder.glob("nom_ir-*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("installed"))
    environment.install(wheel)
    return environment


def test_the_wheel_has_every_module(source, wheel):
    files = [
        (package, file, source / folder)
        for folder, package in SOURCES.items()
        for file in (source / folder).rglob("*.*")
    ]
    expected = {f"{package}/{file.relative_to(top).as_posix()}" for package, file, top in files}
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == expected >= {"nom/py.typed", "nom_passes/py.typed", "nom/view/explorer.js"}


def test_the_installed_copy_is_the_one_that_runs(installed):
    code = "from importlib.util import find_spec as f; print(f('nom').origin, f('nom_passes').origin, sep='\\n')"
    assert [Path(line).parents[1] for line in installed.run("python", "-c", code).splitlines()] == [installed.site] * 2


@pytest.mark.skipif(not is_installed("onert"), reason="needs onert")
def test_optimize(installed):
    write_network(installed.folder)
    assert "verified on onert" in installed.run("nom", "optimize", "model.onnx", "-o", "o.circle", "--verify")


RUN_NOTEBOOK = """
import sys, nbclient, nbformat
notebook = nbformat.read(sys.argv[1], 4)
notebook.cells.append(nbformat.v4.new_code_cell("print(nom.__file__)"))
nbformat.write(nbclient.NotebookClient(notebook, timeout=300).execute(), "done.ipynb")
"""


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("1-first-pass", "careless_divide is wrong"),
        ("2-onnx-to-onert", "verified on onert" if is_installed("onert") else "largest difference"),
        ("3-own-back-end", "DeviceCall"),
    ],
)
@pytest.mark.sweep
def test_notebook(installed, name, says):
    installed.run("python", "-c", RUN_NOTEBOOK, ROOT / "docs" / "notebooks" / f"{name}.ipynb")
    cells = json.loads((installed.folder / "done.ipynb").read_bytes())["cells"]
    *outputs, location = (output for cell in cells for output in cell.get("outputs", ()))
    assert Path("".join(location["text"]).strip()).parents[1] == installed.site
    # An error while a result is being drawn does not fail its cell.
    assert [output["evalue"] for output in outputs if output["output_type"] == "error"] == []
    drawn = ["".join(output["data"]["text/html"]) for output in outputs if output["output_type"] == "execute_result"]
    assert sum("<svg" in page for page in drawn) >= 4
    assert says in json.dumps(outputs)


def test_the_example_package(installed):
    installed.install(shutil.copytree(ROOT / "docs" / "examples" / "nom-toy", installed.folder / "example"))
    text = "(float[2,4] x) => (y) { p = Mul(x, w) s = Add(b, p) g = Sigmoid(s) y = Mul(s, g) }"
    saved(installed.folder, build(text, w=noise(4), b=noise(4, seed=1)))

    # Its target is the default for its format, and its fusion makes its operator. Its runtime verifies the file.
    assert "verified on the .toy runtime" in installed.run(
        "nom", "optimize", "model.onnx", "-o", "model.toy", "--verify"
    )
    code = json.loads((installed.folder / "model.toy").read_bytes())["code"]
    assert [instruction for instruction, _ in code] == ["MultiplyAdd", "Sigmoid", "Mul"]
    assert "float32[2, 4]" in installed.run("nom", "run", "model.toy")

    # A built-in target takes the operator, which it has never heard of.
    assert "verified on litert" in installed.run("nom", "optimize", "model.toy", "-o", "back.tflite", "--verify")

    write_network(installed.folder)
    assert "no working Conv" in installed.run("nom", "optimize", "model.onnx", "-o", "conv.toy", status=2)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_installing_from_git(source, tmp_path):
    repository = shutil.copytree(source, tmp_path / "repository")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Everything"]):
        call("git", *arguments, cwd=repository)
    environment = Environment(tmp_path)
    environment.install(f"git+{repository.as_uri()}")
    write_network(tmp_path)
    assert "wrote o.circle" in environment.run("nom", "optimize", "model.onnx", "-o", "o.circle")
