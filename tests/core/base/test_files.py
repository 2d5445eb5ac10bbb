import errno
import os
import stat
from pathlib import Path

import pytest

from tabpack_core.base.files import replacing


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "folder" / "file"
    path.parent.mkdir()
    path.write_bytes(b"old")
    return path


def write(path):
    with replacing(path) as file:
        file.write(b"new")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_old_file_stands_until_the_block_ends(old):
    with replacing(str(old)) as file:
        file.write(b"new")
        file.flush()
        assert old.read_bytes() == b"old"
    assert contents(old.parent) == {"file": b"new"}


@pytest.mark.parametrize("name", ["file", "absent"])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_error_in_the_block_changes_nothing(old, name, error):
    with pytest.raises(error), replacing(old.with_name(name)) as file:
        file.write(b"half")
        raise error
    assert contents(old.parent) == {"file": b"old"}


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_full_disk_after_the_block_changes_nothing(old, monkeypatch, step):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, step, fail)
    with pytest.raises(OSError, match="No space"):
        write(old)
    assert contents(old.parent) == {"file": b"old"}


@pytest.mark.parametrize("name", ["file", "absent"])
def test_link_stays_and_its_target_is_replaced(old, tmp_path, name):
    link = tmp_path / "link"
    link.symlink_to(Path("folder", name))
    write(link)
    assert link.is_symlink()
    assert old.with_name(name).read_bytes() == b"new"


def test_old_file_keeps_its_permissions_and_a_new_one_follows_the_umask(old):
    old.chmod(0o604)
    new = old.with_name("new")
    umask = os.umask(0o027)
    try:
        write(old)
        write(new)
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (old, new)] == [0o604, 0o640]


def test_named_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_descriptor_of_a_pipe_is_written_to_as_a_piped_stdout_is():
    source, sink = os.pipe()
    with os.fdopen(source, "rb") as reader:
        with os.fdopen(sink, "wb"):
            write(f"/dev/fd/{sink}")
        assert reader.read() == b"new"


def test_longest_name_can_be_written(tmp_path):
    path = tmp_path / ("n" * 255)
    write(path)
    assert path.read_bytes() == b"new"


def test_missing_folder_is_reported_with_the_name_asked_for():
    with pytest.raises(FileNotFoundError, match=r"nowhere/model\.npz"):
        write("nowhere/model.npz")
