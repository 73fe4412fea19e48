"""Configures a standalone MongoDB server as a one-node replica set, and validates an external server."""

from contextlib import suppress
from typing import Any

from pymongo import MongoClient
from pymongo.errors import OperationFailure, PyMongoError

from lookalike.errors import SetupError

REPLICA_SET_NAME = "lookalike"
MONGODB_USERNAME = "lookalike"
AUTHENTICATION_FAILED = 18


def prepare_replica_set(host_port: str, password: str) -> bool:
    """Run the next setup step for the server at `host_port`, and return whether it is ready.

    The function is idempotent, and resumes an interrupted setup.
    """
    config = {"_id": REPLICA_SET_NAME, "members": [{"_id": 0, "host": host_port}]}
    with suppress(PyMongoError):
        try:
            with _create_client(host_port, username=MONGODB_USERNAME, password=password) as client:
                return _update_member_host(client, config)
        except OperationFailure as error:
            if error.code != AUTHENTICATION_FAILED:
                raise
        # Until there is a user, MongoDB lets a client on loopback initiate the set and create one.
        with _create_client(host_port) as client:
            with suppress(OperationFailure):
                client.admin.command("replSetInitiate", config)
            client.admin.command("createUser", MONGODB_USERNAME, pwd=password, roles=["root"])
    return False


def require_replica_set(url: str) -> None:
    """Raise SetupError unless `url` is a reachable replica set or sharded cluster."""
    try:
        client: MongoClient[dict[str, Any]] = MongoClient(url, serverSelectionTimeoutMS=10_000)
    except PyMongoError, ValueError:
        # The cause is omitted, because it quotes parts of the URL, which may be the password.
        raise SetupError(
            "LOOKALIKE_MONGODB_URL is not a usable URL. Use the format mongodb://user:password@host:27017/."
        ) from None
    try:
        with client:
            hello_response = client.admin.command("hello")
    except PyMongoError as error:
        raise SetupError(f"The MongoDB in LOOKALIKE_MONGODB_URL cannot be used: {error}") from None
    if "setName" not in hello_response and hello_response.get("msg") != "isdbgrid":
        raise SetupError(
            "The MongoDB in LOOKALIKE_MONGODB_URL is not a replica set, so it has no transactions or change streams. "
            "Start it with --replSet and run rs.initiate() once. One node is enough."
        )


def _create_client(host_port: str, **credentials: Any) -> MongoClient[dict[str, Any]]:
    return MongoClient(host_port, directConnection=True, serverSelectionTimeoutMS=1000, **credentials)


def _update_member_host(client: MongoClient[dict[str, Any]], config: dict[str, Any]) -> bool:
    """Return whether the node is primary. If not, reconfigure it if its host or port has changed.

    A node whose port has changed does not recognize itself in the stored member list.
    """
    if client.admin.command("hello")["isWritablePrimary"]:
        return True
    stored_config = client.local["system.replset"].find_one()
    if stored_config and stored_config["members"][0]["host"] != config["members"][0]["host"]:
        client.admin.command("replSetReconfig", config | {"version": stored_config["version"] + 1}, force=True)
    return False
