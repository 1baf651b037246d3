import pytest

from toolhub.common.rules.editing import RuleScope, find_diagnostics, list_completions
from toolhub.common.shapes import ANY, Shape

LINES = {"type": "array", "items": {"type": "object", "properties": {"sku": {"type": "string"}}}}
ARGUMENTS = {
    "refund": Shape({"type": "object", "properties": {"amount": {"type": "number"}, "lines": LINES}}),
    "cancel": Shape({"type": "object", "properties": {"reason": {"type": "string"}, "x-trace": {}}}),
}
SCOPE = RuleScope(
    ARGUMENTS, {"result": ANY}, load_recorded_shapes=lambda: {"result": Shape({"properties": {"total": {}}})}
)


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("", ["args", "subject", "agent", "now", "result"]),
        ("1 < args.am", ["amount", "lines", "reason"]),
        ("args.lines[0].", ["sku"]),
        ("args.lines.filter(a, size(a.sku) > 1).first().", ["sku"]),
        ("args.lines.all(line, line.", ["sku"]),
        ("args.reason == 'it\\'s' && result.", ["total"]),
        ("args.reason == 'args.", []),
        ("args.amount > 1.", []),
    ],
)
def test_list_completions_returns_fields_at_cursor(prefix, expected):
    assert [name for name, detail, _ in list_completions(prefix, SCOPE) if detail != "function"] == expected


def test_list_completions_offers_methods_by_type():
    names = {completion.name for completion in list_completions("agent.roles.", SCOPE)}
    assert "exists" in names
    assert "startsWith" not in names


@pytest.mark.parametrize(
    ("text", "required_tools", "expected_spans"),
    [
        ("args.amount > 1", (), []),
        ("args.amount > 1", ("cancel",), [(0, 11)]),
        ("true && args.amont > 1", (), [(8, 18)]),
        ("result.unrecorded", (), []),
    ],
)
def test_find_diagnostics_checks_selected_tools(text, required_tools, expected_spans):
    scope = RuleScope(ARGUMENTS, SCOPE.variables, required_tools, SCOPE.load_recorded_shapes)
    assert [diagnostic.span for diagnostic in find_diagnostics(text, scope, is_condition=True)] == expected_spans
