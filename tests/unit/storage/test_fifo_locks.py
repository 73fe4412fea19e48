"""The locks that queue the writers of one collection."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lookalike.errors import UnavailableError
from lookalike.launcher.polling import wait_until
from lookalike.runtime.fifo_locks import FifoLocks


def test_waiters_get_the_lock_in_order_before_its_previous_holder():
    locks, order = FifoLocks(60, "Timed out."), []

    def append_number(number):
        with locks.hold_lock("key"):
            order.append(number)

    with ThreadPoolExecutor(3) as executor:
        with locks.hold_lock("key"):
            for number in range(3):
                executor.submit(append_number, number)
                wait_until(lambda number=number: len(locks._queues["key"]) == number + 2, "No waiter was queued.")
        append_number(3)
    assert (order, locks._queues) == ([0, 1, 2, 3], {})


def test_timeout_affects_neither_the_holder_nor_other_keys():
    locks = FifoLocks(0.01, "Timed out.")
    with locks.hold_lock("key"), locks.hold_lock("other"):
        for _ in range(2):
            with pytest.raises(UnavailableError, match="Timed out"), locks.hold_lock("key"):
                pass
    assert locks._queues == {}
