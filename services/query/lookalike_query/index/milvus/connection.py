"""The connection to Milvus. Every failure becomes an UnavailableError that contains no credential."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from grpc import RpcError
from pymilvus import MilvusClient, MilvusException

from lookalike.domain.milvus_address import MilvusAddress
from lookalike.errors import UnavailableError
from lookalike.runtime.logging import log

CONNECT_TIMEOUT_S = 3


class MilvusConnection:
    """Connects to `address` on first use, so that a service starts during an outage. Thread-safe."""

    def __init__(self, address: MilvusAddress) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._client: MilvusClient | None = None
        # pymilvus prints a traceback for each failed call, bypassing the service's log format and its redaction.
        logging.getLogger("pymilvus").setLevel(logging.CRITICAL)

    @contextmanager
    def use_client(self) -> Iterator[MilvusClient]:
        """Yield the client. A Milvus error in the block is logged, and raised as UnavailableError."""
        try:
            yield self._client or self._open_client()
        except (MilvusException, RpcError) as error:
            log.warning("a request to Milvus failed", error=self._address.redact_secret(str(error))[:1000])
            raise UnavailableError(
                "The index server is unavailable. Try again shortly. The query service's log has the cause."
            ) from None

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _open_client(self) -> MilvusClient:
        if not self._lock.acquire(timeout=CONNECT_TIMEOUT_S):
            raise MilvusException(message=f"Another thread has been connecting for {CONNECT_TIMEOUT_S} s.")
        try:
            self._client = self._client or MilvusClient(
                self._address.uri,
                token=self._address.token,
                db_name=self._address.database,
                timeout=CONNECT_TIMEOUT_S,
                dedicated=True,
                # By default, gRPC would notice the end of a long outage up to two minutes late.
                grpc_options={"grpc.max_reconnect_backoff_ms": 1000},
            )
            return self._client
        finally:
            self._lock.release()
