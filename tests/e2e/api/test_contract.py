"""Requests that Schemathesis generates from the OpenAPI document cause no server error."""

import json
from contextlib import suppress

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.support.images import create_image


def replace_urls(value, url):
    """Return `value` with every URL field set to `url`, so that the stack contacts only the test's own server."""
    match value:
        case dict():
            return {name: url if name == "url" else replace_urls(item, url) for name, item in value.items()}
        case list():
            return [replace_urls(item, url) for item in value]
        case str() | bytes() if "url" in str(value):
            return json.dumps({"url": url})
    return value


@pytest.mark.parametrize("example_count", [8, pytest.param(150, marks=pytest.mark.soak)])
def test_generated_requests_cause_no_server_error(limited_client, scripted_server, example_count):
    stack, url, responses = limited_client.stack, scripted_server.add_route("/a", create_image(1)), []

    def send_case(case, use_existing_ids):
        """Send `case` and validate its response. `use_existing_ids` substitutes an existing collection and image."""
        case.body = replace_urls(case.body, url)
        if use_existing_ids:
            existing_ids = {"name": limited_client.name, "image_id": "a"}
            case.path_parameters |= {
                name: existing_ids[name] for name in existing_ids.keys() & case.path_parameters.keys()
            }
        checks = [not_a_server_error, response_schema_conformance]
        responses.append(case.call_and_validate(headers={"Authorization": f"Bearer {stack.key}"}, checks=checks))

    for operation in schemathesis.openapi.from_url(f"{stack.url}/openapi.json").get_all_operations():
        has_input = operation.ok().body or operation.ok().query
        for mode in GenerationMode if has_input else [GenerationMode.POSITIVE]:
            limited_client.put("", json={"descriptors": ["wavelet"]})
            limited_client.upload_image("a", create_image(1))

            @settings(
                max_examples=example_count,
                derandomize=True,
                deadline=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(operation.ok().as_strategy(generation_mode=mode))
            def run_cases(case):
                send_case(case, use_existing_ids=len(responses) % 4 > 0)

            with suppress(Unsatisfiable):  # An operation that accepts any text has no invalid input.
                run_cases()
    assert {200, 201, 202, 204, 404, 422} <= {response.status_code for response in responses}
