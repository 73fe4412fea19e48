"""The pools of one gateway process, which no tenant can exhaust."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from lookalike.runtime.fair_share import FairSemaphore, Tenant
from lookalike.settings import Settings

UNMETERED_BYTES = 1_000_000
"""A body up to this size reserves no memory, because the number of threads bounds the total."""
UNMETERED_QUERY_BYTES = 16_000


def get_thread_count(settings: Settings) -> int:
    """Return the number of server threads. Half of them serve requests, and the others hold requests that wait."""
    return 4 * settings.gateway_threads


class Admission:
    """Each method returns a context manager that holds a part of a pool, or raises OverloadError on entry."""

    def __init__(self, settings: Settings) -> None:
        thread_count, timeout_s = get_thread_count(settings), settings.queue_timeout_s
        description = "the gateway's threads (LOOKALIKE_GATEWAY_THREADS)"
        self._threads = FairSemaphore(thread_count, 0, description)
        self._active_threads = FairSemaphore(thread_count // 2, timeout_s, description)
        self._fetches = FairSemaphore(
            settings.gateway_threads, timeout_s / 4, "the threads that fetch a `url` (LOOKALIKE_GATEWAY_THREADS)"
        )
        self._memory = FairSemaphore(
            int(settings.gateway_buffer_mb * 1e6), timeout_s, "the gateway's memory (LOOKALIKE_GATEWAY_BUFFER_MB)"
        )
        # Parsing holds the GIL, so more parsers would only delay the other requests.
        self._parsers = FairSemaphore(2, timeout_s, "the threads that parse long queries")

    @contextmanager
    def reserve_thread(self, tenant: Tenant) -> Iterator[None]:
        with self._threads.reserve_units(tenant), self._active_threads.reserve_units(tenant):
            yield

    def reserve_fetch(self, tenant: Tenant, host: str) -> AbstractContextManager[None]:
        return self._fetches.reserve_units(tenant._replace(host=host))

    def reserve_memory(self, tenant: Tenant, size: int) -> AbstractContextManager[None]:
        return self._memory.reserve_units(tenant, size) if size > UNMETERED_BYTES else nullcontext()

    def reserve_parser(self, tenant: Tenant, size: int) -> AbstractContextManager[None]:
        return self._parsers.reserve_units(tenant) if size > UNMETERED_QUERY_BYTES else nullcontext()


class BufferReservation:
    """The memory for one body of at most `max_size` bytes, which is held until `exit_stack` closes.

    It is reserved in one step, because readers that wait for more while they hold a part would block each other.
    """

    def __init__(self, admission: Admission, tenant: Tenant, exit_stack: ExitStack, max_size: int) -> None:
        self._admission, self._tenant, self._exit_stack, self._max_size = admission, tenant, exit_stack, max_size
        self._is_reserved = False

    def record_progress(self, received_size: int, declared_size: int) -> None:
        """Reserve `declared_size`, or `max_size` if that is 0, once the body is known to be large."""
        if not self._is_reserved and max(received_size, declared_size) > UNMETERED_BYTES:
            self._exit_stack.enter_context(
                self._admission.reserve_memory(self._tenant, declared_size or self._max_size)
            )
            self._is_reserved = True
