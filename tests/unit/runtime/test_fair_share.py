"""The rule by which tenants share a pool."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from lookalike.errors import OverloadError
from lookalike.runtime.fair_share import FairSemaphore, PoolUsage, Tenant

SHOP, ARCHIVE = Tenant("shop-key", "shop"), Tenant("archive-key", "archive")


def acquire_all(usage, tenant):
    count = 0
    while usage.can_acquire(tenant):
        usage.add_usage(tenant, 1)
        count += 1
    return count


def test_each_tenant_gets_half_of_the_remainder():
    usage = PoolUsage(64)
    assert [acquire_all(usage, Tenant(name, name)) for name in "abcdefgh"] == [32, 16, 8, 4, 2, 1, 1, 0]


@pytest.mark.parametrize("capacity", [2, 3, 4, 8, 64])
@pytest.mark.parametrize("owner", Tenant._fields)
def test_one_owner_cannot_fill_a_pool_through_many_tenants(capacity, owner):
    usage = PoolUsage(capacity)
    for index in range(100):
        acquire_all(usage, Tenant(*[str(index)] * 3)._replace(**{owner: "shared"}))
    assert usage.can_acquire(SHOP)


def test_random_weighted_usage_stays_within_capacity_and_is_fully_released():
    generator, usage, reservations = random.Random(0), PoolUsage(100), []
    for _ in range(3000):
        tenant, cost = Tenant(generator.choice("abc"), generator.choice("abc")), generator.randint(1, 50)
        if usage.can_acquire(tenant, cost):
            usage.add_usage(tenant, cost)
            reservations.append((tenant, cost))
        elif reservations:
            tenant, cost = reservations.pop(generator.randrange(len(reservations)))
            usage.add_usage(tenant, -cost)
        assert sum(cost for _, cost in reservations) <= 100
    for tenant, cost in reservations:
        usage.add_usage(tenant, -cost)
    assert acquire_all(usage, Tenant("a", "a")) == 50


def test_semaphore_rejects_only_the_tenant_that_holds_its_share():
    semaphore = FairSemaphore(100, 0.01, "the test pool")
    # A cost above the capacity is admitted, as half of the pool.
    with semaphore.reserve_units(SHOP, 1000), ExitStack() as exit_stack:
        with pytest.raises(OverloadError, match="the test pool"):
            exit_stack.enter_context(semaphore.reserve_units(SHOP))
        exit_stack.enter_context(semaphore.reserve_units(ARCHIVE, 50))
    with semaphore.reserve_units(SHOP, 50):
        pass


def test_semaphore_serves_every_waiter_and_releases_after_an_error():
    semaphore = FairSemaphore(2, 30, "the test pool")

    def divide_in_slot(divisor):
        with semaphore.reserve_units(SHOP):
            return 1 / divisor

    with ThreadPoolExecutor(16) as executor:
        with semaphore.reserve_units(SHOP):
            futures = [executor.submit(divide_in_slot, index % 2) for index in range(64)]
        assert [type(future.exception()) for future in futures] == [ZeroDivisionError, type(None)] * 32
