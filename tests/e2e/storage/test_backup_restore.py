"""Backup of a running stack, and restore into a new stack."""

import subprocess

from tests.support.collection_client import CollectionClient
from tests.support.stack import LOOKALIKE


def read_api_state(collection_client):
    """Return the collection, image records, files and search results that the API exposes."""

    def remove_signed_urls(records):
        return [record | {"thumbnail": None} for record in records]

    images = collection_client.list_images()
    ready_ids = [image_id for image_id, image in images.items() if image["status"] == "ready"]
    queries = [{"method": method} for method in ("regions", "sectors", "wavelet")]
    queries += [{"positive": ["coffee"], "negative": ["rocket"]}, {"filter": {"n": 1}}]
    return {
        "collection": collection_client.get("").json(),
        "images": remove_signed_urls(images.values()),
        "files": [
            collection_client.get(f"/{kind}/{image_id}").content
            for image_id in ready_ids
            for kind in ("files", "thumbnails")
        ],
        "results": [remove_signed_urls(collection_client.search_images(id="chelsea", **query)) for query in queries],
    }


def test_restored_stack_has_same_images_metadata_keys_and_results(start_stack, photos, tmp_path):
    source_stack = start_stack("--extract", 1)
    collection_client = CollectionClient(source_stack, "photos", {})
    names = ["astronaut", "chelsea", "coffee", "rocket", "motorcycle_left", "motorcycle_right"]
    collection_client.index_images({name: photos[name] for name in names} | {"truncated": photos["coffee"][:5000]})
    collection_client.patch("/images/rocket", json={"metadata": {"n": 1, "名": "猫"}})
    collection_client.delete("/images/astronaut")
    secret = source_stack.http.post("/v1/keys", json={"role": "write"}).json()["secret"]
    expected_state = read_api_state(collection_client)

    for command, data_directory in (("backup", source_stack.data), ("restore", tmp_path / "new")):
        process = subprocess.run(
            [LOOKALIKE, command, tmp_path / "backup", "--data", data_directory], capture_output=True, text=True
        )
        assert (process.returncode, "6 images" in process.stdout) == (0, True), process.stdout + process.stderr
    source_stack.kill_all()

    restored_stack = start_stack("--extract", 1, data=tmp_path / "new")
    restored_stack.http.headers["Authorization"] = f"Bearer {secret}"
    collection_client = CollectionClient(restored_stack, "photos", {})
    assert read_api_state(collection_client) == expected_state
    collection_client.index_images({"new": photos["chelsea"]})
    assert collection_client.search_ids(id="chelsea")[0] == "new"
