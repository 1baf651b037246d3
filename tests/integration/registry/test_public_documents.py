"""Import real OpenAPI documents, and validate the resulting upstream requests with openapi-core."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml
from openapi_core import Config, OpenAPI
from openapi_core.testing import MockRequest
from werkzeug.datastructures import ImmutableMultiDict

from registry.importing.inputs import FileInput
from registry.models import Tool
from tests.support.examples import ExampleGenerator
from tests.support.vendors import check_all_formats
from toolhub.common.schemas import Validator

DOCUMENTS = ["apideck-crm.yaml", "authentik.yaml.gz", "discord.json.gz", "go-admin.json", "netlify.yaml", "notion.json"]
DOCUMENTS += [
    "petstore.yaml",
    "qdrant.json.gz",
    "resend.yaml",
    "slack-web.json.gz",
    "twilio-2010.json.gz",
    "xero-files.yaml",
]
# Set TOOLHUB_TEST_EVERY_OPERATION to call every operation, which takes a few minutes.
MAX_CALLS = None if os.environ.get("TOOLHUB_TEST_EVERY_OPERATION") else 25
# No request can pass validation for these operations.
KNOWN_FAILURES = {
    "requires a path parameter that its path lacks": [
        "get_api_v1_post_postId",
        "get_api_v1_role_id",
        "get_api_v1_sys-config_id",
        "get_api_v1_sys_tables_info_tableId",
        "put_api_v1_dept_deptId",
    ],
    "has an enum with no values": ["action_guild_join_request", "get_guild_join_requests"],
    "is a multipart body in OpenAPI 3.1, which openapi-core cannot read": [
        "contacts_create-import",
        "create_guild_sticker",
    ],
}
CONVERTER = Path(sys.prefix) / "node/node_modules/.bin/swagger2openapi"


class StringDateLoader(yaml.CSafeLoader):
    pass


StringDateLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def build_request_validator(path, tmp_path):
    """Parse the document at `path` without Toolhub's code.

    Security and server settings are excluded from validation.
    """
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    document = json.loads(content if ".json" in path.suffixes else json.dumps(yaml.load(content, StringDateLoader)))
    if "swagger" in document:
        if not CONVERTER.exists():
            pytest.skip("`make test` installs the converter.")
        (tmp_path / "2.json").write_text(json.dumps(document))
        subprocess.run([CONVERTER, "--patch", "--warnOnly", "-o", tmp_path / "3.json", tmp_path / "2.json"], check=True)
        document = json.loads((tmp_path / "3.json").read_text())
    for part in (
        document,
        *document["paths"].values(),
        *(op for item in document["paths"].values() for op in item.values()),
    ):
        if isinstance(part, dict):
            part.pop("security", None), part.pop("servers", None)
    return OpenAPI.from_dict(document, config=Config(spec_validator_cls=None))


def generate_arguments(spec):
    validator, examples = Validator(spec.parameters), ExampleGenerator(spec.parameters, spec.name)
    return next(filter(validator.is_valid, (examples.generate_value(spec.parameters) for _ in range(30))), None)


def get_validation_errors(request_validator, recorded_request):
    cookies = dict(parse_qsl(recorded_request.headers.get("cookie", "").replace("; ", "&")))
    request = MockRequest(
        "http://localhost",
        recorded_request.method,
        recorded_request.path,
        args=ImmutableMultiDict(parse_qsl(urlsplit(recorded_request.target).query, keep_blank_values=True)),
        headers={name: value.encode("latin-1").decode() for name, value in recorded_request.headers.items()},
        cookies=cookies,
        data=recorded_request.body or None,
        content_type=recorded_request.headers.get("content-type", ""),
    )
    try:
        return [f"{error!r}: {error.__cause__}"[:400] for error in request_validator.iter_request_errors(request)]
    except Exception as error:
        return [f"The validator failed: {error!r}"[:400]]


@pytest.mark.parametrize("name", DOCUMENTS)
def test_public_document_imports_and_requests_validate(scenario, public_data, tmp_path, name):
    path = public_data / "openapi" / name
    operations = next(
        entry["operations"] for entry in json.loads((path.parent / "index.json").read_text()) if entry["file"] == name
    )
    report = scenario.import_document(FileInput(str(path)))
    assert (len(report.imported), report.skipped) == (operations, [])

    check_all_formats(scenario.grant_tools(), operations)
    specs = [tool.spec for tool in Tool.objects.all()]
    specs = specs[:: len(specs) // (MAX_CALLS or len(specs)) or 1]
    scenario.apply_config(tools=[{"name": spec.name, "risk": "low"} for spec in specs if spec.risk == "high"])
    bot, request_validator, errors_by_tool = scenario.grant_tools(), build_request_validator(path, tmp_path), {}
    for spec in specs:
        if (arguments := generate_arguments(spec)) is not None:
            reply = bot.call(spec.name, arguments)
            errors_by_tool[spec.name] = (
                get_validation_errors(request_validator, scenario.service.requests[-1])
                if reply["attempts"]
                else [reply["content"]]
            )
    failures = {name: errors for name, errors in errors_by_tool.items() if errors}
    print(f"{name}: {len(specs)} tools, {len(errors_by_tool)} called, {len(failures)} invalid")
    known = {f"api__{name}" for names in KNOWN_FAILURES.values() for name in names}
    assert (len(errors_by_tool), {name: failures[name] for name in failures.keys() - known}) == (len(specs), {})


@pytest.mark.parametrize("name", ["antv-chart.json", "filesystem.json", "github.json"])
def test_public_tool_list_imports_with_unchanged_schemas(scenario, public_data, name):
    path = public_data / "mcp-tools" / name
    scenario.import_document(FileInput(str(path)))
    expected_schemas = {f"api__{tool['name']}": tool["inputSchema"] for tool in json.loads(path.read_text())["tools"]}
    assert {tool.name: tool.spec.parameters for tool in Tool.objects.all()} == expected_schemas
    check_all_formats(scenario.grant_tools(), len(expected_schemas))
