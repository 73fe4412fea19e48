"""The nginx configuration in `deploy/proxy.conf`."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from lookalike import Client
from lookalike.errors import UnavailableError
from lookalike.launcher.polling import wait_until
from lookalike.launcher.ports import find_free_port


@pytest.fixture
def start_proxy(program, pytestconfig, tmp_path):
    """A context manager that runs nginx in front of `gateway_port`, and yields the port of nginx."""

    @contextmanager
    def run_proxy(gateway_port):
        port = find_free_port()
        server_config = (pytestconfig.rootpath / "deploy/proxy.conf").read_text()
        server_config = server_config.replace("gateway:8400", f"127.0.0.1:{gateway_port}")
        server_config = server_config.replace("listen 8080", f"listen 127.0.0.1:{port}")
        temp_path_directives = "".join(
            f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        main_directives = (
            f"daemon off; master_process off; pid {tmp_path}/pid; {'user root;' if os.geteuid() == 0 else ''}"
        )
        (config_path := tmp_path / "nginx.conf").write_text(
            f"{main_directives} events {{}} http {{ {temp_path_directives}\n{server_config} }}"
        )

        def is_listening():
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        with subprocess.Popen([program("nginx", "nginx"), "-e", "stderr", "-c", config_path]) as nginx:
            try:
                wait_until(is_listening, "nginx did not start.", 30)
                yield port
            finally:
                nginx.kill()

    return run_proxy


def test_proxy_preserves_large_body_and_special_characters_in_id(start_proxy, stack, collection, photos):
    image_id, content = "a//b c/../ü?#%2F.jpg", photos["coffee"] + bytes(3_000_000)
    with start_proxy(stack.port) as port, Client(f"http://127.0.0.1:{port}", stack.key) as client:
        client.create(collection, descriptors=["wavelet"])
        assert client.put(collection, image_id, content).id == image_id
        assert client.file(collection, image_id) == content


def test_proxy_buffers_request_until_body_is_complete(start_proxy):
    with (
        socket.create_server(("127.0.0.1", 0)) as gateway,
        start_proxy(gateway.getsockname()[1]) as port,
        socket.create_connection(("127.0.0.1", port)) as slow_client,
        socket.create_connection(("127.0.0.1", port)) as fast_client,
    ):
        slow_client.sendall(b"PUT /slow HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\nhalf")
        fast_client.sendall(b"GET /fast HTTP/1.1\r\nHost: a\r\n\r\n")
        gateway.settimeout(30)
        with gateway.accept()[0] as first_connection:
            assert first_connection.recv(9) == b"GET /fast"


def test_proxy_returns_its_errors_as_problem_documents(start_proxy):
    with start_proxy(find_free_port()) as port:
        response = httpx.get(f"http://127.0.0.1:{port}/v1/status", trust_env=False)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
        assert response.headers["Access-Control-Allow-Origin"] == "*"
        assert response.headers["Access-Control-Expose-Headers"] == "Retry-After"
        long_url_response = httpx.get(f"http://127.0.0.1:{port}/v1/status?{'x' * 40_000}", trust_env=False)
        assert (long_url_response.status_code, long_url_response.json()["status"]) == (414, 414)
        assert isinstance(UnavailableError.from_problem(response.json()), UnavailableError)
        with (
            socket.create_connection(("127.0.0.1", port)) as client_socket,
            client_socket.makefile("rb") as response_file,
        ):
            client_socket.sendall(b"PUT / HTTP/1.0\r\nContent-Length: 9000000000\r\n\r\n")
            client_socket.shutdown(socket.SHUT_WR)
            content = response_file.read()
            assert b'"urn:lookalike:too-large"' in content
            assert b"Access-Control-Allow-Origin: *" in content
