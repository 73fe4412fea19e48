"""Translation of `LOOKALIKE_REDIS_URL` into a redis-py client and a Celery broker configuration."""

import ssl
from typing import Any
from urllib.parse import quote

from redis import Redis, RedisError, SSLConnection
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from lookalike.errors import SetupError
from lookalike.settings import Settings

SOCKET_TIMEOUT_S = 3
# Without both timeouts, a call to a frozen Redis never returns.
SOCKET_TIMEOUTS: dict[str, Any] = {"socket_timeout": SOCKET_TIMEOUT_S, "socket_connect_timeout": SOCKET_TIMEOUT_S}


def create_redis_client(settings: Settings) -> Redis:
    """Return a client that connects on first use. Raise SetupError if the URL is invalid or disables verification."""
    url = settings.get_secret("redis_url")
    try:
        client = Redis.from_url(url, retry=Retry(NoBackoff(), 0), max_connections=1000, **SOCKET_TIMEOUTS)
        pool = client.connection_pool
        connection = pool.connection_class(**pool.connection_kwargs)
    except ValueError, TypeError, RedisError:
        # The cause is omitted because it may quote the password.
        raise SetupError(
            "LOOKALIKE_REDIS_URL is not a usable URL. Write it like redis://:password@host:6379/0, "
            "rediss://:password@host:6380/0?ssl_ca_certs=/path/ca.pem or unix://:password@/path/redis.sock?db=0."
        ) from None
    if isinstance(connection, SSLConnection) and not (
        connection.cert_reqs == ssl.CERT_REQUIRED and connection.check_hostname
    ):
        raise SetupError(
            "LOOKALIKE_REDIS_URL disables certificate verification. Remove `ssl_cert_reqs` and `ssl_check_hostname`. "
            "For a private CA or a self-signed certificate, add `ssl_ca_certs=/path/ca.pem`."
        )
    return client


def build_broker_config(settings: Settings) -> dict[str, Any]:
    """Return the Celery settings that select the same server, database and TLS options as `create_redis_client`.

    Celery's URL syntax differs from redis-py's, and its default for `rediss://` accepts any certificate.
    """
    options = parse_url(settings.get_secret("redis_url"))  # type: ignore[no-untyped-call]
    userinfo = ":".join(quote(options.get(name, ""), safe="") for name in ("username", "password"))
    database = options.get("db", 0)
    if "path" in options:
        return {"broker_url": f"redis+socket://{userinfo}@{quote(options['path'])}?virtual_host={database}"}
    host = options.get("host", "localhost")
    address = f"[{host}]" if ":" in host else host
    config: dict[str, Any] = {"broker_url": f"redis://{userinfo}@{address}:{options.get('port', 6379)}/{database}"}
    if options.get("connection_class") is SSLConnection:
        tls_options = {name: value for name, value in options.items() if name.startswith("ssl_")}
        config["broker_use_ssl"] = tls_options | {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    return config
