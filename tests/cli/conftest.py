import pytest

from support.command_line import in_process, write_network


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command line in a folder that holds model.onnx."""
    write_network(tmp_path)
    return in_process(monkeypatch, capsys, tmp_path)
