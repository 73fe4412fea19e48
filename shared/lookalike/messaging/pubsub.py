"""Transfer of byte strings of any size over Redis pub/sub, which Redis never writes to disk.

Redis disconnects a subscriber whose output buffer exceeds a limit, by default 32 MB. A payload therefore travels in
chunks, and the receiver acknowledges each chunk before the next is published. A `deadline` is a Unix timestamp.
"""

import io
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from redis import Redis

CHUNK_BYTES = 2**20
CHUNK_HEADER = struct.Struct("!QQ")
"""The chunk's offset and the payload's total size."""
PING_INTERVAL_S = 1


class TransferError(Exception):
    """The deadline passed, or the receiver is no longer subscribed."""


class Subscription:
    def __init__(self, redis: Redis, connection: Any, channel: str, deadline: float) -> None:
        self._redis, self._connection, self._channel, self._deadline = redis, connection, channel, deadline

    def poll_message(self, timeout_s: float) -> bytes | None:
        """Return the next message on the channel, or None if none arrives within `timeout_s`."""
        if not self._connection.can_read(timeout=timeout_s):
            return None
        message: bytes = self._connection.read_response(push_request=True)[-1]
        return message

    def receive_message(self) -> bytes:
        """Return the next message on the channel."""
        while (remaining_s := self._deadline - time.time()) > 0:
            if (message := self.poll_message(min(remaining_s, PING_INTERVAL_S))) is not None:
                return message
            self._redis.ping()  # Distinguishes an unresponsive Redis from a slow sender.
        raise TransferError(f"No message arrived on {self._channel} before the deadline.")

    def receive_payload(self) -> bytes:
        """Return the next payload that `send_payload` publishes on the channel."""
        payload = io.BytesIO()
        while True:
            message = self.receive_message()
            offset, total_size = CHUNK_HEADER.unpack_from(message)
            # Offset 0 discards what a failed sender left incomplete.
            payload.seek(offset)
            payload.truncate()
            payload.write(memoryview(message)[CHUNK_HEADER.size :])
            if payload.tell() == total_size:
                return payload.getvalue()
            self._redis.publish(f"{self._channel}:ack", b"")


@contextmanager
def subscribe_to_channel(redis: Redis, channel: str, deadline: float) -> Iterator[Subscription]:
    """Enter once Redis has confirmed the subscription.

    redis-py's `PubSub` closes its connection after use, which would cost each search a TCP and TLS handshake.
    """
    connection: Any = redis.connection_pool.get_connection()
    try:
        connection.send_command("SUBSCRIBE", channel)
        connection.read_response(push_request=True)
        yield Subscription(redis, connection, channel, deadline)
        connection.send_command("UNSUBSCRIBE", channel)
        while connection.read_response(push_request=True)[0] != b"unsubscribe":
            pass
    except BaseException:
        connection.disconnect()
        raise
    finally:
        redis.connection_pool.release(connection)


def send_payload(redis: Redis, channel: str, payload: bytes, deadline: float) -> None:
    """Publish `payload`, which must not be empty, to the one subscriber of `channel`."""
    is_chunked = len(payload) > CHUNK_BYTES
    with subscribe_to_channel(redis, f"{channel}:ack", deadline) if is_chunked else nullcontext() as acknowledgements:
        for offset in range(0, len(payload), CHUNK_BYTES):
            if offset and acknowledgements:
                acknowledgements.receive_message()
            chunk = memoryview(payload)[offset : offset + CHUNK_BYTES]
            if not redis.publish(channel, CHUNK_HEADER.pack(offset, len(payload)) + chunk):
                raise TransferError(f"{channel} has no subscriber.")
