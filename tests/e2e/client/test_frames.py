"""Multi-frame files through the HTTP API, the client and the command."""

import io
import zipfile

import pytest
from PIL import Image

from lookalike.errors import InvalidError, NotFoundError
from lookalike.launcher.polling import wait_until
from tests.support.documents import Page, create_photo, encode_frames, encode_pdf
from tests.support.http_server import run_http_server
from tests.support.image_encoding import encode_image
from tests.support.images import FAST_OPTIONS

PDF = encode_pdf(
    [Page([(create_photo(seed), (0, 0, *size))], size=size) for seed, size in enumerate([(150, 50), (50, 150)])]
)


def get_jpeg_size(data):
    return Image.open(io.BytesIO(data)).size


def test_pdf_is_accepted_from_every_source_and_downloaded_unchanged(client, stack, fast_collection, run_cli, tmp_path):
    (directory := tmp_path / "documents").mkdir()
    (directory / "upload.PDF").write_bytes(PDF)
    (tmp_path / "in-place.pdf").write_bytes(PDF)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("member.pdf", PDF)
    run_cli("add", fast_collection, directory)
    path = f"/v1/collections/{fast_collection}"
    with run_http_server() as server:
        references = [
            {"id": "url", "url": server.add_route("/a", PDF)},
            {"id": "path", "path": str(tmp_path / "in-place.pdf")},
        ]
        for request in ({"json": {"images": references}}, {"files": {"file": ("a.zip", archive.getvalue())}}):
            job_path = f"/v1/jobs/{stack.http.post(f'{path}/images', **request).raise_for_status().json()['id']}"
            wait_until(
                lambda job_path=job_path: stack.http.get(job_path).json()["status"] == "finished",
                "The job did not finish.",
                120,
            )
    assert [(image.status, image.frame_count) for image in client.images(fast_collection)] == [("ready", 2)] * 4
    response = stack.http.get(f"{path}/files/url")
    assert (response.content, response.headers["Content-Type"]) == (PDF, "application/pdf")
    assert response.headers["Content-Disposition"].startswith("attachment")


def test_frame_is_searched_labeled_and_served(client, stack, fast_collection, run_cli, tmp_path):
    animation = encode_frames([create_photo(seed) for seed in (2, 3, 2)], "PNG")
    stack.index_images(fast_collection, {"a.pdf": PDF, "b.png": animation}, **FAST_OPTIONS)
    match, _ = client.search(fast_collection, PDF, frame=1)
    assert (match.id, match.frame, match.width, match.height) == ("a.pdf", 1, 333, 1000)
    assert stack.http.get(match.thumbnail).content == client.thumbnail(fast_collection, "a.pdf", frame=1)
    run_cli("images", "download", fast_collection, "a.pdf", "--frame", 1, tmp_path / "page.jpg")
    assert get_jpeg_size((tmp_path / "page.jpg").read_bytes()) == (160, 480)
    assert client.thumbnail(fast_collection, "b.png", frame=2) == client.thumbnail(fast_collection, "b.png", frame=1)
    with pytest.raises(NotFoundError, match="no frame 3"):
        client.thumbnail(fast_collection, "b.png", frame=3)
    with pytest.raises(InvalidError, match="no frame 2"):
        client.search(fast_collection, PDF, frame=2)
    with pytest.raises(InvalidError, match="need an example"):
        client.search(fast_collection, positive="a.pdf", frame=1)
    assert client.search(fast_collection, positive=[("b.png", None, 1)], negative="b.png").ids == ["a.pdf"]
    (tmp_path / "example.png").write_bytes(encode_image(create_photo(3)))
    output = run_cli("search", fast_collection, tmp_path / "example.png", "--like", "a.pdf@frame=1@0,0,300,900").stdout
    assert "b.png" in output
    assert run_cli("search", fast_collection, tmp_path / "example.png", "-n", 1).stdout.split()[-2:] == ["b.png", "1"]
