"""Atomic file replacement."""

import io
import stat

import pytest

from lookalike.storage.files.local import write_atomically


@pytest.mark.parametrize("content_type", [bytes, io.BytesIO])
def test_write_atomically_creates_parent_directories_and_replaces_content(tmp_path, content_type):
    path = tmp_path / "a" / "b" / "file"
    write_atomically(path, content_type(b"old content"))
    write_atomically(path, content_type(b"new"))
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"new", [path])


def test_failed_write_preserves_old_file_and_removes_temporary_file(tmp_path):
    class FailingStream(io.BytesIO):
        def read(self, _size):
            if self.tell():
                raise OSError("The stream failed.")
            return super().read(1)

    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="stream failed"):
        write_atomically(path, FailingStream(b"new"))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_mode_applies_before_first_write_regardless_of_umask(tmp_path, mode):
    observed_modes = set()

    class RecordingStream(io.BytesIO):
        def read(self, size):
            observed_modes.update(stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir())
            return super().read(size)

    write_atomically(tmp_path / "file", RecordingStream(b"secret"), mode=mode)
    assert observed_modes == {mode} == {stat.S_IMODE((tmp_path / "file").stat().st_mode)}
