import os
import signal
import subprocess
import sys
from pathlib import Path

import pooch
import pytest

from fmpose import files


def test_suite_uses_temporary_cache_directory():
    assert files.get_cache_directory() != pooch.os_cache("fmpose")


@pytest.mark.parametrize(
    ("variable", "get_directory"),
    [("FMPOSE_CACHE", files.get_cache_directory), ("FMPOSE_DATA", files.get_data_directory)],
)
def test_environment_variable_overrides_directory_unless_empty(variable, get_directory, monkeypatch):
    monkeypatch.setenv(variable, "~/poses")
    assert get_directory() == Path.home() / "poses"
    monkeypatch.setenv(variable, "")
    assert get_directory() == pooch.os_cache("fmpose")


def test_write_atomically_creates_file_on_exit(tmp_path):
    path = tmp_path / "new" / "a.txt"
    with files.write_atomically(path) as temporary_path:
        temporary_path.write_text("complete")
        assert not path.exists()
    assert path.read_text() == "complete"
    assert list(path.parent.iterdir()) == [path]


def test_interrupted_write_keeps_old_file_and_removes_temporary_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), files.write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_write_atomically_preserves_permissions(tmp_path):
    path = tmp_path / "a.txt"
    path.touch(0o600)
    with files.write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
    assert path.stat().st_mode & 0o777 == 0o600


def test_write_atomically_rejects_write_protected_file(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    (tmp_path / "a.txt").chmod(0o444)
    with pytest.raises(PermissionError, match="write-protected"), files.write_atomically(tmp_path / "a.txt") as path:
        path.write_text("new")
    assert (tmp_path / "a.txt").read_text() == "old"


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
@pytest.mark.parametrize("target_exists", [True, False])
def test_write_atomically_writes_target_of_symlink(tmp_path, target_exists):
    link, target = tmp_path / "link.txt", tmp_path / "target"
    link.symlink_to(target)
    if target_exists:
        target.write_text("old")
    with files.write_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink() and target.read_text() == "new"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigterm_during_write_removes_temporary_directory(tmp_path):
    script = (
        "import signal, sys\nfrom fmpose import files\n"
        "with files.write_atomically(sys.argv[1]) as path:\n"
        "    path.write_text('half')\n    signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a.txt"]).returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())
