"""A `lookalike up` process, driven from outside as an operator would."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch
from urllib.parse import quote

import httpx
import psutil
from pydantic import SecretStr

from lookalike.launcher.data_directory import DataDirectory
from lookalike.launcher.databases import open_databases
from lookalike.launcher.orphans import list_session_processes, terminate_orphans
from lookalike.launcher.polling import wait_until
from lookalike.launcher.ports import find_free_port
from lookalike.launcher.process_group import list_processes
from lookalike.settings import Settings

LOOKALIKE = str(Path(sys.executable).with_name("lookalike"))


def clear_user_settings():
    """Unset the developer's `LOOKALIKE_*` variables, so that no test or benchmark touches their data."""
    for name in list(os.environ):
        if name.upper().startswith("LOOKALIKE_") and name not in {"LOOKALIKE_CACHE", "LOOKALIKE_MODEL_FOLDER"}:
            del os.environ[name]


class Stack:
    """A stack on `data`. `args` go to `lookalike up`, and `env` holds variables such as LOOKALIKE_LEASE_S."""

    def __init__(self, data, *args, program=LOOKALIKE, **env):
        self.data, self.port, self.directory = Path(data), find_free_port(), DataDirectory(Path(data))
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [str(program), "up", "--data", str(data), "--port", str(self.port), *map(str, args)]
        self.server_env = {**os.environ, **{name: str(value) for name, value in env.items()}}
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self.process = None
        self._output = self.data.with_name(f"{self.data.name}.out")

    def start(self):
        """Start the stack and wait until it serves searches. A restart keeps the URL and the key."""
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                self.command, env=self.server_env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        wait_until(self._has_started, f"`lookalike up` did not start. See {self.directory.logs}.", 600)
        with patch.dict(os.environ, self.server_env):
            configured_key = Settings().get_admin_key()
        self.key = configured_key.get_secret_value() if configured_key else self.directory.admin_key.read_text()
        self.http.headers["Authorization"] = f"Bearer {self.key}"
        return self

    def _has_started(self):
        if self.process.poll() is not None or self.output.count("will be started again") > 5:
            logs = "".join(f"\n--- {log.name}\n{log.read_text()[-1500:]}" for log in self.directory.logs.glob("*.log"))
            raise AssertionError(f"`lookalike up` failed:\n{self.output}{logs}")
        return "Ctrl-C" in self.output

    def stop(self, signal_number=signal.SIGTERM):
        """Send `signal_number` to the launcher only, and return its exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(60)

    def kill_all(self):
        """Send SIGKILL to every process at once, as in a power failure."""
        processes = self.list_all_processes()
        for signal_number in (signal.SIGSTOP, signal.SIGKILL):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal_number)
        self.process.wait()

    def close(self):
        self.http.close()
        if self.process:
            self.kill_all()
        for record in self.directory.run.glob("*.session"):
            terminate_orphans(record)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def list_all_processes(self):
        """Return every running process of the stack, including workers."""
        launcher = [psutil.Process(self.process.pid)] if self.process.poll() is None else []
        return launcher + [
            process for record in self.directory.run.glob("*.session") for process in list_session_processes(record)
        ]

    @property
    def pids(self):
        """gateway, ingest, extract, query (query-2, ...), feedback, watch, mongodb, redis, and the `*-supervisor`s."""
        return {name: process.pid for name, process in list_processes(self.directory).items()}

    @property
    def output(self):
        return self._output.read_text()

    @property
    def env(self):
        """The environment in which the command and the client talk to this stack."""
        return {
            **os.environ,
            "LOOKALIKE_URL": self.url,
            "LOOKALIKE_API_KEY": self.key,
            "LOOKALIKE_DATA": str(self.data),
        }

    @property
    def settings(self):
        """The settings of the running services."""
        with patch.dict(os.environ, self.server_env):
            settings = Settings(data=self.data, url=self.url, port=self.port, api_key=SecretStr(self.key))
        with open_databases(settings) as connected:
            return connected

    def wait_until_ready(self, timeout_s=120):
        def is_ready():
            with suppress(httpx.TransportError):
                return self.http.get("/readyz").is_success

        wait_until(is_ready, f"The stack is not ready. See {self.directory.logs}.", timeout_s)

    def wait_until_indexed(self, collection, timeout_s=120):
        """Wait until `collection` has no queued image, and return its counts."""

        def get_counts():
            return self.http.get(f"/v1/collections/{collection}").raise_for_status().json()["counts"]

        wait_until(
            lambda: not get_counts()["queued"], f"Images are still queued. See {self.directory.logs}.", timeout_s
        )
        return get_counts()

    def index_images(self, collection, files, **options):
        """Create `collection`, upload `files` (bytes by id), and wait until they are indexed."""
        self.http.put(f"/v1/collections/{collection}", json=options).raise_for_status()
        for image_id, data in files.items():
            path = f"/v1/collections/{collection}/images/{quote(image_id, safe='')}"
            self.http.put(path, content=data).raise_for_status()
        return self.wait_until_indexed(collection, 120 + len(files))
