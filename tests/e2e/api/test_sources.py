"""Sources through the HTTP API, the client and the command."""

import pytest
from typer.testing import CliRunner

from lookalike import Client
from lookalike.cli.main import app
from lookalike.client import JobFailedError
from lookalike.errors import ForbiddenError, InvalidError, NotFoundError
from lookalike.launcher.polling import wait_until
from tests.support.collection_client import CollectionClient, get_problem_detail
from tests.support.images import create_image
from tests.support.source_libraries import DirectoryLibrary


@pytest.fixture
def library(tmp_path):
    library = DirectoryLibrary(tmp_path / "library")
    library.write_files({f"{number}.png": create_image(number) for number in range(3)})
    return library


@pytest.fixture
def client(stack, collection):
    with Client(stack.url, stack.key) as client:
        client.create(collection, descriptors=["wavelet"])
        yield client
        client.drop(collection)


def test_scheduled_scan_renames_a_searchable_image(client, collection, library):
    source = client.sources.put(collection, "photos", library.root, id_prefix="p/", interval_s=0.1, prune=True)
    assert client.wait(source.running_scan).scan.added == 3
    client.patch(collection, "p/0.png", {"tag": "kept"})
    library.rename_file("0.png", "new/0.png")
    wait_until(lambda: "p/new/0.png" in {image.id for image in client.images(collection)}, "No scheduled scan ran.")
    matches = client.search(collection, create_image(0))
    assert (len(matches), matches[0].id, matches[0].metadata) == (3, "p/new/0.png", {"tag": "kept"})
    assert client.file(collection, "p/new/0.png") == create_image(0)
    assert client.thumbnail(collection, "p/new/0.png").startswith(b"\xff\xd8")

    library.root.rename(library.root.with_name("unmounted"))
    with pytest.raises(JobFailedError, match="Nothing was pruned"):
        client.wait(client.sources.scan(collection, "photos"))
    assert "No such file" in client.sources.get(collection, "photos").last_scan.error
    client.sources.delete(collection, "photos")
    assert (list(client.sources.list_all(collection)), client.collection(collection).counts.ready) == ([], 3)
    with pytest.raises(NotFoundError):
        client.sources.scan(collection, "photos")


def test_only_an_unconfined_admin_key_creates_a_source(stack, client, collection, tmp_path):
    client.sources.put(collection, "a", tmp_path, interval_s=None)
    operations = {
        "get": lambda sources: sources.get(collection, "a"),
        "scan": lambda sources: sources.scan(collection, "a"),
        "put": lambda sources: sources.put(collection, "b", tmp_path),
    }
    for role, scope, allowed_names in [
        ("search", collection, set()),
        ("read", collection, {"get"}),
        ("write", None, {"get", "scan"}),
        ("admin", collection, {"get", "scan"}),
    ]:
        key = client.keys.create(role, collection=scope)
        with Client(stack.url, key.secret) as limited_client:
            for name, run_operation in operations.items():
                if name in allowed_names:
                    assert run_operation(limited_client.sources)
                else:
                    with pytest.raises(ForbiddenError):
                        run_operation(limited_client.sources)
        client.keys.revoke(key.id)


def test_invalid_sources_are_rejected_and_the_list_is_paged(stack, client, collection, tmp_path):
    http, path = CollectionClient(stack, collection), str(tmp_path)
    for name, body, status, text in [
        ("a", {}, 422, "either `path` or `url`"),
        ("a", {"path": path, "interval_s": 0}, 422, "interval_s"),
        ("a b", {"path": path}, 422, "source's name"),
        ("a", {"path": "relative"}, 403, "LOOKALIKE_ALLOWED_PATHS"),
        ("a", {"url": "s3://images/photos"}, 403, "LOOKALIKE_ALLOWED_S3_URLS"),
    ]:
        assert text in get_problem_detail(http.put(f"/sources/{name}", json=body), status)
    for name in "cab":
        assert client.sources.put(collection, name, path, interval_s=None).interval_s is None
    page = http.get("/sources", params={"limit": 1, "after": "a"}).json()
    assert ([source["name"] for source in page["sources"]], page["next"]) == (["b"], "b")
    with pytest.raises(InvalidError, match="needs a source with `prune`"):
        client.sources.scan(collection, "a", confirm_prune=1)


def test_command_reports_scans_and_confirms_a_mass_deletion(stack, client, collection, library):
    def run_command(command, *arguments):
        return CliRunner(env=stack.env).invoke(app, ["sources", command, collection, *map(str, arguments)])

    assert "3 listed, 3 added" in run_command("put", "photos", library.root, "--prune", "--interval", 0).stdout
    library.delete_file("0.png")
    library.delete_file("1.png")
    assert "--confirm-prune 2" in str(run_command("scan", "photos").exception)
    assert "most of the source is missing" in run_command("list").stdout
    assert "2 pruned" in run_command("scan", "photos", "--confirm-prune", 2).stdout
    assert "on request" in run_command("show", "photos").stdout
    assert run_command("delete", "photos").exit_code == 0
    assert [image.id for image in client.images(collection)] == ["2.png"]
