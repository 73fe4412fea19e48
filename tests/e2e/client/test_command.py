"""The `lookalike` commands."""

import json
import subprocess

import httpx
import pytest

from tests.support.images import create_image
from tests.support.stack import LOOKALIKE


def test_add_creates_collection_and_reports_failures_with_exit_code(run_cli, client, collection, write_files):
    directory = write_files({"a.png": create_image(1), "bad.jpg": b"Hello", "a.xmp": b""})
    result = run_cli("add", collection, directory, "--descriptor", "wavelet", "--metadata", "sku=007", exit_code=1)
    assert result.stdout == f"{collection}: 1 added, 1 failed.\n"
    assert "Failed: bad.jpg: " in result.stderr
    assert "Ignored 1 other file: 1 .xmp" in result.stderr
    assert client.search(collection, create_image(1))[0].metadata == {"sku": "007"}
    (directory / "bad.jpg").unlink()
    assert json.loads(run_cli("add", collection, directory, "--json").stdout)["unchanged"] == 1


def test_add_manifest_stores_filterable_metadata_for_paths_and_urls(run_cli, fast_collection, write_files, proxy):
    proxy.intercept = lambda *_: httpx.Response(200, content=create_image(2))
    rows = f"\ufeffid;path;url;price;sku\r\nred;a.png;;79,90;007\r\nblue;;{proxy.url}/b;120;12\r\n"
    directory = write_files({"a.png": create_image(1), "shop.csv": rows.encode()})
    assert "price (number-comma), sku (text)" in run_cli("add", fast_collection, directory / "shop.csv").stderr
    for condition, image_id in {"price<80": "red", "sku=007": "red", "sku=12": "blue", "sku!=12": "red"}.items():
        listing = json.loads(run_cli("images", "list", fast_collection, "--filter", condition, "--json").stdout)
        assert [image["id"] for image in listing["images"]] == [image_id]


def test_output_preserves_ids_and_escapes_control_characters(run_cli, client, fast_collection, tmp_path):
    ids = ["<b>x</b>.jpg", "=1+1", "[bold]x", "a/b c/ü?#%.jpg", "写真/猫.png", ":smile:", "-x", "long" * 60]
    client.add(
        fast_collection,
        {image_id: create_image(index) for index, image_id in enumerate(ids)},
        {"\x9b2J\u202e": create_image(9)},
    )
    run_cli("images", "patch", fast_collection, "=1+1", "note=\x1b[2J\x9b")
    for arguments in (["images", "list", fast_collection], ["search", fast_collection, "-"]):
        table = run_cli(*arguments, stdin=create_image(0)).stdout
        assert all(image_id in table for image_id in ids)
        text = run_cli(*arguments, "--json", stdin=create_image(0)).stdout
        assert {record["id"] for record in next(iter(json.loads(text).values()))} == {*ids, "\x9b2J\u202e"}
        assert not {"\x1b", "\x9b", "\u202e"} & set(table + text)
    for index, image_id in enumerate(ids):
        run_cli("images", "put", fast_collection, "--", image_id, "-", stdin=create_image(index))
        assert image_id in run_cli("images", "show", fast_collection, "--", image_id).stdout
        run_cli("images", "download", fast_collection, "--", image_id, tmp_path / "saved")
        assert (tmp_path / "saved").read_bytes() == create_image(index)
    assert (
        run_cli("images", "delete", fast_collection, "--", *ids, "absent", exit_code=1).stdout == "Deleted 8 images.\n"
    )


def test_images_put_stores_file_under_explicit_id(run_cli, client, fast_collection, write_files):
    path = write_files({"a.png": create_image(1)}) / "a.png"
    assert json.loads(run_cli("images", "put", fast_collection, "shoes/1", path, "--json").stdout)["id"] == "shoes/1"
    assert client.file(fast_collection, "shoes/1") == create_image(1)


def test_search_json_matches_api_response(run_cli, stack, sample_collection):
    box = {"x": 10, "y": 20, "width": 300, "height": 200}
    query = {"id": "motorcycle_left", "box": box, "positive": [{"id": "rocket", "box": box}], "negative": ["missing"]}
    query |= {"exclude": ["chelsea"], "filter": {"price": {"gt": 0, "lte": 40}}, "group_by": "kind", "limit": 2}
    options = "--id motorcycle_left --box 10,20,300,200 --like rocket@10,20,300,200 --unlike missing --exclude chelsea"
    options += " --filter price>0 --filter price<=40 --group-by kind -n 2 --method hybrid --offset 0 --json"
    cli_results = json.loads(run_cli("search", sample_collection, *options.split()).stdout)
    api_results = stack.http.post(f"/v1/collections/{sample_collection}/search", json=query).json()
    assert cli_results["skipped"] == api_results["skipped"] == ["missing"]
    assert [(match["id"], match["score"]) for match in cli_results["results"]] == [
        (match["id"], match["score"]) for match in api_results["results"]
    ]
    assert len(cli_results["results"]) == 2


def test_search_and_duplicates_report_identical_images(run_cli, client, collection, photos):
    client.add(collection, {"a": photos["chelsea"], "b": photos["chelsea"], "c": photos["rocket"]})
    assert "100% shown, turned 0°" in run_cli("search", collection, "--id", "a", "--method", "copies").stdout
    assert "1 group of duplicates" in run_cli("duplicates", collection).stderr
    [group] = json.loads(run_cli("duplicates", collection, "--last", "--json").stdout)["groups"]
    assert (group["kind"], {image["id"] for image in group["images"]}) == ("identical", {"a", "b"})


def test_collection_lifecycle_requires_confirmation_to_delete(run_cli, client, collection):
    run_cli("collections", "create", collection, "--descriptor", "wavelet")
    client.add(collection, create_image(1))
    job = json.loads(run_cli("reindex", collection, "--descriptor", "sectors", "--json").stdout)
    assert "is finished: 1 image ready" in run_cli("job", job["id"]).stdout
    assert json.loads(run_cli("collections", "show", collection, "--json").stdout)["descriptors"] == ["sectors"]
    assert "0 images ready" in run_cli("retry", collection).stdout
    assert "--yes" in run_cli("images", "delete", collection, "--filter", "a!=1", exit_code=1).stderr
    run_cli("collections", "delete", collection, stdin=b"n\n", exit_code=1)
    assert client.collection(collection).counts.ready == 1
    run_cli("collections", "delete", collection, "--yes")
    assert collection not in run_cli("collections").stdout


def test_printed_reindex_command_adds_search_by_text(run_cli, client, fast_collection, photos):
    client.add(fast_collection, {name: photos[name] for name in ("chelsea", "coffee", "rocket")})
    assert "reindex" in run_cli("search", fast_collection, "--text", "a cup", exit_code=1).stderr
    command = f"lookalike reindex {fast_collection} --model clip"
    assert command in run_cli("status").stderr
    assert command in run_cli("collections").stderr
    run_cli(*command.split()[1:])
    result = run_cli("collections", "show", fast_collection)
    assert ("clip" in result.stdout, result.stderr) == (True, "")
    assert run_cli("search", fast_collection, "--text", "a cup", "-n", "1").stdout.split()[-1] == "coffee"
    assert client.search(fast_collection, photos["rocket"], text="a launch pad").ids[0] == "rocket"


def test_model_option_is_stored_and_never_changed_by_add(run_cli, client, collection, write_files):
    assert "siglip2" in run_cli("collections", "create", collection, "--model", "siglip2").stdout
    directory = write_files({"a.png": create_image(1)})
    assert "reindex" in run_cli("add", collection, directory, "--model", "clip", exit_code=1).stderr
    client.drop(collection)


def test_key_and_webhook_secrets_are_printed_only_on_creation(run_cli, fast_collection, proxy):
    for group, create_argument, delete_command in (("keys", "read", "revoke"), ("webhooks", proxy.url, "delete")):
        secret = run_cli(group, "create", create_argument, "--collection", fast_collection).stdout.strip()
        listing = run_cli(group, "list", "--json").stdout
        [created_record] = [record for record in json.loads(listing)[group] if record["collection"] == fast_collection]
        assert run_cli(group, "--json", "list").stdout == run_cli(group, "--json").stdout == listing
        assert len(secret) > 20
        assert secret not in listing
        assert created_record["id"] in run_cli(group).stdout
        run_cli(group, delete_command, created_record["id"])
        assert created_record["id"] not in run_cli(group).stdout


def test_link_prints_valid_sign_in_code(run_cli, stack):
    url, _, code = run_cli("link").stdout.strip().partition("/#code=")
    assert url == stack.url
    assert stack.http.post("/sign-in", json={"code": code}).json()["secret"]


def test_status_lists_workers_and_collections(run_cli, sample_collection):
    stdout = run_cli("status").stdout
    assert all(expected_text in stdout for expected_text in ("is ready", "extract", "query", sample_collection))
    assert json.loads(run_cli("status", "--json").stdout)["ready"]
    assert "# TYPE" in run_cli("status", "--metrics").stdout


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        ("add c nowhere", 1, "Cannot read nowhere"),
        ("add c", 2, "at least one"),
        ("add a/b .", 1, "cannot name a collection"),
        ("add c nowhere.csv", 1, "Cannot read nowhere.csv"),
        ("add c . --metadata x", 1, "like brand=acme"),
        ("search c", 2, "specify an example"),
        ("search c nowhere.jpg", 1, "use --id"),
        ("search c sunset", 1, "lookalike search c --text sunset"),
        ("search c red car", 1, "lookalike search c --text 'red car'"),
        ("search c a.jpg b.jpg", 2, "only one example"),
        ("search c --text=", 1, "the text is empty"),
        ("reindex c --model other", 2, "siglip2"),
        ("search c .", 1, "Is a directory"),
        ("search nowhere --id a", 1, "nowhere"),
        ("search c --id a --box 1,2", 1, "X,Y,WIDTH,HEIGHT"),
        ("search c --id a --filter {a:1}", 1, "not JSON"),
        ("search c --id a --filter a=1 --filter a=2", 1, '"in"'),
        ("search c --id a --method near", 2, "regions"),
        ("images delete c", 2, "either ids or --filter"),
        ("images list c -n 99999999999999999999", 2, "less than or equal"),
        ("job nothing", 1, "no job"),
    ],
)
def test_invalid_arguments_print_error_and_set_exit_code(
    run_cli, tmp_path, monkeypatch, arguments, exit_code, expected_message
):
    monkeypatch.chdir(tmp_path)
    result = run_cli(*arguments.split(), exit_code=exit_code)
    assert expected_message in result.stderr
    assert not result.stdout


def test_installed_script_uses_data_directory_and_escapes_unencodable_output(stack, client, fast_collection):
    client.add(fast_collection, {"猫": create_image(1)})
    env = {"LOOKALIKE_DATA": str(stack.data), "PYTHONIOENCODING": "cp1252"}
    result = subprocess.run([LOOKALIKE, "images", "list", fast_collection], env=env, capture_output=True, check=True)
    assert b"\\u732b" in result.stdout
