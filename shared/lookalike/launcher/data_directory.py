"""The launcher's files in the data directory, and the exclusive lock on that directory."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lookalike.errors import SetupError
from lookalike.launcher.orphans import terminate_orphans
from lookalike.storage.files.local import write_atomically


class DataDirectory:
    """The paths of the launcher's files and subdirectories under `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.admin_key = self.root / "admin-key"
        self.url = self.root / "url"
        self.inbox_url = self.root / "inbox-url"
        self.logs = self.root / "logs"
        self.secrets = self.root / "secrets"
        self.run = self.root / "run"
        self.connections = self.run / "connections.json"

    @contextmanager
    def acquire_ownership(self) -> Iterator[bool]:
        """Try to lock the directory without blocking, and yield whether the lock was acquired.

        On success, the orphaned processes of a previous owner are terminated first.
        """
        try:
            for directory in (self.root, self.logs, self.secrets, self.run):
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = FileLock(self.run / "lock", mode=0o600)
            lock_context = lock.acquire(blocking=False)
        except Timeout:
            lock_context = None
        except OSError as error:
            raise SetupError(
                f"The data directory {self.root} cannot be used: {error.strerror}. Choose another with --data."
            ) from error
        if lock_context is None:
            yield False
            return
        with lock_context:
            self._remove_connection_files()
            for session_file in self.run.glob("*.session"):
                terminate_orphans(session_file)
            try:
                yield True
            finally:
                self._remove_connection_files()

    def _remove_connection_files(self) -> None:
        """Delete the files from which other processes read the gateway and database URLs."""
        self.connections.unlink(missing_ok=True)
        self.url.unlink(missing_ok=True)


def write_private_file(path: Path, text: str) -> None:
    """Atomically replace `path` with `text`, readable only by the file's owner."""
    write_atomically(path, text.encode(), mode=0o600)


def load_or_create_secret(path: Path, prefix: str = "") -> str:
    """Return the secret stored in `path`, generating it with `prefix` if the file does not exist."""
    if not path.exists():
        write_private_file(path, prefix + secrets.token_hex(24))
    return path.read_text().strip()
