"""The key options `origins`, `requests_per_minute`, `allow_urls` and `expires_at`."""

from contextlib import closing
from datetime import datetime, timedelta

import pytest
from redis import Redis

from lookalike.domain.records import get_current_time
from lookalike.errors import RateLimitError, UnavailableError
from lookalike.launcher.polling import wait_until
from lookalike.messaging.connection import create_redis_client
from lookalike.models import Key
from lookalike.storage.catalog import Catalog
from lookalike_gateway.rate_limits import RateLimiter
from tests.support.collection_client import get_problem_detail
from tests.support.images import create_image

SHOP = "https://shop.example"
ALLOW_ORIGIN = "Access-Control-Allow-Origin"


def create_key(stack, role="search", **options):
    """Return a new key, with its request headers under `headers`."""
    key = stack.http.post("/v1/keys", json={"role": role, **options}).raise_for_status().json()
    return key | {"headers": {"Authorization": f"Bearer {key['secret']}"}}


@pytest.mark.parametrize(
    "options",
    [
        {"role": "read", "filter": {"a": 1}},
        {"role": "admin", "fields": []},
        {"role": "write", "allow_urls": False},
        {"filter": {}},
        {"filter": {"$nor": []}},
        {"fields": ["$size"]},
        {"requests_per_minute": 0},
        {"expires_at": "2001-01-01"},
        {"expires_at": "9999-12-31T23:59:59-10:00"},
        *(
            {"origins": [origin]}
            for origin in ["*", "null", "https://*.example", f"{SHOP}/cart", "https://a@b.example"]
        ),
    ],
    ids=str,
)
def test_unenforceable_options_are_rejected(stack, options):
    assert get_problem_detail(stack.http.post("/v1/keys", json={"role": "search"} | options), 422)


def test_options_are_normalized_and_listed(stack):
    key_filter = {"$or": [{"a.b": 10**30}, {"$id": "x"}]}
    key = create_key(stack, origins=["HTTPS://Bücher.example:443/"], filter=key_filter, expires_at="2999-01-01")
    listed_key = next(item for item in stack.http.get("/v1/keys").json()["keys"] if item["id"] == key["id"])
    assert (listed_key["origins"], listed_key["filter"]) == (["https://xn--bcher-kva.example"], key_filter)
    assert (listed_key["expires_at"], listed_key["requests_per_minute"]) == ("2999-01-01T00:00:00Z", 6000)
    assert create_key(stack, "read")["requests_per_minute"] is None


def test_only_listed_origins_can_read_responses(stack):
    headers = create_key(stack, origins=[SHOP], requests_per_minute=3)["headers"]
    for origin in (f"{SHOP}.other.example", "http://shop.example", "null"):
        response = stack.http.get("/v1/collections", headers=headers | {"Origin": origin})
        assert (response.status_code, response.headers.get(ALLOW_ORIGIN)) == (403, None)
    paths = ["/v1/collections", "/v1/collections/none", "/v1/keys", "/v1/collections"]
    for path, expected_status in zip(paths, [200, 404, 403, 429], strict=True):
        response = stack.http.get(path, headers=headers | {"Origin": SHOP})
        assert (response.status_code, response.headers[ALLOW_ORIGIN]) == (expected_status, SHOP)
        assert response.headers["Vary"] == "Origin"
    assert "Retry-After" in response.headers["Access-Control-Expose-Headers"]
    assert 1 <= int(response.headers["Retry-After"]) <= 60
    response = stack.http.get("/v1/collections", headers={"Origin": SHOP, "Authorization": "Bearer expired"})
    assert (response.status_code, response.headers[ALLOW_ORIGIN]) == (401, SHOP)
    response = stack.http.get("/v1/collections", headers={"Origin": SHOP})
    assert (response.status_code, response.headers.get(ALLOW_ORIGIN)) == (200, None)


def test_each_query_of_batch_counts_against_rate_limit(collection_client):
    headers = create_key(collection_client.stack, requests_per_minute=10)["headers"]
    statuses = [
        collection_client.post("/searches", json={"queries": [{"id": "a"}] * count}, headers=headers).status_code
        for count in (11, 5, 6, 3, 1)
    ]
    # A rejected batch counts as one request.
    assert statuses == [422, 200, 429, 200, 429]


def test_rate_limit_is_shared_by_gateways_and_fails_closed(stack, collection, tmp_path):
    key = Key(id=collection, name="", role="search", requests_per_minute=2)
    with create_redis_client(stack.settings) as first_redis, create_redis_client(stack.settings) as second_redis:
        RateLimiter(first_redis).charge_requests(key, 2)
        with pytest.raises(RateLimitError):
            RateLimiter(second_redis).charge_requests(key)
    with Redis(unix_socket_path=str(tmp_path / "missing"), retry=None) as unreachable_redis:
        RateLimiter(unreachable_redis).charge_requests(key.model_copy(update={"requests_per_minute": None}))
        with pytest.raises(UnavailableError):
            RateLimiter(unreachable_redis).charge_requests(key)


def test_url_is_fetched_only_for_key_that_allows_it_or_predates_the_option(collection_client, scripted_server):
    stack, query = collection_client.stack, {"url": scripted_server.add_route("/a", create_image(1))}
    key = create_key(stack)
    assert "allow_urls" in get_problem_detail(
        collection_client.post("/search", json=query, headers=key["headers"]), 403
    )
    batch_response = collection_client.post("/searches", json={"queries": [query]}, headers=key["headers"])
    assert batch_response.json()["responses"][0]["error"]["status"] == 403
    assert not scripted_server.requests
    with closing(Catalog(stack.settings)) as catalog:
        new_fields = dict.fromkeys(["origins", "filter", "fields", "allow_urls", "requests_per_minute"], "")
        catalog.database.keys.update_one({"_id": key["id"]}, {"$unset": new_fields})
    for headers in (key["headers"], create_key(stack, allow_urls=True)["headers"]):
        assert collection_client.post("/search", json=query, headers=headers).status_code == 200


def test_key_expires(stack):
    headers = create_key(stack, expires_at=(get_current_time() + timedelta(seconds=1.5)).isoformat())["headers"]
    wait_until(lambda: stack.http.get("/v1/collections", headers=headers).status_code == 401, "No expiry.", 10)


def test_sign_in_key_inherits_options_and_expires_within_a_week(stack):
    issuer = create_key(stack, "admin", expires_at="2999-01-01", requests_per_minute=5, origins=[SHOP])
    code = stack.http.post("/v1/sign-in-codes", headers=issuer["headers"]).json()
    key = stack.http.post("/sign-in", json=code).json()
    assert (key["requests_per_minute"], key["origins"]) == (5, [SHOP])
    assert datetime.fromisoformat(key["expires_at"]) <= get_current_time() + timedelta(days=7)
