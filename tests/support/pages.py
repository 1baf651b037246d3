"""Crawl the demo console to find one URL for each route."""

import html
import re
from collections import Counter
from urllib.parse import urlsplit

from django.urls import resolve

_EXCLUDED_ROUTES = re.compile("api-|export|logout|schema")
_MAX_ATTEMPTS_PER_ROUTE = 5


def seed_demo_data(admin, upstream):
    """Create the objects that the demo lacks. Return the paths that no page links to."""
    sections = {
        "teams": {"name": "shopkeepers", "grants": [{"sources": ["shop"], "rights": ["edit"]}]},
        "channels": {"name": "chat", "kind": "slack", "url": upstream, "events": ["checkpoints"]},
        "models": {"name": "small", "source": "shop", "model": "small-1"},
        "identity-providers": {"name": "company", "issuer": upstream, "audience": "hub", "allow_private_network": True},
        "rankings": {"name": "default"},
        "regression-sets": {"name": "sampled"},
        "regression-sets/sampled/sample": {"size": 5},
        "evaluations": {"set": "sampled"},
    }
    for section, body in sections.items():
        admin.post(f"/{section}", json=body).raise_for_status()
    admin.patch("/tools/get_order", json={"timeout_ms": 2500}).raise_for_status()
    admin.post("/rollouts", json={"tool": "get_order"}).raise_for_status()
    document = '[{"name": "get_stock", "description": "Counts.", "inputSchema": {"type": "object"}}]'
    job = admin.post("/imports", json={"source": "shop", "document": document}).raise_for_status().json()
    return [f"/tools/-/import/{job['id']}/", "/rankings/default/", "/workflows/call_off_order/edit/"]


def crawl_pages(fetch, start_paths):
    """Return one path per route. `fetch` returns a page's text, which is empty for a redirect."""
    paths_by_route, attempt_counts, queue = {}, Counter(), list(start_paths)
    for path in queue:
        route = resolve(urlsplit(path).path).url_name
        attempt_counts[route] += 1
        if (
            attempt_counts[route] <= _MAX_ATTEMPTS_PER_ROUTE
            and not _EXCLUDED_ROUTES.search(route)
            and (text := fetch(path))
        ):
            paths_by_route.setdefault(route, path)
            links = map(html.unescape, re.findall(r'<a [^>]*href="(/[^"#]*)"', text))
            queue += [link for link in dict.fromkeys(links) if link not in queue]
    return paths_by_route
