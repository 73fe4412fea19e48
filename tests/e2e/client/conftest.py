"""Fixtures for the tests of the client and the CLI against a running stack."""

import io
import subprocess

import pytest

from lookalike import Client, Item
from lookalike.cli.main import main
from lookalike.launcher.ports import find_free_port
from tests.support.images import FAST_OPTIONS
from tests.support.recording_proxy import run_recording_proxy
from tests.support.stack import LOOKALIKE


@pytest.fixture(autouse=True)
def _isolated_environment(monkeypatch, tmp_path):
    """Point server discovery at an empty data directory and an unused port."""
    monkeypatch.setenv("LOOKALIKE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("LOOKALIKE_PORT", str(find_free_port()))


@pytest.fixture(scope="session")
def client(stack):
    with Client(stack.url, stack.key) as client:
        yield client


@pytest.fixture
def fast_collection(client, collection):
    """A collection whose descriptors need no model."""
    client.create(collection, **FAST_OPTIONS)
    yield collection
    client.drop(collection)


@pytest.fixture(scope="session")
def sample_collection(client, photos):
    """The name of a read-only collection of six photos, with every descriptor."""
    names = ["astronaut", "chelsea", "coffee", "motorcycle_left", "motorcycle_right", "rocket"]
    items = [
        Item(photos[name], name, metadata={"kind": name.partition("_")[0], "price": 10 * index})
        for index, name in enumerate(names)
    ]
    assert client.add("client-samples", items).added == len(names)
    return "client-samples"


@pytest.fixture
def write_files(tmp_path):
    """`write_files({"a/b.png": data})` writes the files and returns their root directory."""

    def write_directory(files, name="images"):
        for path, data in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_bytes(data)
        return tmp_path / name

    return write_directory


@pytest.fixture
def run_cli(stack, monkeypatch, capsys):
    """Runs `lookalike` in this process, through the installed script's `main`, and asserts its exit code."""
    monkeypatch.setenv("LOOKALIKE_URL", stack.url)
    monkeypatch.setenv("LOOKALIKE_API_KEY", stack.key)

    def run_command(*arguments, exit_code=0, stdin=b""):
        monkeypatch.setattr("sys.argv", [LOOKALIKE, *map(str, arguments)])
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = capsys.readouterr()
        assert exit_info.value.code == exit_code, stdout + stderr
        return subprocess.CompletedProcess(arguments, exit_code, stdout, stderr)

    return run_command


@pytest.fixture
def proxy(stack):
    """A recording proxy in front of the stack."""
    with run_recording_proxy(stack.http) as proxy:
        yield proxy


@pytest.fixture
def proxied_client(stack, proxy):
    """A client whose requests pass through `proxy`."""
    with Client(proxy.url, stack.key) as client:
        yield client
