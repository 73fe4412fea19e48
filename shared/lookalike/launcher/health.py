"""The container health check: `python -m lookalike.launcher.health [SERVICE]`.

Without SERVICE, it passes if any service on this host has a current heartbeat.
"""

import socket
import sys

from redis import RedisError

from lookalike.messaging import heartbeat
from lookalike.messaging.connection import create_redis_client
from lookalike.settings import Settings, load_settings


def list_local_services(settings: Settings) -> set[str]:
    """Return the names of the services on this host with a current heartbeat; empty if Redis is unreachable."""
    try:
        with create_redis_client(settings) as redis:
            workers = heartbeat.list_workers(redis)
    except RedisError:
        return set()
    return {worker.service for worker in workers if worker.name.startswith(f"{socket.gethostname()}:")}


if __name__ == "__main__":
    running_services = list_local_services(load_settings())
    if not running_services or not running_services.issuperset(sys.argv[1:]):
        sys.exit("The service is starting, has stopped, or cannot reach Redis. See its log.")
