"""Lists and searches an agent's tools, and converts them to the requested format."""

import heapq
from collections import Counter
from typing import Annotated, Any, NamedTuple

import msgspec
from django.utils.translation import gettext as _
from msgspec.structs import replace

from registry.compiled import CompiledTool
from toolhub.common.errors import Invalid, Problem
from toolhub.common.strict_json import escape_unstorable
from toolhub.discovery.searching import DEFAULT_LIMIT, SearchQuery, SearchResult
from toolhub.execution.domain.requests import Caller
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.runtime.coordination import Coordination
from toolhub.execution.runtime.stores import Stores
from toolhub.execution.services.search import ToolSearchService
from toolhub.gateway import built_ins
from toolhub.gateway.bodies import MAX_REQUEST_LENGTH, Body
from toolhub.gateway.tool_lists import build_tool_definition
from toolhub.gateway.vendors.definitions import ToolDefinition, normalize_root_schema
from toolhub.gateway.vendors.registry import NATIVE_FORMAT, VENDOR_FORMATS, ToolFormatName
from toolhub.gateway.vendors.subsets import StrictMode, StrictSchemaError, compact_schema, compact_text

PAGE_SIZE = 1000


class FormatOptions(Body):
    format: ToolFormatName = NATIVE_FORMAT
    strict: bool = False
    compact: bool = False

    def validate_options(self) -> None:
        if self.strict and self.format not in VENDOR_FORMATS:
            raise Invalid(Problem(("strict",), _("needs a vendor's format.")))


class ListQuery(FormatOptions):
    built_ins: bool = False
    after: str = ""


class SearchBody(FormatOptions, kw_only=True):
    query: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_REQUEST_LENGTH)]
    limit: Annotated[int, msgspec.Meta(ge=1, le=100)] | None = None
    category: str | None = None
    tags: Annotated[list[str], msgspec.Meta(max_length=100)] | None = None


class ToolPage(NamedTuple):
    tools: list[ToolDefinition]
    # The `after` cursor of the next page.
    last: str | None


async def fetch_tool_page(
    stores: Stores, coordination: Coordination, caller: Caller, *, after: str, with_built_ins: bool
) -> ToolPage:
    """Return tools by descending usage. The order changes at most once a day, so vendors' prompt caches stay valid."""
    snapshot, usage_counts = (
        await stores.configuration.get_snapshot(),
        await stores.history.fetch_usage_counts(caller.agent.spec.name),
    )
    snapshot = await coordination.canaries.apply_canaries(caller, snapshot)

    def get_sort_key(name: str) -> tuple[int, str]:
        return -usage_counts.get(name, 0), name

    visible = snapshot.iter_visible_tools(caller.agent, caller.roles)
    remaining_tools = (entry for entry in visible if not after or get_sort_key(entry[0].name) > get_sort_key(after))
    page_entries = heapq.nsmallest(PAGE_SIZE + 1, remaining_tools, key=lambda entry: get_sort_key(entry[0].name))
    tools = [build_tool_definition(snapshot, caller, tool, grants) for tool, grants in page_entries[:PAGE_SIZE]]
    if len(page_entries) > PAGE_SIZE:
        return ToolPage(tools, tools[-1]["name"])
    return ToolPage(tools + built_ins.list_definitions(snapshot) if with_built_ins else tools, None)


async def search_tools(
    searches: ToolSearchService, caller: Caller, body: SearchBody
) -> tuple[list[ToolDefinition], SearchResult]:
    if not body.query.strip():
        raise Invalid(Problem(("query",), _("must not be empty.")))
    request = SearchQuery(
        escape_unstorable(body.query), body.limit or DEFAULT_LIMIT, body.category or None, body.tags or ()
    )
    snapshot, search_result = await searches.run(caller, request)
    caller = replace(caller, agent=snapshot.agents_by_id[caller.agent.id])
    return [build_caller_definition(snapshot, caller, offer.tool) for offer in search_result.offers], search_result


def build_caller_definition(snapshot: Snapshot, caller: Caller, tool: CompiledTool) -> ToolDefinition:
    return build_tool_definition(snapshot, caller, tool, snapshot.get_grants(caller.agent, tool, caller.roles))


def format_tools(tools: list[ToolDefinition], query: FormatOptions) -> dict[str, Any]:
    if query.compact:
        tools = [
            tool | {"description": compact_text(tool["description"]), "parameters": compact_schema(tool["parameters"])}
            for tool in tools
        ]
    if (vendor := VENDOR_FORMATS.get(query.format)) is None:
        return {"tools": tools}
    not_strict: list[dict[str, str]] = []
    if query.strict:
        used_counts: Counter[str] = Counter()
        tools = [_make_strict(tool, vendor.strict_mode, used_counts, not_strict) for tool in tools]
    definitions = list(map(vendor.build_tool_definition, tools))
    return {"tools": definitions} | ({"not_strict": not_strict} if query.strict else {})


def _make_strict(
    tool: ToolDefinition, strict_mode: StrictMode, used_counts: Counter[str], not_strict: list[dict[str, str]]
) -> ToolDefinition:
    try:
        return tool | {"parameters": strict_mode.build_schema(normalize_root_schema(tool), used_counts), "strict": True}
    except StrictSchemaError as reason:
        not_strict.append({"name": tool["name"], "reason": str(reason)})
        return tool
