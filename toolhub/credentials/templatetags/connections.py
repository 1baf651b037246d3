from django import template
from django.http import HttpRequest

from audit.subjects import USER_ORIGIN
from toolhub.credentials.connections import Connection, Owner, list_connections

register = template.Library()


@register.simple_tag
def list_own_connections(request: HttpRequest) -> list[Connection]:
    return list_connections(Owner(USER_ORIGIN, request.user.get_username()))
