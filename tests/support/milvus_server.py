"""A Milvus Lite server on loopback, which a test can kill, restart and erase."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from lookalike.launcher.polling import wait_until
from lookalike.launcher.ports import find_free_port

MEMTABLE_BYTES = 4_000_000
"""Milvus Lite converts every unflushed vector to Python objects in each search, and by default keeps 128 MB."""


class MilvusServer:
    """A server with its files and its log in `directory`. A restart keeps the URL."""

    def __init__(self, directory):
        self.data_directory, self._log_path = Path(directory) / "milvus", Path(directory) / "milvus.log"
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None

    def start(self):
        command = [Path(sys.executable).with_name("milvus-lite"), "server", "--host", "127.0.0.1"]
        command += ["--port", str(self.port), "--data-dir", self.data_directory]
        environment = os.environ | {
            "MILVUS_LITE_MEMTABLE_MEMORY_LIMIT_BYTES": str(MEMTABLE_BYTES),
            "OMP_NUM_THREADS": "1",
        }
        with self._log_path.open("a") as log_file:
            self.process = subprocess.Popen(command, env=environment, stdout=log_file, stderr=log_file)
        wait_until(self._is_listening, f"Milvus Lite did not start. See {self._log_path}.", 120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self, *, erase_data=False):
        self.kill()
        if erase_data:
            shutil.rmtree(self.data_directory)
        self.start()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def _is_listening(self):
        assert self.process.poll() is None, self._log_path.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
