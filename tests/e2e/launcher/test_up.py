"""`lookalike up`: processes, secrets, startup errors and crash recovery."""

import os
import re
import signal
import socket
import subprocess

import httpx
import psutil
import pytest

from lookalike.launcher.polling import wait_until
from lookalike.launcher.ports import find_free_port
from lookalike.settings import Settings
from tests.support.stack import LOOKALIKE

CLIENT_KEY = "lk_" + "k" * 43
SERVICES = {"gateway", "ingest", "extract", "query", "feedback", "watch"}


def run_failing_command(*args, **env):
    """Run `lookalike` with `args`, assert that it fails without a traceback, and return its standard error."""
    result = subprocess.run(
        [LOOKALIKE, *map(str, args)], env=os.environ | env, capture_output=True, text=True, timeout=60
    )
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def test_up_runs_each_service_in_separate_process(stack):
    assert set(stack.pids) == SERVICES | {"mongodb", "redis", "databases-supervisor", "services-supervisor"}


def test_up_omits_secrets_from_output_logs_and_command_lines(stack):
    outputs = [stack.output, *(log.read_text() for log in stack.directory.logs.iterdir())]
    outputs += [" ".join(process.cmdline()) for process in stack.list_all_processes()]
    for secret in [stack.key, *(path.read_text() for path in stack.directory.secrets.iterdir())]:
        assert secret not in "\n".join(outputs)


def test_up_prints_valid_sign_in_link(stack):
    (code,) = re.findall(rf"{stack.url}/#code=(\S+)", stack.output)
    assert httpx.post(f"{stack.url}/sign-in", json={"code": code}, trust_env=False).status_code == 201


def test_up_rejects_locked_data_directory_without_affecting_running_stack(stack):
    original_pids = stack.pids
    assert "is in use by another" in run_failing_command("up", "--data", stack.data, "--port", find_free_port())
    assert (stack.pids, stack.directory.url.read_text()) == (original_pids, stack.url)


def test_up_reports_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", port := find_free_port())):
        assert f"Port {port} on 127.0.0.1 cannot be used" in run_failing_command(
            "up", "--data", tmp_path, "--port", port
        )


def test_up_rejects_regular_file_as_data_directory(tmp_path):
    (tmp_path / "file").touch()
    assert "file cannot be used" in run_failing_command("up", "--data", tmp_path / "file")


@pytest.mark.parametrize(
    ("name", "value"),
    [("LOOKALIKE_MAX_BATCH", "many"), ("LOOKALIKE_REDIS_URL", "localhost"), ("LOOKALIKE_MONGODB_URL", "http://db")],
)
def test_up_reports_variable_name_of_invalid_setting(tmp_path, name, value):
    assert name in run_failing_command("up", "--data", tmp_path, "--port", find_free_port(), **{name: value})


def test_serve_reports_missing_database_url():
    assert "LOOKALIKE_REDIS_URL is not set" in run_failing_command("serve", "query")


def test_second_stack_starts_without_model_and_recovers_from_sigkill(stack, start_stack, photos, tmp_path):
    """The scenarios share one test, because each stack takes seconds to start."""
    (tmp_path / "programs").symlink_to(stack.settings.cache / "programs")
    second_stack = start_stack("--extract", 3, "--query", 2, LOOKALIKE_CACHE=tmp_path, LOOKALIKE_MODEL_FOLDER=tmp_path)
    assert "starting without the model" in second_stack.output
    assert "query-2" in second_stack.pids
    wait_until(lambda: len(psutil.Process(second_stack.pids["extract"]).children()) >= 3, "Too few extract processes.")
    assert (
        second_stack.index_images(
            "plain", {"cup": photos["coffee"], "cat": photos["chelsea"]}, descriptors=["wavelet"]
        )["ready"]
        == 2
    )
    assert stack.http.get("/v1/collections/plain").status_code == 404
    admin_key, inbox_url = second_stack.key, second_stack.directory.inbox_url.read_text()

    # Suspended supervisors cannot shut down, so the next launcher finds every process orphaned.
    orphans = second_stack.list_all_processes()
    for name in ("databases-supervisor", "services-supervisor"):
        psutil.Process(second_stack.pids[name]).suspend()
    second_stack.stop(signal.SIGKILL)
    second_stack.start()
    assert not set(orphans) & set(second_stack.list_all_processes())
    assert not [process for process in orphans if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]
    assert (second_stack.key, second_stack.directory.inbox_url.read_text()) == (admin_key, inbox_url)
    results = second_stack.http.post("/v1/collections/plain/search", json={"id": "cup"}).json()["results"]
    assert [match["id"] for match in results] == ["cat"]

    second_stack.stop(signal.SIGKILL)
    wait_until(lambda: not second_stack.list_all_processes(), "Processes outlived their launcher.")


def test_missing_clip_affects_only_collections_that_use_it(stack, start_stack, photos, tmp_path):
    (tmp_path / "programs").symlink_to(stack.settings.cache / "programs")
    (tmp_path / "model").mkdir()
    for directory in stack.settings.cache.glob("model/dinov2-small-*"):
        (tmp_path / "model" / directory.name).symlink_to(directory)
    offline_stack = start_stack("--extract", 1, LOOKALIKE_CACHE=tmp_path, LOOKALIKE_MODEL_FOLDER=tmp_path)
    assert "`clip` is not available" in offline_stack.output
    http = offline_stack.http
    http.put("/v1/collections/new", json={}).raise_for_status()
    http.put("/v1/collections/new/images/cup", content=photos["coffee"]).raise_for_status()

    images = {"cup": photos["coffee"], "cat": photos["chelsea"]}
    assert offline_stack.index_images("old", images, descriptors=["regions", "sectors", "wavelet"])["ready"] == 2
    response = http.post("/v1/collections/old/search", files={"file": photos["coffee"]})
    assert response.json()["results"][0]["id"] == "cup"
    response = http.post("/v1/collections/new/search", json={"text": "a cup"})
    assert "LOOKALIKE_MODEL_FOLDER/clip" in response.json()["detail"]
    assert http.get("/v1/collections/new").json()["counts"] == {"queued": 1, "ready": 0, "failed": 0}

    http.post("/v1/collections/old/reindex", json={"model": "clip"}).raise_for_status()
    assert offline_stack.index_images("old", {"rocket": photos["rocket"]})["ready"] == 3
    assert http.get("/v1/collections/old").json()["reindexing"]


def test_up_ignores_exported_client_key(start_stack):
    stack = start_stack("--extract", 1, LOOKALIKE_API_KEY=CLIENT_KEY)
    assert stack.http.get("/v1/keys", headers={"Authorization": f"Bearer {CLIENT_KEY}"}).status_code == 401
    assert stack.http.get("/v1/keys").status_code == 200
    # If this stack's admin key is exported for a client, it does not become the admin key of another stack.
    assert Settings(api_key=stack.key).get_admin_key() is None
