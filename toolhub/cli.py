"""The `toolhub` command. Handler modules are imported lazily, after Django setup if the command requires it."""

import argparse
import atexit
import gc
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.metadata import version
from typing import Any, Literal

import django
import psycopg
from django.core.management import execute_from_command_line
from django.db import InterfaceError, OperationalError, connections

from toolhub.common.errors import ToolhubError
from toolhub.embedded.instance import LocalInstance
from toolhub.embedded.servers import start_servers
from toolhub.embedded.supervisor import Interrupted, Supervisor

# A command's prerequisite: "django" needs no instance, "role" requires running servers, and "command" starts embedded
# servers if necessary.
Requirement = Literal["nothing", "django", "role", "command"]
_DJANGO_COMMANDS = {"changepassword", "check", "compilemessages", "dbshell", "makemessages", "makemigrations", "shell"}


def main(*, allow_django_commands: bool = False) -> None:
    # Imports allocate many objects but little garbage, so collect less often.
    gc.set_threshold(100_000, 20, 20)
    # The interpreter's final collection would take a quarter of a short command's time.
    atexit.register(gc.freeze)
    os.environ["DJANGO_SETTINGS_MODULE"] = "toolhub.settings"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run_command(sys.argv[1:], allow_django_commands=allow_django_commands)
    except KeyboardInterrupt, Interrupted:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (OperationalError, InterfaceError, psycopg.OperationalError, psycopg.ProgrammingError) as error:
        sys.exit(f"The database cannot be reached: {str(error).splitlines()[0]}")
    except ToolhubError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}." if error.filename else str(error))


def _run_command(argv: list[str], *, allow_django_commands: bool) -> None:
    if allow_django_commands and argv[:1] == ["runserver"]:
        argv = _translate_runserver(argv[1:])
    if argv and (argv[0] in _DJANGO_COMMANDS or (allow_django_commands and not _is_toolhub_command(argv))):
        with _setup_django("command"):
            execute_from_command_line(["toolhub", *argv])
        return
    arguments = build_parser().parse_args(argv)
    module, _colon, function = arguments.handler.partition(":")
    with ExitStack() as stack:
        if arguments.needs == "django" or (module == "lint" and arguments.file):
            django.setup()
        elif arguments.needs != "nothing":
            started_servers = stack.enter_context(_setup_django(arguments.needs))
            setup = import_module("toolhub.commands.setup")
            if arguments.needs == "command" and function not in ("migrate_database", "restore_tables"):
                setup.upgrade_database() if started_servers else setup.check_database()
        getattr(import_module(f"toolhub.commands.{module}"), function)(arguments)


def _is_toolhub_command(argv: list[str]) -> bool:
    """Toolhub's `migrate` takes no arguments, so `migrate APP NAME` is Django's."""
    if argv[0] == "migrate":
        return len(argv) == 1
    [commands] = (action.choices for action in build_parser()._actions if action.choices)
    return argv[0].startswith("-") or argv[0] in commands


def _translate_runserver(argv: list[str]) -> list[str]:
    """Return the arguments for `toolhub up`, because Django's own server has no agent routes and no workers."""
    parser = argparse.ArgumentParser(prog="manage.py runserver")
    parser.add_argument("addrport", nargs="?", default="8000")
    parser.add_argument("--noreload", action="store_true")
    arguments = parser.parse_args(argv)
    host, _colon, port = arguments.addrport.rpartition(":")
    options = ["--host", host.strip("[]") or "127.0.0.1", "--port", port, "--web-workers", "1"]
    return ["up", *options, *([] if arguments.noreload else ["--reload"])]


@contextmanager
def _setup_django(requirement: Requirement) -> Iterator[bool]:
    """Set up Django, and yield whether an embedded database was started for this command."""
    instance = LocalInstance()
    with ExitStack() as stack:
        uses_embedded_servers = instance.embeds_database or instance.embeds_broker
        is_lock_acquired = uses_embedded_servers and stack.enter_context(instance.acquire_lock("command"))
        if is_lock_acquired and requirement == "role":
            raise ToolhubError("Set DATABASE_URL and REDIS_URL to run one role, or run them all with `toolhub up`.")
        if is_lock_acquired:
            stack.callback(shutil.rmtree, instance.socket_directory, ignore_errors=True)
            start_servers(instance, stack.enter_context(Supervisor(handle_signals=False)))
        os.environ.update(instance.build_environment())
        if requirement == "command":
            # Django's connection pool would report a timeout instead of the connection error.
            psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=10).close()
        django.setup()
        stack.callback(connections.close_all)
        yield is_lock_acquired and instance.embeds_database


def build_parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="toolhub", description="Governs and audits the tools that AI agents call.")
    root.add_argument("--version", action="version", version=version("toolhub"))
    root_subparsers = root.add_subparsers(metavar="COMMAND", required=True)

    def add_command(
        name: str, handler: str, summary: str, requirement: Requirement = "command", subparsers: Any = root_subparsers
    ) -> argparse.ArgumentParser:
        command: argparse.ArgumentParser = subparsers.add_parser(
            name, description=summary, **({"help": summary} if summary else {})
        )
        command.set_defaults(handler=handler, needs=requirement)
        return command

    def add_group(name: str, summary: str) -> Any:
        return root_subparsers.add_parser(name, help=summary).add_subparsers(metavar="COMMAND", required=True)

    up = add_command("up", "up:run_all_roles", "Run everything in the foreground.", "nothing")
    up.add_argument("--reload", action="store_true", help="restart when a source file changes (needs the dev extra)")
    up.add_argument("--demo", action="store_true", help="add a demo shop, its tools, people and some calls")
    for command in (up, add_command("web", "up:run_web_servers", "Run the web server alone.", "nothing")):
        command.add_argument("--host", default="127.0.0.1")
        command.add_argument("--port", type=_make_int_parser(1, 65535), default=8000)
        command.add_argument(
            "--web-workers", type=_make_int_parser(1, 64), default=min(os.cpu_count() or 1, 2), metavar="N"
        )
    add_command("web-process", "web_role:run_web_process", "", "role").add_argument("descriptor", type=int)
    add_command("worker", "up:run_workers", "Run the Celery workers alone.", "nothing").add_argument(
        "--only", choices=["calls", "jobs"]
    )
    add_command("check-role", "roles:check_role", "", "role")
    add_command("calls-worker", "calls_role:run_calls_worker", "", "role")
    add_command("jobs-worker", "roles:run_jobs_worker", "", "role")
    add_command("scheduler", "roles:run_scheduler", "Run the scheduler alone.", "role")
    add_command("migrate", "setup:migrate_database", "Create or upgrade the database, and the first admin.")
    add_command(
        "doctor",
        "doctor:run_diagnostics",
        "Check what this installation needs, and say what to do about anything missing.",
    )
    backup = add_command("backup", "backups:create_backup", "Save everything to one file, while Toolhub runs or not.")
    backup.add_argument("--without-key", action="store_true", help="omit the data directory's secret key")
    restore = add_command(
        "restore", "restore:restore_backup", "Restore a backup into an empty directory or database.", "nothing"
    )
    for command in (backup, restore, add_command("restore-tables", "backups:restore_tables", "")):
        command.add_argument("file")
    add_command("rotate-key", "rotate_key:rotate_secret_key", "Replace the secret key, while Toolhub is stopped.")
    add_command("demo", "demo:run_demo_step", "").add_argument("step", choices=["load", "calls"])

    apply = add_command(
        "apply", "configuration:apply_configuration", "Make the configuration match a YAML or JSON file."
    )
    apply.add_argument("file")
    apply.add_argument("--dry-run", action="store_true", help="show the difference and change nothing")
    apply.add_argument(
        "--replay",
        type=_make_int_parser(0, 10_000_000),
        default=100_000,
        metavar="N",
        help="in a dry run, re-evaluate the last N recorded calls (100000)",
    )
    apply.add_argument("--prune", action="store_true", help="remove what apply created and the file no longer names")
    apply.add_argument("--force", action="store_true", help="overwrite edits made in the console or the API")
    add_command("export", "configuration:print_configuration", "Print the configuration, without secrets.")

    import_command = add_command(
        "import", "imports:import_tools", "Make draft tools from OpenAPI, a tool list or mcpServers settings."
    )
    import_command.add_argument("document", metavar="FILE_OR_URL", help="or - for standard input")
    import_command.add_argument("--source", default="", metavar="NAME", help="it is created if it does not exist")
    import_command.add_argument(
        "--base-url", default="", metavar="URL", help="replaces the document's own server address"
    )
    import_command.add_argument(
        "--allow-private-network", action="store_true", help="for a host name inside your network"
    )
    sync = add_command("sync", "imports:sync_source", "Read a source's tools again.")
    sync.add_argument("source")
    for command in (import_command, sync):
        command.add_argument("--publish", action="store_true", help="publish new tools; changes still become drafts")
        command.add_argument("--json", action="store_true", help="print the names imported and skipped as JSON")
    publish = add_command("publish", "imports:publish_tools", "Publish drafts, and print what they change.")
    publish.add_argument("tools", nargs="*", metavar="TOOL")
    publish.add_argument("--source", metavar="NAME", help="every draft of this source")
    publish.add_argument("--dry-run", action="store_true")

    lint = add_command(
        "lint", "lint:run_lint", "Check tools' names and descriptions: those of a file, or else of the instance."
    )
    lint.add_argument("file", nargs="?")
    lint.add_argument("--ignore", action="append", default=[], metavar="RULE")
    lint.add_argument("--json", action="store_true")

    redact = add_command("redact", "redact:redact_file", "Mask personal data and credentials in a file.", "nothing")
    redact.add_argument("file", help="or - for standard input")
    redact.add_argument("--detectors", metavar="A,B", help="such as email,phone (all)")
    redact.add_argument("--json", action="store_true", help='read lines of {"text": ...}, and print their spans')

    key = add_command("create", "access:create_key", "Print a new key.", subparsers=add_group("key", "Manage keys."))
    holder = key.add_mutually_exclusive_group(required=True)
    holder.add_argument("--agent", metavar="NAME")
    holder.add_argument("--user", metavar="NAME")
    key.add_argument("--subject", default="", metavar="ID", help="the one end user for whom the key may act")
    key.add_argument("--may-confirm", action="store_true", help="let the key pass on the end user's confirmation")
    key.add_argument("--expires-in-days", type=float, metavar="DAYS")
    key.add_argument("--label", default="")
    link = add_command(
        "sign-in-link", "access:print_sign_in_link", "Print a one-time link where a user chooses a password."
    )
    link.add_argument("user")
    link.add_argument("--remove-second-factor", action="store_true", help="for a user who has lost their device")

    suspend = add_command("suspend", "switches:suspend_target", "Switch off a tool, a source, an agent or all writes.")
    for command in (suspend, add_command("resume", "switches:resume_target", "Switch it on again.")):
        command.add_argument("scope", choices=["tool", "source", "agent", "writes", "throttle"])
        command.add_argument("name", nargs="?")
    suspend.add_argument("--reason", default="")

    audit = add_group("audit", "Export, verify and prune the audit log.")
    export = add_command("export", "audit:export_audit_log", "Print call records.", subparsers=audit)
    export.add_argument("--format", choices=["jsonl", "csv"], default="jsonl")
    export.add_argument(
        "--where", action="append", default=[], metavar="FILTER=VALUE", help="such as agent=support-bot"
    )
    verify = add_command(
        "verify", "audit:verify_audit_log", "Check that no record was changed, removed or inserted.", subparsers=audit
    )
    verify.add_argument(
        "--checkpoint", action="append", default=[], metavar="FILE", help="a previously saved checkpoint"
    )
    add_command(
        "checkpoint", "audit:print_checkpoint", "Print a signed checkpoint, to keep elsewhere.", subparsers=audit
    )
    add_command(
        "erase", "audit:erase_subject_data", "Erase one subject's ids, payloads and comments.", subparsers=audit
    ).add_argument("subject")

    policy = add_group("policy", "Test policies, and narrow roles.")
    policy_test = add_command(
        "test", "policy_tests:run_policy_tests", "Run the policies' tests in files, with no instance.", "django", policy
    )
    policy_test.add_argument("paths", nargs="+", metavar="PATH", help="a file, or a directory of YAML and JSON files")
    policy_test.add_argument("--junit", metavar="FILE", help="also write a JUnit XML report")
    suggest = add_command(
        "suggest",
        "suggestions:print_role_suggestion",
        "Print the narrowest role that allows an agent's recorded successful calls.",
        subparsers=policy,
    )
    suggest.add_argument("--agent", required=True, metavar="NAME")
    suggest.add_argument("--days", metavar="N", help="use the calls of the last N days (30)")

    sets = add_group("eval", "Keep and run regression sets.")
    run = add_command(
        "run", "evaluations:run_evaluation", "Run a set, and exit non-zero unless it passes.", subparsers=sets
    )
    eval_import = add_command(
        "import", "evaluations:import_file", "Add the cases of a JSON Lines or CSV file to a set.", subparsers=sets
    )
    eval_export = add_command("export", "evaluations:export_file", "Print a set's cases.", subparsers=sets)
    for command in (run, eval_import, eval_export):
        command.add_argument("set")
    run.add_argument("--draft", action="store_true", help="with every draft in place of its live version")
    run.add_argument("--model", default="", metavar="NAME", help="one of the configured models")
    run.add_argument("--json", action="store_true")
    eval_import.add_argument("file")
    eval_export.add_argument("--format", choices=["jsonl", "csv"], default="jsonl")

    backtest = add_command(
        "backtest",
        "baseline:print_backtest",
        "Run the volume detector over a timestamp,value CSV.",
        "nothing",
        add_group("baseline", "Try the anomaly detector."),
    )
    backtest.add_argument("file")
    backtest.add_argument("--json", action="store_true")
    return root


def _make_int_parser(low: int, high: int) -> Callable[[str], int]:
    def parse_int(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be a number from {low} to {high}")
        return int(text)

    return parse_int
