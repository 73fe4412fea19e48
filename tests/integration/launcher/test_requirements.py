"""Startup errors for unsupported platforms and database servers."""

import sys
from importlib import import_module

import pytest
from pydantic import SecretStr
from pymongo import MongoClient

from lookalike.cli.commands.server import run_service
from lookalike.errors import SetupError
from lookalike.launcher.databases import open_databases
from lookalike.launcher.ports import find_free_port
from lookalike.launcher.stack import run_stack
from lookalike.launcher.startup import claim_redis, wait_for_redis
from lookalike.settings import Settings
from tests.support.redis_server import run_redis_server
from tests.support.services import get_startup_error


@pytest.fixture(scope="module")
def redis_7_url(tmp_path_factory):
    port = find_free_port()
    with run_redis_server(tmp_path_factory.mktemp("redis-7"), f"port {port}", package="redis-server=7"):
        yield SecretStr(f"redis://127.0.0.1:{port}/0")


@pytest.mark.parametrize("command", ["up", "serve gateway", "serve ingest", "serve feedback"])
def test_startup_rejects_redis_7(settings, redis_7_url, command):
    settings = settings.model_copy(
        update={"redis_url": redis_7_url, "port": find_free_port(), "api_key": SecretStr("a")}
    )
    assert "requires Redis 8" in get_startup_error(settings, *command.split())


def test_wait_for_redis_rejects_user_without_channel_access(tmp_path):
    port = find_free_port()
    with (
        run_redis_server(tmp_path, f"port {port}", "user app on >secret ~* +@all"),
        pytest.raises(SetupError, match="&lookalike:"),
    ):
        wait_for_redis(Settings(redis_url=SecretStr(f"redis://app:secret@127.0.0.1:{port}/0")))


def test_claim_redis_without_wait_returns_during_outage(settings):
    assert claim_redis(
        settings.model_copy(update={"redis_url": SecretStr(f"redis://127.0.0.1:{find_free_port()}")}), wait=False
    )


def test_startup_rejects_macos_before_creating_data_directory(tmp_path, monkeypatch):
    settings = Settings(data=tmp_path / "data")
    entry_points = [import_module(f"lookalike_{name}.__main__").main for name in ("gateway", "ingest", "feedback")]
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SetupError, match="requires Linux"), run_stack(settings):
        pass
    with pytest.raises(SetupError, match="requires Linux"):
        run_service("query")
    for main in entry_points:
        with pytest.raises(SystemExit, match="requires Linux"):
            main()
    assert not settings.data.exists()


def test_mongodb_disables_per_cpu_caches_despite_glibc_tunables(tmp_path, monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.pthread.rseq=0")
    with (
        open_databases(Settings(data=tmp_path)) as connected_settings,
        MongoClient(connected_settings.get_secret("mongodb_url")) as client,
    ):
        assert client.admin.command("serverStatus", tcmalloc=1)["tcmalloc"]["usingPerCPUCaches"] is False
