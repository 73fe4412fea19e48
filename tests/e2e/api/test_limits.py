"""A request over a limit is rejected with the setting's name, and an incomplete body is never accepted."""

import json
import socket
import struct
import zlib
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse

import pytest

from tests.support.collection_client import get_job_errors, get_problem_detail
from tests.support.images import create_image


def create_png_header(width, height):
    """Return a PNG that declares `width` x `height` pixels and has no pixel data."""

    def encode_chunk(chunk_type, data):
        return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))

    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(b"IHDR", struct.pack(">IIB4x", width, height, 8))
        + encode_chunk(b"IDAT", b"")
    )


@contextmanager
def send_raw_put(collection_client, headers, body):
    """Yield a socket on which a PUT with the raw `headers` text and `body` bytes has been sent."""
    with socket.create_connection(("127.0.0.1", collection_client.stack.port), timeout=30) as connection:
        path, key = collection_client.path, collection_client.stack.key
        head = f"PUT {path}/images/a HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
        connection.sendall(f"{head}{headers}\r\n\r\n".encode() + body)
        yield connection


def read_response(connection):
    """Return the status and the problem `detail` of the response on `connection`."""
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.load(response)["detail"]


def test_pixel_count_over_limit_is_rejected_from_header(collection_client):
    oversized_png = create_png_header(16_000, 15_626)
    assert "MAX_MEGAPIXELS" in get_problem_detail(collection_client.upload_image("a", oversized_png), 413)
    assert "MAX_MEGAPIXELS" in get_problem_detail(collection_client.send_files({"a.png": oversized_png}), 413)
    assert "MAX_MEGAPIXELS" in get_problem_detail(collection_client.post("/search", files={"file": oversized_png}), 413)
    assert (
        "MAX_MEGAPIXELS"
        in get_job_errors(collection_client.ingest_files({"a.png": oversized_png, "b.png": create_image(1)}))["a.png"]
    )


def test_oversized_content_length_is_rejected_before_body_is_sent(collection_client):
    with send_raw_put(collection_client, "Content-Length: 100000001", b"") as connection:
        status, detail = read_response(connection)
    assert (status, "MAX_FILE_MB" in detail) == (413, True)


def test_oversized_chunked_body_is_rejected_not_truncated(limited_client):
    assert "MAX_FILE_MB" in get_problem_detail(
        limited_client.put("/images/a", content=iter([create_image(1), bytes(100_000)])), 413
    )
    assert not limited_client.list_images()


def test_client_receives_413_after_sending_entire_oversized_body(limited_client):
    assert "MAX_FILE_MB" in get_problem_detail(limited_client.upload_image("a", bytes(20_000_000)), 413)
    assert "MAX_REQUEST_MB" in get_problem_detail(limited_client.send_files({"a": bytes(20_000_000)}), 413)
    assert "MAX_JSON_MB" in get_problem_detail(limited_client.post("/search", content=bytes(600_000)), 413)


def test_rejection_with_unread_body_closes_connection_and_next_request_succeeds(limited_client):
    for _ in range(20):
        assert limited_client.upload_image("a", bytes(200_000)).headers["Connection"] == "close"
        assert limited_client.get("").is_success


@pytest.mark.parametrize("chunked", [False, True])
def test_incomplete_body_is_not_stored(collection_client, chunked):
    data = create_image(1)
    framing = ("Transfer-Encoding: chunked", b"%x\r\n%b\r\n" % (len(data), data))
    with send_raw_put(
        collection_client, *(framing if chunked else (f"Content-Length: {len(data) + 1}", data))
    ) as connection:
        connection.shutdown(socket.SHUT_WR)
        status, detail = read_response(connection)
    assert (status, "ended early" in detail, collection_client.list_images()) == (400, True, {})


def test_stalled_uploads_time_out_and_release_gateway_threads(limited_client):
    with ExitStack() as exit_stack:
        stalled_connections = [
            exit_stack.enter_context(send_raw_put(limited_client, "Content-Length: 5000", b"x")) for _ in range(70)
        ]
        assert limited_client.upload_image("b", create_image(1)).status_code == 202
        for status, detail in map(read_response, stalled_connections):
            assert (status, "BODY_TIMEOUT_S" in detail) == (400, True)


def test_count_over_limit_is_rejected_with_setting_name(collection_client):
    image_ids = [str(index) for index in range(1001)]
    assert "MAX_BATCH" in get_problem_detail(
        collection_client.send_references(*({"id": image_id, "path": "/x"} for image_id in image_ids)), 422
    )
    assert "MAX_BATCH" in get_problem_detail(collection_client.send_files(dict.fromkeys(image_ids, b"x")), 422)
    assert "MAX_BATCH" in get_problem_detail(
        collection_client.send_files(dict.fromkeys([*image_ids, *"abc"], b"x")), 422
    )
    assert "MAX_BATCH" in get_problem_detail(collection_client.post("/deletions", json={"ids": image_ids}), 422)
    assert "MAX_LIMIT" in get_problem_detail(collection_client.post("/search", json={"id": "a", "limit": 1001}), 422)
    assert "MAX_LIMIT" in get_problem_detail(collection_client.get("/images", params={"limit": 1001}), 422)
    assert "MAX_LABELS" in get_problem_detail(
        collection_client.post("/search", json={"positive": image_ids[:501]}), 422
    )
    assert "MAX_METADATA_KB" in get_problem_detail(
        collection_client.send_files({"a": create_image(1)}, metadata=json.dumps({"x": "x" * 16_000})), 413
    )
    assert not collection_client.list_images()


def test_form_field_larger_than_flask_default_is_accepted(collection_client):
    details = [{"id": str(index), "metadata": {"text": "x" * 15_000}} for index in range(40)]
    job = collection_client.ingest_files(
        {image["id"]: create_image(1) for image in details}, images=json.dumps(details)
    )
    assert job["counts"]["ready"] == 40
