"""What reaches Redis's append-only file, and for how long."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from redis import Redis

from lookalike.errors import UnavailableError
from lookalike.launcher.polling import wait_until
from lookalike.messaging.broker import Broker
from lookalike.messaging.compaction import is_rewrite_running, start_rewrite_if_due
from lookalike.messaging.connection import create_redis_client
from lookalike.messaging.messages import Reply, SearchTask
from lookalike.messaging.pubsub import CHUNK_BYTES, TransferError, send_payload, subscribe_to_channel
from lookalike.messaging.search_queue import get_queue_key
from lookalike.models import Query
from lookalike_ingest.inbox import DEAD_LETTER_STREAM, INBOX_STREAM, expire_dead_letters
from tests.support.images import create_image
from tests.support.services import run_service


def read_persisted_bytes(data_directory):
    try:
        return b"".join(path.read_bytes() for path in (data_directory / "redis").rglob("*") if path.is_file())
    except FileNotFoundError:  # A rewrite replaced the file.
        return read_persisted_bytes(data_directory)


def create_task(timeout_s=60, **query):
    return SearchTask("ticket", "test", time.time() + timeout_s, "uid", 1, "sectors", Query(**query), True)


@pytest.fixture
def broker(settings):
    broker = Broker(settings)
    with closing(broker.redis), closing(broker.celery):
        yield broker


@pytest.mark.parametrize("protocol", [2, 3])
def test_payloads_of_any_size_arrive_intact_on_reused_connections(settings, protocol):
    generator, deadline = random.Random(0), time.time() + 60
    sizes = [1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES, generator.randrange(5 * CHUNK_BYTES)]
    with Redis.from_url(settings.get_secret("redis_url"), protocol=protocol) as redis, ThreadPoolExecutor() as executor:
        initial_count = redis.info("stats")["total_connections_received"]
        for size in sizes:
            payload = generator.randbytes(size)
            with subscribe_to_channel(redis, "channel", deadline) as subscription:
                sending = executor.submit(send_payload, redis, "channel", payload, deadline)
                assert subscription.receive_payload() == payload
            sending.result()
        assert redis.info("stats")["total_connections_received"] - initial_count < len(sizes)


def test_incomplete_payload_is_discarded(broker):
    with subscribe_to_channel(broker.redis, "channel", time.time() + 60) as subscription:
        with pytest.raises(TransferError):
            send_payload(broker.redis, "channel", bytes(2 * CHUNK_BYTES), time.time())
        send_payload(broker.redis, "channel", b"next", time.time())
        assert subscription.receive_payload() == b"next"


def test_100_mb_file_and_a_40_mb_reply_are_transferred_without_being_persisted(broker, databases):
    file, reply = b"query-file" * 10_000_000, Reply([{"metadata": "reply-text" * 4_000_000}])
    task = create_task(url="https://user:secret@example.test/a?token=secret")
    initial_size = len(read_persisted_bytes(databases.data))
    with ThreadPoolExecutor() as executor:
        search = executor.submit(broker.request_search, task, file)
        wait_until(lambda: broker.redis.exists(get_queue_key("query")), "The task was not queued.", 30)
        assert b"secret" not in broker.redis.hvals(get_queue_key("query"))[0]
        # A search with labels reads the file in two steps.
        assert all(broker.read_attachment(task) == file for _ in range(2))
        broker.send_reply(task, reply)
        assert search.result() == reply
    assert len(read_persisted_bytes(databases.data)) - initial_size < 10_000


def test_worker_does_not_wait_for_a_gateway_that_timed_out(broker):
    with pytest.raises(UnavailableError, match="timed out"):
        broker.request_search(create_task(timeout_s=0.1), b"file")
    with pytest.raises(UnavailableError, match="expired"):
        broker.read_attachment(create_task())
    broker.send_reply(create_task(), Reply([]))
    assert not broker.redis.keys("lookalike:reply:*")


def test_consumed_entries_and_deleted_dead_letters_leave_the_file(settings, databases):
    settings = settings.model_copy(update={"redis_compaction_s": 0.5, "sweep_s": 0.1})
    entry = {"op": "put", "collection": "absent", "id": "a"}
    with create_redis_client(settings) as redis:
        redis.xadd(INBOX_STREAM, entry | {"url": "https://user:url-password@example.test/a"})
        redis.xadd(INBOX_STREAM, entry | {"file": "inbox-file", "metadata": '{"name": "inbox-metadata"}'})
        with run_service("ingest", settings):
            wait_until(lambda: redis.xlen(DEAD_LETTER_STREAM) == 2, "The entries were not consumed.", 30)
            (_, url_letter), (file_letter_id, file_letter) = redis.xrange(DEAD_LETTER_STREAM)
            assert (url_letter[b"url"], file_letter[b"file"]) == (b"https://example.test/a", b"inbox-file")
            redis.xdel(DEAD_LETTER_STREAM, file_letter_id)

            def is_purged():
                persisted = read_persisted_bytes(databases.data)
                return not any(text in persisted for text in (b"url-password", b"inbox-file", b"inbox-metadata"))

            wait_until(is_purged, "The append-only file was not rewritten.", 30)
    assert b"https://example.test/a" in read_persisted_bytes(databases.data)


def test_dead_letters_expire(broker):
    broker.redis.xadd(DEAD_LETTER_STREAM, {"id": "old"}, id=f"{int(time.time() - 120) * 1000}-0")
    broker.redis.xadd(DEAD_LETTER_STREAM, {"id": "new"})
    expire_dead_letters(broker.redis, 60)
    assert [fields[b"id"] for _, fields in broker.redis.xrange(DEAD_LETTER_STREAM)] == [b"new"]


def test_several_services_start_one_rewrite_per_interval(broker):
    def count_rewrites():
        wait_until(lambda: not is_rewrite_running(broker.redis), "The rewrite did not finish.")
        return broker.redis.info("persistence")["aof_rewrites"]

    initial_count = count_rewrites()
    for _ in range(3):
        start_rewrite_if_due(broker.redis, 60)
        assert count_rewrites() == initial_count + 1


def test_stopped_stack_leaves_no_search_or_deleted_image_in_the_file(start_stack):
    stack, image = start_stack("--extract", 1), create_image(1)
    stack.index_images("shop", {"a": create_image(2)}, descriptors=["wavelet"])
    with Redis.from_url(stack.directory.inbox_url.read_text()) as producer:
        producer.xadd(
            INBOX_STREAM, {"op": "patch", "collection": "shop", "id": "a", "metadata": '{"name": "inbox-text"}'}
        )
        wait_until(lambda: not producer.xlen(INBOX_STREAM), "The entry was not consumed.")
    response = stack.http.post("/v1/collections/shop/search", files={"file": ("query.png", image)})
    assert [match["id"] for match in response.json()["results"]] == ["a"]
    assert image not in read_persisted_bytes(stack.data)
    stack.stop()
    assert b"inbox-text" not in read_persisted_bytes(stack.data)
