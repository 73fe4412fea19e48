"""A Redis server that one test configures and owns."""

import subprocess
from contextlib import contextmanager

from lookalike.launcher.conda import REDIS_PACKAGE, fetch_program
from lookalike.launcher.polling import wait_until
from lookalike.settings import Settings


@contextmanager
def run_redis_server(directory, *config_lines, package=REDIS_PACKAGE):
    """Run a server on loopback with its files in `directory`. It has no TCP port unless `config_lines` set one."""
    config_path, log_path = directory / "redis.conf", directory / "redis.log"
    config_path.write_text("\n".join(["bind 127.0.0.1", "port 0", 'save ""', *config_lines]))
    command = [fetch_program(package, "redis-server", Settings().cache), config_path]
    with log_path.open("w") as log_file, subprocess.Popen(command, cwd=directory, stdout=log_file) as process:
        try:
            wait_until(lambda: "Ready to accept" in log_path.read_text(), f"Redis did not start. See {log_path}.", 30)
            yield
        finally:
            process.kill()
