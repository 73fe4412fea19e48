"""One Redis database serves one catalog."""

from contextlib import closing

import pytest
from pydantic import SecretStr

from lookalike.errors import SetupError
from lookalike.launcher.polling import wait_until
from lookalike.launcher.ports import find_free_port
from lookalike.launcher.startup import claim_redis
from lookalike.messaging import heartbeat
from lookalike.messaging.connection import create_redis_client
from lookalike.messaging.ownership import OWNER_KEY
from lookalike.models import Worker
from lookalike.storage.backups import create_backup, restore_backup
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.factory import open_file_store
from lookalike.storage.identity import load_identity
from tests.support.services import get_startup_error, run_service


@pytest.fixture
def redis(settings):
    with create_redis_client(settings) as client:
        yield client


def derive_settings(settings, suffix="other", **overrides):
    return settings.model_copy(update={"mongodb_database": f"{settings.mongodb_database}-{suffix}", **overrides})


def get_owner_id(redis):
    return redis.get(OWNER_KEY).decode().split()[0]


def send_heartbeat(redis, ttl_ms):
    redis.hsetex(heartbeat.KEY, "host:1", Worker(service="ingest", name="host:1").model_dump_json(), px=ttl_ms)


@pytest.mark.parametrize("command", ["up", "serve gateway", "serve ingest", "serve extract", "serve query"])
def test_second_catalog_is_refused_at_start(settings, redis, command):
    claim_redis(settings)
    redis.xadd("lookalike:inbox", {"op": "delete", "collection": "shop", "id": "a"})
    second = derive_settings(settings, port=find_free_port(), api_key=SecretStr("secret"), model_folder=settings.data)
    error = get_startup_error(second, *command.split())
    assert f"LOOKALIKE_REDIS_TAKEOVER_FROM={load_identity(settings).id}" in error
    assert redis.xlen("lookalike:inbox") == 1
    assert get_owner_id(redis) == load_identity(settings).id


def test_restart_and_another_database_number_are_accepted(settings, redis):
    claim_redis(settings)
    send_heartbeat(redis, 60_000)
    claim_redis(settings)
    claim_redis(
        derive_settings(settings, redis_url=SecretStr(settings.get_secret("redis_url").removesuffix("0") + "1"))
    )
    assert get_owner_id(redis) == load_identity(settings).id


def test_takeover_needs_the_owners_id_and_waits_for_its_heartbeats(settings, redis, monkeypatch):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_TTL_S", 0.5)
    claim_redis(settings)
    with pytest.raises(SetupError, match="belongs to another catalog"):
        claim_redis(derive_settings(settings, redis_takeover_from="yes"))
    successor = derive_settings(settings, redis_takeover_from=load_identity(settings).id)
    send_heartbeat(redis, 60_000)
    with pytest.raises(SetupError, match="first stop the other stack"):
        claim_redis(successor)
    send_heartbeat(redis, 500)
    claim_redis(successor)
    assert get_owner_id(redis) == load_identity(successor).id
    with pytest.raises(SetupError, match="belongs to another catalog"):
        claim_redis(settings)


def test_restored_catalog_takes_over_only_from_a_stopped_stack(settings, redis, tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_TTL_S", 0)
    claim_redis(settings)
    with closing(Catalog(settings)) as catalog:
        create_backup(catalog, open_file_store(settings), tmp_path / "backup", lambda *_: None)
    for suffix in ("first", "second"):
        restored = derive_settings(settings, suffix)
        with closing(Catalog(restored)) as catalog:
            restore_backup(catalog, open_file_store(restored), tmp_path / "backup", lambda *_: None)
        send_heartbeat(redis, 60_000)
        with pytest.raises(SetupError, match="first stop the other stack"):
            claim_redis(restored)
        redis.delete(heartbeat.KEY)
        claim_redis(restored)
        assert get_owner_id(redis) == load_identity(restored).id


@pytest.mark.parametrize("service", ["gateway", "ingest"])
def test_service_reclaims_an_emptied_redis_and_exits_if_it_lost_the_claim(settings, redis, service):
    settings = settings.model_copy(update={"port": find_free_port(), "api_key": SecretStr("secret")})
    with run_service(service, settings) as process:
        redis.flushall()
        wait_until(lambda: redis.exists(OWNER_KEY), "The claim was not renewed.", 30)
        assert get_owner_id(redis) == load_identity(settings).id
        redis.set(OWNER_KEY, "other-id other-lineage")
        process.wait(60)
    assert get_owner_id(redis) == "other-id"
