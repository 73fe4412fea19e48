"""HTTP helpers for tests that operate on one collection."""

from hashlib import sha256
from urllib.parse import quote

from lookalike.launcher.polling import wait_until
from tests.support.images import FAST_OPTIONS


class CollectionClient:
    """Creates the collection `name` on `stack`, and sends requests to it.

    `get`, `put`, `post`, `patch` and `delete` take a path relative to the collection, and return the response.
    """

    def __init__(self, stack, name, options=FAST_OPTIONS):
        self.stack, self.name, self.path = stack, name, f"/v1/collections/{name}"
        self.put("", json=options).raise_for_status()

    def __getattr__(self, method):
        return lambda path, **request: getattr(self.stack.http, method)(self.path + path, **request)

    def upload_image(self, image_id, data):
        """PUT `data` as `image_id`, and return the response."""
        return self.put(f"/images/{quote(image_id, safe='')}", content=data)

    def index_images(self, files):
        """Upload `files` (id -> bytes), wait until none is queued, and return the collection's counts."""
        for image_id, data in files.items():
            self.upload_image(image_id, data).raise_for_status()
        return self.wait_until_indexed()

    def wait_until_indexed(self):
        """Wait until no image is queued, and return the collection's counts."""
        return self.stack.wait_until_indexed(self.name)

    def send_files(self, files, **fields):
        """POST `files` (filename -> bytes) and the form `fields` as multipart, and return the response."""
        return self.post("/images", files=[("file", item) for item in files.items()], data=fields)

    def ingest_files(self, files, **fields):
        """Call `send_files`, and return the finished job."""
        return self.wait_for_job(self.send_files(files, **fields))

    def ingest_references(self, *images):
        """Call `send_references`, and return the finished job."""
        return self.wait_for_job(self.send_references(*images))

    def send_references(self, *images):
        """POST `images`, each a dict with an `id` and a `url` or `path`, and return the response."""
        return self.post("/images", json={"images": images})

    def wait_for_job(self, response):
        """Wait until the job in the 202 `response` has finished, and return it."""
        assert response.status_code == 202, response.text

        def get_job():
            return self.stack.http.get(f"/v1/jobs/{response.json()['id']}").raise_for_status().json()

        wait_until(lambda: get_job()["status"] == "finished", "The job did not finish.", 120)
        return get_job()

    def get_image(self, image_id):
        return self.get(f"/images/{quote(image_id, safe='')}").raise_for_status().json()

    def list_images(self, **query):
        """Return the images that match `query` from all pages, by id."""
        images, after = {}, ""
        while after is not None:
            page = self.get("/images", params={"limit": 1000, "after": after} | query).raise_for_status().json()
            images |= {image["id"]: image for image in page["images"]}
            after = page["next"]
        return images

    def search_images(self, **query):
        return self.post("/search", json=query).raise_for_status().json()["results"]

    def search_ids(self, **query):
        return [result["id"] for result in self.search_images(**query)]

    def contains_exactly(self, files):
        """Return whether the ready images are exactly `files` (id -> bytes), compared by SHA-256."""
        ready = {image_id: image["sha256"] for image_id, image in self.list_images(status="ready").items()}
        return ready == {image_id: sha256(data).hexdigest() for image_id, data in files.items()}


def get_job_errors(job):
    """Return the error messages of `job`, by image id."""
    return {error["id"]: error["error"] for error in job["errors"]}


def get_problem_detail(response, status):
    """Assert that `response` is a problem document with `status`, and return its `detail`."""
    assert (response.status_code, response.headers["Content-Type"]) == (status, "application/problem+json"), (
        response.text
    )
    assert response.json()["status"] == status
    return response.json()["detail"]
