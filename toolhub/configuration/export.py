"""Exports the configuration in the format that `apply` reads, with secret references and without live tools' drafts."""

from typing import Any

from django.db import connection, transaction

from registry.kinds import TOOLS
from registry.models import Tool
from toolhub.common.kinds import Kind
from toolhub.configuration.import_state import IMPORTS, export_import_states
from toolhub.configuration.kinds import KINDS
from toolhub.configuration.shorthands import UNPUBLISHED_TOOLS, convert_to_shorthand
from toolhub.discovery.models import Ranking
from toolhub.discovery.rankings import RANKINGS


def export_configuration() -> dict[str, list[Any]]:
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        sections = {kind.section: list(get_active_definitions(kind).values()) for kind in KINDS}
        # Roles, teams and other tools may reference a tool that is not live.
        sections[UNPUBLISHED_TOOLS] = list(Tool.objects.filter(live=None).values_list("definition", flat=True))
        return convert_to_shorthand(sections | {IMPORTS: export_import_states()})


def get_active_definitions(kind: Kind) -> dict[str, Any]:
    if kind in (TOOLS, RANKINGS):
        model = Tool if kind is TOOLS else Ranking
        return dict(model.objects.filter(live__isnull=False).values_list("name", "live__definition"))
    return dict(kind.model._default_manager.values_list("name", "definition"))
