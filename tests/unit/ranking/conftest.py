"""Fixtures of the ranking tests."""

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="module", autouse=True)
def single_blas_thread():
    """Limit BLAS to one thread, as the services do. With small matrices, more threads only busy-wait."""
    with threadpool_limits(1):
        yield
