"""Divides the threads of one stage among its owners (collections or webhooks) and their hosts."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from lookalike.storage.leases import HostExclusions
from lookalike_ingest.backoff import Destination


@dataclass(frozen=True, slots=True)
class ThreadShares:
    """The limits on the concurrent tasks of one stage.

    An owner or a host gets another thread only while it has fewer than remain free of `shared_count`, so it takes at
    most half of what the others have left. As many threads again are reserved for each owner's first task.
    """

    per_destination: int
    shared_count: int
    has_many_hosts: bool = False
    """Whether an owner can have several destinations."""

    @property
    def max_count(self) -> int:
        return 2 * self.shared_count

    def find_exclusions(
        self, thread_counts: Counter[Destination], backoff_limits: Mapping[Destination, int]
    ) -> tuple[set[str], HostExclusions]:
        """Return the owners and the hosts that may not start another task."""
        free_count = self.shared_count - thread_counts.total()
        owner_counts: Counter[str] = Counter()
        host_counts: Counter[str | None] = Counter()
        for (owner, host), count in thread_counts.items():
            owner_counts[owner] += count
            host_counts[host] += count
        excluded_owners = {owner for owner, count in owner_counts.items() if count >= free_count}
        busy_hosts = {host for host, count in host_counts.items() if count >= free_count}
        hosts_by_owner = defaultdict(set, {owner: set(busy_hosts) for owner in owner_counts})
        for destination in thread_counts.keys() | backoff_limits.keys():
            if thread_counts[destination] >= backoff_limits.get(destination, self.per_destination):
                owner, host = destination
                hosts_by_owner[owner].add(host)
                if not self.has_many_hosts:
                    excluded_owners.add(owner)
        saturated_hosts = {host for host, count in host_counts.items() if count >= self.shared_count}
        return excluded_owners, HostExclusions(saturated_hosts, hosts_by_owner)
