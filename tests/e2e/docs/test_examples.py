"""Runs the manual's examples against the stack, page by page, in a directory that holds `photos/` and `cat.jpg`.

Blocks fenced as `sh` or `python` run in order, and their variables carry on through the page. A block with
`title="NAME"` is saved under that name. Fence what cannot run here as `console`, and output as `text`.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from lookalike import Client

ROOT = Path(__file__).parents[3]
FENCE = re.compile(r'^( *)```(\w*)(?: title="(.+?)")? *\n(.*?)^\1```', re.MULTILINE | re.DOTALL)
PHOTOS = ["astronaut", "chelsea", "coffee", "rocket", "motorcycle_left", "motorcycle_right"]
PRELUDE = """
import subprocess as _subprocess
from pathlib import Path as _Path
_Path(".variables").touch()

def _run_shell(code, location):
    script = f"set -aeuo pipefail; source .variables; _saved=$PWD/.variables\\n{code}\\nexport -p > $_saved"
    if _subprocess.run(["bash", "-c", script]).returncode:
        raise SystemExit(f"The example at {location} failed.")
"""


def iterate_code_blocks(page):
    text = page.read_text()
    for match in FENCE.finditer(text):
        if match[2] in {"sh", "python"} or match[3]:
            yield text.count("\n", 0, match.start()) + 1, match[2], match[3], textwrap.dedent(match[4])


def build_script(page):
    steps = [PRELUDE]
    for line, language, title, code in iterate_code_blocks(page):
        external_url = re.search(r"https?://(?!127\.0\.0\.1:[{$])\S+", code)
        assert not external_url, (
            f"{page.name}:{line} would contact {external_url[0]}. Use $LOOKALIKE_URL, or fence it as console."
        )
        if title:
            steps.append(f"_Path({title!r}).write_text({code!r})")
        elif language == "sh":
            steps.append(f"_run_shell({code!r}, '{page.name}:{line}')")
        else:
            steps.append(f"exec(compile({'\n' * line + code!r}, {str(page)!r}, 'exec'))")
    return "\n".join(steps)


@pytest.fixture
def cleanup(stack):
    """Deletes the collections and webhooks that a page created, so that no other page depends on them."""
    with Client(stack.url, stack.key) as client:

        def list_resources():
            collections = {(client.drop, collection.name) for collection in client.collections()}
            return collections | {(client.webhooks.delete, webhook.id) for webhook in client.webhooks.all()}

        before = list_resources()
        yield
        for remove, name in list_resources() - before:
            remove(name)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if any(iterate_code_blocks(page))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documentation_examples_run(page, stack, photos, tmp_path, cleanup):
    (tmp_path / "photos").mkdir()
    for name in PHOTOS:
        (tmp_path / "photos" / f"{name}.jpg").write_bytes(photos[name])
    (tmp_path / "cat.jpg").write_bytes(photos["chelsea"])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        [sys.executable, "-c", build_script(page)],
        cwd=tmp_path,
        env=stack.env | {"PATH": path, "no_proxy": "127.0.0.1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=300,
    )
    output = process.stdout.decode(errors="replace")
    assert process.returncode == 0, output
    assert "urn:lookalike:" not in output, "curl exits with 0 even when the server refuses."
