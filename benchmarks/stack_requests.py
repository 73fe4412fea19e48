"""Sends searches and commands to a running stack."""

import json
import random
import subprocess
from collections.abc import Iterator
from itertools import count
from typing import Any

import httpx

from tests.support.stack import LOOKALIKE, Stack


def generate_texts() -> Iterator[str]:
    """Yield distinct query texts of a typical length, so that no cache can answer a search."""
    rng = random.Random(0)
    for index in count(1):
        color, subject = rng.choice(["red", "white", "black"]), rng.choice(["bicycle", "dog", "boat", "flower"])
        yield f"a photo of a {color} {subject}, number {index}"


def post_search(
    http_client: httpx.Client, collection_name: str, content: bytes | None = None, **query: Any
) -> httpx.Response:
    """POST `query` as JSON, or as a multipart form if `content` holds a query image. The status is not checked."""
    path = f"/v1/collections/{collection_name}/search"
    if content is None:
        return http_client.post(path, json=query)
    return http_client.post(path, files={"file": content}, data={"query": json.dumps(query)})


def run_command(stack: Stack, *arguments: object) -> None:
    """Run `lookalike` with `arguments` against `stack`, discarding its output. Raises if the command fails."""
    subprocess.run([LOOKALIKE, *map(str, arguments)], env=stack.env, check=True, capture_output=True)
