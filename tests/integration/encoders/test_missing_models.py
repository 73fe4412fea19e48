"""Offline upgrades, download progress, and the handling of a model that is unavailable."""

import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from lookalike.encoders import loader, preparation
from lookalike.encoders.download import fetch_checkpoint
from lookalike.encoders.loader import ModelCache, prepare_model
from lookalike.encoders.registry import DINOV2_SMALL
from lookalike.errors import SetupError, UnavailableError
from lookalike.settings import Settings

PIXELS = np.random.default_rng(0).integers(256, size=(28, 42, 3), dtype=np.uint8)


@pytest.fixture
def offline_settings(tmp_path):
    """Settings with an empty cache and an empty model directory."""
    return Settings(cache=tmp_path / "cache", model_folder=tmp_path / "weights")


@pytest.fixture
def corrupt_hub_url():
    """The URL of a mock of Hugging Face that serves the same 1,000 bytes for every file."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for name, value in {"Content-Length": "1000", "ETag": '"abc"', "X-Repo-Commit": "0" * 40}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(bytes(1000))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def run_prefetch(cache_directory, *model_ids, **variables):
    env = os.environ | {"LOOKALIKE_CACHE": str(cache_directory), "LOOKALIKE_MODEL_FOLDER": "", **variables}
    command = [sys.executable, "-m", "lookalike.launcher.prefetch", *model_ids]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def test_offline_prefetch_continues_after_missing_model_and_uses_cached_weights(tmp_path):
    snapshot_directory = tmp_path / "model/hub/models--facebook--dinov2-small/snapshots" / DINOV2_SMALL.revision
    snapshot_directory.parent.mkdir(parents=True)
    snapshot_directory.symlink_to(fetch_checkpoint(DINOV2_SMALL, Settings()).directory.absolute())
    result = run_prefetch(tmp_path, "clip", "dinov2-small", HF_HUB_OFFLINE="1")
    assert result.returncode == 1
    for expected in ("`clip` is not available", "LOOKALIKE_MODEL_FOLDER/clip", "`regions`, `sectors` and `wavelet`"):
        assert expected in result.stderr
    settings = Settings(cache=tmp_path, model_folder=tmp_path / "absent")
    assert ModelCache(settings).get_image_encoder("dinov2-small").encode_image(PIXELS).shape == (384,)


def test_prefetch_reports_progress_without_terminal(tmp_path, corrupt_hub_url):
    result = run_prefetch(tmp_path, "clip", HF_ENDPOINT=corrupt_hub_url, HF_HUB_OFFLINE="0", NO_PROXY="127.0.0.1")
    assert "Downloading model.safetensors of the model `clip`" in result.stderr
    assert "The download was discarded" in result.stderr


def test_graph_cached_by_first_release_works_without_weights(offline_settings):
    prepare_model(Settings(), "dinov2-small")
    source_directory = loader._get_tower_directory(DINOV2_SMALL, "image", "int8", Settings()).absolute()
    expected_encoder = ModelCache(Settings()).get_image_encoder("dinov2-small")
    released_directory = offline_settings.cache / "model" / "ed25f3a3-3"
    released_directory.mkdir(parents=True)
    # 0.1.0 embedded the weights in the ONNX file.
    onnx.save(onnx.load(source_directory / "graph.onnx"), released_directory / "int8.onnx")
    np.savez(
        released_directory / "int8.npz",
        positions=np.load(source_directory / "positions.npy"),
        picture=PIXELS,
        patches=expected_encoder.encode_tokens(PIXELS)[1].reshape(-1, 384),
    )
    encoder = ModelCache(offline_settings).get_image_encoder("dinov2-small")
    np.testing.assert_equal(encoder.encode_tokens(PIXELS), expected_encoder.encode_tokens(PIXELS))


def test_missing_model_is_retried_and_logged_with_backoff(offline_settings, monkeypatch, caplog):
    clock = SimpleNamespace(time_s=0)
    monkeypatch.setattr(preparation, "time", SimpleNamespace(monotonic=lambda: clock.time_s))
    models, attempt_times_s = ModelCache(offline_settings), []
    for time_s in range(1000):
        clock.time_s = time_s
        caplog.clear()
        with pytest.raises(SetupError, match=r"tokenizer\.json.*LOOKALIKE_MODEL_FOLDER/clip"):
            models.get_text_encoder("clip")
        attempt_times_s += [time_s] * len(caplog.records)
    assert attempt_times_s == [0, 10, 30, 70, 150, 310, 610, 910]


def test_model_prepared_by_another_process_is_loaded_during_backoff(offline_settings):
    prepare_model(Settings(), "dinov2-small")
    models = ModelCache(offline_settings)
    models.preload_model("dinov2-small")
    directory, source_directory = (
        loader._get_tower_directory(DINOV2_SMALL, "image", "int8", settings)
        for settings in (offline_settings, Settings())
    )
    directory.symlink_to(source_directory.absolute())
    assert models.get_image_encoder("dinov2-small").encode_image(PIXELS).shape == (384,)


def test_slow_download_delays_only_first_caller(offline_settings, monkeypatch):
    download_finished, attempts = threading.Event(), []
    monkeypatch.setattr(loader, "_prepare_tower", lambda *args: (attempts.append(args), download_finished.wait(60)))
    models, start_time = ModelCache(offline_settings, timeout_s=0.2), time.monotonic()
    for _ in range(100):
        with pytest.raises(UnavailableError, match="being downloaded"):
            models.get_text_encoder("clip")
    download_finished.set()
    assert time.monotonic() - start_time < 10
    assert len(attempts) == 1
