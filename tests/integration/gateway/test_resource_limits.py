"""Input that is within the size limits but could consume excessive CPU time or memory."""

import subprocess
import sys

from benchmarks.harness import ROOT
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse

RESOURCE_LIMITED_SCRIPT = """
import resource, django
django.setup()
from toolhub.common.schemas import Validator

def branch(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}

text, children = {"type": "string"}, {"type": "array", "items": {"$ref": "#"}}
tree = {"oneOf": [*(branch(op={"const": op}, args=children) for op in "&|!"), branch(field=text, equals=text)]}
value = {"field": "a", "equals": 1}
for _level in range(15):
    value = {"op": "!", "args": [value]}
many = {"anyOf": [{"type": "array", "items": {"enum": list(map(str, range(5000)))}}, {"type": "null"}]}
password = {"items": {"pattern": r"(?=.*[A-Z])(?=.*\\d).{8,}"}}

resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for schema, value in [(tree, value), (many, ["x"] * 200_000), (password, ["Passw0rds", "a" * 900_000])]:
    problem = Validator(schema).find_problems(value)[0]
    print(len(problem.path), problem.path[-1], problem.message[:24])
"""


def test_validation_stays_within_memory_and_cpu_limits():
    assert subprocess.check_output(
        [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT], text=True, cwd=ROOT
    ).splitlines() == [
        "31 equals must be a string.",
        '1 0 must be one of "0", "1",',
        "1 1 is too long to be checke",
    ]


def test_rule_over_iteration_limit_rejects_and_records_call(scenario):
    checks = [{"require": "args.v.all(a, args.v.all(b, a + b >= 0))", "message": "Fewer."}]
    bot = scenario.setup_agent(
        make_write_tool(properties={"v": {"type": "array", "items": {"type": "integer"}}}, checks=checks)
    )
    replies = [bot.call("refund", {"v": [1] * count}) for count in (90, 11_000)]
    assert list(map(get_outcome, replies)) == ["success", "invalid_arguments"]
    assert "iterations" in scenario.get_call_record(replies[1])["decisions"][-1]["detail"]


def test_json_over_container_limit_is_not_parsed(scenario):
    oversized_json = b"[%b{}]" % (b"{}," * 2_000_000)
    scenario.service.set_responses(
        "/orders", MockResponse(oversized_json, headers={"Content-Type": "application/json"})
    )
    assert scenario.setup_agent(make_read_tool()).call("get_order")["data"] == oversized_json.decode()
    rejection = scenario.get_user_client("ada").post(
        "/tools", content=oversized_json, headers={"Content-Type": "application/json"}
    )
    assert (rejection.status_code, "500,000 lists and objects" in rejection.text) == (400, True)
