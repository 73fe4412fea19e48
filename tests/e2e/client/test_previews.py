"""Previews of query files, through the client, the command and the HTTP API."""

import io

import pytest
from PIL import Image

from lookalike.errors import InvalidError, UnreadableError
from tests.support.documents import create_full_page, create_photo, encode_frames, encode_pdf


def test_preview_is_bounded_and_reports_full_size_of_frame(client, fast_collection):
    data = encode_frames([create_photo(1), create_photo(2, (3200, 400))], "TIFF")
    previews = [client.create_preview(fast_collection, data, frame=frame) for frame in (0, 1)]
    assert [(item.width, item.height, item.frame_count) for item in previews] == [(150, 100, 2), (3200, 400, 2)]
    assert [Image.open(io.BytesIO(item.jpeg)).size for item in previews] == [(150, 100), (1600, 200)]
    assert client.create_preview(fast_collection, encode_pdf([create_full_page(1)] * 3)).frame_count == 3
    assert list(client.images(fast_collection)) == []


def test_preview_rejects_invalid_input(client, stack, fast_collection):
    with pytest.raises(InvalidError, match="no frame 2"):
        client.create_preview(fast_collection, create_photo(1), frame=2)
    for data in (b"", b"words", b"%PDF-1.4 words"):
        with pytest.raises(UnreadableError):
            client.create_preview(fast_collection, data)
    response = stack.http.post(f"/v1/collections/{fast_collection}/previews", json={"url": "x"})
    assert (response.status_code, "one `file`" in response.text) == (422, True)


def test_command_saves_preview_and_does_not_overwrite_input(run_cli, fast_collection, tmp_path):
    input_path, output_path = tmp_path / "scan.tif", tmp_path / "scan.jpg"
    create_photo(1).save(input_path)
    assert "150 × 100" in run_cli("images", "preview", fast_collection, input_path, output_path).stderr
    assert "overwrite" in run_cli("images", "preview", fast_collection, input_path, input_path, exit_code=1).stderr
    assert [Image.open(io.BytesIO(path.read_bytes())).format for path in (input_path, output_path)] == ["TIFF", "JPEG"]
