"""`toolhub lint`."""

import sys
from argparse import Namespace

from registry.importing.references import DocumentNode
from registry.importing.tool_lists import iter_entries
from toolhub.common.characters import replace_control_characters
from toolhub.common.documents import Document
from toolhub.common.errors import Invalid, ToolhubError
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.common.schemas import Validator
from toolhub.common.shapes import Schema
from toolhub.common.templating import as_text
from toolhub.configuration.files import read_document
from toolhub.discovery.lint.findings import LintTarget
from toolhub.discovery.lint.runner import lint_instance, lint_tools


def run_lint(arguments: Namespace) -> None:
    findings = (
        lint_tools(_parse_tools(read_document(arguments.file))) if arguments.file else lint_instance(ALL_PERMISSIONS)
    )
    findings = [finding for finding in findings if finding.rule not in arguments.ignore]
    if arguments.json:
        print(as_text({"findings": findings}))
    for finding in () if arguments.json else findings:
        print(
            replace_control_characters(
                f"{finding.kind} {finding.name}: {finding.message} {finding.fix} [{finding.rule}]"
            )
        )
    if findings:
        raise ToolhubError(f"Findings: {len(findings):,}.")
    print("No findings.", file=sys.stderr)


def _parse_tools(document: Document) -> list[LintTarget]:
    """Return the tools in `document`, which is a configuration file or a tool list in MCP or vendor format."""
    value = document.value
    raw_entries = (node.value for node in iter_entries(DocumentNode(value if isinstance(value, list) else [value], "")))
    entries = [entry.get("function", entry) if isinstance(entry, dict) else entry for entry in raw_entries]
    if not all(isinstance(entry, dict) and entry.get("name") for entry in entries):
        raise ToolhubError("The file must hold a list of named tools, alone or under “tools”.")
    tools = []
    for entry in entries:
        schema: Schema = next(
            filter(None, map(entry.get, ("parameters", "inputSchema", "input_schema", "parametersJsonSchema"))), {}
        )
        try:
            Validator(schema)
        except Invalid as error:
            raise ToolhubError(replace_control_characters(f"The parameters of {entry.get('name')}: {error}")) from None
        tools.append(
            LintTarget(
                str(entry.get("name", "")), str(entry.get("description") or ""), schema, entry.get("depends_on") or ()
            )
        )
    return tools
