import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.harness import Toolhub, wait_until
from registry.compiled import CompiledSource
from registry.models import Source
from tests.support.notes import NotesServer, build_tool_entry
from tests.support.scenario import AgentClient, get_outcome, make_read_tool, run_concurrently
from tests.support.service import MockResponse
from toolhub.common.errors import ToolhubError

EVERY_TRANSPORT = pytest.mark.parametrize("notes", ["modern", "legacy", "stdio"], indirect=True)
PROGRAMS = Path(sys.executable).parent


def connect_notes(scenario, notes, **settings):
    scenario.apply_config(sources=[notes.build_source(**settings)], environment={"TOKEN": "notes-token-123"})
    scenario.import_document(None, "notes")
    return scenario.grant_tools()


def get_structured_content(reply):
    return reply["data"]["structuredContent"]


def get_source_health(scenario):
    return scenario.get_user_client("ada").get("/sources/notes").json()["status"]


@EVERY_TRANSPORT
def test_all_pages_import_and_result_types_pass_through(scenario, notes):
    (notes.directory / "loop").touch()
    bot = connect_notes(scenario, notes)
    assert (len(bot.get_tools()), bot.get_tools()["notes__find"]["description"]) == (9, "Is a > b?")
    arguments = {"nothing": None, "big": 12345678901234567891, "text": "笔记"}
    content = get_structured_content(bot.call("notes__find", arguments))
    assert (content["arguments"], content["protocol"] >= "2026") == (arguments, notes.transport != "legacy")

    blocks, structured, fails, rejects, breaks = (
        bot.call(f"notes__{name}") for name in ("blocks", "structured", "fails", "rejects", "breaks")
    )
    assert [block["type"] for block in blocks["data"]["content"]] == ["text", "image", "resource", "resource_link"]
    assert blocks["data"]["content"][1] == {"type": "image", "data": "iVBORw==", "mimeType": "image/png"}
    assert blocks["content"] == "A chart.\n[A file of type image/png]\nA note.\n[A resource: note://2]"
    assert (get_outcome(structured), structured["content"]) == ("success", '{"not":"what the schema says"}')
    assert [get_outcome(reply) for reply in (fails, rejects, breaks)] == [
        "upstream_error",
        "upstream_error",
        "outcome_unknown",
    ]
    assert ("No such note." in fails["content"], fails["data"]["isError"], "Bad note id." in rejects["content"]) == (
        True,
    ) * 3
    assert notes.read_call_log() == ["find", "blocks", "structured", "fails", "rejects", "breaks"]


@EVERY_TRANSPORT
def test_server_restart_recovers_without_resending_write(scenario, notes):
    bot = connect_notes(scenario, notes)
    first = get_structured_content(bot.call("notes__save", {"n": 1}, wait=30))["pid"]
    psutil.Process(first).kill()
    notes.stop()
    notes.start()
    wait_until(lambda: not psutil.pid_exists(first))
    assert get_structured_content(bot.call("notes__save", {"n": 2}, wait=30))["pid"] != first

    assert get_outcome(bot.call("notes__crashes", wait=30)) == "outcome_unknown"
    assert wait_until(lambda: get_source_health(scenario)["is_down"])
    assert notes.transport != "stdio" or "out of memory" in get_source_health(scenario)["last_error"]
    notes.stop()
    notes.start()
    assert get_outcome(bot.call("notes__find")) == "success"
    assert notes.read_call_log() == ["save", "save", "crashes", "find"]
    assert wait_until(lambda: not get_source_health(scenario)["is_down"])


@pytest.mark.parametrize("notes", ["legacy"], indirect=True)
def test_sessions_are_shared_per_subject(scenario, notes):
    bot = connect_notes(scenario, notes, headers={"Authorization": "Bearer ${TOKEN}", "X-Customer": "{subject.id}"})
    replies = run_concurrently(
        lambda number: get_structured_content(
            bot.call("notes__save", {"n": number}, subject=f"u{number % 2}", wait=30)
        ),
        12,
    )
    assert (
        len({(reply["headers"]["x-customer"], reply["session_digest"]) for reply in replies})
        == len({reply["session_digest"] for reply in replies})
        == 2
    )
    secrets = {(reply["headers"]["authorization"], reply["headers"]["mcp-session-id"]) for reply in replies}
    assert secrets == {("Bearer [secret]", "[secret]")}


def test_failing_source_is_isolated_and_reports_error(scenario, notes, console):
    scenario.setup_agent(make_read_tool())
    bot = connect_notes(scenario, notes)
    (notes.directory / "locked").touch()
    assert "credentials" in bot.call("notes__save")["content"]
    assert (
        wait_until(lambda: scenario.get_user_client("ada").get("/alerts").json()["results"])[0]["kind"] == "credentials"
    )
    notes.stop()
    assert (
        get_outcome(bot.call("notes__save", {"n": 1})),
        get_outcome(bot.call("get_order")),
        len(bot.get_tools()),
    ) == (
        "upstream_error",
        "success",
        10,
    )
    with pytest.raises(ToolhubError, match="could not be reached"):
        scenario.import_document(None, "notes")
    page = console()
    page.goto("/sources/")
    assert "could not be reached" in page.locator("tr", has_text="Failing").inner_text()


@pytest.mark.parametrize("notes", ["stdio"], indirect=True)
def test_stdio_process_has_isolated_environment_and_restarts_on_hang(scenario, notes):
    connect_notes(scenario, notes, env={"NOTES_TOKEN": "${TOKEN}", "NOTES_DIR": "/srv/notes/2027"})
    scenario.apply_config(tools=[{"name": "notes__hangs", "timeout_ms": 200}])
    bot = scenario.create_agent_client()
    first = get_structured_content(bot.call("notes__find"))
    assert (first["environment"]["NOTES_TOKEN"], first["environment"]["NOTES_DIR"]) == ("[secret]", "/srv/notes/2027")
    assert not {"DATABASE_URL", "TOOLHUB_SECRET_KEY"} & first["environment"].keys()
    assert {get_outcome(bot.call("notes__hangs", {"n": number})) for number in range(3)} == {"outcome_unknown"}
    second = get_structured_content(bot.call("notes__find"))["pid"]
    assert second != first["pid"]
    scenario.apply_config(sources=[notes.build_source()])
    wait_until(lambda: not any(map(psutil.pid_exists, (first["pid"], second))))


def test_calls_share_one_process_that_stops_on_shutdown(tmp_path):
    notes = NotesServer(tmp_path, "stdio")
    settings = tmp_path / "desktop.json"
    command, *arguments = notes.build_source()["command"]
    settings.write_text(
        json.dumps({"mcpServers": {"notes": {"command": command, "args": arguments}, "gone": {"command": "/no/such"}}})
    )
    with Toolhub(tmp_path / "data").run_server("--web-workers", "1") as toolhub:
        report = json.loads(toolhub.run_command("import", str(settings), "--publish", "--json").stdout)
        assert (len(report["imported"]), [entry["name"] for entry in report["skipped"]]) == (9, ["gone"])
        toolhub.apply_configuration(
            {
                "roles": [{"name": "all", "grants": [{"sources": ["notes"]}]}],
                "agents": [{"name": "bot", "roles": ["all"]}],
            }
        )
        bot = AgentClient(toolhub.url, toolhub.create_key("bot"))
        [pid] = set(
            run_concurrently(
                lambda number: get_structured_content(
                    bot.call(f"notes__{('find', 'save')[number % 2]}", {"n": number}, wait=30)
                )["pid"],
                60,
            )
        )
    assert not psutil.pid_exists(pid)


def test_api_cannot_configure_stdio_command(scenario, tmp_path):
    admin, source = scenario.get_user_client("ada"), NotesServer(tmp_path, "stdio").build_source()
    assert "only be set with" in admin.post("/sources", json=source).text
    document = json.dumps({"mcpServers": {"x": {"command": "touch", "args": [str(tmp_path / "ran")]}}})
    job = admin.post("/imports", json={"source": "x", "document": document}).json()
    assert "only be set with" in wait_until(lambda: admin.get(f"/imports/{job['id']}").json()["error"])
    scenario.apply_config(sources=[source])
    assert [
        admin.patch("/sources/notes", json=edit).status_code
        for edit in ({"env": {"A": "b"}}, {"cwd": "/"}, {"description": "x"})
    ] == [422, 422, 200]
    assert not (tmp_path / "ran").exists()


def test_command_secrets_are_not_stored_in_plaintext(scenario):
    command = [
        "server",
        "--token",
        "abc-secret-1",
        "--api-key=abc-secret-2",
        "postgres://u:abc-secret-3@db/x",
        "${HOME}/notes",
    ]
    scenario.apply_config(
        sources=[{"name": "db", "kind": "mcp", "command": command, "env": {"GITHUB_TOKEN": "abc-secret-4"}}],
        environment={"HOME": "/home/x"},
    )
    assert "abc-secret" not in scenario.dump_database()
    assert scenario.get_user_client("ada").get("/sources/db").json()["command"][-1] == "/home/x/notes"


def test_desktop_settings_credentials_are_not_stored_in_plaintext(scenario):
    env = {
        "GITHUB_PAT": "abc-secret-1",
        "MYCRED": "abc-secret-2",
        "CONN": "Server=x;Password=abc-secret-3",
        "HEADERS": '{"Authorization": "Bearer abc-secret-4"}',
        "LOG_LEVEL": "warning",
        "NOTES": "/srv/notes",
    }
    path_segment = "abc-secret-5aaaaaaaaaaaaaaaa=="
    command = ["bridge", f"https://example.com/s/{path_segment}/mcp", "--header", "Authorization: Bearer abc-secret-6"]
    scenario.apply_config(
        sources=[
            {"name": "local", "kind": "mcp", "command": command, "env": env},
            {"name": "hosted", "kind": "mcp", "url": f"https://example.com/s/{path_segment}/mcp"},
        ]
    )
    assert "abc-secret" not in scenario.dump_database()
    local, hosted = (
        CompiledSource(source.definition, source.encrypted_secrets, 0)
        for source in (Source.objects.get(name=name) for name in ["local", "hosted"])
    )
    assert (local.spec.env["LOG_LEVEL"], local.spec.env["NOTES"]) == ("warning", "/srv/notes")
    assert (dict(local.endpoint.program.env), hosted.endpoint.url) == (env, f"https://example.com/s/{path_segment}/mcp")
    assert "abc-secret" not in local.scrubber.scrub_text(" ".join(f"abc-secret-{number}" for number in (1, 2, 3, 4, 6)))


def test_corrected_desktop_settings_update_the_source(scenario, tmp_path):
    with pytest.raises(ToolhubError, match="/no/such: No such file"):
        scenario.import_document({"mcpServers": {"notes": {"command": "/no/such"}}}, "")
    command, *arguments = NotesServer(tmp_path, "stdio").build_source()["command"]
    report = scenario.import_document({"mcpServers": {"notes": {"command": command, "args": arguments}}}, "")
    assert (len(report.new), report.notes) == (9, ["notes: Its settings now match this file."])


def test_non_mcp_endpoint_reports_specific_error(scenario):
    scenario.service.set_responses("/mcp", MockResponse({"hello": "world"}))
    with pytest.raises(ToolhubError, match="not an MCP message"):
        scenario.import_document({"mcpServers": {"x": {"url": f"{scenario.service.url}/mcp"}}}, "")


def test_scheduled_sync_creates_draft_and_alert(scenario, notes):
    bot, admin = connect_notes(scenario, notes, sync_every_s=1), scenario.get_user_client("ada")
    notes.set_tools(
        build_tool_entry("find", annotations={"readOnlyHint": True, "openWorldHint": False}),
        build_tool_entry("brand_new"),
    )
    alert = wait_until(lambda: admin.get("/alerts").json()["results"], 40)[0]
    find, removed, new = (admin.get(f"/tools/notes__{name}").json() for name in ("find", "save", "brand_new"))
    assert (
        alert["kind"],
        find["live_version"],
        find["has_draft"],
        bool(removed["missing_since"]),
        new["live_version"],
    ) == ("drift", 1, True, True, None)
    assert len(bot.get_tools()) == 9


def test_official_time_and_git_servers_work(scenario, tmp_path):
    subprocess.run(["git", "init", "--quiet", str(tmp_path)], check=True)
    (tmp_path / "new.txt").touch()
    servers = {
        "time": {"command": str(PROGRAMS / "mcp-server-time"), "args": ["--local-timezone", "UTC"]},
        "git": {"command": str(PROGRAMS / "mcp-server-git"), "args": ["--repository", str(tmp_path)]},
    }
    scenario.import_document({"mcpServers": servers}, "")
    bot, repository = scenario.grant_tools(), {"repo_path": str(tmp_path)}
    assert "Asia/Tokyo" in bot.call("time__get_current_time", {"timezone": "Asia/Tokyo"})["content"]
    assert get_outcome(bot.call("git__git_add", repository | {"files": ["new.txt"]}, wait=30)) == "success"
    assert "new file" in bot.call("git__git_status", repository)["content"]


def test_official_filesystem_server_is_confined_and_requires_approval(scenario, tmp_path):
    script = PROGRAMS.parent / "node/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
    if not script.exists():
        pytest.skip("`make test` installs the server.")
    (tmp_path / "inbox").mkdir()
    scenario.import_document(
        {"mcpServers": {"any": {"command": shutil.which("node"), "args": [str(script), str(tmp_path)]}}}, "fs"
    )
    bot = scenario.grant_tools(
        {"tools": ["fs__write_file", "fs__read_text_file"], "require": f"path_within(args.path, '{tmp_path}/inbox')"}
    )
    for outside in ("inbox/../secret.txt", "inbox-2/a.txt", "secret.txt"):
        assert get_outcome(bot.call("fs__write_file", {"path": f"{tmp_path}/{outside}", "content": "x"})) == "forbidden"
    path = tmp_path / "inbox/note.txt"
    held = bot.call("fs__write_file", {"path": str(path), "content": "Hello."})
    assert (get_outcome(held), path.exists()) == ("pending", False)
    scenario.post_decision(held)
    assert (get_outcome(bot.result(held)), bot.call("fs__read_text_file", {"path": str(path)})["content"]) == (
        "success",
        "Hello.",
    )
