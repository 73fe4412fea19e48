"""Celery and redis-py connect to the server in LOOKALIKE_REDIS_URL, with the same verification."""

import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest
from pydantic import SecretStr

from lookalike.errors import SetupError
from lookalike.launcher.polling import wait_until
from lookalike.launcher.ports import find_free_port
from lookalike.messaging.broker import REDIS_OUTAGES, Broker
from lookalike.messaging.messages import LearnTask, SearchTask
from lookalike.messaging.search_queue import get_queue_key
from lookalike.models import Query
from lookalike.settings import Settings
from tests.support.redis_server import run_redis_server
from tests.support.services import run_service

PASSWORD = "p@ss;w/rd+%"
USERINFO = f":{quote(PASSWORD, safe='')}"


def create_settings(url):
    return Settings(redis_url=SecretStr(url))


@contextmanager
def open_queues(url):
    broker = Broker(create_settings(url))
    with closing(broker.redis), closing(broker.celery):
        yield broker


def assert_task_is_published(url):
    with open_queues(url) as broker:
        broker.notify_workers("extract")
        assert broker.redis.lpop("lookalike:extract")


def assert_worker_consumes(url, **env):
    with run_service("feedback", create_settings(url), **env), open_queues(url) as broker:
        search = SearchTask("id", "test", time.time() + 60, "uid", 1, "wavelet", Query())
        broker.send_task(LearnTask(search, {}, None, [], [], {}))
        wait_until(lambda: not broker.redis.exists(get_queue_key("feedback")), "The task was not consumed.", 30)
        broker.notify_workers("fetch")
        with (
            broker.celery.connection_for_read() as connection,
            connection.SimpleQueue("lookalike:fetch", accept=["msgpack"]) as queue,
        ):
            assert queue.get(timeout=30).headers["task"] == "lookalike:fetch"


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory):
    """The port and certificate path of a Redis whose self-signed certificate names 127.0.0.1 only."""
    directory, port = tmp_path_factory.mktemp("tls"), find_free_port()
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    tls_config = [f"tls-port {port}", "tls-cert-file cert.pem", "tls-key-file key.pem", "tls-auth-clients no"]
    with run_redis_server(directory, *tls_config, f"requirepass {PASSWORD}"):
        yield port, directory / "cert.pem"


@pytest.mark.parametrize(
    ("address", "expected_error"),
    [("127.0.0.1:{port}/0", "self-signed"), ("localhost:{port}/0?ssl_ca_certs={certificate}", "Hostname mismatch")],
)
def test_untrusted_or_misnamed_certificate_is_rejected(tls_server, address, expected_error):
    port, certificate = tls_server
    with open_queues(f"rediss://{USERINFO}@{address.format(port=port, certificate=certificate)}") as broker:
        with pytest.raises(REDIS_OUTAGES, match=expected_error):
            broker.celery.send_task("lookalike:extract", queue="lookalike:extract")
        with pytest.raises(REDIS_OUTAGES, match=expected_error), broker.celery.connection_for_read() as connection:
            connection.channel()
        with pytest.raises(REDIS_OUTAGES, match=expected_error):
            broker.redis.ping()


def test_private_ca_is_trusted_when_the_url_names_it(tls_server):
    port, certificate = tls_server
    url = f"rediss://{USERINFO}@127.0.0.1:{port}/2?ssl_ca_certs={certificate}"
    assert_task_is_published(url)
    assert_worker_consumes(url)


@pytest.mark.parametrize("option", ["ssl_cert_reqs=none", "ssl_cert_reqs=optional", "ssl_check_hostname=false"])
def test_verification_cannot_be_disabled(option):
    with pytest.raises(SetupError, match="ssl_ca_certs"):
        Broker(create_settings(f"rediss://127.0.0.1:{find_free_port()}/0?{option}"))


def test_unix_socket_url_works():
    # A socket path is limited to 107 bytes, which `tmp_path` may exceed.
    with tempfile.TemporaryDirectory(suffix=" a") as directory:
        url = f"unix://{USERINFO}@{quote(directory)}/redis.sock?db=3"
        with run_redis_server(Path(directory), "unixsocket redis.sock", f"requirepass {PASSWORD}"):
            assert_task_is_published(url)
            assert_worker_consumes(url)


def test_query_parameters_select_the_same_database_for_celery(settings):
    assert_task_is_published(settings.get_secret("redis_url").removesuffix("/0") + "?db=5")


def test_celery_variables_have_no_effect(settings, monkeypatch):
    url = settings.get_secret("redis_url")
    other_url = url.removesuffix("/0") + "/7"
    env = {f"CELERY_{name}": other_url for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL")}
    env |= dict.fromkeys(
        ["CELERY_RESULT_BACKEND", "CELERY_LOADER", "CELERY_CONFIG_MODULE", "DJANGO_SETTINGS_MODULE"], "absent"
    )
    assert_worker_consumes(url, **env)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert_task_is_published(url)
