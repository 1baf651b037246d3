"""Built-in tools for an agent whose catalogue is too large to list: list categories, search, and call by name."""

from collections import Counter
from typing import Annotated, Any

import msgspec
from django.utils.translation import gettext as _
from msgspec.structs import replace

from toolhub.common.errors import ToolhubError
from toolhub.common.templating import as_text
from toolhub.execution.domain.requests import Caller, CallRequest
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.services.search import ToolSearchService
from toolhub.gateway import built_ins
from toolhub.gateway.listing import SearchBody, build_caller_definition, search_tools
from toolhub.gateway.vendors.definitions import ToolDefinition, to_mcp

CATEGORIES, SEARCH, CALL = "toolhub__list_categories", "toolhub__search_tools", "toolhub__call_tool"


class _NoArguments(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _SearchArguments(_NoArguments):
    query: Annotated[
        str, msgspec.Meta(min_length=1, max_length=2000, description="What the user wants done, in their words.")
    ]
    category: Annotated[str, msgspec.Meta(description="Only tools in this category.")] = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=30)] = 10


class _CallArguments(_NoArguments):
    name: Annotated[str, msgspec.Meta(description="The tool's name, as a search gave it.")]
    arguments: Annotated[dict[str, Any], msgspec.Meta(description="They must fit that tool's schema.")] = {}


_ARGUMENTS = {CATEGORIES: _NoArguments, SEARCH: _SearchArguments, CALL: _CallArguments}


def is_catalogue_tool(caller: Caller, name: str) -> bool:
    return name in _ARGUMENTS and caller.agent.spec.tool_list == "search"


def list_definitions(snapshot: Snapshot, caller: Caller) -> list[ToolDefinition]:
    descriptions = {
        CATEGORIES: _(
            "Lists the categories of the tools that you can use. Use it when you do not know what is on offer."
        ),
        SEARCH: _("Finds the tools for a task, with their schemas. Use it first, and again whenever the task changes."),
        CALL: _("Calls a tool that a search gave. Never guess a name."),
    }
    catalogue_definitions = [
        built_ins.build_definition(name, text, _ARGUMENTS[name], writes=name == CALL)
        for name, text in descriptions.items()
    ]
    visible = snapshot.list_visible_names(caller.agent, caller.roles)
    pinned = [
        build_caller_definition(snapshot, caller, snapshot.tools[name])
        for name in snapshot.ranking.spec.pinned
        if name in visible
    ]
    return catalogue_definitions + pinned + built_ins.list_definitions(snapshot)


def unwrap_request(request: CallRequest) -> CallRequest:
    """Return the request for the target tool. The pipeline repairs and validates its arguments."""
    arguments = request.arguments
    if (
        not isinstance(arguments, dict)
        or not isinstance(arguments.get("name"), str)
        or arguments.keys() - {"name", "arguments"}
    ):
        raise ToolhubError(_("Pass the tool's name as “name”, and all its arguments inside “arguments”. Nothing ran."))
    return replace(request, tool=arguments["name"], arguments=arguments.get("arguments"))


async def query_catalogue(searches: ToolSearchService, snapshot: Snapshot, caller: Caller, request: CallRequest) -> str:
    arguments = built_ins.validate_arguments(request, _ARGUMENTS[request.tool])
    if request.tool == CATEGORIES:
        counts = Counter(
            snapshot.tools[name].spec.category for name in snapshot.list_visible_names(caller.agent, caller.roles)
        )
        return as_text([{"category": name, "tools": count} for name, count in counts.most_common(200)])
    tools, _search_result = await search_tools(searches, caller, msgspec.convert({"limit": 10} | arguments, SearchBody))
    return as_text(list(map(to_mcp, tools)))
