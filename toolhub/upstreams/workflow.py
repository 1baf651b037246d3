"""The source kind of workflows, whose tools call other tools and have no upstream."""

from django.utils.translation import gettext as _

from toolhub.upstreams.base import SourceKind, SourceRequest


class WorkflowKind(SourceKind[None, object, SourceRequest]):
    name = "workflow"
    execution_mode = "workflow"

    def __init__(self) -> None:
        self.binding_field = "steps"

    def describe_binding(self, binding: object) -> str:
        return _("workflow")
