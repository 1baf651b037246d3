"""Endpoint for the rule builder form."""

from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.translation import gettext as _

from registry.forms import SelectorForm
from registry.selectors import Selector, get_catalogue
from toolhub.common.console.fields import CommaSeparatedField
from toolhub.common.console.pages import Page
from toolhub.common.errors import ToolhubError
from toolhub.common.rules.builder import build_rule
from toolhub.common.shapes import Shape


class RuleBuilder(Page):
    required_permission = "may_configure"

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """Return the parameters of the tools that the query selects, and the generated rule if `test` is set."""
        query, form = request.GET, SelectorForm(request.GET, permissions=self.permissions)
        form.is_valid()
        properties: dict[str, Any] = {}
        try:
            for tool in get_catalogue().select_tools(Selector.parse(form.build_document())):
                for name, shape in Shape(tool.parameters).properties.items():
                    properties.setdefault(
                        name, {"type": sorted(shape.types)} | ({"enum": shape.choices} if shape.choices else {})
                    )
            payload: dict[str, Any] = {"parameters": list(properties)[:500]}
            if test := query.get("test"):
                raw_values = [value.strip() for value in query.getlist("value")] or [""]
                values = CommaSeparatedField("").parse_text(raw_values[0]) if test == "one_of" else raw_values
                payload["rule"] = build_rule(
                    Shape({"properties": properties}), query.get("parameter", ""), test, values
                )
        except ToolhubError as error:
            return JsonResponse({"error": str(error)})
        return JsonResponse(payload if properties else {"error": _("First name a tool that has parameters.")})
