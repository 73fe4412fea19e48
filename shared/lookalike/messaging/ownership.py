"""Binds a Redis database to one catalog, because the queues and the inbox have fixed names."""

import os
import signal
import time
from typing import cast

from redis import Redis

from lookalike.domain.records import CatalogIdentity
from lookalike.errors import SetupError
from lookalike.messaging import heartbeat

OWNER_KEY = "lookalike:owner"
POLL_INTERVAL_S = 0.25


class RedisOwnership:
    """The claim has no expiry: a stopped stack still owns the entries that producers add to its inbox."""

    def __init__(self, redis: Redis, identity: CatalogIdentity) -> None:
        self._redis, self._identity = redis, identity
        self._value = f"{identity.id} {identity.lineage}"
        self._main_pid = os.getpid()

    def acquire_claim(self, takeover_from: str | None) -> None:
        """Claim the Redis database, or raise SetupError.

        Another catalog's claim is replaced only if its services have stopped, and it either has the same lineage
        or has the id `takeover_from`.
        """
        # The heartbeats of a stack that has just stopped take this long to expire.
        deadline = time.monotonic() + heartbeat.HEARTBEAT_TTL_S + 1
        while (owner := self._get_or_set_owner()).id != self._identity.id:
            if owner.lineage != self._identity.lineage and owner.id != takeover_from:
                raise SetupError(
                    f"{_describe_conflict(owner)} To transfer it to this stack with its unread inbox entries, stop "
                    f"the other stack and set LOOKALIKE_REDIS_TAKEOVER_FROM={owner.id}."
                )
            # The feedback service claims no database, so it may already be this stack's.
            if all(worker.service == "feedback" for worker in heartbeat.list_workers(self._redis)):
                break
            if time.monotonic() > deadline:
                raise SetupError(f"{_describe_conflict(owner)} To transfer it, first stop the other stack's services.")
            time.sleep(POLL_INTERVAL_S)
        self._redis.set(OWNER_KEY, self._value)

    def renew_claim(self) -> None:
        """Restore the claim after Redis was emptied. If another catalog holds it, terminate this service."""
        if (owner := self._get_or_set_owner()).id != self._identity.id:
            os.kill(self._main_pid, signal.SIGTERM)
            raise SetupError(_describe_conflict(owner))

    def _get_or_set_owner(self) -> CatalogIdentity:
        value = cast("bytes | None", self._redis.set(OWNER_KEY, self._value, nx=True, get=True))
        return CatalogIdentity(*value.decode().split()) if value else self._identity


def _describe_conflict(owner: CatalogIdentity) -> str:
    return (
        f"The Redis database in LOOKALIKE_REDIS_URL belongs to another catalog ({owner.id}), and two stacks would "
        "consume each other's searches and inbox entries. Use another Redis server or database number, such as "
        "redis://host:6379/1, or correct LOOKALIKE_MONGODB_URL and LOOKALIKE_MONGODB_DATABASE."
    )
