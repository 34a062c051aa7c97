import os

import pytest

import nom
from nom.errors import ModelError
from nom.formats.files import atomic_write, file_within, map_input


def put(path, content):
    with atomic_write(path) as file:
        file.write(content)


def test_inputs_that_cannot_be_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [
        ("absent", "does not exist"),
        (".", "a directory"),
        ("pipe", "not a file"),
        ("x" * 999, "long"),
    ]:
        with pytest.raises(ModelError, match=cause):
            map_input(tmp_path / name)


def test_outputs_that_cannot_be_written(tmp_path):
    put(tmp_path / "file", b"old")
    (tmp_path / "folder").mkdir()
    for name, cause in [
        ("absent/m", "absent does not exist"),
        ("folder", "a directory"),
        ("file/m", "Not a directory"),
    ]:
        with pytest.raises(ModelError, match=cause):
            put(tmp_path / name, b"new")
    assert sorted(os.listdir(tmp_path)) == ["file", "folder"]


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def interrupt():
        with atomic_write(tmp_path / "m") as file:
            file.write(b"new")
            raise KeyboardInterrupt

    put(tmp_path / "m", b"old")
    with pytest.raises(KeyboardInterrupt):
        interrupt()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_links_and_permissions_outlast_a_write(tmp_path):
    put(target := tmp_path / "target", b"old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    put(link, b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o640)


@pytest.mark.parametrize("name", ["../weights", "/weights", "a\0b"])
def test_a_model_names_only_files_in_its_directory(name, tmp_path):
    with pytest.raises(ModelError, match="not the name of a file within"):
        file_within(tmp_path, name)


def test_a_run_given_for_its_model_is_named(tmp_path):
    run = nom.optimize(nom.parse("graph(%x: f32[2]) { return Neg(%x) }"))
    with pytest.raises(TypeError, match=r"not a Run.*\.result"):
        nom.save(run, tmp_path / "model.circle")
