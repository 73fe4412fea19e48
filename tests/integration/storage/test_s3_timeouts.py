"""S3 transfers that are slow or stalled, against a scripted HTTP server."""

import pytest

from lookalike.errors import UnavailableError
from lookalike.storage.files import s3
from tests.support.http_server import ScriptedResponse, run_http_server

TIMEOUT_S = 0.6
OBJECT_HEADERS = {"ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}


@pytest.fixture
def scripted_server():
    with run_http_server() as server:
        yield server


@pytest.fixture
def s3_store_factory(scripted_server, monkeypatch):
    """A function that creates an S3 store with short timeouts, whose server sends `response` for the object `a`."""
    monkeypatch.setattr(s3, "STALL_TIMEOUT_S", TIMEOUT_S)
    environment = {
        "ENDPOINT_URL": scripted_server.add_route(""),
        "ALLOW_HTTP": "true",
        "TIMEOUT": f"{TIMEOUT_S * 1000:.0f}ms",
    }
    for name, value in (environment | {"ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "secret"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)

    def create_store(response):
        scripted_server.add_route("/bucket?list-type=2", b"<ListBucketResult></ListBucketResult>")
        scripted_server.add_route("/bucket/a", response)
        return s3.S3FileStore("s3://bucket")

    return create_store


def test_slow_s3_download_completes(s3_store_factory):
    files = s3_store_factory(ScriptedResponse(bytes(30), headers=OBJECT_HEADERS, byte_delay_s=TIMEOUT_S / 15))
    assert files.read("a") == bytes(30)
    with files.open("a") as file:
        assert file.read() == bytes(30)


def test_slow_s3_upload_completes(s3_store_factory, scripted_server):
    files = s3_store_factory(ScriptedResponse(headers=OBJECT_HEADERS, delay_s=2 * TIMEOUT_S))
    files.write("a", bytes(4_000_000))
    assert [len(request.body) for request in scripted_server.requests["/bucket/a"]] == [4_000_000]


@pytest.mark.parametrize("delay_option", ["delay_s", "byte_delay_s"])
def test_stalled_s3_download_times_out(s3_store_factory, delay_option):
    files = s3_store_factory(ScriptedResponse(b"x", headers=OBJECT_HEADERS, **{delay_option: 5 * TIMEOUT_S}))
    with pytest.raises(UnavailableError):
        files.read("a")


def test_stalled_s3_upload_times_out(s3_store_factory, scripted_server):
    files = s3_store_factory(ScriptedResponse(headers=OBJECT_HEADERS, delay_s=5 * TIMEOUT_S))
    with pytest.raises(UnavailableError):
        files.write("a", b"content")
    assert scripted_server.requests["/bucket/a"]
