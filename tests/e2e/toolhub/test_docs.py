"""Check the commands, examples and links in the documentation."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from benchmarks.harness import ROOT
from tests.support.scenario import get_outcome, make_read_tool, make_write_tool
from tests.support.service import MockResponse
from toolhub.cli import build_parser

PAGES = {path: path.read_text() for path in sorted((*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")))}
TUTORIAL = "docs/tutorial.md"
OWN_API_GUIDE = "docs/guides/govern-your-own-api.md"
DEPLOYMENT_GUIDE = "docs/guides/deploy.md"
MCP_GUIDE = "docs/guides/connect-an-mcp-server.md"
GUIDES = [str(path.relative_to(ROOT)) for path in PAGES if path.parent == ROOT / "docs/guides"]
DEMO_PAGES = [TUTORIAL, *(page for page in GUIDES if page not in (OWN_API_GUIDE, DEPLOYMENT_GUIDE, MCP_GUIDE))]
# For each page, the paths of all POST requests that its examples send upstream.
EXPECTED_WRITES = {
    TUTORIAL: ["/coupons", "/coupons"],
    "docs/guides/build-a-workflow.md": ["/refunds", "/messages", "/refunds", "/messages"],
    "docs/guides/require-approval.md": ["/broadcasts"],
    "docs/guides/restrict-to-own-data.md": ["/refunds"],
    "docs/guides/review-calls.md": ["/payouts"],
}
OUTPUT_SEPARATOR = "--- next block ---"


def find_code_blocks(language, page=None):
    texts = [PAGES[ROOT / page]] if page else PAGES.values()
    return [
        block for text in texts for block in re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    ]


def run_shell_script(scenario, script, directory, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = scenario.toolhub.environment | {"PATH": path, "no_proxy": "*", **variables}
    result = subprocess.run(["bash", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_page_examples(scenario, page, directory, replacements, **variables):
    """Runs the page's blocks in order in one shell, after the tutorial's shell functions.

    A YAML or Python block is saved under the file name in its first comment. A text block is the expected standard
    output of the shell block before it. A block after `<!-- not run -->` is skipped.
    """
    text = next(block for block in find_code_blocks("sh", TUTORIAL) if "call_tool()" in block)
    text = f"```sh\n{text}```\n{PAGES[ROOT / page]}"
    for old, new in {"http://127.0.0.1:8000": scenario.url, **replacements}.items():
        text = text.replace(old, new)
    commands, expected_outputs = [], {}
    for skip_marker, language, block in re.findall(r"^(<!-- not run -->\n)?```(\w+)\n(.*?)^```", text, re.S | re.M):
        if skip_marker:
            continue
        if language == "text":
            expected_outputs[len(commands) - 1] = block.strip()
        elif language == "sh":
            commands.append(block)
        else:
            file_name = re.match(r"# (\S+)\n", block)[1]
            commands.append(f"printf %s {shlex.quote(block)} > {file_name}\n")
    script = f"echo '{OUTPUT_SEPARATOR}'\n".join(commands)
    outputs = run_shell_script(scenario, script, directory, **variables).split(OUTPUT_SEPARATOR)
    assert expected_outputs, f"{page} has no text block with an expected output."
    assert {index: outputs[index].strip() for index in expected_outputs} == expected_outputs


@pytest.fixture
def demo_shop(scenario):
    """Applies the demo's configuration, with the loopback service in place of the demo shop."""
    service = scenario.service
    for order_id, user_id, item, amount, status in (
        ("A-1001", "c-1001", "Espresso machine", 899.0, "paid"),
        ("A-3001", "c-1003", "Trail shoes", 135.0, "shipped"),
        ("A-3002", "c-1003", "Touring bicycle", 1890.0, "paid"),
    ):
        order = {"order_id": order_id, "user_id": user_id, "item": item, "amount": amount, "status": status}
        service.set_responses(f"/orders/{order_id}", MockResponse(order | {"refunded": 0.0}))
    service.set_responses("/refunds", MockResponse({"refund_id": "R-1"}, 201))
    service.set_responses("/customers/count", MockResponse({"count": 3}))
    service.set_responses("/broadcasts", MockResponse({"sent": 3}, 201))
    service.set_responses("/payouts", MockResponse(status=501))
    configuration = (ROOT / "toolhub/demo/shop.yaml").read_text()
    scenario.apply_config(configuration, environment={"SHOP_URL": service.url, "SHOP_TOKEN": "demo-shop-token"})
    return service


@pytest.mark.parametrize("page", DEMO_PAGES, ids=lambda page: Path(page).stem)
def test_demo_examples_print_documented_output(scenario, demo_shop, tmp_path, page):
    run_page_examples(
        scenario, page, tmp_path, {"http://127.0.0.1:9000": demo_shop.url}, PYTHONPATH=str(ROOT / "client")
    )
    assert [request.path for request in demo_shop.requests if request.method == "POST"] == EXPECTED_WRITES.get(page, [])


def test_mcp_guide_prints_documented_output(scenario, programs, node_modules, tmp_path):
    server_script = node_modules / "@modelcontextprotocol/server-filesystem/dist/index.js"
    replacements = {
        'npx, -y, "@modelcontextprotocol/server-filesystem"': f'"{programs / "bin/node"}", "{server_script}"',
        "/tmp/toolhub-notes": str(tmp_path / "notes"),
    }
    run_page_examples(scenario, MCP_GUIDE, tmp_path, replacements)
    assert (tmp_path / "notes/public/hours.txt").read_text() == "We open at nine.\n"


def test_deployment_guide_restores_verified_backup(scenario, tmp_path):
    # The shared instance fails `audit verify`, because each test's teardown deletes its approval requests.
    data_directory, configuration_path = str(tmp_path / "data"), tmp_path / "toolhub.yaml"
    # `audit checkpoint` requires at least one audit record.
    configuration_path.write_text("roles: [{name: support}]")
    scenario.toolhub.run_command("apply", str(configuration_path), TOOLHUB_DATA_DIR=data_directory)
    run_page_examples(scenario, DEPLOYMENT_GUIDE, tmp_path, {}, TOOLHUB_DATA_DIR=data_directory)


def test_own_api_guide_makes_governed_call(scenario, tmp_path):
    [configuration], [script] = find_code_blocks("yaml", OWN_API_GUIDE), find_code_blocks("sh", OWN_API_GUIDE)
    local_source = f"{scenario.service.url}\n    allow_private_network: true"
    (tmp_path / "toolhub.yaml").write_text(configuration.replace("https://api.example.com", local_source))
    printed = run_shell_script(scenario, script.replace("http://127.0.0.1:8000", scenario.url), tmp_path)
    held = json.loads(printed.splitlines()[-1])
    assert (get_outcome(held), scenario.post_decision(held).status_code) == ("pending", 200)
    bot = scenario.create_agent_client("support-bot")
    assert (get_outcome(bot.result(held)), scenario.service.requests[0].headers["authorization"]) == (
        "success",
        "Bearer your-token",
    )
    assert get_outcome(bot.call("refund_order", {"user_id": "u2", "amount": 1})) == "forbidden"


def test_readme_translation_has_identical_commands():
    assert find_code_blocks("(?:yaml|sh)", "README.zh-CN.md") == find_code_blocks("(?:yaml|sh)", "README.md")


def test_search_client_and_set_examples_run(scenario, tmp_path):
    scenario.service.set_responses("/orders", MockResponse({"amount": 40}))
    bot = scenario.setup_agent(make_read_tool(), make_write_tool("refund_order"))
    (tmp_path / "cases.jsonl").write_text(find_code_blocks("json", "docs/reference/quality.md")[0])
    script = (
        find_code_blocks("sh", "docs/reference/search.md")[0] + find_code_blocks("sh", "docs/reference/quality.md")[0]
    )
    output = run_shell_script(scenario, script, tmp_path, TOOLHUB=scenario.url, KEY=bot.token)
    assert ('"name":"get_order"' in output, "Where is order A-1004?" in output) == (True, True)

    call = {"id": "1", "type": "function", "function": {"name": "get_order", "arguments": "{}"}}
    namespace = {
        "key": bot.token,
        "model_message": {"role": "assistant", "tool_calls": [call]},
        "user_words": "",
        "messages": [],
    }
    exec(
        find_code_blocks("python", "docs/reference/agents.md")[0].replace("http://127.0.0.1:8000", scenario.url),
        namespace,
    )
    assert namespace["messages"][-1] == {"role": "tool", "tool_call_id": "1", "content": '{"amount":40}'}


# The tests above run the other YAML blocks, which depend on the earlier steps of their page.
# The example in CONTRIBUTING.md needs its source kind, which test_custom_source_kind.py registers.
EXECUTED_PAGES = (*DEMO_PAGES, MCP_GUIDE, "CONTRIBUTING.md")
EXECUTED_EXAMPLES = {block for page in EXECUTED_PAGES for block in find_code_blocks("yaml", page)}
STANDALONE_EXAMPLES = [block for block in find_code_blocks("yaml") if block not in EXECUTED_EXAMPLES]


@pytest.mark.parametrize("example", STANDALONE_EXAMPLES, ids=lambda example: " ".join(example.split()[:4]))
def test_configuration_examples_apply(scenario, example):
    text, number = {"type": "string"}, {"type": "number"}
    fields = {"user_id": text, "order_id": text, "tenant_id": text, "segment": text, "path": text, "amount": number}
    reads = "get_order query_user_orders list_invoices count_customers ask_a_person files__read_text_file"
    scenario.apply_config(
        sources=[scenario.build_source(name=name) for name in ("shop", "stripe", "openai", "llm")],
        tools=[
            *(make_read_tool(name, properties=fields) for name in reads.split()),
            *(
                make_write_tool(name, properties=fields)
                for name in ("refund_order", "message_customers", "files__write_file")
            ),
        ],
        roles=[{"name": "support"}],
    )
    sections = yaml.safe_load(example)
    if "grants" in sections:
        sections = {"roles": [{"name": "support", **sections}]}
    elif "totals" in sections:
        sections = {"approval_policies": [{"name": "large", "tools": ["refund_order"], **sections}]}
    elif "source" not in sections.get("tools", [{"source": ""}])[0]:
        sections["tools"][0] = make_write_tool("files__write_file") | sections["tools"][0]
    for provider in sections.get("identity_providers", ()):
        provider["allow_private_network"] = True
    secrets = dict.fromkeys(("SHOP_TOKEN", "WIKI_TOKEN", "SMTP_PASSWORD", "HOOK_SECRET"), "whsec_" + "A" * 32)
    # Replace the example hosts, so that no external address is resolved or called.
    document = re.sub(r"(?<=://)[a-z.]*example\.com", "127.0.0.1", json.dumps(sections))
    assert scenario.apply_config(
        document, environment=secrets | {"SLACK_URL": scenario.service.url}, dry_run=True, force=True
    )


def test_documented_commands_parse():
    lines = [
        line
        for block in find_code_blocks("sh")
        for line in re.findall(r"(?<![\w/.-])toolhub ([a-z][^#>)|&\n]*)", block)
    ]
    assert len([build_parser().parse_args(shlex.split(line)) for line in lines]) > 15


def test_documentation_links_resolve():
    def list_anchors(page):
        return {
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", page, re.M)
        }

    for path, text in PAGES.items():
        for link, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / link).resolve() if link else path
            assert target.exists(), (path, link)
            assert not anchor or anchor in list_anchors(PAGES[target]), (path, link, anchor)
