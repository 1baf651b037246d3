"""The form fields of an AgentScopedSpec."""

from django.utils.translation import gettext_lazy as _

from registry.forms import SelectorForm
from toolhub.access.models import Agent, Role
from toolhub.common.console.fields import CommaSeparatedField


class AgentScopedForm(SelectorForm):
    roles = CommaSeparatedField(
        _("Only for the roles"),
        example=_("every agent"),
        code=True,
        suggest=lambda permissions: Role.filter_permitted(permissions).values_list("name", flat=True),
    )
    agents = CommaSeparatedField(
        _("Or the agents"),
        code=True,
        suggest=lambda permissions: Agent.filter_permitted(permissions).values_list("name", flat=True),
    )
