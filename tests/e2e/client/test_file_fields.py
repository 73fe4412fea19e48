"""File fields, sorting and bulk patches, from upload to search, through the client and the command."""

import json
from hashlib import sha256

import pytest

from lookalike import Item
from tests.support.exif import create_photo
from tests.support.images import create_image

PHOTOS = {
    "evening": create_photo(1, "2022:02:15 23:30:00-08:00"),
    "morning": create_photo(2, "2022:02:16 00:30:00+09:00", "HEIF"),
    "unset": create_photo(3, "0000:00:00 00:00:00", "WEBP"),
}


@pytest.fixture
def photo_collection(client, fast_collection):
    spoofed_item = Item(create_image(4), "drawing", metadata={"$camera": "X100", "$taken_at": "2022-02-15"})
    client.add(fast_collection, PHOTOS, spoofed_item)
    return fast_collection


def test_list_and_search_agree_on_file_fields(client, photo_collection, run_cli):
    assert client.image(photo_collection, "evening").file.model_dump() == {
        "taken_at": "2022-02-15T23:30:00-08:00",
        "camera": "X100",
        "format": "jpeg",
        "width": 64,
        "height": 48,
        "sha256": sha256(PHOTOS["evening"]).hexdigest(),
    }
    for source, expected_ids in [
        ({"$taken_at": "2022-02-15"}, {"evening"}),
        ({"$taken_at": None}, {"unset", "drawing"}),
        ({"$camera": "X100", "$width": {"gte": 64}}, set(PHOTOS)),
        ({"$or": [{"$format": "heic"}, {"$sha256": sha256(PHOTOS["unset"]).hexdigest()}]}, {"morning", "unset"}),
    ]:
        assert {image.id for image in client.images(photo_collection, filter=source)} == expected_ids
        assert {match.id for match in client.search(photo_collection, create_image(9), filter=source)} == expected_ids
    groups = client.search(photo_collection, PHOTOS["unset"], group_by="$camera")
    assert [match.id for match in groups] == ["unset", "drawing"]

    assert "2022-02-15T23:30:00-08:00" in run_cli("images", "show", photo_collection, "evening").stdout
    output = run_cli("images", "list", photo_collection, "--sort", "taken_at", "--reverse").stdout
    assert [line.split()[0] for line in output.splitlines()[1:]] == ["morning", "evening", "unset", "drawing"]


def test_sorted_list_is_paged_by_next(stack, photo_collection):
    ids, parameters = [], {"sort": "$taken_at", "limit": 1, "after": ""}
    while parameters["after"] is not None:
        page = stack.http.get(f"/v1/collections/{photo_collection}/images", params=parameters).json()
        ids += [image["id"] for image in page["images"]]
        parameters["after"] = page["next"]
    assert ids == ["evening", "morning", "drawing", "unset"]


def test_bulk_patch_applies_to_the_next_search(client, photo_collection, run_cli):
    command = ["images", "patch-many", photo_collection, "album=trip"]
    assert "Nothing was changed" in run_cli(*command, "--filter", "$taken_at<2023-01-01", exit_code=1).stderr
    result = json.loads(run_cli(*command, "--filter", "$taken_at<2023-01-01", "--yes", "--json").stdout)
    assert result == {"matched": 2, "patched": 2, "failed": 0, "errors": []}
    assert "Not found: 1 id" in run_cli(*command, "--id", "unset", "--id", "gone", exit_code=1).stderr
    matches = client.search(photo_collection, create_image(9), filter={"album": "trip"})
    assert {match.id for match in matches} == set(PHOTOS)
    ids = ["evening", *map(str, range(150)), "unset", "evening"]
    assert client.patch_images(photo_collection, {"album": None}, ids=ids).patched == 2
    assert client.patch_images(photo_collection, {"album": None}, ids=[]).matched == 0
