from django.utils.translation import gettext_lazy as _
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from toolhub.common.view_permissions import can_access_view


class HasViewPermission(BasePermission):
    message = _("Your groups do not allow this.")

    def has_permission(self, request: Request, view: object) -> bool:
        return can_access_view(request.user, view, request.method)
