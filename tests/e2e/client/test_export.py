"""Exports, read back with NumPy and pandas."""

import json

import numpy as np
import pandas as pd
import pytest

from lookalike import Item
from lookalike.errors import ConflictError, InvalidError
from tests.support.catalog_builder import extract_test_features
from tests.support.exif import create_photo
from tests.support.images import create_image

IDS = ["007", "1e3", "NA", "a|b", '写真/"猫",\u2028😀.jpg', *(f"{index:04}" for index in range(97))]
"""More than one page."""
FILES = {image_id: create_image(seed) for seed, image_id in enumerate(IDS)} | {
    "007": create_photo(0, "2022:02:15 23:30:00")
}


@pytest.fixture(scope="module")
def exported_collection(client):
    client.create("exported", descriptors=["sectors", "wavelet"])
    client.add("exported", [Item(data, image_id, metadata={"sku": image_id}) for image_id, data in FILES.items()])
    client.add("exported", {"failed": create_image(0)[:100]})
    yield "exported"
    client.drop("exported")


def test_export_has_aligned_rows_that_numpy_and_pandas_read(exported_collection, run_cli, tmp_path):
    directory = tmp_path / "new/export"
    assert "102 images" in run_cli("export", exported_collection, directory).stdout
    expected_names = {"manifest.json", "images.jsonl", "ids.npy", "sectors.npy", "wavelet.npy"}
    assert {path.name for path in directory.iterdir()} == expected_names
    assert json.loads((directory / "manifest.json").read_text())["images"] == len(IDS)
    ids = np.load(directory / "ids.npy").tolist()
    assert ids == sorted(IDS) == pd.read_json(directory / "images.jsonl", lines=True, dtype=False)["id"].tolist()
    with (directory / "images.jsonl").open() as lines:
        table = pd.json_normalize([json.loads(line) for line in lines])
    assert table["metadata.sku"].tolist() == ids
    assert table.set_index("id").loc["007", "file.taken_at"] == "2022-02-15T23:30:00"
    for name in ("sectors", "wavelet"):
        vectors = np.load(directory / f"{name}.npy", mmap_mode="r")
        assert (vectors.dtype, len(vectors)) == (np.float32, len(ids))
        for row in (0, ids.index("007"), -2, -1):
            np.testing.assert_array_equal(vectors[row], extract_test_features(FILES[ids[row]])[2][name].global_vector)


def test_export_selects_images_and_descriptors(client, exported_collection, run_cli, tmp_path):
    run_cli("export", exported_collection, tmp_path / "a", "--no-vectors", "--filter", "$format=jpeg")
    assert [(path.name, np.load(path).tolist()) for path in (tmp_path / "a").glob("*.npy")] == [("ids.npy", ["007"])]
    manifest = client.export_collection(
        exported_collection, tmp_path / "b", descriptors="wavelet", filter={"sku": "none"}
    )
    assert (list(manifest.descriptors), len(np.load(tmp_path / "b/wavelet.npy"))) == (["wavelet"], 0)
    with pytest.raises(InvalidError, match="It has sectors, wavelet"):
        client.export_collection(exported_collection, tmp_path / "c", descriptors="semantic")
    assert not (tmp_path / "c").exists()


def test_export_never_overwrites_a_file(client, exported_collection, tmp_path):
    user_file = tmp_path / "export/ids.npy"
    # The file appears during the first export, and exists before the second.
    for progress in (lambda _: user_file.write_text("mine"), None):
        with pytest.raises(ConflictError, match="new or empty"):
            client.export_collection(exported_collection, user_file.parent, descriptors=[], progress=progress)
    with pytest.raises(InvalidError, match="Cannot export"):
        client.export_collection(exported_collection, user_file)
    assert (list(user_file.parent.iterdir()), user_file.read_text()) == ([user_file], "mine")


def test_reindex_during_export_fails_it_and_leaves_no_files(client, exported_collection, tmp_path):
    def reindex_collection(_):
        assert [path.name for path in (tmp_path / "export").iterdir()] == ["incomplete"]
        client.wait(client.reindex(exported_collection))

    with pytest.raises(ConflictError, match="reindexed"):
        client.export_collection(exported_collection, tmp_path / "export", progress=reindex_collection)
    assert not (tmp_path / "export").exists()
