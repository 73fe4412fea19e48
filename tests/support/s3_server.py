"""SeaweedFS on loopback, as a real S3 server."""

import json
import subprocess
from contextlib import ExitStack, suppress
from unittest.mock import patch

import httpx

from lookalike.errors import UnavailableError
from lookalike.launcher.polling import wait_until
from lookalike.launcher.ports import find_free_port
from lookalike.storage.files.s3 import S3FileStore

IDENTITY = {"name": "test", "credentials": [{"accessKey": "id", "secretKey": "secret"}], "actions": ["Admin"]}


class S3Server(ExitStack):
    """A context manager that runs the server and points the AWS_* environment variables at it."""

    url = "s3://images/lookalike"

    def __init__(self, program, directory):
        super().__init__()
        ports = {
            f"{component}.port{suffix}": find_free_port()
            for component in ("master", "volume", "filer", "s3")
            for suffix in ("", ".grpc")
        }
        (directory / "s3.json").write_text(json.dumps({"identities": [IDENTITY]}))
        self._directory, self._filer_url = directory, f"http://127.0.0.1:{ports['filer.port']}"
        self._command = [
            *(program, "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.config=s3.json"),
            *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0", "-s3.port.iceberg=0"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        self._env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "id",
            "AWS_SECRET_ACCESS_KEY": "secret",
        }

    def __enter__(self):
        self.enter_context(patch.dict("os.environ", self._env))
        self._log = self.enter_context((self._directory / "log").open("w"))
        self.callback(self.kill_server)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.start()
            on_failure.pop_all()
        return self

    def start(self):
        """Start the server process, and wait until it accepts writes."""
        self._process = subprocess.Popen(self._command, cwd=self._directory, stdout=self._log, stderr=self._log)
        wait_until(self._accepts_writes, f"SeaweedFS did not start. See {self._log.name}.")

    def _accepts_writes(self):
        """Create the bucket, and return True if an object can be written to it."""
        with suppress(UnavailableError, httpx.TransportError):
            httpx.post(f"{self._filer_url}/buckets/images/", trust_env=False)
            S3FileStore("s3://images").write("probe", b"x")
            return True

    def kill_server(self):
        self._process.kill()
        self._process.wait()
