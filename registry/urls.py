from django.urls import path

from registry.kinds import SOURCES, TOOLS
from registry.source_forms import SourceForm
from registry.tool_forms import ToolForm
from registry.views.bulk import BulkTagPage
from registry.views.imports import ImportDetail, NewImportPage
from registry.views.pages import SourceEdit, SourceList, ToolComparison, ToolDetail, ToolEdit, ToolList
from registry.views.rule_builder import RuleBuilder
from toolhub.common.console.configuration import build_kind_urls

urlpatterns = [
    path("tools/-/import/", NewImportPage.as_view(), name="import_new"),
    path("tools/-/import/<int:pk>/", ImportDetail.as_view(), name="import_detail"),
    path("tools/-/tag/", BulkTagPage.as_view(), name="tool_bulk_tag"),
    *build_kind_urls(SOURCES, form=SourceForm, team_pages=("list", "detail", "edit"), list=SourceList, edit=SourceEdit),
    *build_kind_urls(
        TOOLS,
        form=ToolForm,
        team_pages=("list", "detail", "new", "edit", "compare"),
        list=ToolList,
        detail=ToolDetail,
        edit=ToolEdit,
        compare=ToolComparison,
    ),
    path("rules/build/", RuleBuilder.as_view(), name="rule_builder"),
]
