"""The `Client` methods for images, search, API keys and jobs."""

import io
import pickle
from html.parser import HTMLParser

import httpx
import pytest
from PIL import Image

from lookalike import Client, errors
from tests.support.images import create_image

SPECIAL_IDS = ["<b>x</b>.jpg", "=1+1", "[bold]x", "a/b c/ü?#%.jpg", "写真/猫.png", "/a//../b%2F", 'q"\\.jpg', " x "]


class ParsedHtml(HTMLParser):
    """Collects the start tags and text nodes of `html`."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.handle_starttag = lambda tag, attributes: self.tags.append((tag, dict(attributes)))
        self.handle_data = self.texts.append
        self.feed(html)


def test_special_character_ids_round_trip_and_are_escaped_in_html(client, fast_collection):
    assert client.add(
        fast_collection, {image_id: create_image(index) for index, image_id in enumerate(SPECIAL_IDS)}
    ).added == len(SPECIAL_IDS)
    assert [image.id for image in client.images(fast_collection)] == sorted(SPECIAL_IDS)
    for index, image_id in enumerate(SPECIAL_IDS):
        assert (
            client.patch(fast_collection, image_id, {"n": index}).id
            == client.put(fast_collection, image_id, create_image(index)).id
            == image_id
        )
        assert client.image(fast_collection, image_id).metadata == {"n": index}
        assert client.file(fast_collection, image_id) == create_image(index)
        assert client.thumbnail(fast_collection, image_id).startswith(b"\xff\xd8")
        assert {*client.search(fast_collection, id=image_id).ids, image_id} == set(SPECIAL_IDS)
    page = ParsedHtml(client.search(fast_collection, create_image(0))._repr_html_())
    assert set(SPECIAL_IDS) <= set(page.texts)
    sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert [source[:27] for source in sources] == ["data:image/jpeg;base64,/9j/"] * len(SPECIAL_IDS)
    assert client.delete(fast_collection, SPECIAL_IDS[0]) == 1
    assert client.delete(fast_collection, filter={"n": {"gte": 0}}) == len(SPECIAL_IDS) - 1


def test_search_accepts_every_image_source_type(client, sample_collection, photos, tmp_path, proxy):
    proxy.intercept = lambda *_: httpx.Response(200, content=photos["coffee"])
    (path := tmp_path / "a.jpg").write_bytes(photos["coffee"])
    with Image.open(path) as image, path.open("rb") as file:
        for example in (path, str(path), photos["coffee"], file, image, f"{proxy.url}/a.jpg"):
            assert client.search(sample_collection, example, method="wavelet", limit=1).ids == ["coffee"]


def test_search_applies_every_query_parameter(client, sample_collection):
    def search_ids(**query):
        return client.search(sample_collection, **query).ids

    unfiltered_matches = client.search(sample_collection, id="motorcycle_left")
    assert unfiltered_matches.ids[0] == "motorcycle_right"
    assert search_ids(id="motorcycle_left", offset=1, limit=2) == unfiltered_matches.ids[1:3]
    assert search_ids(id="motorcycle_left", exclude="motorcycle_right", limit=9)[0] != "motorcycle_right"
    assert search_ids(id="motorcycle_left", min_score=unfiltered_matches[0].score - 1e-4) == ["motorcycle_right"]
    assert search_ids(id="motorcycle_left", box=(100, 100, 500, 350))[0] == "motorcycle_right"
    assert search_ids(id="motorcycle_right", box=unfiltered_matches[0].box)[0] == "motorcycle_left"
    assert search_ids(id="rocket", filter={"price": {"lt": 10}}) == ["astronaut"]
    assert len(search_ids(id="rocket", group_by="kind")) == 4
    feedback_matches = client.search(
        sample_collection, positive=[("motorcycle_left", (100, 100, 500, 350)), "missing"], negative="coffee"
    )
    assert (feedback_matches.ids[0], feedback_matches.skipped) == ("motorcycle_right", ["missing"])


def test_pickled_matches_exclude_api_key(client, sample_collection, stack):
    matches = client.search(sample_collection, id="coffee")
    assert pickle.loads(data := pickle.dumps(matches)) == matches
    assert stack.key.encode() not in data


def test_error_responses_raise_matching_exception_types(client, sample_collection, stack):
    with pytest.raises(errors.NotFoundError, match="nowhere"):
        client.collection("nowhere")
    with pytest.raises(errors.UnreadableError):
        client.search(sample_collection, io.BytesIO(b"Hello"))
    with pytest.raises(errors.InvalidError):
        client.search(sample_collection)
    with Client(stack.url) as anonymous_client, pytest.raises(errors.UnauthorizedError, match="LOOKALIKE_API_KEY"):
        anonymous_client.collections()


def test_api_key_is_limited_to_role_until_revoked(client, sample_collection):
    key = client.keys.create("search", collection=sample_collection, name="shop")
    assert key.id in [listed_key.id for listed_key in client.keys.all()]
    with Client(client.url, key.secret) as search_client:
        assert search_client.keys.current().name == "shop"
        assert search_client.search(sample_collection, id="coffee")
        with pytest.raises(errors.ForbiddenError):
            search_client.drop(sample_collection)
        client.keys.revoke(key.id)
        with pytest.raises(errors.UnauthorizedError):
            search_client.keys.current()


def test_wait_times_out_and_retry_requeues_failed_images(client, fast_collection, proxy):
    proxy.intercept = lambda *_: httpx.Response(404)
    job = client.wait(client.submit(fast_collection, [{"id": "a", "url": f"{proxy.url}/a.png"}]).id)
    assert [error.id for error in job.errors] == ["a"]
    proxy.intercept = lambda *_: httpx.Response(503, headers={"Retry-After": "1"})
    job = client.retry(fast_collection)
    with pytest.raises(errors.UnavailableError, match="not finished"):
        client.wait(job, timeout_s=0.05)
    proxy.intercept = lambda *_: httpx.Response(200, content=create_image(1))
    assert client.wait(job).counts.ready == 1
