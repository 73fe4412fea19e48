"""The MongoDB and Redis servers that the launcher manages."""

import stat
from urllib.parse import urlsplit

import psutil
import pytest
from pydantic import SecretStr
from pymongo import MongoClient
from pymongo.errors import OperationFailure
from redis import AuthenticationError, Redis
from redis.exceptions import NoPermissionError

from lookalike.errors import SetupError
from lookalike.launcher.data_directory import DataDirectory
from lookalike.launcher.databases import check_external_databases, open_databases
from lookalike.launcher.ports import find_free_port
from lookalike.launcher.process_group import list_processes
from lookalike.settings import Settings


def get_port(url):
    return urlsplit(url.get_secret_value()).port


def test_databases_listen_only_on_loopback(databases):
    processes = list_processes(DataDirectory(databases.data))
    sockets = [connection for process in processes.values() for connection in process.net_connections("all")]
    listen_addresses = {connection.laddr for connection in sockets if connection.status == psutil.CONN_LISTEN}
    assert listen_addresses == {("127.0.0.1", get_port(url)) for url in (databases.mongodb_url, databases.redis_url)}


def test_databases_reject_unauthenticated_clients(databases):
    with MongoClient("127.0.0.1", get_port(databases.mongodb_url), directConnection=True) as mongodb:
        with pytest.raises(OperationFailure, match="requires authentication"):
            mongodb.lookalike.images.find_one()
        with pytest.raises(OperationFailure, match="requires authentication"):
            mongodb.admin.command("createUser", "second", pwd="second", roles=["root"])
    with Redis("127.0.0.1", get_port(databases.redis_url)) as redis, pytest.raises(AuthenticationError):
        redis.get("anything")


def test_credential_files_have_owner_only_permissions(databases):
    data_directory = DataDirectory(databases.data)
    for path in [
        *data_directory.secrets.iterdir(),
        data_directory.inbox_url,
        data_directory.connections,
        data_directory.run / "redis.conf",
    ]:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600, path


def test_redis_enables_aof_and_disables_eviction(databases):
    with Redis.from_url(databases.get_secret("redis_url"), decode_responses=True) as redis:
        config = redis.config_get("appendonly", "maxmemory-policy")
    assert config == {"appendonly": "yes", "maxmemory-policy": "noeviction"}


def test_producer_acl_permits_only_inbox_and_dead_letter_streams(databases, settings):
    with Redis.from_url(DataDirectory(databases.data).inbox_url.read_text()) as producer:
        assert producer.xadd("lookalike:inbox", {"op": "delete"})
        assert producer.xrange("lookalike:inbox:dead") == []
        assert producer.xtrim("lookalike:inbox:dead", maxlen=0) == 0
        for command in [
            "XADD lookalike:other * a b",
            "LPUSH lookalike:search task",
            "GET lookalike:inbox",
            "DEL lookalike:inbox",
            "XTRIM lookalike:inbox MAXLEN 0",
            "XGROUP DESTROY lookalike:inbox ingest",
            "KEYS *",
            "FLUSHALL",
        ]:
            with pytest.raises(NoPermissionError):
                producer.execute_command(*command.split())


def test_open_databases_reuses_running_servers_without_stopping_them(databases):
    original_processes = list_processes(DataDirectory(databases.data))
    with open_databases(Settings(data=databases.data)) as connected_settings:
        assert (connected_settings.mongodb_url, connected_settings.redis_url) == (
            databases.mongodb_url,
            databases.redis_url,
        )
    assert list_processes(DataDirectory(databases.data)) == original_processes


def test_open_databases_starts_only_servers_without_configured_url(databases, tmp_path):
    with open_databases(Settings(data=tmp_path, mongodb_url=databases.mongodb_url)) as connected_settings:
        assert connected_settings.mongodb_url == databases.mongodb_url
        assert set(list_processes(DataDirectory(tmp_path))) == {"databases-supervisor", "redis"}
    assert list_processes(DataDirectory(tmp_path)) == {}


def test_data_persists_after_directory_rename_and_mongodb_port_change(tmp_path):
    with open_databases(Settings(data=tmp_path / "old")) as original_settings:
        with MongoClient(original_settings.get_secret("mongodb_url")) as mongodb:
            mongodb.notes.notes.insert_one({"_id": "persisted"})
        with Redis.from_url(original_settings.get_secret("redis_url")) as redis:
            redis.set("note", "persisted")
    moved_directory = (tmp_path / "old").rename(tmp_path / "100% ;my #images' 写真")
    (moved_directory / "run/mongodb.port").write_text(str(find_free_port()))
    with open_databases(Settings(data=moved_directory)) as reopened_settings:
        assert reopened_settings.redis_url == original_settings.redis_url
        with MongoClient(reopened_settings.get_secret("mongodb_url")) as mongodb:
            assert mongodb.notes.notes.delete_one({"_id": "persisted"}).deleted_count == 1
        with Redis.from_url(reopened_settings.get_secret("redis_url")) as redis:
            assert redis.get("note") == b"persisted"


def test_external_database_check_rejects_invalid_password_without_revealing_it(databases):
    check_external_databases(databases)
    for name in ("mongodb_url", "redis_url"):
        invalid_url = getattr(databases, name).get_secret_value().replace("@", "-wrong@")
        with pytest.raises(SetupError, match=f"LOOKALIKE_{name.upper()}") as exception_info:
            check_external_databases(databases.model_copy(update={name: SecretStr(invalid_url)}))
        assert "-wrong" not in str(exception_info.value)
