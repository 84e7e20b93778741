"""Requests that Schemathesis generates from the OpenAPI schema."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode

from tests.server.helpers import TOKEN


@pytest.mark.parametrize("mode", GenerationMode)
def test_generated_requests_get_no_server_error(api, mode):
    schema = schemathesis.openapi.from_dict(api.get("/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    event_id = api.get("/api/events").json()[0]["id"]
    statuses = set()
    for operation in operations:
        has_input = any(operation.iter_parameters()) or operation.body
        if operation.path == "/api/stream" or not has_input:  # The stream never ends.
            continue

        @settings(
            max_examples=int(os.environ.get("SCHEMA_EXAMPLES", 12)),
            derandomize=True,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(generation_mode=mode))
        def send_request(case):
            if len(str(case.path_parameters.get("id", ""))) % 2:  # About half of the cases get an existing event.
                case.path_parameters["id"] = event_id
            response = case.call(base_url=str(api.base_url), headers={"Authorization": f"Bearer {TOKEN}"})
            statuses.add(response.status_code)
            assert response.status_code < 500, f"{case.method} {response.request.url} {case.body!r}"

        send_request()
    assert {404, 422} <= statuses
