"""The notebooks' cells, in this process. test_installed.py runs them in a real kernel."""

import json
import random
import sys
import types
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "docs" / "notebooks").glob("*.ipynb"))


def code_cells(path):
    return [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]


def test_there_are_three_and_they_are_stored_without_outputs():
    assert len(NOTEBOOKS) == 3
    assert not any(cell["outputs"] or cell["execution_count"] for path in NOTEBOOKS for cell in code_cells(path))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_cells_run_again_in_any_order(path, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setitem(sys.modules, "notebook", module := types.ModuleType("notebook"))
    cells = [source for cell in code_cells(path) if "subprocess" not in (source := "".join(cell["source"]))]
    for source in [*cells, *reversed(cells), *random.Random(0).sample(cells, len(cells))]:
        exec(source, vars(module))
