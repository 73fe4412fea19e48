"""Status, metrics and logs."""

import json

from prometheus_client.parser import text_string_to_metric_families

from lookalike.launcher.polling import wait_until
from tests.support.images import create_image

SERVICES = {"gateway", "ingest", "extract", "query", "feedback", "watch"}


def read_log_records(stack, service):
    """Return the parsed JSON lines of the log of `service`."""
    return [json.loads(line) for line in (stack.directory.logs / f"{service}.log").read_text().splitlines()]


def test_status_lists_every_service(stack):
    def get_running_services():
        return {worker["service"] for worker in stack.http.get("/v1/status").json()["workers"]}

    wait_until(lambda: get_running_services() == SERVICES, "A service is missing from the status.")
    assert stack.http.get("/v1/status").json()["ready"]


def test_metrics_include_samples_from_worker_services(collection_client):
    collection_client.index_images({"a": create_image(1), "b": create_image(2)})
    collection_client.search_images(id="a")

    def read_samples():
        """Return the value of each sample in /metrics, keyed by (name, *label values)."""
        families = text_string_to_metric_families(collection_client.stack.http.get("/metrics").text)
        return {
            (sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples
        }

    expected_samples = {("lookalike_stage_seconds_count", "wavelet"), ("lookalike_search_seconds_count", "wavelet")}
    wait_until(lambda: expected_samples <= read_samples().keys(), "The duration histograms are missing from /metrics.")
    names = {name for name, *_ in read_samples()}
    assert {"lookalike_backlog", "lookalike_backlog_age_seconds", "lookalike_index_lag_revisions"} <= names


def test_logs_are_json_and_carry_one_request_id_across_the_services(limited_client, scripted_server):
    stack, headers = limited_client.stack, {"X-Request-Id": limited_client.name}
    images = [
        {"id": name, "url": scripted_server.add_route(f"/{name}", create_image(seed))}
        for seed, name in enumerate("abc")
    ]
    limited_client.wait_for_job(limited_client.post("/images", json={"images": images}, headers=headers))
    response = limited_client.post("/search", json={"id": "a", "positive": ["b"]}, headers=headers)
    assert response.headers["X-Request-Id"] == limited_client.name
    for service in SERVICES - {"watch"}:
        wait_until(
            lambda service=service: (
                limited_client.name in {line.get("request_id") for line in read_log_records(stack, service)}
            ),
            f"The request is not in the log of {service}.",
            10,
        )
        assert stack.key not in (stack.directory.logs / f"{service}.log").read_text()
