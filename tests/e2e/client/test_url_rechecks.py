"""A sync notices a URL whose content has changed, and a recheck never makes a stored image unsearchable."""

import pytest

from lookalike import Item, Manifest
from tests.support.http_server import ScriptedResponse, run_http_server
from tests.support.images import create_image

OLD_DATE, OLDER_DATE = "Mon, 01 Jan 2024 00:00:00 GMT", "Sun, 01 Jan 2023 00:00:00 GMT"


@pytest.fixture
def host():
    with run_http_server() as server:
        yield server


def get_conditions(host, path):
    """Return the conditional header of each request for `path`, or None if it had none."""
    return [
        request.headers.get("If-None-Match") or request.headers.get("If-Modified-Since")
        for request in host.requests[path]
    ]


def test_only_changed_content_is_indexed_again(client, fast_collection, host):
    old_image, new_image, not_modified = create_image(1), create_image(2), ScriptedResponse(status=304)
    scripts = {
        "/etag": [ScriptedResponse(old_image, headers={"ETag": '"1"'}), not_modified],
        "/date": [ScriptedResponse(old_image, headers={"Last-Modified": OLD_DATE}), not_modified],
        "/none": [old_image],
        "/rotated": [ScriptedResponse(old_image, headers={"ETag": f'"{number}"'}) for number in range(3)],
        "/changed": [ScriptedResponse(data, headers={"ETag": f'"{len(data)}"'}) for data in (old_image, new_image)],
        "/changed-weak": [ScriptedResponse(data, headers={"ETag": 'W/"1"'}) for data in (old_image, new_image)],
        "/changed-older": [
            ScriptedResponse(old_image, headers={"Last-Modified": OLD_DATE}),
            ScriptedResponse(status=304, headers={"Last-Modified": OLDER_DATE}),
            new_image,
        ],
    }
    urls = {path: host.add_route(path, *responses) for path, responses in scripts.items()}
    targets = [
        host.add_route(f"/target{index}", ScriptedResponse(data, headers={"ETag": '"1"'}))
        for index, data in enumerate((old_image, new_image))
    ]
    redirects = [ScriptedResponse(status=302, headers={"Location": target}) for target in targets]
    urls["/changed-redirect"] = host.add_route("/changed-redirect", *redirects)
    versioned_item = Item(host.add_route("/versioned", old_image), "/versioned", version="1")
    client.add(fast_collection, urls, versioned_item)
    previous_images = {image.id: image for image in client.images(fast_collection)}

    assert client.add(fast_collection, urls, versioned_item, dry_run=True).plan.recheck == sorted(urls)
    report = client.add(fast_collection, urls, versioned_item)
    assert (report.added, report.replaced, report.unchanged, report.queued, report.failed) == (4, 4, 5, 0, [])
    for image in client.images(fast_collection, status="ready"):
        is_changed = image.id.startswith("/changed")
        assert client.file(fast_collection, image.id) == (new_image if is_changed else old_image)
        assert (image.updated_at != previous_images[image.id].updated_at) == is_changed
    assert (
        client.add(fast_collection, urls).unchanged == len(urls) == client.collection(fast_collection).counts.ready - 1
    )
    assert get_conditions(host, "/etag") == [None, '"1"', '"1"']
    assert get_conditions(host, "/date") == [None, OLD_DATE, OLD_DATE]
    assert get_conditions(host, "/rotated") == [None, '"0"', '"1"']
    assert get_conditions(host, "/changed-weak") == [None] * 3
    assert get_conditions(host, "/target1") == [None, '"1"']
    assert get_conditions(host, "/versioned") == [None]


def test_failed_recheck_keeps_image_searchable_until_url_recovers(client, fast_collection, host):
    failures = {
        "/missing": ScriptedResponse(status=404),
        "/html": ScriptedResponse(b"<html>"),
        "/damaged": ScriptedResponse(create_image(2)[:900]),
        "/unsolicited": ScriptedResponse(status=304),
    }
    urls = {path: host.add_route(path, create_image(1), failure, create_image(1)) for path, failure in failures.items()}
    client.add(fast_collection, urls)
    report = client.add(fast_collection, urls, metadata={"price": 1})
    assert (report.failed_replacements, report.updated, report.unchanged) == (sorted(urls), 0, 0)
    assert len(client.search(fast_collection, create_image(1), filter={"price": 1})) == len(urls)
    assert client.add(fast_collection, urls).unchanged == len(urls)
    assert client.collection(fast_collection).failed_replacements == 0


def test_product_images_keep_ids_and_group_by_product(client, fast_collection, host, tmp_path):
    first, second, third = (host.add_route(f"/w_1,h_1/{seed}.png", create_image(seed)) for seed in range(3))
    (path := tmp_path / "shop.csv").write_text(f"id;url;price\nshoe;{first}, {second};$1,299.00\nhat;{third};19,90 €\n")
    client.add(fast_collection, Manifest(path))
    ids_by_url = {image.url: image.id for image in client.images(fast_collection)}
    matches = client.search(fast_collection, create_image(0), group_by="product_id")
    assert [match.metadata["product_id"] for match in matches] == ["shoe", "hat"]
    assert [image.id for image in client.images(fast_collection, filter={"price": {"lt": 20}})] == ["hat"]
    path.write_text(f"id;url;price\nshoe;{second};$1,299.00\nhat;{third};19,90 €\n")
    assert client.add(fast_collection, Manifest(path), prune=True).deleted == [ids_by_url.pop(first)]
    assert {image.url: image.id for image in client.images(fast_collection)} == ids_by_url
