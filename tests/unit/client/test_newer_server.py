"""Responses from a newer server, with enumeration values and fields that this version does not know."""

import httpx
import pytest
from typer.testing import CliRunner

from lookalike import Client
from lookalike.cli.main import app
from lookalike.models import Job
from tests.support.recording_proxy import run_recording_proxy

TIMESTAMP = "2030-01-01T00:00:00Z"
COLLECTION = {"name": "c", "descriptors": ["depth"], "model": "future", "methods": ["depth"], "detail": "ultra"}
COLLECTION |= {"generation": 1, "reindexing": False, "counts": {"paused": 1}, "new_field": 1}
JOB = {"id": "j", "collection": "c", "kind": "scan", "status": "finished", "counts": {}, "errors": []}
JOB |= {"created_at": TIMESTAMP}
IMAGE = {"id": "a", "status": "archived", "updated_at": TIMESTAMP, "metadata": {}}
WEBHOOK = {"id": "w", "url": "https://shop.example/", "events": ["image.moved"]}


@pytest.fixture
def proxy():
    with run_recording_proxy() as proxy:
        yield proxy


@pytest.mark.parametrize(
    ("arguments", "response", "expected_words"),
    [
        ("collections", {"collections": [COLLECTION]}, {"depth", "future", "ultra"}),
        ("job j --wait", JOB, {"(scan,"}),
        ("images show c a", IMAGE, {"archived"}),
        ("webhooks", {"webhooks": [WEBHOOK]}, {"image.moved"}),
    ],
)
def test_commands_print_unknown_enumeration_values(proxy, arguments, response, expected_words):
    proxy.intercept = lambda *_: httpx.Response(200, json=response)
    result = CliRunner().invoke(app, arguments, env={"LOOKALIKE_URL": proxy.url}, catch_exceptions=False)
    assert result.exit_code == 0
    assert expected_words <= set(result.stdout.split())


def test_wait_polls_unknown_job_status_until_job_has_finish_time(proxy):
    proxy.intercept = lambda *_: httpx.Response(200, json=JOB)
    paused_job = Job(**JOB).model_copy(update={"status": "paused"})
    canceled_job = Job(**JOB, finished_at=TIMESTAMP).model_copy(update={"status": "canceled"})
    with Client(proxy.url, "key") as client:
        assert client.wait(paused_job, timeout_s=5).status == "finished"
        assert client.wait(canceled_job, timeout_s=5).status == "canceled"
