"""Fixtures for the Docker Compose configuration."""

import json
import secrets
import subprocess

import pytest

SECRET_NAMES = ["LOOKALIKE_API_KEY", "MONGODB_PASSWORD", "REDIS_PASSWORD", "REDIS_PRODUCER_PASSWORD"]


@pytest.fixture(scope="session")
def compose_secrets():
    return {name: secrets.token_hex(24) for name in SECRET_NAMES}


@pytest.fixture(scope="session")
def compose(program, pytestconfig, compose_secrets):
    """A function that returns the resolved Compose configuration. It ignores the developer's `.env` file."""

    def load_config(*override_files, env=compose_secrets):
        file_options = [f"--file={file}" for file in ("docker-compose.yml", *override_files)]
        command = [
            program("docker-compose", "docker-compose"),
            *file_options,
            "--env-file=/dev/null",
            "config",
            "--format=json",
        ]
        result = subprocess.run(command, cwd=pytestconfig.rootpath, env=env, capture_output=True, text=True, check=True)
        return json.loads(result.stdout)

    return load_config
