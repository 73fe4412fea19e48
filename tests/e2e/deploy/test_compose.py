"""The Dockerfile and the Compose configuration, tested without a Docker daemon."""

import json
import os
import subprocess
import sys
import tomllib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from dockerfile_parse import DockerfileParser
from pydantic import SecretStr

from lookalike import Client
from lookalike.descriptors.registry import create_generation
from lookalike.domain.milvus_address import MilvusAddress
from lookalike.encoders.loader import prepare_model
from lookalike.launcher.conda import REDIS_PACKAGE
from lookalike.launcher.databases import PRODUCER_ACL_RULES
from lookalike.launcher.health import list_local_services
from lookalike.launcher.polling import wait_until
from lookalike.launcher.ports import find_free_port
from lookalike.models import CollectionOptions
from lookalike.settings import Settings
from tests.support.milvus_server import MilvusServer

SERVICES = {"gateway", "ingest", "extract", "query", "feedback", "watch"}
MILVUS_FILE = "deploy/compose.milvus.yml"


@pytest.fixture
def dockerfile(pytestconfig):
    with (pytestconfig.rootpath / "deploy/Dockerfile").open("rb") as file:
        yield DockerfileParser(fileobj=file)


def get_prefetch_arguments(dockerfile):
    """Return the arguments with which `dockerfile` runs the model prefetch."""
    return dockerfile.content.partition("lookalike.launcher.prefetch")[2].splitlines()[0].split()


def get_last_instruction(dockerfile, instruction):
    """Return the argument of the last `instruction` in `dockerfile`."""
    return [line["value"] for line in dockerfile.structure if line["instruction"] == instruction][-1]


def get_published_ports(project):
    return {name: service["ports"] for name, service in project["services"].items() if service.get("ports")}


def test_compose_publishes_only_gateway_on_loopback(compose):
    project = compose()
    assert set(project["services"]) == SERVICES | {"mongodb", "redis"}
    assert {name: port["host_ip"] for name, (port,) in get_published_ports(project).items()} == {"gateway": "127.0.0.1"}


def test_proxy_override_publishes_only_proxy(compose):
    assert set(get_published_ports(compose("deploy/compose.proxy.yml"))) == {"proxy"}


def test_milvus_override_is_reachable_only_from_query_service(compose, compose_secrets):
    with pytest.raises(subprocess.CalledProcessError) as exception_info:
        compose(MILVUS_FILE)
    assert "MILVUS_PASSWORD" in exception_info.value.stderr
    project = compose(MILVUS_FILE, env=compose_secrets | {"MILVUS_PASSWORD": "m1lvus"})
    services = project["services"]
    assert set(get_published_ports(project)) == {"gateway"}
    assert {name for name, service in services.items() if "m1lvus" in json.dumps(service)} == {"query", "milvus"}
    assert "m1lvus" not in json.dumps([services["milvus"]["command"], services["milvus"]["healthcheck"]])
    (network,) = services["milvus"]["networks"]
    assert {name for name, service in services.items() if network in service.get("networks", ())} == {"query", "milvus"}
    assert set(services["query"]["networks"]) > set(services["mongodb"]["networks"])
    assert MilvusAddress.from_url(services["query"]["environment"]["LOOKALIKE_MILVUS_URL"]) == MilvusAddress(
        "http://milvus:19530", "", "root:m1lvus"
    )


def test_compose_requires_every_secret(compose, compose_secrets):
    for missing_name in compose_secrets:
        with pytest.raises(subprocess.CalledProcessError) as exception_info:
            compose(env=compose_secrets | {missing_name: ""})
        assert missing_name in exception_info.value.stderr


def test_compose_omits_secrets_from_command_lines(compose, compose_secrets):
    for service in compose()["services"].values():
        commands = json.dumps([service.get(part) for part in ("entrypoint", "command", "healthcheck")])
        assert not [name for name, secret in compose_secrets.items() if secret in commands]


def test_compose_mounts_volume_at_each_data_directory(compose, dockerfile):
    services = compose()["services"]
    mount_paths = {name: {volume["target"] for volume in service["volumes"]} for name, service in services.items()}
    assert all(dockerfile.envs["LOOKALIKE_DATA"] in mount_paths[name] for name in SERVICES)
    assert (mount_paths["mongodb"], mount_paths["redis"]) == ({"/data/db"}, {"/data"})


def test_compose_producer_acl_matches_launcher(compose):
    assert compose()["configs"]["redis"]["content"].strip().endswith(f" {PRODUCER_ACL_RULES}")


def test_compose_disables_redis_rdb_preamble(compose):
    assert "aof-use-rdb-preamble no" in compose()["configs"]["redis"]["content"].splitlines()


def test_compose_enables_glibc_rseq_for_mongodb(compose):
    assert compose()["services"]["mongodb"]["environment"]["GLIBC_TUNABLES"] == "glibc.pthread.rseq=1"


@pytest.mark.parametrize(
    ("admin_key", "api_key", "expected"),
    [("custom", "", "custom"), ("custom", "lk_client", "custom"), ("", "custom", "custom"), ("", "lk_client", None)],
)
def test_compose_never_uses_client_key_as_admin_key(
    compose, compose_secrets, monkeypatch, admin_key, api_key, expected
):
    project = compose(env=compose_secrets | {"LOOKALIKE_ADMIN_KEY": admin_key, "LOOKALIKE_API_KEY": api_key})
    for name, value in project["services"]["gateway"]["environment"].items():
        monkeypatch.setenv(name, value)
    assert Settings().get_admin_key() == (expected and SecretStr(expected))


def test_dockerfile_uses_project_python_version_and_non_root_user(dockerfile, pytestconfig):
    version = (pytestconfig.rootpath / ".python-version").read_text().strip()
    assert set(dockerfile.parent_images) == {f"python:{version}-slim"}
    assert int(get_last_instruction(dockerfile, "USER")) > 0


def test_dockerfile_installs_every_extra(dockerfile, pytestconfig):
    extras = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert f"/source[{','.join(extras)}]" in dockerfile.content


@contextmanager
def run_container_command(command, env, log_path):
    """Run `command` as a local process instead of a container, until the context exits."""
    with log_path.open("w") as output, subprocess.Popen(command, env=env, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.parametrize("override_files", [[], pytest.param([MILVUS_FILE], marks=pytest.mark.soak)], ids=str)
def test_container_commands_and_environments_start_all_services(
    compose, compose_secrets, dockerfile, settings, program, photos, tmp_path, override_files
):
    """Only hosts, ports and directories differ from Docker. Redis uses the configuration in the Compose file."""
    project = compose(*override_files, env=compose_secrets | {"MILVUS_PASSWORD": "m1lvus"})
    port, redis_port, milvus_server = find_free_port(), find_free_port(), MilvusServer(tmp_path)
    (config_path := tmp_path / "redis.conf").write_text(project["configs"]["redis"]["content"])
    redis_command = [
        program(REDIS_PACKAGE, "redis-server"),
        config_path,
        "--bind",
        "127.0.0.1",
        "--port",
        str(redis_port),
        "--dir",
        tmp_path,
    ]
    local_overrides = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "LOOKALIKE_HOST": "127.0.0.1",
        "LOOKALIKE_PORT": str(port),
        "LOOKALIKE_DATA": str(settings.data),
        "LOOKALIKE_CACHE": str(settings.cache),
        "LOOKALIKE_MONGODB_DATABASE": settings.mongodb_database,
    }
    for model_id in create_generation(CollectionOptions()).models:
        assert model_id in get_prefetch_arguments(dockerfile)
        prepare_model(settings, model_id)
    health_command = json.loads(get_last_instruction(dockerfile, "HEALTHCHECK").partition("CMD")[2])

    def build_service_environment(name):
        """Return the container environment of the service `name`, with local hosts, ports and directories."""
        env = dockerfile.envs | project["services"][name]["environment"] | local_overrides
        env["LOOKALIKE_REDIS_URL"] = env["LOOKALIKE_REDIS_URL"].replace("@redis:6379", f"@127.0.0.1:{redis_port}")
        if url := env.get("LOOKALIKE_MILVUS_URL"):
            env["LOOKALIKE_MILVUS_URL"] = url.replace("@milvus:19530", f"@127.0.0.1:{milvus_server.port}")
        assert "@mongodb:27017" in env["LOOKALIKE_MONGODB_URL"]
        return env | {"LOOKALIKE_MONGODB_URL": settings.get_secret("mongodb_url")}

    local_settings = settings.model_copy(
        update={"redis_url": SecretStr(build_service_environment("query")["LOOKALIKE_REDIS_URL"])}
    )
    with run_container_command(redis_command, {}, tmp_path / "redis.log"), ExitStack() as exit_stack:
        assert (
            subprocess.run(health_command, env=build_service_environment("query"), capture_output=True).returncode == 1
        )
        if override_files:
            exit_stack.enter_context(milvus_server)
        processes = []
        for name in SERVICES:
            command = json.loads(get_last_instruction(dockerfile, "ENTRYPOINT")) + project["services"][name]["command"]
            processes.append(
                exit_stack.enter_context(
                    run_container_command(command, build_service_environment(name), tmp_path / f"{name}.log")
                )
            )

        def have_services_started():
            assert all(process.poll() is None for process in processes), f"A service exited. See {tmp_path}."
            return list_local_services(local_settings) == SERVICES

        wait_until(have_services_started, f"A service did not start. See {tmp_path}.")
        assert subprocess.run(health_command, env=build_service_environment("query")).returncode == 0

        with Client(f"http://127.0.0.1:{port}", compose_secrets["LOOKALIKE_API_KEY"]) as client:
            client.add("photos", {name: photos[name] for name in ("motorcycle_left", "motorcycle_right", "coffee")})
            matches = client.search("photos", photos["motorcycle_left"], positive=["motorcycle_left"])
            assert matches[0].id == "motorcycle_right"
        assert bool(list(milvus_server.data_directory.rglob("lookalike_*"))) == bool(override_files)
