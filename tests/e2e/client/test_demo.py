"""The searches that `make run` shows."""

from contextlib import suppress

import pytest

import demo.__main__ as demo
from lookalike.errors import NotFoundError, SetupError
from lookalike.settings import load_settings


@pytest.fixture
def run_demo(client, run_cli, monkeypatch, tmp_path, photos, write_files):
    """Runs the demo on two photos with the in-process CLI, and returns the standard output by command line."""
    directory = write_files({f"{name}.jpg": photos[name] for name in ("coffee", "motorcycle_left")})
    monkeypatch.setattr(demo, "write_photos", lambda _: directory)

    def show_searches(*, has_own_photos=False):
        outputs = {}

        def record_command(_, *arguments):
            outputs[" ".join(map(str, arguments))] = run_cli(*arguments).stdout

        monkeypatch.setattr(demo, "run_command", record_command)
        demo.show_searches(load_settings(), client, directory if has_own_photos else None)
        return outputs

    yield show_searches
    for name in ("samples", "photos"):
        with suppress(NotFoundError):
            client.drop(name)


def list_commands(outputs):
    return ["text" if "--text" in command else command.split()[0] for command in outputs]


def test_demo_works_without_model_and_reindexes_samples_once_available(run_demo, monkeypatch):
    def raise_setup_error(*_):
        raise SetupError("The model is not available.")

    with monkeypatch.context() as patch:
        patch.setattr(demo, "prepare_model", raise_setup_error)
        assert list_commands(run_demo()) == ["add", "search"]
    outputs = run_demo()
    assert list_commands(outputs) == ["add", "reindex", "text", "search"]
    assert "coffee.jpg" in outputs["search samples --text a cup of coffee --limit 5"].splitlines()[1]


def test_demo_searches_own_photos_by_text_and_image(run_demo):
    assert list_commands(run_demo(has_own_photos=True)) == ["add", "text", "search"]


def test_demo_does_not_reindex_own_photos(run_demo, client):
    client.create("photos", descriptors=["wavelet"])
    assert list_commands(run_demo(has_own_photos=True)) == ["add", "search"]
    assert client.collection("photos").model is None
