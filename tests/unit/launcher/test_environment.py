"""Settings passed to a service through environment variables."""

import os
from pathlib import Path
from unittest.mock import patch

from pydantic import SecretStr

from lookalike.launcher.stack import build_environment
from lookalike.settings import Settings


def reload_from_environment(settings):
    """Return the settings that a process with the environment for `settings` would load."""
    with patch.dict(os.environ, build_environment(settings)):
        return Settings()


def test_build_environment_round_trips_settings(tmp_path):
    expected = Settings(
        data=tmp_path / "my data",
        api_key=SecretStr("100% $ecret"),
        allowed_paths=[tmp_path / "a", tmp_path / "b"],
        allowed_hosts=["nas.example"],
        max_file_mb=0.5,
        extract_workers=3,
    )
    assert reload_from_environment(expected).model_dump() == expected.model_dump()


def test_build_environment_makes_relative_paths_absolute():
    actual = reload_from_environment(Settings(model_folder=Path("model"), allowed_paths=[Path("photos")]))
    assert (actual.model_folder, actual.allowed_paths) == (Path.cwd() / "model", [Path.cwd() / "photos"])
