from django.urls import URLPattern, URLResolver
from rest_framework.routers import SimpleRouter

from toolhub.common.api.configuration import ManagementView


def build_api_urls(viewsets: dict[str, type[ManagementView]]) -> list[URLPattern | URLResolver]:
    """Return the routes of `viewsets`, whose keys are URL prefixes."""
    router = SimpleRouter(trailing_slash=False)
    for prefix, viewset in viewsets.items():
        router.register(prefix, viewset, basename=f"api-{prefix}")
    return router.urls
