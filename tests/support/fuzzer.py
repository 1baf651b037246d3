"""Send generated valid and invalid requests to every operation of both APIs. Runs in its own virtual environment."""

import json
import sys
from contextlib import suppress

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from schemathesis.checks import not_a_server_error
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
JOB = json.load(sys.stdin)
failures, statuses = {}, set()


def restrict_to_loopback(value, name=""):
    """Replace the URLs and model names in `value`, so that Toolhub contacts no other host and downloads no model."""
    if isinstance(value, dict):
        restricted = {field: restrict_to_loopback(item, field) for field, item in value.items()}
        return restricted | {"name": "none"} if name == "model" else restricted
    if isinstance(value, list):
        return [restrict_to_loopback(item, name) for item in value]
    return JOB["upstream"] if isinstance(value, str) and (name.endswith("url") or "://" in value) else value


def fuzz_operation(operation):
    token = JOB["admin" if "/manage/" in operation.path else "agent"]
    kind = operation.path.removeprefix("/api/v1/").removeprefix("manage/").split("/")[0]
    cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)
    base_settings = {"suppress_health_check": list(HealthCheck), "deadline": None, "database": None}

    @settings(max_examples=JOB["examples"], phases=[Phase.generate], derandomize=True, **base_settings)
    @given(cases, st.booleans())
    def send_case(case, use_generated_id):
        # A generated key id could be the id of the key that authenticates these requests.
        if JOB["names"].get(kind) and case.path_parameters and (kind == "keys" or not use_generated_id):
            case.path_parameters = case.path_parameters | {next(iter(case.path_parameters)): JOB["names"][kind]}
        case.body = restrict_to_loopback(case.body)
        if "wait" in (case.query or {}):
            case.query["wait"] = 0
        response = case.call(base_url=JOB["url"], headers={"Authorization": f"Bearer {token}"}, timeout=120)
        statuses.add(response.status_code)
        try:
            case.validate_response(response, checks=CHECKS)
        except FailureGroup as group:
            failures[operation.label] = group.message[:1500]

    with suppress(Unsatisfiable):
        send_case()


operations = [
    candidate.ok() for candidate in schemathesis.openapi.from_url(f"{JOB['url']}/api/schema").get_all_operations()
]
for operation in sorted(operations, key=lambda candidate: ("/manage/" in candidate.path, candidate.method == "delete")):
    fuzz_operation(operation)
json.dump({"operations": len(operations), "statuses": list(statuses), "faults": failures}, sys.stdout)
