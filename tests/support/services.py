"""Single services, started as a container starts them."""

import subprocess
from contextlib import closing, contextmanager

from lookalike.launcher.polling import wait_until
from lookalike.launcher.process_group import build_module_command
from lookalike.launcher.stack import build_environment
from lookalike.messaging import heartbeat
from lookalike.messaging.connection import create_redis_client
from tests.support.stack import LOOKALIKE


@contextmanager
def run_service(service, settings, **env):
    """Yield the process once it has sent a heartbeat."""
    command = build_module_command(f"lookalike_{service}")
    with (
        closing(create_redis_client(settings)) as redis,
        subprocess.Popen(command, env=build_environment(settings) | env) as process,
    ):

        def has_started():
            assert process.poll() is None
            return service in {worker.service for worker in heartbeat.list_workers(redis)}

        try:
            wait_until(has_started, f"{service} did not start.")
            yield process
        finally:
            process.terminate()


def get_startup_error(settings, *arguments):
    """Run `lookalike *arguments`, check that it fails without a traceback, and return its standard error."""
    result = subprocess.run(
        [LOOKALIKE, *arguments], env=build_environment(settings), capture_output=True, text=True, timeout=90
    )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr
