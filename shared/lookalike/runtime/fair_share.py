"""The rule by which tenants share a pool of threads or of memory."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lookalike.errors import OverloadError

MAX_OWNER_FRACTION = 3 / 4


class Tenant(NamedTuple):
    """The owners of a request. An empty field is one that the request does not have."""

    key_id: str
    collection: str
    host: str = ""
    """The host of the URL that it fetches."""

    @property
    def owners(self) -> list[tuple[int, str]]:
        return [(index, name) for index, name in enumerate(self) if name]


class PoolUsage:
    """Counts the units of a pool that each tenant holds. Not thread-safe.

    A tenant may hold no more than was free before its latest acquisition. One tenant thus gets half of the pool, and
    each further one half of the remainder (the dynamic threshold of shared-memory switches). A key, collection or host
    may hold `MAX_OWNER_FRACTION` of the pool through all of its tenants.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = self._free = capacity
        self._held: Counter[tuple[int | str, ...]] = Counter()
        """By tenant, and by owner."""

    def get_held(self, tenant: Tenant) -> int:
        return self._held[tenant]

    def can_acquire(self, tenant: Tenant, cost: int = 1) -> bool:
        """Return whether `tenant` may acquire `cost` more units."""
        owner_limit = max(self.capacity * MAX_OWNER_FRACTION, cost)
        return self._held[tenant] + cost <= self._free and all(
            self._held[owner] + cost <= owner_limit for owner in tenant.owners
        )

    def add_usage(self, tenant: Tenant, cost: int) -> None:
        """Record that `tenant` has acquired `cost` units, or has released them if `cost` is negative."""
        self._free -= cost
        for holder in (tenant, *tenant.owners):
            self._held[holder] += cost
            if not self._held[holder]:
                del self._held[holder]


class FairSemaphore:
    """A weighted semaphore that follows the rule of `PoolUsage`. `description` names the pool in an error."""

    def __init__(self, capacity: int, timeout_s: float, description: str) -> None:
        self._usage, self._timeout_s, self._description = PoolUsage(capacity), timeout_s, description
        self._lock = threading.Lock()
        self._waiters: dict[threading.Event, tuple[Tenant, int]] = {}
        """In order of arrival."""

    @contextmanager
    def reserve_units(self, tenant: Tenant, cost: int = 1) -> Iterator[None]:
        """Hold `cost` units, but at most half of the pool. Raise OverloadError if they are not granted in time."""
        cost = min(cost, max(self._usage.capacity // 2, 1))
        self._acquire_units(tenant, cost)
        try:
            yield
        finally:
            with self._lock:
                self._usage.add_usage(tenant, -cost)
                self._grant_waiters()

    def _acquire_units(self, tenant: Tenant, cost: int) -> None:
        with self._lock:
            if self._usage.can_acquire(tenant, cost):
                self._usage.add_usage(tenant, cost)
                return
            self._waiters[granted := threading.Event()] = (tenant, cost)
        granted.wait(self._timeout_s)
        with self._lock:
            if self._waiters.pop(granted, None):
                raise create_overload_error(self._description)

    def _grant_waiters(self) -> None:
        """Serve the waiters that fit, starting with the tenant that holds the least."""
        for granted, (tenant, cost) in sorted(self._waiters.items(), key=lambda item: self._usage.get_held(item[1][0])):
            if self._usage.can_acquire(tenant, cost):
                self._usage.add_usage(tenant, cost)
                del self._waiters[granted]
                granted.set()


def create_overload_error(pool_description: str) -> OverloadError:
    """Return the error for a request that found no room in the pool that `pool_description` names."""
    return OverloadError(
        f"Other requests occupy this request's share of {pool_description}. It had no effect. "
        "Try again shortly, or send fewer requests at once."
    )
