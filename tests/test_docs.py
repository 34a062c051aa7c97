"""The manual's samples run, its links lead somewhere, and its generated pages are current."""

import ast
import importlib
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import nom
from nom.rewrite.registry import registered_passes
from nom.runtimes import is_installed

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", text_of(page), re.S | re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page)], ids=lambda page: page.name)
def test_samples_run(page, tmp_path):
    # In a process of its own, since samples define operators and register passes.
    (tmp_path / "sample.py").write_text("\n".join(samples(page)), encoding="utf-8")
    done = subprocess.run([sys.executable, "sample.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.S)
    links = [link for link in re.findall(r"\]\(([^)#]+)[^)]*\)", prose) if "://" not in link]
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []


@pytest.mark.parametrize("name", ["operators.md", "passes.md"])
def test_generated_pages_are_current(name, tmp_path):
    written = text_of(DOCS / name)
    if name == "operators.md" and f"onnx {onnx.__version__}" not in written:
        pytest.skip("the page was generated with another release of onnx")
    subprocess.run([sys.executable, DOCS / "generate.py", tmp_path], check=True)
    assert text_of(tmp_path / name) == written, "run `make docs`"


@pytest.mark.sweep
def test_the_api_reference_is_current_and_whole(tmp_path):
    pytest.importorskip("griffe2md")
    subprocess.run([sys.executable, DOCS / "api.py", tmp_path], check=True)
    page = text_of(tmp_path / "api.md")
    assert {name for name in nom.__all__ if f"\n### nom.{name}\n" not in page} == {"analysis", "onert", "ops"}
    assert nom.Graph.view.__doc__.splitlines()[0] in page
    assert text_of(DOCS / "api.md") == page, "run `make docs`"


def test_every_circle2circle_option_maps_to_something_real():
    rows = [line.split(" | ") for line in text_of(DOCS / "luci.md").splitlines() if re.match(r"\| [a-z]+_", line)]
    options = [option for left, _ in rows for option in re.findall(r"\w+", left)]
    assert len(options) == len(set(options)) == 82
    assert {name for _, right in rows for name in re.findall(r"`(\w+)`", right)} <= set(registered_passes())


def test_the_command_line_page_has_every_flag():
    import typer

    from nom.cli import app

    commands = typer.main.get_command(app).commands
    flags = {
        flag
        for command in commands.values()
        for p in command.params
        for flag in p.secondary_opts or p.opts
        if flag.startswith("--")
    }
    page = text_of(DOCS / "command-line.md") + text_of(DOCS / "training.md")
    assert [each for each in (*sorted(flags), *(f"nom {name}" for name in commands)) if each not in page] == []


@pytest.mark.skipif(not is_installed("onert"), reason="needs onert")
def test_the_demo_verifies(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["demo_model.py", str(tmp_path / "demo.onnx")])
    runpy.run_path(str(DOCS / "examples" / "demo_model.py"))
    command = [sys.executable, "-m", "nom", "optimize", "demo.onnx", "-o", "demo.circle", "--verify"]
    assert "verified on onert" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert not nom.load(tmp_path / "demo.circle").main.operators_of(nom.ops.Div)


PUBLIC_MODULES = {"nom", "nom.analysis", "nom.onert", "nom.onert.train", "nom.ops", "nom.testing"}
PUBLIC_MODULES |= {"nom_passes.quantization"}


def private_names(code):
    """What the code imports from nom, or reaches by dots, that no public module offers."""
    paths = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            paths += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            paths += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and re.fullmatch(r"nom(\.\w+)+", path := ast.unparse(node)):
            paths.append(path)

    def is_public(path):
        module, _, name = path.rpartition(".")
        if module in PUBLIC_MODULES:
            return path in PUBLIC_MODULES or name in importlib.import_module(module).__all__
        return path == "nom" or (bool(module) and is_public(module) and not name.startswith("_"))

    return sorted({path for path in paths if re.match(r"nom(_passes)?\b", path) and not is_public(path)})


def test_private_names_are_noticed():
    code = "import nom.ir.graph, nom_passes\nfrom nom import ops, runtimes\nnom.formats.load(nom.Size.fresh)"
    assert private_names(code) == ["nom.formats", "nom.formats.load", "nom.ir.graph", "nom.runtimes", "nom_passes"]


def test_no_page_example_or_notebook_uses_a_private_name():
    code = {page: "\n".join(samples(page)) for page in PAGES}
    code |= {file: text_of(file) for file in (DOCS / "examples").rglob("*.py")}
    for file in DOCS.rglob("*.ipynb"):
        cells = [cell for cell in json.loads(file.read_bytes())["cells"] if cell["cell_type"] == "code"]
        code[file] = re.sub(r"^[!%].*", "", "\n".join("".join(cell["source"]) for cell in cells), flags=re.M)
    assert {file.name: names for file, text in code.items() if (names := private_names(text))} == {}
