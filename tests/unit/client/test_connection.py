"""Server discovery, API key scoping, retries, argument validation and import cost of the client."""

import itertools
import os
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import httpx
import pytest

from lookalike import Client, errors
from lookalike.launcher.ports import find_free_port
from tests.support.recording_proxy import DISCONNECT, run_recording_proxy
from tests.support.stack import LOOKALIKE

EMPTY_RESPONSE = httpx.Response(200, json={"collections": []})


@pytest.fixture(autouse=True)
def _isolated_environment(monkeypatch, tmp_path):
    """Point server discovery at an empty data directory and an unused port."""
    monkeypatch.setenv("LOOKALIKE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("LOOKALIKE_PORT", str(find_free_port()))


@pytest.fixture
def proxy():
    """A recording server with no upstream, whose responses come from `intercept`."""
    with run_recording_proxy() as proxy:
        yield proxy


@pytest.fixture
def write_data_directory(tmp_path):
    """`write_data_directory(url)` writes the `url` and `admin-key` files of `lookalike up`."""

    def write_server_files(url):
        (tmp_path / "data").mkdir()
        (tmp_path / "data" / "url").write_text(url)
        (tmp_path / "data" / "admin-key").write_text("local-key\n")

    return write_server_files


@pytest.fixture
def retry_delays(monkeypatch):
    """The client's retry delays in seconds, which are recorded instead of slept.

    Only the client's module is patched: any other thread that waits in a loop would spin and fill the list.
    """
    delays = []
    recording_module = SimpleNamespace(**vars(threading) | {"Event": lambda: SimpleNamespace(wait=delays.append)})
    monkeypatch.setattr("lookalike.client.connection.threading", recording_module)
    return delays


def capture_authorization(proxy, *arguments):
    """Return the Authorization header that `Client(*arguments)` sends."""
    proxy.intercept = lambda *_: EMPTY_RESPONSE
    with Client(*arguments) as client:
        client.collections()
    return proxy.requests[-1].authorization


def test_client_discovers_url_and_key_in_data_directory(proxy, write_data_directory):
    write_data_directory(proxy.url)
    for arguments in ([], [f"{proxy.url}/"], [proxy.url.replace("127.0.0.1", "localhost")]):
        assert capture_authorization(proxy, *arguments) == "Bearer local-key"


def test_local_key_is_not_sent_to_other_server(proxy, write_data_directory, monkeypatch):
    write_data_directory(f"http://127.0.0.1:{find_free_port()}")
    assert capture_authorization(proxy, proxy.url) is None
    monkeypatch.setenv("LOOKALIKE_URL", proxy.url)
    assert capture_authorization(proxy) is None


def test_stopped_server_key_is_not_sent_to_reused_port(proxy, write_data_directory, tmp_path, monkeypatch):
    write_data_directory(proxy.url)
    (tmp_path / "data" / "url").unlink()
    monkeypatch.setenv("LOOKALIKE_PORT", proxy.url.rpartition(":")[2])
    assert capture_authorization(proxy) is None


def test_environment_key_is_sent_only_to_environment_url(proxy, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_API_KEY", "environment-key")
    assert capture_authorization(proxy, proxy.url) == "Bearer environment-key"
    monkeypatch.setenv("LOOKALIKE_URL", f"http://127.0.0.1:{find_free_port()}")
    assert capture_authorization(proxy, proxy.url) is None
    assert capture_authorization(proxy, proxy.url, "explicit-key") == "Bearer explicit-key"


def test_loopback_request_bypasses_http_proxy(proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    unused_url = f"http://127.0.0.1:{find_free_port()}"
    with Client(unused_url, "key") as client, pytest.raises(errors.UnavailableError, match="lookalike up"):
        client.collections()
    assert not proxy.requests


def test_transient_errors_are_retried_after_retry_after_delay(proxy, retry_delays):
    responses = [httpx.Response(429, headers={"Retry-After": "7"}), DISCONNECT, httpx.Response(502), EMPTY_RESPONSE]
    proxy.intercept = lambda *_: responses.pop(0)
    with Client(proxy.url, "key") as client:
        assert client.collections() == []
    assert retry_delays[0] == 7
    assert len(retry_delays) == 3


@pytest.mark.parametrize(("offset_s", "minimum_s", "maximum_s"), [(40, 30, 41), (-40, 0, 1), (None, 0, 1)])
def test_retry_after_date_sets_delay(proxy, retry_delays, offset_s, minimum_s, maximum_s):
    retry_after = "soon" if offset_s is None else formatdate(time.time() + offset_s, usegmt=True)
    responses = [httpx.Response(503, headers={"Retry-After": retry_after}), EMPTY_RESPONSE]
    proxy.intercept = lambda *_: responses.pop(0)
    with Client(proxy.url, "key") as client:
        assert client.collections() == []
    assert minimum_s < retry_delays[0] < maximum_s


def test_retry_after_beyond_retry_deadline_raises_busy_error(proxy):
    busy_problem = errors.BusyError("Full.").to_problem()
    proxy.intercept = lambda *_: httpx.Response(429, headers={"Retry-After": "7"}, json=busy_problem)
    with Client(proxy.url, "key", retry_s=5) as client, pytest.raises(errors.BusyError, match="Full"):
        client.collections()


def test_client_and_command_retry_an_overloaded_server(proxy):
    responses = itertools.cycle(
        [
            httpx.Response(429, headers={"Retry-After": "0"}, json=errors.OverloadError("Busy.").to_problem()),
            httpx.Response(404, json=errors.NotFoundError("The second response.").to_problem()),
        ]
    )
    proxy.intercept = lambda *_: next(responses)
    with Client(proxy.url, "key") as client, pytest.raises(errors.NotFoundError):
        client.search("shop", id="a")
    env = os.environ | {"LOOKALIKE_URL": proxy.url, "LOOKALIKE_API_KEY": "key"}
    result = subprocess.run([LOOKALIKE, "search", "shop", "--id", "a"], env=env, capture_output=True, text=True)
    assert "The second response." in result.stderr


def test_key_creation_is_not_retried_after_disconnect(proxy):
    proxy.intercept = lambda *_: DISCONNECT
    with Client(proxy.url, "key") as client, pytest.raises(errors.UnavailableError):
        client.keys.create("read")
    assert len(proxy.requests) == 1


@pytest.mark.parametrize("status", [200, 302, 404])
def test_foreign_response_raises_unavailable_error(proxy, status):
    proxy.intercept = lambda *_: httpx.Response(status, text="<html>", headers={"Location": f"{proxy.url}/login"})
    with Client(proxy.url, "key") as client, pytest.raises(errors.UnavailableError, match="Check the URL"):
        client.collections()
    assert len(proxy.requests) == 1


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda client: Client("127.0.0.1:8400"),
        lambda client: Client(client.url, "ké\ny"),
        lambda client: Client(client.url, timeout_s="soon"),
        lambda client: client.collection("../keys"),
        lambda client: client.image("c", ".."),
        lambda client: client.image("c", None),
        lambda client: client.create("c", descriptors=["colour"]),
        lambda client: client.search("c", id="a", box=(1, 2, 3)),
        lambda client: client.search("c", id="a", method="nearest"),
        lambda client: client.search("c", id="a", positive=7),
        lambda client: client.search("c", id="a", min_score=float("nan")),
        lambda client: client.search("c", id="a", filter={"a": object()}),
        lambda client: client.search("c", id="a", filter={"a": {"lt": float("nan")}}),
        lambda client: client.search("c", 7),
        lambda client: client.add("c", 7),
        lambda client: client.add("c", ""),
        lambda client: client.add("c", "\ud800.jpg"),
        lambda client: client.add("c", b"x", parallel=0),
        lambda client: client.add("c", b"x", metadata=[1]),
        lambda client: client.patch("c", "a", {"a": float("inf")}),
        lambda client: client.patch("c", "a", {"a": "\ud800"}),
        lambda client: client.delete("c"),
        lambda client: client.delete("c", filter={}),
        lambda client: client.keys.create("root"),
        lambda client: (client.close(), client.collections()),
    ],
    ids=itertools.count(),
)
def test_invalid_argument_raises_invalid_error_without_request(proxy, invalid_call):
    with Client(proxy.url, "key", retry_s=0) as client, pytest.raises(errors.InvalidError):
        invalid_call(client)
    assert not proxy.requests


def list_imported_modules(code):
    """Return the top-level modules that a new interpreter has imported after running `code`."""
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    return {name.partition(".")[0] for name in output.splitlines()[-1].split()}


def test_client_imports_no_server_library():
    server_libraries = {
        "celery",
        "redis",
        "pymongo",
        "flask",
        "numpy",
        "cv2",
        "onnxruntime",
        "faiss",
        "scipy",
        "obstore",
    }
    assert not list_imported_modules("from lookalike import Client; Client().close()") & server_libraries


@pytest.mark.parametrize("code", ["import lookalike", "from lookalike.cli.main import app; app(['--help'])"])
def test_package_and_help_import_no_slow_library(code):
    assert not list_imported_modules(code) & {"httpx", "pydantic", "rich", "PIL", "numpy", "psutil", "supervisor"}
