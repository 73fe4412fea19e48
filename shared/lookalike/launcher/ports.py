"""Checks and assigns the TCP ports on which the stack listens."""

import random
import socket
import sys
from pathlib import Path

from lookalike.errors import SetupError
from lookalike.launcher.data_directory import write_private_file

LOOPBACK = "127.0.0.1"
# Below the ephemeral port range, so that an outgoing connection cannot occupy a port during a restart.
PORT_RANGE = range(20_000, 32_000)


def require_port(host: str, port: int) -> None:
    """Raise SetupError if `port` cannot be bound on `host`."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise SetupError(
            f"Port {port} on {host} cannot be used: {error.strerror}. "
            "Stop the process that uses it, or choose another port with --port or LOOKALIKE_PORT."
        ) from None


def _is_port_free(port: int) -> bool:
    try:
        require_port(LOOPBACK, port)
    except SetupError:
        return False
    return True


def find_free_port() -> int:
    """Return a random unused loopback port in `PORT_RANGE`."""
    for port in random.SystemRandom().sample(PORT_RANGE, 100):
        if _is_port_free(port):
            return port
    raise SetupError(f"No port on {LOOPBACK} can be bound. Check that the loopback interface is up.")


def load_or_assign_port(path: Path) -> int:
    """Return the port stored in `path`. If there is none or it is in use, store and return a free port."""
    if path.exists():
        if _is_port_free(port := int(path.read_text())):
            return port
        print(f"Warning: port {port} is in use, so {path.stem} moves to another port.", file=sys.stderr)
    write_private_file(path, str(port := find_free_port()))
    return port


def build_local_url(host: str, port: int) -> str:
    """Return the URL at which this machine reaches a gateway that is bound to `host` and `port`."""
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
