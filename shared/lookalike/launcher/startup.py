"""The checks that `lookalike up` and each service run before they accept work."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import redis.exceptions
from redis import Redis

from lookalike.domain.milvus_address import MilvusAddress
from lookalike.errors import SetupError
from lookalike.messaging.connection import create_redis_client
from lookalike.messaging.ownership import RedisOwnership
from lookalike.messaging.pubsub import subscribe_to_channel
from lookalike.runtime.logging import log
from lookalike.settings import Settings
from lookalike.storage.identity import load_identity

PROBE_NAME = "lookalike:probe"
RETRY_INTERVAL_S = 1


@contextmanager
def exit_on_setup_error() -> Iterator[None]:
    """Report a SetupError as one line on standard error, with exit status 1."""
    try:
        yield
    except SetupError as error:
        sys.exit(f"Error: {error}")


def require_linux() -> None:
    """Raise SetupError on any platform other than Linux."""
    if sys.platform != "linux":
        raise SetupError(
            f"The Lookalike server requires Linux, and this platform is {sys.platform}. Run it with Docker Compose, "
            "in a Linux virtual machine or under WSL. The client and the other commands work here."
        )


def check_milvus_settings(settings: Settings) -> MilvusAddress | None:
    """Return the address of Milvus, or None if `settings` have none. Raise SetupError if it cannot be used."""
    if settings.milvus_url is None:
        return None
    address = MilvusAddress.from_url(settings.milvus_url.get_secret_value())
    if find_spec("pymilvus") is None:
        raise SetupError("LOOKALIKE_MILVUS_URL is set, but pymilvus is missing. Install Lookalike's extra `milvus`.")
    return address


def require_redis_features(client: Redis) -> None:
    """Raise SetupError unless the server has HSETEX, which heartbeats use, and permits pub/sub."""
    try:
        client.hsetex(PROBE_NAME, "field", "", ex=1)
        with subscribe_to_channel(client, PROBE_NAME, math.inf):
            client.publish(PROBE_NAME, b"")
    except redis.exceptions.NoPermissionError as error:
        raise SetupError(
            f"The user in LOOKALIKE_REDIS_URL needs the ACL rules `~lookalike:* &lookalike:* +@all`: {error}"
        ) from None
    except redis.exceptions.ResponseError as error:
        if not str(error).startswith("unknown command"):
            raise
        raise SetupError(
            "Lookalike requires Redis 8 or later, and the server in LOOKALIKE_REDIS_URL is older: it has no HSETEX "
            "command. Upgrade it, or unset the variable so that `lookalike up` starts its own."
        ) from None


def wait_for_redis(settings: Settings) -> None:
    """Wait until Redis responds, then check its features."""
    with create_redis_client(settings) as client:
        while True:
            try:
                return require_redis_features(client)
            except redis.exceptions.RedisError as error:
                log.warning("waiting for Redis", error=str(error))
                time.sleep(RETRY_INTERVAL_S)


def claim_redis(settings: Settings, *, wait: bool = True) -> RedisOwnership:
    """Check Redis's features and claim its database for the catalog in `settings`.

    With `wait=False`, return during a Redis outage and leave the claim to `RedisOwnership.renew_claim`.
    """
    with create_redis_client(settings) as client:
        ownership = RedisOwnership(client, load_identity(settings))
        while True:
            try:
                require_redis_features(client)
                ownership.acquire_claim(settings.redis_takeover_from)
                return ownership
            except redis.exceptions.RedisError as error:
                log.warning("Redis is unavailable", error=str(error))
                if not wait:
                    return ownership
                time.sleep(RETRY_INTERVAL_S)
