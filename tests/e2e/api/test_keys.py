"""API keys: roles, collection scope, storage and expiry."""

import re
from contextlib import closing

import pytest

from lookalike.domain.records import get_current_time
from lookalike.storage.catalog import Catalog
from tests.support.collection_client import CollectionClient, get_problem_detail
from tests.support.http_server import ScriptedResponse
from tests.support.images import create_image

ROLES = ["search", "read", "write", "admin"]


def build_auth_headers(secret):
    return {"Authorization": f"Bearer {secret}"}


def create_key(stack, **request):
    """Create a key with the NewKey fields `request`, and return it with its secret."""
    return stack.http.post("/v1/keys", json=request).raise_for_status().json()


def iterate_operations(stack):
    """Yield (method, path, documented role or None) for each operation, with placeholder path parameters."""
    for path, methods in stack.http.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            role = re.search(r"role `(\w+)`", operation["description"])
            yield method, re.sub(r"\{\w+\}", "none", path), role and role[1]


@pytest.mark.parametrize(
    "headers", [{"Authorization": ""}, build_auth_headers("lk_wrong"), {"Authorization": b"Bearer \xff"}]
)
def test_v1_operations_reject_missing_or_invalid_key(stack, headers):
    for method, path, role in iterate_operations(stack):
        assert role or not path.startswith("/v1")
        if role:
            assert "key" in get_problem_detail(stack.http.request(method, path, headers=headers), 401)


@pytest.mark.parametrize("role", ROLES[:-1])
def test_role_permits_exactly_the_documented_operations(stack, role):
    headers = build_auth_headers(create_key(stack, role=role)["secret"])
    for method, path, required_role in iterate_operations(stack):
        is_forbidden = stack.http.request(method, path, headers=headers, content=b"[").status_code == 403
        assert not required_role or is_forbidden == (ROLES.index(required_role) > ROLES.index(role)), (method, path)


def test_confined_key_cannot_access_other_collections(collection_client):
    stack, other_client = (
        collection_client.stack,
        CollectionClient(collection_client.stack, f"{collection_client.name}-other"),
    )
    job_id = other_client.send_files({"a": create_image(1)}).json()["id"]
    headers = build_auth_headers(create_key(stack, role="admin", collection=collection_client.name)["secret"])
    assert collection_client.put("/images/a", content=create_image(1), headers=headers).status_code == 202
    for path in (
        other_client.path,
        f"{other_client.path}/files/a",
        f"/v1/jobs/{job_id}",
        "/v1/keys",
        "/v1/webhooks",
        "/metrics",
    ):
        assert "confined" in get_problem_detail(stack.http.get(path, headers=headers), 403)
    assert get_problem_detail(stack.http.post("/v1/keys", json={"role": "admin"}, headers=headers), 403)
    for path in ("/v1/collections", "/v1/status"):
        assert [collection["name"] for collection in stack.http.get(path, headers=headers).json()["collections"]] == [
            collection_client.name
        ]


def test_key_is_stored_as_hash_and_rejected_after_revocation(stack):
    key = create_key(stack, role="admin")
    code = stack.http.post("/v1/sign-in-codes", headers=build_auth_headers(key["secret"])).json()
    with closing(Catalog(stack.settings)) as catalog:
        assert key["secret"] not in str(catalog.database.keys.find().to_list()) + stack.http.get("/v1/keys").text
    assert stack.http.delete(f"/v1/keys/{key['id']}").status_code == 204
    assert "revoked" in get_problem_detail(
        stack.http.get("/v1/collections", headers=build_auth_headers(key["secret"])), 401
    )
    assert get_problem_detail(stack.http.post("/sign-in", json=code), 401)


def test_sign_in_code_is_single_use(stack):
    code = stack.http.post("/v1/sign-in-codes").json()
    assert stack.http.post("/sign-in", json=code).json()["role"] == "admin"
    assert "used" in get_problem_detail(stack.http.post("/sign-in", json=code), 401)


def create_sign_in_key(stack, secret):
    """Create a sign-in code with the key `secret`, and return the key that the code is exchanged for."""
    code = stack.http.post("/v1/sign-in-codes", headers=build_auth_headers(secret)).raise_for_status().json()
    return stack.http.post("/sign-in", json=code).raise_for_status().json()


def test_sign_in_keys_are_revoked_with_issuer_and_cannot_extend_expiry(stack):
    issuer = create_key(stack, role="admin")
    child = create_sign_in_key(stack, issuer["secret"])
    grandchild = create_sign_in_key(stack, child["secret"])
    assert child["expires_at"] is not None
    assert grandchild["expires_at"] == child["expires_at"]
    stack.http.delete(f"/v1/keys/{issuer['id']}").raise_for_status()
    for key in (child, grandchild):
        assert get_problem_detail(stack.http.get("/v1/collections", headers=build_auth_headers(key["secret"])), 401)


def test_sign_in_key_is_invalid_after_expiry_or_admin_key_change(stack):
    key = create_sign_in_key(stack, stack.key)
    with closing(Catalog(stack.settings)) as catalog:
        assert catalog.keys.find_by_secret(key["secret"], stack.key).id == key["id"]
        assert catalog.keys.find_by_secret(key["secret"], "another admin key") is None
        catalog.database.keys.update_one({"_id": key["id"]}, {"$set": {"expires_at": get_current_time()}})
    assert "expired" in get_problem_detail(
        stack.http.get("/v1/collections", headers=build_auth_headers(key["secret"])), 401
    )


def test_confined_key_is_deleted_with_its_collection(collection_client):
    headers = build_auth_headers(
        create_key(collection_client.stack, role="read", collection=collection_client.name)["secret"]
    )
    collection_client.delete("").raise_for_status()
    assert get_problem_detail(
        CollectionClient(collection_client.stack, collection_client.name).get("/images", headers=headers), 401
    )


def test_status_for_confined_key_omits_workers_and_other_backlogs(collection_client, scripted_server):
    other_client = CollectionClient(collection_client.stack, f"{collection_client.name}-other")
    url = scripted_server.add_route("/busy", ScriptedResponse(status=503, headers={"Retry-After": "600"}))
    other_client.send_references({"id": "a", "url": url}).raise_for_status()
    for collection, expected_count in ((collection_client, 0), (other_client, 1)):
        headers = build_auth_headers(
            create_key(collection_client.stack, role="read", collection=collection.name)["secret"]
        )
        status = collection_client.stack.http.get("/v1/status", headers=headers).json()
        assert (status["workers"], sum(stage["waiting"] for stage in status["backlog"])) == ([], expected_count)
    other_client.delete("")
