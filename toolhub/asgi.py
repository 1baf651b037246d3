"""The ASGI application: agent routes and static files, with Django as the fallback."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from toolhub.common.documents import MAX_DOCUMENT_BYTES
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.services.search import ToolSearchService
from toolhub.gateway.identity import Authenticator
from toolhub.gateway.mcp.endpoint import McpEndpoint
from toolhub.gateway.rest import RestEndpoint


@asynccontextmanager
async def open_application(pipeline: Pipeline) -> AsyncIterator[ASGIApp]:
    django = ASGIHandler()

    async def dispatch_to_django(scope: Scope, receive: Receive, send: Send) -> None:
        # API routes accept an optional trailing slash, because a redirect would lose the body of a POST.
        path = scope["path"].rstrip("/") if scope["path"].startswith("/api/v1/") else scope["path"]
        await django({**scope, "path": path, "pipeline": pipeline}, receive, send)  # type: ignore[arg-type]

    packages = ("unfold", "django.contrib.admin", "allauth.account", "allauth.mfa")
    static = StaticFiles(directory=settings.ASSETS_DIR / "static", packages=[(name, "static") for name in packages])
    plotly = GZipMiddleware(StaticFiles(packages=[("plotly", "package_data")]), compresslevel=1)
    ace = GZipMiddleware(StaticFiles(packages=[("django_ace", "static/django_ace/ace")]), compresslevel=1)
    authenticator = Authenticator(pipeline.runtime.stores, pipeline.runtime.tasks, pipeline.runtime.clients.http)
    searches = ToolSearchService(pipeline.runtime.stores, pipeline.runtime.coordination)
    mcp = McpEndpoint(pipeline, authenticator, searches)
    routes = [
        *RestEndpoint(pipeline, authenticator, searches).build_routes(),
        Route("/mcp", mcp),
        Route("/mcp/", mcp),
        # StaticFiles raises HTTPException for a missing file, and a bare Router does not handle that.
        Mount("/static/plotly", ExceptionMiddleware(plotly)),
        Mount("/static/ace", ExceptionMiddleware(ace)),
        Mount("/static", ExceptionMiddleware(static)),
    ]
    async with mcp.open():
        yield Router(
            routes,
            redirect_slashes=False,
            default=RequestBodyLimitMiddleware(dispatch_to_django, 2 * MAX_DOCUMENT_BYTES),
        )
