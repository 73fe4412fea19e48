"""The requests of the tenant whose latency is measured. They run in a process of their own."""

import random
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.http_server import run_http_server
from tests.support.images import create_image

SEARCH_COLLECTION, UPLOAD_COLLECTION = "probe", "probe-uploads"
PAUSE_S = 0.15
POLL_INTERVAL_S = 0.05
TIMEOUT_S = 40


def run_probes(
    url: str, key: str, image_ids: list[str], duration_s: float
) -> tuple[dict[str, list[float]], Counter[str]]:
    """Repeat each probe in its own thread for `duration_s`. Return the latencies by probe, and the status counts."""
    statuses: list[str] = []
    upload_path = f"/v1/collections/{UPLOAD_COLLECTION}"
    with (
        httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=TIMEOUT_S,
            trust_env=False,
            event_hooks={"response": [lambda response: statuses.append(str(response.status_code))]},
        ) as http,
        run_http_server() as server,
    ):
        image_url = server.add_route("/image", create_image(0))

        def fetch_url() -> None:
            """Add a URL, and wait until it is searchable."""
            image = {"id": f"url-{random.getrandbits(64)}", "url": image_url}
            job = http.post(f"{upload_path}/images", json={"images": [image]}).raise_for_status().json()
            deadline = time.monotonic() + TIMEOUT_S
            while job["status"] != "finished" and time.monotonic() < deadline:
                time.sleep(POLL_INTERVAL_S)
                job = http.get(f"/v1/jobs/{job['id']}").raise_for_status().json()
            if not job["counts"]["ready"]:
                statuses.append("not fetched")

        probes = {
            "search": lambda: http.post(
                f"/v1/collections/{SEARCH_COLLECTION}/search", json={"id": random.choice(image_ids)}
            ),
            "url search": lambda: http.post(f"{upload_path}/search", json={"url": image_url}),
            "upload": lambda: http.put(
                f"{upload_path}/images/{(seed := random.getrandbits(64))}", content=create_image(seed)
            ),
            "url fetch": fetch_url,
            "healthz": lambda: http.get("/healthz"),
        }
        end_time = time.monotonic() + duration_s

        def measure_latencies(probe: Callable[[], object]) -> list[float]:
            latencies = []
            while (start_time := time.monotonic()) < end_time:
                try:
                    probe()
                except httpx.HTTPError as error:
                    statuses.append(type(error).__name__)
                latencies.append(time.monotonic() - start_time)
                time.sleep(PAUSE_S)
            return latencies

        with ThreadPoolExecutor(len(probes)) as executor:
            return dict(zip(probes, executor.map(measure_latencies, probes.values()), strict=True)), Counter(statuses)
