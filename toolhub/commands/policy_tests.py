"""`toolhub policy test`, which needs no instance."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement

from registry.selectors import Catalogue
from registry.specs import ToolSpec
from toolhub.common.characters import replace_control_characters
from toolhub.common.documents import Document
from toolhub.common.errors import Invalid, Problem, ToolhubError, raise_if_any
from toolhub.configuration.files import list_document_paths, read_document
from toolhub.policy.services import POLICIES
from toolhub.policy.specs import BusinessPolicySpec
from toolhub.policy.testing import find_untested_rules, run_tests
from toolhub.policy.validation import validate_offline


class _TestCase(NamedTuple):
    policy: str
    name: str
    failure_lines: list[str]


def run_policy_tests(arguments: Namespace) -> None:
    documents = list(map(read_document, list_document_paths(arguments.paths)))
    catalogue = Catalogue({tool.name: tool for document in documents for tool in _iter_tools(document)})
    entries = [
        (document, *entry) for document in documents for entry in enumerate(_get_section(document, POLICIES.section))
    ]
    if not entries:
        raise ToolhubError(f"There is no “{POLICIES.section}:” section in {', '.join(arguments.paths)}.")
    cases = [case for document, index, entry in entries for case in _test_policy(document, index, entry, catalogue)]
    if arguments.junit:
        _write_junit(arguments.junit, cases)
    failure_count = sum(bool(case.failure_lines) for case in cases)
    print(f"{len(cases) - failure_count} passed, {failure_count} failed.")
    if failure_count:
        sys.exit(1)


def _get_section(document: Document, section: str) -> list[Any]:
    entries = (document.value.get(section) if isinstance(document.value, dict) else None) or []
    if not isinstance(entries, list):
        raise ToolhubError(
            document.format_problem(Problem((section,), "must be a list. Start each entry with “- name: …”."))
        )
    return entries


def _iter_tools(document: Document) -> Iterator[ToolSpec]:
    """Yield the complete tool definitions. An entry that only overrides an imported tool's fields has no schema."""
    for entry in _get_section(document, "tools"):
        with suppress(Invalid):
            yield ToolSpec.parse(entry)


def _test_policy(document: Document, index: int, entry: Any, catalogue: Catalogue) -> Iterator[_TestCase]:
    path = (POLICIES.section, index)
    try:
        raise_if_any(
            Problem(blank[2:], "has no value. Write one, or remove it.")
            for blank in document.blank_paths
            if blank[:2] == path
        )
        spec = BusinessPolicySpec.parse(entry)
        raise_if_any(validate_offline(spec, catalogue))
    except Invalid as error:
        lines = [document.format_problem(problem.add_path_prefix(*path)) for problem in error.problems]
        yield _report_case(
            _TestCase(str(entry.get("name")) if isinstance(entry, dict) else document.name, "definition", lines)
        )
        return
    reports = run_tests(spec, catalogue)
    for test_index, report in enumerate(reports):
        lines = []
        if report.differences:
            first_line, *other_lines = report.format_failure()
            lines = [document.format_problem(Problem((*path, "tests", test_index), first_line)), *other_lines]
        yield _report_case(_TestCase(spec.name, report.test.name, lines))
    if untested_rules := find_untested_rules(spec, reports):
        print(f"Warning: no test of {spec.name} violates: {', '.join(untested_rules)}")


def _report_case(case: _TestCase) -> _TestCase:
    title = f"{'FAIL' if case.failure_lines else 'ok  '} {case.policy}: {case.name}"
    print(*map(replace_control_characters, [title, *case.failure_lines]), sep="\n     ")
    return case


def _write_junit(path: str, cases: list[_TestCase]) -> None:
    root = Element("testsuites", _count_cases(cases))
    for policy in dict.fromkeys(case.policy for case in cases):
        policy_cases, suite_name = [case for case in cases if case.policy == policy], replace_control_characters(policy)
        suite = SubElement(root, "testsuite", _count_cases(policy_cases), name=suite_name)
        for case in policy_cases:
            element = SubElement(suite, "testcase", classname=suite_name, name=replace_control_characters(case.name))
            if lines := list(map(replace_control_characters, case.failure_lines)):
                SubElement(element, "failure", message=lines[0]).text = "\n".join(lines)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _count_cases(cases: list[_TestCase]) -> dict[str, str]:
    return {"tests": str(len(cases)), "failures": str(sum(bool(case.failure_lines) for case in cases))}
