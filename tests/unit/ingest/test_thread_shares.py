"""The division of a stage's threads, and the back-off from a failing destination."""

import random
from collections import Counter

import pytest

from lookalike_ingest.backoff import FAILURE_THRESHOLD, MAX_PAUSE_S, BackoffTracker
from lookalike_ingest.thread_shares import ThreadShares

SHARES = ThreadShares(per_destination=16, shared_count=64, has_many_hosts=True)
DESTINATION = ("shop", "host")


def can_start_task(thread_counts, destination, backoff_limits=None):
    owners, hosts = SHARES.find_exclusions(thread_counts, backoff_limits or {})
    owner, host = destination
    return (
        thread_counts.total() < SHARES.max_count
        and owner not in owners
        and host not in hosts.everywhere | hosts.by_collection.get(owner, set())
    )


def start_hanging_tasks(thread_counts, destinations):
    """Start a task for each of `destinations` that the shares admit, and return how many started."""
    initial_count = thread_counts.total()
    for destination in destinations:
        thread_counts[destination] += can_start_task(+thread_counts, destination)
    return thread_counts.total() - initial_count


def test_two_hanging_collections_leave_a_third_its_full_concurrency():
    thread_counts = Counter()
    started_counts = [start_hanging_tasks(thread_counts, [(owner, f"{owner}.test")] * 100) for owner in "abc"]
    assert started_counts == [16, 16, 16]


def test_hanging_host_leaves_threads_for_the_other_hosts_of_its_collection():
    thread_counts = Counter()
    assert [start_hanging_tasks(thread_counts, [("shop", host)] * 100) for host in "ab"] == [16, 16]


def test_one_host_gets_at_most_half_of_the_threads_from_any_number_of_collections():
    assert start_hanging_tasks(Counter(), [(str(owner), "host") for owner in range(500)]) == SHARES.max_count / 2


@pytest.mark.parametrize("seed", range(10))
def test_new_collection_gets_a_thread_beside_dozens_of_hanging_ones(seed):
    rng, thread_counts = random.Random(seed), Counter()
    destinations = [(str(rng.randrange(60)), str(rng.randrange(1 + seed * 5))) for _ in range(400)]
    start_hanging_tasks(thread_counts, sorted(destinations) if seed % 2 else destinations)
    assert can_start_task(+thread_counts, ("new", "new"))


def test_backoff_applies_only_to_its_own_collection_and_host():
    destinations = [DESTINATION, ("shop", "other"), ("other", "host")]
    assert [can_start_task(Counter(), item, {DESTINATION: 0}) for item in destinations] == [False, True, True]


def test_pauses_grow_to_their_maximum_and_a_success_ends_them():
    now = 0
    tracker, probe_times = BackoffTracker(2, get_time=lambda: now), []
    for _ in range(FAILURE_THRESHOLD):
        assert tracker.get_limits() == {}
        tracker.record_failure(DESTINATION, 0)
    for now in range(100):
        if tracker.get_limits() == {DESTINATION: 1}:
            tracker.record_failure(DESTINATION, 0)
            probe_times.append(now)
    assert probe_times == [2, 4, 8, 16, 32, 32 + MAX_PAUSE_S, 32 + 2 * MAX_PAUSE_S]
    tracker.record_success(DESTINATION)
    assert tracker.get_limits() == {}


def test_retry_after_lengthens_the_pause_and_backoff_ends_after_its_duration():
    now = 0
    tracker, limits = BackoffTracker(2, max_duration_s=60, get_time=lambda: now), {}
    for _ in range(FAILURE_THRESHOLD):
        tracker.record_failure(DESTINATION, 10)
    for now in (9, 10, 61):
        limits[now] = tracker.get_limits().get(DESTINATION)
    assert limits == {9: 0, 10: 1, 61: None}
