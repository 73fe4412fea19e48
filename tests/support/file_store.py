"""Assertions and queries on a FileStore."""

import io

import pytest

from lookalike.errors import UnavailableError


def list_file_names(files, directory=""):
    return {name for name, _ in files.list_files(directory)}


def assert_outage(files):
    """Assert that every read, write and removal on `files` raises UnavailableError."""
    operations = [
        lambda: files.read("a/b"),
        lambda: files.open("a/b"),
        lambda: files.remove_files(["a/b"]),
        lambda: files.remove_directory("a"),
        lambda: files.write("a/b", b"content"),
        lambda: files.write("a/b", io.BytesIO(b"content")),
    ]
    for operation in operations:
        with pytest.raises(UnavailableError, match="file store"):
            operation()
