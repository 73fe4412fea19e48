"""The loads. Each is a generator that sets up, yields one function for each client, and cleans up.

A client calls its function until the measurement ends.
"""

import io
import json
import random
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched, count

import httpx
from PIL import Image

from tests.support.images import FAST_OPTIONS, create_image
from tests.support.stack import Stack

SEARCH_COLLECTION = "load"
SEARCH_PATH = f"/v1/collections/{SEARCH_COLLECTION}/search"
SLOW_HOST = "127.0.0.2"
"""A second loopback address, so that the other tenant fetches from a different host."""

type Clients = Iterator[list[Callable[[], httpx.Response | None]]]


@dataclass(frozen=True)
class LoadContext:
    """`http` has the key of the loading tenant, and `photos` are the images of `SEARCH_COLLECTION`."""

    stack: Stack
    http: httpx.Client
    photos: dict[str, bytes]
    core_count: int

    def post_search(self, **query) -> httpx.Response:
        return self.http.post(SEARCH_PATH, json=query)

    def post_content(self, path: str, content: bytes, content_type: str = "application/json") -> httpx.Response:
        """Send `content` in chunks, so that the client spends little CPU time on copies."""
        chunks = (content[offset : offset + 2**20] for offset in range(0, len(content), 2**20))
        headers = {"Content-Type": content_type, "Content-Length": str(len(content))}
        return self.http.post(path, content=chunks, headers=headers)

    @contextmanager
    def create_collection(self, name: str) -> Iterator[str]:
        """Yield the path of a new collection that runs no model."""
        self.stack.http.put(path := f"/v1/collections/{name}", json=FAST_OPTIONS).raise_for_status()
        yield path
        self.stack.http.delete(path).raise_for_status()

    def upload_images(self, path: str, seeds: range | tuple[int, ...], metadata: dict) -> httpx.Response:
        files = [("file", (str(seed), create_image(seed))) for seed in seeds]
        return self.http.post(f"{path}/images", files=files, data={"metadata": json.dumps(metadata)})


@contextmanager
def run_slow_host() -> Iterator[str]:
    """Yield the URL of a server that never responds. Its connections are reset on exit."""
    with socket.create_server((SLOW_HOST, 0), backlog=1024) as server:
        yield f"http://{SLOW_HOST}:{server.getsockname()[1]}"


def load_ordinary(context: LoadContext) -> Clients:
    """The baseline: searches by id, from four clients for each core."""
    yield [lambda: context.post_search(id=random.choice(list(context.photos)))] * (4 * context.core_count)


def _search_with_boxes(context: LoadContext, label_count: int) -> httpx.Response:
    """Search with random boxes, whose features are not cached."""
    boxes = (dict(zip(("x", "y", "width", "height"), random.sample(range(40, 140), 4), strict=True)) for _ in count())
    labels = [{"id": random.choice(list(context.photos)), "box": next(boxes)} for _ in range(label_count)]
    return context.post_search(positive=labels)


def load_boxes_500(context: LoadContext) -> Clients:
    """Four searches with 500 boxed labels."""
    yield [partial(_search_with_boxes, context, 500)] * 4


def load_boxes_at_limit(context: LoadContext) -> Clients:
    """Four searches with as many boxed labels as are allowed."""
    yield [partial(_search_with_boxes, context, context.stack.settings.max_boxed_labels)] * 4


def load_slow_urls(context: LoadContext) -> Clients:
    """64 searches by the URL of a host that never responds."""
    with run_slow_host() as url:
        yield [partial(context.post_search, url=f"{url}/image")] * 64


def load_large_files(context: LoadContext) -> Clients:
    """16 searches by a file of 94 MB."""
    Image.open(io.BytesIO(create_image(0))).resize((5600, 5600)).save(file := io.BytesIO(), "TIFF")
    request = httpx.Request("POST", context.stack.url, files={"file": file})
    yield [partial(context.post_content, SEARCH_PATH, request.read(), request.headers["Content-Type"])] * 16


def load_copies(context: LoadContext) -> Clients:
    """16 copy searches."""
    yield [lambda: context.post_search(id=random.choice(list(context.photos)), method="copies")] * 16


def load_oversized_input(context: LoadContext) -> Clients:
    """A 30 MB list of labels, 50 `in` lists in a search and in a deletion, and a long `in` list in a URL."""
    labels = json.dumps({"positive": ["label-0001"] * 2_150_000}).encode()
    choices = {"in": [f"{index:050}" for index in range(10_000)]}
    in_lists = json.dumps({"filter": {f"field{index}": choices for index in range(50)}}).encode()
    url_filter = json.dumps({"field": {"in": choices["in"][:500]}})
    with context.create_collection("oversized") as path:
        yield [
            partial(context.post_content, SEARCH_PATH, labels),
            partial(context.post_content, SEARCH_PATH, in_lists),
            partial(context.post_content, f"{path}/deletions", in_lists),
            partial(context.http.get, f"{path}/images", params={"filter": url_filter}),
        ]


def load_long_queries(context: LoadContext) -> Clients:
    """16 searches with as many `in` values as are allowed."""
    choices = {"in": [f"{index:050}" for index in range(10_000)]}
    query = {"id": min(context.photos), "filter": {f"field{index}": choices for index in range(3)}}
    yield [partial(context.post_content, SEARCH_PATH, json.dumps(query).encode())] * 16


def load_patches(context: LoadContext) -> Clients:
    """16 clients that patch metadata, while 1,111 images are deleted by filter."""
    with context.create_collection("patches") as path:
        context.upload_images(path, range(16), {}).raise_for_status()
        for seeds in batched(range(16, 16 + 1111), 500, strict=False):
            context.upload_images(path, seeds, {"obsolete": True}).raise_for_status()
        context.stack.wait_until_indexed("patches")

        def patch_image(image_id: int) -> httpx.Response:
            return context.http.patch(f"{path}/images/{image_id}", json={"metadata": {"price": random.random()}})

        def delete_images() -> httpx.Response:
            time.sleep(2)
            return context.http.post(f"{path}/deletions", json={"filter": {"obsolete": True}})

        yield [delete_images, *(partial(patch_image, image_id) for image_id in range(16))]


def load_hanging_urls(context: LoadContext) -> Clients:
    """Two collections with 100 URLs each of a host that never responds."""
    with run_slow_host() as url, ExitStack() as exit_stack:
        for name in ("urls-1", "urls-2"):
            path = exit_stack.enter_context(context.create_collection(name))
            images = [{"id": str(index), "url": f"{url}/{name}/{index}"} for index in range(100)]
            context.http.post(f"{path}/images", json={"images": images}).raise_for_status()
        yield []


def load_hanging_webhooks(context: LoadContext) -> Clients:
    """Ten webhooks that never respond, with 50 events each."""
    admin_http = context.stack.http
    with run_slow_host() as url, context.create_collection("webhooks") as path:
        for index in range(10):
            webhook = {"url": f"{url}/{index}", "collection": "webhooks", "events": ["image.ready"]}
            admin_http.post("/v1/webhooks", json=webhook).raise_for_status()
        context.upload_images(path, range(50), {}).raise_for_status()
        context.stack.wait_until_indexed("webhooks")
        yield []


def load_long_metadata(context: LoadContext) -> Clients:
    """Uploads of 250 images with a list of 3,000 elements as metadata, each followed by their deletion by filter."""
    with context.create_collection("metadata") as path:

        def upload_and_delete() -> httpx.Response:
            context.upload_images(path, range(250), {"values": list(range(3000))})
            return context.http.post(f"{path}/deletions", json={"filter": {"values": 1}})

        yield [upload_and_delete]


LOADS = {
    function.__name__.removeprefix("load_").replace("_", "-"): contextmanager(function)
    for function in (
        load_ordinary,
        load_boxes_500,
        load_boxes_at_limit,
        load_slow_urls,
        load_large_files,
        load_copies,
        load_oversized_input,
        load_long_queries,
        load_patches,
        load_hanging_urls,
        load_hanging_webhooks,
        load_long_metadata,
    )
}
