"""Shows the tools that a search would return to an agent, and the matching terms. It records nothing."""

import re
from typing import Any

from registry.compiled import CompiledTool
from registry.specs import ToolSpec
from toolhub.access.models import Agent
from toolhub.common.strict_json import escape_unstorable
from toolhub.common.templating import as_text
from toolhub.discovery.searching import SearchQuery
from toolhub.discovery.texts import get_tool_texts
from toolhub.discovery.tokenization import compute_non_latin_ratio, tokenize_text
from toolhub.discovery.views import SearchPage
from toolhub.execution.services.search import search_snapshot
from toolhub.execution.services.sync_bridge import fetch_latest_snapshot


class Playground(SearchPage):
    required_permission = "may_audit"
    template_name = "search/playground.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        query_params, query = self.request.GET, escape_unstorable(self.request.GET.get("query", "")).strip()[:2000]
        agents = Agent.objects.values_list("name", flat=True)
        if (
            not query
            or (agent := (snapshot := fetch_latest_snapshot(self.request)).agents.get(query_params.get("agent", "")))
            is None
        ):
            return super().get_context_data(**kwargs) | {"agents": agents}
        search_result = search_snapshot(snapshot, agent, None, SearchQuery(query))
        visible = snapshot.list_visible_names(agent, None)
        total_tokens, offered_tokens = (
            sum(_estimate_token_count(snapshot.tools[name].spec) for name in names)
            for names in (visible, [o.tool.name for o in search_result.offers])
        )
        return super().get_context_data(**kwargs) | {
            "agents": agents,
            "found": search_result,
            "table": [(offer, _find_matching_words(query, offer.tool)) for offer in search_result.offers],
            "visible": len(visible),
            "tokens": {
                "every": total_tokens,
                "offered": offered_tokens,
                "saved": 1 - offered_tokens / total_tokens if total_tokens else 0,
            },
        }


def _estimate_token_count(spec: ToolSpec) -> int:
    """Assume four bytes per token. Tokenizers differ, but this is accurate enough for a comparison."""
    return len(as_text([spec.name, spec.description, spec.parameters]).encode()) // 4


def _find_matching_words(query: str, tool: CompiledTool) -> list[str]:
    texts = get_tool_texts(tool)
    terms = {*texts.terms, *texts.example_terms}
    words = (
        term if compute_non_latin_ratio(word) else word
        for word in re.findall(r"\w+", query)
        for term in tokenize_text(word)
        if term in terms
    )
    return list(dict.fromkeys(words))[:8]
