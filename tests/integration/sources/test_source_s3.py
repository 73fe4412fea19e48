"""Sources on a real S3 server."""

import os
from contextlib import contextmanager
from unittest.mock import patch

import httpx
import pytest

from lookalike.domain.records import Upload
from lookalike.errors import ForbiddenError, InvalidError, NotFoundError, UnavailableError
from lookalike.ingestion.scanning import scan
from lookalike.storage.files.originals import read_original
from tests.support.images import create_image
from tests.support.recording_proxy import DISCONNECT, run_recording_proxy
from tests.support.source_harness import check_random_sequence, get_changes
from tests.support.source_libraries import BucketLibrary


@contextmanager
def intercept_requests(intercept):
    """Send S3 requests through a proxy that calls `intercept`, which is that of `RecordingProxy`."""
    with (
        httpx.Client(base_url=os.environ["AWS_ENDPOINT_URL"], trust_env=False) as upstream,
        run_recording_proxy(upstream) as proxy,
        patch.dict(os.environ, AWS_ENDPOINT_URL=proxy.url),
    ):
        proxy.intercept = intercept
        yield proxy


def test_random_changes_with_crashes_match_reference_model(harness, bucket, monkeypatch):
    monkeypatch.setattr(scan, "BATCH_SIZE", 4)
    check_random_sequence(harness, bucket, 1, file_count=12, round_count=3)


def test_keys_are_literal_and_prefixes_match_whole_segments(harness, bucket):
    names = ["a b+c%20#?.png", "no-suffix", "dir/\u732b.png"]
    files = {name: create_image(seed) for seed, name in enumerate(names)}
    bucket.write_files(files | {"empty.png": b"", ".trash/a.png": create_image(9), "notes": b"text", "a.xmp": b"x"})
    BucketLibrary(f"{bucket.options['url']}-sibling").write_files({"a.png": create_image(8)})
    assert harness.add_source(bucket, url=f"{bucket.options['url']}/").errors == []
    images = harness.list_images().values()
    assert {image.id: read_original(image.live, harness.files, harness.settings) for image in images} == files
    with intercept_requests(None) as proxy:
        job = harness.scan_source()
    assert (job.error, get_changes(job), len(proxy.requests)) == (None, {}, 1)


def test_url_must_be_allowed_and_outside_the_file_store(create_harness, bucket):
    store_url = f"{bucket.options['url']}/store"
    harness = create_harness(s3_url=store_url)
    for url in ("s3://images", "s3://images/allowed-not", "s3://other/allowed", store_url, f"{store_url}/a"):
        with pytest.raises(ForbiddenError):
            harness.put_source(bucket, url=url)
        with pytest.raises(ForbiddenError):
            read_original(Upload(token="t", path=f"{url}/a.png"), harness.files, harness.settings)
    for url in ("s3://images/allowed/../a", "s3://images/allowed//a", "s3://id:secret@images/allowed", "images"):
        with pytest.raises(InvalidError):
            harness.put_source(bucket, url=url)
    bucket.write_files({"a.png": create_image(1), "store-not/b.png": create_image(2)})
    harness.add_source(bucket)
    assert harness.scan_source().scan.files == 2


def test_wrong_bucket_and_refused_credentials_prune_nothing(harness, bucket):
    bucket.write_files({"a.png": create_image(1)})
    harness.add_source(bucket)
    with patch.dict(os.environ, AWS_ACCESS_KEY_ID="revoked"):
        error = harness.scan_source(confirm_prune=1).error
    assert (
        error
        == f"Nothing was pruned. The listing of {bucket.options['url']!r} failed: S3 responded with InvalidAccessKeyId."
    )
    assert "NoSuchBucket" in harness.add_source(bucket, url="s3://absent/photos").error
    assert "new location is empty" in harness.add_source(bucket, url="s3://images/allowed/wrong").error
    assert harness.add_source(bucket).error is None
    assert (harness.get_searchable_images().keys(), harness.extraction_count) == ({"a.png"}, 1)


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (DISCONNECT, "unreachable"),
        (httpx.Response(200, text="<ListBucketResult><Contents><Key>a"), "incomplete"),
        (httpx.Response(400, text="<Error><Code>ExpiredToken</Code></Error>"), "ExpiredToken"),
    ],
    ids=["disconnect", "truncated", "expired"],
)
def test_listing_that_breaks_off_prunes_nothing(harness, s3_server, response, reason):
    bucket = BucketLibrary("s3://images/allowed/paged")
    bucket.write_files({f"{letter}.png": create_image(ord(letter)) for letter in "abc"})
    harness.add_source(bucket)
    keys = "".join(
        f"<Contents><Key>allowed/paged/{letter}.png</Key><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
        for letter in "ab"
    )
    first_page = f"<ListBucketResult>{keys}<NextContinuationToken>b</NextContinuationToken></ListBucketResult>"

    def break_second_page(_method, path, _body):
        return response if "continuation-token" in path else httpx.Response(200, text=first_page)

    with intercept_requests(break_second_page) as proxy:
        job = harness.scan_source(confirm_prune=3)
    assert "continuation-token" in proxy.requests[-1].path
    assert job.error.startswith("Nothing was pruned")
    assert reason in job.error
    assert len(harness.get_searchable_images()) == 3


def test_read_distinguishes_a_missing_object_from_an_outage(harness, bucket):
    def read_url(url):
        return read_original(Upload(token="t", path=url), harness.files, harness.settings)

    bucket.write_files({"a.png": b"content"})
    url = f"{bucket.options['url']}/a.png"
    assert read_url(url) == b"content"
    with pytest.raises(NotFoundError):
        read_url(f"{url}.absent")
    with pytest.raises(UnavailableError, match="NoSuchBucket"):
        read_url("s3://absent/a.png")
    with patch.dict(os.environ, AWS_SECRET_ACCESS_KEY="wrong"), pytest.raises(UnavailableError):
        read_url(url)
    archived = httpx.Response(403, text="<Error><Code>InvalidObjectState</Code></Error>")
    with (
        intercept_requests(lambda _method, path, _body: None if "list-type" in path else archived),
        pytest.raises(NotFoundError, match="InvalidObjectState"),
    ):
        read_url(url)
