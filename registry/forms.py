"""The name lists that forms suggest, and the form of a tool selector."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from django.utils.translation import gettext_lazy as _

from registry.models import Source, Tool
from registry.recorded_shapes import infer_result_schema
from registry.selectors import OPEN_ARGUMENTS, Selector, get_catalogue
from registry.specs import BUILT_IN_LABELS, ToolSpec
from toolhub.common.console.fields import (
    CommaSeparatedField,
    SelectField,
)
from toolhub.common.console.forms import DocumentForm
from toolhub.common.permissions import Permissions
from toolhub.common.rules.editing import RuleScope
from toolhub.common.rules.lint import Scope, build_scope
from toolhub.common.shapes import ANY, Shape


def list_tool_names(permissions: Permissions) -> Iterable[str]:
    return Tool.filter_permitted(permissions).values_list("name", flat=True)


def list_source_names(permissions: Permissions) -> Iterable[str]:
    return Source.filter_permitted(permissions).values_list("name", flat=True)


def _list_visible_specs(permissions: Permissions) -> list[ToolSpec]:
    tools = get_catalogue().tools
    return [tools[name] for name in list_tool_names(permissions) if name in tools]


def list_source_choices(permissions: Permissions) -> list[tuple[str, str]]:
    names = {*list_source_names(permissions), *Tool.filter_permitted(permissions).values_list("source", flat=True)}
    return [(name, name) for name in sorted(names)]


def list_labels(permissions: Permissions) -> Iterable[str]:
    return sorted({*BUILT_IN_LABELS, *(label for tool in _list_visible_specs(permissions) for label in tool.labels)})


def list_categories(permissions: Permissions) -> Iterable[str]:
    return sorted({tool.category for tool in _list_visible_specs(permissions) if tool.category})


def list_tags(permissions: Permissions) -> Iterable[str]:
    return sorted({tag for tool in _list_visible_specs(permissions) for tag in tool.tags})


class SelectorForm(DocumentForm):
    tools = CommaSeparatedField(_("Tools"), example="get_order, refund_*", code=True, suggest=list_tool_names)
    sources = CommaSeparatedField(_("Or sources"), code=True, suggest=list_source_names)
    categories = CommaSeparatedField(_("Or categories"), code=True, suggest=list_categories)
    tags = CommaSeparatedField(_("Or tags"), code=True, suggest=list_tags)
    side_effect = SelectField(
        _("Of those, only"), [("", _("Reads and writes")), ("readonly", _("Reads")), ("write", _("Writes"))]
    )
    labels = CommaSeparatedField(_("And only with a label"), example=_("any"), code=True, suggest=list_labels)

    @cached_property
    def selector(self) -> Selector:
        return Selector(**{name: value for name in Selector.__struct_fields__ if (value := self.get_valid_value(name))})

    @cached_property
    def selected_tools(self) -> list[ToolSpec]:
        return get_catalogue().select_tools(self.selector)

    @cached_property
    def argument_shapes(self) -> dict[str, Shape]:
        return {tool.name: Shape(tool.parameters) for tool in self.selected_tools} or {"": OPEN_ARGUMENTS}

    def build_selection_scope(self, *variables: str, result_tools: Mapping[str, str | None] = {}) -> RuleScope:
        """`result_tools` maps each variable that holds a tool's result to that tool. None omits the variable."""
        tools = {variable: tool for variable, tool in result_tools.items() if tool is not None}

        def load_recorded_shapes() -> Scope:
            return {variable: Shape(infer_result_schema(tool, self.permissions)) for variable, tool in tools.items()}

        shapes = build_scope(ANY, *variables, *tools)
        shapes = {name: shape for name, shape in shapes.items() if name != "args" and "." not in name}
        return RuleScope(self.argument_shapes, shapes, self.selector.tools, load_recorded_shapes)
