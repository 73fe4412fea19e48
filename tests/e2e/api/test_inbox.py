"""The inbox stream, accessed with the restricted Redis account of a producer."""

import pytest
from redis import Redis
from redis.exceptions import NoPermissionError

from lookalike.launcher.polling import wait_until
from tests.support.images import create_image

INBOX_STREAM, DEAD_LETTER_STREAM = "lookalike:inbox", "lookalike:inbox:dead"


@pytest.fixture
def producer(stack):
    """A Redis client that is authenticated with the inbox account."""
    with Redis.from_url(stack.directory.inbox_url.read_text()) as redis:
        yield redis


def submit_entries(producer, collection_client, *entries):
    """Add `entries` to the inbox, and wait until they are consumed and indexed."""
    for entry in entries:
        producer.xadd(INBOX_STREAM, {"collection": collection_client.name} | entry)
    wait_until(lambda: not producer.xlen(INBOX_STREAM), "The inbox was not consumed.")
    collection_client.wait_until_indexed()


def test_inbox_entries_are_applied_in_order(collection_client, producer, scripted_server, tmp_path):
    (tmp_path / "c.png").write_bytes(create_image(3))
    submit_entries(
        producer,
        collection_client,
        {"op": "put", "id": "猫", "file": create_image(1), "metadata": '{"a": 1}'},
        {"op": "put", "id": "b", "url": scripted_server.add_route("/b", create_image(2)), "version": "7"},
        {"op": "put", "id": "c", "path": str(tmp_path / "c.png")},
        {"op": "put", "id": "d", "file": create_image(4)},
        {"op": "patch", "id": "猫", "metadata": '{"b": 2}'},
        {"op": "delete", "id": "d"},
    )
    assert collection_client.contains_exactly({"猫": create_image(1), "b": create_image(2), "c": create_image(3)})
    assert collection_client.get_image("猫")["metadata"] == {"a": 1, "b": 2}


def test_invalid_entry_is_dead_lettered_with_reason_and_later_entries_apply(collection_client, producer):
    invalid_entries = {
        "op": {"op": "paint", "id": "a"},
        "one of `url`": {"op": "put", "id": "a"},
        "Invalid JSON": {"op": "patch", "id": "a", "metadata": "{"},
        "no image 'a'": {"op": "patch", "id": "a", "metadata": "{}"},
        "no collection": {"op": "delete", "id": "a", "collection": "nowhere"},
        "not a": {"op": "put", "id": "a", "file": "text"},
        "id": {"op": "delete", "id": b"\xff"},
    }
    producer.xtrim(DEAD_LETTER_STREAM, 0, approximate=False)
    submit_entries(
        producer, collection_client, *invalid_entries.values(), {"op": "put", "id": "good", "file": create_image(1)}
    )
    reasons = [fields[b"reason"].decode() for _, fields in producer.xrange(DEAD_LETTER_STREAM)]
    assert all(expected_text in reason for expected_text, reason in zip(invalid_entries, reasons, strict=True)), reasons
    assert collection_client.contains_exactly({"good": create_image(1)})


@pytest.mark.parametrize(
    "command",
    ["KEYS *", "FLUSHALL", "LPUSH lookalike:search x", "XADD other * a b", f"DEL {INBOX_STREAM}", "CONFIG GET dir"],
)
def test_producer_account_is_denied_other_redis_commands(producer, command):
    with pytest.raises(NoPermissionError):
        producer.execute_command(*command.split())
