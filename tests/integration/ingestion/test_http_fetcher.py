"""The fetcher against a loopback server: content encodings, address fallback, credentials and Retry-After."""

import base64
import gzip
import random
import socket
import time
import tracemalloc
import zlib
from compression import zstd
from email.utils import formatdate
from functools import partial

import brotli
import pytest
from requests_hardened.ip_filter import filter_host

from lookalike.errors import TooLargeError
from lookalike.ingestion import http_fetcher
from lookalike.ingestion.http_fetcher import Fetcher, FetchError
from lookalike.settings import Settings
from tests.support.http_server import ScriptedResponse, run_http_server

HOST = "images.test"
ENCODERS = {
    "br": brotli.compress,
    "gzip": gzip.compress,
    "X-GZIP": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": partial(zlib.compress, wbits=-15),
    "zstd": zstd.compress,
    "deflate, gzip": lambda data: gzip.compress(zlib.compress(data)),
}


@pytest.fixture
def scripted_server():
    with run_http_server() as server:
        yield server


@pytest.fixture
def host_addresses(monkeypatch):
    """The mutable list of loopback addresses that HOST resolves to."""
    addresses, getaddrinfo = [], socket.getaddrinfo

    def resolve_host(host, *args, **kwargs):
        hosts = addresses if host == HOST else [host]
        return [record for name in hosts for record in getaddrinfo(name, *args, **kwargs)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    return addresses


@pytest.fixture(params=["refusing", "unresponsive"])
def unreachable_address(request, scripted_server):
    """A loopback address whose socket, at the port of `scripted_server`, refuses connections or has a full backlog."""
    with socket.socket() as server, socket.socket() as client:
        server.bind(("127.0.0.2", scripted_server.server_port))
        if request.param == "unresponsive":
            server.listen(0)
            client.connect(server.getsockname())
        yield "127.0.0.2"


def create_fetcher(**settings):
    """Return a Fetcher that may contact the loopback server, with `settings` as overrides."""
    return Fetcher(Settings(**{"allowed_hosts": f"127.0.0.1,{HOST}"} | settings))


def allow_loopback_addresses(monkeypatch, *addresses):
    """Make the fetcher's IP filter accept the loopback `addresses`."""

    def filter_address(host, port, **_):
        return filter_host(host, port, allow_loopback=socket.getaddrinfo(host, port)[0][4][0] in addresses)

    monkeypatch.setattr(http_fetcher, "filter_host", filter_address)


@pytest.mark.parametrize("encoding", ENCODERS)
def test_get_decodes_body_at_size_limit(scripted_server, encoding):
    content = random.Random(0).randbytes(500_000)
    url = scripted_server.add_route(
        "/a", ScriptedResponse(ENCODERS[encoding](content), headers={"Content-Encoding": encoding})
    )
    assert create_fetcher(max_file_mb=0.5).fetch_body(url) == content


@pytest.mark.parametrize("encoding", ENCODERS)
def test_get_limits_decoded_size_in_bounded_memory(scripted_server, encoding):
    url = scripted_server.add_route(
        "/a", ScriptedResponse(ENCODERS[encoding](bytes(30_000_000)), headers={"Content-Encoding": encoding})
    )
    fetcher = create_fetcher(max_file_mb=0.5)
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError, match="MAX_FILE_MB"):
            fetcher.fetch_body(url)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_get_ignores_unknown_content_encoding(scripted_server):
    url = scripted_server.add_route("/a", ScriptedResponse(b"content", headers={"Content-Encoding": "UTF-8"}))
    assert create_fetcher().fetch_body(url) == b"content"


def test_corrupt_encoding_is_permanent_error_and_truncated_body_is_transient(scripted_server):
    headers = {"Content-Encoding": "gzip"}
    with pytest.raises(FetchError, match="Content-Encoding") as corrupt_error:
        create_fetcher().fetch_body(scripted_server.add_route("/a", ScriptedResponse(b"not gzip", headers=headers)))
    with pytest.raises(FetchError, match="connection failed") as truncated_error:
        create_fetcher().fetch_body(
            scripted_server.add_route(
                "/b", ScriptedResponse(gzip.compress(bytes(999)), headers=headers, is_truncated=True)
            )
        )
    assert (corrupt_error.value.retry_after_s, truncated_error.value.retry_after_s) == (None, 0)


@pytest.mark.parametrize("allowed_hosts", [HOST, ""])
def test_get_falls_back_to_next_ip_address(
    scripted_server, host_addresses, unreachable_address, monkeypatch, allowed_hosts
):
    host_addresses += [unreachable_address, "127.0.0.1"]
    allow_loopback_addresses(monkeypatch, *host_addresses)
    url = scripted_server.add_route("/a", b"content").replace("127.0.0.1", HOST)
    assert create_fetcher(allowed_hosts=allowed_hosts, fetch_timeout_s=2).fetch_body(url) == b"content"
    assert scripted_server.requests["/a"][0].headers["Host"] == f"{HOST}:{scripted_server.server_port}"


def test_get_does_not_fall_back_to_private_ip_address(
    scripted_server, host_addresses, unreachable_address, monkeypatch
):
    host_addresses += [unreachable_address, "127.0.0.1"]
    allow_loopback_addresses(monkeypatch, unreachable_address)
    url = scripted_server.add_route("/a", b"content").replace("127.0.0.1", HOST)
    with pytest.raises(FetchError, match=r"connection failed|FETCH_TIMEOUT_S"):
        create_fetcher(allowed_hosts="", fetch_timeout_s=0.3).fetch_body(url)
    assert not scripted_server.requests


def test_redirect_forwards_credentials_only_to_same_origin(scripted_server, host_addresses):
    host_addresses.append("127.0.0.1")
    other_host_url = scripted_server.add_route("/other", b"content").replace("127.0.0.1", HOST)
    same_host_url = scripted_server.add_route(
        "/same", ScriptedResponse(status=302, headers={"Location": other_host_url})
    )
    url = scripted_server.add_route("/a", ScriptedResponse(status=302, headers={"Location": same_host_url}))
    assert create_fetcher().fetch_body(url.replace("://", "://user:p@s:s%2Fword@")) == b"content"
    expected = f"Basic {base64.b64encode(b'user:p@s:s/word').decode()}"
    actual = [scripted_server.requests[path][0].headers.get("Authorization") for path in ("/a", "/same", "/other")]
    assert actual == [expected, expected, None]


def test_malformed_url_error_omits_the_password():
    with pytest.raises(FetchError, match="malformed") as error_info:
        create_fetcher().fetch_body("http://user:hunter/2@127.0.0.1/a")
    assert "hunter" not in str(error_info.value)


@pytest.mark.parametrize(
    "format_date", [partial(formatdate, usegmt=True), formatdate, lambda seconds: time.asctime(time.gmtime(seconds))]
)
def test_retry_after_date_is_parsed_as_utc(scripted_server, monkeypatch, format_date):
    url = scripted_server.add_route(
        "/a", ScriptedResponse(status=503, headers={"Retry-After": format_date(time.time() + 600)})
    )
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            with pytest.raises(FetchError) as error_info:
                create_fetcher().fetch_body(url)
    finally:
        time.tzset()
    assert error_info.value.retry_after_s == pytest.approx(600, abs=30)
