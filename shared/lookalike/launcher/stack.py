"""Runs the databases and the services on one data directory: the implementation of `lookalike up`."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import get_args

import httpx
from pydantic import SecretStr
from redis import RedisError

from lookalike.errors import SetupError
from lookalike.launcher.data_directory import DataDirectory, load_or_create_secret, write_private_file
from lookalike.launcher.databases import check_external_databases, run_databases
from lookalike.launcher.polling import wait_until
from lookalike.launcher.ports import build_local_url, require_port
from lookalike.launcher.process_group import ProcessGroup, build_module_command, build_service_command
from lookalike.launcher.startup import check_milvus_settings, claim_redis, require_linux, wait_for_redis
from lookalike.messaging.compaction import is_rewrite_running, start_rewrite
from lookalike.messaging.connection import create_redis_client
from lookalike.settings import ADMIN_KEY_PREFIX, Service, Settings

STARTUP_NOTICE_INTERVAL_S = 60
SHUTDOWN_REWRITE_TIMEOUT_S = 10


@contextmanager
def run_stack(settings: Settings, query_replicas: int = 1, watch_replicas: int = 1) -> Iterator[Settings]:
    """Run the stack, and once it is ready yield `settings` with the gateway URL, admin key and database URLs set."""
    require_linux()
    check_milvus_settings(settings)
    data_directory = DataDirectory(settings.data)
    with ExitStack() as exit_stack:
        if not exit_stack.enter_context(data_directory.acquire_ownership()):
            raise SetupError(
                f"The data directory {data_directory.root} is in use by another `lookalike up`, a backup or a restore. "
                "Stop that process, or choose another directory with --data or LOOKALIKE_DATA."
            )
        require_port(settings.host, settings.port)
        check_external_databases(settings)
        if settings.redis_url:
            wait_for_redis(settings)
        url = build_local_url(settings.host, settings.port)
        admin_key = _select_admin_key(settings, data_directory)
        settings = settings.model_copy(
            update={"data": data_directory.root, "url": url, "api_key": admin_key, "admin_key": admin_key}
        )
        with _prefetch_models(settings):
            settings = exit_stack.enter_context(run_databases(settings, data_directory))
        claim_redis(settings)
        exit_stack.callback(_compact_redis, settings)
        exit_stack.enter_context(
            ProcessGroup(
                "services",
                data_directory,
                _build_service_commands({"query": query_replicas, "watch": watch_replicas}),
                build_environment(settings),
                stop_timeout_s=5,
            )
        )
        write_private_file(data_directory.url, url)
        _wait_until_ready(url, data_directory)
        yield settings


def _select_admin_key(settings: Settings, data_directory: DataDirectory) -> SecretStr:
    """Return the admin key in `settings`, or else the key stored in `data_directory`, generated on first use."""
    if configured_key := settings.get_admin_key():
        return configured_key
    stored_key = SecretStr(load_or_create_secret(data_directory.admin_key, ADMIN_KEY_PREFIX))
    if settings.api_key and settings.api_key != stored_key:
        print(f"LOOKALIKE_API_KEY is a client key, so the admin key is in {data_directory.admin_key}.", file=sys.stderr)
    return stored_key


def _compact_redis(settings: Settings) -> None:
    """Rewrite the append-only file at shutdown, since no service does so while the stack is stopped."""
    try:
        with create_redis_client(settings) as redis:

            def wait_for_rewrite() -> None:
                wait_until(lambda: not is_rewrite_running(redis), "Timed out.", SHUTDOWN_REWRITE_TIMEOUT_S)

            wait_for_rewrite()
            start_rewrite(redis)
            wait_for_rewrite()
    except (RedisError, SetupError) as error:
        print(f"Warning: Redis's append-only file was not rewritten: {error}", file=sys.stderr)


def _build_service_commands(replica_counts: dict[str, int]) -> dict[str, list[str]]:
    """Return the command of each service by program name. Additional replicas are `query-2`, `query-3` and so on."""
    return {
        service if number == 1 else f"{service}-{number}": build_service_command(service)
        for service in get_args(Service.__value__)
        for number in range(1, replica_counts.get(service, 1) + 1)
    }


@contextmanager
def _prefetch_models(settings: Settings) -> Iterator[None]:
    """Prepare the default models in a subprocess while the block runs. On exit, wait for it and warn if it failed."""
    with subprocess.Popen(
        build_module_command("lookalike.launcher.prefetch"), env=build_environment(settings)
    ) as process:
        try:
            yield
            process.wait()
        finally:
            process.kill()
    if process.returncode:
        print(
            "Warning: starting without the models reported above. Collections that do not use them work. In the "
            "others, new images stay queued, and searches that run a missing model fail. The services retry at least "
            "every 5 minutes; restart them if you change a setting.",
            file=sys.stderr,
        )


def _wait_until_ready(url: str, data_directory: DataDirectory) -> None:
    """Poll `/readyz` until it succeeds. There is no timeout, because loading a large index can take minutes."""
    next_notice_time = time.monotonic() + STARTUP_NOTICE_INTERVAL_S
    with httpx.Client(trust_env=False) as http_client:
        while True:
            with suppress(httpx.TransportError):
                if http_client.get(f"{url}/readyz").is_success:
                    return
            if time.monotonic() > next_notice_time:
                print(f"Still waiting for the services. Their logs are in {data_directory.logs}", file=sys.stderr)
                next_notice_time += STARTUP_NOTICE_INTERVAL_S
            time.sleep(0.2)


def create_sign_in_link(settings: Settings) -> str:
    """Return a single-use sign-in URL for the page, so that the API key is never printed."""
    headers = {"Authorization": f"Bearer {settings.get_secret('api_key')}"}
    response = httpx.post(f"{settings.url}/v1/sign-in-codes", headers=headers, timeout=30, trust_env=False)
    return f"{settings.url}/#code={response.raise_for_status().json()['code']}"


def build_environment(settings: Settings) -> dict[str, str]:
    """Return this process's environment with `settings` as `LOOKALIKE_*` variables. Paths are made absolute."""
    variables = {f"LOOKALIKE_{name.upper()}": _format_setting(value) for name, value in settings if value is not None}
    return {**os.environ, **variables}


def _format_setting(value: object) -> str:
    """Serialize the `value` of a setting for an environment variable."""
    match value:
        case SecretStr():
            return value.get_secret_value()
        case Path():
            return str(value.absolute())
        case list():
            return ",".join(map(_format_setting, value))
        case _:
            return str(value)
