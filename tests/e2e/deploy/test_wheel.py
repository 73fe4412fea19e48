"""Installation in a new virtual environment, from the built wheel and from a Git URL."""

import json
import signal
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from tests.support.stack import Stack


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.soak)])
def test_installed_package_runs_up_add_and_search(pytestconfig, tmp_path, photos, source):
    root, venv_directory = pytestconfig.rootpath, tmp_path / "venv"

    def run_uv(*arguments):
        subprocess.run([find_uv_bin(), "--quiet", *arguments], cwd=tmp_path, check=True)

    requirement = f"lookalike @ git+{root.as_uri()}"
    if source == "wheel":
        run_uv("build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, root)
        (requirement,) = tmp_path.glob("*.whl")
        with zipfile.ZipFile(requirement) as archive:
            packages = {name.partition("/")[0] for name in archive.namelist() if ".dist-info/" not in name}
        assert packages == {"lookalike", *(path.name for path in root.glob("services/*/lookalike_*"))}
    run_uv("venv", "--python", sys.executable, venv_directory)
    run_uv("pip", "install", "--python", venv_directory, "--constraint", root / "constraints.txt", requirement)

    (image_directory := tmp_path / "images").mkdir()
    for name in ("coffee", "motorcycle_left", "rocket"):
        (image_directory / f"{name}.jpg").write_bytes(photos[name])
    (tmp_path / "example.jpg").write_bytes(photos["motorcycle_right"])

    program = venv_directory / "bin/lookalike"
    with Stack(tmp_path / "data", program=program) as stack:
        # The command reads the URL and the API key from the data directory.
        options = {"cwd": tmp_path, "env": stack.server_env | {"LOOKALIKE_DATA": str(stack.data)}}
        subprocess.check_call([program, "add", "photos", "images"], **options)
        for query, expected_id in [(["example.jpg"], "motorcycle_left.jpg"), (["--text", "a cup"], "coffee.jpg")]:
            output = subprocess.check_output([program, "search", "photos", *query, "--json"], **options)
            assert json.loads(output)["results"][0]["id"] == expected_id
        assert [stack.http.get(path).status_code for path in ("/", "/docs")] == [200, 200]

        assert stack.stop(signal.SIGINT) == 0
        assert stack.list_all_processes() == []
